"""A figure with its standard error, the terms that the error comes from, and Student's t distribution around it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import stdtr, stdtrit

from beatknn.metrics.scorers import root_mean_square
from beatknn.problem import Floats, Ints

ALPHA = 0.05
POWER = 0.8

ROUNDING_NOISE = 1e-9
"""A spread below this share of the figure comes from the order of sums, not from the data."""

Unit = Literal["fold", "row", "group", "block"]


@dataclass(frozen=True, eq=False)
class Terms:
    """One term for each unit that a test takes as independent. From these a reader can recompute the test."""

    unit: Unit
    first_rows: Ints
    """(terms,) The position of each unit's first row, which names it."""
    repeats: Ints | None
    """(terms,) None if each term is an average over the repeats."""
    weights: Floats
    """(terms,) They sum to 1."""
    deviations: Floats
    """(terms,) Each unit's own value of the figure, minus the figure. Their weighted mean is 0."""
    variance_factor: float = 1.0
    """Allows for what the units' spread does not show: the variance that comes from the training rows."""

    @cached_property
    def standard_error(self) -> float:
        """√(factor × Σ w² deviation² / (1 − w)). With equal weights and a factor of 1, this is s / √n."""
        if (count := len(self.weights)) < 2:
            return 0.0
        parts = self.deviations * (self.weights / np.sqrt(1 - self.weights))
        return root_mean_square(parts) * float(np.sqrt(count * self.variance_factor))


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    standard_error: float
    degrees_of_freedom: float
    """0 when one test row or group leaves nothing to estimate a spread from."""
    units: int
    """How many independent rows or groups were tested."""
    test: str
    """Its name, as it reads after "by the"."""
    terms: Terms

    def interval(self) -> tuple[float, float]:
        half = float(stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2)) * self.standard_error
        return self.value - half, self.value + half

    def probability_below(self, bound: float) -> float:
        if not self.standard_error:
            return float(self.value < bound)
        return float(stdtr(self.degrees_of_freedom, (bound - self.value) / self.standard_error))

    def p_value(self) -> float:
        """Two-sided, against 0. When every unit shows the same difference it is the sign test's."""
        if not self.standard_error:
            return min(1.0, 2 * 0.5**self.units) if self.value else 1.0
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))

    def detectable(self) -> float:
        """The true difference that this test would find four times in five."""
        return float(stdtrit(self.degrees_of_freedom, [1 - ALPHA / 2, POWER]).sum()) * self.standard_error


def estimate_from(value: float, terms: Terms, degrees: float, units: int, test: str) -> Estimate:
    error = terms.standard_error if terms.standard_error > ROUNDING_NOISE * abs(value) else 0.0
    return Estimate(value, error, max(degrees, 0), units, test, terms)
