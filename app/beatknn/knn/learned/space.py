"""The space in which neighbours are found: curves of single features, the additive scores, and a linear map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.knn.learned import kernels
from beatknn.knn.learned.additive import (
    Additive,
    AdditiveFit,
    Rows,
    centred_effects,
    effect_variances,
    main_directions,
    relevance_of,
)
from beatknn.knn.learned.encoding import Coding, Curves, Sample, missing_flags
from beatknn.knn.learned.kernels import Array
from beatknn.knn.order import random_stream
from beatknn.problem import Floats, Ints

# The coordinates that a training set offers, before any of them is weighted.

KINDS = NUMBER, LEVEL, MISSING, EFFECT, SUM = range(5)
"""A number's own curve, a nominal level, a flag for a gap, a feature's additive effect, and the sum of all effects."""

MOST_CELLS = 40_000_000
"""Rows × coordinates. Levels and effects get fewer coordinates to stay near it."""
MOST_LEVEL_COORDINATES = 16


class CoordinateTable(NamedTuple):
    """The training rows, as the kernels take them: their bent features as `Located`, and then their fixed values."""

    slots: Array
    fractions: Array
    query_values: Array
    reference_values: Array


class Layout:
    """The first `n_bent` coordinates are numeric features, which learning may bend. The rest it only weights."""

    def __init__(self, sample: Sample, additive: Additive, trend: AdditiveFit) -> None:
        coding, shifts = sample.coding, trend.shifts
        self.sample, self.references = sample, trend.model.rows(sample.located)
        self.held_out = held_out = trend.model.rows_from(sample.located.take(slice(len(trend.scores))), trend.scores)
        self.relevance = _with_sources(coding, relevance_of(sample, additive))
        self.n_bent = coding.n_numeric if coding.curved else 0

        straight = np.arange(self.n_bent, coding.n_numeric)
        room = MOST_CELLS // sample.n_rows - coding.n_numeric
        effects, directions = _effect_curves(sample, additive, room // 2)
        parts = {
            NUMBER: Curves.through_knots(straight, coding.z_scores[straight]),
            LEVEL: _level_curves(coding, room // 2 // max(coding.n_features - coding.n_numeric, 1)),
            MISSING: missing_flags(coding, sample.shares),
            EFFECT: effects,
        }
        self.fixed, (n_queries, n_sums) = Curves.join(list(parts.values())), held_out.sums.shape
        self.reference_values = np.hstack(
            [self.fixed.at(coding, sample.located), self.references.sums], dtype=sample.located.fractions.dtype
        )
        self.query_values = self.reference_values[:n_queries].copy()
        """As a query, a row has its held-out effects and sums, since a new row is unknown to the additive model too."""
        self.query_values[:, -n_sums:] = held_out.sums
        if shifts.size:
            for column, (feature, direction) in enumerate(zip(effects.features, directions, strict=True)):
                self.query_values[: len(shifts), column - n_sums - len(effects)] += shifts[:, feature] @ direction
        slots, fractions = (np.ascontiguousarray(each[:, : self.n_bent]) for each in sample.located)
        self.table = CoordinateTable(slots, fractions, self.query_values, self.reference_values)
        self.kinds = np.repeat([NUMBER, *parts, SUM], [self.n_bent, *map(len, parts.values()), n_sums])
        self.features = np.r_[np.arange(self.n_bent), self.fixed.features, np.full(n_sums, coding.n_features)]
        """Each coordinate's feature. The sums count as one more."""

        self.rank_steps = np.diff(coding.rank_scores[: self.n_bent], axis=1)
        self.extra_steps = np.diff(coding.z_scores[: self.n_bent], axis=1) - self.rank_steps
        """How much more a z-score than a rank rises, from one knot to the next."""
        ranks = coding.ranks[: self.n_bent]
        self.above = 1 - (ranks[:, 1:] + ranks[:, :-1]) / 2
        """The share of the rows above each interval between knots."""

    def place_as_references(self, rows: Ints) -> None:
        """For rows that have many equals. Held-out values would set them apart from these, as no new row is."""
        rows = rows[rows < len(self.query_values)]
        self.query_values[rows] = self.reference_values[rows]


def _with_sources(coding: Coding, relevance: Floats) -> Floats:
    """A derived feature shares its relevance equally with its two columns, from which it took much of it."""
    features, shared = np.argsort(coding.columns), relevance.copy()
    derived = features[coding.n_table_columns :]
    shared[derived] /= 3
    np.add.at(shared, features[coding.derived.columns], shared[derived, None])
    return shared


