"""The standard error of a pooled figure, and the t distribution that goes with it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from beatknn.compare.pooled import Pooled, root_mean_square
from beatknn.problem import Floats, Folds, Problem

ALPHA = 0.05

_ROUNDING_NOISE = 1e-9


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float
    degrees: int
    """Of freedom; 0 when one test row or group leaves nothing to estimate a spread from."""
    units: int
    """Independent test units: rows, or groups."""
    test: str

    def interval(self) -> tuple[float, float]:
        half = float(stdtrit(self.degrees, 1 - ALPHA / 2)) * self.standard_error
        return self.value - half, self.value + half

    def probability_below(self, bound: float) -> float:
        if not self.standard_error:
            return float(self.value < bound)
        return float(stdtr(self.degrees, (bound - self.value) / self.standard_error))

    def p_value(self) -> float:
        """Two-sided, against 0. When every unit shows the same difference it is the sign test's."""
        if not self.standard_error:
            return min(1.0, 2 * 0.5**self.units) if self.value else 1.0
        return float(2 * stdtr(self.degrees, -abs(self.value) / self.standard_error))


def estimate(problem: Problem, folds: Folds, pooled: Pooled) -> Estimate:
    """Nadeau and Bengio's corrected error over folds; with one split, the error over its test units."""
    unit_error, units = _error_over_units(problem, folds, pooled)
    if unit_error <= _ROUNDING_NOISE * abs(pooled.value):
        unit_error = 0.0
    n_folds = folds.n_folds
    if n_folds == 1:
        unit = "rows" if problem.groups is None else "groups"
        return Estimate(pooled.value, unit_error, units - 1, units, f"paired t-test over the test {unit}")

    values = _fold_values(folds, pooled)
    spread = _standard_deviation(values)
    if spread <= _ROUNDING_NOISE * max(unit_error, abs(pooled.value)):
        # Folds that agree exactly are luck, not certainty: take the spread that their rows imply.
        spread = unit_error * n_folds**0.5
    test_rows = np.count_nonzero(folds.tested) / len(values)
    error = spread * (1 / len(values) + test_rows / (problem.n_rows - test_rows)) ** 0.5
    return Estimate(pooled.value, float(error), n_folds - 1, units, "corrected resampled t-test")


def _standard_deviation(values: Floats) -> float:
    if (count := len(values)) < 2:
        return 0.0
    return root_mean_square(values - values.mean()) * float(np.sqrt(count / (count - 1)))


def _fold_values(folds: Folds, pooled: Pooled) -> Floats:
    """One value a fold, with the pooled figure as their mean. For even folds, the folds' own accuracies."""
    n_folds, values = folds.n_folds, []
    for fold_of, tested, score, residuals in zip(
        folds.fold_of, folds.tested, pooled.by_repeat, pooled.residuals, strict=True
    ):
        sums = np.bincount(fold_of[tested], residuals[tested], n_folds)
        values.append(score + sums * (n_folds / np.count_nonzero(tested)))
    return np.concatenate(values)


def _error_over_units(problem: Problem, folds: Folds, pooled: Pooled) -> tuple[float, int]:
    """The error of one repeat, were its rows or groups independent; and how many of them there are."""
    tested = folds.tested.any(axis=0)
    by_repeat = list(pooled.residuals[:, tested] / np.count_nonzero(tested))
    if problem.groups is not None:
        groups = np.unique(problem.groups[tested], return_inverse=True)[1]
        by_repeat = [np.asarray(np.bincount(groups, shares), np.float64) for shares in by_repeat]
    units = len(by_repeat[0])
    return root_mean_square(np.array([_standard_deviation(one) for one in by_repeat])) * units**0.5, units
