"""The searches: they check their input, pick a method by its shape, collect candidates and rank them exactly."""

import copy
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from beatknn.errors import InputError, TooLargeError
from beatknn.jit import for_kernels
from beatknn.knn.search._bounds import EPSILON, POOL_CELLS, TILE, BoundSpace, Boxes, Floats32, Pool, offer, reused, trim
from beatknn.knn.search._exact import (
    ANY_OTHER,
    FORMULAS,
    MAX_P,
    MAX_ROWS,
    MAX_VIEWS,
    MIN_P,
    FoldView,
    Ints32,
    Neighbours,
    distinct,
    exact_distance_of,
)
from beatknn.knn.search._rerank import Guarantee, QueryBatch, RerankBuffers, rerank
from beatknn.knn.search._tree import Queries, Tree, build_tiles
from beatknn.knn.search.vectors import Memory, Value, bare_kernel, vectorised
from beatknn.problem import Bools, Floats, Ints

# Rough times on one core, from the shape alone.


def scan_seconds(n_references: int, n_features: int, p: float) -> float:
    """To collect one query's candidates, if the data fills its dimensions."""
    unpruned = min(n_references, 400 * 1.55 ** min(n_features, 40))
    return 2e-6 + unpruned * (n_features + 4) * 2.5e-11 * FORMULAS.get(p, ANY_OTHER).cost


def exact_seconds(n_features: int, shares_terms: bool) -> float:
    """For one distance in one view."""
    return 4e-9 + n_features * (1e-10 if shares_terms else 8e-10)


def search_seconds(n_references: int, n_queries: int, n_features: int, p: float, n_views: int = 1) -> float:
    """To build a search and find about 50 neighbours of each query in each view."""
    build = 1e-3 + n_references * (2e-7 + n_features * 3e-8 + n_views * 3e-9)
    ranking = min(n_references, 80) * (exact_seconds(n_features, False) + n_views * exact_seconds(n_features, True))
    return build + n_queries * (scan_seconds(n_references, n_features, p) + ranking)


# Drops the copies of a row that can be nobody's neighbour, because enough copies come before them.

_SAMPLE = 1024
_FEW = 128
"""Up to this many copies, ranking them all is quicker than finding them."""


def _fingerprints(values: Floats, columns: Ints) -> Ints:
    multipliers = np.random.default_rng(0).integers(2**62, size=len(columns)) | 1
    bits = (values[:, columns] + 0.0).view(np.int64)
    return np.asarray((bits ^ (bits >> 32)) @ multipliers)


def _earlier_in_run(counted: Bools, run_starts: Bools) -> Ints:
    before: Ints = np.cumsum(counted) - counted
    return np.asarray(before - np.maximum.accumulate(np.where(run_starts, before, 0)))


def _starts(*keys: NDArray[Any]) -> Bools:
    return np.asarray(np.r_[True, np.any([key[1:] != key[:-1] for key in keys], axis=0)])


def _needed_in_time(rows: Ints, train: Bools, runs: Ints, times: Ints32, k: int) -> Ints:
    """A copy is needless if k copies come before it and are no later. Each pass takes those that have none left."""
    # The offset makes the running minimum start afresh in each run of copies.
    keys = np.unique(times, return_inverse=True)[1] - runs * len(rows)
    left, needed = np.flatnonzero(train), np.zeros(len(rows), bool)
    for _ in range(k):
        earliest = np.diff(np.minimum.accumulate(keys[left]), prepend=len(rows)) < 0
        needed[left[earliest]] = True
        left = left[~earliest]
    return rows[needed]


