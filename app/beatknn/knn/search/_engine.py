"""The dispatcher: picks the method by shape, then collects candidates and re-ranks them until all is certain."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beatknn.knn.search._build import build_tiles
from beatknn.knn.search._cost import exact_seconds, scan_seconds
from beatknn.knn.search._duplicates import possible_neighbours
from beatknn.knn.search._exact import exact_distance_of
from beatknn.knn.search._pool import POOL_CELLS, Pool
from beatknn.knn.search._products import Products
from beatknn.knn.search._rerank import Guarantee, QueryBatch, RerankBuffers, rerank
from beatknn.knn.search._space import BoundSpace, Floats32
from beatknn.knn.search._tree import Queries, Tree
from beatknn.knn.search._types import FoldView, Neighbours
from beatknn.problem import Floats, Ints

PRODUCTS_FROM = 96
"""Columns from which matrix products beat the tree at p = 2."""
BATCH = 512
GROWTH = 8
_PROBES = 32
_ALIKE = 1.3
_LARGE_COPIES_BYTES = 2**28


class _Pending(NamedTuple):
    """Queries that have no certain answer yet."""

    queries: Queries
    rows: Ints
    slack: Floats
    slots: Ints
    cutoffs: Floats32

    def take(self, which: Ints | slice) -> "_Pending":
        queries = Queries._make(array[which] for array in self.queries)
        return _Pending(queries, self.rows[which], self.slack[which], self.slots[which], self.cutoffs[which])


class Engine:
    """One search shared by up to 64 views with the same columns. Threads may use it at the same time."""

    def __init__(self, views: Sequence[FoldView], k: int, p: float, groups: Ints, earlier_only: bool) -> None:
        self._views, self._k = views, k
        rows = possible_neighbours(views, k, groups, earlier_only)
        self.n_references = len(rows)
        if not len(rows):
            return
        self._space = space = BoundSpace(views, p)
        self._exact = exact_distance_of(views, p, space.scales[0])
        self._guarantee = Guarantee(space.metric.power, space.shrink, space.scales)
        boxes, metric = space.references(rows), space.metric
        self._index: Tree | Products
        if p == 2 and not metric.boxed and PRODUCTS_FROM <= metric.n_numeric == boxes.low.shape[1]:
            self._index = Products(boxes.low, rows, groups[rows], earlier_only)
        else:
            self._index = Tree(metric, build_tiles(metric, boxes, rows, groups[rows], earlier_only))
        share = max(0.25, min(np.count_nonzero(view.train[rows]) for view in views) / len(rows))
        self._wanted = math.ceil((k + math.sqrt(k * (1 - share))) / share)
        # Learned from each batch for the next. It decides how long a search takes, never what it finds.
        self._stretch = 1.005 if len(views) == 1 else 1.05**metric.power.exponent
        self._spent = 0

    def repays_sharing(self, groups: Ints) -> bool:
        """Tries a few rows, and weighs their exact distances against a search for each view."""
        views, first = self._views, self._views[0]
        shares_terms = all(view.values is first.values for view in views)
        weights = np.array([view.weights for view in views])
        alike = shares_terms and (weights.max(axis=0) <= _ALIKE * weights.min(axis=0)).all()
        if alike or self.n_references < 8 * _PROBES:
            return True
        rows, shape = np.linspace(0, len(groups) - 1, _PROBES).astype(np.int64), (len(views), _PROBES, self._k)
        self.search(rows, groups[rows], np.arange(_PROBES), Neighbours(np.empty(shape, np.int32), np.empty(shape)))
        n_columns, distances = len(first.weights), self._spent / (_PROBES * len(views))
        alone = scan_seconds(self.n_references, n_columns, self._exact.power.p) / 2
        alone += self._wanted * exact_seconds(n_columns, False)
        # A search for each view holds a float32 copy of the rows for each, which is worth some time to avoid.
        copies_are_large = 4 * len(views) * self.n_references * n_columns > _LARGE_COPIES_BYTES
        return distances * exact_seconds(n_columns, shares_terms) < alone * (4 if copies_are_large else 1)

    def homes(self, rows: Ints, groups: Ints) -> Ints:
        """Queries in the order of these numbers are near each other, and share more of their work."""
        if not self.n_references:
            return np.zeros_like(rows)
        homes = self._index.leaves_of(rows)
        absent = np.flatnonzero(homes < 0)
        homes[absent] = self._index.homes(self._space.queries(rows[absent])[0], groups[absent])
        return homes

    def search(self, rows: Ints, groups: Ints, slots: Ints, found: Neighbours) -> None:
        """Writes the neighbours of `rows` of the query values to found[:, slots]."""
        if not self.n_references:
            found.indices[:, slots], found.distances[:, slots] = -1, np.inf
            return
        boxes, slack = self._space.queries(rows)
        homes = self._index.homes(boxes, groups)
        pending = _Pending(Queries(*boxes, groups, homes), rows, slack, slots, np.full(len(rows), np.inf, np.float32))
        pending = pending.take(np.argsort(homes, kind="stable"))
        wanted, capacity = self._wanted, max(1024, 8 * self._wanted)
        while len(pending.rows):
            pending = self._attempt(pending, wanted, capacity, found)
            wanted, capacity = capacity // 2, capacity * GROWTH

    def _attempt(self, pending: _Pending, wanted: int, capacity: int, found: Neighbours) -> _Pending:
        """Returns the queries that are still uncertain, each with a cutoff that will settle it."""
        space, n_queries = self._space, len(pending.rows)
        is_first, is_last = wanted == self._wanted, wanted > self.n_references
        capacity = min(capacity, 2 * self.n_references)
        work, size = (
            RerankBuffers.sized(len(self._views), self._k, capacity),
            max(1, min(BATCH, POOL_CELLS // capacity)),
        )
        floors = space.bound_for(0 * pending.slack, 2 * pending.slack)
        reach, spent = np.empty(n_queries), np.empty(n_queries, np.int64)
        for start in range(0, n_queries, size):
            here = slice(start, start + size)
            part = pending.take(here)
            pool = Pool.empty(part.cutoffs, floors[here], capacity, wanted, self._stretch)
            self._index.fill(pool, part.queries)
            batch = QueryBatch(part.rows, part.slack, part.slots, reach[here], spent[here])
            rerank(self._exact, self._guarantee, pool, batch, work, found)
            needed = space.bound_for(batch.reach, batch.slack)
            np.minimum(part.cutoffs, needed, out=part.cutoffs)
            if is_first and len(self._views) > 1:
                self._learn_stretch(needed, pool.marks)
        self._spent += int(spent.sum())
        return pending.take(slice(0) if is_last else np.flatnonzero(spent < 0))

    def _learn_stretch(self, needed: Floats32, marks: Floats32) -> None:
        """Towards what would have settled 19 queries in 20 at the first attempt."""
        usable = (marks > 0) & (needed < np.inf) & (marks < np.inf)
        if np.count_nonzero(usable) >= 16:
            ratios = np.sort(needed[usable] / marks[usable].astype(np.float64))
            enough = min(max(1.005, float(ratios[len(ratios) * 19 // 20])), 2.0**self._space.metric.power.exponent)
            self._stretch = (self._stretch + enough) / 2
