"""Kriging weights: neighbours that are close to each other share one say.

The weights w solve (K + nugget·I) w = k. K holds the covariances among the neighbours, and k theirs with the query:
(1 + ν·d)·exp(−d) + c at the distance d. That runs from Matérn's 1/2 at ν = 0 to his 3/2 at ν = 1. Under Manhattan
distance only ν = 0 gives a covariance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.voting import kriging_kernels as kernels
from beatknn.knn.learned.voting.weightings import Gradients, Weighed
from beatknn.problem import Floats

SMALLEST_NUGGET = 1e-4
_SYSTEMS_AT_ONCE = 64
_VECTOR = 32


class Kriging(NamedTuple):
    """`shape` is log nugget, log c and logit ν."""

    p: int
    start: tuple[float, ...] = (-1.0, -2.0, 0.0)
    follows_density: bool = False

    def first_scale(self, distances: Array) -> float:
        return 1 / max(float(np.mean(distances)), 1e-2)

    def weigh(self, queries: Array, references: Array, neighbours: Array, shape: Floats) -> Weighed:
        (n_queries, k), real = neighbours.shape, queries.dtype.type
        nugget, constant = real(np.exp(shape[0])), real(np.exp(shape[1]))
        smoothness, pairs = real(expit(shape[2]) * (self.p == 2)), (queries, references, neighbours, self.p == 1)
        points, by_point = np.zeros((2, k + 1, -(-queries.shape[1] // _VECTOR) * _VECTOR), real)
        work = np.empty((k + 1, k + 1), real)
        # Whole chunks, so that a system is solved by the same instructions wherever it stands.
        n_chunks = -(-n_queries // _SYSTEMS_AT_ONCE)
        distances = np.empty((n_queries, k + 1, k + 1), real)
        systems = np.zeros((n_chunks, k + 1, k, _SYSTEMS_AT_ONCE), real)
        kernels.covariances(*pairs, constant, smoothness, points, work, distances, systems)
        systems[:, np.arange(k), np.arange(k)] += nugget + real(SMALLEST_NUGGET)
        for chunk in systems:
            kernels.cholesky(chunk[:k], real(SMALLEST_NUGGET))

        def solve(columns: Array) -> Array:
            for chunk, vectors in zip(systems, columns, strict=True):
                kernels.cholesky_solve(chunk[:k], vectors)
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
            by_smoothness = kernels.covariances_gradient(
                *pairs, smoothness, distances, left, right, points, by_point, work, by_query, by_reference
            )
            by_shape = [
                -nugget * np.vdot(solved, weights),
                constant * left.sum(axis=1) @ right.sum(axis=1),
                smoothness * (1 - smoothness) * by_smoothness,
            ]
            return Gradients(by_query, by_reference, np.array(by_shape, np.float64))

        return Weighed(weights, backward)
