"""What tuning makes of a metric: the loss that chooses among settings, and the score that a grid reports."""

from typing import NamedTuple

import numpy as np

from beatknn.metrics import METRICS, metrics_for
from beatknn.problem import Floats, MetricName, Problem


def target_unit(problem: Problem) -> float:
    """A power of two near the largest target. Dividing by it changes no digit, and keeps squared errors in range."""
    return 1.0 if problem.n_classes else float(np.ldexp(0.5, np.frexp(np.abs(problem.y).max())[1]))


def grid_metric(metric: MetricName) -> MetricName:
    """The metric in which a grid's settings are scored, when `metric` is the dataset's.

    Thousands of settings are scored in one pass by adding up a loss per row, and their predictions are not kept. So
    metrics of confidences (AUC, log loss) give way to the Brier score, and other metrics of labels (macro-F1) to
    accuracy. The nested score is always in the dataset's own metric.
    """
    asked = METRICS[metric]
    wanted = "brier" if asked.needs_confidences else asked.loss, float(asked.balanced)
    return next(each.name for each in metrics_for(asked.task) if (each.loss, each.class_balance) == wanted)


class Objective(NamedTuple):
    """Classifiers are chosen by their Brier score, and regressors by their squared or absolute error."""

    grid_metric: MetricName
    """The metric in which every setting is scored on the test rows."""
    balanced: bool
    """Whether each class weighs the same in the losses, and not each row."""
    squared: bool
    """In regression, whether errors are squared."""
    scores_brier: bool
    """In classification, whether test rows are scored by their Brier score, and not by their mistakes."""

    @classmethod
    def of(cls, metric: MetricName) -> "Objective":
        scored = METRICS[grid_metric(metric)]
        return cls(scored.name, scored.balanced, scored.loss == "squared", scored.loss == "brier")

    def grid_scores(self, errors: Floats, problem: Problem) -> Floats:
        """The settings' mean losses on the test rows, as values of `grid_metric`."""
        if not problem.n_classes:
            return errors * target_unit(problem)
        if self.scores_brier:
            return errors / (2 if problem.n_classes == 2 else 1)
        # Rounding makes equal accuracies equal, in whatever order their errors were added.
        return np.round(1 - errors, 12) + 0.0
