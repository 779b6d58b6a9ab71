"""The training rows and their target, as the learner sees them.

Each feature has a run of *slots*. A numeric feature has one slot a knot (a quantile of the training values), and a
value lies a fraction of the way from one knot to the next. A nominal feature has one slot a level. The last slot of
each feature stands for a missing number or an unknown level. Numeric features come first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beatknn.jit import for_kernels
from beatknn.knn import search
from beatknn.knn.folds import left_out_together
from beatknn.knn.learned import kernels
from beatknn.knn.learned.derived import Derived
from beatknn.knn.learned.kernels import Array
from beatknn.knn.order import by_frequency, first_seen
from beatknn.problem import Bools, Floats, Ints, Problem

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


class _Lookup(NamedTuple):
    """A `Coding` as `kernels.locate` takes it."""

    starts: Ints
    units: Floats
    knots: Floats
    n_knots: Ints
    levels: Floats
    """Sorted within each feature."""
    level_slots: Ints


@dataclass(frozen=True, eq=False)
class Coding:
    columns: Ints
    """Each feature's column in the table, which the derived features extend."""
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
    derived: Derived = field(default_factory=Derived)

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
    def n_table_columns(self) -> int:
        return self.n_features - len(self.derived)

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
        X = self.derived.extend(X)
        located = Located(np.empty(X.shape, np.int32), np.zeros(X.shape, np.float32))
        for rows in self._blocks(len(X)):
            cells = X[rows].take(self.columns, axis=1)
            if self.unit_length:
                cells[:, : self.n_numeric] = to_unit_length(cells[:, : self.n_numeric])
            kernels.locate(self._lookup, for_kernels(cells), *located.take(rows))
        return located

    @cached_property
    def _lookup(self) -> _Lookup:
        first = self.starts[self.n_numeric]
        owners = np.repeat(np.arange(self.n_numeric, self.n_features), np.diff(self.starts[self.n_numeric :]))
        order = np.lexsort((self.levels, owners))
        units, knots, starts = for_kernels(self.units), for_kernels(self.knots), for_kernels(self.starts, np.int64)
        return _Lookup(starts, units, knots, self.n_knots, self.levels[order], first + order)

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
    return by_frequency(codes[~np.isnan(codes)])


# Sets of piecewise-linear curves, each a function of one feature.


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
        return cls.of(features, np.concatenate([table, np.zeros((len(table), 1))], axis=1))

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
        values = np.zeros(len(self.values) + 1, out.dtype)
        values[:-1] = self.values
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
        return np.asarray(self.sizes.cumsum() - self.sizes - coding.starts[self.features])


def missing_flags(coding: Coding, shares: Floats) -> Curves:
    """For each numeric feature with gaps, a curve that is 1 where it is missing and 0 elsewhere."""
    features = np.flatnonzero(shares[coding.starts[1 : coding.n_numeric + 1] - 1] > 0)
    return Curves.of(features, np.tile(np.r_[np.zeros(coding.knots.shape[1]), 1.0], (len(features), 1)))


# The training rows as the learner sees them, and which of them may be used to validate each other.

_PARTS = 8
_PARTS_OF_ROWS = 5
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

    @cached_property
    def part_of(self) -> Ints:
        """As `parts`, for a fit that cannot leave out each row alone."""
        return np.arange(self.n_rows) % _PARTS_OF_ROWS if self.parts is None else self.parts

    @cached_property
    def n_parts(self) -> int:
        return int(self.part_of.max()) + 1

    def validators(self, part: int) -> Bools:
        """The rows that may predict those of a part: earlier rows, and none of the same group."""
        allowed = self.part_of != part if self.times is None else self.part_of < part
        if self.groups is not None:
            allowed &= ~np.isin(self.groups, self.groups[self.part_of == part])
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
            return search.PointIndex(references[among], k, p, others).nearest(queries[of], own).indices

        if self.times is None or self.parts is None:
            return nearest(slice(None), slice(None))
        found = np.full((len(rows), k), -1, np.int32)
        for part in np.unique(self.parts[rows]):
            earlier = np.flatnonzero(self.parts[: len(references)] < part)
            if len(earlier):
                own = np.flatnonzero(self.parts[rows] == part)
                found[own] = np.append(earlier, -1)[nearest(earlier, own)]
        return found


# The target as the learner sees it: only the classes that occur, or numbers with mean 0 and variance 1.


