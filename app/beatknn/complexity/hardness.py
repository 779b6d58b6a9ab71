"""How hard each row is for k-NN: its kind, the table of the hardest, a method's gain by kind, and a 2-D map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity.data import PreparedData, affordable_rows, number_width, standardised
from beatknn.complexity.sanchez import Neighbourhoods, NeighbourVotes, in_overlap, row_separability
from beatknn.metrics import MetricName, TestRows, default_metric, get_metric
from beatknn.problem import Bools, Floats, Ints, Predictions, Problem
from beatknn.staged import Arrays
from beatknn.words import percent

KINDS = ("safe", "borderline", "overlapping")
SAFE, BORDERLINE, OVERLAPPING = range(3)
KINDS_IN_REGRESSION = {"safe": "easy", "borderline": "middling", "overlapping": "hard"}
"""What a page calls each kind where there are no classes to overlap."""

_SAFE_SHARE = 0.2
_MISLABELLED_SUPPORT = 0.8
# For regression, in standard deviations of the target.
_SAFE_ERROR, _OVERLAPPING_ERROR, _MISLABELLED_ERROR = 0.5, 1.0, 3.0
_CLEAR_GAIN = 0.05


def better_votes(raw: NeighbourVotes, standardised: NeighbourVotes | None) -> NeighbourVotes:
    """The votes that a row's hardness is taken from: unscaled, or standardised if that is clearly better.

    Where one feature's unit outweighs the rest, unscaled neighbours would make sound rows look mislabelled.
    Standardising must remove a twentieth of the best k's error, and more than two standard errors.
    """
    if standardised is None:
        return raw
    before, after = (
        votes.losses[:, votes.losses.sum(axis=0, dtype=np.float64).argmin()].astype(np.float64)
        for votes in (raw, standardised)
    )
    gains = before - after
    clear = gains.mean() > max(_CLEAR_GAIN * before.mean(), 2 * gains.std() / len(gains) ** 0.5)
    return standardised if clear else raw


def per_row(near: Neighbourhoods, votes: NeighbourVotes) -> Arrays:
    """Each row's kind, hardness and flags, in the order of `near.data`. N2 and D2 come from `near`."""
    data, hardness = near.data, votes.disagreement
    rows: Arrays = {"hardness": hardness, "outlier": _outliers(votes.kth_distance), "log10_d2": near.log_volume}
    if data.n_classes:
        suggested = votes.suggested.astype(np.int64)
        unsafe, overlapping = hardness > _SAFE_SHARE, in_overlap(votes)
        against = np.where(suggested != data.labels, votes.support, -votes.support)
        # A class too small to fill a neighbourhood is surrounded by others whatever its labels.
        mislabelled = (hardness == 1) & (against >= _MISLABELLED_SUPPORT) & (data.class_sizes > data.k)[data.labels]
        rows |= {"suggested": data.codes[suggested].astype(np.float64), "n2": row_separability(near)}
        evidence = [np.nan_to_num(rows["n2"], nan=1.0), against, hardness, mislabelled]
    else:
        unsafe, overlapping = hardness > _SAFE_ERROR, hardness > _OVERLAPPING_ERROR
        mislabelled = hardness > _MISLABELLED_ERROR
        rows["suggested"] = votes.suggested
        evidence = [hardness]
    hardest_first = np.lexsort([-np.asarray(key, dtype=np.float64) for key in evidence])
    return rows | {
        "kind": unsafe.astype(np.int8) + overlapping,
        "mislabelled": mislabelled,
        "hardness_rank": np.argsort(hardest_first).astype(np.int32),
    }


def _outliers(kth_distance: Floats) -> Bools:
    """Rows whose k-th neighbour is beyond Tukey's outer fence and twice the median. Distances of 0 are left out."""
    apart = kth_distance[kth_distance > 0]
    if not len(apart):
        return np.zeros(len(kth_distance), bool)
    low, median, high = np.quantile(apart, [0.25, 0.5, 0.75])
    return np.asarray(kth_distance > max(high + 3 * (high - low), 2 * median))


def hardness_table(
    rows: Arrays, problem: Problem, classes: Sequence[str] | None = None, row_ids: Ints | None = None
) -> Arrays:
    """The columns of the per-row table, with the likely mislabelled rows first and then the hardest.

    An undefined figure is NaN. Class labels are the user's text: escape them for where they are shown.
    """
    order = np.argsort(rows["hardness_rank"])
    target, suggested = problem.y[order], rows["suggested"][order]
    if problem.n_classes:
        names = np.array(range(problem.n_classes) if classes is None else classes, dtype=object)
        target, suggested = names[target.astype(np.int64)], names[suggested.astype(np.int64)]
    figures = {name: rows[name][order] for name in ("hardness", "n2", "log10_d2") if name in rows}
    return {
        "row_id": order if row_ids is None else row_ids[order],
        "target": target,
        "neighbours_suggest": suggested,
        "likely_mislabelled": rows["mislabelled"][order],
        "kind": np.array(KINDS, dtype=object)[rows["kind"][order]],
        "outlier": rows["outlier"][order],
        **{name: np.where(np.isfinite(values), values, np.nan) for name, values in figures.items()},
    }


