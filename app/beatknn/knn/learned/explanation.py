"""One prediction, taken apart into the training rows that made it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beatknn.knn.learned.kernels import Array
from beatknn.problem import Floats, Ints


@dataclass(frozen=True, eq=False)
class Explanation:
    """prediction = Σ weight × (label + adjustment) + prior_weight × prior + calibration.

    In regression each term has one output. With classes it has one for each class, and a label counts as 1 for its
    own class and 0 for the others. The neighbours with the largest weights come first.
    """

    neighbours: Ints
    """(neighbours,) Row positions in the training table."""
    distances: Floats
    """(neighbours,) In the space of the first member."""
    weights: Floats
    """(neighbours,) With `prior_weight` they add up to 1. Kriging can give a row behind nearer ones a negative one."""
    labels: Floats
    """(neighbours,) Class codes or numbers."""
    adjustments: Floats
    """(neighbours, outputs) What the additive model adds to a label, for how the query differs from that row."""
    prior_weight: float
    prior: Floats
    """(outputs,) The class shares or the mean target, adjusted for the query as a label is."""
    calibration: Floats
    """(outputs,) What turns the vote into probabilities above 0 or, under absolute error, moves it to the median."""
    prediction: Floats
    """(outputs,) The probabilities, or the predicted number."""
    has_classes: bool

    @property
    def contributions(self) -> Floats:
        """(neighbours, outputs) Each neighbour's weight × (label + adjustment)."""
        n_outputs, labels = len(self.prediction), self.labels[:, None]
        values = labels == np.arange(n_outputs) if self.has_classes else labels
        return np.asarray(self.weights[:, None] * (values + self.adjustments))


class MemberNeighbours(NamedTuple):
    """One member's neighbours for one query."""

    share: float
    adjustment: float
    neighbours: Array
    weights: Array


class MergedNeighbours(NamedTuple):
    neighbours: Ints
    weights: Floats
    adjusted: Floats
    """For each neighbour, the share of the additive model's difference that is added to its label."""
    prior_weight: float
    prior_adjusted: float


def merge(lists: Sequence[MemberNeighbours]) -> MergedNeighbours:
    """Adds up each row's weights over the members. The prior is treated as one more row."""
    rows = np.concatenate([np.r_[-1, own.neighbours] for own in lists])
    parts = [own.share * np.r_[1 - own.weights.sum(dtype=np.float64), own.weights] for own in lists]
    rows, which = np.unique(rows, return_inverse=True)
    adjusted_parts = [own.adjustment * part for own, part in zip(lists, parts, strict=True)]
    weights, adjusted = (np.bincount(which, np.concatenate(each)).astype(float) for each in (parts, adjusted_parts))
    adjusted /= np.where(weights != 0, weights, 1)
    order = 1 + np.argsort(-np.abs(weights[1:]), kind="stable")
    return MergedNeighbours(rows[order].astype(np.int64), weights[order], adjusted[order], weights[0], adjusted[0])
