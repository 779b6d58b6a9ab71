"""The training rows as voters: from neighbour lists to weights, predictions and losses."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.knn import tally
from beatknn.knn.distances import DISTANCES
from beatknn.knn.search import FoldView, Neighbours
from beatknn.knn.spaces import Space
from beatknn.knn.votes import VOTES, Vote
from beatknn.problem import Floats, Ints, Problem

MAX_LINEAR_COLUMNS = 100


class Outcome(NamedTuple):
    values: Floats
    confidences: Floats | None


def check_vote(name: str, space: Space, problem: Problem) -> None:
    """Raise InputError if this vote cannot run on `problem`."""
    if not VOTES[name].suits(problem.task):
        raise InputError(f"The {name} vote does not apply to {problem.task}. Leave it out of `vote`.")
    if VOTES[name].linear and DISTANCES[space.distance].n_columns(problem) > MAX_LINEAR_COLUMNS:
        raise TooLargeError(
            f"The {name} vote takes at most {MAX_LINEAR_COLUMNS} features. Leave it out of `vote`."
        )


def without_padding(found: Neighbours) -> Neighbours:
    """A list that ran out of references repeats its last distance."""
    if np.isfinite(found.distances[..., -1]).all():
        return found
    finite = np.where(np.isfinite(found.distances), found.distances, 0.0)
    return Neighbours(found.indices, np.maximum.accumulate(finite, axis=-1))


@dataclass(frozen=True, eq=False)
class Electorate:
    """The rows of one view. Only its training rows are ever neighbours."""

    view: FoldView
    y: Floats
    labels: Ints
    n_classes: int

    def weights(self, vote: Vote, found: Neighbours) -> Floats:
        weights = vote.weights(found.distances)
        if vote.balanced:
            weights /= self._class_sizes[self.labels[found.indices]]
        return weights

    def first_weights(self, vote: Vote, found: Neighbours, k: int) -> Floats:
        """(rows, k), 0 where a list has run out."""
        reach = max(k, vote.reach)
        weights = self.weights(vote, Neighbours(found.indices[:, :reach], found.distances[:, :reach]))
        return np.ascontiguousarray(weights[:, :k] * (found.indices[:, :k] >= 0))

    def predict(self, vote: Vote, found: Neighbours, k: int, queries: Floats) -> Outcome:
        """`queries` are the rows' coordinates."""
        indices = np.ascontiguousarray(found.indices, np.int32)
        found = without_padding(Neighbours(indices, found.distances))
        weights = self.first_weights(vote, found, k)
        indices = np.where(indices >= 0, indices, indices[:, :1])
        k = weights.shape[1]
        if self.n_classes:
            outcome = np.empty(len(indices)), np.zeros((len(indices), self.n_classes))
            tally.count_classes(indices, weights, self.labels, outcome[1], outcome[0])
            return Outcome(*outcome)
        if vote.linear:
            return Outcome(self.planes(indices, weights, queries, np.array([k]))[:, 0], None)
        nearest = self.y[indices[:, 0]]
        offsets = np.sum(weights * (self.y[indices[:, :k]] - nearest[:, None]), axis=1)
        return Outcome(nearest + offsets / weights.sum(axis=1), None)

    def planes(self, indices: tally.Indices, weights: Floats, queries: Floats, ks: Ints) -> Floats:
        scale = np.where(self.view.nominal, 0.0, self.view.weights)
        return tally.local_planes(indices, weights, self.view.values, queries, scale, self.y, ks)

    @cached_property
    def class_keys(self) -> Ints:
        """Each class's first training row: a name for it that does not depend on its code."""
        rows = np.flatnonzero(self.view.train)
        keys = np.full(self.n_classes, len(self.labels))
        np.minimum.at(keys, self.labels[rows], rows)
        return keys

    @cached_property
    def _class_sizes(self) -> Floats:
        return np.maximum(np.bincount(self.labels[self.view.train], minlength=self.n_classes), 1.0)
