"""Estimated core-seconds, from the table's shape alone. They plan the shards, and have no effect on any result."""

import math
from dataclasses import dataclass

import numpy as np

from beatknn.knn.learned import blending, pairs, trend
from beatknn.knn.learned.additive import MOST_COLUMNS, MOST_LOGISTIC_CLASSES, MOST_ROWS
from beatknn.knn.learned.encoding import MOST_CURVED_FEATURES, MOST_KNOTS, MOST_LEVELS
from beatknn.knn.learned.kriging import Kriging
from beatknn.knn.learned.members import EARLY_REFERENCES, WEIGHTINGS
from beatknn.knn.learned.recipes import MemberRecipe, Recipe
from beatknn.knn.learned.space import MOST_CELLS, MOST_LEVEL_COORDINATES
from beatknn.knn.search import search_seconds
from beatknn.problem import Problem

_STEP_SECONDS = 7e-4
"""What one Adam step costs on any table, in calls of numpy."""


def model_bytes(problem: Problem, recipe: Recipe) -> int:
    """About the size of what one fit learns. With many classes, the additive model's effects are most of it."""
    n_numeric = int(np.count_nonzero(~problem.nominal))
    levels = (problem.X.max(axis=0)[problem.nominal] + 2).clip(max=MOST_LEVELS)
    slots = n_numeric * (1 + (MOST_KNOTS if n_numeric <= MOST_CURVED_FEATURES else 2))
    curves = 3 * slots + int(levels @ (levels.clip(max=MOST_LEVEL_COORDINATES) + 2))
    effects = (slots + int(levels.sum())) * (3 + max(problem.n_classes, 1))
    costs = LearningCosts.of(problem, recipe)
    cells = (slots + int(levels.clip(max=MOST_KNOTS).sum())) ** 2 // 2 * costs.n_outputs
    tables = effects + min(cells, pairs.MOST_CELLS) // 2 if costs.has_pairs(problem.n_rows) else 0
    return 8 * (problem.n_rows + effects + tables + len(costs.members(problem.n_rows)) * curves)


