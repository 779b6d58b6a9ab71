"""Protocol 1's test: Nadeau and Bengio's corrected resampled t-test, with a paired t-test for a single split."""

from dataclasses import replace

import numpy as np

from beatknn.compare.pooled import Pooled
from beatknn.compare.significance.estimate import ROUNDING_NOISE, Estimate, Terms, Unit, estimate_from
from beatknn.compare.significance.units import Units, effective_degrees, fold_sizes
from beatknn.problem import Floats, Folds, Problem

DOMINANT_SHARE = 0.3
DOMINANT_TIMES_EVEN = 1.5
"""A fold or group dominates if it has over 30% of the test rows, and over 1.5 times an even share."""


class CorrectedT:
    """The spread of J fold values, with s²/J widened to (1/J + test rows / training rows) × s².

    The formula counts every fold alike. A fold that holds most rows sets the pooled figure, so it cannot deviate from
    it, and the spread comes out far too small. Where one dominates, each is therefore weighted by its rows, and the
    degrees of freedom fall.
    """

    def __init__(self, problem: Problem, folds: Folds) -> None:
        self._folds, self._tested = folds, folds.tested
        self._unit: Unit = "row" if problem.groups is None else "group"
        self._unit_of_row = np.arange(problem.n_rows) if problem.groups is None else problem.groups
        self._units = Units(folds, self._unit, self._unit_of_row)
        self._sizes, training_sizes = fold_sizes(folds)
        self._variance_factor = float(1 + self._sizes.size * self._sizes.mean() / training_sizes.mean())
        self._first_rows = np.concatenate(
            [np.unique(fold_of, return_index=True)[1][-folds.n_folds :] for fold_of in folds.fold_of]
        )

    def estimate(self, pooled: Pooled) -> Estimate:
        if self._sizes.size == 1:
            terms, test = self._units.terms(pooled), f"paired t-test over the test {self._unit}s"
            terms, degrees = _weigh(terms, terms.weights[None])
        else:
            shares = self._sizes / self._sizes.sum(axis=1, keepdims=True)
            (terms, degrees), test = _weigh(self._fold_terms(pooled, shares), shares), "corrected resampled t-test"
            if self._folds.n_folds == 1:
                degrees = self._folds.n_repeats - 1
            largest = max(float(np.abs(pooled.influences).max()) / len(self._units), abs(pooled.value))
            if terms.standard_error <= ROUNDING_NOISE * largest:
                # Folds that agree exactly are luck, not certainty: take the spread that their rows imply.
                terms = self._terms_within_folds(pooled)
        return estimate_from(pooled.value, terms, min(degrees, pooled.effective_rows - 1), len(self._units), test)

    def _fold_terms(self, pooled: Pooled, shares: Floats) -> Terms:
        """Evenly weighted, with the pooled figure as their mean. For even folds, the folds' own accuracies."""
        n_repeats, n_folds = shares.shape
        deviations = [
            offset + np.bincount(fold_of[tested], influences[tested], n_folds) * (n_folds / np.count_nonzero(tested))
            for fold_of, tested, offset, influences in zip(
                self._folds.fold_of, self._tested, pooled.by_repeat - pooled.value, pooled.influences, strict=True
            )
        ]
        repeats, even = np.repeat(np.arange(n_repeats), n_folds), np.full(shares.size, 1 / shares.size)
        return Terms("fold", self._first_rows, repeats, even, np.concatenate(deviations), self._variance_factor)

    def _terms_within_folds(self, pooled: Pooled) -> Terms:
        """The rows or groups of every repeat, in place of the folds."""
        parts = []
        for fold_of, score, influences in zip(self._folds.fold_of, pooled.by_repeat, pooled.influences, strict=True):
            units = Units(Folds(fold_of[None]), self._unit, self._unit_of_row)
            terms = units.terms(Pooled(score[None], influences[None], pooled.effective_rows))
            parts.append(_weigh(terms, terms.weights[None])[0])
        n_repeats, count = len(parts), len(parts[0].weights)
        # The spread within a repeat has count − 1 degrees of freedom, where the formula would take all repeats' − 1.
        within = (n_repeats * count - 1) / (n_repeats * max(count - 1, 1))
        return Terms(
            self._unit,
            np.concatenate([part.first_rows for part in parts]),
            np.repeat(np.arange(n_repeats), [len(part.weights) for part in parts]),
            np.concatenate([part.weights for part in parts]) / n_repeats,
            np.concatenate([part.deviations for part in parts]),
            self._variance_factor * within,
        )


def _weigh(terms: Terms, shares: Floats) -> tuple[Terms, float]:
    """The terms with even weights, or with their shares of the rows if one dominates; and the degrees of freedom.

    `shares` has a row for each repeat.
    """
    count = shares.shape[1]
    dominated = shares.max() > max(DOMINANT_SHARE, DOMINANT_TIMES_EVEN / count)
    weights = shares.ravel() / len(shares) if dominated else np.full(shares.size, 1 / shares.size)
    weighted = replace(terms, weights=weights, deviations=terms.deviations * (terms.weights / weights))
    return weighted, min(map(effective_degrees, shares)) if dominated else count - 1
