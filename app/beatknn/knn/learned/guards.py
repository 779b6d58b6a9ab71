"""What keeps the k-NN sensible on awkward tables: equal rows, wild targets, impossible values and weak evidence."""

from collections.abc import Callable

import numpy as np

from beatknn.knn.learned.encoding import Sample, power_of_two
from beatknn.knn.learned.votes import NO_BALLOTS, Ballots
from beatknn.knn.order import first_seen, mix_bits
from beatknn.problem import Bools, Floats, Ints

# Rows with equal features make up a *cell*. They vote as one, so that all of them have an equal say.

_LARGE_CELL = 8


def cells_of(X: Floats) -> Ints:
    """Each row's cell, numbered in the order of their first rows."""
    hashes = np.zeros(len(X), np.uint64)
    for column in X.T:
        hashes = mix_bits(hashes + np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64))
    return first_seen(hashes.view(np.int64))


def cell_labels(cells: Ints, y: Floats, n_classes: int, median: bool) -> tuple[Floats, Ballots]:
    """`TrainingTargets.y` and `.ballots` for these rows, such that each votes for its whole cell."""
    cells = np.unique(cells, return_inverse=True)[1]
    sizes = np.bincount(cells)
    if n_classes:
        keys, counts = np.unique(cells * n_classes + y.astype(np.int64), return_counts=True)
        owners, classes = keys // n_classes, keys % n_classes
        starts = np.searchsorted(owners, np.arange(len(sizes) + 1))
        return cells.astype(np.float64), Ballots(starts, classes, counts / sizes[owners])
    if median:
        ordered, starts = y[np.lexsort((y, cells))], np.cumsum(sizes) - sizes
        return ((ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2)[cells], NO_BALLOTS
    return (np.bincount(cells, y) / sizes)[cells], NO_BALLOTS


def in_common_cells(sample: Sample, cells: Ints) -> Ints:
    """The rows whose cell is large and in several parts. New rows will fall right into such a cell."""
    n_parts = np.bincount(np.unique(cells * sample.n_parts + sample.part_of) // sample.n_parts)
    return np.flatnonzero(((np.bincount(cells) >= _LARGE_CELL) & (n_parts >= 3))[cells])


def cell_labels_by_part(sample: Sample, cells: Ints, median: bool) -> tuple[Floats, Ballots] | None:
    """As `cell_labels` for each part in turn, from the rows that may validate it. None if no cell is large.

    Nearly all rows of a small cell are found as neighbours anyway, so they keep their own labels.
    """
    large = (np.bincount(cells) >= _LARGE_CELL)[cells]
    if not large.any():
        return None
    alone, n_rows = cells.max() + 1 + np.arange(sample.n_rows), sample.n_rows
    views = [np.where(large & sample.validators(part), cells, alone) for part in range(sample.n_parts)]
    keys = np.concatenate([view + 2 * n_rows * part for part, view in enumerate(views)])
    return cell_labels(keys, np.tile(sample.y, sample.n_parts), sample.n_classes, median)


# Targets: what they can be, and which of them are wild.

_TAIL = 0.05
_GAP = 3.0


def possible_range(y: Floats) -> tuple[float, float]:
    """No target passes 0 if none did, nor an extreme value that many rows share, nor 1 or 100 if they stop there."""

    def highest(y: Floats) -> float:
        top = float(y.max())
        if np.count_nonzero(y == top) >= max(3, len(y) / 100):
            return top
        ceilings = (limit for limit in (1.0, 100.0) if y.min() >= 0 and 0.95 * limit <= top <= limit)
        return 0.0 if top <= 0 else next(ceilings, np.inf)

    return 0.0 - highest(-y), highest(y)


def tamed(y: Floats, robust: bool, expect: Callable[[Floats], Floats]) -> Floats:
    """The targets, with each one that is far from the others, and not predictably so, moved towards them.

    Absolute error is `robust`: it asks for the median, so the whole of a long tail may be tamed. Squared error asks for
    the mean, so only a few targets beyond a wide gap are. `expect` gives held-out predictions of any target.
    """
    unit = float(power_of_two(np.abs(y).max()))
    values = np.unique(y / unit)
    if len(values) < 1 / _TAIL:
        return y
    low, centre, high = np.quantile(values, [_TAIL, 0.5, 1 - _TAIL])
    fences = (2 * low - high, 2 * high - low) if robust else (-_before_gap(-values[::-1]), _before_gap(values))
    fenced = (y / unit).clip(*fences)
    if np.array_equal(fenced, y / unit):
        return y
    compressed = np.arcsinh((y / unit - centre) / (high - low))
    expected = expect(compressed)
    reach = 4 * np.abs(compressed - expected).mean()
    moved = centre + (high - low) * np.sinh(compressed.clip(expected - reach, expected + reach))
    bounds = np.minimum(fenced, y / unit), np.maximum(fenced, y / unit)
    return np.asarray(np.where(fenced == y / unit, y, moved.clip(*bounds) * unit))


def _before_gap(values: Floats) -> float:
    """The last of the ascending values before the first gap, near their end, that is wider than all before it span."""
    first = len(values) - 1 - max(2, len(values) // 100)
    gaps = np.diff(values[first:]) > _GAP * (values[first:-1] - values[max(len(values) // 100, 2)])
    return float(values[first + gaps.argmax()] if gaps.any() else values[-1])


# The say of plain guessing: where groups or times each have their own level, or a small table shows little.

_GUESS_SHARES = np.linspace(0, 1, 21)
_SMALL_TABLE = 500
_GAIN_BY_CHANCE, _CLEAR_GAIN = 6.0, 14.0
"""In log likelihood over guessing. Learning finds the first even in random labels."""


def guess_share_of_small_table(sample: Sample, rows: Ints, predicted: Floats) -> float:
    """Up to 0.7, if these held-out predictions (methods, rows, outputs) gain no more than chance would give."""
    if sample.n_rows >= _SMALL_TABLE:
        return 0.0
    if sample.n_classes:
        labels = sample.labels[rows]
        gains = np.log((predicted[:, np.arange(len(rows)), labels] + 1e-12) / sample.prior[labels]).sum(axis=1)
    else:
        gains = -len(rows) / 2 * np.log(np.square(predicted[..., 0] - sample.y[rows]).mean(axis=1) + 1e-12)
    return 0.7 * float(np.clip((_CLEAR_GAIN - gains.mean()) / (_CLEAR_GAIN - _GAIN_BY_CHANCE), 0, 1))


def best_guess_share(sample: Sample, rows: Ints, predicted: Floats) -> float:
    """The say of the class shares, or of the mean, that gives these held-out predictions of `rows` the lowest loss."""
    guesses = np.array([_guess(sample, sample.validators(part)) for part in range(sample.n_parts)])
    changes = guesses[sample.part_of[rows]] - predicted
    if sample.n_classes:
        own = np.arange(len(rows)), sample.labels[rows]
        losses = -np.log(predicted[own] + _GUESS_SHARES[:, None] * changes[own])
    else:
        losses = np.square(predicted[:, 0] + _GUESS_SHARES[:, None] * changes[:, 0] - sample.y[rows])
    return float(_GUESS_SHARES[losses.sum(axis=1).argmin()])


def _guess(sample: Sample, known: Bools) -> Floats:
    if not sample.n_classes:
        return np.array([sample.y[known].sum() / max(known.sum(), 1)])
    counts = np.bincount(sample.labels[known], minlength=sample.n_classes)
    return np.asarray((counts + sample.prior) / (known.sum() + 1))
