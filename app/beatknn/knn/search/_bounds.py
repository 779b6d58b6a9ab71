"""Lower bounds on distances in float32, and each query's pool of the rows whose bounds are lowest.

A column gets the smallest weight that any view gives it. Where views disagree on the values, a row is the box
around all its versions, and the distance is that between boxes.
"""

import copy
import math
import threading
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from beatknn.knn.search._exact import FORMULAS, FoldView, Ints32, Power, distinct
from beatknn.knn.search.vectors import (
    F32,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    aligned,
    bare_kernel,
    constant,
    loop,
    register_lanes,
    vectorised,
)
from beatknn.problem import Floats, Ints

Floats32 = NDArray[np.float32]

EPSILON = 2.0**-23
TINY = 1e-36
"""Covers whatever float32 loses to underflow."""

_SAMPLE = 128
# Above this, powers leave float32's range; the largest difference bounds the distance closely by then.
_LARGEST_P = 8.0


class BoundMetric(NamedTuple):
    """What kernels need to know of the space. Numeric columns come first."""

    power: Power
    n_numeric: int
    mismatch: Floats32
    """(columns,) What a nominal column adds to a total when two rows differ in it."""
    boxed: bool


class Boxes(NamedTuple):
    low: Floats32
    high: Floats32
    """The same array as `low` if rows are points."""


@bare_kernel
def _enclose(
    values: Floats,
    rows: Ints,
    columns: Ints,
    centre: Floats,
    scale: Floats,
    limit: float,
    boxes: Boxes,
    first: bool,
) -> None:
    low, high = boxes
    for i in range(len(rows)):
        row = values[rows[i]]
        for j in range(len(columns)):
            # Halved, so that the difference cannot overflow. Clipping only brings rows closer.
            z = (0.5 * row[np.uint64(columns[j])] - 0.5 * centre[j]) * scale[j] * 2
            z = min(max(z, -limit), limit)
            if first:
                low[i, j] = high[i, j] = z
            else:
                low[i, j], high[i, j] = min(low[i, j], z), max(high[i, j], z)


