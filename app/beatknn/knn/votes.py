"""Votes: how a sorted list of neighbours becomes a prediction.

A vote's weights do not depend on k, so running sums over one list give every k. The nearest neighbour
weighs 1, which rules out overflow and underflow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from beatknn.problem import Floats, Task

ADAPTIVE_REACH = 50


@dataclass(frozen=True)
class Vote:
    weights: Callable[[Floats], Floats]
    """From finite ascending distances (rows, neighbours)."""
    words: str
    reach: int = 1
    """The neighbours that it needs, whatever k is."""
    balanced: bool = False
    """A neighbour's weight is divided by the size of its class."""
    linear: bool = False
    """A weighted plane through the neighbours takes the place of their weighted mean."""

    def suits(self, task: Task) -> bool:
        return not (self.linear if task == "classification" else self.balanced)


def _uniform(distances: Floats) -> Floats:
    return np.ones(distances.shape)


def _inverse(distances: Floats) -> Floats:
    """1/d. If some d is 0, those neighbours alone count."""
    with np.errstate(invalid="ignore"):
        weights = distances[:, :1] / distances
    return np.fmin(weights, 1.0, out=weights)


def _exponential(distances: Floats) -> Floats:
    """2^(-0.2 d)."""
    return _decay(distances, 0.2 * np.log(2.0))


def _adaptive(sharpness: float, distances: Floats) -> Floats:
    """exp(-sharpness (d - d₁) / (d₅₀ - d₁))."""
    width = distances[:, :ADAPTIVE_REACH][:, -1:] - distances[:, :1]
    return _decay(distances, sharpness / np.maximum(width, 1e-306))


def _decay(distances: Floats, rate: Floats | float) -> Floats:
    exponents = distances[:, :1] - distances
    with np.errstate(over="ignore"):
        exponents *= rate
    # Weights too small to matter would be slow denormal numbers once squared.
    return np.exp(np.maximum(exponents, -300.0, out=exponents), out=exponents)


VOTES = {
    "uniform": Vote(_uniform, "equal votes"),
    "inverse": Vote(_inverse, "votes weighted by 1/distance"),
    "exponential": Vote(_exponential, "exponentially weighted votes"),
    "adaptive": Vote(partial(_adaptive, 4.0), "adaptive votes", ADAPTIVE_REACH),
    "sharp": Vote(partial(_adaptive, 10.0), "sharp adaptive votes", ADAPTIVE_REACH),
    "balanced": Vote(partial(_adaptive, 4.0), "class-balanced adaptive votes", ADAPTIVE_REACH, balanced=True),
    "linear": Vote(partial(_adaptive, 2.0), "a local linear fit", ADAPTIVE_REACH, linear=True),
}
