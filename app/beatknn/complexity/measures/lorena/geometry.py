"""The rows under Gower's distance, and what one pass over all their pairs finds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity.engine.data import PreparedData, blocks, class_members
from beatknn.complexity.measures.lorena.columns import ALL_CONSTANT
from beatknn.complexity.measures.lorena.kernels import FARTHEST, RANK_BITS, RANK_MASK, UNITS, fill_keys
from beatknn.complexity.measures.undefined import UndefinedError
from beatknn.problem import Floats, Ints

EPSILON = 0.15
"""The network links two rows of one class that are nearer than this."""

_KEY_CELLS = 200_000
_TILE = 1024


class Geometry:
    """Gower distances between all pairs of rows, computed a block at a time.

    Rows are sorted by class. `ranks` keeps their row rank, which decides ties.
    """

    def __init__(self, data: PreparedData, rows: Ints) -> None:
        members = class_members(data.labels[rows])
        self.ranks = np.concatenate(members)
        self.n_rows = len(rows)
        self.labels = data.labels[rows][self.ranks]
        self.label_of_rank = data.labels[rows]
        ends = np.cumsum([len(own) for own in members]).tolist()
        self.classes = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.random = data.random(purpose=1)

        # The ranges are those of all rows: a sample's are narrower, and would stretch every distance.
        low, span = data.raw.min(axis=0), np.ptp(data.raw, axis=0)
        varies = span > 0
        if not varies.any():
            raise UndefinedError(ALL_CONSTANT)
        self.nominal = data.nominal[varies]
        shifted = (data.raw[rows[self.ranks]] - low).compress(varies, axis=1)
        self.points = shifted / np.where(self.nominal, 1.0, span[varies])
        self.columns = np.ascontiguousarray(self.points.T)

        self.friend, self.enemy, self.local_set = np.empty((3, self.n_rows), np.int64)
        """The keys of the nearest row of the same and of another class; the rows nearer than the latter."""
        self.links: list[NDArray[np.uint8]] = [self._scan(own) for own in self.classes]
        """For each class, its network as one bit a pair, padded to whole 64-bit words."""

    def keys(self, points: Floats, among: slice) -> Iterator[tuple[slice, Ints]]:
        """Yield blocks of the points with their distances to the rows `among`, as the integer keys of `kernels.py`."""
        count, sums = among.stop - among.start, np.empty(_TILE)
        for block in blocks(len(points), count, _KEY_CELLS):
            keys = np.empty((block.stop - block.start, count), np.int64)
            fill_keys(self.columns, self.ranks, points[block], among.start, keys, sums)
            yield block, keys

    def _scan(self, own: slice) -> NDArray[np.uint8]:
        size = own.stop - own.start
        links = np.zeros((size, (size + 63) // 64 * 8), np.uint8)
        for block, keys in self.keys(self.points[own], slice(0, self.n_rows)):
            rows = np.arange(block.start, block.stop) + own.start
            sides = (keys[:, : own.start], keys[:, own.stop :])
            self.enemy[rows] = enemy = np.min([side.min(axis=1, initial=FARTHEST) for side in sides], axis=0)
            nearer = np.packbits(keys[:, own] < (enemy & ~RANK_MASK)[:, None], axis=1)
            self.local_set[rows] = np.bitwise_count(nearer).sum(axis=1)
            keys[np.arange(len(rows)), rows] = FARTHEST
            self.friend[rows] = keys[:, own].min(axis=1)
            linked = np.packbits(keys[:, own] < round(EPSILON * UNITS) << RANK_BITS, axis=1, bitorder="little")
            links[block, : linked.shape[1]] = linked
        return links
