"""The figures shown beside the declared metric. Each is computed for every repeat, then averaged."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from beatknn.compare.pooled import repeats_of
from beatknn.errors import UndefinedMetricError
from beatknn.metrics import TestRows, metrics_for
from beatknn.metrics.scorers import rmse, root_mean_square
from beatknn.problem import Folds, Ints, Predictions, Problem

MAX_CONFUSION_CLASSES = 30


def details_of(
    problem: Problem, folds: Folds, predictions: Predictions, classes: Sequence[str] | None
) -> dict[str, Any]:
    """Every metric of the task by name, then R² or the figures by class. `reasons` says why any is None."""
    details: dict[str, Any] = {}
    reasons: dict[str, str] = {}

    def add(name: str, figure: Callable[[TestRows], float], confidences: bool = False) -> None:
        try:
            repeats = repeats_of(problem, folds, predictions, confidences=confidences)
            details[name] = sum(map(figure, repeats)) / folds.n_repeats
            if not math.isfinite(details[name]):
                raise UndefinedMetricError("The errors are too large for it to be held in a number.")
        except UndefinedMetricError as reason:
            details[name], reasons[name] = None, str(reason)

    for metric in metrics_for(problem.task):
        add(metric.name, metric.score, metric.needs_confidences)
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
