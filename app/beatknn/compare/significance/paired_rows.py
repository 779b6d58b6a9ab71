"""Protocol 2's test: a paired t-test on the rows (Bayle et al. 2020), widened for the part that training plays.

Rows give a variance with hundreds of degrees of freedom, where ten folds give nine. But their losses are not
independent, as the models that predict them share training rows, so the plain test calls equal learners different
about twice too often. The three allowances below make up for that. They are the round figures with which the test holds
its level in `benchmarks/verdict.py`; no unbiased estimate exists (Bengio and Grandvalet 2004).
"""

import numpy as np

from beatknn.compare.pooled import Pooled
from beatknn.compare.significance.estimate import Estimate, estimate_from
from beatknn.compare.significance.units import Units, effective_degrees, fold_sizes
from beatknn.problem import Folds, Ints, Problem

SHARED_MODEL = 1 / 3
"""Times test rows / training rows: a lucky training set helps all the rows that it predicts."""
MUTUAL_TRAINING = 0.3
"""In cross-validation two rows each help to predict the other, so their losses move together."""
REPEATED = 0.2
"""Times 1 − 1 / repeats: repeats average away some of a row's own noise, but not what rows share."""

TIME_BLOCKS = 10
"""Rows near in time are alike, so in time order the unit is a long block."""


class PairedRows:
    def __init__(self, problem: Problem, folds: Folds) -> None:
        if folds.forward:
            self._units = Units(folds, "block", _blocks_of_time(problem, folds))
        elif problem.groups is not None:
            self._units = Units(folds, "group", problem.groups)
        else:
            self._units = Units(folds, "row", np.arange(problem.n_rows))
        self._degrees = effective_degrees(self._units.weights)
        self._variance_factor = _variance_factor(folds)

    def estimate(self, pooled: Pooled) -> Estimate:
        terms = self._units.terms(pooled, self._variance_factor)
        degrees = min(self._degrees, pooled.effective_rows - 1)
        return estimate_from(
            pooled.value, terms, degrees, len(self._units), f"corrected t-test on paired {terms.unit}s"
        )


def _variance_factor(folds: Folds) -> float:
    """1.67 for ten folds, and 1.17 for one split with a third of the rows tested."""
    tested, trained = fold_sizes(folds)
    test_to_training = np.count_nonzero(folds.tested.any(axis=0)) * np.average(1 / trained, weights=tested)
    mutual = tested.size > 1 and not folds.forward
    return float(1 + SHARED_MODEL * test_to_training + MUTUAL_TRAINING * mutual + REPEATED * (1 - 1 / folds.n_repeats))


def _blocks_of_time(problem: Problem, folds: Folds) -> Ints:
    """Of about equal numbers of test rows. Equal times stay together."""
    times = folds.fold_of[0] if problem.times is None else problem.times
    of_tested = np.sort(times[folds.tested[0]])
    return np.asarray(of_tested.searchsorted(times) * TIME_BLOCKS // len(of_tested))
