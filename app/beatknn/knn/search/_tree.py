"""A k-d tree with 32 children to a node, searched by a batch of queries together.

A node's children lie along the vector lanes, as do a leaf's rows, and each is met once by all the queries that
may need it. So where boxes prune nothing, in many dimensions, the walk is a cache-blocked scan.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.search._bounds import (
    TILE,
    BoundMetric,
    Boxes,
    Floats32,
    Pool,
    any_within,
    may_be_neighbours,
    offer,
    reused,
    trim,
)
from beatknn.knn.search._exact import Formula, Ints32, switch
from beatknn.knn.search.vectors import (
    F32,
    I64,
    Memory,
    Value,
    Variable,
    aligned,
    bare_kernel,
    bitmask_of,
    constant,
    loop,
    lowest_one,
    vectorised,
    when,
)
from beatknn.problem import Floats, Ints

TILE_BITS = 5
STRETCH = 12
"""The columns that are added up between two checks of whether a leaf can still matter to a query."""
MIXED = -1
"""The group of a box that holds several."""


class Tiles(NamedTuple):
    """The tree, level by level from the root. Position i of a level has the tile `starts[level] + i`."""

    low: Floats32
    """(tiles, columns, TILE)"""
    high: Floats32
    """Without the leaves, if rows are points."""
    ids: Ints32
    """(tiles, TILE) The rows of a leaf; -1 in a lane that is not in use."""
    groups: Ints32
    starts: Ints
    """Level 0 has the leaves."""
    earlier_only: bool
    """Whether the groups are times. A box then has the earliest time of its rows."""


class Queries(NamedTuple):
    low: Floats32
    high: Floats32
    groups: Ints32
    homes: Ints
    """The leaf where each query's search begins."""


class _Scratch(NamedTuple):
    visitors: Ints32
    """(levels, TILE, queries and one spare) The queries that may need each child of the node at hand."""
    n_visitors: Ints32
    bounds: Floats32
    """(queries and one spare, TILE) From each visitor to the leaf at hand."""


def _add_mismatch(metric: Any, total: Value, differs: Value, column: Value) -> Value:
    term = differs.choose(total.like(metric.mismatch.load(column)), 0)
    is_sum: Value = metric.power.p < np.inf
    return is_sum.choose(total + term, total.max(term))


def _box_bounds(metric: Any, tiles: Any, tile: Value, queries: Any, query: Value) -> Value:
    low, high = tiles.low.row(tile), tiles.high.row(tile)
    query_low, query_high = queries.low.row(query), queries.high.row(query)

    def gap(column: Value) -> Value:
        above: Value = low.load(column * TILE, TILE) - query_high.load(column)
        below = above.like(query_low.load(column)) - high.load(column * TILE, TILE)
        # As integers, floats keep their order where it matters here, and more of the processor can compare them.
        return above.reinterpret().max(below.reinterpret()).max(0).reinterpret()

    total = Variable(constant(F32, 0, TILE))
    for formula in switch(metric.power.formula):
        for column in loop(0, metric.n_numeric):
            total.value = formula.add(total.value, gap(column), metric.power.p)
    for column in loop(metric.n_numeric, queries.low.shape[1]):
        total.value = _add_mismatch(metric, total.value, gap(column) > 0, column)
    return total.value


@vectorised("int64")
def _children_in_use(tiles: Any, tile: Value) -> Value:
    return bitmask_of([ids >= 0 for ids in tiles.ids.load(tile * TILE, TILE).registers()])


def _children(metric: Any, tiles: Any, tile: Value, queries: Any, query: Value) -> list[tuple[Value, Value]]:
    """The bounds from a query to a node's children, and which of them may hold its neighbours."""
    bounds = _box_bounds(metric, tiles, tile, queries, query).registers()
    return list(zip(bounds, may_be_neighbours(tiles, tile, queries.groups.load(query)), strict=True))


@vectorised("int64")
def _children_within(metric: Any, tiles: Any, tile: Value, queries: Any, query: Value, cutoff: Value) -> Value:
    children = _children(metric, tiles, tile, queries, query)
    return bitmask_of([allowed & (bounds <= cutoff) for bounds, allowed in children])


@vectorised("int64")
def _nearest_child(metric: Any, tiles: Any, tile: Value, queries: Any, query: Value) -> Value:
    parts = [allowed.choose(bounds, np.inf) for bounds, allowed in _children(metric, tiles, tile, queries, query)]
    least = reduce(Value.min, parts).reduce(Value.min)
    return bitmask_of([bounds.equals(least) for bounds in parts]).lowest_one() & (TILE - 1)


