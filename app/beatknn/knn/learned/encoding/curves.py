"""Sets of piecewise-linear curves, each a function of one feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beatknn.knn.learned import kernels
from beatknn.knn.learned.encoding.coding import Coding, Located
from beatknn.knn.learned.kernels import Array
from beatknn.problem import Floats, Ints


@dataclass(frozen=True, eq=False)
class Curves:
    features: Ints
    """(curves,)"""
    sizes: Ints
    """(curves,) How many slots each curve's feature has."""
    values: Floats
    """Each curve's value at each of its feature's slots, curve after curve."""

    @classmethod
    def of(cls, features: Ints | int, table: Floats) -> "Curves":
        """From a table (curves, slots) of features with equally many slots."""
        n_curves, size = table.shape
        return cls(np.zeros(n_curves, np.int64) + features, np.full(n_curves, size), table.ravel())

    @classmethod
    def through_knots(cls, features: Ints, table: Floats) -> "Curves":
        """From a table (curves, knots) of numeric features. A missing number gets 0."""
        return cls.of(features, np.c_[table, np.zeros(len(table))])

    @classmethod
    def join(cls, parts: Sequence["Curves"]) -> "Curves":
        parts = [cls.of(0, np.zeros((0, 1))), *parts]
        return cls(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.features)

    @property
    def owners(self) -> Ints:
        """The curve of each of `values`."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def slots(self, coding: Coding) -> Ints:
        """The slot of each of `values`."""
        return np.asarray(np.arange(len(self.values)) - self._offsets(coding)[self.owners])

    def at(self, coding: Coding, located: Located) -> Array:
        """(rows, curves)"""
        out = np.empty((len(located.slots), len(self)), located.fractions.dtype)
        values = np.append(self.values, 0).astype(out.dtype)
        kernels.interpolate(located.slots, located.fractions, self.features, self._offsets(coding), values, out)
        return out

    def times(self, factors: Floats) -> "Curves":
        return Curves(self.features, self.sizes, self.values * np.repeat(factors, self.sizes))

    def select(self, kept: Array) -> "Curves":
        """The curves where `kept` is true."""
        return Curves(self.features[kept], self.sizes[kept], self.values[np.repeat(kept, self.sizes)])

    def variances(self, coding: Coding, shares: Floats) -> Floats:
        """Over the rows that gave `Coding.shares`, taking each row to lie at a knot."""
        owners, mass = self.owners, shares[self.slots(coding)]
        means = np.bincount(owners, mass * self.values, len(self))
        return np.asarray(np.bincount(owners, mass * (self.values - means[owners]) ** 2, len(self)), np.float64)

    def _offsets(self, coding: Coding) -> Ints:
        return np.asarray(np.cumsum(self.sizes) - self.sizes - coding.starts[self.features])


def missing_flags(coding: Coding, shares: Floats) -> Curves:
    """For each numeric feature with gaps, a curve that is 1 where it is missing and 0 elsewhere."""
    features = np.flatnonzero(shares[coding.starts[1 : coding.n_numeric + 1] - 1] > 0)
    return Curves.of(features, np.tile(np.r_[np.zeros(coding.knots.shape[1]), 1.0], (len(features), 1)))
