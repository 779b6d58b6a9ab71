"""One function a metric. Each gives scikit-learn's figure, and each row's influence on it.

A row's influence is the first-order effect of that row on the score. Influences sum to zero, and the score varies from
sample to sample as their mean would, so a standard error follows from them for any metric. For a plain average, such
as accuracy, a row's influence is its own value minus the average.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beatknn.errors import UndefinedMetricError
from beatknn.problem import Bools, Floats, Ints

SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)
"""Log loss clips here, as scikit-learn does."""


@dataclass(frozen=True, eq=False)
class TestRows:
    """The targets of some rows, and what one method predicted for them."""

    __test__ = False  # for pytest, which collects classes by their name

    truth: Floats
    """(rows,) Class codes or numbers, like `predicted`."""
    predicted: Floats
    confidences: Floats | None = None
    """(rows, classes) Each row sums to 1."""
    positive: int | None = None
    """The class whose average precision is wanted: `Problem.positive_class`. None averages over the classes."""

    @property
    def labels(self) -> Ints:
        return self.truth.astype(np.int64)

    @property
    def probabilities(self) -> Floats:
        if self.confidences is None:
            raise UndefinedMetricError("No confidences were given.")
        return self.confidences


class Scored(NamedTuple):
    score: float
    influences: Floats
    """(rows,)"""


def root_mean_square(values: Floats) -> float:
    """Safe from overflow and underflow in the squares."""
    largest = float(np.abs(values).max())
    return largest * float(np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0


def balancing_weights(truth: Floats) -> Floats:
    """Row weights of mean 1 under which every class that is present counts the same."""
    labels = truth.astype(np.int64)
    sizes = np.bincount(labels)
    return np.asarray(len(labels) / (np.count_nonzero(sizes) * sizes[labels]))


def all_rows(rows: TestRows) -> int:
    return len(rows.truth)


def rows_of_rarer_classes(rows: TestRows) -> int:
    return len(rows.truth) - int(np.bincount(rows.labels).max())


def positive_rows(rows: TestRows) -> int:
    return rows_of_rarer_classes(rows) if rows.positive is None else int(np.count_nonzero(rows.labels == rows.positive))


def accuracy(rows: TestRows) -> Scored:
    return _average((rows.truth == rows.predicted).astype(np.float64))


def balanced_accuracy(rows: TestRows) -> Scored:
    """The mean recall of the classes that are present."""
    labels, right = rows.labels, rows.truth == rows.predicted
    sizes = np.bincount(labels)
    score = float(np.mean(np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0]))
    # Centred on the score, not on the class's recall: a class of two rows must not look certain.
    return Scored(score, balancing_weights(rows.truth) * (right - score))


def macro_f1(rows: TestRows) -> Scored:
    """The mean F1 of the classes that are present or predicted."""
    labels, predicted = rows.labels, rows.predicted.astype(np.int64)
    right = labels == predicted
    mentions = np.bincount(np.concatenate([labels, predicted]))
    f1 = 2 * np.bincount(labels[right], minlength=len(mentions)) / np.maximum(mentions, 1)
    effects = (right - f1[labels]) / mentions[labels] + (right - f1[predicted]) / mentions[predicted]
    return Scored(float(f1[mentions > 0].mean()), effects * (len(labels) / np.count_nonzero(mentions)))


def auc(rows: TestRows) -> Scored:
    """The area under the ROC curve. For more than two classes, the mean of each class against the rest."""
    n_classes, present = rows.probabilities.shape[1], np.unique(rows.labels)
    if len(present) < 2:
        raise UndefinedMetricError("The test rows are all of one class.")
    return _over_classes(_auc_of_class, rows, [1] if n_classes == 2 else present)


def weighted_auc(rows: TestRows) -> Scored:
    """As `auc`, but each class counts by its rows. This is OpenML's and Weka's AUC for more than two classes."""
    present, sizes = np.unique(rows.labels, return_counts=True)
    if len(present) < 2 or rows.probabilities.shape[1] == 2:
        return auc(rows)
    shares, scores, influences = sizes / sizes.sum(), np.zeros(present[-1] + 1), np.zeros(len(rows.truth))
    for code, share in zip(present, shares, strict=True):
        scores[code], of_class = _auc_of_class(rows.probabilities[:, code], rows.labels == code)
        influences += share * of_class
    # A row also adds to its own class's weight.
    weighing = _average(scores[rows.labels])
    return Scored(weighing.score, influences + weighing.influences)


def average_precision(rows: TestRows) -> Scored:
    """The area under the precision-recall curve of the positive class, or its mean over the classes."""
    if rows.positive is not None and not positive_rows(rows):
        raise UndefinedMetricError("No test row is of the positive class.")
    classes = np.unique(rows.labels) if rows.positive is None else [rows.positive]
    return _over_classes(_average_precision_of_class, rows, classes)


def log_loss(rows: TestRows) -> Scored:
    of_truth = rows.probabilities[np.arange(len(rows.truth)), rows.labels]
    return _average(-np.log(np.clip(of_truth, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)))


def brier(rows: TestRows) -> Scored:
    """The squared error of the probabilities, summed over the classes; halved for two, as in scikit-learn."""
    errors = rows.probabilities.astype(np.float64)
    errors[np.arange(len(errors)), rows.labels] -= 1
    return _average(np.einsum("ij,ij->i", errors, errors) / (2 if errors.shape[1] == 2 else 1))


def rmse(rows: TestRows) -> Scored:
    errors = rows.truth - rows.predicted
    score = root_mean_square(errors)
    return Scored(score, score * ((errors / score) ** 2 - 1) / 2 if score else np.zeros_like(errors))


def mae(rows: TestRows) -> Scored:
    return _average(np.abs(rows.truth - rows.predicted))


def _average(values: Floats) -> Scored:
    mean = float(values.mean())
    return Scored(mean, values - mean)


def _over_classes(of_class: Callable[[Floats, Bools], Scored], rows: TestRows, classes: Ints | list[int]) -> Scored:
    """The mean of each class against the rest, with one class's influences in memory at a time."""
    labels, scores, influences = rows.labels, [], np.zeros(len(rows.truth))
    for code in classes:
        part = of_class(rows.probabilities[:, code], labels == code)
        scores.append(part.score)
        influences += part.influences
    return Scored(float(np.mean(scores)), influences / len(scores))


