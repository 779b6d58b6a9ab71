"""Finds copies of one record, and tells them from rows that are equal by chance.

Two rows that agree on several measurements are one record twice. Two rows that agree on a few flags are different
people, and keeping them in one fold would test only combinations that were never seen.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from beatknn.knn.order import Hashes, mix_bits
from beatknn.problem import Bools, Floats, Ints

_RARE = 0.04
"""The share of the records below which a value is rare, as those of a measurement are."""


def cell_hashes(values: Floats, place: int = 0) -> Hashes:
    """A hash of each cell. It is salted by the column's content, so that equal values in two columns differ.

    Two columns that have the same values in another order need a different `place` for that.
    """
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
    cells = mix_bits(bits ^ (bits >> np.uint64(32)))
    cells *= (cells.sum() ^ np.uint64(2 * place)) | np.uint64(1)
    return cells


def groups_of_copies(columns: Sequence[Floats]) -> Ints | None:
    """A code for each row that is equal only for copies of one record, or None if there are no copies.

    A record is one of the different rows.

    Examples
    --------
    >>> columns = np.random.default_rng(0).normal(size=(5, 20))[:, [*range(20), 0]]
    >>> groups = groups_of_copies(list(columns))
    >>> int(groups.max()) + 1, bool(groups[0] == groups[-1])
    (20, True)
    """
    rows = np.zeros(len(columns[0]), np.uint64)
    for place, values in enumerate(columns):
        rows += cell_hashes(values, place)
    if np.diff(np.sort(rows)).all():
        return None
    records, firsts, record_of, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    # The chance that a row has a record's values, if the columns were independent.
    log_chance, rare_values = np.zeros(len(records)), np.zeros(len(records), np.int64)
    for values in columns:
        _, codes, sizes = np.unique(values[firsts], return_inverse=True, return_counts=True)
        log_chance += np.log(sizes / len(records))[codes]
        rare_values += (sizes < _RARE * len(records))[codes]
    copied = (counts > 1) & (log_chance <= _likeliest_copy(log_chance, counts > 1))
    # Columns that go together make ties likelier than that, but then rows that differ in one cell abound too.
    doubtful = copied & (rare_values < 4)
    if doubtful.any() and _have_near_misses(columns, records, firsts, doubtful):
        copied &= ~doubtful | _agree_beyond_chance(columns, rows)
    if not copied.any():
        return None
    # The codes follow the content, so that they do not give away the file's order of sealed rows.
    own_place = np.where(copied[record_of], 0, np.arange(len(rows)))
    return np.asarray(np.unique(record_of * len(rows) + own_place, return_inverse=True)[1], np.int64)


def _likeliest_copy(log_chance: Floats, repeated: Bools) -> float:
    """Takes the records from the rarest on, for as long as chance explains under a twentieth of their repeats.

    A handful of repeats must be far less likely than that.
    """
    order = np.argsort(log_chance, kind="stable")
    by_chance, seen = np.cumsum(np.exp(log_chance[order])) * len(order) / 2, np.cumsum(repeated[order])
    beyond_chance = (seen > 0) & (by_chance <= seen * np.minimum(0.05, seen / 2000))
    return float(log_chance[order[beyond_chance]].max(initial=-np.inf))


def _have_near_misses(columns: Sequence[Floats], records: Hashes, firsts: Ints, asked: Bools) -> bool:
    """Whether a third of the asked records have another that differs from them in just one column."""
    missed = np.zeros(asked.sum(), np.bool_)
    for place, values in enumerate(columns):
        without = records - cell_hashes(values, place)[firsts]
        ordered, wanted = np.sort(without), without[asked]
        missed |= np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted) > 1
        if missed.mean() > 1 / 3:
            return True
    return False


def _agree_beyond_chance(columns: Sequence[Floats], rows: Hashes) -> bool:
    """Whether rows that are equal in all else mostly share each measurement too, as different people would not."""
    equal, measurements = _equal_pairs(rows), 0
    for place, values in enumerate(columns):
        cells = cell_hashes(values, place)
        by_chance = _equal_pairs(cells) / (len(rows) * (len(rows) - 1) / 2)
        if by_chance < 0.15:
            measurements += 1
            if equal < max(0.4, 4 * by_chance) * _equal_pairs(rows - cells):
                return False
    return measurements >= 4


def _equal_pairs(hashes: Hashes) -> float:
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts @ (counts - 1) / 2)


# A few coarse features allow so few different rows that most agree by chance, and no single row shows itself as a copy.
# But if each record is there about five times, all counts vary five times as much as chance allows: they are
# *overdispersed*. Real tables can have lumpy counts too, but they also have many rows that are there only once.

_LEAST_DISPERSION, _MOST_DISPERSION = 1.5, 10.0
"""More than that comes from features that depend on each other, far oftener than from copies."""
_MOST_RECORDS_A_CELL = 5
_FEWEST_DEGREES, _FITTING_ROUNDS = 6, 8


def groups_of_resampled(X: Floats, y: Floats) -> Ints | None:
    """A code for each row that is equal for equal features, or None unless the table looks resampled."""
    return _cells(_few_levels(X)) if times_resampled(X, y) > 1 else None


def times_resampled(X: Floats, y: Floats) -> float:
    """About how often each record is there: the overdispersion of the labels or of the features, whichever is lower.

    A *cell* is the rows with equal features. The result is 1 if the table does not look resampled, or if a cell has so
    many records that copies do little harm.
    """
    if len(features := _few_levels(X)) < 2:
        return 1.0
    sizes = np.bincount(cells := _cells(features))
    if sizes.var() < sizes.mean() / 3:  # a design with replicates, such as a Latin square
        return 1.0
    least = max(_LEAST_DISPERSION, sizes.mean() / _MOST_RECORDS_A_CELL)
    labels = np.unique(y, return_inverse=True)[1]
    chi_squared, degrees = _association(cells, labels) - sum(_association(codes, labels) for codes in features)
    times = chi_squared / max(degrees, 1)  # beyond what each feature does to the target by itself
    if times < least or not least <= (times := min(times, _dispersion_of_sizes(features))) <= _MOST_DISPERSION:
        return 1.0
    # A record that is drawn with replacement has a Poisson count, whose mean is the overdispersion less 1.
    alone_at_most = (times - 1) * math.exp(1 - times) / -math.expm1(1 - times)
    counts = np.unique(cells * len(X) + labels, return_counts=True)[1]
    return float(times) if np.mean(counts == 1) < alone_at_most + 0.05 else 1.0


def _few_levels(X: Floats) -> list[Ints]:
    """The codes of each feature that varies. There are none if they allow far more cells than there are rows."""
    features, n_cells = [], 1
    for values in X.T:
        levels = np.unique(values)
        if (n_cells := n_cells * len(levels)) > 4 * len(X):
            return []
        if len(levels) > 1:
            features.append((levels, values))
    return [levels.searchsorted(values) for levels, values in features]


def _cells(features: list[Ints]) -> Ints:
    places = np.ravel_multi_index(features, [codes.max() + 1 for codes in features])
    return np.unique(places, return_inverse=True)[1]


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
