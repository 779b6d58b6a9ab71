"""Seeded problems, and a short way to tune them."""

from dataclasses import replace

import numpy as np

from beatknn.knn.folds import make_folds
from beatknn.knn.grid.tuning import Tuning
from beatknn.metrics import default_metric
from beatknn.problem import Problem
from beatknn.staged import run_here


def numeric(X, y, n_classes=2, groups=None):
    return Problem(np.asarray(X, float), np.zeros(np.shape(X)[1], bool), np.asarray(y, float), n_classes, groups)


def smooth(n=80, d=4, n_classes=3, seed=0):
    """No two distances are equal."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    y = X[:, 0] + X[:, 1] ** 2 / 2 + random.normal(size=n) / 3
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1] ** 0.7), y)
    return numeric(X * np.arange(1, d + 1), y, n_classes)


def messy(n=70, n_classes=3, seed=0, grouped=False):
    """Ties, duplicates whose targets differ, nominal features and missing numbers."""
    base, random = smooth(n, 4, n_classes, seed), np.random.default_rng(seed)
    X = np.round(base.X / [0.5, 2, 3, 1])
    X[:, 2] = np.searchsorted([-0.5, 0.5, 2.0], base.X[:, 0] + random.normal(size=n) / 2)
    X[:, 3] = random.integers(0, 3, n)
    X[random.random(n) < 0.1, 1] = np.nan
    X[-n // 6 :] = X[: -(-n // 6)]
    groups = random.integers(0, n // 3, n) if grouped else None
    return Problem(X, np.array([False, False, True, True]), base.y, n_classes, groups)


def in_time(problem, n_times=None, seed=0):
    """The same rows with times in no order of the file's. Some rows share a time."""
    times = np.random.default_rng(seed).integers(0, n_times or problem.n_rows, problem.n_rows)
    return replace(problem, times=np.unique(times, return_inverse=True)[1])


def tune(problem, grid=None, folds=None, metric=None, threads=1, **options):
    folds = folds or make_folds(problem, folds=3)[0]
    metric = metric or default_metric(problem.task).name
    return run_here(Tuning(problem, folds, metric=metric, grid=grid, **options), threads)


def accuracy(problem, predictions):
    return np.mean(predictions.values == problem.y)
