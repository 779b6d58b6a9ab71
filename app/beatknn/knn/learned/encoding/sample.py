"""The training rows as the learner sees them, and which of them may be used to validate each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from beatknn.knn import search
from beatknn.knn.learned.encoding.coding import Coding, Located
from beatknn.knn.learned.kernels import Array
from beatknn.knn.order import first_seen
from beatknn.problem import Bools, Floats, Ints

_PARTS = 8
_DESIGN_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows are in rank order, which is shuffled, so the first rows are a random sample of them all."""

    coding: Coding
    located: Located
    y: Floats
    """Class codes that all occur, or the target with mean 0 and variance 1."""
    n_classes: int
    groups: Ints | None
    times: Ints | None

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @cached_property
    def labels(self) -> Ints:
        return self.y.astype(np.int64)

    @cached_property
    def shares(self) -> Floats:
        return self.coding.shares(self.located)

    @cached_property
    def prior(self) -> Floats:
        """The class shares, or the mean target."""
        return np.bincount(self.labels, minlength=self.n_classes) / self.n_rows if self.n_classes else np.zeros(1)

    @cached_property
    def design_effect(self) -> float:
        """How many rows tell as much as one independent row would. Above 1 where a group's rows repeat each other.

        It is the variance of a sum of feature × target over whole groups, divided by that over single rows.
        """
        if self.groups is None:
            return 1.0
        rows = slice(max(_DESIGN_CELLS // self.coding.n_features, 1000))
        positions = self.located.slots[rows] + self.located.fractions[rows].astype(np.float64)
        positions = (positions - positions.mean(axis=0)) / positions.std(axis=0).clip(min=1e-9)
        target = self.labels[rows] == self.prior.argmax() if self.n_classes else self.y[rows]
        products = positions * (target - target.mean())[:, None]
        products -= products.mean(axis=0)
        groups = first_seen(self.groups[rows])
        sums = np.zeros((groups.max() + 1, products.shape[1]))
        np.add.at(sums, groups, products)
        return max(float(np.square(sums).sum() / (np.square(products).sum() or 1.0)), 1.0)

    @cached_property
    def parts(self) -> Ints | None:
        """Blocks of time in order, or sets of whole groups. None if each row can be left out alone."""
        if self.times is not None:
            edges = np.sort(self.times)[np.arange(1, _PARTS) * self.n_rows // _PARTS]
            edges = np.r_[edges, self.times.max()] if edges[-1] == self.times.min() else edges
            return np.unique(np.searchsorted(edges, self.times, "right"), return_inverse=True)[1]
        return None if self.groups is None else first_seen(self.groups) % _PARTS

    def validators(self, part: int) -> Bools:
        """The rows that may predict those of a part: earlier rows, and none of the same group."""
        assert self.parts is not None
        allowed = self.parts != part if self.times is None else self.parts < part
        if self.groups is not None:
            allowed &= ~np.isin(self.groups, self.groups[self.parts == part])
        return np.asarray(allowed)

    def predictable(self, n_first: int) -> Ints:
        """Those of the first rows that some other row may predict."""
        if self.parts is None:
            return np.arange(n_first if self.n_rows > 1 else 0)
        return np.flatnonzero((self.parts[:n_first] > 0) | (self.times is None and self.parts.any()))

    def neighbours(self, references: Array, queries: Array, rows: Ints, k: int, p: float) -> Array:
        """For `rows`, whose coordinates are `queries`, the nearest of the first rows, which are `references`.

        A row's own group is left out, and with times every block but earlier ones. Short lists end in -1.
        """
        units = (np.arange(self.n_rows) if self.groups is None else self.groups).astype(np.int64)

        def nearest(among: Ints | slice, of: Ints | slice) -> Array:
            others, own = units[: len(references)][among], units[rows[of]]
            return search.nearest(references[among], queries[of], k, p, reference_groups=others, query_groups=own)[0]

        if self.times is None or self.parts is None:
            return nearest(slice(None), slice(None))
        found = np.full((len(rows), k), -1, np.int32)
        for part in np.unique(self.parts[rows]):
            earlier = np.flatnonzero(self.parts[: len(references)] < part)
            if len(earlier):
                own = np.flatnonzero(self.parts[rows] == part)
                found[own] = np.append(earlier, -1)[nearest(earlier, own)]
        return found