def _level_curves(coding: Coding, most: int) -> Curves:
    """One-hot coordinates. Levels past the last get random unit vectors, which are almost as far from each other."""
    parts = []
    for feature in range(coding.n_numeric, coding.n_features):
        if coding.columns[feature] >= coding.n_table_columns:
            continue  # the columns that it is derived from tell its levels apart
        n_levels = len(coding.levels_of(feature))
        width = min(n_levels, max(most, 1), MOST_LEVEL_COORDINATES)
        table = np.eye(width, n_levels + 1)
        if n_levels == 2:
            table = np.array([[1.0, -1.0, 0.0]]) / np.sqrt(2)
        elif n_levels > width:
            rare = random_stream(0, 20).standard_normal((n_levels - width, width)).T
            table[:, width:-1] = rare / np.linalg.norm(rare, axis=0)
        parts.append(Curves.of(feature, table))
    return Curves.join(parts)


def _effect_curves(sample: Sample, additive: Additive, most: int) -> tuple[Curves, list[Floats]]:
    """The additive curves with variance 1, and the mixture of outputs in each.

    With several classes, a feature gives the two mixtures of their curves that vary most. A feature with two values
    gives none, since its own coordinate says the same.
    """
    coding, parts = sample.coding, []
    firsts, mass = coding.starts[:-1], sample.shares[:, None]
    centred, variances = (
        centred_effects(additive.effects, coding.starts, sample.shares),
        effect_variances(sample, additive),
    )
    n_values: Ints = np.add.reduceat(sample.shares > 0, firsts)
    chosen = np.flatnonzero((n_values > 2) & (variances > 1e-3 * variances.mean()))
    directions: list[Floats] = []
    for feature in chosen[np.argsort(-variances[chosen], kind="stable")]:
        if len(directions) < most:
            slots = coding.slots_of(feature)
            mixtures = main_directions(centred[slots] * np.sqrt(mass[slots]), 2).T / np.sqrt(variances[feature])
            parts.append(Curves.of(feature, mixtures @ centred[slots].T))
            directions += list(mixtures)
    return Curves.join(parts), directions


# The space in which neighbours are found: curves of single features, the additive scores, and a linear map.

Parameters = dict[str, Floats]

_MOST_MAPPED = 128


@dataclass(frozen=True, eq=False)
class LearnedSpace:
    curves: Curves
    mixing: Floats
    """A square matrix that maps the first curves. It may be empty."""
    sum_weights: Floats

    def place(self, coding: Coding, rows: Rows) -> Array:
        """The rows' coordinates. Each row has its own small product, so that its batch changes no digit."""
        values, mapped = self.curves.at(coding, rows.located), len(self.mixing)
        if mapped:
            values[:, :mapped] = (values[:, None, :mapped] @ self.mixing)[:, 0]
        return np.concatenate([values, rows.sums * self.sum_weights], axis=1, dtype=values.dtype)


class Start(NamedTuple):
    """Where learning starts, and how far it may go."""

    relevance: float = 0.5
    """The power of each feature's share of the additive model to which its first weight is proportional."""
    common_scale: bool = False
    """Whether numeric features keep their own spreads, as the entries of a vector should."""
    mapped: bool = False
    """Whether a linear map may mix the numeric features."""
    freedom: float = 1.0
    """Scales the priors of all that belongs to single features."""
    maps_all: bool = False
    """Whether the linear map also mixes the levels and the effects."""
    mixing: float = 0.3
    """Scales the prior of the linear map."""


