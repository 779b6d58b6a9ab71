"""Kriging weights: neighbours that are close to each other share one say.

A query's *points* are its neighbours and then itself, with itself as the origin. The caller gives the work arrays,
whose rows are padded with zeros to whole vectors.

The weights w solve (K + nugget·I) w = k. K holds the covariances among the neighbours, and k theirs with the query:
(1 + ν·d)·exp(−d) + c at the distance d. That runs from Matérn's 1/2 at ν = 0 to his 3/2 at ν = 1. Under Manhattan
distance only ν = 0 gives a covariance.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.jit import kernel
from beatknn.knn.learned.kernels import REORDER_SUMS, SOFTENING, Array
from beatknn.knn.learned.votes import Gradients, Weighed
from beatknn.knn.search.vectors import Memory, Value, Variable, bare_kernel, loop, vectorised, when
from beatknn.problem import Floats

SMALLEST_NUGGET = 1e-4
_SYSTEMS_AT_ONCE = 16
_VECTOR = 32
_FARTHEST = 30.0
_NEAR = 8.0
"""Up to this distance from the query, a float32 matrix product gives the neighbours' distances well enough."""


class Kriging(NamedTuple):
    """`shape` is log nugget, log c and logit ν."""

    p: int
    exact: bool = False
    """Whether Euclidean distances among far neighbours come from differences.

    A matrix product is quicker, but loses them to rounding. K may then have no inverse, and the weights are not finite.
    """
    start: tuple[float, ...] = (-1.0, -2.0, 0.0)
    follows_density: bool = False

    def first_scale(self, distances: Array) -> float:
        return 1 / max(float(np.mean(distances)), 1e-2)

    def weigh(self, queries: Array, references: Array, neighbours: Array, shape: Floats, noise: Array) -> Weighed:
        (n_queries, k), real = neighbours.shape, queries.dtype.type
        nugget, constant = real(np.exp(shape[0])), real(np.exp(shape[1]))
        smoothness, pairs = real(expit(shape[2]) * (self.p == 2)), (queries, references, neighbours, self.p == 1)
        points, by_point = np.zeros((2, k + 1, -(-queries.shape[1] // _VECTOR) * _VECTOR), real)
        work = np.empty((k + 1, k + 1), real)
        # Whole chunks, so that a system is solved by the same instructions wherever it stands.
        n_chunks = -(-n_queries // _SYSTEMS_AT_ONCE)
        distances = np.empty((n_queries, k + 1, k + 1), real)
        systems = np.zeros((n_chunks, k + 1, k, _SYSTEMS_AT_ONCE), real)
        covariances(*pairs, self.exact, constant, smoothness, points, work, distances, systems)
        factors = np.ones(n_chunks * _SYSTEMS_AT_ONCE, real)
        factors[:n_queries] = np.exp(noise)
        systems[:, np.arange(k), np.arange(k)] += nugget * factors.reshape(n_chunks, 1, _SYSTEMS_AT_ONCE) + real(
            SMALLEST_NUGGET
        )
        for chunk in systems:
            cholesky(chunk[:k], real(SMALLEST_NUGGET))

        def solve(columns: Array) -> Array:
            for chunk, vectors in zip(systems, columns, strict=True):
                cholesky_solve(chunk[:k], vectors)
            return np.array(columns.transpose(0, 2, 1).reshape(-1, k)[:n_queries], order="C")

        weights = solve(systems[:, k].copy())

        def backward(by_weight: Array) -> Gradients:
            """With u = K⁻¹·by_weight, the gradient by the covariances of all points is (−u, 0)(w, −1)ᵀ."""
            padded = np.zeros((n_chunks * _SYSTEMS_AT_ONCE, k), real)
            padded[:n_queries] = by_weight * (neighbours >= 0)
            solved = solve(padded.reshape(n_chunks, -1, k).transpose(0, 2, 1).copy())
            left, right = np.zeros((2, n_queries, k + 1), real)
            left[:, :k], right[:, :k], right[:, k] = -solved, weights, -1
            by_query, by_reference = np.empty_like(queries), np.zeros_like(references)
            by_smoothness = covariances_gradient(
                *pairs, smoothness, distances, left, right, points, by_point, work, by_query, by_reference
            )
            scaled = weights * factors[:n_queries, None]
            by_shape = [
                -nugget * np.vdot(solved, scaled),
                constant * left.sum(axis=1) @ right.sum(axis=1),
                smoothness * (1 - smoothness) * by_smoothness,
            ]
            return Gradients(
                by_query, by_reference, np.array(by_shape, np.float64), -nugget * (solved * scaled).sum(axis=1)
            )

        return Weighed(weights, backward)


# In the compiled loops below, a query's *points* are its neighbours and then itself, with itself as the origin. The
# caller gives the work arrays, whose rows are padded with zeros to whole vectors.


@kernel(fastmath=REORDER_SUMS)
def _decay(distance: Any) -> Any:
    """exp(−distance), as 1 / exp(distance / 8)⁸ by Taylor's series, since a call of exp would not be vectorised."""
    x, one = distance * np.float32(1 / 8), np.float32(1)
    tail = np.float32(1 / 24) + x * (np.float32(1 / 120) + x * (np.float32(1 / 720) + x * np.float32(1 / 5040)))
    root = one / (one + x * (one + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * tail))))
    root *= root
    root *= root
    return root * root


@kernel()
def _gather(queries: Array, references: Array, neighbours: Array, i: int, points: Array) -> None:
    for a in range(neighbours.shape[1]):
        row = np.uint64(max(neighbours[i, a], 0))
        for c in range(queries.shape[1]):
            points[a, c] = references[row, c] - queries[i, c]


@kernel(fastmath=REORDER_SUMS)
def _mend_far_pairs(points: Array, squared_lengths: Array, distances: Array) -> None:
    """Recomputes from differences each distance of two points that are much nearer each other than the origin."""
    for a in range(len(points)):
        if squared_lengths[a] > _NEAR**2:
            for b in range(a + 1):
                if distances[a, b] ** 2 < squared_lengths[a] / _NEAR**2:
                    square = np.float32(SOFTENING)
                    for c in range(points.shape[1]):
                        square += (points[a, c] - points[b, c]) ** 2
                    distances[a, b] = distances[b, a] = min(np.sqrt(square), np.float32(_FARTHEST))


@kernel(fastmath=REORDER_SUMS)
def covariances(
    queries: Array,
    references: Array,
    neighbours: Array,
    manhattan: bool,
    exact: bool,
    constant: Any,
    smoothness: Any,
    points: Array,
    work: Array,
    distances: Array,
    systems: Array,
) -> None:
    """Fills `distances`, and the lower triangles of `systems` (chunks, points, neighbours, queries of the chunk)."""
    size, at_once, zero = len(points), systems.shape[3], np.float32(0)
    for i in range(len(queries)):
        _gather(queries, references, neighbours, i, points)
        if manhattan:
            for a in range(size):
                distances[i, a, a] = zero
                for b in range(a):
                    total = zero
                    for c in range(points.shape[1]):
                        total += abs(points[a, c] - points[b, c])
                    distances[i, a, b] = distances[i, b, a] = min(total, np.float32(_FARTHEST))
        else:
            np.dot(points, points.T, work)
            for a in range(size):
                work[size - 1, a] = work[a, a]  # the origin's row, all 0, takes the squared lengths
            for a in range(size):
                own, both = work[size - 1, a], np.float32(2 * (a < size - 1))
                for b in range(size):
                    square = own + work[size - 1, b] - both * work[a, b]
                    square = square if square > zero else zero
                    square = square if square < np.float32(_FARTHEST**2) else np.float32(_FARTHEST**2)
                    distances[i, a, b] = np.sqrt(square + np.float32(SOFTENING))
            if exact:
                _mend_far_pairs(points, work[size - 1], distances[i])
        for a in range(size):
            for b in range(size):
                work[a, b] = (np.float32(1) + smoothness * distances[i, a, b]) * _decay(distances[i, a, b]) + constant
        chunk, lane = np.uint64(i // at_once), np.uint64(i % at_once)
        found = 0
        while found < size - 1 and neighbours[i, found] >= 0:
            found += 1
        for a in range(size):
            if a < found or a == size - 1:
                for b in range(min(a + 1, found)):
                    systems[chunk, a, b, lane] = work[a, b]


@kernel(fastmath=REORDER_SUMS)
def covariances_gradient(
    queries: Array,
    references: Array,
    neighbours: Array,
    manhattan: bool,
    smoothness: Any,
    distances: Array,
    left: Array,
    right: Array,
    points: Array,
    by_point: Array,
    pulls: Array,
    by_query: Array,
    by_reference: Array,
) -> float:
    """From the gradient left·rightᵀ by the covariances to those by the points. Returns that by ν."""
    size, zero, by_smoothness = len(points), np.float32(0), 0.0
    for i in range(len(queries)):
        _gather(queries, references, neighbours, i, points)
        for a in range(size):
            own_left, own_right = left[i, a], right[i, a]
            for b in range(size):
                pulls[a, b] = (own_left * right[i, b] + own_right * left[i, b]) * _decay(distances[i, a, b])
            pulls[a, a] = zero
        if manhattan:
            for a in range(size):
                for c in range(points.shape[1]):
                    by_point[a, c] = zero
                for b in range(a):
                    pull = pulls[a, b]
                    for c in range(points.shape[1]):
                        difference = points[a, c] - points[b, c]
                        push = (pull if difference < zero else zero) - (pull if difference > zero else zero)
                        by_point[a, c] += push
                        by_point[b, c] -= push
        else:
            # A pair pulls along its difference, by the covariance's slope over the distance.
            for a in range(size):
                total, stretched = zero, zero
                for b in range(size):
                    stretched += pulls[a, b] * distances[i, a, b]
                    pulls[a, b] *= (np.float32(1) - smoothness) / distances[i, a, b] + smoothness
                    total += pulls[a, b]
                pulls[a, a] = -total
                by_smoothness += np.float64(stretched / 2)
            np.dot(pulls, points, by_point)
        for c in range(queries.shape[1]):
            by_query[i, c] = by_point[size - 1, c]
        for a in range(size - 1):
            row = np.uint64(max(neighbours[i, a], 0))
            for c in range(queries.shape[1]):
                by_reference[row, c] += by_point[a, c]
    return by_smoothness


# The systems of a chunk lie along the last axis, so that one vector instruction serves them all.


def _entry(matrices: Memory, a: Value, b: Value) -> Value:
    return matrices.row(a).load(b * _SYSTEMS_AT_ONCE, _SYSTEMS_AT_ONCE)


def _less_product(total: Variable, one: Value, other: Value) -> None:
    total.value = (one * -1).times_plus(other, total.value)


@vectorised()
def _factor(matrices: Memory, smallest_pivot: Value) -> None:
    for a in loop(0, matrices.shape[0]):
        for b in loop(0, a + 1):
            total = Variable(_entry(matrices, a, b))
            for c in loop(0, b):
                _less_product(total, _entry(matrices, a, c), _entry(matrices, b, c))
            with when(b < a):
                matrices.row(a).store(b * _SYSTEMS_AT_ONCE, total.value * _entry(matrices, b, b))
            with when(b.equals(a)):
                pivot = total.value.like(smallest_pivot).max(total.value)
                matrices.row(a).store(b * _SYSTEMS_AT_ONCE, pivot.like(1) / pivot.sqrt())


@vectorised()
def _substitute(factors: Memory, vectors: Memory) -> None:
    size = vectors.shape[0]
    for a in loop(0, size):
        total = Variable(vectors.row(a).load(0, _SYSTEMS_AT_ONCE))
        for c in loop(0, a):
            _less_product(total, _entry(factors, a, c), vectors.row(c).load(0, _SYSTEMS_AT_ONCE))
        vectors.row(a).store(0, total.value * _entry(factors, a, a))
    for step in loop(1, size + 1):
        a = size - step
        total = Variable(vectors.row(a).load(0, _SYSTEMS_AT_ONCE))
        for c in loop(a + 1, size):
            _less_product(total, _entry(factors, c, a), vectors.row(c).load(0, _SYSTEMS_AT_ONCE))
        vectors.row(a).store(0, total.value * _entry(factors, a, a))


@bare_kernel
def cholesky(matrices: Array, smallest_pivot: Any) -> None:
    """Factors each matrix of (size, size, chunk) in place, into its lower triangle, with 1 / the diagonal."""
    _factor(matrices, smallest_pivot)


@bare_kernel
def cholesky_solve(factors: Array, vectors: Array) -> None:
    """Solves each system of `cholesky` in place, for `vectors` of (size, chunk)."""
    _substitute(factors, vectors)
