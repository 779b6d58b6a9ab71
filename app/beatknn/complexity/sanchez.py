"""The measures of Sánchez, Mollineda and Sotoca (2007), and the nearest neighbours that they rest on.

Equation numbers are the paper's. A row's own subject and copies are never its neighbours. In a series, its neighbours
come from earlier blocks of time.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity.data import PreparedData, UndefinedError, blocks, class_members, ratio, unit_range
from beatknn.knn.search import Neighbours, nearest
from beatknn.problem import Bools, Floats, Ints
from beatknn.staged import Arrays, Tick

PAPER_KS = (1, 3, 5, 7, 9, 11, 13, 15)
"""The values of k among which the paper picks its best k-NN."""


@dataclass(frozen=True, eq=False)
class NeighbourVotes:
    """The leave-one-out vote of each row's neighbours. Each array has one entry for each row of `data`."""

    data: PreparedData
    kth_distance: Floats
    """Distance to the k-th neighbour."""
    disagreement: Floats
    """Share of the k neighbours in another class; for regression, the error of their mean."""
    losses: NDArray[np.float32]
    """(rows, tried k) 1 where k-NN is wrong; for regression, its squared error over the target's variance."""
    suggested: Floats
    """The label that the 15 nearest vote for; for regression, the k neighbours' mean."""
    support: Floats
    """Share of those 15 that have that label. Empty for regression."""

    @classmethod
    def join(cls, data: PreparedData, parts: list[Arrays]) -> Self:
        """Put the outputs of the shards together."""
        names = [field.name for field in fields(cls)[1:]]
        return cls(data, *(np.concatenate([part[name] for part in parts]) for name in names))


@dataclass(frozen=True, eq=False)
class Neighbourhoods(NeighbourVotes):
    """The votes, and what N2 and D2 need."""

    log_volume: Floats
    """log10 of the box around the k neighbours; -inf if they are one point."""
    same_class: Floats
    """Distance to the nearest row of the same class; NaN if there is none. Empty for regression."""
    other_class: Floats
    """Distance to the nearest row of another class; NaN if there is none. Empty for regression."""


def tried_ks(n_references: int) -> list[int]:
    return [k for k in PAPER_KS if k <= n_references]


def running_votes(labels: Ints) -> Ints:
    """Column j is the vote of the first j + 1 neighbours. A tie goes to the class with the nearest one."""
    winners, counts = np.empty_like(labels), np.zeros(labels.shape, np.int16)
    rows = np.arange(len(labels))
    for last in range(labels.shape[1]):
        counts += labels == labels[:, last, None]
        winners[:, last] = labels[rows, counts[:, : last + 1].argmax(axis=1)]
    return winners


def neighbour_votes(data: PreparedData, rows: Ints, tick: Tick) -> Arrays:
    """The fields of `NeighbourVotes` for these rows."""
    return _search_and_vote(data, rows, tick)[0]


def neighbourhoods(data: PreparedData, rows: Ints, tick: Tick) -> Arrays:
    """The fields of `Neighbourhoods` for these rows."""
    votes, near = _search_and_vote(data, rows, tick)
    same_class, other_class = _nearest_by_class(data, rows, near) if data.n_classes else np.empty((2, 0))
    return votes | {
        "log_volume": _log_volumes(data, near[:, : data.k]),
        "same_class": same_class,
        "other_class": other_class,
    }


def _nearest(data: PreparedData, rows: Ints, k: int, among: Ints | None = None) -> Neighbours:
    """The k nearest rows that may predict each of `rows`, out of all or of `among`. Missing ones have the index -1."""
    references, groups = (data.values, data.groups) if among is None else (data.values[among], data.groups[among])
    found = Neighbours(np.empty((len(rows), k), np.int32), np.empty((len(rows), k)))
    looks_back = _looks_back(data, rows)
    for earlier_only in np.unique(looks_back).tolist():
        own = looks_back == earlier_only
        found.indices[own], found.distances[own] = nearest(
            references,
            data.values[rows[own]],
            k,
            nominal=data.nominal,
            reference_groups=groups,
            query_groups=data.groups[rows[own]],
            earlier_only=earlier_only,
        )
    if among is not None:
        found.indices[:] = np.where(found.indices < 0, -1, among[found.indices])
    return found


def _list_length(data: PreparedData) -> int:
    return min(max(data.k, PAPER_KS[-1]), data.most_neighbours)


def _looks_back(data: PreparedData, rows: Ints) -> Bools:
    """Which rows take only earlier neighbours. The first rows of a series have too few, and take later ones too."""
    if data.left_out != "time":
        return np.zeros(len(rows), bool)
    sizes = np.bincount(data.groups)
    return np.asarray((sizes.cumsum() - sizes)[data.groups[rows]] >= _list_length(data))