def _keep_if_near(pool: Any, query: Value, total: Value, visitors: Memory, bounds: Memory, kept: Value) -> Value:
    """Writes a visitor and its bounds in any case, since a branch would be hard to predict. Returns 1 to keep it."""
    visitors.store(kept, query)
    bounds.store(kept * TILE, total)
    return any_within(pool, query, total).to(I64) & 1


@vectorised("int64")
def _scan_boxes(
    metric: Any, tiles: Any, tile: Value, queries: Any, pool: Any, visitors: Memory, count: Value, bounds: Memory
) -> Value:
    """Moves the visitors that are near a leaf's rows to the front, with their bounds. Returns their number."""
    kept = Variable(constant(I64, 0))
    for i in loop(0, count):
        query = visitors.load(i).to(I64)
        total = _box_bounds(metric, tiles, tile, queries, query)
        kept.value += _keep_if_near(pool, query, total, visitors, bounds, kept.value)
    return kept.value


@vectorised("int64")
def _scan_points(
    metric: Any,
    leaf: Memory,
    start: Value,
    stop: Value,
    points: Memory,
    pool: Any,
    visitors: Memory,
    count: Value,
    bounds: Memory,
) -> Value:
    """As `_scan_boxes`, for some more columns. Each load of the leaf serves two visitors."""
    kept = Variable(constant(I64, 0))

    def scan(add: Callable[[Value, Value, Value, Value], Value]) -> None:
        for i in loop(0, count, 2):
            pair = [visitors.load(at).to(I64) for at in (i, (i + 1).min(count - 1))]
            totals = [Variable(constant(F32, 0, TILE)) for _ in pair]
            with when(start > 0):
                for at, total in enumerate(totals):
                    total.value = bounds.load((i + at) * TILE, TILE)
            for column in loop(start, stop):
                values = leaf.load(column * TILE, TILE)
                for total, query in zip(totals, pair, strict=True):
                    total.value = add(total.value, values, points.row(query).load(column), column)
            for at, (total, query) in enumerate(zip(totals, pair, strict=True)):
                is_near = _keep_if_near(pool, query, total.value, visitors, bounds, kept.value)
                kept.value += is_near & (i + at < count).to(I64)

    def add_numeric(formula: Formula, total: Value, values: Value, own: Value, _column: Value) -> Value:
        return formula.add(total, values - own, metric.power.p)

    with when(start < metric.n_numeric):
        for formula in switch(metric.power.formula):
            scan(partial(add_numeric, formula))
    with when(start >= metric.n_numeric):
        scan(lambda total, values, own, column: _add_mismatch(metric, total, values.differs(own), column))
    return kept.value


@vectorised("int64")
def _offer_leaf(
    tiles: Any, tile: Value, queries: Any, pool: Any, visitors: Memory, count: Value, bounds: Memory
) -> Value:
    """To each of its visitors. It moves those whose pool needs a `trim` to the front, and returns their number."""
    n_due = Variable(constant(I64, 0))
    for i in loop(0, count):
        query = visitors.load(i).to(I64)
        due = offer(pool, query, queries.groups.load(query), bounds.load(i * TILE, TILE), tiles, tile)
        visitors.store(n_due.value, query)
        n_due.value += due.to(I64) & 1
    return n_due.value


@bare_kernel
def _visit_leaf(
    metric: BoundMetric,
    tiles: Tiles,
    tile: int,
    queries: Queries,
    pool: Pool,
    visitors: Ints32,
    count: int,
    bounds: Floats32,
) -> None:
    start, n_columns = 0, queries.low.shape[1]
    if metric.boxed or not n_columns:
        count, start = _scan_boxes(metric, tiles, tile, queries, pool, visitors, count, bounds), n_columns
    while count and start < n_columns:
        end = metric.n_numeric if start < metric.n_numeric else n_columns
        stop = start + STRETCH if start + STRETCH + STRETCH // 2 <= end else end
        count = _scan_points(metric, tiles.low[tile], start, stop, queries.low, pool, visitors, count, bounds)
        start = stop
    for i in range(_offer_leaf(tiles, tile, queries, pool, visitors, count, bounds)):
        trim(pool, visitors[i] + 0)  # widened, or `trim` would be compiled twice


