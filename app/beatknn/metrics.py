"""The metrics that a dataset can be judged on. Only numpy is imported.

To add one, write its scorer and give it a line in `METRICS`. Other code asks the `Metric` record what it needs to know,
and never tests a metric's name.

A scorer also gives each row's influence: the first-order effect of that row on the score. Influences sum to zero, and
the score varies from sample to sample as their mean would, so a standard error follows from them for any metric. For a
plain average, such as accuracy, a row's influence is its own value minus the average.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from beatknn.errors import InputError, UndefinedMetricError
from beatknn.problem import Bools, Floats, Ints, Problem, Task

# The scorers. Each gives scikit-learn's figure, and each row's influence on it.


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


# A record for each metric, with all that the rest of the program may need to know about it.


Loss = Literal["zero_one", "log", "brier", "squared", "absolute"]
Unit = Literal["percent", "number", "target"]

WORST_GAIN = -1e6
"""Keeps a relative gain finite when the baseline's error is 0 or nearly so."""


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    """As it reads inside a sentence: "balanced accuracy", "AUC"."""
    task: Task
    scorer: Callable[[TestRows], Scored]
    """The score, and each row's influence on it."""
    higher_is_better: bool
    loss: Loss
    """The loss a row that a learner should minimise to do well on this metric."""
    unit: Unit = "number"
    """Percent is a share shown times 100, whose differences are points. Target is the target's own unit."""
    bounds: tuple[float, float] = (0.0, 1.0)
    needs_confidences: bool = False
    is_ranking: bool = False
    """Whether the score compares the confidences of different rows, and so of different folds' models."""
    relative: bool = False
    """Whether margins and gains are shares of the baseline's score, as an error's scale differs between datasets."""
    margin: float = 0.01
    """The largest difference that is of no practical matter; see `default_margin`."""
    class_balance: float = 0.0
    """How far a learner should favour rare classes: 0 not at all, 1 until all weigh the same; see `class_weights`."""
    effective_rows: Callable[[TestRows], int] = all_rows
    """How many rows limit what is known of the score. A test has at most this many degrees of freedom, less one."""

    def score(self, rows: TestRows) -> float:
        return self.scorer(rows).score

    def of_guessing(self, problem: Problem) -> float:
        """The score of always predicting the largest class, with the class shares as confidences, or the mean."""
        if not problem.n_classes:
            return self.score(TestRows(problem.y, np.full(problem.n_rows, problem.y.mean())))
        shares = np.bincount(problem.labels, minlength=problem.n_classes) / problem.n_rows
        confidences = np.broadcast_to(shares, (problem.n_rows, problem.n_classes))
        largest = np.full(problem.n_rows, float(shares.argmax()))
        return self.score(TestRows(problem.y, largest, confidences, problem.positive_class))

    @property
    def title(self) -> str:
        """The label at the start of a sentence or a heading."""
        return self.label[:1].upper() + self.label[1:]

    @property
    def sign(self) -> int:
        """Times this, a larger score is a better one."""
        return 1 if self.higher_is_better else -1

    @property
    def best(self) -> float:
        return self.bounds[self.higher_is_better]

    @property
    def percent(self) -> bool:
        return self.unit == "percent"

    @property
    def balanced(self) -> bool:
        """Whether every class weighs the same, however rare."""
        return self.class_balance == 1

    @property
    def rewards_majority(self) -> bool:
        """Whether always predicting a large class scores well."""
        return self.loss == "zero_one" and not self.class_balance

    def class_weights(self, class_sizes: Ints | Floats) -> Floats:
        """What to multiply each class's probability by before predicting the largest. 0 for an absent class."""
        sizes = np.asarray(class_sizes, np.float64)
        return np.asarray(np.where(sizes > 0, sizes, math.inf) ** -self.class_balance * (sizes > 0))

    def predict_classes(self, confidences: Floats, class_sizes: Ints | Floats) -> Ints:
        """The class that tuned k-NN would predict from each row of confidences, given its training rows' class sizes.

        That is the likeliest class, unless the metric favours rare classes: then each confidence is first divided by
        its class's size (balanced accuracy), or by the root of that (macro-F1).

        >>> confidences, sizes = np.array([[0.8, 0.2]]), np.array([90, 10])
        >>> [int(METRICS[name].predict_classes(confidences, sizes)[0]) for name in ("accuracy", "balanced_accuracy")]
        [0, 1]
        """
        weights = self.class_weights(class_sizes) if self.class_balance else 1.0
        return np.asarray((confidences * weights).argmax(axis=-1))

    def error(self, score: float) -> float:
        """How far a score is from a perfect one."""
        return abs(self.best - score)

    def difference(self, score: float, baseline_score: float) -> float:
        """Positive when `score` is the better one."""
        return score - baseline_score if self.higher_is_better else baseline_score - score

    def default_margin(self, baseline_score: float) -> float:
        """In the metric's own units."""
        return self.margin * baseline_score if self.relative else self.margin

    def gain(self, score: float, baseline_score: float) -> float:
        """A difference that can be compared across datasets: as it is, or the share of the baseline's error removed."""
        if not self.relative:
            return self.difference(score, baseline_score)
        if not baseline_score:
            return WORST_GAIN if score else 0.0
        return max(self.sign * (score / baseline_score - 1) + 0.0, WORST_GAIN)

    def format(self, score: float, more_digits: int = 0) -> str:
        """A score as plain text: 97.3%, 0.812 or 23,456."""
        if self.percent:
            return f"{score:.{1 + more_digits}%}"
        return _significant(score, 4 + more_digits) if self.relative else f"{score:.{3 + more_digits}f}"

    def format_size(self, size: float) -> str:
        """The size of a difference or a margin as plain text, in points if the metric is a percentage."""
        if self.relative:
            return _significant(size, 3)
        if size < 0.001:
            return _significant(100 * size if self.percent else size, 1)
        return f"{100 * size:.1f}" if self.percent else f"{size:.3f}"

    def format_difference(self, difference: float) -> str:
        """`format_size` with a sign."""
        return ("+" if difference > 0 else "-" if difference else "") + self.format_size(abs(difference))

    @property
    def difference_unit(self) -> str:
        """What follows a formatted difference in a sentence."""
        return " points" if self.percent else ""

    def describe_difference(self, formatted: str) -> str:
        """For example "a difference of +1.2 points", or "an error reduction of +0.31"."""
        noun = "a difference" if self.higher_is_better else "an error reduction"
        return f"{noun} of {formatted}{self.difference_unit}"


