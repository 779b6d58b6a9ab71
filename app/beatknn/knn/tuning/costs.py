"""Estimates of core-seconds, from the data's shape alone, so that every machine plans alike.

They size shards, quotas and progress bars, and may be recalibrated: no choice or prediction depends on them.
"""

from dataclasses import dataclass

import numpy as np

from beatknn.knn.search import search_seconds
from beatknn.knn.spaces import nca
from beatknn.knn.spaces.distances import DISTANCES
from beatknn.knn.spaces.feature_weights import FEATURE_WEIGHTS
from beatknn.knn.spaces.scalings import SCALINGS
from beatknn.knn.spaces.space import Space
from beatknn.knn.tuning.searches import Search
from beatknn.knn.voting.votes import VOTES
from beatknn.problem import Problem

_IN_TIME_ORDER = 4.0
"""Early folds train on few of the rows, so they share little of the later folds' candidates."""


@dataclass(frozen=True)
class Costs:
    problem: Problem
    has_missing: bool

    @classmethod
    def of(cls, problem: Problem) -> "Costs":
        return cls(problem, bool(np.isnan(problem.X.min())))

    def split_bytes(self, space: Space) -> int:
        """The memory that the space takes for each further split."""
        shared = DISTANCES[space.distance].plain and not SCALINGS[space.scaling].sorts and not self.has_missing
        return self.problem.n_rows * (8 if shared else 8 + 16 * space.n_columns(self.problem))

    def ordering(self) -> float:
        """Putting the rows in rank order, as each shard does."""
        return self.problem.n_rows * (3e-7 + 5e-9 * self.problem.n_features)

    def fit(self, space: Space) -> float:
        """Fitting the space on one split, and computing all rows' coordinates."""
        n, d, columns = self.problem.n_rows, self.problem.n_features, space.n_columns(self.problem)
        distance, weighting = DISTANCES[space.distance], FEATURE_WEIGHTS[space.feature_weights]
        seconds = 1e-4 + n * d * 8e-9
        if SCALINGS[space.scaling].sorts:
            seconds += d * (1e-5 + n * 6e-8)
        if weighting.supervised:
            seconds += 1e-4 + n * d * 1e-8
        if distance.matrix:
            seconds += 3e-4 + n * columns * (2e-8 + columns * 2e-10) + columns**3 * 1e-9
        if distance.from_posteriors:
            seconds += 3e-4 + n * columns * (5e-8 + d * 6e-9)
        if weighting.by_descent:
            seconds += self._learning(d)
        if distance.by_descent:
            seconds += self._learning(columns)
        return seconds

    def neighbours(self, search: Search, n_rows: int, n_splits: int) -> float:
        columns, p = search.space.n_columns(self.problem), search.space.search_power(search.p)
        if search.space.alike_across_folds:
            seconds = search_seconds(self.problem.n_rows, n_rows, columns, p, n_splits)
        else:
            seconds = n_splits * search_seconds(self.problem.n_rows, n_rows, columns, p, 1)
        if self.problem.times is not None and n_splits > 1:
            seconds *= _IN_TIME_ORDER
        return seconds * max(1.0, (search.n_neighbours / 50) ** 0.8)

    def validation(self, search: Search, n_rows: int, n_splits: int) -> float:
        """Searching and voting."""
        d = search.space.n_columns(self.problem)
        votes = sum(
            ks[-1] * (4e-9 + d * d * 1e-9) + len(ks) * (d**3 * 2e-10 + d * d * 3e-9)
            if VOTES[vote].linear
            else ks[-1] * 4e-9
            for vote, ks in search.votes
        )
        return self.neighbours(search, n_rows, n_splits) + n_splits * (1e-4 + n_rows * votes)

    def _learning(self, columns: int) -> float:
        references = min(self.problem.n_rows, nca.REFERENCES)
        anchors = min(references, nca.ANCHORS)
        steps = nca.STEPS * (5e-5 + anchors * nca.CANDIDATES * (4e-9 + columns * 5e-10))
        return nca.ROUNDS * (search_seconds(references, anchors, columns, 2.0, 1) + steps)
