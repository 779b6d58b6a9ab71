"""What `beatknn.problem` offered in version 0.1, for programs written then. `beatknn.moved` serves it from there."""

from beatknn.metrics.registry import get_metric
from beatknn.problem import MetricName, Task

NAMES_BY_TASK: dict[Task, tuple[MetricName, ...]] = {
    "classification": ("accuracy", "balanced_accuracy"),
    "regression": ("rmse", "mae"),
}


def higher_is_better(metric: MetricName) -> bool:
    return get_metric(metric).higher_is_better