def with_deviation(shown: str, deviation: float | None) -> str:
    """A score that is already text, with its standard deviation over seeds in the same unit and decimals."""
    if deviation is None:
        return shown
    if "e" in shown:
        return f"{shown} ± {deviation:.2g}"
    places = len(shown.removesuffix("%").partition(".")[2])
    return f"{shown} ± {deviation * (100 if shown.endswith('%') else 1):,.{places}f}"


def _significant(value: float, digits: int) -> str:
    """At least so many significant digits: a price reads 23,456, not 2.346e+04."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= value < 1e15 else f"{value:.{digits}g}"


_of_labels = partial(Metric, task="classification", higher_is_better=True, loss="zero_one")
_of_ranking = partial(_of_labels, loss="log", needs_confidences=True, is_ranking=True)
_error = partial(Metric, higher_is_better=False, relative=True, bounds=(0.0, math.inf))
_of_probabilities = partial(_error, task="classification", needs_confidences=True)
_of_numbers = partial(_error, task="regression", unit="target")

# The first metric of a task is its default.
_ALL = (
    _of_labels("accuracy", "accuracy", scorer=accuracy, unit="percent"),
    _of_labels("balanced_accuracy", "balanced accuracy", scorer=balanced_accuracy, unit="percent", class_balance=1.0),
    _of_labels("macro_f1", "macro-F1", scorer=macro_f1, class_balance=0.5, effective_rows=rows_of_rarer_classes),
    _of_ranking("auc", "AUC", scorer=auc, effective_rows=rows_of_rarer_classes),
    _of_ranking("weighted_auc", "weighted AUC", scorer=weighted_auc, effective_rows=rows_of_rarer_classes),
    _of_ranking(
        "average_precision",
        "average precision",
        scorer=average_precision,
        effective_rows=positive_rows,
    ),
    _of_probabilities("log_loss", "log loss", scorer=log_loss, loss="log"),
    _of_probabilities("brier", "Brier score", scorer=brier, loss="brier", bounds=(0.0, 2.0)),
    _of_numbers("rmse", "RMSE", scorer=rmse, loss="squared"),
    _of_numbers("mae", "MAE", scorer=mae, loss="absolute"),
)

METRICS = {metric.name: metric for metric in _ALL}

if TYPE_CHECKING:
    MetricName = str
else:
    # Requests are validated against this, and the API's description lists its values.
    MetricName = Literal[tuple(METRICS)]


def metrics_for(task: Task) -> list[Metric]:
    return [metric for metric in METRICS.values() if metric.task == task]


def default_metric(task: Task) -> Metric:
    return metrics_for(task)[0]


def get_metric(name: str, task: Task | None = None) -> Metric:
    """The metric that a user named. Raises `InputError` if there is none, or if it is for the other task."""
    choices: dict[str, Metric] = {one.name: one for one in (metrics_for(task) if task else _ALL)}
    if name not in choices:
        *others, last = choices
        opening = f"For {task}, `metric` is" if task else "`metric` is"
        raise InputError(f"{opening} {', '.join(others)} or {last}.")
    return choices[name]
