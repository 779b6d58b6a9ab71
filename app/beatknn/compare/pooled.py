"""A metric over pooled out-of-fold predictions, and each row's part in it.

A mean of fold scores is not the pooled score when folds are uneven, when a fold lacks a class, or for RMSE and AUC. So
the tests work from each row's influence on its repeat's pooled score (see `beatknn.metrics.scorers`). Influences sum to
zero, and an interval made from them is centred on the very figure that is reported.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beatknn.errors import InputError, UndefinedMetricError
from beatknn.metrics import Metric, TestRows
from beatknn.problem import Bools, Floats, Folds, Ints, Predictions, Problem

MAX_ERROR = 1e300
"""Sums of errors over millions of rows stay finite below this."""


@dataclass(frozen=True, eq=False)
class Pooled:
    """A score, or the difference between two."""

    by_repeat: Floats
    """(repeats,)"""
    influences: Floats
    """(repeats, rows) 0 where a row is never tested."""
    effective_rows: int
    """The rows that limit what is known of it: see `Metric.effective_rows`."""

    @property
    def value(self) -> float:
        return float(self.by_repeat.mean())

    def minus(self, other: "Pooled") -> "Pooled":
        return Pooled(self.by_repeat - other.by_repeat, self.influences - other.influences, self.effective_rows)


def rows_of(
    problem: Problem, predictions: Predictions, repeat: int, rows: Ints | Bools, *, confidences: bool
) -> TestRows:
    """Some rows of one repeat, ready for a scorer. Their confidences are checked and copied only if asked for."""
    given = predictions.confidences if confidences else None
    probabilities = None if given is None else _as_probabilities(given[repeat, rows])
    return TestRows(problem.y[rows], predictions.values[repeat, rows], probabilities, problem.positive_class)


def repeats_of(problem: Problem, folds: Folds, predictions: Predictions, *, confidences: bool) -> Iterator[TestRows]:
    for repeat, tested in enumerate(folds.tested):
        yield rows_of(problem, predictions, repeat, tested, confidences=confidences)


def pool(problem: Problem, folds: Folds, predictions: Predictions, metric: Metric) -> Pooled:
    by_repeat, influences, tested = np.empty(folds.n_repeats), np.zeros(folds.fold_of.shape), folds.tested
    for repeat, rows in enumerate(repeats_of(problem, folds, predictions, confidences=metric.needs_confidences)):
        if unusable := np.count_nonzero(~(np.abs(rows.truth / 2 - rows.predicted / 2) <= MAX_ERROR / 2)):
            raise InputError(
                f"{unusable} of the predictions are missing, infinite or more than {MAX_ERROR:g} from "
                "their targets. Give a finite prediction for every tested row."
            )
        by_repeat[repeat], influences[repeat, tested[repeat]] = metric.scorer(rows)
    every_tested = rows_of(problem, predictions, 0, np.flatnonzero(tested.any(axis=0)), confidences=False)
    return Pooled(by_repeat, influences, metric.effective_rows(every_tested))


def fold_scores(problem: Problem, folds: Folds, predictions: Predictions, metric: Metric) -> list[float]:
    """The metric within each test fold, in the order of `Folds.splits`.

    Empty if some fold gives it no value, as one without a positive row does for AUC.
    """
    scores = []
    for repeat, fold in folds.splits():
        rows = np.flatnonzero(folds.fold_of[repeat] == fold)
        try:
            scores.append(
                metric.score(rows_of(problem, predictions, repeat, rows, confidences=metric.needs_confidences))
            )
        except UndefinedMetricError:
            return []
    return scores


def _as_probabilities(confidences: Floats) -> Floats:
    with np.errstate(all="ignore"):
        totals = confidences.sum(axis=1, keepdims=True)
    if not (confidences.min() >= 0 and totals.min() > 0 and np.isfinite(totals).all()):
        raise UndefinedMetricError(
            "The confidences are not probabilities: some are missing or negative, or a row's are all 0."
        )
    # Rows that sum to 1 but for rounding stay as they are, so that equal confidences stay equal.
    return np.asarray(confidences / np.where(np.abs(totals - 1) < 1e-4, 1.0, totals))
