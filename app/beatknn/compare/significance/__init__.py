"""Significance tests: the standard error and degrees of freedom of a pooled score, or of a difference between two.

Each test is a class that is built from a dataset's folds, and whose `estimate` can then be called for any method. All
end in the one formula of `Terms.standard_error`, and differ in what they take as a unit and in the variance factor.
A protocol names its test by its key in `TESTS`.
"""

from collections.abc import Callable
from typing import Protocol

from beatknn.compare.pooled import Pooled
from beatknn.compare.significance.corrected_t import CorrectedT
from beatknn.compare.significance.estimate import ALPHA, POWER, Estimate, Terms
from beatknn.compare.significance.paired_rows import PairedRows
from beatknn.problem import Folds, Problem

__all__ = ["ALPHA", "FIRST_TEST", "POWER", "TESTS", "Estimate", "SignificanceTest", "Terms"]


class SignificanceTest(Protocol):
    def estimate(self, pooled: Pooled) -> Estimate: ...


TESTS: dict[str, Callable[[Problem, Folds], SignificanceTest]] = {
    "corrected_t": CorrectedT,
    "paired_rows": PairedRows,
}

FIRST_TEST = "corrected_t"
"""What a program gets that names no test: it may have been written when there was no other."""
