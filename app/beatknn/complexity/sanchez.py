"""The measures of Sánchez, Mollineda and Sotoca (2007). Equation numbers are the paper's."""

from dataclasses import dataclass

import numpy as np

from beatknn.complexity.data import PreparedData, UndefinedError, blocks, class_members, ratio, unit_range
from beatknn.complexity.neighbours import Neighbourhoods, NeighbourVotes
from beatknn.problem import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Scatter:
    """Squared distances, all in one arbitrary unit."""

    within: Floats
    """(rows,) From each row to its class's mean."""
    between: Floats
    """(classes,) From each class's mean to the mean of all rows."""
    total: Floats
    """(features,) Each feature's part of the squared distances from the rows to their mean."""
    fisher: Floats
    """(features,) Eq. 1, with both its terms summed over the pairs of classes; 0 on a constant feature."""


def class_means(values: Floats, labels: Ints) -> Floats:
    """Exact where a class is constant, so that its variance is exactly 0."""
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)
    starts = np.cumsum(sizes) - sizes
    first = values[order[starts]]
    sums = np.add.reduceat(values[order] - first[labels[order]], starts)
    return np.asarray(first + sums / sizes[:, None])


def scatter(data: PreparedData) -> Scatter:
    sizes, n_features = data.class_sizes, data.values.shape[1]
    spans = np.ptp(data.values, axis=0)
    spans[data.nominal] = spans[data.nominal] > 0
    weights = (spans / (spans.max() or 1.0)) ** 2
    within, between = np.zeros(data.n_rows), np.zeros(len(sizes))
    total, apart, spread = np.zeros((3, n_features))

    def add(features: Ints, to_class: Floats, to_all: Floats, among_means: Floats) -> None:
        within[:] += to_class @ weights[features]
        between[:] += to_all @ weights[features]
        total[features] = (to_class.sum(axis=0) + sizes @ to_all) * weights[features]
        apart[features] = len(sizes) * among_means
        spread[features] = (len(sizes) - 1) * (1 / sizes[data.labels]) @ to_class

    numeric = np.flatnonzero(~data.nominal)
    for block in blocks(len(numeric), data.n_rows):
        add(numeric[block], *_numeric(unit_range(data.values[:, numeric[block]]), data.labels, sizes))
    for feature in np.flatnonzero(data.nominal):
        add(np.array([feature]), *_nominal(data.values[:, feature].astype(np.int64), data.labels, sizes))
    with np.errstate(divide="ignore", invalid="ignore"):
        return Scatter(within, between, total, np.where(apart > 0, apart / spread, 0.0))


def _numeric(values: Floats, labels: Ints, sizes: Ints) -> tuple[Floats, Floats, Floats]:
    means = class_means(values, labels)
    overall = sizes @ means / len(values)
    return (values - means[labels]) ** 2, (means - overall) ** 2, means.var(axis=0) * len(sizes)


def _nominal(codes: Ints, labels: Ints, sizes: Ints) -> tuple[Floats, Floats, Floats]:
    """As indicator columns scaled so that two values lie 1 apart, without building those columns."""
    n_levels = int(codes.max()) + 1
    cells, cell_of, counts = np.unique(labels * n_levels + codes, return_inverse=True, return_counts=True)
    label, level = np.divmod(cells, n_levels)
    share = counts / sizes[label]
    purity = np.bincount(label, share**2)

    def from_means_to(centre: Floats) -> Floats:
        return np.asarray(np.maximum(purity - 2 * np.bincount(label, share * centre[level]) + centre @ centre, 0) / 2)

    to_class = (1 - 2 * share[cell_of] + purity[labels]) / 2
    to_all = from_means_to(np.bincount(codes) / len(codes))
    among_means = from_means_to(np.bincount(level, share) / len(sizes)).sum(keepdims=True)
    return to_class[:, None], to_all[:, None], among_means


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
    paired = ~np.isnan(near.same_class + near.other_class)
    if not paired.any():
        alone = "row" if near.data.left_out == "row" else "group or block of time"
        raise UndefinedError(f"Every class has a single {alone}.")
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
