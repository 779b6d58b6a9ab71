"""What keeps the k-NN sensible on awkward tables: equal rows, wild targets, impossible values and weak evidence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from beatknn.knn.copies import groups_of_copies
from beatknn.knn.learned.additive import AdditiveFit, effect_variances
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


# Copies of a record would predict each other, and teach the k-NN to trust its nearest neighbour. So it learns from one
# row of each cell. A new row that equals a cell then gets that cell's labels too, as far as copies tend to agree.

_COPY_SAYS = 2.0 ** np.arange(-6, 5)
_FEWEST_RECORDS, _SMALL_DESIGN = 6, 20
_MOST_DISCORD = 0.4
"""Copies differ in their targets at most this share as much as any two rows do."""


def are_copies(ranked: Problem, cells: Ints) -> bool:
    """Whether most repeated rows are copies of a record, not different cases that happen to agree."""
    firsts = np.unique(cells, return_index=True)[1]
    n_repeats = ranked.n_rows - len(firsts)
    if not n_repeats or len(firsts) < _FEWEST_RECORDS:
        return False
    labels = np.unique(ranked.y, return_inverse=True)[1]
    n_times = np.gcd.reduce(np.unique(cells * ranked.n_rows + labels, return_counts=True)[1])
    # The whole table is there several times. A small design with replicates looks the same, as do a few large cells.
    if n_times > 1 and len(firsts) > max(_SMALL_DESIGN, ranked.n_rows / n_times / 4):
        return True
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
_GAIN_BY_CHANCE, _CLEAR_GAIN = 4.0, 12.0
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


# Caution with a table in time order that has a few periods, each with its own level of the target.
#
# A feature such as the date then tells the level of every training row, and predicts well as long as a period lasts.
# But the next period's level is anyone's guess: the evidence on it is the few periods, not their many rows. So
# predictions move towards the overall average, just so far that they would do little worse than it whatever the next
# level is.


_MOST_ROWS, _MOST_FEATURES = 4000, 16
_MOST_PERIODS, _SHORTEST_PERIOD = 12, 10
_SHARES = np.linspace(0, 1, 41)
_MOST_RMSE, _MOST_LOG_LOSS = 1.07, 1.1
"""As multiples of guessing's, in the worst next period."""
_FURTHER = 1.25
"""The next period may be predicted this much further from the average than any so far."""


class Periods(NamedTuple):
    of_row: Ints
    log_odds: float
    """That the values jump between these periods, against their drifting all the time."""


def safe_guess_share(sample: Sample, additive: AdditiveFit, fitted: Floats) -> float:
    """The say that the class shares or the mean need, if the sample has such periods. `fitted` is each row's trend."""
    if sample.times is None or not fitted.size:
        return 0.0
    rows, model = slice(min(len(additive.scores), _MOST_ROWS)), additive.model
    targets = np.eye(sample.n_classes)[sample.labels[rows]] if sample.n_classes else sample.y[rows, None]
    features = np.argsort(-effect_variances(sample, model), kind="stable")[:_MOST_FEATURES]
    slots, fractions = (each[rows, features] for each in sample.located)
    positions = slots + fractions.astype(np.float64)

    periods, log_odds = _periods_of_table(targets, positions[:, :3], sample.times[rows])
    # Steps that happen to line up look much like a drift, so they get the benefit of the doubt.
    if not (doubt := _ramp(log_odds, none=-7, full=-4)):
        return 0.0
    held_out = model.from_scores(additive.scores[rows])
    doubt *= _ramp(_periods_foreseen(periods, sample.part_of[rows], targets, held_out), none=5, full=3)
    effects = model.effects[slots] + fractions[..., None] * (model.effects[slots + 1] - model.effects[slots])
    unproven = _unproven_part(periods, targets, effects, positions * (features < sample.coding.n_numeric))
    share = _share_for_classes if sample.n_classes else _share_for_numbers
    return float(doubt * share(periods, targets, fitted[rows], _FURTHER * unproven))


