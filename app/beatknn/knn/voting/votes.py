"""Votes: how a sorted list of neighbours becomes a prediction.

A vote's weights do not depend on k, so running sums over one list give every k. The nearest neighbour
weighs 1, which rules out overflow and underflow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from beatknn.jit import for_kernels
from beatknn.knn.simd.compiling import bare_kernel
from beatknn.knn.simd.vectors import Memory, Value, lane_numbers, loop, vectorised, when
from beatknn.problem import Floats, Task

ADAPTIVE_REACH = 50
TIE = 1e-12
"""Two classes are tied if their votes differ by less than this share."""
LANES = 8
"""The weights computed at a time, in one vector."""


@dataclass(frozen=True)
class Vote:
    weight: Callable[[Value, Value, Value], Value]
    """The weights, from the distances d, the nearest one d₁, and the neighbourhood's width d₅₀ - d₁."""
    words: str
    reach: int = 1
    """The number of neighbours that it needs whatever k is, to measure the width."""
    balanced: bool = False
    """A neighbour's weight is divided by the size of its class."""
    linear: bool = False
    """A weighted linear fit to the neighbours takes the place of their weighted mean."""

    def suits(self, task: Task) -> bool:
        return not (self.linear if task == "classification" else self.balanced)

    @property
    def code(self) -> int:
        return list(VOTES.values()).index(self)


def _uniform(d: Value, nearest: Value, width: Value) -> Value:
    return d.like(1)


def _inverse(d: Value, nearest: Value, width: Value) -> Value:
    """1/d. If some d is 0, those neighbours alone count."""
    return (d.like(nearest) / d).min(1)


def _exponential(d: Value, nearest: Value, width: Value) -> Value:
    """2^(-0.2 d)."""
    return _decay((d - nearest) * -0.2)


def _adaptive(sharpness: float, d: Value, nearest: Value, width: Value) -> Value:
    """exp(-sharpness (d - d₁) / (d₅₀ - d₁))."""
    return _decay((d - nearest) * (width.like(-sharpness / math.log(2)) / width.max(1e-306)))


def _decay(exponent: Value) -> Value:
    # Weights too small to matter would be slow denormal numbers once squared.
    return exponent.max(-400).exp2()


VOTES = {
    "uniform": Vote(_uniform, "equal votes"),
    "inverse": Vote(_inverse, "votes weighted by 1/distance"),
    "exponential": Vote(_exponential, "exponentially weighted votes"),
    "adaptive": Vote(partial(_adaptive, 4.0), "adaptive votes", ADAPTIVE_REACH),
    "sharp": Vote(partial(_adaptive, 10.0), "sharp adaptive votes", ADAPTIVE_REACH),
    "balanced": Vote(partial(_adaptive, 4.0), "class-balanced adaptive votes", ADAPTIVE_REACH, balanced=True),
    "linear": Vote(partial(_adaptive, 2.0), "a local linear fit", ADAPTIVE_REACH, linear=True),
}


@vectorised()
def _store_weights(code: Value, distances: Memory, k: Value, width: Value, weights: Memory) -> None:
    nearest = distances.load(0)
    for position, vote in enumerate(VOTES.values()):
        with when(code.equals(position)):
            for at in loop(0, k, LANES):
                # Past the list's end the load gives 0, which must not become a huge weight.
                d = (distances + at).load_where(lane_numbers(LANES) < k - at).max(nearest)
                weights.store(at, vote.weight(d, nearest, width))


@bare_kernel
def weigh_list(code: int, distances: Floats, k: int, weights: Floats) -> None:
    """The weights of a list's first k neighbours. It writes whole vectors: up to LANES - 1 more."""
    last = min(ADAPTIVE_REACH, len(distances)) - 1
    while last and distances[last] == np.inf:
        last -= 1
    _store_weights(code, distances, k, distances[last] - distances[0], weights)


@bare_kernel
def _weigh_lists(code: int, distances: Floats, scratch: Floats, weights: Floats) -> None:
    for row in range(len(weights)):
        weigh_list(code, distances[row], weights.shape[1], scratch)
        for j in range(weights.shape[1]):
            weights[row, j] = scratch[j] if distances[row, j] < np.inf else 0.0


def weigh(vote: Vote, distances: Floats, k: int) -> Floats:
    """(rows, k) from ascending distances (rows, neighbours). A list that has run out ends in inf."""
    weights = np.empty((len(distances), min(k, distances.shape[1])))
    _weigh_lists(vote.code, for_kernels(distances), np.empty(k + LANES), weights)
    return weights
