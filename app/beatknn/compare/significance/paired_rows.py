"""Protocol 2's test: a paired t-test on the rows (Bayle et al. 2020), widened for the training rows' part."""

import numpy as np

from beatknn.compare.pooled import Pooled
from beatknn.compare.significance.estimate import Estimate, estimate_from
from beatknn.compare.significance.units import Units, effective_degrees, fold_sizes
from beatknn.problem import Folds, Ints, Problem

TRAINING_ALLOWANCE = 0.65


class PairedRows:
    def __init__(self, problem: Problem, folds: Folds) -> None:
        if folds.forward:
            self._units = Units(folds, "block", _blocks_of_time(problem, folds))
        elif problem.groups is not None:
            self._units = Units(folds, "group", problem.groups)
        else:
            self._units = Units(folds, "row", np.arange(problem.n_rows))
        self._degrees = effective_degrees(self._units.weights)
        tested, trained = fold_sizes(folds)
        reuse = np.count_nonzero(folds.tested.any(axis=0)) * np.average(1 / trained, weights=tested)
        self._variance_factor = float(1 + TRAINING_ALLOWANCE * reuse)

    def estimate(self, pooled: Pooled) -> Estimate:
        terms = self._units.terms(pooled, self._variance_factor)
        degrees = min(self._degrees, pooled.effective_rows - 1)
        return estimate_from(
            pooled.value, terms, degrees, len(self._units), f"corrected t-test on paired {terms.unit}s"
        )


def _blocks_of_time(problem: Problem, folds: Folds) -> Ints:
    return np.asarray(folds.fold_of[0])
