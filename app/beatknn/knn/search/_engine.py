"""The searches: they check their input, pick a method by its shape, collect candidates and rank them exactly."""

import copy
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from beatknn.errors import InputError, TooLargeError
from beatknn.jit import for_kernels
from beatknn.knn.search._bounds import (
    EPSILON,
    POOL_CELLS,
    TILE,
    BoundSpace,
    Boxes,
    Floats32,
    Pool,
    any_within,
    offer,
    reused,
    trim,
)
from beatknn.knn.search._exact import (
    ANY_OTHER,
    FORMULAS,
    MAX_P,
    MAX_ROWS,
    MAX_VIEWS,
    MIN_P,
    NO_KEY,
    FoldView,
    Ints32,
    Lists,
    Neighbours,
    distinct,
    exact_distance_of,
)
from beatknn.knn.search._rerank import Guarantee, QueryBatch, RerankBuffers, rerank
from beatknn.knn.search._tree import Queries, Tree, build_tiles
from beatknn.knn.search.vectors import Memory, Value, Variable, bare_kernel, vectorised, when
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


@lru_cache(maxsize=8)
def _multipliers(count: int) -> Ints:
    return np.random.default_rng(0).integers(2**62, size=count) | 1


def _fingerprints(values: Floats, columns: Ints) -> Ints:
    bits = (values.take(columns, axis=1) + 0.0).view(np.int64)
    return np.asarray((bits ^ (bits >> 32)) @ _multipliers(len(columns)))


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
    sample, apart = np.sort(_fingerprints(views[0].values.take(rows[::step], axis=0), columns)), -(-_FEW // step)
    if not (sample[apart:] == sample[:-apart]).any():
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
    own, due = bounds.load(tile * TILE, TILE), Variable(query < 0)
    with when(any_within(pool, query, own)):
        due.value = offer(pool, query, group, own, block, tile)
    return due.value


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

    def leaves_of(self, n_rows: int) -> Ints:
        return np.zeros(n_rows, np.int64)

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
_NO_LABELS = np.zeros(0, np.int64)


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


class _Answers(NamedTuple):
    """Where a search writes its lists, and the labels that may spare it some; see `QueryBatch`."""

    found: Lists
    first_view: int = 0
    labels: Ints = _NO_LABELS
    enough_to_train: int = 1
    enough_to_test: int = 1


class Engine:
    """One search shared by up to 64 views with the same columns. Threads may use it at the same time."""

    def __init__(self, views: Sequence[FoldView], k: int, p: float, groups: Ints32, earlier_only: bool) -> None:
        self._views, self._k, self._groups, self._earlier_only = views, k, groups, earlier_only
        self._rows = rows = possible_neighbours(views, k, groups, earlier_only)
        self.n_references = len(rows)
        if len(rows):
            share = max(0.25, min(np.count_nonzero(view.train[rows]) for view in views) / len(rows))
            self._wanted = math.ceil((k + math.sqrt(k * (1 - share))) / share)
            self._prepare(BoundSpace(views, p), p, None)

    def with_power(self, p: float) -> "Engine":
        """The same search for another p. Most powers can walk the same tree."""
        engine = copy.copy(self)
        if self.n_references:
            space = self._space.with_power(p)
            has_tree = isinstance(self._index, Tree) and space.embeds_as(self._space)
            engine._prepare(space, p, cast(Tree, self._index) if has_tree else None)
        return engine

    def _prepare(self, space: BoundSpace, p: float, tree: Tree | None) -> None:
        views, rows, metric = self._views, self._rows, space.metric
        self._space, self._exact = space, exact_distance_of(views, p, space.scales[0])
        self._index: Tree | Products
        if p == 2 and not metric.boxed and PRODUCTS_FROM <= metric.n_numeric == len(metric.mismatch):
            self._index = Products(space.references(rows).low, rows, self._groups[rows], self._earlier_only)
        elif tree:
            self._index = tree.with_metric(metric)
        else:
            tiles = build_tiles(metric, space.references(rows), rows, self._groups[rows], self._earlier_only)
            self._index = Tree(metric, tiles)
        self._guarantee = Guarantee.of(space, self._exact)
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
        rows = np.linspace(0, len(groups) - 1, _PROBES).astype(np.int64)
        self.search(rows, groups[rows], _Answers(_reused_lists(_PROBES, len(views), self._k, "probes")))
        n_columns, distances = len(first.weights), self._spent / (_PROBES * len(views))
        alone = scan_seconds(self.n_references, n_columns, self._exact.power.p) / 2
        alone += self._wanted * exact_seconds(n_columns, False)
        # A search for each view holds a float32 copy of the rows for each, which is worth some time to avoid.
        copies_are_large = 4 * len(views) * self.n_references * n_columns > _LARGE_COPIES_BYTES
        return distances * exact_seconds(n_columns, shares_terms) < alone * (4 if copies_are_large else 1)

    def homes(self, rows: Ints, groups: Ints32) -> Ints:
        """For rows of the table. Those in the order of these numbers are near each other, and share more work."""
        if not self.n_references:
            return np.zeros_like(rows)
        homes = self._index.leaves_of(len(self._views[0].values))[rows]
        absent = np.flatnonzero(homes < 0)
        for part in (absent[part] for part in _parts(len(absent), self._exact.n_columns)):
            homes[part] = self._index.homes(self._space.queries(rows[part])[0], groups[part])
        return homes

    def search(self, rows: Ints, groups: Ints32, answers: _Answers, homes: Ints | None = None) -> None:
        """Writes the neighbours of `rows` of the query values. Give their `homes` if they are in that order."""
        if not self.n_references:
            answers.found.keys[:, answers.first_view : answers.first_view + len(self._views)] = NO_KEY
            return
        boxes, slack = self._space.queries(rows)
        queries = Queries(*boxes, groups, self._index.homes(boxes, groups) if homes is None else homes)
        pending = _Pending(queries, rows, slack, np.arange(len(rows)), np.full(len(rows), np.inf, np.float32))
        if homes is None and len(rows) > 1:
            pending = pending.take(np.argsort(queries.homes, kind="stable"))
        if not len(self._guarantee.most_weights):
            answers = _Answers(answers.found, answers.first_view)
        wanted, capacity = self._wanted, max(1024, 8 * self._wanted)
        while len(uncertain := self._attempt(pending, wanted, capacity, answers)):
            pending, wanted, capacity = pending.take(uncertain), capacity // 2, capacity * GROWTH

    def _attempt(self, pending: _Pending, wanted: int, capacity: int, answers: _Answers) -> Ints:
        """Returns the queries that are still uncertain, and gives each a cutoff that will settle it."""
        space, n_queries = self._space, len(pending.rows)
        is_first, is_last = wanted == self._wanted, wanted > self.n_references
        capacity = min(capacity, 2 * self.n_references)
        work = RerankBuffers.of_this_thread(len(self._views), self._k, self._exact.n_columns, capacity)
        size = max(1, min(BATCH, POOL_CELLS // capacity))
        reach, spent = np.zeros(n_queries), np.empty(n_queries, np.int64)
        floors = space.bound_for(reach, 2 * pending.slack)
        for start in range(0, n_queries, size):
            here = slice(start, start + size)
            part = pending.take(here) if n_queries > size else pending
            pool = Pool.empty(part.cutoffs, floors[here], capacity, wanted, self._stretch)
            self._index.fill(pool, part.queries)
            batch = QueryBatch(part.rows, part.slack, part.slots, *answers[1:], reach[here], spent[here])
            rerank(self._exact, self._guarantee, pool, batch, work, answers.found)
            if is_first and not start and len(self._views) > 1:
                self._learn_stretch(space.bound_for(batch.reach, batch.slack), pool.marks)
        self._spent += int(spent.sum())
        uncertain = spent[:0] if is_last else (spent < 0).nonzero()[0]
        if len(uncertain):
            np.minimum(pending.cutoffs, space.bound_for(reach, pending.slack), out=pending.cutoffs)
        return uncertain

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


def _check_settings(k: int, p: float) -> None:
    if k < 1 or not (MIN_P <= p <= MAX_P or p == math.inf):
        raise InputError(f"k = {k}, p = {p}: k must be 1 or more, and p from {MIN_P:g} to {MAX_P:g} or inf.")


def _checked(views: Sequence[FoldView], n_queries: int, k: int, p: float) -> list[FoldView]:
    n_rows = len(views[0].values)
    _check_settings(k, p)
    if n_rows > MAX_ROWS:
        raise TooLargeError(f"A search takes at most {MAX_ROWS:,} rows, not {n_rows:,}. Use a sample.")
    arrays, positions = distinct([array for view in views for array in (view.values, view.queries)])
    arrays = [for_kernels(array) for array in arrays]
    weights = [np.abs(view.weights, dtype=np.float64) for view in views]
    _check_finite(*arrays, np.concatenate(weights, axis=None))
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


def _reused_lists(n_queries: int, n_views: int, k: int, purpose: str) -> Lists:
    shape = Lists.shape(n_queries, n_views, k)
    return Lists(reused(purpose, math.prod(shape), np.int64).reshape(shape), k)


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
        engine, found = self._engine.with_queries(queries), Neighbours.unfilled(m, self._k)

        def search(part: Ints) -> None:
            lists, here = _reused_lists(len(part), 1, self._k, "index"), slice(part[0], part[-1] + 1)
            engine.search(part, codes[here], _Answers(lists))
            lists.neighbours(0, Neighbours(found.indices[here], found.distances[here]))

        if threads == 1:
            for part in _parts(m, self._n_columns + self._k):
                search(part)
        else:
            with ThreadPoolExecutor(threads) as executor:
                list(executor.map(search, _parts(m, self._n_columns + self._k, threads)))
        return found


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
        if v - starts[-1] == MAX_VIEWS or view.nominal.tobytes() != views[starts[-1]].nominal.tobytes():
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
        if n and not 0 <= groups.min() <= groups.max() < 2**31:
            groups = np.unique(groups, return_inverse=True)[1]
        self._groups = groups.astype(np.int32)
        self._earlier_only = earlier_only
        self._shared = [(family, self._engine(family)) for family in _families(self._views)]
        self._choose_engines()

    def with_power(self, p: float) -> "FoldSearch":
        """The same search for another p, which is quicker to make."""
        _check_settings(self._k, p)
        search = copy.copy(self)
        search._p, search._shared = p, [(family, engine.with_power(p)) for family, engine in self._shared]
        search._choose_engines()
        return search

    def _engine(self, views: slice) -> Engine:
        return Engine(self._views[views], self._k, self._p, self._groups, self._earlier_only)

    def _choose_engines(self) -> None:
        """One for a whole family, unless its views lie so far apart that each is quicker alone."""
        self._engines: list[tuple[slice, Engine]] = []
        for family, shared in self._shared:
            if shared.repays_sharing(self._groups):
                self._engines.append((family, shared))
            else:
                alone = (slice(view, view + 1) for view in range(family.start, family.stop))
                self._engines += [(view, self._engine(view)) for view in alone]

    def blocks(
        self, rows: Ints, size: int = 512, labels: Ints | None = None, enough: tuple[int, int] | None = None
    ) -> Iterator[tuple[Ints, Lists]]:
        """Positions in `rows` and their lists, for up to `size` rows at a time.

        A block's rows are near each other, and this thread's next block, of any search, overwrites its lists.
        With `labels`, a list in which all neighbours have the row's own label may be left empty: it starts with NO_KEY.
        With `enough`, only its first few neighbours need have that label: so many in the views that train on the row,
        and so many, which is no fewer, in the others.
        """
        rows = self._checked_rows(rows)
        labels = _NO_LABELS if labels is None else _plain(labels, np.int64, self._groups.shape, "labels")
        groups, enough = self._groups[rows], enough or (self._k, self._k)
        homes = self._engines[0][1].homes(rows, groups) if len(rows) > size else None
        # numpy has a faster sort for small integers.
        keys = np.zeros(len(rows), np.uint8) if homes is None else homes.astype(np.min_scalar_type(homes.max()))
        order = np.argsort(keys, kind="stable")
        for start in range(0, len(rows), size):
            positions = order[start : start + size]
            found = _reused_lists(len(positions), len(self._views), self._k, "blocks")
            for family, engine in self._engines:
                known = None if homes is None or family.start else homes[positions]
                engine.search(rows[positions], groups[positions], _Answers(found, family.start, labels, *enough), known)
            yield positions, found

    def _checked_rows(self, rows: Ints) -> Ints:
        rows = np.asarray(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self._groups):
            raise IndexError(f"Rows must be from 0 to {len(self._groups) - 1}.")
        return rows


def warm_up() -> None:
    """Compiles every kernel, or loads it from the cache."""
    for n_columns in (1, PRODUCTS_FROM):
        points = np.arange(40.0 * n_columns).reshape(40, n_columns)
        nearest(points, points, 1)
