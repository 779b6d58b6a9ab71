"""Flags on a score that is too good or too poor to be what its sender meant."""

import numpy as np

from beatknn.compare.pooled import Pooled, repeats_of
from beatknn.metrics import Metric, scorers
from beatknn.problem import Folds, Predictions, Problem

IMPLAUSIBLE_ERROR_SHARE = 0.1
IMPLAUSIBLE_MIN_MISTAKES = 5
"""A baseline with fewer mistakes than this is easily beaten tenfold by luck."""


def implausibility_flags(
    problem: Problem,
    folds: Folds,
    method: Predictions,
    baseline: Predictions,
    metric: Metric,
    scores: tuple[Pooled, Pooled],
) -> list[str]:
    """`scores` are the method's and the baseline's."""
    error, baseline_error = (metric.error(score.value) for score in scores)
    mistakes = int(np.count_nonzero((baseline.values != problem.y) & folds.tested)) / folds.n_repeats
    if metric.needs_confidences and not metric.relative:
        # A ranking's error is a share of the rarer rows, whatever labels were predicted.
        mistakes = baseline_error * scores[1].effective_rows
    if mistakes >= IMPLAUSIBLE_MIN_MISTAKES and error < IMPLAUSIBLE_ERROR_SHARE * baseline_error:
        return [
            "Implausibly good: the error is under a tenth of tuned k-NN's. Check that no test row's "
            "target reached training, feature selection or tuning."
        ]
    if problem.n_classes:
        scorer = scorers.balanced_accuracy if metric.balanced else scorers.accuracy
        ours, theirs = (
            np.mean([scorer(rows).score for rows in repeats_of(problem, folds, one, confidences=False)])
            for one in (method, baseline)
        )
        if 2 * ours < 1 / problem.n_classes < theirs / 1.5:
            return [
                "Implausibly poor: under half of what guessing would score. Check that the labels are not "
                "swapped and that each prediction has its own row_id."
            ]
    return []