def gain_by_kind(
    rows: Arrays,
    problem: Problem,
    method: Predictions,
    baseline: Predictions,
    classes: Sequence[str] | None = None,
    metric: MetricName | None = None,
) -> dict[str, Any]:
    """Both scores and the gain, pooled over the repeats, ready for JSON. A positive gain favours the method.

    Classification is scored by accuracy; regression by `metric`, RMSE unless given.
    A group with no tested row has null scores.
    """
    scored_by = get_metric(metric) if metric and not problem.n_classes else default_metric(problem.task)
    tested = ~(np.isnan(method.values) | np.isnan(baseline.values))
    row_of = np.nonzero(tested)[1]
    truth, predicted = problem.y[row_of], [each.values[tested] for each in (method, baseline)]

    def table(group_of: Ints, names: Sequence[str]) -> list[dict[str, Any]]:
        lines = []
        counts, groups = np.bincount(group_of[tested.any(axis=0)], minlength=len(names)), group_of[row_of]
        for group, name in enumerate(names):
            line = {"name": name, "rows": int(counts[group]), "method": None, "baseline": None, "gain": None}
            if counts[group]:
                own = groups == group
                ours, theirs = (scored_by.score(TestRows(truth[own], values[own])) for values in predicted)
                gain = scored_by.difference(ours, theirs)
                line |= {"method": ours, "baseline": theirs, "gain": gain}
            lines.append(line)
        return lines

    easy, _, hard = KINDS if problem.n_classes else KINDS_IN_REGRESSION.values()
    note = (
        f"Descriptive, with no test behind it. A row's kind comes from its neighbours' targets, so the {hard} rows are "
        f"those that k-NN tends to get wrong: almost any other method gains there, and loses on the {easy} rows."
    )
    names = classes or [str(code) for code in range(problem.n_classes)]
    return {
        "metric": scored_by.name,
        "note": note,
        "by_kind": table(rows["kind"], KINDS),
        "by_class": table(problem.labels, names) if problem.n_classes else None,
    }


OVERLAP_LEVEL = 0.1
"""The overlap region is where at least this share of the rows nearby is of the overlapping kind."""

_MOST_PROJECTED, _MOST_DRAWN = 10_000, 2_000
_GRID = 80
_PRIOR_ROWS = 1 / OVERLAP_LEVEL
_MOST_DEVIATIONS = 4.0


def project(data: PreparedData) -> tuple[Ints, Floats, list[str]]:
    """Rows, their points and the axes' titles: the features if there are two, else principal components."""
    rows = data.sample(affordable_rows(number_width(data.raw, data.nominal), _MOST_PROJECTED))
    if len(data.nominal) == 2 and not data.nominal.any():
        return rows, data.raw[rows], list(data.feature_names)
    numbers, indicator = data.as_numbers(rows)
    # A long tail, or a standardised indicator of a rare value, would squeeze most rows into a corner.
    values = np.where(indicator, numbers, standardised(numbers).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS))
    values -= values.mean(axis=0)
    wide = values.shape[1] > len(values)
    squares, vectors = np.linalg.eigh(values @ values.T if wide else values.T @ values)
    top, directions = np.maximum(squares[:-3:-1], 0), vectors[:, :-3:-1]
    points, shares = np.zeros((len(rows), 2)), np.zeros(2)
    points[:, : len(top)] = directions * np.sqrt(top) if wide else values @ directions
    points *= np.where(points[0] < 0, -1, 1)  # An eigenvector's sign is arbitrary.
    shares[: len(top)] = (top / (squares.sum() or 1.0)).round(9)
    titles = [f"Principal component {i} ({percent(share)} of the variance)" for i, share in enumerate(shares, 1)]
    return rows, points * (shares > 0), titles


def draw(data: PreparedData, rows: Ints, points: Floats, kinds: NDArray[np.int8]) -> Arrays:
    """The points to draw, and on a grid the share of overlapping rows, smoothed with a Gaussian kernel."""
    (grid_x, near_x), (grid_y, near_y) = (_kernel_weights(axis) for axis in points.T)
    overlapping = kinds[rows] == OVERLAPPING
    # The prior keeps one stray row in an empty corner from making a region.
    share = (near_y[:, overlapping] @ near_x[:, overlapping].T) / (near_y @ near_x.T + _PRIOR_ROWS)
    shown = np.isin(rows, data.sample(_MOST_DRAWN))
    return {
        "map_rows": data.order[rows[shown]],
        "map_xy": points[shown],
        "map_target": data.y[rows[shown]],
        "map_kind": kinds[rows[shown]],
        "map_grid_x": grid_x,
        "map_grid_y": grid_y,
        "map_overlap": share.astype(np.float32),
    }


def _kernel_weights(axis: Floats) -> tuple[Floats, Floats]:
    """Grid lines that span all but the farthest points, and (line, point) kernel weights."""
    low, high = np.quantile(axis, [0.002, 0.998])
    span = (high - low) or max(abs(high), 1.0)
    grid = np.linspace(low - 0.1 * span, high + 0.1 * span, _GRID)
    bandwidth = 0.13 * span * len(axis) ** (-1 / 6)
    # Clipping keeps the weights clear of subnormal numbers, which are slow to multiply.
    steps = np.minimum(np.abs(grid[:, None] - axis), 12 * bandwidth) / bandwidth
    return grid, np.exp(-0.5 * steps**2)
