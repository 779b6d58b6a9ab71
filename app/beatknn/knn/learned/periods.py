"""Caution with a table in time order that has a few periods, each with its own level of the target.

A feature such as the date then tells the level of every training row, and predicts well as long as a period lasts.
But the next period's level is anyone's guess: the evidence on it is the few periods, not their many rows. So such a
feature, a *marker*, is left out, unless a drift or a curve of the features explains the target far better than jumps.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, logsumexp, ndtri

from beatknn.knn.grid.feature_weights import group_means
from beatknn.knn.learned.additive import fit_additive
from beatknn.knn.learned.encoding import Coding, Sample, TargetCoding
from beatknn.knn.order import by_frequency, first_seen
from beatknn.problem import Bools, Floats, Ints, Problem

_MOST_ROWS, _MOST_CLASSES = 4000, 8
_MOST_PERIODS, _SHORTEST_PERIOD = 12, 10
_CLEAR = 6.0
"""Log odds that settle a question: 400 to 1. Levels that happen to line up look much like a drift."""
_CURVES_LEAD, _CURVES_LEAD_IF_SHOWN = 4.0, 7.0
"""The log odds by which curves must beat jumps. Jumps are likelier beforehand if a feature shows them too."""
_FEATURES_TRIED, _CLEAR_IN_A_FEATURE = 4, 10.0
_LEAST_SHARE, _LEAST_Z_BETWEEN, _LEAST_Z_WITHIN = 0.02, 2.5, 3.5
_MOST_OWN_BINS, _RANGES = 12, 8
_SHARE_OF_THE_REST = 0.15
"""Many features that each differ a little between the periods can tell them apart together."""


class Periods(NamedTuple):
    of_row: Ints
    log_odds: float
    """That the values jump between these periods, against their drifting all the time."""
    cost: float = 0.0
    """Minus the log of the prior chance that the periods end where they do."""


class Markers(NamedTuple):
    columns: Bools
    forget_times: bool = False
    """If no other feature differs between the periods, any row may predict any other while the k-NN learns."""

    def removed_from(self, problem: Problem) -> Problem:
        """Each marker becomes a constant number. Its curves are then flat, whatever values new rows have."""
        X = np.where(self.columns, np.fmax.reduce(problem.X), problem.X) if self.columns.any() else problem.X
        return replace(
            problem, X=X, nominal=problem.nominal & ~self.columns, times=None if self.forget_times else problem.times
        )


def find_markers(problem: Problem, order: Ints) -> Markers:
    """`order` lists the rows by their rank, so its first rows are a random sample."""
    none = Markers(np.zeros(problem.n_features, bool))
    if problem.times is None:
        return none
    first, times = _with_plain_target(problem.take(order[:_MOST_ROWS])), problem.times[order[:_MOST_ROWS]]
    targets = np.eye(first.n_classes)[first.labels] if first.n_classes else first.y[:, None]
    bins = [_binned(values, nominal) for values, nominal in zip(first.X.T, first.nominal, strict=True)]
    shown = _periods_of_features(first, times, targets, bins)
    periods = find_periods(targets, times, shown)
    if periods.log_odds < -_CLEAR:
        return none

    levels = _means(targets, periods.of_row)[periods.of_row]
    shares, z_scores = _explained(levels, bins)
    differ = (shares > _LEAST_SHARE) & (z_scores > _LEAST_Z_BETWEEN)
    if periods.log_odds > 0 and shares[~differ].sum() > _SHARE_OF_THE_REST:
        differ = shares > 0
    columns = differ.copy()
    for column in np.flatnonzero(differ):
        columns[column] = not _works_within(periods.of_row, targets - levels, bins[column], first.nominal[column])
    markers = Markers(columns, forget_times=np.array_equal(columns, differ))
    if not columns.any():
        return markers if periods.log_odds > _CLEAR else none

    rest = markers.removed_from(first)
    by_period = replace(rest, X=np.c_[rest.X, periods.of_row], nominal=np.r_[rest.nominal, True])
    needed = _evidence(by_period) - periods.cost + (_CURVES_LEAD if shown is None else _CURVES_LEAD_IF_SHOWN)
    # The features' curves may explain the levels, with the markers or even without them.
    return none if _evidence(first) > needed or _evidence(rest) > needed else markers


def _with_plain_target(ranked: Problem) -> Problem:
    """Numbers without their extremes, in standard units; or the commonest classes, and the rest as one."""
    if not ranked.n_classes:
        y = TargetCoding.fit(ranked).encode(ranked.y)
        return replace(ranked, y=y.clip(*np.quantile(y, [0.01, 0.99])))
    classes = by_frequency(ranked.labels)
    codes = np.zeros(ranked.n_classes)
    codes[classes] = np.arange(len(classes)).clip(max=_MOST_CLASSES - 1)
    return replace(ranked, y=codes[ranked.labels], n_classes=min(len(classes), _MOST_CLASSES))


def _evidence(ranked: Problem) -> float:
    coding = Coding.fit(ranked.X, ranked.nominal)
    sample = Sample(coding, coding.locate(ranked.X), ranked.y, ranked.n_classes, None, None)
    return fit_additive(sample, lambda: None).evidence


# Which features go with the periods, and which with the target inside them.


def _binned(values: Floats, nominal: bool) -> Ints:
    """A code for each row: its level, or a range of its number. The ranges are in order, and the gaps come last."""
    if nominal:
        return first_seen(values.astype(np.int64))
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(counts) <= _MOST_OWN_BINS:
        return codes
    ranges = (counts.cumsum() - counts // 2 - 1) * _RANGES // len(values)
    return np.unique(np.where(np.isnan(values), _RANGES, ranges[codes]), return_inverse=True)[1]


def _explained(values: Floats, bins: list[Ints]) -> tuple[Floats, Floats]:
    """The share of the values' variance that each column's bins explain beyond chance, and its z-score."""
    centred, n_rows = values - values.mean(axis=0), len(values)
    between = np.array([np.bincount(codes) @ np.square(_means(centred, codes)).sum(axis=1) for codes in bins])
    shares, freedom = between / (np.square(centred).sum() or 1.0), np.array([codes.max() for codes in bins])
    return (n_rows * shares - freedom) / (n_rows - freedom).clip(min=1), _z_score(n_rows * shares, freedom)


def _works_within(periods: Ints, residuals: Floats, bins: Ints, nominal: bool) -> bool:
    """Whether the residuals differ between a feature's bins, or rise along them. Each period has its own noise."""
    variances = _means(np.square(residuals), periods)[periods]
    sizes = np.bincount(bins)[:, None]
    chi_squared = (np.square(sizes * _means(residuals, bins)) / (sizes * _means(variances, bins) + 1)).sum(axis=0)
    x = np.zeros(len(bins)) if nominal else bins - _means(bins[:, None].astype(float), periods)[periods, 0]
    slopes = np.abs(x @ residuals) / np.sqrt(np.square(x) @ variances + x.var() + 1e-9)
    return bool(max(_z_score(chi_squared, len(sizes)).max(), slopes.max()) > _LEAST_Z_WITHIN)


