"""The space in which neighbours are found: curves of single features, the additive scores, and a linear map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.knn.learned import kernels
from beatknn.knn.learned.additive.model import Rows
from beatknn.knn.learned.encoding.coding import Coding, Located
from beatknn.knn.learned.encoding.curves import Curves
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.members.layout import EFFECT, KINDS, MISSING, SUM, Layout
from beatknn.problem import Floats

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
        return np.hstack([values, rows.sums * self.sum_weights], dtype=values.dtype)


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
            "mixing": ((self.n_mapped, self.n_mapped), 0.3 * free / np.sqrt(max(self.n_mapped, 1))),
        }
        """Each parameter's shape, and the standard deviation of its normal prior."""

    def freeze(self, parameters: Parameters) -> LearnedSpace:
        layout, weights = self.layout, self._weights(parameters)
        bent = Curves.through_knots(np.arange(layout.n_bent), self._heights(self._rises(parameters)[0]))
        curves = Curves.join([bent, layout.fixed])
        mixing = np.eye(self.n_mapped) + parameters["mixing"]
        return LearnedSpace(curves.times(weights[: len(curves)]), mixing, weights[len(curves) :])

    def place(
        self, parameters: Parameters, located: Located, fixed: Array
    ) -> tuple[Array, Callable[[Array], Parameters]]:
        """The rows' coordinates, and the way from a gradient by these to the gradient by the parameters."""
        layout, n_bent, n_mapped = self.layout, self.layout.n_bent, self.n_mapped
        rises, rises_by_blend = self._rises(parameters)
        bent = Curves.through_knots(np.arange(n_bent), self._heights(rises))
        weights = self._weights(parameters).astype(fixed.dtype)
        points = np.hstack([bent.at(layout.sample.coding, located), fixed])
        points *= weights
        mixing = (np.eye(n_mapped) + parameters["mixing"]).astype(fixed.dtype)
        unmapped = points[:, :n_mapped].copy()
        points[:, :n_mapped] = unmapped @ mixing

        def backward(by_point: Array) -> Parameters:
            by_mixing = unmapped.T @ by_point[:, :n_mapped]
            by_log_weight = np.einsum("ij,ij->j", by_point, points).astype(np.float64)
            by_log_weight[:n_mapped] = (by_mixing * mixing).sum(axis=1)
            by_bent = by_point[:, :n_bent].copy()
            by_bent[:, :n_mapped] = by_bent[:, :n_mapped] @ mixing.T
            by_slot = np.zeros(len(bent.values) + 1)
            kernels.interpolate_gradient(located.slots, located.fractions, by_bent, by_slot)
            by_height = by_slot[:-1].reshape(n_bent, rises.shape[1] + 2)[:, :-1] * weights[:n_bent, None]
            from_here_up = np.cumsum(by_height[:, ::-1], axis=1)[:, ::-1]
            by_rise = from_here_up[:, 1:] - from_here_up[:, :1] * layout.above
            return {
                "scale": by_log_weight.sum(keepdims=True),
                "kinds": np.bincount(layout.kinds, by_log_weight, len(KINDS)),
                "features": np.bincount(layout.features, by_log_weight, len(parameters["features"])),
                "coordinates": by_log_weight,
                "blends": (by_rise * rises_by_blend).sum(axis=1, keepdims=True),
                "bends": (by_rise * rises) @ self.smoother.T,
                "mixing": by_mixing,
            }

        return points, backward

    def _weights(self, parameters: Parameters) -> Floats:
        shared = parameters["kinds"][self.layout.kinds] + parameters["features"][self.layout.features]
        return np.asarray(self.first_weights * np.exp(parameters["scale"] + shared + parameters["coordinates"]))

    def _rises(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """Each curve's rise from one knot to the next, and its derivative by the blend."""
        layout, blends = self.layout, expit(self.first_blend + parameters["blends"])
        stretches = np.exp(parameters["bends"] @ self.smoother)
        excess = (layout.value_steps - layout.rank_steps) * blends * stretches
        return layout.rank_steps * stretches + excess, excess * (1 - blends)

    def _heights(self, rises: Floats) -> Floats:
        """The curves at their knots, centred, so that a missing number lies in the middle."""
        heights = np.zeros((len(rises), rises.shape[1] + 1))
        np.cumsum(rises, axis=1, out=heights[:, 1:])
        return np.asarray(heights - (rises * self.layout.above).sum(axis=1, keepdims=True))
