"""Training rows that repeat. Rows with equal features make up a *cell*; those with an equal target too are *alike*.

Copies of a record would predict each other, and teach the k-NN to trust its nearest neighbour. So it learns without
them. A new row that equals a cell then gets that cell's labels too, as far as copies tend to agree.
"""

import numpy as np

from beatknn.knn.copies import groups_of_copies, times_resampled
from beatknn.knn.learned.encoding import Sample, power_of_two
from beatknn.problem import Bools, Floats, Ints, Problem

_COPY_SAYS = 2.0 ** np.arange(-6, 5)
_FEWEST_RECORDS, _FEWEST_UNEVEN_RECORDS, _SMALL_DESIGN = 6, 10, 20
_MOST_DISCORD = 0.4
"""Copies differ in their targets at most this share as much as any two rows do."""


def with_copies_last(ranked: Problem, cells: Ints) -> tuple[Ints, int]:
    """An order of the rows, and the number of copies at its end.

    If there are copies, the first row of each cell goes to the front, so that a cell's code is that row's position.
    """
    is_copy = find_copies(ranked, cells)
    order = np.lexsort((_earlier_equals(cells) > 0, is_copy)) if is_copy.any() else np.arange(ranked.n_rows)
    return order, int(is_copy.sum())


def find_copies(ranked: Problem, cells: Ints) -> Bools:
    """The rows that only repeat earlier ones. The first row of a cell never does."""
    labels = np.unique(ranked.y, return_inverse=True)[1]
    _, alike, counts = np.unique(cells * ranked.n_rows + labels, return_inverse=True, return_counts=True)
    n_times = np.gcd.reduce(counts)
    # The whole table may be there several times. A small design with replicates looks the same, but has even counts.
    if n_times == 1 or len(counts) <= (_FEWEST_UNEVEN_RECORDS if np.ptp(counts) else _SMALL_DESIGN):
        if _are_copies(ranked, cells, labels):
            return _earlier_equals(cells) > 0
        if (n_times := times_resampled(ranked.X, ranked.y)) == 1:
            return np.zeros(ranked.n_rows, bool)
    return np.asarray(_earlier_equals(alike) >= np.maximum(np.round(counts / n_times), 1)[alike])


def _earlier_equals(codes: Ints) -> Ints:
    """For each row, how many rows before it have its code."""
    sizes = np.bincount(codes)
    return np.asarray(np.argsort(np.argsort(codes, kind="stable")) - (sizes.cumsum() - sizes)[codes])


def _are_copies(ranked: Problem, cells: Ints, labels: Ints) -> bool:
    """Whether most repeated rows are copies of a record, not different cases that happen to agree."""
    firsts = np.unique(cells, return_index=True)[1]
    n_repeats = ranked.n_rows - len(firsts)
    if len(firsts) < _FEWEST_RECORDS:
        return False
    y = ranked.y / power_of_two(np.abs(ranked.y).max())
    if ranked.n_classes:
        unlike, by_chance = np.count_nonzero(y != y[firsts[cells]]), 1 - np.square(np.bincount(labels) / len(y)).sum()
    else:
        unlike, by_chance = np.square(y - y[firsts[cells]]).sum(), 2 * y.var()
    if unlike > _MOST_DISCORD * by_chance * n_repeats:
        return False
    if _rare_records_repeat(ranked.X[firsts], np.bincount(cells)):
        return True
    groups = groups_of_copies(list(ranked.X.T))
    return groups is not None and bool(2 * (ranked.n_rows - len(np.unique(groups))) > n_repeats)


def _rare_records_repeat(records: Floats, counts: Ints) -> bool:
    """Whether the less likely half of the records has its part of the repeats, and far more than chance would give.

    Different cases agree mostly on common values, but a record is copied whatever its values are.
    """
    log_chances = np.zeros(len(records))
    for values in records.T:
        _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
        log_chances += np.log(sizes / len(records))[codes]
    rare = log_chances <= np.median(log_chances)
    expected = counts.sum() * np.exp(log_chances[rare]) + 1e-9
    by_chance, seen = (expected / -np.expm1(-expected) - 1).sum(), (counts[rare] - 1).sum()
    return bool(seen > max(2 * by_chance + 5, (counts - 1).sum() / 4))


# What a new row's own cell says of it.


def copy_chance(sample: Sample, n_copies: int) -> float:
    """See `Learned.copy_chance`. New rows are taken to be copies a third as often as the training rows are."""
    log_chances, own = np.zeros(sample.n_rows), sample.coding.columns < sample.coding.n_table_columns
    for values in (sample.located.slots + sample.located.fractions.astype(np.float64)).T[own]:
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        log_chances += np.log((counts - 0.9) / sample.n_rows)[codes]  # a row's own value tells little of new ones
    copied = n_copies / (sample.n_rows + n_copies) / 3
    return float(copied / (copied + np.exp(log_chances).sum()))


def copy_say(cells: Ints, y: Floats, n_classes: int, copies: Ints, voted: Floats) -> float:
    """See `Learned.copy_say`. `voted` is what the neighbours, without its cell, say of each of `copies`."""
    says, own = _COPY_SAYS[:, None], y[copies]
    masses = 1 + says * (np.bincount(cells)[cells[copies]] - 1)
    if n_classes:
        _, alike, counts = np.unique(cells * n_classes + y, return_inverse=True, return_counts=True)
        chances = voted[np.arange(len(own)), own.astype(np.int64)] + says * (counts[alike[copies]] - 1)
        losses = -np.log(chances / masses).sum(axis=1)
    else:
        errors = (voted[:, 0] + says * (np.bincount(cells, y)[cells[copies]] - own)) / masses - own
        losses = len(own) / 2 * np.log(np.square(errors).mean(axis=1) + 1e-3)
    return float(_COPY_SAYS[np.argmin(losses + np.log(_COPY_SAYS) ** 2 / 4)])
