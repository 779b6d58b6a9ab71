"""Ranks a query's candidates exactly in each view, lowest bounds first, until no other row can enter its list."""

import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.search._bounds import TINY, Floats32, Pool, largest
from beatknn.knn.search._exact import (
    BLOCK,
    COLUMNS,
    HALF_BLOCK,
    LANES,
    MAX_ROWS,
    NO_KEY,
    ExactDistance,
    Ints32,
    Neighbours,
    Power,
    add_terms,
    careful_distance,
    distance_of,
    gather_terms,
    insert,
    make_key,
    make_keys,
    prefetch_list,
    sort_block,
    switch,
    unpack,
)
from beatknn.knn.search.vectors import (
    I32,
    I64,
    Memory,
    Value,
    Variable,
    aligned,
    bare_kernel,
    constant,
    loop,
    lowest_one,
    vectorised,
    when,
)
from beatknn.problem import Floats, Ints

_BUCKETS = 1024
_MOST_KEPT = 2**14


class Guarantee(NamedTuple):
    """Turns a bound into a distance that no view undercuts; see `BoundSpace`."""

    power: Power
    shrink: float
    scales: Floats


class QueryBatch(NamedTuple):
    rows: Ints
    slack: Floats
    slots: Ints
    """Where each query's answer goes."""
    reach: Floats
    """Out: the farthest k-th neighbour of any view, in the unit of the bounds."""
    spent: Ints
    """Out: the number of exact distances, or -1 if a row outside the pool could still be nearer."""