def _middle(sample: Floats) -> Floats:
    return np.asarray(np.sort(sample, axis=0)[len(sample) // 2])


def _view_scales(weights: Floats, spread: Floats) -> Floats:
    """Each view's unit of length: it makes the views alike, and the widest column about 1 wide."""
    widths = weights * spread
    scales = widths.sum(axis=1)
    scales *= widths.max(initial=0) / scales.max()
    return np.where((scales > 1e-300) & (scales < math.inf), scales, 1.0)


class BoundSpace:
    """In view v, a distance is at least `scales[v] * (root(bound * shrink - TINY) - slack of the query)`.

    Below p = 1 it is the totals that obey the triangle inequality, and the slack is taken off before the root.
    """

    def __init__(self, views: Sequence[FoldView], p: float) -> None:
        sources, source_of = distinct([view.values for view in views])
        nominal, step = views[0].nominal, max(1, len(sources[0]) // _SAMPLE)
        weights = np.array([view.weights for view in views])
        sample = sources[0][::step]
        with np.errstate(all="ignore"):
            centre = _middle(sample)
            deviations = np.sort(np.abs(sample / 2 - centre / 2), axis=0)
            usual = deviations[len(sample) * 9 // 10]
            spread = np.where(nominal, 1, np.where(usual > 0, usual, deviations[-1]))
            self.scales = _view_scales(weights, spread)
            least = np.minimum((weights / self.scales[:, None]).min(axis=0), 1e300)
            centres = [centre] + [np.nan_to_num(centre + _middle(source[::step] - sample)) for source in sources[1:]]
            widths = least * spread

        used = np.flatnonzero(least > 0)
        # The widest columns come first, so that a scan can soon give up on rows that are far away.
        self._columns = used[np.lexsort((-widths[used], nominal[used]))]
        nominal, least = nominal[self._columns], least[self._columns]
        self._scale = np.where(nominal, 1.0, least)
        centres = [np.where(nominal, 0.0, each[self._columns]) for each in centres]
        self._references = list(zip(sources, centres, strict=True))
        pairs = {(id(view.queries), s): (view.queries, centres[s]) for view, s in zip(views, source_of, strict=True)}
        self._queries = list(pairs.values())

        self._least, self._n_numeric = least, int((~nominal).sum())
        self._set_power(p)

    def _set_power(self, p: float) -> None:
        power = Power.of(p if p <= _LARGEST_P else math.inf)
        self._limit = 1e30 ** (1 / max(power.exponent, 2)) / 2
        mismatch = (np.minimum(self._least, self._limit) ** power.exponent).astype(np.float32)
        # A small p would blow the slack up; the query's box is widened instead.
        self.metric = BoundMetric(power, self._n_numeric, mismatch, len(self._queries) > 1 or p < 0.5)
        self.shrink = math.exp(-(len(self._columns) + 32) * EPSILON - (0 if power.p in FORMULAS else 1e-4))

    def with_power(self, p: float) -> "BoundSpace":
        space = copy.copy(self)
        space._set_power(p)
        return space

    def embeds_as(self, other: "BoundSpace") -> bool:
        """For two powers of the same views: whether the rows have the same boxes."""
        return (self._limit, self.metric.boxed) == (other._limit, other.metric.boxed)

    def with_queries(self, queries: Floats) -> "BoundSpace":
        """For a space of one view."""
        space = copy.copy(self)
        space._queries = [(queries, self._queries[0][1])]
        return space

    def _embed(self, versions: list[tuple[Floats, Floats]], rows: Ints) -> Boxes:
        low = np.empty((len(rows), len(self._columns)), np.float32)
        boxes = Boxes(low, np.empty_like(low) if self.metric.boxed else low)
        for i, (values, centre) in enumerate(versions):
            _enclose(values, rows, self._columns, centre, self._scale, self._limit, boxes, i == 0)
        return boxes

    def references(self, rows: Ints) -> Boxes:
        return self._embed(self._references, rows)

    def queries(self, rows: Ints) -> tuple[Boxes, Floats]:
        """The queries, and the slack of each: what rounding to float32 may have added to a distance.

        Rounding moves a difference by at most ε/2·(|q| + |x|) <= ε·|q| + ε/2·|q - x|; `shrink` has the last term.
        """
        low, high = boxes = self._embed(self._queries, rows)
        if self.metric.boxed:
            low -= np.abs(low) * (2 * EPSILON) + TINY
            high += np.abs(high) * (2 * EPSILON) + TINY
            return boxes, np.full(len(rows), TINY)
        slack = np.empty(len(rows))
        _fill_slack(low, self.metric.n_numeric, min(self.metric.power.p, 1.0), slack)
        return boxes, slack

    def bound_for(self, distances: Floats, slack: Floats) -> Floats32:
        """A bound beyond which rows are surely farther than these distances, given in this space's unit."""
        bounds = np.empty(len(distances), np.float32)
        _fill_bounds(distances, slack, self.metric.power.exponent, (1 + 4 * EPSILON) / self.shrink, bounds)
        return bounds


@bare_kernel
def _fill_slack(queries: Floats32, n_numeric: int, power: float, slack: Floats) -> None:
    share, least = (2 * EPSILON) ** power, (n_numeric + 1) * TINY**power
    for i in range(len(slack)):
        size = 0.0
        for j in range(n_numeric):
            size += abs(queries[i, j]) if power == 1 else abs(queries[i, j]) ** power
        slack[i] = size * share + least


@bare_kernel
def _fill_bounds(distances: Floats, slack: Floats, exponent: float, margin: float, bounds: Floats32) -> None:
    for i in range(len(bounds)):
        if exponent < 1:
            total = distances[i] ** exponent + slack[i]
        else:
            total = distances[i] + slack[i]
            total = total if exponent == 1 else total * total if exponent == 2 else total**exponent
        bounds[i] = (total + 2 * TINY) * margin


# Scratch memory that a thread keeps: fresh pages would cost more than the search that fills them.

_MOST_KEPT = 2**22
_kept = threading.local()


def reused(purpose: str, size: int, dtype: type[np.generic]) -> NDArray[Any]:
    """Unfilled, and valid until this thread next asks with the same purpose."""
    if size > _MOST_KEPT:
        return np.empty(size, dtype)
    if not hasattr(_kept, purpose):
        setattr(_kept, purpose, aligned((_MOST_KEPT,), dtype))
    memory: NDArray[Any] = getattr(_kept, purpose)
    return memory[:size]


# Each query's candidates, unsorted. Invariant: every row seen whose bound is within the cutoff is in the pool.

TILE = 32
"""Rows, or boxes, that lie along the lanes together."""
POOL_CELLS = 2**19
_MOST_LANES = 16
_SPARE = TILE + _MOST_LANES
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


def may_be_neighbours(tiles: Any, tile: Value, query_group: Value) -> list[Value]:
    """Which lanes of a tile are in use, outside the query's group and, if the groups are times, before it."""
    ids, groups = (each.load(tile * TILE, TILE).registers() for each in (tiles.ids, tiles.groups))
    # The bits of the difference that must not all be 0: its sign, or any.
    telling = tiles.earlier_only.choose(constant(I32, -(2**31)), -1)
    return [(rows >= 0) & ((group - query_group) & telling).differs(0) for rows, group in zip(ids, groups, strict=True)]


def any_within(pool: Any, query: Value, bounds: Value) -> Value:
    truth: Value = (reduce(Value.min, bounds.registers()) <= pool.cutoffs.load(query)).bitmask().differs(0)
    return truth


def offer(pool: Any, query: Value, group: Value, bounds: Value, tiles: Any, tile: Value) -> Value:
    """Adds a tile's rows that are within the cutoff and outside the group. True if it is time to `trim`."""
    cutoff, count = pool.cutoffs.load(query), pool.counts.load(query)
    ids = tiles.ids.load(tile * TILE, TILE).registers()
    for bound, rows, allowed in zip(bounds.registers(), ids, may_be_neighbours(tiles, tile, group), strict=True):
        wanted = (bound <= cutoff) & allowed
        pool.bounds.row(query).store_packed(count, bound, wanted)
        pool.rows.row(query).store_packed(count, rows, wanted)
        count = count + wanted.bitmask().count_ones()
    pool.counts.store(query, count)
    due: Value = count > pool.trim_at.load(query)
    return due


@vectorised()
def _seal(bounds: Memory, count: Value) -> None:
    """NaN fails every comparison, so the loops below need no care for their last lanes."""
    bounds.store(count, constant(F32, np.nan, _MOST_LANES))


@vectorised("int64")
def _count_within(bounds: Memory, count: Value, limit: Value) -> Value:
    totals = Variable(constant(I32, 0, _MOST_LANES))
    for at in loop(0, count, _MOST_LANES):
        totals.value -= (bounds.load(at, _MOST_LANES) <= limit).to(I32)  # true is -1
    return totals.value.reduce(Value.__add__).to(I64)


@vectorised("float32")
def _least_positive(bounds: Memory, count: Value) -> Value:
    """Compared as integers less 1, without their sign, so that 0 comes last."""
    least = Variable(constant(F32, np.inf, _MOST_LANES).reinterpret() - 1)
    for at in loop(0, count, _MOST_LANES):
        least.value = ((bounds.load(at, _MOST_LANES).reinterpret() - 1) & (2**31 - 1)).min(least.value)
    return (least.value.reduce(Value.min) + 1).reinterpret()


@vectorised("float32")
def _largest(bounds: Memory, count: Value) -> Value:
    most = Variable(constant(F32, 0, _MOST_LANES))
    for at in loop(0, count, _MOST_LANES):
        most.value = bounds.load(at, _MOST_LANES).max(most.value)
    return most.value.reduce(Value.max)


@vectorised("float32")
def _between(low: Value, high: Value) -> Value:
    """Halfway between the bit patterns: close to the geometric mean."""
    return (low.reinterpret() + ((high.reinterpret() - low.reinterpret()) >> 1)).reinterpret()


@vectorised("int64")
def _keep_within(bounds: Memory, rows: Memory, count: Value, limit: Value) -> Value:
    kept, lanes = Variable(constant(I64, 0)), register_lanes(32)
    for at in loop(0, count, lanes):
        bound = bounds.load(at, lanes)
        wanted = bound <= limit
        rows.store_packed(kept.value, rows.load(at, lanes), wanted)
        bounds.store_packed(kept.value, bound, wanted)
        kept.value += wanted.bitmask().count_ones()
    return kept.value


@bare_kernel
def covering_bound(bounds: Floats32, count: int, wanted: int) -> np.float32:
    """A low number that `wanted` of the first bounds are within, or else all, by bisection.

    It overwrites up to `TILE` numbers after them.
    """
    _seal(bounds, count)
    if _count_within(bounds, count, 0.0) >= wanted:
        return np.float32(0)
    low, high = _least_positive(bounds, count), _largest(bounds, count)
    for _ in range(_HALVINGS):
        middle = _between(low, high)
        within = _count_within(bounds, count, middle)
        low, high = (low, middle) if within >= wanted else (middle, high)
        if 0 <= within - wanted <= wanted >> 3:
            break
    return np.float32(high)


@bare_kernel
def trim(pool: Pool, query: int) -> None:
    """Lowers the cutoff as far as the pool allows, and drops the rows beyond it."""
    bounds, rows, count = pool.bounds[query], pool.rows[query], pool.counts[query]
    capacity, wanted = len(bounds) - _SPARE, pool.wanted
    if count >= wanted:
        high = covering_bound(bounds, count, wanted)
        pool.marks[query] = high
        cutoff = np.float32(min(pool.cutoffs[query], high * pool.stretch + pool.floors[query]))
        if count > capacity and _count_within(bounds, count, cutoff) > capacity - capacity // 4:
            # Too many rows are about as near. Leave them to a larger pool.
            cutoff = high if _count_within(bounds, count, high) <= capacity // 2 else np.float32(-1)
        pool.cutoffs[query] = cutoff
        count = pool.counts[query] = _keep_within(bounds, rows, count, cutoff)
        pool.trim_at[query] = min(capacity, 2 * count + 16)
