"""The arrays that every numerical package takes and returns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

Task = Literal["classification", "regression"]
Verdict = Literal["better", "worse", "equivalent", "inconclusive"]

NEVER_TESTED = -1
MAX_FOLDS = 500
MAX_REPEATS = 100
MAX_CONFIDENCES = 25_000_000
"""Rows × repeats × classes. Past it, predictions come without confidences."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A supervised table as numbers, in the file's row order."""

    X: Floats
    """(rows, features). NaN is a missing number. A nominal column holds codes from 0, never NaN."""
    nominal: Bools
    """(features,)"""
    y: Floats
    """(rows,) Class codes from 0, or the regression target."""
    n_classes: int
    """0 for regression."""
    groups: Ints | None = None
    """(rows,) Codes of rows that must stay together, also while tuning."""
    times: Ints | None = None
    """(rows,) The rank of each row's time, equal for equal times. Tuning then predicts a row from earlier ones."""
    positive: int | None = None
    """The code of the class that the user wants found, if they named one; see `positive_class`."""

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.X.shape[1])

    @property
    def task(self) -> Task:
        return "classification" if self.n_classes else "regression"

    @property
    def labels(self) -> Ints:
        return self.y.astype(np.int64)

    @property
    def positive_class(self) -> int | None:
        """The class that average precision is about: the named one, or the rarer of two (the second, if even)."""
        if self.positive is not None or self.n_classes != 2:
            return self.positive
        return int(2 * np.count_nonzero(self.y) <= self.n_rows)

    def take(self, rows: Ints | Bools) -> "Problem":
        groups = None if self.groups is None else self.groups[rows]
        times = None if self.times is None else self.times[rows]
        return Problem(self.X[rows], self.nominal, self.y[rows], self.n_classes, groups, times, self.positive_class)


@dataclass(frozen=True, eq=False)
class Folds:
    """The fold in which each row is tested, in each repeat."""

    fold_of: Ints
    """(repeats, rows). A single train/test split has fold 0, and NEVER_TESTED on its training rows."""
    forward: bool = False
    """Whether the folds are blocks of time, each trained on those before it. The first block is NEVER_TESTED."""

    @property
    def n_repeats(self) -> int:
        return int(self.fold_of.shape[0])

    @property
    def n_folds(self) -> int:
        return int(self.fold_of.max()) + 1

    @property
    def tested(self) -> Bools:
        return np.asarray(self.fold_of != NEVER_TESTED)

    def splits(self) -> list[tuple[int, int]]:
        """Every (repeat, fold), in the order that all per-fold lists follow."""
        n_folds = self.n_folds
        return [(repeat, fold) for repeat in range(self.n_repeats) for fold in range(n_folds)]

    def test_mask(self, repeat: int, fold: int) -> Bools:
        return np.asarray(self.fold_of[repeat] == fold)

    def train_mask(self, repeat: int, fold: int) -> Bools:
        fold_of = self.fold_of[repeat]
        return np.asarray(fold_of < fold if self.forward else fold_of != fold)


@dataclass(frozen=True, eq=False)
class Predictions:
    """A method's out-of-fold predictions."""

    values: Floats
    """(repeats, rows) Class codes or numbers; NaN where a row is never tested."""
    confidences: Floats | None = None
    """(repeats, rows, classes), if the method gives any."""
