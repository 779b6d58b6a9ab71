"""An order of the rows, and one of the columns, that follow from the table's content and never from the file.

The row rank sorts the rows by content, then shuffles them with the seed. Codes of classes, nominal values and groups
follow their names, so they are first replaced by fingerprints of the rows that carry them.

Each column gets a hash of its values, and columns are sorted by it. Numbers enter as their ranks, and nominal values
without their names, so neither a change of unit nor a renaming moves a column. Columns with equal distributions are
told apart by the rows in which their values meet those of other columns: rows and columns are hashed from each other
in turn, which is the colour refinement of graph isomorphism tests.

Some tables, such as a full factorial design, look the same when two columns change places. Only then does the order
depend on more than the features: on the `tie_breaker` that the caller gives.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beatknn.problem import Floats, Folds, Ints, Problem

Hashes = NDArray[np.uint64]

_REFINEMENTS = 3
_MOST_ROUNDS = 64
_FEWEST_ROUNDS = 8
_CELLS_IN_ALL_ROUNDS = 200_000_000


def row_rank(problem: Problem, seed: int, folds: Folds | None = None) -> Ints:
    """The rank of each row: sorted by content, then shuffled with the seed.

    The target orders only rows with equal features. With `folds` it orders only those that also share
    their folds, so a test label cannot reorder training rows.
    """
    features = key = _feature_key(problem)
    fingerprints = mix_bits(features)
    cell = np.zeros(problem.n_rows, np.int64)
    for fold_of in () if folds is None else folds.fold_of:
        cell = _refine(cell, fold_of)
    key = _refine(key, cell)
    if problem.times is not None:
        key = _refine(key, problem.times)
    if problem.n_classes:
        key = _refine(key, _fingerprint(_refine(cell, problem.y), fingerprints))
        key = _refine(key, _fingerprint(problem.labels, fingerprints))
    key = _refine(key, problem.y)
    if problem.groups is not None:
        key = _refine(key, _fingerprint(problem.groups, mix_bits(features)))
        key = _refine(_refine(key, _fingerprint(problem.groups, mix_bits(key))), problem.groups)
    rank = np.empty(problem.n_rows, np.int64)
    rank[np.argsort(key, kind="stable")] = random_stream(seed, 0).permutation(problem.n_rows)
    return rank


def random_stream(seed: int, *purpose: int) -> np.random.RandomState:
    """RandomState, because numpy promises that its numbers never change."""
    return np.random.RandomState(np.random.SeedSequence([seed % 2**64, *purpose]).generate_state(4))


def first_seen(codes: Ints) -> Ints:
    """Codes renumbered in the order of their first appearance."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def by_frequency(codes: NDArray[Any]) -> NDArray[Any]:
    """The different codes by frequency, then by first appearance, so that their names have no effect."""
    seen, first, counts = np.unique(codes, return_index=True, return_counts=True)
    return np.asarray(seen[np.lexsort((first, -counts))])


def _feature_key(problem: Problem) -> Ints:
    """Equal for rows with equal features, and for no others."""
    key = np.zeros(problem.n_rows, np.int64)
    for column in np.flatnonzero(~problem.nominal):
        key = _refine(key, problem.X[:, column])
    nominal = [problem.X[:, column].astype(np.int64) for column in np.flatnonzero(problem.nominal)]
    for _ in range(_REFINEMENTS):
        fingerprints = mix_bits(key)
        for codes in nominal:
            key = _refine(key, _fingerprint(codes, fingerprints))
    # Values that the other features cannot tell apart (a full factorial design) have only their names.
    for codes in nominal:
        key = _refine(key, codes)
    return key


def _refine(key: Ints, column: Floats | Ints | Hashes) -> Ints:
    """The dense rank of (key, column)."""
    if key.max() == len(key) - 1:
        return key  # all rows are told apart already
    one_of_each = np.empty_like(column)
    one_of_each[key] = column
    if np.array_equal(one_of_each[key], column):
        return key
    values, inverse = np.unique(column, return_inverse=True)
    return np.unique(key * len(values) + inverse, return_inverse=True)[1]


def _fingerprint(codes: Ints, rows: Hashes) -> Hashes:
    """For each row, the sum of the hashes of all rows with its code."""
    return _sums_by_code(codes, rows)[codes]


def mix_bits(key: NDArray[np.integer]) -> Hashes:
    """A 64-bit hash of each integer: the SplitMix64 finaliser."""
    bits = key.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def with_columns(problem: Problem, columns: Ints | None) -> Problem:
    """The problem with its columns in this order. None leaves them as they are."""
    if columns is None:
        return problem
    return replace(problem, X=problem.X.take(columns, axis=1), nominal=problem.nominal[columns])


def file_order(problem: Problem, tie_breaker: Floats | Ints) -> None:
    """Leave the columns as the file has them."""


