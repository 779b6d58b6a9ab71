"""From the neighbours' weights to a vote, from a vote to probabilities, and their losses, each with its gradient.

A query's weights add up to about 1. What they leave goes to the prior.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from beatknn.jit import for_kernels
from beatknn.knn.learned import kernels
from beatknn.knn.learned.kernels import SOFTENING, Array
from beatknn.problem import Floats, Ints


class Ballots(NamedTuple):
    """Shares of the classes, as a sparse matrix with a row for each set of training rows that vote as one."""

    starts: Ints
    classes: Ints
    shares: Floats


NO_BALLOTS = Ballots(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


class TrainingTargets(NamedTuple):
    """The training rows' part in a vote."""

    y: Floats
    """Each row's number or class. With `ballots`, the position of its ballot."""
    n_classes: int
    prior: Floats
    expected: Floats
    """(rows, outputs) Their additive predictions. No columns where there are too many classes to adjust for."""
    ballots: Ballots = NO_BALLOTS


def vote(
    targets: TrainingTargets, neighbours: Array, weights: Array, expected: Floats, adjustment: float
) -> tuple[Floats, Callable[[Floats], tuple[Array, float]]]:
    """Σⱼ wⱼ·(yⱼ + γ·(a − aⱼ)) + (1 − Σw)·(γ·a + (1 − γ)·prior), where a is `expected` and γ is `adjustment`.

    Also returns the way from a gradient by the votes to those by the weights and by γ.
    """
    votes, shifts = np.zeros((2, len(weights), len(targets.prior)))
    kernels.count_votes(targets, neighbours, weights, for_kernels(expected), adjustment, votes, shifts)

    def backward(by_vote: Floats) -> tuple[Array, float]:
        by_weight = np.empty_like(weights)
        kernels.count_votes_gradient(targets, neighbours, adjustment, by_vote, by_weight)
        return by_weight, float(np.vdot(by_vote, shifts))

    return votes, backward


def weighted_median(
    targets: TrainingTargets, neighbours: Array, weights: Array, expected: Floats, adjustment: float
) -> Floats:
    """(queries, 1) Of the neighbours' adjusted numbers. Negative weights count as 0."""
    values = targets.y[neighbours] + adjustment * (expected - targets.expected[neighbours, 0])
    order = np.argsort(values, axis=1, kind="stable")
    mass = np.cumsum(np.take_along_axis(weights, order, axis=1).clip(min=0), axis=1, dtype=np.float64)
    middle = (mass < mass[:, -1:] / 2).sum(axis=1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, axis=1), axis=1)


def to_probabilities(votes: Floats, link: Floats) -> tuple[Floats, Callable[[Floats], tuple[Floats, Floats]]]:
    """Probabilities in proportion to f(vote)^β, where f(v) = (v + √(v² + 4τ²)) / 2 is v with a soft floor above 0.

    `link` is log τ and log β. Also returns the way from a gradient by the log-probabilities to those by the votes
    and by `link`.
    """
    floor, power = np.exp(link)
    angles = np.arcsinh(votes / (2 * floor))  # log f(v) − log τ
    chances = np.exp(np.maximum(power * (angles - angles.max(axis=1, keepdims=True)), -30))
    chances /= chances.sum(axis=1, keepdims=True)

    def backward(by_log: Floats) -> tuple[Floats, Floats]:
        by_angle = power * (by_log - chances * by_log.sum(axis=1, keepdims=True))
        by_vote = by_angle / np.sqrt(votes**2 + 4 * floor**2)
        return by_vote, np.array([-np.vdot(by_vote, votes), np.vdot(by_angle, angles)])

    return chances, backward


def log_loss(chances: Floats, labels: Ints, row_weights: Floats) -> tuple[float, Floats]:
    """The weighted mean, and its gradient by the log-probabilities."""
    rows, by_log = np.arange(len(labels)), np.zeros(chances.shape)
    by_log[rows, labels] = by_own = row_weights / -len(labels)
    return float(by_own @ np.log(chances[rows, labels])), by_log


def error_loss(errors: Floats, power: float, typical: float | None = None) -> tuple[float, Floats, float]:
    """log(mean |error|^power) / power, which is the negative log-likelihood of normal or Laplace errors.

    Also returns its gradient by the errors, and the mean itself. A `typical` mean steadies a small batch's gradient.
    """
    squares = errors**2 + 1e-8
    sizes = squares ** (power / 2)
    mean = float(sizes.mean())
    return float(np.log(mean) / power), errors * sizes / squares / (len(errors) * (typical or mean)), mean


# How distances become the neighbours' weights, with the gradients that learning needs.


class Gradients(NamedTuple):
    points: Array
    """By the queries, and then by the references."""
    shape: Floats
    noise: Array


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

    def weigh(self, queries: Array, references: Array, neighbours: Array, shape: Floats, noise: Array) -> Weighed:
        """`noise` is, for each query, the logarithm of a factor by which its neighbours' labels are noisier."""


def distances_to(queries: Array, references: Array, neighbours: Array, p: int) -> Array:
    out = np.empty(neighbours.shape, queries.dtype)
    kernels.pair_distances(queries, references, neighbours, p == 1, out)
    return out if p == 1 else np.sqrt(out)


class Exponential(NamedTuple):
    """wⱼ = eⱼ / (Σe + s), where eⱼ = exp(d₁ − dⱼ), and the prior counts as s neighbours. `shape` is log s."""

    p: int
    start: tuple[float, ...] = (-1.0,)
    follows_density: bool = True

    def first_scale(self, distances: Array) -> float:
        return 4 / max(float(np.mean(distances[:, -1] - distances[:, 0])), 1e-2)

    def weigh(self, queries: Array, references: Array, neighbours: Array, shape: Floats, noise: Array) -> Weighed:
        distances = distances_to(queries, references, neighbours, self.p)
        if self.p == 2:
            distances = np.sqrt(distances**2 + SOFTENING)
        distances[neighbours < 0] = 1e30
        rows, nearest = np.arange(len(distances)), distances.argmin(axis=1)
        closeness = np.exp(np.maximum(distances[rows, nearest, None] - distances, -30)) * (neighbours >= 0)
        prior_count = float(np.exp(shape[0]))
        factors = np.exp(noise)[:, None]
        totals = closeness.sum(axis=1, keepdims=True) + prior_count * factors
        weights = closeness / totals

        def backward(by_weight: Array) -> Gradients:
            mean = (by_weight * weights).sum(axis=1, keepdims=True)
            slopes = weights * (mean - by_weight)
            slopes[rows, nearest] -= slopes.sum(axis=1)
            if self.p == 2:
                slopes /= distances
            by_point = kernels.with_spare((len(queries) + len(references), queries.shape[1]), queries.dtype)
            kernels.pair_gradient(queries, references, neighbours, self.p == 1, slopes, by_point)
            by_count = -mean / totals * factors
            return Gradients(by_point, np.array([prior_count * by_count.sum()]), prior_count * by_count[:, 0])

        return Weighed(weights, backward)
