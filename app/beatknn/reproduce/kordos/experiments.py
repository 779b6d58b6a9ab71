"""Kordos's experiments, run again.

The paper gives each table's k, but not its p, its scaling or its folds. So each row is computed as the
text reads (raw features, p = 2) and under five other usual readings.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beatknn.compare.scores import Evaluation, evaluate
from beatknn.knn.grid import FIRST_GRID, Grid, Setting
from beatknn.knn.model import FittedKNN
from beatknn.knn.tuning.nested_cv import Tuning
from beatknn.problem import Bools, Floats, Folds, Problem
from beatknn.staged import run_here

Reading = tuple[str, float]
"""Scaling and p."""

READINGS: tuple[Reading, ...] = tuple(itertools.product(("none", "minmax", "zscore"), (2.0, 1.0)))
"""The first is the literal one."""

VARIANTS = (("uniform", "none"), ("exponential", "none"), ("exponential", "correlation"))
"""Vote and feature weights of a table's three k-NN rows: the paper's Eqs. 2 and 3."""

CURVE_KS = tuple(range(1, 51))
CURVE_POWERS = FIRST_GRID.p
CURVE_SCALINGS = ("none", "zscore")

BORDER_SETTINGS = (Setting(k=1), Setting(k=25), Setting(k=25, p=math.inf))
BORDER_ROWS, BORDER_SAMPLES, BORDER_PIXELS = 400, 30, 80

IONOSPHERE_TRAINING_ROWS = 200


@dataclass(frozen=True)
class NestedScore:
    evaluation: Evaluation
    best_of_grid: float


class Borders(NamedTuple):
    """One shape in the unit square, on a grid of pixels."""

    name: str
    inside: Bools
    predicted: list[Floats]
    """For each of BORDER_SETTINGS: the share of training samples under which a pixel is called inside."""


def _grid_scores(problem: Problem, folds: Folds, grid: Grid) -> dict[Setting, float]:
    result = run_here(Tuning(problem, folds, metric="accuracy", grid=grid))
    return dict(zip(result.grid_settings, result.grid_scores.tolist(), strict=True))


def table_rows(problem: Problem, folds: Folds, k: int) -> Floats:
    """The accuracy of each k-NN variant in the paper's tables, under each reading of the text, in each repeat."""
    settings = [[Setting(k, p, vote, scaling, weights) for vote, weights in VARIANTS] for scaling, p in READINGS]
    grid = Grid((k,), (1.0, 2.0), ("uniform", "exponential"), FIRST_GRID.scaling, FIRST_GRID.feature_weights)
    repeats = [_grid_scores(problem, Folds(fold_of[None]), grid) for fold_of in folds.fold_of]
    return np.array([[[scores[setting] for scores in repeats] for setting in row] for row in settings])


def nested(problem: Problem, folds: Folds) -> NestedScore:
    """Protocol 1's nested score, and the optimistic best score of its grid."""
    result = run_here(Tuning(problem, folds, metric="accuracy"))
    best = float(result.grid_scores[result.best_of_grid])
    return NestedScore(evaluate(problem, folds, result.predictions, "accuracy"), best)


def curves(problem: Problem, folds: Folds) -> dict[str, dict[float, list[float]]]:
    """Figs. 2 and 3: for each scaling and p, unweighted k-NN's accuracy at each of CURVE_KS."""
    scores = _grid_scores(problem, folds, Grid(CURVE_KS, CURVE_POWERS, scaling=CURVE_SCALINGS))
    return {
        scaling: {p: [scores[Setting(k, p, scaling=scaling)] for k in CURVE_KS] for p in CURVE_POWERS}
        for scaling in CURVE_SCALINGS
    }


def donors_split(ionosphere: Problem, setting: Setting) -> float:
    """Accuracy on Ionosphere's original split: trained on the first 200 rows, and tested on the rest."""
    train = np.arange(ionosphere.n_rows) < IONOSPHERE_TRAINING_ROWS
    predicted = FittedKNN(ionosphere.take(train), setting).predict(ionosphere.X[~train]).values
    return float(np.mean(predicted == ionosphere.y[~train]))


def _square(points: Floats) -> Bools:
    return np.asarray(np.abs(points - 0.5).max(axis=1) < 0.25)


def _passage(points: Floats) -> Bools:
    across, up = np.abs(points - 0.5).T
    return np.asarray((across > 0.25) | (up < 0.05))


def borders() -> list[Borders]:
    """Fig. 1: what k-NN makes of corners and of a narrow passage, from seeded uniform samples."""
    axis = (np.arange(BORDER_PIXELS) + 0.5) / BORDER_PIXELS
    pixels, side = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2), (BORDER_PIXELS, BORDER_PIXELS)
    samples = np.random.RandomState(0).random_sample((BORDER_SAMPLES, BORDER_ROWS, 2))
    found = []
    for name, shape in (("Corners", _square), ("Narrow passage", _passage)):
        problems = [Problem(X, np.zeros(2, bool), shape(X).astype(np.float64), 2) for X in samples]
        shares = [
            np.mean([FittedKNN(problem, setting).predict(pixels).values for problem in problems], axis=0)
            for setting in BORDER_SETTINGS
        ]
        found.append(Borders(name, shape(pixels).reshape(side), [share.reshape(side) for share in shares]))
    return found
