"""An upload's metric and positive class, checked against its rows before any work is queued."""

from dataclasses import replace

from beatknn.errors import InputError
from beatknn.metrics import METRICS, Metric, TestRows, default_metric, metrics_for
from beatknn.problem import Folds, MetricName, Problem, Task
from beatknn.table import Table

_LISTED_CLASSES = 10


def choose_metric(name: MetricName | None, task: Task) -> Metric:
    metric = METRICS[name] if name else default_metric(task)
    if metric.task != task:
        *others, last = (one.name for one in metrics_for(task))
        raise InputError(
            f"`metric={name}` does not fit {task}. Use {', '.join(others)} or {last}, or set `task`.", field="metric"
        )
    return metric


def with_positive(table: Table, label: str | None) -> Table:
    """The table with the class of this label as its positive one."""
    if not label:
        return table
    if table.classes is None:
        raise InputError("`positive` names a class, but the task is regression. Set `task`, or leave it out.")
    for spelling in (str, _loosely):
        codes = [code for code, known in enumerate(table.classes) if spelling(known) == spelling(label)]
        if len(codes) == 1:
            return replace(table, problem=replace(table.problem, positive=codes[0]))
    listed = ", ".join(repr(known[:60]) for known in table.classes[:_LISTED_CLASSES])
    more = " and more" if len(table.classes) > _LISTED_CLASSES else ""
    raise InputError(f"`positive` is {label[:60]!r}, but the classes are {listed}{more}.", field="positive")


def _loosely(label: str) -> str | float:
    try:
        return float(label)
    except ValueError:
        return label.strip().casefold()


def check_defined(problem: Problem, folds: Folds, metric: Metric) -> None:
    """A ranking needs test rows on both sides."""
    for tested in folds.tested if metric.needs_confidences else ():
        truth = problem.y[tested]
        if not metric.effective_rows(TestRows(truth, truth, positive=problem.positive_class)):
            raise InputError(
                f"{metric.title} has no value on these test rows: they lack a class that it needs. "
                "Test rows of every class, or choose another `metric`."
            )
