"""A member of the average: one space, and one way to vote in it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.members.space import LearnedSpace
from beatknn.knn.learned.voting import votes
from beatknn.knn.learned.voting.kriging import Kriging
from beatknn.knn.learned.voting.weightings import Exponential, Weighting
from beatknn.problem import Floats

WEIGHTINGS: dict[str, Weighting] = {
    "euclidean kriging": Kriging(2),
    "manhattan kriging": Kriging(1),
    "euclidean": Exponential(2),
    "manhattan": Exponential(1),
}

_QUERIES_AT_ONCE = 256


class MemberVote(NamedTuple):
    weights: Array
    """(queries, neighbours)"""
    predictions: Floats
    """(queries, classes) probabilities, or (queries, 1) numbers."""


@dataclass(frozen=True, eq=False)
class Member:
    space: LearnedSpace
    weighting: str
    """A key of `WEIGHTINGS`."""
    k: int
    shape: Floats
    """The weighting's own parameters."""
    adjustment: float
    """The share of the additive model's difference by which a neighbour's label is adjusted."""
    link: Floats
    """See `votes.to_probabilities`."""
    median_share: float = 0.0
    """How far a number is moved from the neighbours' weighted mean to their weighted median."""

    @property
    def p(self) -> int:
        return WEIGHTINGS[self.weighting].p

    def vote(
        self, targets: votes.TrainingTargets, references: Array, queries: Array, neighbours: Array, expected: Floats
    ) -> MemberVote:
        weights = np.empty(neighbours.shape, queries.dtype)
        predictions = np.empty((len(queries), len(targets.prior)))
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            rows = slice(start, start + _QUERIES_AT_ONCE)
            weights[rows] = WEIGHTINGS[self.weighting].weigh(queries[rows], references, neighbours[rows], self.shape)[0]
            voted = votes.vote(targets, neighbours[rows], weights[rows], expected[rows], self.adjustment)[0]
            if self.median_share:
                median = votes.weighted_median(
                    targets, neighbours[rows], weights[rows], expected[rows], self.adjustment
                )
                voted += self.median_share * (median - voted)
            predictions[rows] = votes.to_probabilities(voted, self.link)[0] if targets.n_classes else voted
        return MemberVote(weights, predictions)