def _periods_of_table(targets: Floats, features: Floats, times: Ints) -> Periods:
    """A noisy target may show its steps less clearly than a feature does, which then makes them likelier."""
    periods = find_periods(targets, times)
    clearest = max((find_periods(each[:, None], times) for each in features.T), key=lambda each: each.log_odds)
    if clearest.log_odds < 10:
        return periods
    return Periods(np.unique(periods.of_row + clearest.of_row, return_inverse=True)[1], periods.log_odds + 7)


def find_periods(values: Floats, times: Ints) -> Periods:
    """The likeliest two or more periods in which the (rows, columns) values are level, by binary segmentation."""
    order, n_rows = np.argsort(times, kind="stable"), len(times)
    series = (values - values.mean(axis=0))[order]
    sums, total = np.r_[series[:1] * 0, series.cumsum(axis=0)], float(np.square(series).sum())
    changes, cuts = np.flatnonzero(np.diff(times[order])) + 1, np.array([0, n_rows])
    best, best_cuts = -np.inf, cuts
    n_free = max(values.shape[1] - 1, 1)  # class shares add up to 1
    while len(cuts) <= _MOST_PERIODS and total:
        start, end = (cuts[np.searchsorted(cuts, changes) - before] for before in (1, 0))
        possible = np.minimum(changes - start, end - changes) >= _SHORTEST_PERIOD
        if not possible.any():
            break
        at, start, end = changes[possible], start[possible], end[possible]
        excess = sums[at] - sums[start] - ((at - start) / (end - start))[:, None] * (sums[end] - sums[start])
        gains = np.square(excess).sum(axis=1) * (end - start) / ((at - start) * (end - at))
        cuts = np.sort(np.r_[cuts, at[gains.argmax()]])
        # The log of the marginal likelihood over that of plain noise. Each level, and each cut's place, has its cost.
        sizes, n_cuts = np.diff(cuts), len(cuts) - 2
        explained = (np.square(np.diff(sums[cuts], axis=0)).sum(axis=1) / sizes).sum()
        left = max(total - explained, 1e-3 * total)
        evidence = n_free / 2 * (n_rows * np.log(total / left) - np.log1p(sizes * explained / left).sum())
        evidence -= n_cuts * np.log(len(changes) / n_cuts)
        if evidence > best:
            best, best_cuts = evidence, cuts
    of_row = np.searchsorted(best_cuts[1:], np.argsort(order), "right")
    return Periods(of_row, float(best - n_free * _evidence_of_drift(series)) if np.isfinite(best) else best)


def _evidence_of_drift(series: Floats) -> float:
    """The same for a random walk or an autoregression, with noise. Its cosine transform has independent terms."""
    n_rows, total = len(series), np.square(series).sum()
    powers = np.square(np.abs(np.fft.rfft(np.r_[series, series[::-1]], axis=0)[1:n_rows])).sum(axis=1) / (2 * n_rows)
    roughness = 2 - 2 * np.cos(np.pi * np.arange(1, n_rows) / n_rows)
    steps, pulls_to_the_mean = np.logspace(-6, 3, 14)[:, None, None], np.array([0, 0.02, 0.3])[:, None]
    variances = 1 + steps / (roughness + pulls_to_the_mean)
    left = np.maximum((powers / variances).sum(axis=2), 1e-3 * total)
    return max(float((n_rows * np.log(total / left) - np.log(variances).sum(axis=2)).max()) / 2, 0.0)