def _auc_of_class(confidence: Floats, member: Bools) -> Scored:
    """By DeLong's placement values: the share of the other side that a row is ranked rightly against."""
    levels, level_of = np.unique(confidence, return_inverse=True)
    inside = np.bincount(level_of[member], minlength=len(levels))
    outside = np.bincount(level_of[~member], minlength=len(levels))
    n_inside, n_outside = inside.sum(), outside.sum()
    outside_below = (outside.cumsum() - outside / 2) / n_outside
    inside_above = 1 - (inside.cumsum() - inside / 2) / n_inside
    placements = np.where(member, outside_below[level_of], inside_above[level_of])
    score = float(placements[member].mean())
    return Scored(score, (placements - score) * len(member) / np.where(member, n_inside, n_outside))


def _average_precision_of_class(confidence: Floats, member: Bools) -> Scored:
    """The mean, over the class's rows, of the precision when that row's confidence is the threshold."""
    level_of = np.unique(-confidence, return_inverse=True)[1]
    hits, called = np.bincount(level_of, member), np.bincount(level_of).cumsum()
    precision = hits.cumsum() / called
    score = float(precision[level_of[member]].mean())
    # A row also moves the precision at every threshold that it passes.
    raised = (hits / called)[::-1].cumsum()[::-1]
    lowered = (hits * precision / called)[::-1].cumsum()[::-1]
    effects = member * (precision - score + raised)[level_of] - lowered[level_of]
    return Scored(score, effects * (len(member) / np.count_nonzero(member)))
