"""A plain exact search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import kernel
from beatknn.problem import Bools, Floats, Ints

MIN_P, MAX_P = 0.1, 32.0


class Neighbours(NamedTuple):
    indices: NDArray[np.int32]
    distances: Floats


@dataclass(frozen=True, eq=False)
class FoldView:
    values: Floats
    weights: Floats
    nominal: Bools
    train: Bools
    query_values: Floats | None = None


@kernel()
def _scan(references, queries, p, weights, nominal, usable, groups, query_groups, indices, distances):  # type: ignore[no-untyped-def]
    k = indices.shape[1]
    deltas = np.empty(len(weights))
    for q in range(len(queries)):
        for r in range(len(references)):
            if not usable[r] or groups[r] == query_groups[q]:
                continue
            top = 0.0
            for j in range(len(weights)):
                delta = abs(references[r, j] - queries[q, j])
                deltas[j] = weights[j] * (1.0 if nominal[j] and delta > 0 else delta)
                top = max(top, deltas[j])
            if top > distances[q, k - 1] * 1.000001:
                continue
            if top > 0 and p < np.inf:
                total = 0.0
                for j in range(len(weights)):
                    x = deltas[j] / top
                    total += x if p == 1 else x * x if p == 2 else x**p
                top *= total ** (1 / p)
            mantissa, exponent = math.frexp(top)
            top = math.ldexp(np.floor(mantissa * 2.0**28 + 0.5), exponent - 28)
            at = k - 1
            if top < distances[q, at]:
                while at > 0 and distances[q, at - 1] > top:
                    distances[q, at], indices[q, at] = distances[q, at - 1], indices[q, at - 1]
                    at -= 1
                distances[q, at], indices[q, at] = top, r


def _search(view: FoldView, queries: Floats, k: int, p: float, groups: Ints, query_groups: Ints) -> Neighbours:
    found = Neighbours(np.full((len(queries), k), -1, np.int32), np.full((len(queries), k), np.inf))
    _scan(
        np.require(view.values, float, "CW"), np.require(queries, float, "CW"), float(p),
        np.require(view.weights, float, "CW"), np.require(view.nominal, bool, "CW"),
        np.require(view.train, bool, "CW"), np.require(groups, np.int64, "CW"),
        np.require(query_groups, np.int64, "CW"), *found,
    )  # fmt: skip
    return found


def nearest(
    references: Floats,
    queries: Floats,
    k: int,
    p: float = 2.0,
    *,
    weights: Floats | None = None,
    nominal: Bools | None = None,
    reference_groups: Ints | None = None,
    query_groups: Ints | None = None,
    threads: int = 1,
) -> Neighbours:
    n, d = references.shape
    view = FoldView(
        references,
        np.ones(d) if weights is None else weights,
        np.zeros(d, bool) if nominal is None else nominal,
        np.ones(n, bool),
    )
    if reference_groups is None or query_groups is None:
        reference_groups, query_groups = np.zeros(n, np.int64), np.ones(len(queries), np.int64)
    return _search(view, queries, k, p, reference_groups, query_groups)


class FoldSearch:
    def __init__(self, views: Sequence[FoldView], k: int, p: float, groups: Ints | None = None) -> None:
        self._views, self._k, self._p = views, k, p
        self._groups = np.arange(len(views[0].values)) if groups is None else groups

    def neighbours(self, rows: Ints) -> Neighbours:
        found = [
            _search(
                view,
                (view.values if view.query_values is None else view.query_values)[rows],
                self._k,
                self._p,
                self._groups,
                self._groups[rows],
            )
            for view in self._views
        ]
        return Neighbours(np.stack([f.indices for f in found]), np.stack([f.distances for f in found]))


def search_seconds(n_references: int, n_queries: int, n_features: int, p: float, n_views: int = 1) -> float:
    return n_queries * (n_references * n_features * 5e-11 + n_views * 3e-6)


def warm_up() -> None:
    nearest(np.zeros((2, 1)), np.zeros((1, 1)), 1)
