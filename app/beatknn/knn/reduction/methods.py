"""Reference vector selection: which training rows a classifier can do without.

Each method takes a k-NN fitted on rows that stand in row-rank order, measures in its space, and
returns the rows to keep.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from beatknn.knn.grid import Setting
from beatknn.knn.model import FittedKNN
from beatknn.knn.reduction.cnn import condense
from beatknn.knn.reduction.drop3 import drop
from beatknn.problem import Bools, Floats

EDITING_K = 3
"""The k of Wilson's editing and of DROP3."""


@dataclass(frozen=True)
class Reduction:
    title: str
    select: Callable[[FittedKNN], Bools]
    seconds: Callable[[int, float], float]
    """From the number of rows, and the time to search them all against each other."""
    k: int | None = None
    """The k that the kept rows are chosen for. A tuned k of 30 would reach across a set thinned tenfold."""

    def setting(self, tuned: Setting) -> Setting:
        return tuned if self.k is None else replace(tuned, k=self.k, vote="uniform")


def with_references(model: FittedKNN, kept: Bools, setting: Setting) -> FittedKNN:
    """The same fitted space with fewer references, and perhaps another k and vote."""
    reduced = model.restricted_to(kept)
    reduced.setting = setting
    return reduced


def edit(model: FittedKNN) -> Bools:
    """Wilson: keep the rows that their three nearest other rows classify rightly; all, if none is."""
    problem = model.problem
    editor = with_references(model, np.ones(problem.n_rows, bool), replace(model.setting, k=EDITING_K, vote="uniform"))
    kept = np.asarray(editor.vote(editor.own_neighbours(EDITING_K), problem.X).values == problem.y)
    return kept if kept.any() else ~kept


def drop3(model: FittedKNN) -> Bools:
    """Wilson and Martinez: edit, then try to drop each row, those furthest from another class first."""
    kept = edit(model)
    rows = np.flatnonzero(kept)
    return drop(model, kept, rows[np.argsort(-_enemy_distances(model, kept)[rows], kind="stable")], EDITING_K)


def _enemy_distances(model: FittedKNN, kept: Bools) -> Floats:
    """For each kept row, the distance to its nearest enemy: the nearest kept row of another class."""
    problem = model.problem
    distances = np.full(problem.n_rows, np.inf)
    for label in np.unique(problem.y[kept]):
        same_class, enemies = kept & (problem.y == label), kept & (problem.y != label)
        if enemies.any():
            distances[same_class] = model.restricted_to(enemies).neighbours(problem.X[same_class], 1).distances[:, 0]
    return distances


REDUCTIONS = {
    "enn": Reduction("Wilson's editing", edit, lambda n, scan: scan),
    "cnn": Reduction("Hart's condensing", condense, lambda n, scan: 3 * scan + 5e-5 * n, k=1),
    "drop3": Reduction("DROP3", drop3, lambda n, scan: 3 * scan + 2.5e-7 * n**1.5, k=EDITING_K),
}
