"""From lists of neighbours to their weights, and from those to predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.jit import kernel
from beatknn.knn.search import FoldView, Indices, Neighbours
from beatknn.knn.spaces.space import Space
from beatknn.knn.voting.local_linear import local_linear_predictions
from beatknn.knn.voting.votes import TIE, VOTES, Vote, weigh
from beatknn.problem import Floats, Ints, Problem

MAX_LINEAR_COLUMNS = 100


class VoteResult(NamedTuple):
    values: Floats
    confidences: Floats | None


def check_vote(name: str, space: Space, problem: Problem) -> None:
    """Raise InputError if this vote cannot run on `problem`."""
    if not VOTES[name].suits(problem.task):
        raise InputError(f"The {name} vote does not apply to {problem.task}. Leave it out of `vote`.")
    if VOTES[name].linear and space.n_columns(problem) > MAX_LINEAR_COLUMNS:
        raise TooLargeError(f"The {name} vote takes at most {MAX_LINEAR_COLUMNS} features. Leave it out of `vote`.")


@kernel()
def _count_classes(indices: Indices, weights: Floats, labels: Ints, shares: Floats, winners: Floats) -> None:
    """Fill each row's class shares and its winner: of tied classes, the one with the nearest neighbour."""
    for row in range(len(indices)):
        total = 0.0
        for j in range(weights.shape[1]):
            shares[row, labels[indices[row, j]]] += weights[row, j]
            total += weights[row, j]
        best = labels[indices[row, 0]]
        for j in range(weights.shape[1]):
            if shares[row, labels[indices[row, j]]] > shares[row, best] * (1 + TIE):
                best = labels[indices[row, j]]
        winners[row] = best
        for label in range(shares.shape[1]):
            shares[row, label] /= total


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predicts from the training rows of one fold. `y` and `labels` cover all rows, as `fold` does."""

    fold: FoldView
    y: Floats
    labels: Ints
    n_classes: int

    def weights(self, vote: Vote, found: Neighbours, k: int) -> Floats:
        """The weights of each row's k nearest neighbours, (rows, k). They are 0 past the end of a short list."""
        weights = weigh(vote, found.distances, k)
        if vote.balanced:
            weights *= self.class_weights[self.labels[found.indices[:, :k]]]
        return weights

    def predict(self, vote: Vote, found: Neighbours, k: int, queries: Floats) -> VoteResult:
        """The vote of each row's k nearest neighbours. `queries` are the rows' coordinates, for a linear vote."""
        weights = self.weights(vote, found, k)
        indices = np.ascontiguousarray(np.where(found.indices >= 0, found.indices, found.indices[:, :1]), np.int32)
        k = weights.shape[1]
        if self.n_classes:
            outcome = np.empty(len(indices)), np.zeros((len(indices), self.n_classes))
            _count_classes(indices, weights, self.labels, outcome[1], outcome[0])
            return VoteResult(*outcome)
        if vote.linear:
            return VoteResult(self.local_linear(indices, weights, queries, np.array([k]))[:, 0], None)
        nearest = self.y[indices[:, 0]]
        offsets = np.sum(weights * (self.y[indices[:, :k]] - nearest[:, None]), axis=1)
        return VoteResult(nearest + offsets / weights.sum(axis=1), None)

    def local_linear(self, indices: Indices, weights: Floats, queries: Floats, ks: Ints) -> Floats:
        """The linear vote's predictions, (rows, ks). Nominal features take no part in the fit."""
        scale = np.where(self.fold.nominal, 0.0, self.fold.weights)
        return local_linear_predictions(indices, weights, self.fold.values, queries, scale, self.y, ks)

    @cached_property
    def class_keys(self) -> Ints:
        """Each class's first training row: a name for it that does not depend on its code."""
        rows = np.flatnonzero(self.fold.train)
        keys = np.full(self.n_classes, len(self.labels))
        np.minimum.at(keys, self.labels[rows], rows)
        return keys

    @cached_property
    def class_weights(self) -> Floats:
        """1 / the size of each class, by which a balanced vote multiplies its weights."""
        return 1 / np.maximum(np.bincount(self.labels[self.fold.train], minlength=self.n_classes), 1.0)
