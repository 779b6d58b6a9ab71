"""One method's score on a dataset's folds, with its interval and the figures beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beatknn.compare.details import details_of
from beatknn.compare.pooled import balancing_weights, fold_scores, pool
from beatknn.compare.uncertainty import ALPHA, Estimate, estimate
from beatknn.problem import Folds, Metric, Predictions, Problem, higher_is_better

__all__ = ["Evaluation", "evaluate", "pooled_score"]


@dataclass(frozen=True)
class Evaluation:
    score: float
    """The metric over the pooled out-of-fold predictions, averaged over repeats."""
    interval: tuple[float, float] | None
    """95%. None if there is only one test row or group; `details["reasons"]["interval"]` says so."""
    fold_scores: list[float]
    details: dict[str, Any]
    """Ready for JSON. A figure that is undefined is None, and `details["reasons"]` has its key."""


def pooled_score(problem: Problem, folds: Folds, predictions: Predictions, metric: Metric) -> float:
    """`evaluate(...).score` alone."""
    return pool(problem, folds, predictions, metric).value


def evaluate(
    problem: Problem,
    folds: Folds,
    predictions: Predictions,
    metric: Metric,
    classes: Sequence[str] | None = None,
) -> Evaluation:
    score = estimate(problem, folds, pool(problem, folds, predictions, metric))
    details = details_of(problem, folds, predictions, classes)
    interval = None
    if score.degrees:
        interval = _interval(problem, folds, score, metric)
    else:
        details["reasons"]["interval"] = "There is only one test row or group."
    return Evaluation(score.value, interval, fold_scores(problem, folds, predictions, metric), details)


def _interval(problem: Problem, folds: Folds, score: Estimate, metric: Metric) -> tuple[float, float]:
    low, high = score.interval()
    if not higher_is_better(metric):
        return max(low, 0.0), high
    if score.value not in (0.0, 1.0):
        return max(low, 0.0), min(high, 1.0)
    # All right, or all wrong, shows no spread: the exact binomial bound stands in.
    trials = float(score.units)
    if metric == "balanced_accuracy":
        weights = balancing_weights(problem.y[folds.tested.any(axis=0)])
        trials = min(trials, len(weights) / float(np.mean(weights**2)))
    bound = float((ALPHA / 2) ** (1 / trials))
    return (bound, 1.0) if score.value else (0.0, 1 - bound)
