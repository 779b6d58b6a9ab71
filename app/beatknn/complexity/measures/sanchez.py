"""The measures of Sánchez, Mollineda and Sotoca (2007). Equation numbers are the paper's."""

import numpy as np

from beatknn.complexity.engine.data import PreparedData, class_members
from beatknn.complexity.measures.scatter import scatter
from beatknn.complexity.measures.undefined import UndefinedError, ratio
from beatknn.complexity.rows.neighbours import Neighbourhoods, NeighbourVotes
from beatknn.problem import Bools, Floats

_NEEDS_NUMBERS = "It is a volume over the numeric features, and there are none."


def fisher_ratio(data: PreparedData) -> float:
    """F1 (Eq. 2): Σ nᵢ δ(μ, μᵢ) / Σ δ(x, its class's mean)."""
    spread = scatter(data)
    power = 1.0 if data.options.squared else 0.5
    return ratio(
        float(data.class_sizes @ spread.between**power),
        np.sum(spread.within**power),
        "It divides by the spread within the classes, and all rows of each class are identical.",
    )


def log_overlaps(low: Floats, high: Floats, other_low: Floats, other_high: Floats) -> Floats:
    """log10 of Eq. 3 between boxes, over the last axis, skipping a feature with no range."""
    shared = np.maximum(np.minimum(high, other_high) - np.maximum(low, other_low), 0.0)
    whole = np.maximum(high, other_high) - np.minimum(low, other_low)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.where(whole > 0, np.log10(shared / whole), 0.0).sum(axis=-1))


def log_overlap_volume(data: PreparedData) -> float:
    """log10 of F2: Eq. 3, summed over the pairs of classes."""
    if data.nominal.all():
        raise UndefinedError(_NEEDS_NUMBERS)
    classes = (data.values[rows] for rows in class_members(data.labels))
    boxes = np.array([(values.min(axis=0), values.max(axis=0)) for values in classes])[..., ~data.nominal]
    low, high = boxes[:, 0], boxes[:, 1]
    sums = [_log_sum(log_overlaps(low[c], high[c], low[:c], high[:c])) for c in range(1, len(boxes))]
    return _log_sum(np.array(sums))


def separability(near: Neighbourhoods) -> float:
    """N2 (Eq. 4): Σ δ(x, nearest of its class) / Σ δ(x, nearest of another class)."""
    paired = ~np.isnan(near.same_class)
    if not paired.any():
        raise UndefinedError("Every class has a single row.")
    same_class, other_class = near.same_class[paired], near.other_class[paired]
    unit, power = max(same_class.max(), other_class.max()) or 1.0, 2 if near.data.options.squared else 1
    return ratio(
        np.sum((same_class / unit) ** power),
        np.sum((other_class / unit) ** power),
        "It divides by the distance to another class, and every row has an identical row in one.",
    )


def row_separability(near: Neighbourhoods) -> Floats:
    """Each row's own ratio in Eq. 4; not finite without a classmate, or with a twin in another class."""
    with np.errstate(all="ignore"):
        return np.asarray((near.same_class / near.other_class) ** (2 if near.data.options.squared else 1))


def log_local_volume(near: Neighbourhoods) -> float:
    """log10 of D2 (Eq. 6): the mean volume of the box around a row's k neighbours."""
    if near.data.nominal.all():
        raise UndefinedError(_NEEDS_NUMBERS)
    return _log_sum(near.log_volume) - float(np.log10(len(near.log_volume)))


def in_overlap(near: NeighbourVotes) -> Bools:
    return near.disagreement > 0.5


def overlap_counts(near: Neighbourhoods) -> dict[str, float]:
    """D3: in each class, the rows whose k neighbours are mostly not of that class."""
    data = near.data
    return data.by_class(np.bincount(data.labels[in_overlap(near)], minlength=data.n_classes))


def overlap_percentage(near: Neighbourhoods) -> float:
    """D3*: those rows as a percentage of all."""
    return 100 * float(in_overlap(near).mean())


def _log_sum(logs: Floats) -> float:
    top = float(logs.max())
    return top if top == -np.inf else top + float(np.log10(np.sum(10.0 ** (logs - top))))
