"""The metrics by name."""

import math
from functools import partial

from beatknn.errors import InputError
from beatknn.metrics import scorers
from beatknn.metrics.record import Metric
from beatknn.problem import MetricName, Task

_of_labels = partial(Metric, task="classification", higher_is_better=True, loss="zero_one")
_of_ranking = partial(Metric, task="classification", higher_is_better=True, loss="log", needs_confidences=True)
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

METRICS: dict[MetricName, Metric] = {metric.name: metric for metric in _ALL}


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
