"""Estimated core-seconds. They follow from the data's shape alone, so every machine plans alike."""

from dataclasses import dataclass

import numpy as np

from beatknn.knn.search import search_seconds
from beatknn.knn.spaces import nca
from beatknn.knn.spaces.distances import DISTANCES
from beatknn.knn.spaces.space import Space
from beatknn.knn.tuning.searches import Search
from beatknn.knn.voting.votes import VOTES
from beatknn.problem import Problem


@dataclass(frozen=True)
class Costs:
    problem: Problem
    has_missing: bool

    @classmethod
    def of(cls, problem: Problem) -> "Costs":
        return cls(problem, bool(np.isnan(problem.X.min())))

    def view_bytes(self, space: Space) -> int:
        """What one more view of the space keeps in memory."""
        shared = space.distance == "minkowski" and space.scaling != "rank" and not self.has_missing
        return self.problem.n_rows * (8 if shared else 8 + 16 * space.n_columns(self.problem))

    def ordering(self) -> float:
        """Putting the rows in rank order, as each shard does."""
        return self.problem.n_rows * (3e-7 + 5e-9 * self.problem.n_features)

    def fit(self, space: Space) -> float:
        """Fitting one view, and placing all rows in it."""
        n, d, columns = self.problem.n_rows, self.problem.n_features, space.n_columns(self.problem)
        distance = DISTANCES[space.distance]
        seconds = 1e-4 + n * d * 8e-9
        if space.scaling == "rank":
            seconds += d * (1e-5 + n * 6e-8)
        if space.feature_weights != "none":
            seconds += 1e-4 + n * d * 1e-8
        if distance.matrix:
            seconds += 3e-4 + n * columns * (2e-8 + columns * 2e-10) + columns**3 * 1e-9
        if distance.from_posteriors:
            seconds += 3e-4 + n * columns * (5e-8 + d * 6e-9)
        if space.feature_weights == "learned":
            seconds += self._learning(d)
        if space.distance == "nca":
            seconds += self._learning(columns)
        return seconds

    def neighbours(self, search: Search, n_rows: int, n_views: int) -> float:
        columns, p = search.space.n_columns(self.problem), search.space.search_power(search.p)
        if self.shares_candidates(search.space):
            seconds = search_seconds(self.problem.n_rows, n_rows, columns, p, n_views)
        else:
            seconds = n_views * search_seconds(self.problem.n_rows, n_rows, columns, p, 1)
        return seconds * max(1.0, (search.n_neighbours / 50) ** 0.8)

    def validation(self, search: Search, n_rows: int, n_views: int) -> float:
        """Searching and voting."""
        d = search.space.n_columns(self.problem)
        votes = sum(
            ks[-1] * (4e-9 + d * d * 1e-9) + len(ks) * (d**3 * 2e-10 + d * d * 3e-9)
            if VOTES[vote].linear
            else ks[-1] * 4e-9
            for vote, ks in search.ballots
        )
        return self.neighbours(search, n_rows, n_views) + n_views * (1e-4 + n_rows * votes)

    @staticmethod
    def shares_candidates(space: Space) -> bool:
        """Whether the folds' views are so alike that one pass over the rows serves them all."""
        return space.feature_weights != "learned" and space.distance not in ("nca", "mrm")

    def _learning(self, columns: int) -> float:
        references = min(self.problem.n_rows, nca.REFERENCES)
        anchors = min(references, nca.ANCHORS)
        steps = nca.STEPS * (5e-5 + anchors * nca.CANDIDATES * (4e-9 + columns * 5e-10))
        return nca.ROUNDS * (search_seconds(references, anchors, columns, 2.0, 1) + steps)
