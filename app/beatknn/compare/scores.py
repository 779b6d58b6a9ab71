"""One method's score on a dataset's folds, with its interval and the figures beside it.

Those are the other metrics, the confusion matrix, the ROC and other curves, and the rows on which it differs from k-NN.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from beatknn.compare.fairness import is_unfair
from beatknn.compare.significance import ALPHA, TESTS, Estimate, Pooled, fold_scores, pool, repeats_of
from beatknn.errors import UndefinedMetricError
from beatknn.knn.protocols import NEWEST
from beatknn.metrics import (
    Metric,
    MetricName,
    TestRows,
    balancing_weights,
    get_metric,
    metrics_for,
    rmse,
    root_mean_square,
)
from beatknn.problem import Bools, Floats, Folds, Ints, Predictions, Problem

MAX_CONFUSION_CLASSES = 30
MOST_POINTS = 500
CALIBRATION_BINS = 10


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


def score_with_interval(
    problem: Problem, folds: Folds, predictions: Predictions, metric: MetricName, *, test: str = NEWEST.test
) -> tuple[float, tuple[float, float] | None]:
    """`pooled_score`, and its 95% interval if enough rows are tested."""
    record = get_metric(metric)
    pooled = pool(problem, folds, predictions, record)
    score = TESTS[test](problem, folds).estimate(pooled)
    return score.value, _interval(problem, folds, pooled, score, record) if score.degrees_of_freedom else None


def evaluate(
    problem: Problem,
    folds: Folds,
    predictions: Predictions,
    metric: MetricName,
    classes: Sequence[str] | None = None,
    *,
    test: str = NEWEST.test,
) -> Evaluation:
    """Score out-of-fold predictions. `classes` are the labels to show; `test`, a key of `TESTS`, gives the interval."""
    record = get_metric(metric)
    score, interval = score_with_interval(problem, folds, predictions, metric, test=test)
    details = details_of(
        problem, folds, predictions, classes, refuse_unfair=TESTS[test](problem, folds).allows_for_doubts
    )
    by_fold = fold_scores(problem, folds, predictions, record)
    if not by_fold:
        details["reasons"]["fold_scores"] = f"Some folds lack a class, so they have no {record.label} of their own."
    if interval is None:
        rarer = ", or only one of the rarer class" if problem.n_classes else ""
        details["reasons"]["interval"] = f"There is only one test row or group{rarer}."
    return Evaluation(score, interval, by_fold, details)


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


def details_of(
    problem: Problem, folds: Folds, predictions: Predictions, classes: Sequence[str] | None, *, refuse_unfair: bool
) -> dict[str, Any]:
    """Every metric of the task by name, then R² or the figures by class. `reasons` says why any is None."""
    details: dict[str, Any] = {}
    reasons: dict[str, str] = {}

    def add(name: str, figure: Callable[[TestRows], float], metric: Metric | None = None) -> None:
        confidences = metric is not None and metric.needs_confidences
        try:
            if metric and refuse_unfair and is_unfair(problem, folds, metric):
                raise UndefinedMetricError("The folds differ too much in their classes to rank their rows together.")
            repeats = repeats_of(problem, folds, predictions, confidences=confidences)
            details[name] = sum(map(figure, repeats)) / folds.n_repeats
            if not math.isfinite(details[name]):
                raise UndefinedMetricError("The errors are too large for it to be held in a number.")
        except UndefinedMetricError as reason:
            details[name], reasons[name] = None, str(reason)

    for metric in metrics_for(problem.task):
        add(metric.name, metric.score, metric)
    if problem.n_classes:
        labels = [str(code) for code in range(problem.n_classes)] if classes is None else list(classes)
        truth = problem.labels[np.nonzero(folds.tested)[1]]
        predicted = predictions.values[folds.tested].astype(np.int64)
        details["per_class"] = _per_class(truth, predicted, labels, folds.n_repeats)
        details["confusion"] = _confusion(truth, predicted, labels)
        if any(entry["accuracy"] is None for entry in details["per_class"]):
            reasons["per_class"] = "A class with no test rows has no accuracy."
    else:
        add("r2", _r2)
    return {**details, "reasons": reasons}


def _r2(rows: TestRows) -> float:
    if rows.truth.min() == rows.truth.max():
        raise UndefinedMetricError("The tested targets are all the same.")
    ratio = rmse(rows).score / root_mean_square(rows.truth - rows.truth.mean())
    return 1 - ratio * ratio


def _per_class(truth: Ints, predicted: Ints, labels: list[str], n_repeats: int) -> list[dict[str, Any]]:
    sizes = np.bincount(truth, minlength=len(labels)).tolist()
    hits = np.bincount(truth[truth == predicted], minlength=len(labels)).tolist()
    return [
        {"label": label, "rows": size // n_repeats, "accuracy": hit / size if size else None}
        for label, size, hit in zip(labels, sizes, hits, strict=True)
    ]


def _confusion(truth: Ints, predicted: Ints, labels: list[str]) -> dict[str, Any]:
    """Counts over all repeats, a row a true class. Past the limit, the smallest classes share the last."""
    place, merged = np.arange(len(labels)), 0
    if len(labels) > MAX_CONFUSION_CLASSES:
        sizes = np.bincount(truth, minlength=len(labels))
        shown = np.sort(np.argsort(-sizes, kind="stable")[: MAX_CONFUSION_CLASSES - 1])
        place, merged = np.full(len(labels), len(shown)), len(labels) - len(shown)
        place[shown] = np.arange(len(shown))
        labels = [*(labels[code] for code in shown), f"({merged} other classes)"]
    side = len(labels)
    counts = np.bincount(place[truth] * side + place[predicted], minlength=side * side)
    return {"labels": labels, "counts": counts.reshape(side, side).tolist(), "merged_classes": merged}


class Curve(NamedTuple):
    x: Floats
    y: Floats


class ClassCurves(NamedTuple):
    roc: Curve
    """The true positive rate against the false positive rate."""
    precision_recall: Curve
    """Precision against recall. Each precision holds back to the recall before it."""
    calibration: Curve
    """The share of rows that are of the class, against their mean confidence, in bins of about equal size."""
    share: float
    """Of the tested rows that are of the class."""


def curves_of(problem: Problem, folds: Folds, predictions: Predictions, code: int) -> ClassCurves:
    """For the class with this code, over the predictions of all repeats."""
    repeats = repeats_of(problem, folds, predictions, confidences=True)
    parts = [(rows.probabilities[:, code].copy(), rows.labels == code) for rows in repeats]
    confidence, member = (np.concatenate(part) for part in zip(*parts, strict=True))
    if member.all() or not member.any():
        raise UndefinedMetricError("The curves need test rows both of the class and of others.")
    level_of = np.unique(-confidence, return_inverse=True)[1]
    hits, called = np.bincount(level_of, member).cumsum(), np.bincount(level_of).cumsum()
    recall, false_rate = hits / hits[-1], (called - hits) / (called[-1] - hits[-1])
    # Evenly along the ROC curve, so that a rare class keeps its detail.
    along = recall + false_rate
    steps = np.linspace(0, along[-1], MOST_POINTS)
    kept = np.arange(len(along)) if len(along) <= MOST_POINTS else np.unique(along.searchsorted(steps))
    precision = (hits / called)[kept]
    return ClassCurves(
        Curve(np.r_[0, false_rate[kept]], np.r_[0, recall[kept]]),
        Curve(np.r_[0, recall[kept]], np.r_[precision[0], precision]),
        _calibration(confidence, member),
        float(member.mean()),
    )


def _calibration(confidence: Floats, member: Bools) -> Curve:
    bins = np.quantile(confidence, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]).searchsorted(confidence)
    sizes = np.bincount(bins)
    x, y = (np.bincount(bins, values)[sizes > 0] / sizes[sizes > 0] for values in (confidence, member))
    return Curve(x, y)


@dataclass(frozen=True)
class Disagreement:
    row: int
    """Position in the problem: `Table.row_ids[row]` is its row_id."""
    repeat: int
    fold: int
    truth: float
    """A class code or a number, like `method` and `baseline`."""
    method: float
    baseline: float
    right: Literal["method", "baseline", "neither"]


@dataclass(frozen=True)
class DisagreementCounts:
    """Counts of predictions, over all repeats. In regression the nearer prediction is the right one."""

    compared: int
    differing: int
    method_right: int
    baseline_right: int
    neither_right: int
    rows: list[Disagreement]
    """The first in file order; in regression, those furthest apart."""


def disagreements(
    problem: Problem, folds: Folds, method: Predictions, baseline: Predictions, limit: int = 20
) -> DisagreementCounts:
    repeats, rows = np.nonzero(folds.tested & (method.values != baseline.values))
    truth, ours, theirs = problem.y[rows], method.values[repeats, rows], baseline.values[repeats, rows]
    if problem.n_classes:
        method_right, baseline_right = ours == truth, theirs == truth
        first = np.arange(min(limit, len(rows)))
    else:
        lead = np.abs(theirs - truth) - np.abs(ours - truth)
        method_right, baseline_right = lead > 0, lead < 0
        first = np.argsort(-np.abs(ours - theirs), kind="stable")[:limit]
    return DisagreementCounts(
        compared=int(folds.tested.sum()),
        differing=len(rows),
        method_right=int(method_right.sum()),
        baseline_right=int(baseline_right.sum()),
        neither_right=int((~method_right & ~baseline_right).sum()),
        rows=[
            Disagreement(
                row=int(rows[i]),
                repeat=int(repeats[i]),
                fold=int(folds.fold_of[repeats[i], rows[i]]),
                truth=float(truth[i]),
                method=float(ours[i]),
                baseline=float(theirs[i]),
                right="method" if method_right[i] else "baseline" if baseline_right[i] else "neither",
            )
            for i in first
        ],
    )
