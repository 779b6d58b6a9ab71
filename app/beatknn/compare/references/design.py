"""The matrix that reference methods see: imputed, standardised and one-hot, fitted on training rows."""

from dataclasses import dataclass

import numpy as np

from beatknn.problem import Floats, Ints, Problem

MAX_LEVELS = 32
"""A nominal feature's most frequent values get a column each; the others share one."""

_FARTHEST = 1e6
"""In standard deviations. Trees work in float32, which a wild test value would overflow."""


@dataclass(frozen=True, eq=False)
class Design:
    numeric: Floats
    codes: Ints
    """(rows, nominal features), each below its `levels`."""
    levels: Ints

    def __len__(self) -> int:
        return len(self.numeric)

    @property
    def width(self) -> int:
        return int(self.numeric.shape[1] + self.levels.sum())

    def matrix(self) -> Floats:
        one_hot = np.zeros((len(self), self.levels.sum()))
        np.put_along_axis(one_hot, self.codes + np.cumsum(self.levels) - self.levels, 1.0, axis=1)
        return np.hstack([self.numeric, one_hot])


def design_width(problem: Problem) -> int:
    """An upper bound on `Design.width`."""
    levels = np.minimum(problem.X[:, problem.nominal].max(axis=0) + 1, MAX_LEVELS) + 1
    return int(np.count_nonzero(~problem.nominal) + levels.sum())


def designs(train: Problem, test_X: Floats) -> tuple[Design, Design]:
    """The training and the test rows. Features that are constant in training are left out."""
    X, n = np.vstack([train.X, test_X]), train.n_rows
    varies = np.fmax.reduce(train.X, axis=0) > np.fmin.reduce(train.X, axis=0)
    numeric = X[:, varies & ~train.nominal]
    if np.isnan(numeric).any():
        numeric = np.where(np.isnan(numeric), np.nanmedian(numeric[:n], axis=0), numeric)
    centre, spread = centre_and_spread(numeric[:n])
    numeric = np.clip((numeric - centre) / spread, -_FARTHEST, _FARTHEST)
    codes = X[:, varies & train.nominal].astype(np.int64)
    levels = np.zeros(codes.shape[1], dtype=np.int64)
    for feature, column in enumerate(codes.T):
        codes[:, feature], levels[feature] = _by_frequency(column, n)
    return Design(numeric[:n], codes[:n], levels), Design(numeric[n:], codes[n:], levels)


def centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Means and standard deviations down the first axis, safe from overflow in the squares."""
    size = np.maximum(np.abs(values).max(axis=0), np.finfo(np.float64).tiny)
    return (values / size).mean(axis=0) * size, (values / size).std(axis=0) * size


def _by_frequency(column: Ints, n_train: int) -> tuple[Ints, int]:
    """Recode by frequency in training, then by first appearance, so that spelling has no effect."""
    seen, first, counts = np.unique(column[:n_train], return_index=True, return_counts=True)
    kept = seen[np.lexsort((first, -counts))[:MAX_LEVELS]]
    recoded = np.full(column.max() + 1, len(kept))
    recoded[kept] = np.arange(len(kept))
    return recoded[column], len(kept) + 1