def _z_score(chi_squared: Floats, freedom: Ints | int) -> Floats:
    return np.asarray(-ndtri(chdtrc(np.maximum(freedom, 1), chi_squared)))


def _means(values: Floats, codes: Ints) -> Floats:
    return group_means(values, codes)[0]


# Finding the periods.


def _periods_of_features(ranked: Problem, times: Ints, targets: Floats, bins: list[Ints]) -> Ints | None:
    """A feature that goes with the target may show the periods more clearly than the noisy target does."""
    jumping = []
    for column in np.argsort(-_explained(targets, bins)[0], kind="stable")[:_FEATURES_TRIED]:
        values = ranked.X[:, column]
        if ranked.nominal[column] or np.isnan(values).any():
            values = bins[column] * 1.0
        values = values.clip(*np.quantile(values, [0.02, 0.98], method="nearest"))
        values = TargetCoding.fit(replace(ranked, y=values, n_classes=0)).encode(values)
        if find_periods(values[:, None], times).log_odds > _CLEAR_IN_A_FEATURE:
            jumping.append(values)
    return find_periods(np.column_stack(jumping), times).of_row if jumping else None


def find_periods(values: Floats, times: Ints, known: Ints | None = None) -> Periods:
    """The likeliest two or more periods in which the (rows, columns) values are level, by binary segmentation.

    It starts from the `known` periods, which cost nothing.
    """
    order, n_rows = np.argsort(times, kind="stable"), len(times)
    series = (values - values.mean(axis=0))[order]
    sums, total = np.r_[series[:1] * 0, series.cumsum(axis=0)], float(np.square(series).sum())
    changes = np.flatnonzero(np.diff(times[order])) + 1
    cuts = np.array([0, n_rows]) if known is None else np.r_[0, np.bincount(known).cumsum()]
    n_free, n_known = max(values.shape[1] - 1, 1), len(cuts)  # class shares add up to 1
    best, cost = Periods(np.zeros(n_rows, np.int64), -np.inf), 0.0
    while total:
        # The log of the marginal likelihood over that of plain noise. Each level has its cost, as each cut has.
        sizes = np.diff(cuts)
        explained = (np.square(np.diff(sums[cuts], axis=0)).sum(axis=1) / sizes).sum()
        left = max(total - explained, 1e-3 * total)
        evidence = n_free / 2 * (n_rows * np.log(total / left) - np.log1p(sizes * explained / left).sum()) - cost
        if len(cuts) > 2 and evidence > best.log_odds:
            best = Periods(np.searchsorted(cuts[1:], np.argsort(order), "right"), float(evidence), cost)

        start, end = (cuts[np.searchsorted(cuts, changes) - before] for before in (1, 0))
        possible = np.minimum(changes - start, end - changes) >= _SHORTEST_PERIOD
        if len(cuts) > _MOST_PERIODS or not possible.any():
            break
        at, start, end = changes[possible], start[possible], end[possible]
        excess = sums[at] - sums[start] - ((at - start) / (end - start))[:, None] * (sums[end] - sums[start])
        gains = np.square(excess).sum(axis=1) * (end - start) / ((at - start) * (end - at))
        cuts = np.sort(np.r_[cuts, at[gains.argmax()]])
        # A cut costs less if the places around it would do nearly as well.
        behind = (gains - gains.max())[start == start[gains.argmax()]] / max(left - gains.max(), 1e-3 * total)
        cost += float(np.log(len(changes) / (len(cuts) - n_known)) + 0.5 - logsumexp(n_free * n_rows / 2 * behind))
    return best._replace(log_odds=best.log_odds - n_free * _evidence_of_drift(series)) if total else best


def _evidence_of_drift(series: Floats) -> float:
    """The same for a random walk or an autoregression, with noise. Its cosine transform has independent terms."""
    n_rows, total = len(series), np.square(series).sum()
    powers = np.square(np.abs(np.fft.rfft(np.r_[series, series[::-1]], axis=0)[1:n_rows])).sum(axis=1) / (2 * n_rows)
    roughness = 2 - 2 * np.cos(np.pi * np.arange(1, n_rows) / n_rows)
    steps, pulls_to_the_mean = np.logspace(-6, 3, 14)[:, None, None], np.array([0, 0.02, 0.3])[:, None]
    variances = 1 + steps / (roughness + pulls_to_the_mean)
    left = np.maximum((powers / variances).sum(axis=2), 1e-3 * total)
    return max(float((n_rows * np.log(total / left) - np.log(variances).sum(axis=2)).max()) / 2, 0.0)