@dataclass(frozen=True, eq=False)
class TargetCoding:
    n_classes: int
    """Of the whole problem, with those that the training rows lack."""
    classes: Ints
    """The codes that occur, in the order of their first rows, so that their names play no part."""
    absent_chance: float
    """The probability of each class that does not occur. Together they count as half a row."""
    unit: float
    mean: float
    deviation: float
    lowest: float = -np.inf
    highest: float = np.inf
    """No number is predicted beyond these two."""

    @classmethod
    def fit(cls, ranked: Problem) -> "TargetCoding":
        if ranked.n_classes:
            codes, first = np.unique(ranked.labels, return_index=True)
            absent_chance = 0.5 / (ranked.n_rows + 1) / max(ranked.n_classes - len(codes), 1)
            return cls(ranked.n_classes, codes[np.argsort(first)], absent_chance, 1.0, 0.0, 1.0)
        unit = float(power_of_two(np.abs(ranked.y).max()))
        y = ranked.y / unit
        mean, deviation = (float(y.mean()), float(y.std())) if np.ptp(y) else (float(y[0]), 0.0)
        return cls(0, np.zeros(0, np.int64), 0.0, unit, mean, deviation)

    def encode(self, y: Floats) -> Floats:
        if not self.n_classes:
            return (y / self.unit - self.mean) / (self.deviation or 1.0)
        positions = np.zeros(self.n_classes)
        positions[self.classes] = np.arange(len(self.classes))
        return positions[y.astype(np.int64)]

    def decode(self, predictions: Floats) -> Floats:
        """(rows, all classes) probabilities, or (rows, 1) numbers in the target's own unit."""
        if not self.n_classes:
            largest = np.finfo(np.float64).max / max(self.unit, 1.0)
            return np.asarray((self.mean + self.deviation * predictions).clip(-largest, largest) * self.unit)
        chances = np.full((len(predictions), self.n_classes), self.absent_chance)
        chances[:, self.classes] = predictions * (1 - self.absent_chance * (self.n_classes - len(self.classes)))
        return chances

    def decode_differences(self, differences: Floats) -> Floats:
        """As `decode`, for amounts that are added to a prediction."""
        if not self.n_classes:
            return differences * self.deviation * self.unit
        spread = np.zeros((len(differences), self.n_classes))
        spread[:, self.classes] = differences
        return spread


# Whether a table's rows are best treated as vectors: on one common scale, and perhaps at unit length.

FEWEST_FEATURES = 16
_MOST_ROWS, _MOST_QUERIES, _MOST_CELLS = 4000, 1000, 4_000_000
_K = 15


class VectorForm(NamedTuple):
    common_scale: bool = False
    unit_length: bool = False


def choose_form(ranked: Problem) -> VectorForm:
    """Compares a quick vote on z-scores, on the raw numbers and on unit-length rows, by leave-one-out.

    Unit length throws the length away, so it must beat both others by a standard error.
    """
    if ranked.nominal.any() or ranked.n_features < FEWEST_FEATURES or ranked.n_rows <= _K:
        return VectorForm()
    first = ranked.take(np.arange(min(ranked.n_rows, _MOST_ROWS, max(_MOST_CELLS // ranked.n_features, 100))))
    if np.isnan(first.X).any():
        return VectorForm()
    raw = first.X / power_of_two(np.abs(first.X).max())
    deviations = raw.std(axis=0)
    standard = (raw - raw.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
    on_standard, on_raw, on_unit = (_losses(first, points) for points in (standard, raw, to_unit_length(raw)))
    if _clearly_lower(on_unit, on_standard) and _clearly_lower(on_unit, on_raw):
        return VectorForm(common_scale=True, unit_length=True)
    return VectorForm(common_scale=_clearly_lower(on_raw, on_standard))


def _losses(problem: Problem, points: Floats) -> Floats:
    """Each query's squared error or Brier score, with weights that fall with the neighbour's rank."""
    units, queries = left_out_together(problem), slice(_MOST_QUERIES)
    found = search.nearest(
        points,
        points[queries],
        _K,
        reference_groups=units,
        query_groups=units[queries],
        earlier_only=problem.times is not None,
    ).indices
    weights = (found >= 0) * np.arange(_K, 0.0, -1)
    weights /= weights.sum(axis=1, keepdims=True).clip(min=1)
    theirs, own = problem.y[found], problem.y[queries]
    if not problem.n_classes:
        return np.asarray(((weights * theirs).sum(axis=1) - own) ** 2)
    squares = np.einsum("ia,iab,ib->i", weights, theirs[:, :, None] == theirs[:, None], weights)
    return np.asarray(1 + squares - 2 * (weights * (theirs == own[:, None])).sum(axis=1))


def _clearly_lower(losses: Floats, others: Floats) -> bool:
    gains = others - losses
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))
