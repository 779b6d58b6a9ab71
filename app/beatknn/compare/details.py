"""The figures shown beside the main metric. Each is computed a repeat, then averaged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from beatknn.compare.pooled import repeats_of, root_mean_square, score_of
from beatknn.problem import Floats, Folds, Ints, Metric, Predictions, Problem, Task

MAX_CONFUSION_CLASSES = 30
SMALLEST_CONFIDENCE = 1e-15


class _Undefined(Exception):
    """Its message is the reason given to the user."""


@dataclass(frozen=True, eq=False)
class _Repeat:
    truth: Floats
    predicted: Floats
    probabilities: Floats | str
    """Confidences scaled to sum to 1, or the reason why there are none."""

    def require_probabilities(self) -> Floats:
        if isinstance(self.probabilities, str):
            raise _Undefined(self.probabilities)
        return self.probabilities


def _metric(metric: Metric, repeat: _Repeat) -> float:
    return score_of(repeat.truth, repeat.predicted, metric)


def _macro_f1(repeat: _Repeat) -> float:
    """Over the classes that are tested or predicted."""
    truth, predicted = repeat.truth.astype(np.int64), repeat.predicted.astype(np.int64)
    mentions = np.bincount(np.concatenate([truth, predicted]))
    hits = np.bincount(truth[truth == predicted], minlength=len(mentions))
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))


def _log_loss(repeat: _Repeat) -> float:
    of_truth = repeat.require_probabilities()[np.arange(len(repeat.truth)), repeat.truth.astype(np.int64)]
    return abs(float(np.log(np.maximum(of_truth, SMALLEST_CONFIDENCE)).mean()))


def _auc(repeat: _Repeat) -> float:
    """The mean over tested classes of the area for that class against the rest; a tie counts half."""
    probabilities, present = repeat.require_probabilities(), np.unique(repeat.truth).astype(np.int64)
    if len(present) < 2:
        raise _Undefined("The test rows are all of one class.")
    areas = []
    for label in present:
        column, member = probabilities[:, label], repeat.truth == label
        inside, rest = np.sort(column[member]), np.sort(column[~member])
        below = rest.searchsorted(inside, "left").sum() + rest.searchsorted(inside, "right").sum()
        areas.append(below / (2 * len(inside) * len(rest)))
    return float(np.mean(areas))


def _r2(repeat: _Repeat) -> float:
    if repeat.truth.min() == repeat.truth.max():
        raise _Undefined("The tested targets are all the same.")
    ratio = _metric("rmse", repeat) / root_mean_square(repeat.truth - repeat.truth.mean())
    return 1 - ratio * ratio


_FIGURES: dict[Task, dict[str, Callable[[_Repeat], float]]] = {
    "classification": {
        "accuracy": partial(_metric, "accuracy"),
        "balanced_accuracy": partial(_metric, "balanced_accuracy"),
        "macro_f1": _macro_f1,
        "log_loss": _log_loss,
        "auc": _auc,
    },
    "regression": {"rmse": partial(_metric, "rmse"), "mae": partial(_metric, "mae"), "r2": _r2},
}


def details_of(
    problem: Problem, folds: Folds, predictions: Predictions, classes: Sequence[str] | None
) -> dict[str, Any]:
    given = predictions.confidences
    repeats = [
        _Repeat(truth, predicted, _probabilities(None if given is None else given[index, tested]))
        for index, (tested, truth, predicted) in enumerate(repeats_of(problem, folds, predictions))
    ]
    details: dict[str, Any] = {}
    reasons: dict[str, str] = {}
    for name, figure in _FIGURES[problem.task].items():
        try:
            details[name] = sum(map(figure, repeats)) / len(repeats)
            if not math.isfinite(details[name]):
                raise _Undefined("The errors are too large for it to be held in a number.")
        except _Undefined as reason:
            details[name], reasons[name] = None, str(reason)
    if problem.n_classes:
        labels = [str(code) for code in range(problem.n_classes)] if classes is None else list(classes)
        truth = np.concatenate([repeat.truth for repeat in repeats]).astype(np.int64)
        predicted = np.concatenate([repeat.predicted for repeat in repeats]).astype(np.int64)
        details["per_class"] = _per_class(truth, predicted, labels, len(repeats))
        details["confusion"] = _confusion(truth, predicted, labels)
        if any(entry["accuracy"] is None for entry in details["per_class"]):
            reasons["per_class"] = "A class with no test rows has no accuracy."
    return {**details, "reasons": reasons}


def _probabilities(confidences: Floats | None) -> Floats | str:
    if confidences is None:
        return "No confidences were given."
    with np.errstate(all="ignore"):
        totals = confidences.sum(axis=1, keepdims=True)
    if not (confidences.min() >= 0 and totals.min() > 0 and np.isfinite(totals).all()):
        return "The confidences are not probabilities: some are missing or negative, or a row's are all 0."
    # Rows that sum to 1 but for rounding stay as they are, so that equal confidences stay equal.
    return np.asarray(confidences / np.where(np.abs(totals - 1) < 1e-4, 1.0, totals))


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
