"""The row rank: an order that follows from the rows' content and the seed, never from the file.

Codes of classes, nominal values and groups follow their names, so they are first replaced by
fingerprints of the rows that carry them. Renaming then changes nothing.
"""

import numpy as np
from numpy.typing import NDArray

from beatknn.problem import Floats, Folds, Ints, Problem

Hashes = NDArray[np.uint64]

_REFINEMENTS = 3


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
        return key
    values, inverse = np.unique(column, return_inverse=True)
    return key if len(values) == 1 else np.unique(key * len(values) + inverse, return_inverse=True)[1]


def _fingerprint(codes: Ints, rows: Hashes) -> Hashes:
    """For each row, the sum of the hashes of all rows with its code."""
    sums = np.zeros(codes.max() + 1, np.uint64)
    np.add.at(sums, codes, rows)
    return sums[codes]


def mix_bits(key: NDArray[np.integer]) -> Hashes:
    """A 64-bit hash of each integer: the SplitMix64 finaliser."""
    bits = key.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
