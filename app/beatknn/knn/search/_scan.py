"""Small searches among float32 points, where measuring whole tiles of rows is quicker than the engine's steps."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from beatknn.jit import for_kernels
from beatknn.knn.search._bounds import EPSILON, TILE, TINY, BoundMetric, Floats32, covering_bound
from beatknn.knn.search._engine import Index
from beatknn.knn.search._exact import NO_KEY, Lists, Neighbours, Power, key_of
from beatknn.knn.search._tree import leaf_order
from beatknn.knn.search.vectors import (
    F64,
    Memory,
    Value,
    Variable,
    aligned,
    bare_kernel,
    constant,
    loop,
    vectorised,
    when,
)
from beatknn.problem import Ints

_SORTING = 24
"""Sorting out a distance costs as much as this many columns."""
_FEW_CELLS, _FEW_CELLS_A_QUERY, _MOST_PAIRS = 2_000_000, 30_000, 250_000
_FEW_ROWS = 2048
"""Up to here, putting near rows into one tile takes longer than it saves."""


class _Tiles(NamedTuple):
    points: Floats32
    """(tiles, columns, TILE)"""
    rows: Ints
    """(tiles × TILE,) -1 in a lane that is not in use."""
    groups: Ints
    low: Floats32
    high: Floats32
    """(columns, tiles) The box around each tile."""
    manhattan: bool


class PointIndex:
    """An `Index` of float32 points, for p = 1 or 2. It finds the same neighbours, and sooner if the search is small."""

    def __init__(self, references: Floats32, k: int, p: float, groups: Ints | None = None) -> None:
        self._references, self._k, self._p, self._groups = references, k, p, groups
        self._index: Index | None = None

    def nearest(self, queries: Floats32, groups: Ints | None = None) -> Neighbours:
        """Give the queries' `groups` if the references have any."""
        if not (self._is_small(len(queries)) and self._tiles and np.isfinite(queries).all()):
            # Not a `cached_property`, whose lock in Python 3.11 would make all threads build their trees in turn.
            self._index = self._index or Index(for_kernels(self._references), self._k, self._p, groups=self._groups)
            return self._index.nearest(for_kernels(queries), groups)
        if queries.shape[1:] != self._references.shape[1:] or (groups is not None and len(groups) != len(queries)):
            raise ValueError("The queries do not fit the references.")  # kernels check no bounds
        n_places = max(len(self._tiles.rows), self._k) + TILE
        keys, scratch = np.empty((len(queries), 1, n_places), np.int64), np.empty((2, n_places), np.float32)
        groups = np.ones(len(queries), np.int64) if groups is None else np.array(groups, np.int64)
        length = _scan(self._tiles, np.array(queries, np.float32, order="C"), groups, self._k, scratch, keys)
        return Lists(np.sort(keys[:, :, :length]), self._k).neighbours(0)

    def _is_small(self, n_queries: int) -> bool:
        n_rows = len(self._references)
        cells = n_rows * (int(self._references.shape[1]) + _SORTING)
        return cells * n_queries <= _FEW_CELLS or (cells <= _FEW_CELLS_A_QUERY and n_rows * n_queries <= _MOST_PAIRS)

    @cached_property
    def _tiles(self) -> _Tiles | None:
        """None if a number is not finite, which `Index` refuses."""
        references, (n_rows, n_columns) = for_kernels(self._references, np.float32), self._references.shape
        if not np.isfinite(references).all():
            return None
        rows = np.full(n_rows + -n_rows % TILE, -1)
        metric = BoundMetric(Power.of(self._p), n_columns, np.zeros(n_columns, np.float32), boxed=False)
        rows[:n_rows] = leaf_order(metric, references) if n_rows > _FEW_ROWS else np.arange(n_rows)
        by_row = references[rows].reshape(len(rows) // TILE, TILE, n_columns)
        points = aligned((len(by_row), n_columns, TILE), np.float32)
        points[:] = by_row.transpose(0, 2, 1)
        groups = np.zeros(len(rows), np.int64) if self._groups is None else self._groups[rows].astype(np.int64)
        return _Tiles(points, rows, groups, by_row.min(axis=1).T.copy(), by_row.max(axis=1).T.copy(), self._p == 1)


@vectorised()
def _measure_tile(tiles: Any, tile: Value, query: Memory, group: Value, totals: Memory, keys: Memory) -> None:
    """The arithmetic is that of `_exact`. Squares of float32 numbers neither overflow nor underflow in float64."""
    for manhattan in (True, False):
        with when(tiles.manhattan if manhattan else ~tiles.manhattan):
            total = Variable(constant(F64, 0, TILE))
            for column in loop(0, query.shape[0]):
                gap = tiles.points.row(tile).load(column * TILE, TILE).to(F64) - query.load(column)
                total.value += abs(gap) if manhattan else gap * gap
            rows = tiles.rows.load(tile * TILE, TILE)
            allowed = (rows >= 0) & tiles.groups.load(tile * TILE, TILE).differs(group)
            totals.store(0, allowed.choose(total.value, np.inf))
            keys.store(0, allowed.choose(key_of(total.value if manhattan else total.value.sqrt(), rows), NO_KEY))


@bare_kernel
def _fill_bounds(tiles: _Tiles, query: Floats32, bounds: Floats32) -> None:
    """A total that no row of each tile undercuts, but for rounding."""
    bounds[: len(tiles.points)] = 0
    for column, value in enumerate(query):
        low, high = tiles.low[column], tiles.high[column]
        for tile in range(len(low)):
            gap = max(low[tile] - value, value - high[tile], np.float32(0))
            bounds[tile] += gap if tiles.manhattan else gap * gap


@bare_kernel
def _scan(tiles: _Tiles, queries: Floats32, groups: Ints, k: int, scratch: Floats32, keys: Ints) -> int:
    """Lists, unsorted, the rows that may be among each query's k nearest. Returns the length of the lists.

    The nearest few tiles are measured first. They say how far the others can be, and still matter.
    """
    bounds, totals, n_tiles, length = scratch[0], scratch[1], len(tiles.points), k
    margin = 1 + 2 * (queries.shape[1] + 8) * EPSILON
    for query in range(len(queries)):
        found, count, kept = keys[query, 0], 0, 0
        _fill_bounds(tiles, queries[query], bounds)
        done, limit = -1.0, float(covering_bound(bounds, n_tiles, 2 * k // TILE + 2))
        for _ in range(2):
            for tile in range(n_tiles):
                if done < bounds[tile] <= limit:
                    _measure_tile(tiles, tile, queries[query], groups[query], totals[count:], found[count:])
                    count += TILE
            done, limit = limit, covering_bound(totals, count, k) * margin + queries.shape[1] * TINY
        for place in range(count):
            found[np.uint64(kept)] = found[place]
            kept += totals[place] <= limit
        found[kept:length] = NO_KEY
        if kept > length:
            keys[:query, 0, length:kept], length = NO_KEY, kept
    return length