def possible_neighbours(views: Sequence[FoldView], k: int, groups: Ints32, earlier_only: bool) -> Ints:
    """The training rows of any view, without needless copies."""
    rows = np.flatnonzero(np.any([view.train for view in views], axis=0))
    columns = np.flatnonzero(np.any([view.weights for view in views], axis=0))
    if len(rows) <= 2 * _FEW:
        return rows
    step = len(rows) // _SAMPLE + 1
    commonest = np.unique(_fingerprints(views[0].values[rows[::step]], columns), return_counts=True)[1].max()
    if (commonest - 1) * step < _FEW:
        return rows

    rows = rows[np.argsort(_fingerprints(views[0].values, columns)[rows], kind="stable")]
    starts = np.arange(len(rows)) == 0
    for values in distinct([view.values for view in views])[0]:
        for column in columns:
            starts |= _starts(values[rows, column])
    groups, runs = groups[rows], np.cumsum(starts)
    if earlier_only:
        return np.unique(np.concatenate([_needed_in_time(rows, view.train[rows], runs, groups, k) for view in views]))
    by_group = np.lexsort((groups, runs))
    group_starts = _starts(runs[by_group], groups[by_group])
    # A query passes over one group, which hides at most this many of the copies kept.
    hidden = min(k, np.diff(np.flatnonzero(np.r_[group_starts, True])).max())
    needed = np.zeros(len(rows), bool)
    for view in views:
        kept = view.train[rows]
        kept[by_group] &= _earlier_in_run(kept[by_group], group_starts) < k
        needed |= kept & (_earlier_in_run(kept, starts) < k + hidden)
    return np.sort(rows[needed])


# Bounds for wide Euclidean data from matrix products: |q - x|² = |q|² + |x|² - 2 q·x, less its rounding error.

_BLOCK = 32 * TILE


class _Block(NamedTuple):
    points: Floats32
    norms: Floats32
    ids: Ints32
    groups: Ints32
    earlier_only: bool


@vectorised("boolean")
def _offer_tile(pool: Any, query: Value, group: Value, bounds: Memory, block: Any, tile: Value) -> Value:
    return offer(pool, query, group, bounds.load(tile * TILE, TILE), block, tile)


