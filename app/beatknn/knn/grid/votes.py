"""Votes: how a sorted list of neighbours becomes a prediction.

A vote's weights do not depend on k, so running sums over one list give every k. The nearest neighbour
weighs 1, which rules out overflow and underflow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.jit import for_kernels, kernel
from beatknn.knn.grid.spaces import Space
from beatknn.knn.search import FoldView, Indices, Neighbours
from beatknn.knn.search.vectors import Memory, Value, bare_kernel, loop, vectorised, when
from beatknn.problem import Floats, Ints, Problem, Task

ADAPTIVE_REACH = 50
TIE = 1e-12
"""Two classes are tied if their votes differ by less than this share."""
LANES = 28
"""The weights computed at a time: enough to keep the processor busy, and the usual 50 take two steps."""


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
                # What lies past the list's end must not become a huge weight.
                d = distances.load(at, LANES).max(nearest)
                weights.store(at, vote.weight(d, nearest, width))


@bare_kernel
def weigh_list(code: int, distances: Floats, length: int, k: int, weights: Floats) -> None:
    """The weights of the first k of a list's `length` neighbours. It reads and writes up to LANES - 1 more."""
    last = min(ADAPTIVE_REACH, length) - 1
    while last and distances[last] == np.inf:
        last -= 1
    _store_weights(code, distances, k, distances[last] - distances[0], weights)


@bare_kernel
def _weigh_lists(code: int, distances: Floats, scratch: Floats, weights: Floats) -> None:
    for row in range(len(weights)):
        for j in range(distances.shape[1]):
            scratch[0, j] = distances[row, j]
        weigh_list(code, scratch[0], distances.shape[1], weights.shape[1], scratch[1])
        for j in range(weights.shape[1]):
            weights[row, j] = scratch[1, j] if distances[row, j] < np.inf else 0.0


def weigh(vote: Vote, distances: Floats, k: int) -> Floats:
    """(rows, k) from ascending distances (rows, neighbours). A list that has run out ends in inf."""
    weights = np.empty((len(distances), min(k, distances.shape[1])))
    _weigh_lists(vote.code, for_kernels(distances), np.zeros((2, distances.shape[1] + LANES)), weights)
    return weights


# The linear vote: a weighted ridge regression on a query's neighbours, for several k in one pass.

RIDGE = 0.03


@kernel(fastmath={"reassoc"})
def local_linear_predictions(
    indices: Indices, weights: Floats, points: Floats, queries: Floats, scale: Floats, y: Floats, ks: Ints
) -> Floats:
    """(rows, ks): the value at each query of a weighted ridge regression on its k neighbours."""
    d = len(scale)
    result = np.empty((len(indices), len(ks)))
    # Column d is the target. Means and scatter are updated one neighbour at a time (Welford).
    mean, step, slope = np.empty(d + 1), np.empty(d + 1), np.empty(d)
    scatter, factor = np.empty((d + 1, d + 1)), np.empty((d + 1, d + 1))
    for row in range(len(indices)):
        mean[:], scatter[:], total, slot = 0.0, 0.0, 0.0, 0
        low = high = base = y[indices[row, 0]]
        for j in range(ks[-1]):
            other, weight = indices[row, j], weights[row, j]
            for a in range(d):
                step[a] = (points[other, a] - queries[row, a]) * scale[a] - mean[a]
            step[d] = y[other] - base - mean[d]
            share = weight / (total + weight)
            for a in range(d + 1):
                mean[a] += share * step[a]
                push = share * total * step[a]
                for b in range(a + 1):
                    scatter[a, b] += push * step[b]
            total += weight
            low, high = min(low, y[other]), max(high, y[other])
            if j + 1 == ks[slot]:
                value = base + mean[d] - _ridge_offset(scatter, mean, factor, slope)
                margin = (high - low) / 2
                result[row, slot] = min(max(value, low - margin), high + margin)
                slot += 1
    return result