def _periods_foreseen(periods: Ints, parts: Ints, targets: Floats, held_out: Floats) -> float:
    """In how many more new periods the predicted level was clearly better than the average until then, than worse.

    A period is new in the part in which it starts. It counts in full if one level's error is half of the other's.
    """
    count = 0.0
    for period in range(periods.max() + 1):
        first_part = parts[periods == period].min()
        new, earlier = (periods == period) & (parts == first_part), parts < first_part
        if earlier.any():
            errors, n_new = targets[new] - held_out[new], np.count_nonzero(new)
            noise = errors.var(axis=0).sum() / n_new + 1e-9
            ours = np.square(errors.mean(axis=0)).sum() + noise
            guessed = np.square(targets[new].mean(axis=0) - targets[earlier].mean(axis=0)).sum() + noise
            count += n_new / (n_new + 3) * np.clip(np.log2(guessed / ours) / 2, -1, 1)
    return count


def _unproven_part(periods: Ints, targets: Floats, effects: Floats, positions: Floats) -> float:
    """How much of the trend's levels comes from features that only tell the periods apart.

    Such a feature varies mostly between the periods, and within them it does not go with the target. `effects` are
    (rows, features, outputs), and `positions` are the numeric features' ranks.
    """
    effects = effects - effects.mean(axis=0)
    levels = _means(effects.reshape(len(effects), -1), periods)[periods].reshape(effects.shape)
    between = np.square(levels).sum(axis=(0, 2)) / (np.square(effects).sum(axis=(0, 2)) + 1e-30)
    x, y = (each - _means(each, periods)[periods] for each in (positions, targets))
    z_scores = (np.abs(x.T @ y) / np.sqrt(np.square(x).T @ np.square(y) + 1e-9)).max(axis=1)
    unproven = levels * (_ramp(between, none=0.35, full=0.65) * _ramp(z_scores, none=4, full=3))[:, None]
    return min(float(np.linalg.norm(unproven.sum(axis=1)) / (np.linalg.norm(levels.sum(axis=1)) + 1e-30)), 1.0)


def _share_for_numbers(periods: Ints, targets: Floats, fitted: Floats, unproven: float) -> float:
    """At a true level L and a predicted one d, the squared error is ours + (L − d)², and guessing's is theirs + L².

    The first is at most c times the second for every L if ours + d²·c / (c − 1) ≤ c·theirs.
    """
    levels, kept, c = _means(fitted, periods), 1 - _SHARES, _MOST_RMSE**2
    y, predicted = targets - _means(targets, periods)[periods], fitted - levels[periods]
    ours, theirs = np.square(y - kept * predicted).mean(axis=0), np.square(y).mean()
    # A brief extreme, such as a crash, is unlikely to be predicted again unless it came last.
    furthest = kept * unproven * max(min(np.abs(levels).max(), 2 * levels[periods].std()), abs(levels[-1, 0]))
    return float(_SHARES[np.argmax(ours + furthest**2 * c / (c - 1) <= c * theirs + 1e-12)])


def _share_for_classes(periods: Ints, targets: Floats, fitted: Floats, unproven: float) -> float:
    """The worst next period has rows of a single class, and is predicted at the level of the period least like it."""
    prior = (targets.sum(axis=0) + 0.5) / (len(targets) + targets.shape[1] / 2)
    levels = np.log((_means(fitted, periods) + 1e-3) / prior)
    within = np.log(fitted + 1e-9) - min(unproven, 1.0) * levels[periods]
    chances = np.array([(softmax(within + unproven * level, axis=1) * targets).sum(axis=1) for level in levels])
    by_class = targets / targets.sum(axis=0).clip(min=1)
    for share in _SHARES:
        losses = -np.log(chances + share * (targets @ prior - chances) + 1e-12) @ by_class
        if (losses <= _MOST_LOG_LOSS * -np.log(prior)).all():
            return float(share)
    return 1.0


def _means(values: Floats, codes: Ints) -> Floats:
    return np.asarray(np.column_stack([np.bincount(codes, each) for each in values.T]) / np.bincount(codes)[:, None])


def _ramp(x: Floats | float, none: float, full: float) -> Floats:
    """0 up to `none`, 1 from `full` on, and straight in between."""
    return np.asarray(np.clip((x - none) / (full - none), 0, 1))
