"""Each row's exact nearest neighbours and their vote, in the space that Sánchez's measures use.

A row's own subject and copies are never its neighbours. In a series, its neighbours come from earlier blocks of time.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity.data import PreparedData, blocks, class_members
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
