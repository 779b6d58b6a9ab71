"""What every fitted k-NN can do, whether its space was learned or its setting was chosen from a grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from beatknn.knn.search import Neighbours
from beatknn.problem import Floats, Ints, Problem
from beatknn.staged import Arrays
from beatknn.table import Feature


class Answer(NamedTuple):
    values: Floats
    """(rows,) Class codes or numbers."""
    confidences: Floats | None
    """(rows, classes) Probabilities, or shares of the vote; None in regression."""
    neighbours: NDArray[np.int32]
    """(rows, n_neighbours) Row positions in the training table, nearest first."""
    distances: Floats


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
    """(neighbours, outputs) What is added to a label: how the trend differs from that row's, and any taming."""
    prior_weight: float
    prior: Floats
    """(outputs,) The class shares or the mean target, adjusted for the query as a label is."""
    calibration: Floats
    """(outputs,) What turns the vote into probabilities, moves it to the median, or keeps it a possible value."""
    prediction: Floats
    """(outputs,) The probabilities, or the predicted number."""
    has_classes: bool

    @property
    def contributions(self) -> Floats:
        """(neighbours, outputs) Each neighbour's weight × (label + adjustment)."""
        n_outputs, labels = len(self.prediction), self.labels[:, None]
        values = labels == np.arange(n_outputs) if self.has_classes else labels
        return np.asarray(self.weights[:, None] * (values + self.adjustments))


@dataclass(frozen=True, eq=False)
class FeatureSummary:
    columns: tuple[int, ...]
    """The feature's column in the table, or the two that it is derived from."""
    formula: str
    """Makes its name from theirs, as "{} / {}" does."""
    nominal: bool
    importance: float
    """The feature's share of the squared distance between two random rows. The shares add up to 1."""
    values: Floats
    """(points,) Ascending numbers, between which the curves are straight; or level codes, most frequent first.

    A cross of two nominal features has both codes at each point. If the model uses unit-length rows, the numbers
    are those of such rows.
    """
    effects: Floats
    """(points, outputs) The additive model's curve, centred on 0.

    Regression has one output, in the target's unit. Otherwise each class has one, which is higher where it is likelier:
    its log-odds, or with many classes or features its share.
    """
    positions: Floats | None
    """(points,) Where each number lies along the feature's own axis of the first member's space. None if nominal."""

    def name(self, features: Sequence[Feature]) -> str:
        """Such as "debt / assets"."""
        return self.formula.format(*(features[column].name for column in self.columns))

    def points(self, features: Sequence[Feature]) -> tuple[Feature, Floats]:
        """`values`, with a feature by which they can be spelled as the cells of a table are."""
        sources, name = [features[column] for column in self.columns], self.name(features)
        if self.values.ndim == 2:
            first, second = ((*each.levels, "missing") for each in sources)
            levels = tuple(self.formula.format(first[int(a)], second[int(b)]) for a, b in self.values)
            return Feature(name, "nominal", levels=levels), np.arange(float(len(levels)))
        return replace(sources[0], name=name) if len(set(self.columns)) == 1 else Feature(name, "numeric"), self.values


def column_importances(summaries: Sequence[FeatureSummary], n_columns: int) -> Floats:
    """Each column's own importance, with its part of the features that are derived from it. They add up to 1."""
    importances = np.zeros(n_columns)
    for each in summaries:
        np.add.at(importances, list(each.columns), each.importance / len(each.columns))
    return importances


class Model(Protocol):
    """A k-NN that is fitted on all rows of `problem`. It takes new rows with the columns of `problem.X`."""

    problem: Problem

    @property
    def n_neighbours(self) -> int:
        """How many neighbours `predict` lists, at most."""

    def predict(self, X: Floats) -> Answer: ...

    def neighbours(self, X: Floats, k: int, apart: tuple[Ints, Ints] | None = None) -> Neighbours:
        """Each row's k nearest training rows. A list that is short ends in -1.

        `apart` has a code for each training row and one for each row of X. Rows with equal codes are no neighbours.
        """

    def explain(self, X: Floats) -> list[Explanation]: ...

    def features(self) -> list[FeatureSummary]:
        """Each feature's importance and curves, the most important first. Empty if the model has no curves."""

    def describe(self) -> str: ...

    def to_arrays(self) -> Arrays:
        """All but the training table. `baseline.model_from_arrays` reads it."""
