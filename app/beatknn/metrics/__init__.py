"""The metrics that a dataset can be judged on. Only numpy is imported.

To add one, write its scorer in `scorers.py` and give it a line in `registry.py`. Other code asks the `Metric`
record what it needs to know, and never tests a metric's name.
"""

from beatknn.metrics.registry import (
    METRICS,
    Loss,
    Metric,
    MetricName,
    default_metric,
    get_metric,
    metrics_for,
    with_deviation,
)
from beatknn.metrics.scorers import Scored, TestRows

__all__ = [
    "METRICS",
    "Loss",
    "Metric",
    "MetricName",
    "Scored",
    "TestRows",
    "default_metric",
    "get_metric",
    "metrics_for",
    "with_deviation",
]
