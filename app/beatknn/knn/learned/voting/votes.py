"""From the neighbours' weights to a vote, from a vote to probabilities, and their losses, each with its gradient."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beatknn.knn.learned.kernels import Array
from beatknn.problem import Floats, Ints


class TrainingTargets(NamedTuple):
    """The training rows' part in a vote."""

    y: Floats
    n_classes: int
    prior: Floats
    expected: Floats
    """(rows, outputs) Their additive predictions. No columns where there are too many classes to adjust for."""


def vote(
    targets: TrainingTargets, neighbours: Array, weights: Array, expected: Floats, adjustment: float
) -> tuple[Floats, Callable[[Floats], tuple[Floats, float]]]:
    """Σⱼ wⱼ·(yⱼ + γ·(a − aⱼ)) + (1 − Σw)·(γ·a + (1 − γ)·prior), where a is `expected` and γ is `adjustment`.

    Also returns the way from a gradient by the votes to those by the weights and by γ.
    """
    weights, y, n_classes = weights.astype(np.float64), targets.y[neighbours], targets.n_classes
    if n_classes:
        cells = np.arange(len(y))[:, None] * n_classes + y.astype(np.int64)
        votes = np.bincount(cells.ravel(), weights.ravel(), len(y) * n_classes).reshape(-1, n_classes)
    else:
        votes = (weights * y).sum(axis=1, keepdims=True)
    rest = 1 - weights.sum(axis=1, keepdims=True)
    votes = votes + rest * targets.prior
    adjusted = targets.expected.shape[1] > 0 and adjustment != 0
    if adjusted:
        theirs = targets.expected.take(neighbours, axis=0)
        shifts = expected - (weights[:, None] @ theirs)[:, 0] - rest * targets.prior
        votes += adjustment * shifts

    def backward(by_vote: Floats) -> tuple[Floats, float]:
        by_weight = by_vote.ravel()[cells] if n_classes else by_vote * y
        by_rest = (by_vote @ targets.prior)[:, None]
        if not adjusted:
            return by_weight - by_rest, 0.0
        by_weight -= adjustment * (theirs @ by_vote[:, :, None])[:, :, 0] + (1 - adjustment) * by_rest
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
    chances = np.exp(power * (angles - angles.max(axis=1, keepdims=True)).clip(min=-30 / power))
    chances /= chances.sum(axis=1, keepdims=True)

    def backward(by_log: Floats) -> tuple[Floats, Floats]:
        by_angle = power * (by_log - chances * by_log.sum(axis=1, keepdims=True))
        by_vote = by_angle / np.sqrt(votes**2 + 4 * floor**2)
        return by_vote, np.array([-np.vdot(by_vote, votes), np.vdot(by_angle, angles)])

    return chances, backward


def log_loss(chances: Floats, labels: Ints, row_weights: Floats) -> tuple[float, Floats]:
    """The weighted mean, and its gradient by the log-probabilities."""
    rows, by_log = np.arange(len(labels)), np.zeros_like(chances)
    by_log[rows, labels] = -row_weights / len(labels)
    return float(-np.mean(row_weights * np.log(chances[rows, labels]))), by_log


def error_loss(errors: Floats, power: float, typical: float | None = None) -> tuple[float, Floats, float]:
    """log(mean |error|^power) / power, which is the negative log-likelihood of normal or Laplace errors.

    Also returns its gradient by the errors, and the mean itself. A `typical` mean steadies a small batch's gradient.
    """
    squares = errors**2 + 1e-8
    sizes = squares ** (power / 2)
    mean = float(sizes.mean())
    return float(np.log(mean) / power), errors * sizes / squares / (len(errors) * (typical or mean)), mean
