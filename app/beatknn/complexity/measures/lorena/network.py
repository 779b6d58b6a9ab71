"""Lorena's measures of the network that links near rows of one class: Density, ClsCoef and Hubs."""

from collections.abc import Callable

import numpy as np

from beatknn.complexity.measures.lorena.geometry import Geometry
from beatknn.complexity.measures.lorena.kernels import add_neighbour_sums, count_closed_pairs
from beatknn.problem import Floats, Ints

_MOST_STEPS = 300


def _degrees(space: Geometry) -> Ints:
    return np.concatenate([np.bitwise_count(links).sum(axis=1, dtype=np.int64) for links in space.links])


def sparseness(space: Geometry) -> float:
    """Density = 1 − 2|E| / (n(n − 1))."""
    return 1 - int(_degrees(space).sum()) / (space.n_rows * (space.n_rows - 1))


def clustering(space: Geometry) -> float:
    """ClsCoef = 1 − the mean share of a row's pairs of neighbours that are linked, 0 if it has no pair."""
    closed, degrees = np.zeros(space.n_rows, np.int64), _degrees(space)
    for own, links in zip(space.classes, space.links, strict=True):
        count_closed_pairs(links.view(np.uint64), closed[own])
    return 1 - float(np.mean(closed / np.maximum(degrees * (degrees - 1), 1)))


def hubs(space: Geometry) -> float:
    """Hubs = 1 − the mean hub score: the principal eigenvector of AᵀA, with its largest entry 1."""
    if not _degrees(space).any():
        return 1.0
    octets = [np.ascontiguousarray(links.T) for links in space.links]

    def spread(vector: Floats) -> Floats:
        sums = np.zeros(space.n_rows)
        for own, links in zip(space.classes, octets, strict=True):
            add_neighbour_sums(links, vector[own], np.zeros(256), sums[own])
        return sums

    scores = np.abs(_principal(lambda vector: spread(spread(vector)), space.n_rows))
    return float(np.mean(1 - scores / scores.max()))


def _principal(multiply: Callable[[Floats], Floats], size: int) -> Floats:
    """Where power iteration from all ones would end, by Lanczos's method.

    Equal components share the top eigenvalue. ARPACK then restarts at random and returns any mix of them.
    """
    basis = np.empty((min(_MOST_STEPS, size) + 1, size))
    basis[0] = size**-0.5
    projected = np.zeros((len(basis), len(basis)))
    for step in range(1, len(basis)):
        known, vector = basis[:step], multiply(basis[step - 1])
        projected[step - 1, :step] = known @ vector
        for _ in range(2):  # The second pass removes what rounding left of the first.
            vector -= (known @ vector) @ known
        values, vectors = np.linalg.eigh(projected[:step, :step])
        rest = np.linalg.norm(vector)
        if rest * abs(vectors[-1, -1]) <= 1e-10 * values[-1]:
            break
        basis[step] = vector / rest
    return np.asarray(vectors[:, -1] @ known)
