"""Each row's exact nearest neighbours and their vote, in the space that Sánchez's measures use."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity.data import PreparedData, blocks, class_members
from beatknn.knn.search import nearest
from beatknn.problem import Floats, Ints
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
    """Distance to the nearest row of another class. Empty for regression."""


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


def _search_and_vote(data: PreparedData, rows: Ints, tick: Tick) -> tuple[Arrays, Ints]:
    found = nearest(
        data.values,
        data.values[rows],
        min(max(data.k, PAPER_KS[-1]), data.n_rows - 1),
        nominal=data.nominal,
        reference_groups=np.arange(data.n_rows),
        query_groups=rows,
    )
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
    same_class[same_class < 0] = _search_same_class(data, rows[same_class < 0])
    other_class[other_class < 0] = _search_other_classes(data, rows[other_class < 0])
    return np.where(same_class < 0, np.nan, _distances(data, rows, same_class)), _distances(data, rows, other_class)


def _search_same_class(data: PreparedData, rows: Ints) -> Ints:
    """For rows whose lists hold none of their class: the nearest that is, or -1 if there is none."""
    same_class = np.full(len(rows), -1)
    if not len(rows):
        return same_class
    members = class_members(data.labels)
    for queries in class_members(data.labels[rows]):
        own = members[data.labels[rows[queries[0]]]]
        if len(own) > 1:
            found = nearest(
                data.values[own],
                data.values[rows[queries]],
                1,
                nominal=data.nominal,
                reference_groups=own,
                query_groups=rows[queries],
            )
            same_class[queries] = own[found.indices[:, 0]]
    return same_class


def _search_other_classes(data: PreparedData, rows: Ints) -> Ints:
    """For rows whose lists hold only their own class: the nearest row of another."""
    if not len(rows):
        return rows
    found = nearest(
        data.values,
        data.values[rows],
        1,
        nominal=data.nominal,
        reference_groups=data.labels,
        query_groups=data.labels[rows],
    )
    return found.indices[:, 0].astype(np.int64)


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
