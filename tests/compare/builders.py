"""Small problems and predictions for the tests of scores and comparisons."""

import numpy as np

from beatknn.problem import NEVER_TESTED, Folds, Predictions, Problem


def problem_of(y, n_classes=None, groups=None):
    y = np.asarray(y, dtype=float)
    n_classes = int(y.max()) + 1 if n_classes is None else n_classes
    return Problem(np.zeros((len(y), 1)), np.zeros(1, bool), y, n_classes, groups)


def dealt_folds(n_rows, folds=10, repeats=1, rng=None):
    dealt = np.arange(n_rows) % folds
    return Folds(np.array([dealt if rng is None else rng.permutation(dealt) for _ in range(repeats)]))


def one_split(n_rows, n_test):
    return Folds(np.where(np.arange(n_rows) < n_test, 0, NEVER_TESTED)[None])


def predictions_of(values, folds):
    return Predictions(np.where(folds.tested, np.asarray(values, dtype=float), np.nan))


def noisy(problem, folds, error, rng):
    """Wrong with probability `error`, or off by normal noise of that size."""
    shape = folds.fold_of.shape
    if not problem.n_classes:
        return predictions_of(problem.y + error * rng.normal(size=shape), folds)
    shift = rng.integers(1, problem.n_classes, shape) * (rng.random(shape) < error)
    return predictions_of((problem.y + shift) % problem.n_classes, folds)
