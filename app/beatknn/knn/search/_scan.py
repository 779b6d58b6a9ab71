"""Small searches among float32 points, where measuring every pair is quicker than preparing and asking a tree."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from beatknn.jit import for_kernels
from beatknn.knn.search._bounds import TILE, Floats32
from beatknn.knn.search._engine import Index
from beatknn.knn.search._exact import NO_KEY, Lists, Neighbours, key_of
from beatknn.knn.search.vectors import (
    F64,
    I64,
    Memory,
    Value,
    Variable,
    aligned,
    bare_kernel,
    constant,
    lane_numbers,
    loop,
    vectorised,
    when,
)
from beatknn.problem import Ints

_SORTING = 24
"""Sorting out a distance costs as much as this many columns."""
_FEW_CELLS, _FEW_CELLS_A_QUERY, _MOST_PAIRS = 2_000_000, 30_000, 250_000


class _Tiles(NamedTuple):
    points: Floats32
    """(tiles, columns, TILE)"""
    groups: Ints
    n_rows: int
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
        keys = np.empty((len(queries), 1, max(len(self._tiles.groups), self._k + 1)), np.int64)
        groups = np.ones(len(queries), np.int64) if groups is None else np.array(groups, np.int64)
        _scan(self._tiles, np.array(queries, np.float32, order="C"), groups, keys)
        if keys.shape[2] > 4 * self._k:
            keys.partition(self._k)
            keys = keys[:, :, : self._k].copy()
        keys.sort()
        return Lists(keys, self._k).neighbours(0)

    def _is_small(self, n_queries: int) -> bool:
        n_rows = len(self._references)
        cells = n_rows * (int(self._references.shape[1]) + _SORTING)
        return cells * n_queries <= _FEW_CELLS or (cells <= _FEW_CELLS_A_QUERY and n_rows * n_queries <= _MOST_PAIRS)

    @cached_property
    def _tiles(self) -> _Tiles | None:
        """None if a number is not finite, which `Index` refuses."""
        n_rows, n_columns = self._references.shape
        rows = np.minimum(np.arange(n_rows + -n_rows % TILE), n_rows - 1)
        points = aligned((len(rows) // TILE, n_columns, TILE), np.float32)
        points[:] = self._references[rows].reshape(len(points), TILE, n_columns).transpose(0, 2, 1)
        groups = np.zeros(len(rows), np.int64) if self._groups is None else self._groups[rows].astype(np.int64)
        return _Tiles(points, groups, n_rows, self._p == 1) if np.isfinite(points).all() else None


@vectorised()
def _fill_keys(tiles: Any, query: Memory, group: Value, keys: Memory) -> None:
    """The arithmetic is that of `_exact`. Squares of float32 numbers neither overflow nor underflow in float64."""
    for manhattan in (True, False):
        with when(tiles.manhattan if manhattan else ~tiles.manhattan):
            for tile in loop(0, tiles.points.shape[0]):
                total = Variable(constant(F64, 0, TILE))
                for column in loop(0, query.shape[0]):
                    gap = tiles.points.row(tile).load(column * TILE, TILE).to(F64) - query.load(column)
                    total.value += abs(gap) if manhattan else gap * gap
                rows = lane_numbers(TILE).to(I64) + tile * TILE
                allowed = (rows < tiles.n_rows) & tiles.groups.load(tile * TILE, TILE).differs(group)
                found = key_of(total.value if manhattan else total.value.sqrt(), rows)
                keys.store(tile * TILE, allowed.choose(found, NO_KEY))


@bare_kernel
def _scan(tiles: _Tiles, queries: Floats32, groups: Ints, keys: Ints) -> None:
    for query in range(len(queries)):
        _fill_keys(tiles, queries[query], groups[query], keys[query])
        keys[query, 0, len(tiles.groups) :] = NO_KEY
