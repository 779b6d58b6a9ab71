"""Words that charts and pages share. It imports no matplotlib."""

from beatknn.problem import Metric, higher_is_better


def metric_name(metric: Metric) -> str:
    return metric.replace("_", " ") if higher_is_better(metric) else metric.upper()