def _search_and_vote(data: PreparedData, rows: Ints, tick: Tick) -> tuple[Arrays, Ints]:
    found = _nearest(data, rows, _list_length(data))
    near = found.indices.astype(np.int64)
    tick(0.6)
    votes = (_class_votes if data.n_classes else _target_means)(data, rows, near)
    return votes | {"kth_distance": found.distances[:, data.k - 1].copy()}, near


def _log_volumes(data: PreparedData, near: Ints) -> Floats:
    """Eq. 5, skipping a feature on which the neighbours agree."""
    logs = np.empty(len(near))
    for block in blocks(len(near), near.shape[1] * data.values.shape[1]):
        sides = np.ptp(data.values[near[block].T], axis=0)[:, ~data.nominal]
        spread = sides > 0
        # In C order every row is summed the same way, however many rows the block has.
        terms = np.ascontiguousarray(np.log10(np.where(spread, sides, 1.0)))
        logs[block] = np.where(spread.any(axis=1), terms.sum(axis=1), -np.inf)
    return logs


def _class_votes(data: PreparedData, rows: Ints, near: Ints) -> Arrays:
    own, theirs = data.labels[rows, None], data.labels[near]
    winners = running_votes(theirs[:, : PAPER_KS[-1]])
    return {
        "disagreement": (theirs[:, : data.k] != own).mean(axis=1),
        "losses": (winners[:, np.array(tried_ks(near.shape[1])) - 1] != own).astype(np.float32),
        "suggested": winners[:, -1].astype(np.float64),
        "support": (theirs[:, : PAPER_KS[-1]] == winners[:, -1:]).mean(axis=1),
    }


def _nearest_by_class(data: PreparedData, rows: Ints, near: Ints) -> tuple[Floats, Floats]:
    """Each row's distance to the nearest row of its own class, and to the nearest of another class."""
    differs, each = data.labels[near] != data.labels[rows, None], np.arange(len(rows))
    same_class = np.where(differs.all(axis=1), -1, near[each, differs.argmin(axis=1)])
    other_class = np.where(differs.any(axis=1), near[each, differs.argmax(axis=1)], -1)
    same_class[same_class < 0] = _search_by_class(data, rows[same_class < 0], same=True)
    other_class[other_class < 0] = _search_other_classes(data, rows[other_class < 0])
    same, other = (np.where(found < 0, np.nan, _distances(data, rows, found)) for found in (same_class, other_class))
    return same, other


def _search_by_class(data: PreparedData, rows: Ints, *, same: bool) -> Ints:
    """The nearest row of each row's own class, or of any other; -1 if there is none."""
    found = np.full(len(rows), -1)
    for queries in class_members(data.labels[rows]) if len(rows) else ():
        among = np.flatnonzero((data.labels == data.labels[rows[queries[0]]]) == same)
        found[queries] = _nearest(data, rows[queries], 1, among).indices[:, 0]
    return found


def _search_other_classes(data: PreparedData, rows: Ints) -> Ints:
    """One search serves all classes. Only a row that finds one that may not predict it is searched again."""
    if not len(rows):
        return rows
    found = (
        nearest(
            data.values,
            data.values[rows],
            1,
            nominal=data.nominal,
            reference_groups=data.labels,
            query_groups=data.labels[rows],
        )
        .indices[:, 0]
        .astype(np.int64)
    )
    own, theirs = data.groups[rows], data.groups[found]
    barred = (theirs == own) | (_looks_back(data, rows) & (theirs > own))
    found[barred] = _search_by_class(data, rows[barred], same=False)
    return found


def _distances(data: PreparedData, rows: Ints, others: Ints) -> Floats:
    """The distance of each row to its partner in `others`. The search's own distances are rounded."""
    distances = np.empty(len(rows))
    for block in blocks(len(rows), data.values.shape[1]):
        deltas = np.abs(data.values[rows[block]] - data.values[others[block]])
        deltas[:, data.nominal] = deltas[:, data.nominal] > 0
        distances[block] = np.hypot.reduce(deltas, axis=1)
    return distances


def _target_means(data: PreparedData, rows: Ints, near: Ints) -> Arrays:
    low, span = data.y.min(), np.ptp(data.y) or 1.0
    target = (data.y - low) / span
    means = np.cumsum(target[near], axis=1) / np.arange(1, near.shape[1] + 1)
    errors = np.abs(means - target[rows, None]) / (target.std() or 1.0)
    return {
        "disagreement": errors[:, data.k - 1].copy(),
        "losses": (errors[:, np.array(tried_ks(near.shape[1])) - 1] ** 2).astype(np.float32),
        "suggested": low + span * means[:, data.k - 1],
        "support": np.empty(0),
    }


# The measures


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
