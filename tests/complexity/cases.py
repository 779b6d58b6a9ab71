"""Small problems, and plain references that build the whole distance matrix."""

import numpy as np

from beatknn.complexity import ComplexityRun, Options
from beatknn.knn.order import row_rank
from beatknn.problem import Problem
from beatknn.staged import run_here


def problem_of(X, y, nominal=(), regression=False):
    X = np.asarray(X, float).reshape(len(y), -1)
    y = np.asarray(y, float)
    return Problem(X, np.isin(np.arange(X.shape[1]), nominal), y, 0 if regression else int(y.max()) + 1)


def work_on(problem, classes=None, seed=0, **options):
    names = [f"f{feature}" for feature in range(problem.n_features)]
    return ComplexityRun(problem, classes, names, seed=seed, options=Options(**options))


def measured(problem, classes=None, seed=0, **options):
    return run_here(work_on(problem, classes, seed, **options), threads=1)


def blobs(rows=120, features=4, classes=3, apart=1.0, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return problem_of(random.normal(size=(rows, features)) + apart * random.normal(size=(classes, features))[y], y)


def messy(rows=150, seed=0):
    """Three uneven classes; few distinct values, so ties and duplicates; nominal, missing and constant."""
    random = np.random.default_rng(seed)
    y = random.choice(3, rows, p=[0.55, 0.3, 0.15])
    X = np.clip(random.integers(0, 3, (rows, 5)) + y[:, None] * [1, 0, 2, 1, 0], 0, 8).astype(float)
    X[:, 4] = 7
    X[random.random(rows) < 0.1, 0] = np.nan
    return problem_of(X, y, nominal=[3])


def ranked_and_filled(problem):
    ranked = problem.take(np.argsort(row_rank(problem, 0)))
    return np.where(np.isnan(ranked.X), np.nanmedian(ranked.X, axis=0), ranked.X), ranked.labels


def gaps(X, nominal):
    differences = np.abs(X[:, None] - X[None])
    return np.where(nominal, differences > 0, differences)
