"""Each query's candidates, unsorted. Invariant: every row seen whose bound is within the cutoff is in the pool."""

import math
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.search._memory import reused
from beatknn.knn.search._space import Floats32
from beatknn.knn.search._types import Ints32
from beatknn.knn.simd.compiling import bare_kernel
from beatknn.knn.simd.vectors import F32, I64, Memory, Value, Variable, constant, loop, vectorised, when
from beatknn.problem import Ints

TILE = 32
"""Rows, or boxes, that lie along the lanes together."""
POOL_CELLS = 2**19
_LANES = 16
_SPARE = TILE + _LANES
_HALVINGS = 14


class Pool(NamedTuple):
    bounds: Floats32
    """(queries, capacity)"""
    rows: Ints32
    counts: Ints
    cutoffs: Floats32
    marks: Floats32
    """About the `wanted`-th smallest bound. The cutoff follows it down, at `stretch` times its height."""
    floors: Floats32
    """The cutoff stays above this, where float32 cannot tell rows from duplicates."""
    trim_at: Ints
    wanted: int
    stretch: float

    @classmethod
    def empty(cls, cutoffs: Floats32, floors: Floats32, capacity: int, wanted: int, stretch: float) -> "Pool":
        shape = len(cutoffs), capacity + _SPARE
        counts = np.zeros(len(cutoffs), np.int64)
        rows, bounds = reused("pool", 2 * math.prod(shape), np.int32).reshape(2, *shape)
        trim_at = counts + min(capacity, 4 * wanted + 64)
        return cls(
            bounds.view(np.float32),
            rows,
            counts,
            cutoffs.copy(),
            cutoffs.copy(),
            floors,
            trim_at,
            wanted,
            stretch,
        )


def may_be_neighbours(groups: Value, query_group: Value, earlier_only: Value) -> Value:
    """Which rows are outside the query's group and, if the groups are times, before it."""
    latest = earlier_only.choose(query_group, np.iinfo(np.int64).max)
    return groups.differs(query_group) & (groups <= latest)


@vectorised("boolean")
def offer(pool: Any, query: Value, group: Value, bounds: Memory, at: Value, tiles: Any, tile: Value) -> Value:
    """Adds a tile's rows that are within the cutoff and outside the group. True if it is time to `trim`."""
    cutoff = pool.cutoffs.load(query)
    due = Variable(query < 0)
    every = bounds.load(at, TILE)
    with when((every <= cutoff).bitmask().differs(0)):
        count: Value = pool.counts.load(query)
        for lane in range(0, TILE, _LANES):
            bound, rows = (
                every.shuffle(range(lane, lane + _LANES)),
                tiles.ids.load(tile * TILE + lane, _LANES),
            )
            allowed = may_be_neighbours(tiles.groups.load(tile * TILE + lane, _LANES), group, tiles.earlier_only)
            wanted = (bound <= cutoff) & (rows >= 0) & allowed
            pool.bounds.row(query).store_packed(count, bound, wanted)
            pool.rows.row(query).store_packed(count, rows, wanted)
            count = count + wanted.bitmask().count_ones()
        pool.counts.store(query, count)
        trim_at: Value = pool.trim_at.load(query)
        due.value = count > trim_at
    return due.value


@vectorised()
def _seal(bounds: Memory, count: Value) -> None:
    """NaN fails every comparison, so the loops below need no care for their last lanes."""
    bounds.store(count, constant(F32, np.nan, _LANES))


@vectorised("int64")
def _count_within(bounds: Memory, count: Value, limit: Value) -> Value:
    total = Variable(constant(I64, 0))
    for at in loop(0, count, _LANES):
        total.value += (bounds.load(at, _LANES) <= limit).bitmask().count_ones()
    return total.value


@vectorised("float32")
def _least_positive(bounds: Memory, count: Value) -> Value:
    least = Variable(constant(F32, np.inf, _LANES))
    for at in loop(0, count, _LANES):
        bound = bounds.load(at, _LANES)
        least.value = (bound > 0).choose(bound, np.inf).min(least.value)
    return least.value.reduce(Value.min)


@vectorised("float32")
def largest(bounds: Memory, count: Value) -> Value:
    """Of a pool that has been trimmed."""
    most = Variable(constant(F32, 0, _LANES))
    for at in loop(0, count, _LANES):
        most.value = bounds.load(at, _LANES).max(most.value)
    return most.value.reduce(Value.max)


@vectorised("float32")
def _between(low: Value, high: Value) -> Value:
    """Halfway between the bit patterns: close to the geometric mean."""
    return (low.reinterpret() + ((high.reinterpret() - low.reinterpret()) >> 1)).reinterpret()


@vectorised("int64")
def _keep_within(bounds: Memory, rows: Memory, count: Value, limit: Value) -> Value:
    kept = Variable(constant(I64, 0))
    for at in loop(0, count, _LANES):
        bound = bounds.load(at, _LANES)
        wanted = bound <= limit
        rows.store_packed(kept.value, rows.load(at, _LANES), wanted)
        bounds.store_packed(kept.value, bound, wanted)
        kept.value += wanted.bitmask().count_ones()
    return kept.value


@bare_kernel
def trim(pool: Pool, query: int) -> None:
    """Lowers the cutoff as far as the pool allows, by bisection, and drops the rows beyond it."""
    bounds, rows, count = pool.bounds[query], pool.rows[query], pool.counts[query]
    capacity, wanted = len(bounds) - _SPARE, pool.wanted
    _seal(bounds, count)
    if count >= wanted:
        low, high = _least_positive(bounds, count), largest(bounds, count)
        if _count_within(bounds, count, 0.0) >= wanted:
            high = np.float32(0)
        else:
            for _ in range(_HALVINGS):
                middle = _between(low, high)
                within = _count_within(bounds, count, middle)
                low, high = (low, middle) if within >= wanted else (middle, high)
                if 0 <= within - wanted <= wanted >> 3:
                    break
        pool.marks[query] = high
        cutoff = np.float32(min(pool.cutoffs[query], high * pool.stretch + pool.floors[query]))
        if count > capacity and _count_within(bounds, count, cutoff) > capacity - capacity // 4:
            # Too many rows are about as near. Leave them to a larger pool.
            cutoff = high if _count_within(bounds, count, high) <= capacity // 2 else np.float32(-1)
        pool.cutoffs[query] = cutoff
        count = pool.counts[query] = _keep_within(bounds, rows, count, cutoff)
        pool.trim_at[query] = min(capacity, 2 * count + 16)
        _seal(bounds, count)
