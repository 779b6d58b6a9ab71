"""Kriging weights: neighbours that are close to each other share one say.

The weights w solve (K + nugget·I) w = k. K holds the covariances among the neighbours, and k theirs with the query:
(1 + ν·d)·exp(−d) + c at the Euclidean distance d. That runs from Matérn's 1/2 at ν = 0 to his 3/2 at ν = 1.

In the kernels, a query's *points* are its neighbours and then itself, with itself as the origin.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.jit import kernel
from beatknn.knn.learned.kernels import REORDER_SUMS, Array
from beatknn.knn.learned.weightings import SOFTENING, Gradients, Weighed
from beatknn.problem import Floats

SMALLEST_NUGGET = 1e-4
_SYSTEMS_AT_ONCE = 64
_FARTHEST = 30.0


class Kriging(NamedTuple):
    """`shape` is log nugget, log c and logit ν."""

    p: int = 2
    start: tuple[float, ...] = (-1.0, -2.0, 0.0)
    follows_density: bool = False

    def first_scale(self, distances: Array) -> float:
        return 1 / max(float(np.mean(distances)), 1e-2)

    def weigh(self, queries: Array, references: Array, neighbours: Array, shape: Floats) -> Weighed:
        (n_queries, k), real = neighbours.shape, queries.dtype.type
        nugget, constant, smoothness = real(np.exp(shape[0])), real(np.exp(shape[1])), real(expit(shape[2]))
        # Whole chunks, so that a system is solved by the same instructions wherever it stands.
        n_chunks = -(-n_queries // _SYSTEMS_AT_ONCE)
        distances = np.empty((n_queries, k + 1, k + 1), real)
        systems = np.zeros((n_chunks, k + 1, k, _SYSTEMS_AT_ONCE), real)
        _covariances(queries, references, neighbours, constant, smoothness, distances, systems)
        systems[:, np.arange(k), np.arange(k)] += nugget + real(SMALLEST_NUGGET)
        for chunk in systems:
            _cholesky(chunk[:k], real(SMALLEST_NUGGET))

        def solve(columns: Array) -> Array:
            for chunk, vectors in zip(systems, columns, strict=True):
                _cholesky_solve(chunk[:k], vectors)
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
            by_smoothness = _pull(
                queries, references, neighbours, smoothness, distances, left, right, by_query, by_reference
            )
            by_shape = [
                -nugget * np.vdot(solved, weights),
                constant * left.sum(axis=1) @ right.sum(axis=1),
                smoothness * (1 - smoothness) * by_smoothness,
            ]
            return Gradients(by_query, by_reference, np.array(by_shape, np.float64))

        return Weighed(weights, backward)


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
def _gather(query: Array, references: Array, neighbours: Array, points: Array) -> None:
    for a in range(len(neighbours)):
        row = np.uint64(max(neighbours[a], 0))
        for c in range(len(query)):
            points[a, c] = references[row, c] - query[c]


@kernel(fastmath=REORDER_SUMS)
def _covariances(
    queries: Array,
    references: Array,
    neighbours: Array,
    constant: Any,
    smoothness: Any,
    distances: Array,
    systems: Array,
) -> None:
    """Fills `distances`, and the lower triangles of `systems` (chunks, points, neighbours, queries of the chunk)."""
    size, at_once = distances.shape[1], systems.shape[3]
    points, lengths = np.zeros((size, queries.shape[1]), queries.dtype), np.zeros((1, size), queries.dtype)
    covariances = np.zeros((1, size * size), queries.dtype)
    for i in range(len(queries)):
        _gather(queries[i], references, neighbours[i], points)
        squares = distances[i]
        np.dot(points, points.T, squares)
        for a in range(size):
            lengths[0, a] = squares[a, a]
        for a in range(size):
            own = lengths[0, a]
            for b in range(size):
                squares[a, b] = own + lengths[0, b] - np.float32(2) * squares[a, b]
        flat = squares.reshape(size * size)
        for at in range(size * size):
            square = flat[at] if flat[at] > np.float32(0) else np.float32(0)
            square = square if square < np.float32(_FARTHEST**2) else np.float32(_FARTHEST**2)
            distance = np.sqrt(square + np.float32(SOFTENING))
            flat[at] = distance
            covariances[0, at] = (np.float32(1) + smoothness * distance) * _decay(distance) + constant
        chunk, lane = np.uint64(i // at_once), np.uint64(i % at_once)
        found = 0
        while found < size - 1 and neighbours[i, found] >= 0:
            found += 1
        for a in range(size):
            if a < found or a == size - 1:
                for b in range(min(a + 1, found)):
                    systems[chunk, a, b, lane] = covariances[0, np.uint64(a * size + b)]


@kernel(fastmath=REORDER_SUMS)
def _pull(
    queries: Array,
    references: Array,
    neighbours: Array,
    smoothness: Any,
    distances: Array,
    left: Array,
    right: Array,
    by_query: Array,
    by_reference: Array,
) -> float:
    """From the gradient left·rightᵀ by the covariances to those by the points, and returns that by ν."""
    size, width = distances.shape[1], queries.shape[1]
    points, by_point = np.zeros((size, width), queries.dtype), np.zeros((size, width), queries.dtype)
    pulls, by_smoothness = np.zeros((size, size), queries.dtype), 0.0
    flat, flat_distances = pulls.reshape(size * size), distances.reshape(len(queries), size * size)
    for i in range(len(queries)):
        _gather(queries[i], references, neighbours[i], points)
        for a in range(size):
            own_left, own_right = left[i, a], right[i, a]
            for b in range(size):
                pulls[a, b] = own_left * right[i, b] + own_right * left[i, b]
            pulls[a, a] = 0
        total = np.float32(0)
        for at in range(size * size):
            distance = flat_distances[i, at]
            pull = flat[at] * _decay(distance)
            total += pull * distance
            # A pair pulls along its difference, by the covariance's slope over the distance.
            flat[at] = pull * ((np.float32(1) - smoothness) / distance + smoothness)
        by_smoothness += total / 2
        for a in range(size):
            total = np.float32(0)
            for b in range(size):
                total += pulls[a, b]
            pulls[a, a] = -total
        np.dot(pulls, points, by_point)
        for c in range(width):
            by_query[i, c] = by_point[size - 1, c]
        for a in range(size - 1):
            row = np.uint64(max(neighbours[i, a], 0))
            for c in range(width):
                by_reference[row, c] += by_point[a, c]
    return by_smoothness


@kernel(fastmath=REORDER_SUMS)
def _cholesky(matrices: Array, smallest_pivot: Any) -> None:
    """Factors each matrix of (size, size, batch) in place, into its lower triangle, with 1 / the diagonal.

    The batch is the last axis, so that one vector instruction serves several matrices.
    """
    size, _, batch = matrices.shape
    total = np.empty(batch, matrices.dtype)
    for a in range(size):
        for b in range(a + 1):
            for i in range(batch):
                total[i] = matrices[a, b, i]
            for c in range(b):
                for i in range(batch):
                    total[i] -= matrices[a, c, i] * matrices[b, c, i]
            if b < a:
                for i in range(batch):
                    matrices[a, b, i] = total[i] * matrices[b, b, i]
            else:
                for i in range(batch):
                    matrices[a, a, i] = 1 / np.sqrt(max(total[i], smallest_pivot))


@kernel(fastmath=REORDER_SUMS)
def _cholesky_solve(factors: Array, vectors: Array) -> None:
    """Solves each system of `_cholesky` in place, for `vectors` of (size, batch)."""
    size, batch = vectors.shape
    total = np.empty(batch, vectors.dtype)
    for a in range(size):
        for i in range(batch):
            total[i] = vectors[a, i]
        for c in range(a):
            for i in range(batch):
                total[i] -= factors[a, c, i] * vectors[c, i]
        for i in range(batch):
            vectors[a, i] = total[i] * factors[a, a, i]
    for a in range(size - 1, -1, -1):
        for i in range(batch):
            total[i] = vectors[a, i]
        for c in range(a + 1, size):
            for i in range(batch):
                total[i] -= factors[c, a, i] * vectors[c, i]
        for i in range(batch):
            vectors[a, i] = total[i] * factors[a, a, i]
