"""Bounds for wide Euclidean data from matrix products: |q - x|² = |q|² + |x|² - 2 q·x, less its rounding error."""

from typing import NamedTuple

import numpy as np

from beatknn.knn.search._pool import TILE, Pool, offer, trim
from beatknn.knn.search._space import EPSILON, Boxes, Floats32
from beatknn.knn.search._tree import Queries
from beatknn.knn.search._types import Ints32
from beatknn.knn.simd.compiling import bare_kernel
from beatknn.problem import Ints

_BLOCK = 32 * TILE


class _Block(NamedTuple):
    points: Floats32
    norms: Floats32
    ids: Ints32
    groups: Ints
    earlier_only: bool


@bare_kernel
def _offer_block(pool: Pool, block: _Block, products: Floats32, norms: Floats32, groups: Ints) -> None:
    for query in range(len(products)):
        bounds = products[query]
        for i in range(len(bounds)):
            bounds[i] = max(norms[query] + block.norms[i] - np.float32(2) * bounds[i], np.float32(0))
        for tile in range(len(bounds) // TILE):
            if offer(pool, query, groups[query], bounds, tile * TILE, block, tile):
                trim(pool, query)
        trim(pool, query)


def _lowered_norms(points: Floats32) -> Floats32:
    """In any order of summation, 2 q·x is off by at most d·ε/2·(|q|² + |x|²); twice that is taken off."""
    norms = np.einsum("ij,ij->i", points, points, dtype=np.float64)
    return np.asarray(norms * (1 - (points.shape[1] + 8) * EPSILON), np.float32)


class Products:
    def __init__(self, points: Floats32, rows: Ints, groups: Ints, earlier_only: bool) -> None:
        self._blocks = []
        for start in range(0, len(rows), _BLOCK):
            here = slice(start, start + _BLOCK)
            spare = (0, -len(rows[here]) % TILE)
            padded = np.pad(points[here], (spare, (0, 0))) if spare[1] else points[here]
            ids = np.pad(rows[here].astype(np.int32), spare, constant_values=-1)
            self._blocks.append(_Block(padded, _lowered_norms(padded), ids, np.pad(groups[here], spare), earlier_only))

    def leaves_of(self, rows: Ints) -> Ints:
        return np.zeros_like(rows)

    def homes(self, boxes: Boxes, groups: Ints) -> Ints:
        return np.zeros_like(groups)

    def fill(self, pool: Pool, queries: Queries) -> None:
        norms = _lowered_norms(queries.low)
        for block in self._blocks:
            _offer_block(pool, block, queries.low @ block.points.T, norms, queries.groups)
