"""A space is all that k-NN learns before it searches: imputation, scaling, feature weights, distance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.knn.search import FoldView, Neighbours
from beatknn.knn.spaces.distances import DISTANCES, MAX_MATRIX_COLUMNS, Embedding
from beatknn.knn.spaces.feature_weights import FEATURE_WEIGHTS
from beatknn.knn.spaces.scalings import SCALINGS, Transform
from beatknn.problem import Bools, Floats, Problem

MAX_RECODED_CELLS = 100_000_000


class Space(NamedTuple):
    distance: str
    scaling: str
    feature_weights: str

    def check(self, problem: Problem) -> None:
        """Raise InputError if this space cannot be fitted on `problem`."""
        distance = DISTANCES[self.distance]
        columns = distance.n_columns(problem)
        cure = f"Leave `{self.distance}` out of `distance`."
        if distance.from_posteriors and not problem.n_classes:
            raise InputError(f"The {self.distance} distance needs classes, and this is regression. {cure}")
        if distance.matrix and columns > MAX_MATRIX_COLUMNS:
            raise TooLargeError(
                f"The {self.distance} distance takes at most {MAX_MATRIX_COLUMNS:,} coordinates, "
                f"and this data gives {columns:,}. {cure}"
            )
        if columns > problem.n_features and columns * problem.n_rows > MAX_RECODED_CELLS:
            raise TooLargeError(
                f"The {self.distance} distance gives each row {columns:,} coordinates here, "
                f"more than {MAX_RECODED_CELLS:,} in all. {cure}"
            )

    def n_columns(self, problem: Problem) -> int:
        return DISTANCES[self.distance].n_columns(problem)

    def n_learned(self, problem: Problem) -> int:
        """The number of parameters fitted on the labels, which make the leave-one-out loss optimistic."""
        weights = problem.n_features if FEATURE_WEIGHTS[self.feature_weights].by_descent else 0
        return weights + DISTANCES[self.distance].n_learned(self.n_columns(problem), problem.n_classes)

    @property
    def alike_across_folds(self) -> bool:
        """Whether the folds fit such similar coordinates that one pass over the rows finds candidates for all."""
        distance = DISTANCES[self.distance]
        learned = FEATURE_WEIGHTS[self.feature_weights].by_descent or distance.by_descent
        return not (learned or distance.from_posteriors or distance.angular)

    def search_power(self, p: float) -> float:
        """The Minkowski power to search the coordinates with."""
        return 2.0 if DISTANCES[self.distance].squared_euclidean else p

    def true_distances(self, found: Neighbours) -> Neighbours:
        """A search's result, with this space's distances in place of those between coordinates."""
        if DISTANCES[self.distance].squared_euclidean:
            return Neighbours(found.indices, found.distances**2)
        return found

    def fit(self, train: Problem) -> "FittedSpace":
        """Fit on training rows that are in row-rank order, so that the first of them are a random sample."""
        distance, weighting = DISTANCES[self.distance], FEATURE_WEIGHTS[self.feature_weights]
        steps: list[Transform] = [partial(_impute, train.X)]
        values = steps[0](train.X)
        scale = SCALINGS[self.scaling](values, train.nominal)
        if scale.transform:
            steps.append(scale.transform)
            if weighting.supervised or not distance.plain:
                values = scale.transform(values)
        if distance.angular and scale.origin is not None:
            steps.append(partial(np.add, -scale.origin))
            values = steps[-1](values)
        train = replace(train, X=values)
        importance = weighting(train, scale.weights)
        return FittedSpace(steps, distance.fit(train, scale.weights, importance))


@dataclass(frozen=True, eq=False)
class FittedSpace:
    """The preprocessing steps, in order, and the fitted distance that follows them."""

    steps: Sequence[Transform]
    embedding: Embedding

    def references(self, X: Floats) -> Floats:
        """The coordinates of rows as neighbours. This is `X` itself if only weights were fitted."""
        return self._place(X, self.embedding.transform)

    def queries(self, X: Floats) -> Floats:
        return self._place(X, self.embedding.query_transform or self.embedding.transform)

    def fold_view(self, X: Floats, train: Bools) -> FoldView:
        """All rows as the search takes them. `train` marks those that may be neighbours."""
        queries = self.queries(X) if self.embedding.query_transform else None
        return FoldView(self.references(X), self.embedding.weights, self.embedding.nominal, train, queries)

    def _place(self, X: Floats, last: Transform | None) -> Floats:
        for step in self.steps:
            X = step(X)
        return last(X) if last else X


def _impute(training: Floats, X: Floats) -> Floats:
    missing = np.isnan(X)
    if not missing.any():
        return X
    medians = np.zeros(X.shape[1])
    for column in np.flatnonzero(missing.any(axis=0)):
        known = training[:, column][~np.isnan(training[:, column])]
        medians[column] = np.median(known) if len(known) else 0.0
    return np.where(missing, medians, X)
