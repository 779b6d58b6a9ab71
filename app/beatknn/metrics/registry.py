"""A record for each metric, with all that the rest of the program may need to know about it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from beatknn.errors import InputError
from beatknn.metrics import scorers
from beatknn.metrics.scorers import Scored, TestRows, all_rows
from beatknn.problem import Floats, Ints, Problem, Task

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
    is_root: bool = False
    """Whether the score is the square root of the mean `loss`."""
    uses_positive: bool = False
    """Whether the score is that of one class, `Problem.positive_class`."""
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
    _of_labels("accuracy", "accuracy", scorer=scorers.accuracy, unit="percent"),
    _of_labels(
        "balanced_accuracy", "balanced accuracy", scorer=scorers.balanced_accuracy, unit="percent", class_balance=1.0
    ),
    _of_labels(
        "macro_f1", "macro-F1", scorer=scorers.macro_f1, class_balance=0.5, effective_rows=scorers.rows_of_rarer_classes
    ),
    _of_ranking("auc", "AUC", scorer=scorers.auc, effective_rows=scorers.rows_of_rarer_classes),
    _of_ranking(
        "weighted_auc", "weighted AUC", scorer=scorers.weighted_auc, effective_rows=scorers.rows_of_rarer_classes
    ),
    _of_ranking(
        "average_precision",
        "average precision",
        scorer=scorers.average_precision,
        uses_positive=True,
        effective_rows=scorers.positive_rows,
    ),
    _of_probabilities("log_loss", "log loss", scorer=scorers.log_loss, loss="log"),
    _of_probabilities("brier", "Brier score", scorer=scorers.brier, loss="brier", bounds=(0.0, 2.0)),
    _of_numbers("rmse", "RMSE", scorer=scorers.rmse, loss="squared", is_root=True),
    _of_numbers("mae", "MAE", scorer=scorers.mae, loss="absolute"),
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