def content_order(problem: Problem, tie_breaker: Floats | Ints) -> Ints:
    """The positions of the columns, in their canonical order. `tie_breaker` has one value for each row.

    Where two classes mirror each other, their names only say which of two mirrored columns goes first. Either choice
    gives the same table, so no score depends on the names.
    """
    table = _without_class_names(problem, tie_breaker)
    if table.tied().any():
        table.single_out_in_turn(np.argsort(content_order_by_names(problem, tie_breaker)))
    return np.argsort(table.columns, kind="stable")


def content_order_by_names(problem: Problem, tie_breaker: Floats | Ints) -> Ints:
    """Protocol 2's order, in which the names of mirrored classes may rearrange all columns."""
    table = _without_class_names(problem, tie_breaker)
    if table.tied().any():
        table.tell_apart_by_rows(np.unique(tie_breaker, return_inverse=True)[1], use_names=True)
    table.single_out_in_turn(np.arange(problem.n_features))
    return np.argsort(table.columns, kind="stable")


def _without_class_names(problem: Problem, tie_breaker: Floats | Ints) -> "_HashedTable":
    table = _HashedTable(problem)
    table.refine()
    if table.tied().any():
        table.tell_apart_by_values(~problem.nominal)
    if table.tied().any():
        table.tell_apart_by_rows(np.unique(tie_breaker, return_inverse=True)[1], use_names=not problem.n_classes)
    if table.tied().any():
        table.tell_apart_by_values(problem.nominal)
    return table


def _sums_by_code(codes: NDArray[np.integer], hashes: Hashes) -> Hashes:
    sums = np.zeros(codes.max() + 1, np.uint64)
    np.add.at(sums, codes, hashes)
    return sums


class _HashedTable:
    """A hash for each row and each column. Sums of hashes wrap around, and do not depend on the order of the terms."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._codes = [np.unique(column, return_inverse=True)[1].astype(np.int32) for column in problem.X.T]
        self._rows = np.ones(problem.n_rows, np.uint64)
        self.columns = mix_bits(problem.nominal.astype(np.int64))
        self.rounds_left = min(_MOST_ROUNDS, max(_FEWEST_ROUNDS, _CELLS_IN_ALL_ROUNDS // max(problem.X.size, 1)))
        self._hash_columns()

    def tied(self) -> NDArray[np.bool_]:
        """Which columns share their hash with one that is not a copy of them. The order of copies does not matter."""
        tied, X = np.zeros(len(self.columns), bool), self._problem.X
        hashes, counts = np.unique(self.columns, return_counts=True)
        for shared in hashes[counts > 1]:
            first, *others = same = np.flatnonzero(self.columns == shared)
            tied[same] = not all(np.array_equal(X[:, first], X[:, other], equal_nan=True) for other in others)
        return tied

    def refine(self) -> None:
        """Hash rows from columns and columns from rows, until no column is tied or nothing more is told apart."""
        told_apart = 0
        while self.rounds_left > 0 and self.tied().any():
            self.rounds_left -= 1
            self._hash_rows()
            self._hash_columns()
            before, told_apart = told_apart, len(np.unique(self._rows)) + len(np.unique(self.columns))
            if told_apart == before:
                break

    def tell_apart_by_values(self, which: NDArray[np.bool_]) -> None:
        """Take in the values themselves, in place of ranks or nameless categories."""
        marks = np.zeros_like(self.columns)
        for at in np.flatnonzero(which & self.tied()):
            values = np.nan_to_num(self._problem.X[:, at], nan=np.inf) + 0.0
            marks[at] = mix_bits(mix_bits(values.view(np.uint64)) + self._rows).sum()
        self.columns += marks
        self.refine()

    def tell_apart_by_rows(self, codes: Ints, use_names: bool) -> None:
        """Take in a code for each row: the code itself, or only which rows share it."""
        self._rows = mix_bits(self._rows + mix_bits(codes if use_names else _sums_by_code(codes, self._rows)[codes]))
        self.refine()

    def single_out_in_turn(self, turns: Ints) -> None:
        """What is still tied is interchangeable, so any one of those columns may go first: that whose turn it is."""
        while self.rounds_left > 0 and len(tied := np.flatnonzero(self.tied())):
            first = tied[np.lexsort((turns[tied], self.columns[tied]))[:1]]
            self.columns[first] = mix_bits(self.columns[first])
            self.refine()

    def _cells(self, at: int) -> NDArray[Any]:
        """A number's rank, or for a nominal value a hash of the rows that have it."""
        codes = self._codes[at]
        return _sums_by_code(codes, self._rows)[codes] if self._problem.nominal[at] else codes.astype(np.uint64)

    def _hash_rows(self) -> None:
        rows = mix_bits(self._rows)
        for at, column in enumerate(self.columns):
            rows += mix_bits(self._cells(at) + column)
        self._rows = mix_bits(rows)

    def _hash_columns(self) -> None:
        rows = mix_bits(self._rows)
        sums = [mix_bits(self._cells(at) + rows).sum() for at in range(len(self.columns))]
        self.columns = mix_bits(self.columns + np.array(sums, np.uint64))
