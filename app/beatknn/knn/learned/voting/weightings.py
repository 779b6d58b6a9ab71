"""How distances become the neighbours' weights, with the gradients that learning needs.

A query's weights add up to about 1. What they leave goes to the prior.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from beatknn.knn.learned import kernels
from beatknn.knn.learned.kernels import SOFTENING, Array
from beatknn.problem import Floats


class Gradients(NamedTuple):
    queries: Array
    references: Array
    shape: Floats


class Weighed(NamedTuple):
    weights: Array
    """(queries, neighbours) 0 where the neighbour is -1."""
    backward: Callable[[Array], Gradients]
    """From the gradient of a loss by the weights to its gradient by all that made them."""


class Weighting(Protocol):
    @property
    def p(self) -> int:
        """1 for Manhattan distance, 2 for Euclidean."""

    @property
    def start(self) -> tuple[float, ...]:
        """The first value of `shape`, the weighting's own parameters."""

    @property
    def follows_density(self) -> bool:
        """Whether the best scale grows as the rows get denser."""

    def first_scale(self, distances: Array) -> float:
        """What to multiply these sorted distances by before learning."""

    def weigh(self, queries: Array, references: Array, neighbours: Array, shape: Floats) -> Weighed: ...


def distances_to(queries: Array, references: Array, neighbours: Array, p: int) -> Array:
    out = np.empty(neighbours.shape, queries.dtype)
    kernels.pair_distances(queries, references, neighbours.clip(min=0), p == 1, out)
    return out if p == 1 else np.sqrt(out)


class Exponential(NamedTuple):
    """wⱼ = eⱼ / (Σe + s), where eⱼ = exp(d₁ − dⱼ), and the prior counts as s neighbours. `shape` is log s."""

    p: int
    start: tuple[float, ...] = (-1.0,)
    follows_density: bool = True

    def first_scale(self, distances: Array) -> float:
        return 4 / max(float(np.mean(distances[:, -1] - distances[:, 0])), 1e-2)

    def weigh(self, queries: Array, references: Array, neighbours: Array, shape: Floats) -> Weighed:
        distances = distances_to(queries, references, neighbours, self.p)
        if self.p == 2:
            distances = np.sqrt(distances**2 + SOFTENING)
        distances[neighbours < 0] = 1e30
        rows, nearest = np.arange(len(distances)), distances.argmin(axis=1)
        closeness = np.exp(np.maximum(distances[rows, nearest, None] - distances, -30)) * (neighbours >= 0)
        prior_count = float(np.exp(shape[0]))
        totals = closeness.sum(axis=1, keepdims=True) + prior_count
        weights = closeness / totals

        def backward(by_weight: Array) -> Gradients:
            mean = (by_weight * weights).sum(axis=1, keepdims=True)
            slopes = weights * (mean - by_weight)
            slopes[rows, nearest] -= slopes.sum(axis=1)
            if self.p == 2:
                slopes /= distances
            by_query, by_reference = np.zeros_like(queries), np.zeros_like(references)
            found = neighbours.clip(min=0)
            kernels.pair_gradient(queries, references, found, self.p == 1, slopes, by_query, by_reference)
            return Gradients(by_query, by_reference, np.array([-prior_count * (mean / totals).sum()]))

        return Weighed(weights, backward)