class RerankBuffers(NamedTuple):
    rows: Ints32
    """The candidates, roughly by bound."""
    bounds: Floats32
    floors: Floats
    """Entry i is a distance that no candidate from the 8i-th on undercuts; the last is for rows outside the pool."""
    bucket_of: Ints32
    buckets: Ints32
    members: Ints
    terms: Floats
    totals: Floats
    keys: Ints
    best: Ints
    """(views, k and some spare) sorted keys"""
    open_views: Ints

    @classmethod
    def of_this_thread(cls, n_views: int, k: int, capacity: int) -> "RerankBuffers":
        """Making them takes longer than the search for a few rows, so small ones are kept."""
        if capacity > _MOST_KEPT:
            return cls.sized(n_views, k, capacity)
        return _kept_buffers(threading.get_ident(), n_views, k, capacity)

    @classmethod
    def sized(cls, n_views: int, k: int, capacity: int) -> "RerankBuffers":
        return cls(
            rows=aligned((capacity + 2 * BLOCK,), np.int32),
            bounds=np.zeros(capacity + LANES, np.float32),
            floors=np.zeros(capacity // LANES + BLOCK),
            bucket_of=np.zeros(capacity + LANES, np.int32),
            buckets=np.zeros(_BUCKETS + LANES, np.int32),
            members=aligned((BLOCK,), np.int64),
            terms=aligned((COLUMNS, BLOCK), np.float64),
            totals=aligned((n_views, BLOCK), np.float64),
            keys=aligned((BLOCK,), np.int64),
            best=aligned((n_views, k + -k % BLOCK), np.int64),
            open_views=np.zeros(n_views, np.int64),
        )


@lru_cache(maxsize=32)
def _kept_buffers(_thread: int, n_views: int, k: int, capacity: int) -> RerankBuffers:
    return RerankBuffers.sized(n_views, k, capacity)


@vectorised()
def _sort_roughly(bounds: Memory, rows: Memory, count: Value, n_buckets: Value, per_bound: Value, work: Any) -> None:
    """A counting sort by bound."""
    bucket_of, buckets = work.bucket_of, work.buckets
    for at in loop(0, count, LANES):
        # Adding 2²³ leaves the nearest integer in the lowest bits.
        bucket_of.store(at, bounds.load(at, LANES).times_plus(per_bound, 2.0**23).reinterpret() & (_BUCKETS - 1))
    for at in loop(0, n_buckets + 1, LANES):
        buckets.store(at, constant(I32, 0, LANES))
    for i in loop(0, count):
        size = buckets + 1 + bucket_of.load(i)
        size.store(0, size.load() + 1)
    total = Variable(constant(I32, 0))
    for i in loop(0, n_buckets):
        total.value += buckets.load(i)
        buckets.store(i, total.value)
    for i in loop(0, count):
        next_place = buckets + bucket_of.load(i)
        at = next_place.load()
        next_place.store(0, at + 1)
        work.rows.store(at, rows.load(i))
        work.bounds.store(at, bounds.load(i))
    work.rows.store(count, constant(I32, 0, LANES))  # whole vectors of rows are read


@vectorised()
def _set_floors(guarantee: Any, slack: Value, cutoff: Value, n_candidates: Value, work: Any) -> None:
    """They are true minima, so a rough order costs time and never exactness."""
    floors, count, least = work.floors, (n_candidates + LANES - 1) / LANES + 1, Variable(cutoff)
    work.bounds.store(n_candidates, cutoff.splat(LANES))
    floors.store(count - 1, cutoff)
    for i in loop(2, count + 1):
        least.value = work.bounds.load((count - i) * LANES, LANES).reduce(Value.min).min(least.value)
        floors.store(count - i, least.value)
    early = (guarantee.power.p < 1).choose(slack, 0)
    for formula in switch(guarantee.power.formula):
        for at in loop(0, count, LANES):
            total = (floors.load(at, LANES) * guarantee.shrink - TINY - early).max(0)
            floors.store(at, formula.root(total, guarantee.power.p) - (slack - early))


@vectorised()
def _clear(keys: Memory, start: Value, stop: Value) -> None:
    for at in loop(start, stop, LANES):
        keys.store(at, constant(I64, NO_KEY, LANES))


@vectorised()
def _deal_out(exact: Any, work: Any, count: Value) -> None:
    """The first view's list has `count` rows of all views. This gives each view those that it trains on."""
    for i in loop(0, count):
        work.keys.store(i, key := work.best.load(i))
        work.members.store(i, exact.members.load(key & MAX_ROWS))
        work.best.store(i, constant(I64, NO_KEY))
    for view in loop(0, work.best.shape[0]):
        best, size = work.best.row(view), Variable(constant(I64, 0))
        for i in loop(0, count):
            best.store(size.value, work.keys.load(i))
            size.value += (work.members.load(i) >> view) & 1
        with when(size.value < count):
            best.store(size.value, constant(I64, NO_KEY))


@vectorised("int64")
def _below(keys: Memory, at: Value, limit: Value) -> Value:
    return (keys.load(at, LANES) < limit).bitmask() << at


@bare_kernel
def _line_up(pool: Pool, query: int, guarantee: Guarantee, slack: float, work: RerankBuffers) -> None:
    bounds, count = pool.bounds[query], pool.counts[query]
    n_buckets = min(_BUCKETS, count // 2 + 1)
    per_bound = np.float32((n_buckets - 1) / (largest(bounds, count) + TINY * _BUCKETS))
    _sort_roughly(bounds, pool.rows[query], count, n_buckets, per_bound, work)
    _set_floors(guarantee, slack, pool.cutoffs[query], count, work)


@bare_kernel
def _merge(best: Ints, k: int, keys: Ints) -> None:
    """Sorted keys into a sorted list. They mostly belong near its end."""
    count = k
    while count and best[count - 1] == NO_KEY:
        count -= 1
    for i in range(BLOCK):
        if keys[i] >= best[k - 1]:
            break
        at = min(count, k - 1)
        while at and best[at - 1] > keys[i]:
            best[at] = best[at - 1]
            at -= 1
        best[at] = keys[i]
        count += 1


@bare_kernel
def rerank(
    exact: ExactDistance, guarantee: Guarantee, pool: Pool, batch: QueryBatch, work: RerankBuffers, found: Neighbours
) -> None:
    n_views, n_slots, k = found.indices.shape
    for query in range(len(batch.rows)):
        _line_up(pool, query, guarantee, batch.slack[query], work)
        row, n_candidates = batch.rows[query], pool.counts[query]
        _clear(work.best, 0, work.best.size)
        for view in range(n_views):
            work.open_views[view] = view
        n_open, done, spent = n_views, 0, 0
        while n_open and done < n_candidates:
            in_bulk = done == 0 or done + 2 * LANES < pool.wanted
            count = min(BLOCK if in_bulk else HALF_BLOCK, n_candidates - done)
            rows = work.rows[done:]
            # If all views have the same distances, the first one sorts the first block for all.
            for_all = exact.same_distances and done == 0
            n_open, length = (1, BLOCK) if for_all else (n_open, k)
            for i in range(BLOCK if in_bulk else HALF_BLOCK):
                work.members[i] = exact.members[np.uint32(rows[i])] | for_all if i < count else 0
            for start in range(0, exact.n_columns, COLUMNS):
                stop, source, query_source = min(start + COLUMNS, exact.n_columns), 0, 0
                for i in range(n_open):
                    view = work.open_views[i]
                    if exact.addresses[view, 0] != source or exact.addresses[view, 1] != query_source:
                        source, query_source = exact.addresses[view, 0], exact.addresses[view, 1]
                        gather_terms(exact, view, row, rows, count, start, stop, work.terms)
                    add_terms(exact, view, count, start, stop, work.terms, work.totals)
            spent += n_open * count

            still_open = 0
            for i in range(n_open):
                view = work.open_views[i]
                best, scale = work.best[view], guarantee.scales[view]
                keys = work.keys if done else best
                if not done:
                    prefetch_list(found, view, batch.slots[query])
                at, step, settled = 0, count if in_bulk else LANES, False
                while at < count and not settled:
                    doubtful = make_keys(exact, view, work, at, at + step, rows, keys)
                    if in_bulk:
                        _clear(keys, (count + LANES - 1) & -LANES, BLOCK)
                        sort_block(keys)
                        if done:
                            _merge(best, k, keys)
                    else:
                        nearer = _below(keys, at, best[k - 1])
                        while nearer:
                            insert(best, k, keys[lowest_one(nearer)])
                            nearer &= nearer - 1
                    while doubtful:
                        j = lowest_one(doubtful)
                        doubtful &= doubtful - 1
                        insert(best, length, make_key(careful_distance(exact, view, row, np.int64(rows[j])), rows[j]))
                    at += step
                    settled = distance_of(best[k - 1]) < work.floors[(done + at + LANES - 1) // LANES] * scale
                work.open_views[still_open] = view
                still_open += not settled
            if for_all:
                _deal_out(exact, work, count)
                floor, still_open = work.floors[(count + LANES - 1) // LANES] * guarantee.scales[0], 0
                for view in range(n_views):
                    prefetch_list(found, view, batch.slots[query])
                    work.open_views[still_open] = view
                    still_open += not distance_of(work.best[view, k - 1]) < floor
            n_open, done = still_open, done + count

        reach = 0.0
        for view in range(n_views):
            unpack(work.best[view], k, found.indices, found.distances, (view * n_slots + batch.slots[query]) * k)
            reach = max(reach, distance_of(work.best[view, k - 1]) / guarantee.scales[view])
        batch.reach[query] = reach
        batch.spent[query] = spent if n_open == 0 or pool.cutoffs[query] == np.inf else -1
