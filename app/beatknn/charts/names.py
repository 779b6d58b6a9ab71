"""Words that charts and pages share. It imports no matplotlib."""

from beatknn.metrics import METRICS
from beatknn.problem import MetricName


def metric_name(metric: MetricName) -> str:
    return METRICS[metric].label
