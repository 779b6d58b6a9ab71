"""Search indexes from Kordos's paper, to compare with the built-in search.

Each is built from the training rows' coordinates, in row-rank order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import kernel
from beatknn.knn.search import Neighbours, nearest, search_seconds
from beatknn.problem import Floats, Ints, Problem

PROBES = 5
"""The nearest clusters that the second stage searches."""

MAX_TREE_P = 8.0
"""Above it the library's powers underflow."""

_LLOYD_STEPS = 10
_ROWS_PER_CENTRE = 40


class Index(Protocol):
    def neighbours(self, queries: Floats, k: int) -> Neighbours: ...


@dataclass(frozen=True)
class IndexMethod:
    title: str
    build: Callable[[Floats, Problem, float], Index]
    seconds: Callable[[int, int, int, float], float]
    """To build it and answer, from the numbers of references, queries and features, and p."""
    approximate: bool = False
    needs_triangle_inequality: bool = False

    def obstacle(self, p: float) -> str | None:
        if self.needs_triangle_inequality and not (1 <= p <= MAX_TREE_P or p == math.inf):
            return f"a tree needs p from 1 to {MAX_TREE_P:g}, or infinite"
        return None


class _Tree:
    """scikit-learn's tree, asked again for more until ties at the k-th place can go by row rank."""

    def __init__(self, kind: str, points: Floats, _problem: Problem, p: float) -> None:
        from sklearn import neighbors

        # A power of two changes no digit, and keeps the library's powers from overflowing.
        self._unit = 2.0 ** math.frexp(np.abs(points).max())[1]
        self._points, self._p = points, p
        self._tree = getattr(neighbors, kind)(points / self._unit, metric="minkowski", p=p)

    def neighbours(self, queries: Floats, k: int) -> Neighbours:
        found, n = _no_neighbours(len(queries), k), len(self._points)
        open_rows = np.arange(len(queries))
        for asked in (k + 2, 4 * k + 8):
            if asked > n or not len(open_rows):
                break
            distances, indices = self._tree.query(queries[open_rows] / self._unit, asked)
            distances = _rounded(distances * self._unit)
            order = np.lexsort((indices, distances))[:, :k]
            found.indices[open_rows] = np.take_along_axis(indices, order, axis=1)
            found.distances[open_rows] = np.take_along_axis(distances, order, axis=1)
            open_rows = open_rows[distances[:, k - 1] >= distances[:, -1]]
        if len(open_rows):
            scanned = nearest(self._points, queries[open_rows], k, self._p)
            found.indices[open_rows], found.distances[open_rows] = scanned
        return found


class _Clusters:
    """Kordos's two stages: the nearest of √n cluster centres, then the rows of those clusters."""

    def __init__(self, points: Floats, problem: Problem, p: float) -> None:
        centres = _k_means(points, math.isqrt(len(points)), p)
        used, cluster = np.unique(nearest(centres, points, 1, p).indices[:, 0], return_inverse=True)
        self._centres, self._p = centres[used], p
        self._members = _split_by(cluster, len(used))
        self._points = [points[members] for members in self._members]
        self._sole_class = np.array(
            [problem.y[m[0]] if problem.n_classes and not np.ptp(problem.y[m]) else -1 for m in self._members]
        )

    def neighbours(self, queries: Floats, k: int) -> Neighbours:
        found = _no_neighbours(len(queries), k)
        probed = nearest(self._centres, queries, min(PROBES, len(self._centres)), self._p).indices
        classes = self._sole_class[probed]
        settled = (classes[:, 0] >= 0) & (classes == classes[:, :1]).all(axis=1)
        # Where all the clusters hold one class, any member gives the answer and no second stage runs.
        found.indices[settled, 0] = np.array([members[0] for members in self._members])[probed[settled, 0]]
        found.distances[settled, 0] = 0.0
        open_rows = np.flatnonzero(~settled)
        visits = _split_by(probed[open_rows].ravel(), len(self._centres))
        for members, points, visit in zip(self._members, self._points, visits, strict=True):
            if len(rows := open_rows[visit // probed.shape[1]]):
                more = nearest(points, queries[rows], min(k, len(members)), self._p)
                _merge(found.indices, found.distances, rows, members[more.indices], more.distances)
        return found


def _k_means(points: Floats, count: int, p: float) -> Floats:
    """Lloyd's steps under the model's own distance. The first rows are a seeded sample."""
    sample, centres = points[: count * _ROWS_PER_CENTRE], points[:count].copy()
    for _ in range(_LLOYD_STEPS):
        cluster = nearest(centres, sample, 1, p).indices[:, 0]
        sums, sizes = np.zeros_like(centres), np.bincount(cluster, minlength=count)[:, None]
        np.add.at(sums, cluster, sample)
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return centres


def _split_by(codes: NDArray[np.integer], count: int) -> list[Ints]:
    """For each code, the ascending positions that hold it."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes, minlength=count))[:-1])


def _no_neighbours(rows: int, k: int) -> Neighbours:
    return Neighbours(np.full((rows, k), -1, np.int32), np.full((rows, k), np.inf))


def _rounded(distances: Floats) -> Floats:
    """As the built-in search rounds them."""
    mantissas, exponents = np.frexp(distances)
    return np.asarray(np.ldexp(np.floor(mantissas * 2.0**28 + 0.5), exponents - 28))


@kernel()
def _merge(indices: NDArray[np.int32], distances: Floats, rows: Ints, more: Ints, farther: Floats) -> None:
    """Merge sorted lists into the sorted lists of `rows`. Ties go to the lower index."""
    for i, row in enumerate(rows):
        old_indices, old_distances = indices[row].copy(), distances[row].copy()
        old = new = 0
        for at in range(indices.shape[1]):
            if new < more.shape[1] and (farther[i, new], more[i, new]) < (
                old_distances[old],
                old_indices[old],
            ):
                indices[row, at], distances[row, at] = more[i, new], farther[i, new]
                new += 1
            else:
                indices[row, at], distances[row, at] = old_indices[old], old_distances[old]
                old += 1


def _tree_seconds(n: int, m: int, d: int, p: float) -> float:
    # Past a dozen dimensions a tree visits nearly every row. Other powers call `pow` for every term.
    visited, term = min(n, 500 * 2 ** min(d / 1.5, 30)), 1e-9 if p in (1, 2, math.inf) else 1e-8
    return 2e-8 * n * d * math.log2(n + 1) + m * (1e-4 + visited * (d + 5) * term)


def _cluster_seconds(n: int, m: int, d: int, p: float) -> float:
    count = math.isqrt(n)
    building = search_seconds(count, n + _LLOYD_STEPS * min(n, count * _ROWS_PER_CENTRE), d, p, 1)
    return building + count * search_seconds(count, PROBES * m // count + 1, d, p, 1)


SEARCHES = {
    "kd_tree": IndexMethod("KD-tree", partial(_Tree, "KDTree"), _tree_seconds, needs_triangle_inequality=True),
    "ball_tree": IndexMethod("Ball tree", partial(_Tree, "BallTree"), _tree_seconds, needs_triangle_inequality=True),
    "clusters": IndexMethod("Two-stage search through clusters", _Clusters, _cluster_seconds, approximate=True),
}
