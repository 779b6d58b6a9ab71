"""ROC, precision-recall and calibration curves of out-of-fold confidences, for one class against the rest."""

from typing import NamedTuple

import numpy as np

from beatknn.compare.pooled import repeats_of
from beatknn.errors import UndefinedMetricError
from beatknn.problem import Bools, Floats, Folds, Predictions, Problem

MOST_POINTS = 500
CALIBRATION_BINS = 10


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
