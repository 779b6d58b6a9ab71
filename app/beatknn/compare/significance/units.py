"""Gathers the tested rows into the units that a test takes as independent: rows, groups or blocks of time."""

import numpy as np

from beatknn.compare.pooled import Pooled
from beatknn.compare.significance.estimate import Terms, Unit
from beatknn.problem import Floats, Folds, Ints


class Units:
    """A row that is tested in several repeats is still one row: its influences are averaged."""

    def __init__(self, folds: Folds, unit: Unit, unit_of_row: Ints) -> None:
        tested = folds.tested
        self.unit, self._rows = unit, np.flatnonzero(tested.any(axis=0))
        _, first, self._unit_of = np.unique(unit_of_row[self._rows], return_index=True, return_inverse=True)
        self.first_rows = self._rows[first]
        # What one prediction counts for in the mean of the repeats' scores.
        self._row_weights = 1 / (tested.sum(axis=1) * folds.n_repeats)
        self.weights = self._sums(tested.astype(np.float64))

    def __len__(self) -> int:
        return len(self.weights)

    def _sums(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._unit_of, (self._row_weights @ values)[self._rows]), np.float64)

    def terms(self, pooled: Pooled, variance_factor: float = 1.0) -> Terms:
        deviations = self._sums(pooled.influences) / self.weights
        return Terms(self.unit, self.first_rows, None, self.weights, deviations, variance_factor)


def effective_degrees(weights: Floats) -> float:
    """Bell and McCaffrey's degrees of freedom for a mean over units of these sizes: n − 1 if even, else fewer."""
    if np.allclose(weights, weights[0], rtol=1e-9, atol=0):
        return len(weights) - 1
    parts = weights**2 / (1 - weights)
    return float(1 / (np.sum(weights**2) + parts.sum() ** 2 - np.sum(parts**2)))


def fold_sizes(folds: Folds) -> tuple[Ints, Ints]:
    """The numbers of test rows and of training rows, each of shape (repeats, folds)."""
    n_folds, n_rows = folds.n_folds, folds.fold_of.shape[1]
    tested = np.array([np.bincount(fold_of[fold_of >= 0], minlength=n_folds) for fold_of in folds.fold_of])
    left_out = tested[:, ::-1].cumsum(axis=1)[:, ::-1] if folds.forward else tested
    return tested, n_rows - left_out