@bare_kernel
def _find_homes(metric: BoundMetric, tiles: Tiles, queries: Queries) -> None:
    for query in range(len(queries.homes)):
        position = 0
        for level in range(len(tiles.starts) - 1, 0, -1):
            position = position * TILE + _nearest_child(metric, tiles, tiles.starts[level] + position, queries, query)
        queries.homes[query] = position


@bare_kernel
def _walk(
    metric: BoundMetric, tiles: Tiles, queries: Queries, pool: Pool, at_home: bool, span: int, scratch: _Scratch
) -> None:
    """Offers the `span` leaves around each query's home if `at_home`, and otherwise all the other leaves."""
    visitors, n_visitors, bounds = scratch
    root, n_queries = len(tiles.starts) - 1, len(queries.homes)
    for query in range(n_queries):
        visitors[root, 0, query] = query
    n_visitors[root, 0] = n_queries
    # Counting positions with these bits flipped goes outwards from the middle of the batch.
    middle = queries.homes[n_queries // 2]
    level, step = root, 0
    while True:
        position = step ^ (middle >> (TILE_BITS * level))
        tile, lane = tiles.starts[level] + position, position & (TILE - 1)
        count = n_visitors[level, lane]
        if count and level:
            for child in range(TILE):
                n_visitors[level - 1, child] = 0
            for i in range(count):
                query = visitors[level, lane, i]
                home = queries.homes[query] >> (TILE_BITS * (level - 1))
                width = span if level == 1 else 1
                around_home = ((1 << width) - 1) << (home & (TILE - width)) if home >> TILE_BITS == position else 0
                if at_home:
                    children = around_home & _children_in_use(tiles, tile)
                else:
                    children = _children_within(metric, tiles, tile, queries, query, pool.cutoffs[query])
                    if level == 1:
                        children &= ~around_home
                while children:
                    child = lowest_one(children)
                    children &= children - 1
                    visitors[level - 1, child, n_visitors[level - 1, child]] = query
                    n_visitors[level - 1, child] += 1
            level, step = level - 1, step * TILE
            continue
        if count:
            _visit_leaf(metric, tiles, tile, queries, pool, visitors[0, lane], count + 0, bounds)
        step += 1
        while step & (TILE - 1) == 0:
            level, step = level + 1, step >> TILE_BITS
        if level == root:
            break
    for query in range(n_queries):
        # At the end, sorting a few rows too many is quicker than dropping them.
        if at_home or pool.counts[query] > 2 * pool.wanted + 10:
            trim(pool, query)


class Tree:
    def __init__(self, metric: BoundMetric, tiles: Tiles) -> None:
        self._metric, self._tiles = metric, tiles

    def with_metric(self, metric: BoundMetric) -> "Tree":
        return Tree(metric, self._tiles)

    def leaves_of(self, n_rows: int) -> Ints:
        """The leaf of each row of the table, or -1 if it is not in the tree."""
        ids = self._tiles.ids[self._tiles.starts[0] :].ravel()
        leaves = np.full(n_rows + 1, -1)  # the spare last entry takes the lanes that are not in use
        leaves[ids] = np.arange(len(ids)) >> TILE_BITS
        return leaves[:-1]

    def homes(self, boxes: Boxes, groups: Ints32) -> Ints:
        queries = Queries(*boxes, groups, np.empty(len(groups), np.int64))
        _find_homes(self._metric, self._tiles, queries)
        return queries.homes

    def fill(self, pool: Pool, queries: Queries) -> None:
        levels, size = len(self._tiles.starts), len(queries.homes) + 1
        visitors, counts = np.empty((levels, TILE, size), np.int32), np.empty((levels, TILE), np.int32)
        scratch = _Scratch(visitors, counts, reused("bounds", size * TILE, np.float32))
        span = min(TILE, 1 << (3 * pool.wanted // TILE + 1).bit_length())
        for at_home in (True, False):
            _walk(self._metric, self._tiles, queries, pool, at_home, span, scratch)


# Builds the tree. Every split is at a power of two, so one `partition` call makes a whole level.

_POSITION = 2**32 - 1


@vectorised("int64")
def _sortable(value: Value) -> Value:
    """A float32 in the upper half of an integer that sorts as it does."""
    bits = value.reinterpret()
    return (bits < 0).choose(~bits | -(2**31), bits).to(I64) << 32


@bare_kernel
def _key_by_widest_column(
    points: Floats32, n_numeric: int, mismatch: Floats, size: int, keys: Ints, sums: Floats
) -> None:
    """For each node of `size` rows, puts the column that varies most in a sample above the positions in `keys`."""
    n_columns = points.shape[1]
    for start in range(0, len(keys), size):
        stop = min(start + size, len(keys))
        first, taken = keys[start] & _POSITION, 0
        for j in range(n_columns):
            sums[0, j] = sums[1, j] = 0
        for i in range(start, stop, max(3, (stop - start) // 64)):
            row = keys[i] & _POSITION
            taken += 1
            for j in range(n_columns):
                difference = np.float64(points[row, j] - points[first, j])
                if j >= n_numeric and difference != 0:
                    difference = mismatch[j]
                sums[0, j] += difference
                sums[1, j] += difference * difference
        widest, most = 0, -1.0
        for j in range(n_columns):
            variation = sums[1, j] - sums[0, j] * sums[0, j] / taken
            if variation > most:
                widest, most = j, variation
        for i in range(start, stop):
            row = keys[i] & _POSITION
            keys[i] = _sortable(points[row, widest]) | row


def leaf_order(metric: BoundMetric, points: Floats32) -> Ints:
    """The rows in an order in which each run of `TILE` lies close together."""
    n, n_columns = points.shape
    keys, sums = np.arange(n), np.empty((2, n_columns))
    mismatch = metric.mismatch.astype(np.float64) ** (1 / metric.power.exponent)
    size = 1 << (n - 1).bit_length()
    while size > TILE and n_columns:
        _key_by_widest_column(points, metric.n_numeric, mismatch, size, keys, sums)
        whole, half = n - n % size, size // 2
        keys[:whole].reshape(-1, size).partition(half, axis=1)
        if n - whole > half:
            keys[whole:].partition(half)
        size = half
    return keys & _POSITION


@bare_kernel
def _fill_tiles(points: Floats32, order: Ints, tiles: Floats32) -> None:
    """Spare lanes repeat the last row, which leaves the tile's box as it is."""
    for tile in range(len(tiles)):
        for lane in range(TILE):
            row = order[min(tile * TILE + lane, len(order) - 1)]
            for j in range(points.shape[1]):
                tiles[tile, j, lane] = points[row, j]


@vectorised("float32")
def _least(tiles: Memory, at: Value) -> Value:
    return tiles.load(at * TILE, TILE).reduce(Value.min)


@vectorised("float32")
def _most(tiles: Memory, at: Value) -> Value:
    return tiles.load(at * TILE, TILE).reduce(Value.max)


@bare_kernel
def _enclose_tiles(low: Floats32, high: Floats32, boxes: Boxes) -> None:
    n_columns = low.shape[1]
    for tile in range(len(low)):
        for j in range(n_columns):
            boxes.low[tile, j] = _least(low, tile * n_columns + j)
            boxes.high[tile, j] = _most(high, tile * n_columns + j)


def build_tiles(metric: BoundMetric, boxes: Boxes, rows: Ints, groups: Ints32, earlier_only: bool) -> Tiles:
    """The tree over `rows`, whose boxes and groups are given."""
    counts = [-(-len(rows) // TILE)]
    while len(counts) < 2 or counts[-1] > 1:
        counts.append(-(-counts[-1] // TILE))
    starts = sum(counts) - np.cumsum(counts)
    n_tiles, n_columns = sum(counts), boxes.low.shape[1]
    low = aligned((n_tiles, n_columns, TILE), np.float32)
    high = aligned((n_tiles if metric.boxed else starts[0], n_columns, TILE), np.float32)
    tiles = Tiles(
        low, high, np.full((n_tiles, TILE), -1, np.int32), np.empty((n_tiles, TILE), np.int32), starts, earlier_only
    )

    order = leaf_order(metric, boxes.low)
    ids, groups = rows[order], groups[order]
    for level, (start, count) in enumerate(zip(starts, counts, strict=True)):
        here = slice(start, start + count)
        has_high = level > 0 or metric.boxed
        _fill_tiles(boxes.low, order, low[here])
        if has_high:
            _fill_tiles(boxes.high, order, high[here])
        tiles.ids[here].reshape(-1)[: len(ids)] = ids
        tiles.groups[start + count - 1] = groups[-1]
        tiles.groups[here].reshape(-1)[: len(ids)] = groups

        boxes = Boxes(np.empty((count, n_columns), np.float32), np.empty((count, n_columns), np.float32))
        _enclose_tiles(low[here], (high if has_high else low)[here], boxes)
        groups = tiles.groups[here].min(axis=1)
        if not earlier_only:
            groups[groups != tiles.groups[here].max(axis=1)] = MIXED
        order = ids = np.arange(count)
    return tiles
