"""A metric over pooled out-of-fold predictions, and each row's part in it.

A mean of fold scores is not the pooled score when folds are uneven, when a fold lacks a class, or
for RMSE. So each row gets a residual: its first-order effect on its repeat's pooled score. Residuals
sum to zero, and an interval made from them is centred on the very figure that is reported.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from beatknn.errors import InputError
from beatknn.problem import Bools, Floats, Folds, Metric, Predictions, Problem

MAX_ERROR = 1e300
"""Sums of errors over millions of rows stay finite below this."""


@dataclass(frozen=True, eq=False)
class Pooled:
    by_repeat: Floats
    """(repeats,)"""
    residuals: Floats
    """(repeats, rows) 0 where a row is never tested."""

    @property
    def value(self) -> float:
        return float(self.by_repeat.mean())

    def minus(self, other: "Pooled") -> "Pooled":
        return Pooled(self.by_repeat - other.by_repeat, self.residuals - other.residuals)


def root_mean_square(values: Floats) -> float:
    """Safe from overflow and underflow in the squares."""
    largest = float(np.abs(values).max())
    return largest * float(np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0


def balancing_weights(truth: Floats) -> Floats:
    """Row weights of mean 1 under which every class that is present counts the same."""
    labels = truth.astype(np.int64)
    sizes = np.bincount(labels)
    return np.asarray(len(labels) / (np.count_nonzero(sizes) * sizes[labels]))


def _mean(values: Floats) -> tuple[float, Floats]:
    mean = float(values.mean())
    return mean, values - mean


def _accuracy(truth: Floats, predicted: Floats) -> tuple[float, Floats]:
    return _mean((truth == predicted).astype(np.float64))


def _balanced_accuracy(truth: Floats, predicted: Floats) -> tuple[float, Floats]:
    labels, right = truth.astype(np.int64), truth == predicted
    sizes = np.bincount(labels)
    score = float(np.mean(np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0]))
    # Centred on the score, not on the class's recall: a class of two rows must not look certain.
    return score, balancing_weights(truth) * (right - score)


def _mae(truth: Floats, predicted: Floats) -> tuple[float, Floats]:
    return _mean(np.abs(truth - predicted))


def _rmse(truth: Floats, predicted: Floats) -> tuple[float, Floats]:
    errors = truth - predicted
    score = root_mean_square(errors)
    return score, (score * ((errors / score) ** 2 - 1) / 2 if score else np.zeros_like(errors))


_METRICS: dict[Metric, Callable[[Floats, Floats], tuple[float, Floats]]] = {
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "rmse": _rmse,
    "mae": _mae,
}


def score_of(truth: Floats, predicted: Floats, metric: Metric) -> float:
    """The metric on one set of rows. Balanced accuracy averages the classes that are present."""
    return _METRICS[metric](truth, predicted)[0]


def repeats_of(problem: Problem, folds: Folds, predictions: Predictions) -> Iterator[tuple[Bools, Floats, Floats]]:
    """For each repeat: which rows are tested, their targets and their predictions."""
    for tested, values in zip(folds.tested, predictions.values, strict=True):
        yield tested, problem.y[tested], values[tested]


def pool(problem: Problem, folds: Folds, predictions: Predictions, metric: Metric) -> Pooled:
    by_repeat, residuals = np.empty(folds.n_repeats), np.zeros(folds.fold_of.shape)
    for repeat, (tested, truth, predicted) in enumerate(repeats_of(problem, folds, predictions)):
        unusable = np.count_nonzero(~(np.abs(truth / 2 - predicted / 2) <= MAX_ERROR / 2))
        if unusable:
            raise InputError(
                f"{unusable} of the predictions are missing, infinite or more than {MAX_ERROR:g} from "
                "their targets. Give a finite prediction for every tested row."
            )
        by_repeat[repeat], residuals[repeat, tested] = _METRICS[metric](truth, predicted)
    return Pooled(by_repeat, residuals)


def fold_scores(problem: Problem, folds: Folds, predictions: Predictions, metric: Metric) -> list[float]:
    """The metric within each test fold, in the order of `Folds.splits`."""
    scores = []
    for repeat, fold in folds.splits():
        rows = np.flatnonzero(folds.fold_of[repeat] == fold)
        scores.append(score_of(problem.y[rows], predictions.values[repeat, rows], metric))
    return scores
