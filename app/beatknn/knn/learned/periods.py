"""Caution with a table in time order that has a few periods, each with its own level of the target.

A feature such as the date then tells the level of every training row, and predicts well as long as a period lasts. But
the next period's level is anyone's guess: the evidence on it is the few periods, not their many rows. So predictions
move towards the overall average, just so far that they would do little worse than it whatever the next level is.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from beatknn.knn.learned.additive import AdditiveFit, effect_variances
from beatknn.knn.learned.encoding import Sample
from beatknn.problem import Floats, Ints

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