class LearnableSpace:
    """A `LearnedSpace` as a function of parameters that all start at 0.

    A coordinate's weight is its first weight times exp(scale + its kind's + its feature's + its own parameter). A
    numeric feature's curve rises, between two knots, by a blend of the z-score's and the rank's rise, times
    exp(a smoothed parameter). So it keeps the order of the values, and can stretch around a threshold.
    """

    def __init__(self, layout: Layout, start: Start) -> None:
        self.layout, coding = layout, layout.sample.coding
        # The small constant keeps a feature that matters only in interactions from starting at 0.
        relevance = (layout.relevance * coding.n_features + 0.1) ** start.relevance
        relevance /= np.sqrt(np.square(relevance).sum()) or 1.0
        weights = np.r_[relevance, 1.0][layout.features]
        weights[layout.kinds == EFFECT] *= 0.5
        weights[layout.kinds == MISSING] *= 0.5
        weights[layout.kinds == SUM] *= 0.5
        if start.common_scale:
            spreads = coding.deviations * (coding.units / coding.units.max())
            weights[: coding.n_numeric] *= spreads / (np.sqrt(np.square(spreads).mean()) or 1.0)
        self.first_weights = weights
        self.first_blend = 3.0 if start.common_scale else 0.0
        self.n_mapped = layout.n_bent if start.mapped and 1 < layout.n_bent <= _MOST_MAPPED else 0
        if start.maps_all and layout.n_bent + len(layout.fixed) <= _MOST_MAPPED * 2:
            self.n_mapped = layout.n_bent + len(layout.fixed)
        intervals = np.arange(layout.above.shape[1])
        smoother = np.exp(-np.abs(intervals[:, None] - intervals) / 2.0)
        self.smoother = smoother / np.sqrt(np.square(smoother).sum(axis=0))
        free = start.freedom
        self.priors = {
            "scale": ((1,), 3.0),
            "kinds": ((len(KINDS),), 1.0),
            "features": ((coding.n_features + 1,), 0.5 * free),
            "coordinates": ((len(weights),), 0.5 * free),
            "blends": ((layout.n_bent, 1), 2.0 * free),
            "bends": (layout.above.shape, 0.5 * free),
            "mixing": ((self.n_mapped, self.n_mapped), start.mixing * free / np.sqrt(max(self.n_mapped, 1))),
        }
        """Each parameter's shape, and the standard deviation of its normal prior."""

    def freeze(self, parameters: Parameters) -> LearnedSpace:
        layout, weights = self.layout, self._weights(parameters)
        bent = Curves.of(np.arange(layout.n_bent), self._heights(self._rises(parameters)[0]))
        curves = Curves.join([bent, layout.fixed])
        mixing = np.eye(self.n_mapped) + parameters["mixing"]
        return LearnedSpace(curves.times(weights[: len(curves)]), mixing, weights[len(curves) :])

    def place(self, parameters: Parameters, rows: Ints, n_queries: int) -> tuple[Array, Callable[[Array], Parameters]]:
        """The coordinates of training rows, of which the first are placed as queries and the others as neighbours.

        Also returns the way from a gradient by these to the gradient by the parameters.
        """
        layout, n_bent = self.layout, self.layout.n_bent
        rises, rises_by_blend = self._rises(parameters)
        real = layout.reference_values.dtype
        heights, weights = self._heights(rises), self._weights(parameters).astype(real)
        weighted, unmapped = np.zeros(heights.size + 1, real), np.empty((len(rows), len(weights)), real)
        weighted[:-1] = (heights * weights[:n_bent, None]).ravel()
        kernels.place_rows(layout.table, rows, n_queries, weighted, weights[n_bent:], unmapped)
        mixing = kernels.with_spare(parameters["mixing"].shape, real, parameters["mixing"])

        def backward(by_mapped: Array) -> Parameters:
            by_mixing, by_point = kernels.with_spare(mixing.shape, real), by_mapped
            if len(mixing):
                by_point = _mapped(by_mapped, kernels.with_spare(mixing.shape, real, mixing.T))
                kernels.add_product(unmapped, True, by_mapped, len(mixing), by_mixing)
            kernels.heights_gradient(layout.table, rows, by_point, by_slot := np.zeros(heights.size + 1))
            by_height = by_slot[:-1].reshape(heights.shape) * weights[:n_bent, None]
            by_fixed = np.einsum("ij,ij->j", by_point[:, n_bent:], unmapped[:, n_bent:])
            by_log_weight = np.concatenate([np.vecdot(by_height, heights), by_fixed])
            from_here_up = by_height[:, -2::-1].cumsum(axis=1)[:, ::-1]
            by_rise = from_here_up[:, 1:] - from_here_up[:, :1] * layout.above
            return {
                "scale": by_log_weight.sum(keepdims=True),
                "kinds": np.bincount(layout.kinds, by_log_weight, len(KINDS)),
                "features": np.bincount(layout.features, by_log_weight, len(parameters["features"])),
                "coordinates": by_log_weight,
                "blends": np.vecdot(by_rise, rises_by_blend)[:, None],
                "bends": (by_rise * rises) @ self.smoother.T,
                "mixing": by_mixing,
            }

        return _mapped(unmapped, mixing) if len(mixing) else unmapped, backward

    def _weights(self, parameters: Parameters) -> Floats:
        shared = parameters["kinds"][self.layout.kinds] + parameters["features"][self.layout.features]
        return np.asarray(self.first_weights * np.exp(parameters["scale"] + shared + parameters["coordinates"]))

    def _rises(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """Each curve's rise from one knot to the next, and its derivative by the blend."""
        layout, blends = self.layout, expit(self.first_blend + parameters["blends"])
        stretches = np.exp(parameters["bends"] @ self.smoother)
        excess = layout.extra_steps * blends * stretches
        return layout.rank_steps * stretches + excess, excess * (1 - blends)

    def _heights(self, rises: Floats) -> Floats:
        """(features, slots) The curves at their knots, centred, so that a missing number's 0 lies in the middle."""
        heights = np.zeros((len(rises), rises.shape[1] + 2))
        rises.cumsum(axis=1, out=heights[:, 1:-1])
        heights[:, :-1] -= np.vecdot(rises, self.layout.above)[:, None]
        return heights


def _mapped(points: Array, mixing: Array) -> Array:
    """The points, with their first coordinates multiplied by the identity plus `mixing`."""
    mapped = kernels.with_spare(points.shape, points.dtype, points)
    kernels.add_product(points, False, mixing, len(mixing), mapped)
    return mapped
