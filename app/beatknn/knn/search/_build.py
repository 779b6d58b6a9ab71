"""Builds the tree. Every split is at a power of two, so one `partition` call makes a whole level."""

import numpy as np

from beatknn.knn.search._pool import TILE
from beatknn.knn.search._space import BoundMetric, Boxes, Floats32
from beatknn.knn.search._tree import MIXED, Tiles
from beatknn.knn.simd.compiling import bare_kernel
from beatknn.knn.simd.vectors import I64, Memory, Value, aligned, vectorised
from beatknn.problem import Floats, Ints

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


def _leaf_order(metric: BoundMetric, points: Floats32) -> Ints:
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


def build_tiles(metric: BoundMetric, boxes: Boxes, rows: Ints, groups: Ints, earlier_only: bool) -> Tiles:
    """The tree over `rows`, whose boxes and groups are given."""
    counts = [-(-len(rows) // TILE)]
    while len(counts) < 2 or counts[-1] > 1:
        counts.append(-(-counts[-1] // TILE))
    starts = sum(counts) - np.cumsum(counts)
    n_tiles, n_columns = sum(counts), boxes.low.shape[1]
    low = aligned((n_tiles, n_columns, TILE), np.float32)
    high = aligned((n_tiles if metric.boxed else starts[0], n_columns, TILE), np.float32)
    tiles = Tiles(
        low, high, np.full((n_tiles, TILE), -1, np.int32), np.empty((n_tiles, TILE), np.int64), starts, earlier_only
    )

    order = _leaf_order(metric, boxes.low)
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
