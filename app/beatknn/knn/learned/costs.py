"""Estimated core-seconds, from the table's shape alone. They plan the shards, and have no effect on any result."""

from dataclasses import dataclass

import numpy as np

from beatknn.knn.learned import blending
from beatknn.knn.learned.additive import MOST_LOGISTIC_CLASSES, MOST_ROWS
from beatknn.knn.learned.encoding import MOST_CURVED_FEATURES, MOST_KNOTS, MOST_LEVELS
from beatknn.knn.learned.kriging import Kriging
from beatknn.knn.learned.members import EARLY_REFERENCES, WEIGHTINGS
from beatknn.knn.learned.recipes import MemberRecipe, Recipe
from beatknn.knn.learned.space import MOST_CELLS, MOST_LEVEL_COORDINATES
from beatknn.knn.search import search_seconds
from beatknn.problem import Problem


def model_bytes(problem: Problem, recipe: Recipe) -> int:
    """About the size of what one fit learns. With many classes, the additive model's effects are most of it."""
    n_numeric = int(np.count_nonzero(~problem.nominal))
    levels = (problem.X.max(axis=0)[problem.nominal] + 2).clip(max=MOST_LEVELS)
    slots = n_numeric * (1 + (MOST_KNOTS if n_numeric <= MOST_CURVED_FEATURES else 2))
    curves = 3 * slots + int(levels @ (levels.clip(max=MOST_LEVEL_COORDINATES) + 2))
    effects = (slots + int(levels.sum())) * (3 + max(problem.n_classes, 1))
    return 8 * (
        problem.n_rows
        + effects
        + len(recipe.members(problem.n_rows, problem.n_features, problem.n_classes > 0)) * curves
    )


@dataclass(frozen=True)
class LearningCosts:
    n_features: int
    n_coordinates: int
    n_classes: int
    recipe: Recipe

    @classmethod
    def of(cls, problem: Problem, recipe: Recipe) -> "LearningCosts":
        n_numeric = int(np.count_nonzero(~problem.nominal))
        levels = (problem.X[:1000, problem.nominal].max(axis=0) + 1).clip(max=MOST_LEVEL_COORDINATES)
        effects = (n_numeric * (n_numeric <= MOST_CURVED_FEATURES) + len(levels)) * (1 + (problem.n_classes > 2))
        extra = min(int(levels.sum()) + effects, max(MOST_CELLS // problem.n_rows - n_numeric, len(levels)))
        return cls(
            problem.n_features, n_numeric + extra + min(max(problem.n_classes, 1), 32), problem.n_classes, recipe
        )

    def fit(self, n_rows: int) -> float:
        seconds = 0.004 + self.n_features * 3e-5 + n_rows * (5e-7 + self.n_features * 2e-7) + self._additive(n_rows)
        for recipe in self.recipe.members(n_rows, self.n_features, self.n_classes > 0):
            batch, size = min(recipe.batch, n_rows), min(recipe.batch * recipe.steps, n_rows)
            k = min(recipe.k, n_rows)
            step = 4e-4 + min(n_rows, batch * k) * self.n_coordinates * 8e-9 + 2.5 * batch * self._vote(recipe, k)
            seconds += recipe.rounds * recipe.steps * step + self._search(n_rows, size)
            checked = min(n_rows, blending.MOST_ROWS)
            seconds += self._search(n_rows, checked) + checked * self._vote(recipe, k)
            seconds += (recipe.rounds - 1) * self._search(min(n_rows, EARLY_REFERENCES), size)
        return seconds

    def predict(self, n_rows: int, n_queries: int) -> float:
        seconds = 0.002 + (n_rows + n_queries) * self.n_features * 5e-8
        for recipe in self.recipe.members(n_rows, self.n_features, self.n_classes > 0):
            seconds += self._search(n_rows, n_queries) + n_queries * self._vote(recipe, min(recipe.final_k, n_rows))
        return seconds

    def _additive(self, n_rows: int) -> float:
        rows, columns = min(n_rows, MOST_ROWS), min(max(18 * self.n_features, 1), 2 * n_rows)
        fits = self.n_classes if 2 < self.n_classes <= MOST_LOGISTIC_CLASSES else 1
        bent = min(rows * columns**2 * fits, 1e9) * (4e-10 if self.n_classes else 1e-10)
        return 0.003 * fits + bent + rows * min(self.n_features, 1500) * (self.n_features * 6e-11 + 2e-8)

    def _search(self, n_rows: int, n_queries: int) -> float:
        # Learning shrinks most coordinates, so the tree prunes as if there were far fewer.
        effective = min(self.n_features, self.n_coordinates)
        return search_seconds(n_rows, n_queries, effective, 2.0) * (1 + self.n_coordinates / max(effective, 1)) / 1.5

    def _vote(self, recipe: MemberRecipe, k: int) -> float:
        pairs = (
            k * k * (4e-9 + self.n_coordinates * 3e-11) if isinstance(WEIGHTINGS[recipe.weighting], Kriging) else 0.0
        )
        return pairs + k * (2e-8 + self.n_coordinates * 2e-10 + min(self.n_classes, 32) * 2e-9) + self.n_classes * 3e-8