@bare_kernel
def _offer_block(pool: Pool, block: _Block, products: Floats32, norms: Floats32, groups: Ints32) -> None:
    for query in range(len(products)):
        bounds = products[query]
        for i in range(len(bounds)):
            bounds[i] = max(norms[query] + block.norms[i] - np.float32(2) * bounds[i], np.float32(0))
        for tile in range(len(bounds) // TILE):
            if _offer_tile(pool, query, groups[query], bounds, block, tile):
                trim(pool, query)
        trim(pool, query)


def _lowered_norms(points: Floats32) -> Floats32:
    """In any order of summation, 2 q·x is off by at most d·ε/2·(|q|² + |x|²); twice that is taken off."""
    norms = np.einsum("ij,ij->i", points, points, dtype=np.float64)
    return np.asarray(norms * (1 - (points.shape[1] + 8) * EPSILON), np.float32)


class Products:
    def __init__(self, points: Floats32, rows: Ints, groups: Ints32, earlier_only: bool) -> None:
        self._blocks = []
        for start in range(0, len(rows), _BLOCK):
            here = slice(start, start + _BLOCK)
            spare = (0, -len(rows[here]) % TILE)
            padded = np.pad(points[here], (spare, (0, 0))) if spare[1] else points[here]
            ids = np.pad(rows[here].astype(np.int32), spare, constant_values=-1)
            self._blocks.append(_Block(padded, _lowered_norms(padded), ids, np.pad(groups[here], spare), earlier_only))

    def leaves_of(self, rows: Ints) -> Ints:
        return np.zeros_like(rows)

    def homes(self, boxes: Boxes, groups: Ints32) -> Ints:
        return np.zeros(len(groups), np.int64)

    def fill(self, pool: Pool, queries: Queries) -> None:
        norms = _lowered_norms(queries.low)
        for block in self._blocks:
            _offer_block(pool, block, queries.low @ block.points.T, norms, queries.groups)


# The dispatcher: picks the method by shape, then collects candidates and re-ranks them until all is certain.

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

    def __init__(self, views: Sequence[FoldView], k: int, p: float, groups: Ints32, earlier_only: bool) -> None:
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

    def with_queries(self, queries: Floats) -> "Engine":
        """For an engine of one view: the same index, for other query values. The caller keeps them alive."""
        engine = copy.copy(self)
        if self.n_references:
            addresses = np.array([[self._exact.addresses[0, 0], queries.ctypes.data]], np.int64)
            engine._space, engine._exact = self._space.with_queries(queries), self._exact._replace(addresses=addresses)
        return engine

    def repays_sharing(self, groups: Ints32) -> bool:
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

    def homes(self, rows: Ints, groups: Ints32) -> Ints:
        """Queries in the order of these numbers are near each other, and share more of their work."""
        if not self.n_references:
            return np.zeros_like(rows)
        homes = self._index.leaves_of(rows)
        absent = np.flatnonzero(homes < 0)
        homes[absent] = self._index.homes(self._space.queries(rows[absent])[0], groups[absent])
        return homes

    def search(self, rows: Ints, groups: Ints32, slots: Ints, found: Neighbours) -> None:
        """Writes the neighbours of `rows` of the query values to found[:, slots]."""
        if not self.n_references:
            found.indices[:, slots], found.distances[:, slots] = -1, np.inf
            return
        boxes, slack = self._space.queries(rows)
        homes = self._index.homes(boxes, groups)
        pending = _Pending(Queries(*boxes, groups, homes), rows, slack, slots, np.full(len(rows), np.inf, np.float32))
        if len(rows) > 1:
            pending = pending.take(np.argsort(homes, kind="stable"))
        wanted, capacity = self._wanted, max(1024, 8 * self._wanted)
        while len(uncertain := self._attempt(pending, wanted, capacity, found)):
            pending, wanted, capacity = pending.take(uncertain), capacity // 2, capacity * GROWTH

    def _attempt(self, pending: _Pending, wanted: int, capacity: int, found: Neighbours) -> Ints:
        """Returns the queries that are still uncertain, and gives each a cutoff that will settle it."""
        space, n_queries = self._space, len(pending.rows)
        is_first, is_last = wanted == self._wanted, wanted > self.n_references
        capacity = min(capacity, 2 * self.n_references)
        work = RerankBuffers.of_this_thread(len(self._views), self._k, capacity)
        size = max(1, min(BATCH, POOL_CELLS // capacity))
        floors = space.bound_for(0 * pending.slack, 2 * pending.slack)
        reach, spent = np.empty(n_queries), np.empty(n_queries, np.int64)
        for start in range(0, n_queries, size):
            here = slice(start, start + size)
            part = pending.take(here) if n_queries > size else pending
            pool = Pool.empty(part.cutoffs, floors[here], capacity, wanted, self._stretch)
            self._index.fill(pool, part.queries)
            batch = QueryBatch(part.rows, part.slack, part.slots, reach[here], spent[here])
            rerank(self._exact, self._guarantee, pool, batch, work, found)
            needed = space.bound_for(batch.reach, batch.slack)
            np.minimum(part.cutoffs, needed, out=part.cutoffs)
            if is_first and len(self._views) > 1:
                self._learn_stretch(needed, pool.marks)
        self._spent += int(spent.sum())
        return spent[:0] if is_last else (spent < 0).nonzero()[0]

    def _learn_stretch(self, needed: Floats32, marks: Floats32) -> None:
        """Towards what would have settled 19 queries in 20 at the first attempt."""
        usable = (marks > 0) & (needed < np.inf) & (marks < np.inf)
        if np.count_nonzero(usable) >= 16:
            ratios = np.sort(needed[usable] / marks[usable].astype(np.float64))
            enough = min(max(1.005, float(ratios[len(ratios) * 19 // 20])), 2.0**self._space.metric.power.exponent)
            self._stretch = (self._stretch + enough) / 2


# The public searches: they check and normalise their input, and hand it to engines in parts.

_PART_CELLS = 2**21


def _plain(array: Any, dtype: type, shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """Kernels check no bounds."""
    plain = for_kernels(array, dtype)
    if plain.shape != shape:
        raise ValueError(f"{name} has the shape {plain.shape}, where {shape} is needed.")
    return plain


def _check_finite(*arrays: Floats) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("Distances need finite numbers. Replace or rescale infinite and missing values.")


def _checked(views: Sequence[FoldView], n_queries: int, k: int, p: float) -> list[FoldView]:
    n_rows = len(views[0].values)
    if k < 1 or not (MIN_P <= p <= MAX_P or p == math.inf):
        raise InputError(f"k = {k}, p = {p}: k must be 1 or more, and p from {MIN_P:g} to {MAX_P:g} or inf.")
    if n_rows > MAX_ROWS:
        raise TooLargeError(f"A search takes at most {MAX_ROWS:,} rows, not {n_rows:,}. Use a sample.")
    arrays, positions = distinct([array for view in views for array in (view.values, view.queries)])
    arrays = [for_kernels(array) for array in arrays]
    weights = [np.abs(view.weights, dtype=np.float64) for view in views]
    _check_finite(*arrays, *weights)
    checked = []
    for v, view in enumerate(views):
        values, queries = arrays[positions[2 * v]], arrays[positions[2 * v + 1]]
        n_columns = values.shape[-1]
        checked.append(
            FoldView(
                _plain(values, np.float64, (n_rows, n_columns), "values"),
                _plain(weights[v], np.float64, (n_columns,), "weights"),
                _plain(view.nominal, np.bool_, (n_columns,), "nominal"),
                _plain(view.train, np.bool_, (n_rows,), "train"),
                _plain(queries, np.float64, (n_queries, n_columns), "queries"),
            )
        )
    return checked


def _group_codes(known: Ints, groups: Ints) -> Ints32:
    """Small numbers, none negative, that compare with those of the sorted `known` groups as the groups do."""
    return (known.searchsorted(groups) + known.searchsorted(groups, "right")).astype(np.int32)


def _unfilled(n_views: int, n_queries: int, k: int) -> Neighbours:
    return Neighbours(np.empty((n_views, n_queries, k), np.int32), np.empty((n_views, n_queries, k)))


def _reused(shape: tuple[int, int, int]) -> Neighbours:
    size = math.prod(shape)
    return Neighbours(
        reused("indices", size, np.int32).reshape(shape), reused("distances", size, np.float64).reshape(shape)
    )


def _parts(n_queries: int, n_columns: int, at_least: int = 1) -> list[Ints]:
    count = max(at_least, math.ceil(n_queries * (n_columns + 8) / _PART_CELLS))
    bounds = [n_queries * part // max(count, 1) for part in range(count + 1)]
    return [np.arange(start, stop) for start, stop in pairwise(bounds) if start < stop]


class Index:
    """References that are prepared once, to find the k nearest of many batches of queries. Threads may share it.

    A query passes over the references of its own group. With `earlier_only` the groups are times, and it also passes
    over all later references.
    """

    def __init__(
        self,
        references: Floats,
        k: int,
        p: float = 2.0,
        *,
        weights: Floats | None = None,
        nominal: Bools | None = None,
        groups: Ints | None = None,
        earlier_only: bool = False,
    ) -> None:
        n, d = references.shape
        weights, nominal = np.ones(d) if weights is None else weights, np.zeros(d, bool) if nominal is None else nominal
        view = FoldView(references, weights, nominal, np.ones(n, bool), np.zeros((0, d)))
        groups = np.zeros(n, np.int64) if groups is None else _plain(groups, np.int64, (n,), "groups")
        self._groups, self._k, self._n_columns = np.unique(groups), k, d
        self._engine = Engine(_checked([view], 0, k, p), k, p, _group_codes(self._groups, groups), earlier_only)

    def __reduce__(self) -> NoReturn:
        raise TypeError("An index holds addresses of this process, so it cannot be pickled or copied.")

    def nearest(self, queries: Floats, groups: Ints | None = None, threads: int = 1) -> Neighbours:
        """Give the queries' `groups` if the references have any."""
        m = len(queries)
        queries = _plain(queries, np.float64, (m, self._n_columns), "queries")
        groups = np.ones(m, np.int64) if groups is None else _plain(groups, np.int64, (m,), "groups")
        _check_finite(queries)
        codes = _group_codes(self._groups, groups)
        engine, found = self._engine.with_queries(queries), _unfilled(1, m, self._k)

        def search(part: Ints) -> None:
            engine.search(part, codes[part], part, found)

        if threads == 1:
            for part in _parts(m, self._n_columns):
                search(part)
        else:
            with ThreadPoolExecutor(threads) as executor:
                list(executor.map(search, _parts(m, self._n_columns, threads)))
        return Neighbours(found.indices[0], found.distances[0])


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
    earlier_only: bool = False,
) -> Neighbours:
    """Each query's k nearest references. See `Index`, which serves more than one batch of queries."""
    if reference_groups is None or query_groups is None:
        reference_groups = query_groups = None
    index = Index(
        references, k, p, weights=weights, nominal=nominal, groups=reference_groups, earlier_only=earlier_only
    )
    return index.nearest(queries, query_groups, threads)


def _families(views: Sequence[FoldView]) -> list[slice]:
    """Runs of views that one engine can serve."""
    starts = [0]
    for v, view in enumerate(views):
        if v - starts[-1] == MAX_VIEWS or not np.array_equal(view.nominal, views[starts[-1]].nominal):
            starts.append(v)
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(views)], strict=True)]


class FoldSearch:
    """Each row's k nearest training rows in each view, with the row itself, or its group, left out.

    With `earlier_only` the groups are times, and all later rows are left out too.
    """

    def __init__(
        self, views: Sequence[FoldView], k: int, p: float, groups: Ints | None = None, *, earlier_only: bool = False
    ) -> None:
        n = len(views[0].values)
        self._views, self._k, self._p = _checked(views, n, k, p), k, p
        groups = np.arange(n) if groups is None else _plain(groups, np.int64, (n,), "groups")
        self._groups = np.unique(groups, return_inverse=True)[1].astype(np.int32)
        self._earlier_only = earlier_only
        self._engines = [pair for family in _families(self._views) for pair in self._engines_for(family)]

    def _engines_for(self, family: slice) -> list[tuple[slice, Engine]]:
        """One for the whole family, unless its views lie so far apart that each is quicker alone."""
        shared = Engine(self._views[family], self._k, self._p, self._groups, self._earlier_only)
        if shared.repays_sharing(self._groups):
            return [(family, shared)]
        alone = (slice(view, view + 1) for view in range(family.start, family.stop))
        return [(view, Engine(self._views[view], self._k, self._p, self._groups, self._earlier_only)) for view in alone]

    def blocks(self, rows: Ints, size: int = 512) -> Iterator[tuple[Ints, Neighbours]]:
        """Positions in `rows` and their lists (views, positions, k), for up to `size` rows at a time.

        A block's rows are near each other, and this thread's next block, of any search, overwrites its lists.
        """
        rows = self._checked_rows(rows)
        homes = np.zeros_like(rows)
        for part in _parts(len(rows), len(self._views[0].weights)) if len(rows) > size else ():
            homes[part] = self._engines[0][1].homes(rows[part], self._groups[rows[part]])
        order = np.argsort(homes, kind="stable")
        for start in range(0, len(rows), size):
            positions = order[start : start + size]
            found = _reused((len(self._views), len(positions), self._k))
            self._search(rows[positions], np.arange(len(positions)), found)
            yield positions, found

    def _checked_rows(self, rows: Ints) -> Ints:
        rows = np.asarray(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self._groups):
            raise IndexError(f"Rows must be from 0 to {len(self._groups) - 1}.")
        return rows

    def _search(self, rows: Ints, slots: Ints, found: Neighbours) -> None:
        for family, engine in self._engines:
            engine.search(rows, self._groups[rows], slots, Neighbours(found.indices[family], found.distances[family]))


def warm_up() -> None:
    """Compiles every kernel, or loads it from the cache."""
    for n_columns in (1, PRODUCTS_FROM):
        points = np.arange(40.0 * n_columns).reshape(40, n_columns)
        nearest(points, points, 1)
