"""How hard each row is for k-NN, and the table of the hardest."""

from collections.abc import Sequence

import numpy as np

from beatknn.complexity.measures.sanchez import in_overlap, row_separability
from beatknn.complexity.rows.neighbours import Neighbourhoods, NeighbourVotes
from beatknn.problem import Bools, Floats, Ints, Problem
from beatknn.staged import Arrays

KINDS = ("safe", "borderline", "overlapping")
SAFE, BORDERLINE, OVERLAPPING = range(3)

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
