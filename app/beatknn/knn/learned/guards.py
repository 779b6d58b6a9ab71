"""What keeps the k-NN sensible on awkward tables: equal rows, wild targets, impossible values and weak evidence."""

from collections.abc import Callable

import numpy as np

from beatknn.knn.copies import groups_of_copies
from beatknn.knn.learned.encoding import Sample, power_of_two
from beatknn.knn.learned.votes import NO_BALLOTS, Ballots
from beatknn.knn.order import first_seen, mix_bits
from beatknn.problem import Bools, Floats, Ints, Problem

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


# Copies of a record would predict each other, and teach the k-NN to trust its nearest neighbour. So it learns without
# them. A new row that equals a cell then gets that cell's labels too, as far as copies tend to agree.

_COPY_SAYS = 2.0 ** np.arange(-6, 5)
_FEWEST_RECORDS, _FEWEST_UNEVEN_RECORDS, _SMALL_DESIGN = 6, 10, 20
_MOST_DISCORD = 0.4
"""Copies differ in their targets at most this share as much as any two rows do."""


def find_copies(ranked: Problem, cells: Ints) -> Bools:
    """The rows that only repeat earlier ones. The first row of a cell never does."""
    labels = np.unique(ranked.y, return_inverse=True)[1]
    _, records, counts = np.unique(cells * ranked.n_rows + labels, return_inverse=True, return_counts=True)
    n_times = np.gcd.reduce(counts)
    # The whole table is there several times. A small design with replicates looks the same, but has even counts.
    if n_times > 1 and len(counts) > (_FEWEST_UNEVEN_RECORDS if np.ptp(counts) else _SMALL_DESIGN):
        return np.asarray(_earlier_equals(records) >= (counts // n_times)[records])
    if _are_copies(ranked, cells, labels):
        return _earlier_equals(cells) > 0
    return np.zeros(ranked.n_rows, bool)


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
