"""Places each value of a table among the training values, so that every curve becomes a table lookup.

Each feature has a run of *slots*. A numeric feature has one slot a knot (a quantile of the training values), and a
value lies a fraction of the way from one knot to the next. A nominal feature has one slot a level. The last slot of
each feature stands for a missing number or an unknown level. Numeric features come first.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beatknn.knn.learned.kernels import Array
from beatknn.problem import Bools, Floats, Ints

MOST_KNOTS = 33
MOST_CURVED_FEATURES = 256
"""With more numeric features than this, each has two knots, and so its curves are straight lines."""
MOST_LEVELS = 10_000
"""Rarer levels are treated as unknown."""
_FITTED_CELLS = 4_000_000
_CELLS_AT_ONCE = 1_000_000


class Located(NamedTuple):
    """Rows as slots (rows, features), and the fraction of the way to the next slot."""

    slots: Array
    fractions: Array

    def take(self, rows: Ints | slice) -> "Located":
        return Located(self.slots[rows], self.fractions[rows])


@dataclass(frozen=True, eq=False)
class Coding:
    columns: Ints
    """Each feature's column in the table."""
    unit_length: bool
    """Whether each row's numbers are first divided by their Euclidean length."""
    units: Floats
    """A power of two for each numeric feature. Knots are in these units, so that no difference overflows."""
    knots: Floats
    """(numeric features, knots) Ascending. A feature with fewer knots repeats its last."""
    means: Floats
    deviations: Floats
    ranks: Floats
    """(numeric features, knots) The share of the training values below each knot, counting ties as half."""
    levels: Floats
    """The code of each nominal slot, most frequent first, and NaN for each feature's last slot."""
    starts: Ints
    """(features + 1,) Each feature's first slot."""

    @classmethod
    def fit(cls, X: Floats, nominal: Bools, unit_length: bool = False, most_levels: int = MOST_LEVELS) -> "Coding":
        """X is shuffled, so its first rows suffice for the knots.

        Levels of equal frequency keep the order of their first rows, so their codes play no part.
        """
        numbers = X[: max(_FITTED_CELLS // X.shape[1], 1), ~nominal]
        if unit_length:
            numbers = to_unit_length(numbers)
        units = power_of_two(np.fmax.reduce(np.abs(numbers), axis=0, initial=0.0))
        numbers /= units
        numbers[:, np.isnan(numbers).all(axis=0)] = 0.0
        if numbers.shape[1] > MOST_CURVED_FEATURES:
            knots = np.c_[np.nanmin(numbers, axis=0), np.nanmax(numbers, axis=0)]
            ranks = np.tile([0.0, 1.0], (len(knots), 1))
        else:
            knots, ranks = np.empty((2, numbers.shape[1], MOST_KNOTS))
            for feature, column in enumerate(numbers.T):
                knots[feature], ranks[feature] = _knots(column[~np.isnan(column)])
        levels = [np.r_[_frequent_levels(X[:, column])[:most_levels], np.nan] for column in np.flatnonzero(nominal)]
        sizes = [knots.shape[1] + 1] * len(knots) + [len(each) for each in levels]
        return cls(
            columns=np.argsort(nominal, kind="stable"),
            unit_length=unit_length,
            units=units,
            knots=knots,
            means=np.nanmean(numbers, axis=0),
            deviations=np.where(knots[:, -1] > knots[:, 0], np.nanstd(numbers, axis=0), 0.0),
            ranks=ranks,
            levels=np.concatenate([np.zeros(0), *levels]),
            starts=np.cumsum([0, *sizes]),
        )

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @property
    def n_numeric(self) -> int:
        return len(self.knots)

    @property
    def n_slots(self) -> int:
        return int(self.starts[-1])

    @property
    def curved(self) -> bool:
        return bool(self.knots.shape[1] > 2)

    @cached_property
    def n_knots(self) -> Ints:
        return np.asarray(1 + (np.diff(self.knots, axis=1) > 0).sum(axis=1))

    @cached_property
    def z_scores(self) -> Floats:
        """(numeric features, knots)"""
        return (self.knots - self.means[:, None]) / np.where(self.deviations > 0, self.deviations, np.inf)[:, None]

    @cached_property
    def rank_scores(self) -> Floats:
        """The ranks, centred, and scaled so that those of a continuous feature have variance 1."""
        return np.asarray((self.ranks - 0.5) * np.sqrt(12) * (self.deviations > 0)[:, None])

    def slots_of(self, feature: int) -> slice:
        return slice(int(self.starts[feature]), int(self.starts[feature + 1]))

    def levels_of(self, feature: int) -> Floats:
        first = self.starts[self.n_numeric]
        return self.levels[self.starts[feature] - first : self.starts[feature + 1] - first - 1]

    def locate(self, X: Floats) -> Located:
        located = Located(np.empty(X.shape, np.int32), np.zeros(X.shape, np.float32))
        for rows in self._blocks(len(X)):
            self._locate_numbers(X[rows, self.columns[: self.n_numeric]], located.take(rows))
        for feature in range(self.n_numeric, self.n_features):
            levels, codes = self.levels_of(feature), X[:, self.columns[feature]]
            order = np.argsort(levels)
            found = order[np.searchsorted(levels, codes, sorter=order).clip(max=len(levels) - 1)]
            located.slots[:, feature] = self.starts[feature] + np.where(levels[found] == codes, found, len(levels))
        return located

    def shares(self, located: Located) -> Floats:
        """(slots,) The share of the rows at each slot. A row between two knots counts for both."""
        counts = np.zeros(self.n_slots)
        for slots, fractions in map(located.take, self._blocks(len(located.slots))):
            upper = np.bincount(slots.ravel(), fractions.ravel().clip(0, 1), self.n_slots)
            counts += np.bincount(slots.ravel(), minlength=self.n_slots) - upper + np.roll(upper, 1)
        return np.asarray(counts.clip(min=0) / len(located.slots))

    def _blocks(self, n_rows: int) -> list[slice]:
        step = max(_CELLS_AT_ONCE // self.n_features, 1)
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def _locate_numbers(self, numbers: Floats, out: Located) -> None:
        """Beyond the outer knots a curve goes on straight for one more interval, and is then flat."""
        with np.errstate(over="ignore"):
            numbers = (to_unit_length(numbers) if self.unit_length else numbers) / self.units
            below = np.zeros(numbers.shape, np.int64)
            for feature in np.flatnonzero(self.n_knots > 2):
                inner = self.knots[feature, 1 : self.n_knots[feature] - 1]
                below[:, feature] = np.searchsorted(inner, numbers[:, feature], "right")
            features = np.arange(self.n_numeric)
            widths = np.diff(self.knots, axis=1)[features, below]
            fractions = ((numbers - self.knots[features, below]) / np.where(widths > 0, widths, 1)).clip(-1, 2)
        missing = np.isnan(numbers)
        out.slots[:, features] = self.starts[features] + np.where(missing, self.knots.shape[1], below)
        out.fractions[:, features] = np.where(missing | (widths == 0), 0, fractions)


def power_of_two(sizes: Floats) -> Floats:
    """Close to each size. Dividing by it changes no digit."""
    return np.asarray(np.ldexp(0.5, np.frexp(sizes)[1]))


def to_unit_length(numbers: Floats) -> Floats:
    """Missing values stay missing, and a row of zeros stays zero."""
    scaled = numbers / power_of_two(np.fmax.reduce(np.abs(numbers), axis=1, initial=0.0))[:, None]
    lengths = np.sqrt(np.nansum(np.square(scaled, order="C"), axis=1))
    return np.asarray(scaled / np.where(lengths > 0, lengths, 1)[:, None])


def _knots(column: Floats) -> tuple[Floats, Floats]:
    """A feature's knots and their ranks. A very frequent value, such as 0, uses up only one knot."""
    values, counts = np.unique(column, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(column)
    chosen = np.arange(len(values))
    if len(values) > MOST_KNOTS:
        mass = np.cumsum(np.minimum(counts, len(column) / MOST_KNOTS))
        chosen = np.unique(np.searchsorted(mass, np.linspace(mass[0], mass[-1], MOST_KNOTS)))
    chosen = chosen[np.minimum(np.arange(MOST_KNOTS), len(chosen) - 1)]
    return values[chosen], ranks[chosen]


def _frequent_levels(codes: Floats) -> Floats:
    levels, first, counts = np.unique(codes, return_index=True, return_counts=True)
    return np.asarray(levels[np.lexsort((first, -counts))])