@dataclass(frozen=True)
class LearningCosts:
    n_features: int
    n_numeric: int
    n_coordinates: int
    fewest_columns: int
    """Of the additive model, which gives every feature some, whatever its budget."""
    most_columns: int
    n_classes: int
    recipe: Recipe

    @classmethod
    def of(cls, problem: Problem, recipe: Recipe) -> "LearningCosts":
        n_numeric = int(np.count_nonzero(~problem.nominal))
        curved = n_numeric * (n_numeric <= MOST_CURVED_FEATURES)
        levels = problem.X[:: problem.n_rows // 1000 + 1, problem.nominal].max(axis=0) + 1
        one_hot = np.where(levels > 2, levels.clip(max=MOST_LEVEL_COORDINATES), 1)
        effects = (curved + np.count_nonzero(levels > 2)) * (1 + (problem.n_classes > 2))
        extra = min(int(one_hot.sum() + effects), max(MOST_CELLS // problem.n_rows - n_numeric, len(levels)))
        return cls(
            n_features=problem.n_features,
            n_numeric=n_numeric,
            n_coordinates=n_numeric + extra + min(max(problem.n_classes, 1), 32),
            fewest_columns=n_numeric + curved + min(int(levels.sum()), 4 * len(levels)),
            most_columns=n_numeric + 17 * curved + int(levels.sum()),
            n_classes=problem.n_classes,
            recipe=recipe,
        )

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def members(self, n_rows: int) -> list[MemberRecipe]:
        return self.recipe.members(n_rows, self.n_features, self.n_classes > 0)

    def has_pairs(self, n_rows: int) -> bool:
        logistic_or_numbers = self._is_logistic or (not self.n_classes and self.n_numeric <= MOST_CURVED_FEATURES)
        return self.recipe.pairs and logistic_or_numbers and n_rows >= trend.FEWEST_ROWS * self.n_outputs

    def fit(self, n_rows: int) -> float:
        seconds = 0.004 + self.n_features * 3e-5 + n_rows * (5e-7 + self.n_features * 2e-7) + self._trend(n_rows)
        for member in self.members(n_rows):
            batch, size = min(member.batch, n_rows), min(member.batch * member.steps, n_rows)
            k = min(member.k, n_rows)
            placing = min(n_rows, batch * k) * self.n_coordinates * 8e-9 * (1 + member.start.maps_all)
            step = _STEP_SECONDS + placing + 3 * batch * self._vote(member, k)
            seconds += member.rounds * member.steps * step + self._search(n_rows, size)
            checked = min(n_rows, blending.MOST_ROWS)
            seconds += self._search(n_rows, checked) + checked * self._vote(member, k)
            seconds += (member.rounds - 1) * self._search(min(n_rows, EARLY_REFERENCES), size)
        return seconds

    def predict(self, n_rows: int, n_queries: int) -> float:
        seconds = 0.002 + (n_rows + n_queries) * self.n_features * (5e-8 + 5e-8 * self.has_pairs(n_rows))
        for member in self.members(n_rows):
            k = min(member.final_k, n_rows)
            seconds += self._search(n_rows, n_queries) + n_queries * (self._vote(member, k) + k * 1e-7)
        return seconds

    @property
    def _is_logistic(self) -> bool:
        narrow = self.n_numeric <= MOST_CURVED_FEATURES and self.fewest_columns <= MOST_COLUMNS
        return 0 < self.n_classes <= MOST_LOGISTIC_CLASSES and narrow

    def _trend(self, n_rows: int) -> float:
        """Boosting stops early, after some hundred steps a set. Derived features make for a second additive model."""
        if not self.has_pairs(n_rows):
            return self._additive(n_rows)
        screening = min(2 * self.n_numeric**2, 2 * n_rows) * min(n_rows, trend.SCREENING_ROWS)
        steps = self.n_outputs * (1000 if n_rows < 1000 else 2500) + 5 * min(self.n_features**2 / 2, n_rows / 2, 1000)
        boosting = steps * (3e-5 + min(n_rows, trend.MOST_BOOSTED_ROWS) * 6e-9)
        return 1.5 * self._additive(n_rows) + min(screening, 3e7) * 1e-8 + boosting

    def _additive(self, n_rows: int) -> float:
        """Each round of a logistic fit forms and factors its matrix anew. Ridge forms it once."""
        rows, fits = min(n_rows, MOST_ROWS), self.n_outputs if self._is_logistic else 0.25
        columns = min(self.most_columns, max(min(math.sqrt(1e9 / (rows * fits)), 2 * rows, 600), self.fewest_columns))
        rows, rotating = min(rows, MOST_COLUMNS) if columns > MOST_COLUMNS else rows, 0.0
        if columns > max(rows, 600):
            rotating, columns = rows**2 * (rows * 2e-10 + columns * 1e-10), rows
        return rotating + 0.003 * fits + columns**2 * (rows * fits * 5e-10 + columns * max(fits, 1) * 4e-10)

    def _search(self, n_rows: int, n_queries: int) -> float:
        # Learning shrinks most coordinates, so the tree prunes as if there were far fewer.
        effective = min(self.n_features, self.n_coordinates)
        return search_seconds(n_rows, n_queries, effective, 2.0) * (1 + self.n_coordinates / max(effective, 1)) / 1.5

    def _vote(self, member: MemberRecipe, k: int) -> float:
        kriging = isinstance(WEIGHTINGS[member.weighting], Kriging) * k * k * (4e-9 + self.n_coordinates * 4e-11)
        return (
            kriging + k * (2e-8 + self.n_coordinates * 2e-10 + min(self.n_classes, 32) * 2e-9) + self.n_classes * 3e-8
        )