@kernel(fastmath={"reassoc"})
def _ridge_offset(scatter: Floats, mean: Floats, factor: Floats, solved: Floats) -> float:
    """slope · mean, by Cholesky's method. Row d of the factor solves for the target."""
    d = len(solved)
    trace = 0.0
    for a in range(d):
        trace += scatter[a, a] + mean[a] * mean[a]
    if not 1e-290 < trace < 1e290:
        return 0.0
    offset = 0.0
    for a in range(d):
        pivot, rest = scatter[a, a] + RIDGE * trace / d, mean[a]
        for c in range(a):
            pivot -= factor[a, c] * factor[a, c]
            rest -= factor[a, c] * solved[c]
        inverse = 1 / np.sqrt(pivot)
        solved[a] = rest * inverse
        for b in range(a + 1, d + 1):
            value = scatter[b, a]
            for c in range(a):
                value -= factor[b, c] * factor[a, c]
            factor[b, a] = value * inverse
        offset += factor[d, a] * solved[a]
    return offset


# From lists of neighbours to their weights, and from those to predictions.

MAX_LINEAR_COLUMNS = 100


class VoteResult(NamedTuple):
    values: Floats
    confidences: Floats | None


def check_vote(name: str, space: Space, problem: Problem) -> None:
    """Raise InputError if this vote cannot run on `problem`."""
    if not VOTES[name].suits(problem.task):
        raise InputError(f"The {name} vote does not apply to {problem.task}. Leave it out of `vote`.")
    if VOTES[name].linear and space.n_columns(problem) > MAX_LINEAR_COLUMNS:
        raise TooLargeError(f"The {name} vote takes at most {MAX_LINEAR_COLUMNS} features. Leave it out of `vote`.")


@kernel()
def _count_classes(indices: Indices, weights: Floats, labels: Ints, shares: Floats, winners: Floats) -> None:
    """Fill each row's class shares and its winner: of tied classes, the one with the nearest neighbour."""
    for row in range(len(indices)):
        total = 0.0
        for j in range(weights.shape[1]):
            shares[row, labels[indices[row, j]]] += weights[row, j]
            total += weights[row, j]
        best = labels[indices[row, 0]]
        for j in range(weights.shape[1]):
            if shares[row, labels[indices[row, j]]] > shares[row, best] * (1 + TIE):
                best = labels[indices[row, j]]
        winners[row] = best
        for label in range(shares.shape[1]):
            shares[row, label] /= total


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predicts from the training rows of one fold. `y` and `labels` cover all rows, as `fold` does."""

    fold: FoldView
    y: Floats
    labels: Ints
    n_classes: int

    def weights(self, vote: Vote, found: Neighbours, k: int) -> Floats:
        """The weights of each row's k nearest neighbours, (rows, k). They are 0 past the end of a short list."""
        weights = weigh(vote, found.distances, k)
        if vote.balanced:
            weights *= self.class_weights[self.labels[found.indices[:, :k]]]
        return weights

    def predict(self, vote: Vote, found: Neighbours, k: int, queries: Floats) -> VoteResult:
        """The vote of each row's k nearest neighbours. `queries` are the rows' coordinates, for a linear vote."""
        weights = self.weights(vote, found, k)
        indices = np.ascontiguousarray(np.where(found.indices >= 0, found.indices, found.indices[:, :1]), np.int32)
        k = weights.shape[1]
        if self.n_classes:
            outcome = np.empty(len(indices)), np.zeros((len(indices), self.n_classes))
            _count_classes(indices, weights, self.labels, outcome[1], outcome[0])
            return VoteResult(*outcome)
        if vote.linear:
            return VoteResult(self.local_linear(indices, weights, queries, np.array([k]))[:, 0], None)
        nearest = self.y[indices[:, 0]]
        offsets = np.sum(weights * (self.y[indices[:, :k]] - nearest[:, None]), axis=1)
        return VoteResult(nearest + offsets / weights.sum(axis=1), None)

    def local_linear(self, indices: Indices, weights: Floats, queries: Floats, ks: Ints) -> Floats:
        """The linear vote's predictions, (rows, ks). Nominal features take no part in the fit."""
        scale = np.where(self.fold.nominal, 0.0, self.fold.weights)
        return local_linear_predictions(indices, weights, self.fold.values, queries, scale, self.y, ks)

    @cached_property
    def class_keys(self) -> Ints:
        """Each class's first training row: a name for it that does not depend on its code."""
        rows = np.flatnonzero(self.fold.train)
        keys = np.full(self.n_classes, len(self.labels))
        np.minimum.at(keys, self.labels[rows], rows)
        return keys

    @cached_property
    def class_weights(self) -> Floats:
        """1 / the size of each class, by which a balanced vote multiplies its weights."""
        return 1 / np.maximum(np.bincount(self.labels[self.fold.train], minlength=self.n_classes), 1.0)
