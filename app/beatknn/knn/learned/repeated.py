"""Training rows that repeat. Rows with equal features make up a *cell*; those with an equal target too are *alike*.

Copies of a record would predict each other, and teach the k-NN to trust its nearest neighbour. So it learns without
them. A new row that equals a cell then gets that cell's labels too, as far as copies tend to agree.
"""

import math
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from beatknn.knn.copies import groups_of_copies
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
        n_times = _times_resampled(ranked.X, cells, labels, counts[alike])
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


# A few coarse features allow so few different rows that most agree by chance, and no single row shows itself as a copy.
# But if each record is there about five times, all counts vary five times as much as chance allows: they are
# *overdispersed*. Real tables can have lumpy counts too, but they also have many rows that are there only once.

_LEAST_DISPERSION, _MOST_DISPERSION = 1.5, 10.0
"""More than that comes from features that depend on each other, far oftener than from copies."""
_MOST_RECORDS_A_CELL = 5
_FEWEST_DEGREES, _FITTING_ROUNDS = 6, 8


def _times_resampled(X: Floats, cells: Ints, labels: Ints, n_alike: Ints) -> float:
    """About how often each record is there: the overdispersion of the labels or of the features, whichever is lower.

    It is 1 if the table does not look resampled, or if a cell has so many records that copies do little harm.
    """
    sizes = np.bincount(cells)
    least = max(_LEAST_DISPERSION, sizes.mean() / _MOST_RECORDS_A_CELL)
    # A design with replicates, such as a Latin square, has even cells.
    if sizes.var() < sizes.mean() / 3 or len(features := _few_levels(X)) < 2:
        return 1.0
    chi_squared, degrees = _association(cells, labels) - sum(_association(codes, labels) for codes in features)
    times = chi_squared / max(degrees, 1)  # beyond what each feature does to the target by itself
    if times < least or not least <= (times := min(times, _dispersion_of_sizes(features))) <= _MOST_DISPERSION:
        return 1.0
    # A record that is drawn with replacement has a Poisson count, whose mean is the overdispersion less 1.
    alone_at_most = (times - 1) * math.exp(1 - times) / -math.expm1(1 - times)
    return float(times) if np.count_nonzero(n_alike == 1) / (1 / n_alike).sum() < alone_at_most + 0.05 else 1.0


def _few_levels(X: Floats) -> list[Ints]:
    """The codes of each feature that varies. There are none if they allow far more cells than there are rows."""
    features, n_cells = [], 1
    for values in X.T:
        levels, codes = np.unique(values, return_inverse=True)
        if (n_cells := n_cells * len(levels)) > 4 * len(X):
            return []
        if len(levels) > 1:
            features.append(codes)
    return features


def _association(codes: Ints, labels: Ints) -> Floats:
    """Pearson's χ² of codes against labels, and its degrees of freedom."""
    _, pairs, counts = np.unique(codes * len(codes) + labels, return_inverse=True, return_counts=True)
    ratios = counts[pairs] / np.bincount(codes)[codes] / np.bincount(labels)[labels]
    return np.array([len(codes) * (ratios.sum() - 1), codes.max() * labels.max()])


def _dispersion_of_sizes(features: list[Ints]) -> float:
    """Pearson's χ² of the cells' sizes over its degrees of freedom, or 1 if chance could explain it.

    The expected sizes are those of a log-linear model, by iterative proportional fitting. From three features on, it
    lets any two depend on each other.
    """
    shape, n_axes = [int(codes.max()) + 1 for codes in features], len(features)
    sizes = np.bincount(np.ravel_multi_index(features, shape), minlength=math.prod(shape)).reshape(shape)
    margins = {axes: sizes.sum(axes, keepdims=True) for axes in combinations(range(n_axes), max(n_axes - 2, 1))}
    expected = np.ones(shape)
    for _ in range(_FITTING_ROUNDS):
        for axes, margin in margins.items():
            expected *= margin / np.maximum(expected.sum(axes, keepdims=True), 1e-12)
    likely = expected > 0.2
    chi_squared = float((np.square(sizes - expected)[likely] / expected[likely]).sum())
    # Each total of a margin takes a degree, but the margins share the totals of single features.
    n_levels = sum(len(np.unique(codes)) for codes in np.nonzero(likely))
    shared = (n_axes - 2) * n_levels - math.comb(n_axes - 1, 2) if n_axes > 2 else 1
    degrees = int(likely.sum() - sum(likely.any(axes).sum() for axes in margins) + shared)
    return chi_squared / degrees if degrees >= _FEWEST_DEGREES and chdtrc(degrees, chi_squared) < 0.05 else 1.0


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
