"""One method's score on a dataset's folds, with its interval and the figures beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beatknn.compare.details import details_of
from beatknn.compare.pooled import Pooled, fold_scores, pool
from beatknn.compare.significance import ALPHA, FIRST_TEST, TESTS, Estimate
from beatknn.metrics import Metric, get_metric
from beatknn.metrics.scorers import balancing_weights
from beatknn.problem import Folds, MetricName, Predictions, Problem

__all__ = ["Evaluation", "evaluate", "pooled_score"]


@dataclass(frozen=True)
class Evaluation:
    score: float
    """The metric over the pooled out-of-fold predictions, averaged over repeats."""
    interval: tuple[float, float] | None
    """95%. None if there is only one test row or group; `details["reasons"]["interval"]` says so."""
    fold_scores: list[float]
    """Empty if some fold gives the metric no value; `details["reasons"]["fold_scores"]` says so."""
    details: dict[str, Any]
    """Ready for JSON. A figure that is undefined is None, and `details["reasons"]` has its key."""


def pooled_score(problem: Problem, folds: Folds, predictions: Predictions, metric: MetricName) -> float:
    """`evaluate(...).score` alone."""
    return pool(problem, folds, predictions, get_metric(metric)).value


def evaluate(
    problem: Problem,
    folds: Folds,
    predictions: Predictions,
    metric: MetricName,
    classes: Sequence[str] | None = None,
    *,
    test: str = FIRST_TEST,
) -> Evaluation:
    """Score out-of-fold predictions. `classes` are the labels to show; `test`, a key of `TESTS`, gives the interval."""
    record = get_metric(metric)
    pooled = pool(problem, folds, predictions, record)
    score = TESTS[test](problem, folds).estimate(pooled)
    details, by_fold = (
        details_of(problem, folds, predictions, classes),
        fold_scores(problem, folds, predictions, record),
    )
    if not by_fold:
        details["reasons"]["fold_scores"] = f"Some folds lack a class, so they have no {record.label} of their own."
    if not score.degrees_of_freedom:
        what = "test row or group" if score.units == 1 else "test row of the rarer class"
        details["reasons"]["interval"] = f"There is only one {what}."
        return Evaluation(score.value, None, by_fold, details)
    return Evaluation(score.value, _interval(problem, folds, pooled, score, record), by_fold, details)


def _interval(problem: Problem, folds: Folds, pooled: Pooled, score: Estimate, metric: Metric) -> tuple[float, float]:
    if metric.relative or score.value not in metric.bounds:
        low, high = score.interval()
        return max(low, metric.bounds[0]), min(high, metric.bounds[1])
    # All right, or all wrong, shows no spread: the exact binomial bound stands in.
    trials = float(min(score.units, pooled.effective_rows))
    if metric.balanced:
        weights = balancing_weights(problem.y[folds.tested.any(axis=0)])
        trials = min(trials, len(weights) / float(np.mean(weights**2)))
    bound = float((ALPHA / 2) ** (1 / trials))
    return (bound, 1.0) if score.value else (0.0, 1 - bound)
