"""Ranks a query's candidates exactly in each view, lowest bounds first, until no other row can enter its list.

Views that share their values are ranked together, each in a lane. Other views are ranked one by one, with a lane for
each candidate. Both ways do the same arithmetic on a pair of rows.
"""

import threading
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.search._bounds import TINY, BoundSpace, Pool
from beatknn.knn.search._exact import (
    BLOCK,
    COLUMNS,
    HALF_BLOCK,
    LANES,
    NO_KEY,
    ExactDistance,
    Ints32,
    Lists,
    Power,
    across_lanes,
    add_products,
    add_terms,
    careful_distance,
    distance_of,
    gather_terms,
    insert,
    key_of,
    make_key,
    make_keys,
    row_of,
    sort_block,
    sort_lanes,
    switch,
    without_row,
)
from beatknn.knn.search.vectors import (
    F64,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    aligned,
    bare_kernel,
    constant,
    lane_numbers,
    loop,
    lowest_one,
    register_lanes,
    transpose,
    vectorised,
    when,
)
from beatknn.problem import Floats, Ints

GROUP = 8
"""The candidates that are ranked between two checks of whether a list is certain."""
_MOST_KEPT = 2**14


class Guarantee(NamedTuple):
    """Turns a bound into a distance that no view undercuts; see `BoundSpace`."""

    power: Power
    shrink: float
    scales: Floats
    most_weights: Floats
    """Each column's largest weight in any view, in the unit of the bounds. Empty if that bounds no distance."""

    @classmethod
    def of(cls, space: BoundSpace, exact: ExactDistance) -> "Guarantee":
        scales, same_values = space.scales, exact.shares_terms or len(space.scales) == 1
        with np.errstate(over="ignore"):
            # Neither 0 nor inf, which could make a term NaN.
            most = np.maximum((exact.weights / scales[:, None]).max(axis=0), 1e-50)
        usable = same_values and 1e-100 < scales.min() <= scales.max() < 1e100 and most.max(initial=0) < np.inf
        return cls(space.metric.power, space.shrink, across_lanes(scales), most if usable else most[:0])


class QueryBatch(NamedTuple):
    rows: Ints
    slack: Floats
    slots: Ints
    """Where each query's answer goes."""
    first_view: int
    """Where the answer of the first view goes."""
    labels: Ints
    """Of all rows, or empty. They let lists be left empty; see `FoldSearch.blocks`."""
    enough_to_train: int
    enough_to_test: int
    reach: Floats
    """Out: the farthest k-th neighbour of any view, in the unit of the bounds."""
    spent: Ints
    """Out: the number of exact distances, or -1 if a row outside the pool could still be nearer."""


class RerankBuffers(NamedTuple):
    order: Ints32
    """Each candidate's bound, with its place in the pool in the lowest bits."""
    rows: Ints32
    """The candidates, by bound."""
    floors: Floats
    """Entry i is a distance that no candidate from the i-th group on undercuts, nor any row outside the pool."""
    members: Ints
    terms: Floats
    totals: Floats
    keys: Ints
    best: Ints
    """One view's sorted keys."""
    group: Ints
    """The rows that are being ranked in all views."""
    stackable: Floats
    """(GROUP × lanes) Their keys in one vector of views."""
    stacks: Floats
    """(vectors of views, places × lanes) Sorted keys, with a lane for each view."""
    heights: Ints
    """The places in use in each stack."""

    @classmethod
    def of_this_thread(cls, n_views: int, k: int, n_columns: int, capacity: int) -> "RerankBuffers":
        """Making them takes longer than the search for a few rows, so small ones are kept."""
        if capacity > _MOST_KEPT:
            return cls.sized(n_views, k, n_columns, capacity)
        return _kept_buffers(threading.get_ident(), n_views, k, n_columns, capacity)

    @classmethod
    def sized(cls, n_views: int, k: int, n_columns: int, capacity: int) -> "RerankBuffers":
        n_lanes, length = n_views + -n_views % LANES, k + -k % BLOCK
        return cls(
            order=aligned((capacity + BLOCK,), np.int32),
            rows=aligned((capacity + 2 * BLOCK,), np.int32),
            floors=np.zeros(capacity // GROUP + BLOCK),
            members=aligned((BLOCK,), np.int64),
            terms=aligned((max(COLUMNS * BLOCK, (n_columns + LANES) * GROUP),), np.float64),
            totals=aligned((BLOCK,), np.float64),
            keys=aligned((BLOCK,), np.int64),
            best=aligned((length,), np.int64),
            group=aligned((GROUP,), np.int64),
            stackable=aligned((GROUP * LANES,), np.float64),
            stacks=aligned((n_lanes // 4, (length + GROUP) * LANES), np.float64),
            heights=np.zeros(n_lanes, np.int64),
        )


@lru_cache(maxsize=32)
def _kept_buffers(_thread: int, n_views: int, k: int, n_columns: int, capacity: int) -> RerankBuffers:
    return RerankBuffers.sized(n_views, k, n_columns, capacity)


# The candidates in the order of their bounds.


@vectorised()
def _number_bounds(bounds: Memory, count: Value, place_bits: Value, order: Memory) -> None:
    """Fills whole blocks. As integers, bounds keep their order, and cutting off their last bits only lowers them."""
    for at in loop(0, (count + BLOCK - 1) & -BLOCK, LANES):
        places = lane_numbers(LANES) + at
        bits = bounds.load(at.min(count), LANES).reinterpret() & (~place_bits & (2**31 - 1))
        order.store(at, (places < count).choose(bits | places, 2**31 - 1))


@vectorised()
def _exchange_blocks(order: Memory, one: Value, other: Value, mirrored: Value) -> None:
    """Leaves the lower of each pair of entries in the block at `one`. If `mirrored`, the other is read backwards."""
    for at in loop(0, BLOCK, LANES):
        there = other + mirrored.choose(at.like(BLOCK - LANES) - at, at)
        low, high = order.load(one + at, LANES), order.load(there, LANES)
        high = mirrored.choose(high.shuffle(range(LANES)[::-1]), high)
        order.store(one + at, low.min(high))
        high = low.max(high)
        order.store(there, mirrored.choose(high.shuffle(range(LANES)[::-1]), high))


@vectorised()
def _set_floors(
    guarantee: Any, slack: Value, cutoff: Value, count: Value, place_bits: Value, other: Value, work: Any
) -> None:
    """Fills `work.floors`. After the groups come the rows outside the pool, then those from `other` on."""
    floors, n_groups = work.floors, (count + GROUP - 1) / GROUP

    def bound_at(place: Value) -> Value:
        entry: Value = work.order.load(place)
        return (entry & ~place_bits).reinterpret()

    for group in loop(0, n_groups):
        floors.store(group, bound_at(group * GROUP))
    floors.store(n_groups, cutoff)
    floors.store(n_groups + 1, (other < count).choose(bound_at(other), cutoff))
    early = (guarantee.power.p < 1).choose(slack, 0)
    for formula in switch(guarantee.power.formula):
        for at in loop(0, n_groups + 2, LANES):
            total = (floors.load(at, LANES) * guarantee.shrink - TINY - early).max(0)
            floors.store(at, formula.root(total, guarantee.power.p) - (slack - early))


@vectorised()
def _look_up_rows(rows: Memory, count: Value, place_bits: Value, work: Any) -> None:
    for i in loop(0, count):
        work.rows.store(i, rows.load(work.order.load(i) & place_bits))
    work.rows.store(count, constant(I32, 0, GROUP))  # whole groups of rows are read


@vectorised()
def _prefetch_pool(pool: Any, query: Value) -> None:
    for at in range(0, 2 * BLOCK, 2 * LANES):
        pool.bounds.row(query).prefetch(at)
        pool.rows.row(query).prefetch(at)


@bare_kernel
def _line_up(pool: Pool, query: int, work: RerankBuffers) -> int:
    """Fills `work.order` and `work.rows` by a bitonic sort. Returns the bits of an entry that hold its place."""
    count, order, whole = pool.counts[query], work.order, BLOCK
    while whole < count:
        whole *= 2
    _prefetch_pool(pool, query + 1)
    _number_bounds(pool.bounds[query], count, whole - 1, order)
    run = BLOCK
    while run <= whole:
        gap = run // 2
        while gap >= BLOCK:
            mirrored = 2 * gap == run
            for one in range(0, count, BLOCK):
                other = one ^ (run - BLOCK if mirrored else gap)
                if one < other < count:
                    _exchange_blocks(order, one, other, mirrored)
            gap //= 2
        for at in range(0, count, BLOCK):
            sort_block(order[at:])
        run *= 2
    _look_up_rows(pool.rows[query], count, whole - 1, work)
    if count >= pool.wanted:
        pool.marks[query] = pool.bounds[query, order[pool.wanted - 1] & (whole - 1)]
    return whole - 1


def _for_each_difference(
    exact: Any, query: Value, rows: list[Value], weights: Memory, use: Callable[[Value, int, Value], None]
) -> None:
    """Calls use(first column, i, weighted differences of rows[i]) for each vector of the first view's columns."""
    lanes, n_columns, view = register_lanes(64), exact.n_columns, query.like(0)
    origin, whole = row_of(exact, view, True, query), n_columns & -lanes
    starts = [row_of(exact, view, False, row) for row in rows]

    def visit(column: Value, load: Callable[[Memory], Value]) -> None:
        own, weight = load(origin + column), load(weights + column)
        nominal = exact.nominal.load(column, lanes).to(I64).differs(0)
        for any_nominal in (False, True):
            with when(nominal.bitmask().differs(0).equals(any_nominal)):
                for i, start in enumerate(starts):
                    values = load(start + column)
                    difference = abs(values - own)
                    if any_nominal:
                        difference = nominal.choose(values.differs(own).as_number(), difference)
                    use(column, i, difference * weight)

    for column in loop(0, whole, lanes):
        visit(column, lambda memory: memory.load(0, lanes))
    with when(whole < n_columns):
        visit(whole, lambda memory: memory.load_first(n_columns - whole, lanes))


# A list needs no ranking if enough rows of the query's label are surely nearer than any row of another label.


@vectorised("int64")
def _keep_surely_nearer(exact: Any, guarantee: Any, query: Value, count: Value, floor: Value, work: Any) -> Value:
    """Of the first candidates, lists in `work.order` those that are within `floor` even with the largest weights."""
    lanes, p, kept = register_lanes(64), exact.power.p, Variable(constant(I64, 0))
    totals = [Variable(constant(F64, 0, lanes)) for _ in range(lanes)]
    for at in loop(0, count, lanes):
        rows = [work.rows.load(at + i) for i in range(lanes)]
        _for_each_difference(exact, query, rows, guarantee.most_weights, partial(_store_term, work.terms, lanes))
        for formula in switch(exact.power.formula):
            for total in totals:
                total.value = total.value.like(0)
            for column in loop(0, exact.n_columns, lanes):
                for i, total in enumerate(totals):
                    total.value = formula.add(total.value, work.terms.load((column + i) * lanes, lanes), p)
            square = [total.value for total in totals]
            transpose(square)
            whole = (p < np.inf).choose(reduce(Value.__add__, square), reduce(Value.max, square))
            # The margins cover underflow, and the rounding of distances.
            totals[0].value = formula.root(whole + 1e-280, p) * (1 + 1e-6) + 1e-30
        nearer = (totals[0].value < floor.min(1e30)).bitmask()
        for i, row in enumerate(rows):
            work.order.store(kept.value, row)
            kept.value += (nearer >> i) & (at + i < count).to(I64) & 1
    return kept.value


def _store_term(terms: Memory, n_rows: int, column: Value, i: int, term: Value) -> None:
    terms.store(column * n_rows + i * term.lanes, term)


@vectorised("int64")
def _fewest_trained_on(exact: Any, rows: Memory, count: Value) -> Value:
    """The number of the rows that a view trains on, for the view where it is lowest."""
    n_views, fewest = exact.addresses.shape[0], Variable(count.splat(LANES))
    for first_view in loop(0, n_views, LANES):
        views = (lane_numbers(LANES).to(I64) + first_view).min(n_views - 1)
        counts = Variable(constant(I64, 0, LANES))
        for i in loop(0, count):
            members = exact.members.load(rows.load(i)).splat(LANES)
            counts.value += (members & (views.like(1) << views)).differs(0).to(I64) & 1
        fewest.value = counts.value.min(fewest.value)
    return fewest.value.reduce(Value.min)


# One view, with a lane for each candidate.


@vectorised()
def _clear(keys: Memory, start: Value, stop: Value) -> None:
    for at in loop(start, stop, LANES):
        keys.store(at, constant(I64, NO_KEY, LANES))


@vectorised("int64")
def _below(keys: Memory, at: Value, limit: Value) -> Value:
    return (keys.load(at, LANES) < limit).bitmask() << at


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
def _rank_in_view(
    exact: ExactDistance, view: int, scale: float, row: int, n_candidates: int, wanted: int, k: int, work: RerankBuffers
) -> int:
    """Fills `work.best`. Returns the number of exact distances."""
    best, done = work.best, 0
    _clear(best, 0, len(best))
    while done < n_candidates:
        in_bulk = done == 0 or done + 2 * GROUP < wanted
        count = min(n_candidates - done, min(BLOCK, (wanted - done + GROUP) & -GROUP) if in_bulk else HALF_BLOCK)
        rows, keys = work.rows[done:], work.keys if done else best
        for i in range((count + GROUP - 1) & -GROUP):
            work.members[i] = exact.members[np.uint32(rows[i])] if i < count else 0
        for start in range(0, exact.n_columns, COLUMNS):
            stop = min(start + COLUMNS, exact.n_columns)
            gather_terms(exact, view, row, rows, count, start, stop, work.terms)
            add_terms(exact, view, count, start, stop, work.terms, work.totals)

        at, step = 0, count if in_bulk else GROUP
        while at < count:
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
                insert(best, k, make_key(careful_distance(exact, view, row, np.int64(rows[j])), rows[j]))
            at += step
            if distance_of(best[k - 1]) < work.floors[(done + at + GROUP - 1) // GROUP] * scale:
                return done + count
        done += count
    return done


# Views that share their terms, with a lane for each view. A *stack* is the sorted lists of one vector of views, each
# running down its lane. A group of candidates is put on top and sinks into place, which takes few steps, since it
# comes in the order of the bounds. Keys are compared as floats here.

_MIRROR = -(2**62)


@vectorised("int64")
def _views_at_once() -> Value:
    return constant(I64, register_lanes(64))


@vectorised("float64")
def _stackable(key: Value) -> Value:
    """A process can be set to read subnormal floats as 0. Such keys become negative numbers, in the same order."""
    return (key < 2**52).choose(key.like(_MIRROR) - key, key).reinterpret()


def _keys_at(stack: Memory, place: Value) -> Value:
    lanes = register_lanes(64)
    bits = stack.load(place * lanes, lanes).reinterpret()
    return (bits < 0).choose(bits.like(_MIRROR) - bits, bits)


@vectorised()
def _group_terms(exact: Any, query: Value, rows: Memory, terms: Memory) -> None:
    """Fills terms[vector of columns, candidate, lane] with |difference·scale|^p."""
    lanes, n_columns, group = register_lanes(64), exact.n_columns, [rows.load(i) for i in range(GROUP)]
    _for_each_difference(exact, query, group, exact.scales, partial(_store_term, terms, GROUP))
    with when(exact.power.p.differs(1) & (exact.power.p < np.inf)):
        for formula in switch(exact.power.formula):
            for at in loop(0, ((n_columns + lanes - 1) & -lanes) * GROUP, 2 * LANES):
                term = terms.load(at, 2 * LANES)
                terms.store(at, formula.add(term.like(-0.0), term, exact.power.p))


@vectorised("boolean")
def _group_keys(exact: Any, first_view: Value, work: Any) -> Value:
    """Fills `work.totals` and `work.stackable` for a group. True if some total may need `careful_distance`."""
    lanes = register_lanes(64)
    totals = [Variable(constant(F64, 0, lanes)) for _ in range(GROUP)]

    def operands(column: Value) -> list[tuple[Value, Value]]:
        terms = work.terms + (column & -lanes) * GROUP + (column & (lanes - 1))
        factors = exact.factors.row(column).load(first_view, lanes)
        return [(terms.load(i * lanes).splat(lanes), factors) for i in range(GROUP)]

    add_products(exact, totals, 0, exact.n_columns, operands)
    values = [total.value for total in totals]
    least, most = exact.safe.load(first_view, lanes), exact.safe.load(exact.safe.shape[1] + first_view, lanes)
    safe: Value = (reduce(Value.min, values) > least) & (reduce(Value.__add__, values) < most)
    for at, total in enumerate(values):
        work.totals.store(at * lanes, total)
    for formula in switch(exact.power.formula):
        for i in loop(0, GROUP):
            distance = formula.root(work.totals.load(i * lanes, lanes), exact.power.p) * exact.unit
            work.stackable.store(i * lanes, key_of(distance, work.group.load(i)).reinterpret())
    return (~safe).bitmask().differs(0)


@bare_kernel
def _mend_keys(exact: ExactDistance, first_view: int, row: int, work: RerankBuffers) -> None:
    lanes = _views_at_once()
    for at in range(GROUP * lanes):
        view, other = min(first_view + at % lanes, len(exact.addresses) - 1), work.group[at // lanes]
        if not exact.safe[0, view] < work.totals[at] < exact.safe[1, view]:
            work.stackable[at] = _stackable(make_key(careful_distance(exact, view, row, other), other))


def _store_sorted(stack: Memory, start: Value, vectors: list[Value], sorted_runs: int) -> None:
    sort_lanes(vectors, sorted_runs)
    for i, vector in enumerate(vectors):
        stack.store((start + i) * vector.lanes, vector)


@vectorised()
def _push_group(exact: Any, first_view: Value, work: Any, stack: Memory, height: Value) -> None:
    """Puts the group's keys on top of the stack, sorted. Each view takes those of its training rows."""
    lanes = register_lanes(64)
    views = (lane_numbers(lanes).to(I64) + first_view).min(exact.addresses.shape[0] - 1)
    members = [(work.members.load(i).splat(lanes) << (views.like(63) - views)) < 0 for i in range(GROUP)]
    keys = [member.choose(work.stackable.load(i * lanes, lanes), np.inf) for i, member in enumerate(members)]
    _store_sorted(stack, height, keys, 1)


@vectorised()
def _merge_groups(stack: Memory, start: Value) -> None:
    lanes = register_lanes(64)
    _store_sorted(stack, start, [stack.load((start + i) * lanes, lanes) for i in range(2 * GROUP)], GROUP)


@vectorised("boolean")
def _any_lower(stack: Memory, place: Value, than: Value) -> Value:
    lanes = register_lanes(64)
    return (stack.load(place * lanes, lanes) < stack.load(than * lanes, lanes)).bitmask().differs(0)


@vectorised("boolean")
def _any_key(stack: Memory, place: Value) -> Value:
    lanes = register_lanes(64)
    return (stack.load(place * lanes, lanes) < np.inf).bitmask().differs(0)


@vectorised("boolean")
def _all_nearer(stack: Memory, place: Value, floor: Value, scales: Memory) -> Value:
    limits = scales.load(0, register_lanes(64)) * floor
    return (~(without_row(_keys_at(stack, place)) < limits)).bitmask().equals(0)


@vectorised()
def _prefetch_places(lists: Memory, first_view: Value, place: Value) -> None:
    """The lists of a block of queries outgrow the cache, so writing one would wait for memory."""
    for i in range(register_lanes(64)):
        lists.row(first_view + i).prefetch(place)


@vectorised()
def _unstack(stack: Memory, height: Value, k: Value, first_view: Value, lists: Memory) -> None:
    lanes = register_lanes(64)
    for place in loop(height, k):
        stack.store(place * lanes, constant(F64, np.inf, lanes))
    for place in loop(0, k, lanes):
        square = [_keys_at(stack, place + i) for i in range(lanes)]
        transpose(square)
        for i, keys in enumerate(square):
            lists.row((first_view + i).min(lists.shape[0] - 1)).store(place, keys)


@bare_kernel
def _rank_in_all_views(
    exact: ExactDistance, scales: Floats, row: int, n_candidates: int, k: int, work: RerankBuffers, lists: Ints
) -> int:
    """Fills every view's list. Returns the number of exact distances."""
    lanes, n_views, full = _views_at_once(), len(exact.addresses), (k + GROUP - 1) & -GROUP
    n_stacks = (n_views + lanes - 1) // lanes
    uncertain, done, spent = (1 << n_stacks) - 1, 0, 0
    for index in range(n_stacks):
        work.heights[index] = 0
    while uncertain and done < n_candidates:
        for i in range(GROUP):
            work.group[i] = work.rows[done + i]
            work.members[i] = exact.members[np.uint64(work.group[i])] if done + i < n_candidates else 0
        _group_terms(exact, row, work.group, work.terms)
        done, has_keys = done + GROUP, False
        for index in range(n_stacks):
            if not uncertain >> index & 1:
                continue
            stack, height, first_view = work.stacks[index], work.heights[index], index * lanes
            if not has_keys and _group_keys(exact, first_view, work):
                _mend_keys(exact, first_view, row, work)
            has_keys = exact.same_weights
            _prefetch_places(lists, first_view, done - GROUP)
            _push_group(exact, first_view, work, stack, height)
            place = height
            while place and _any_lower(stack, place, min(place, k) - 1):
                place -= GROUP
                _merge_groups(stack, place)
            if height < full and _any_key(stack, height):
                height = work.heights[index] = height + GROUP
            if height == full and _all_nearer(stack, k - 1, work.floors[done // GROUP], scales[first_view:]):
                uncertain ^= 1 << index
            spent += GROUP * lanes
    for index in range(n_stacks):
        _unstack(work.stacks[index], work.heights[index], k, index * lanes, lists)
    return spent


@bare_kernel
def rerank(
    exact: ExactDistance, guarantee: Guarantee, pool: Pool, batch: QueryBatch, work: RerankBuffers, found: Lists
) -> None:
    n_views, k, scales = len(exact.addresses), found.k, guarantee.scales
    for query in range(len(batch.rows)):
        row, n_candidates = batch.rows[query], pool.counts[query]
        lists = found.keys[batch.slots[query]][batch.first_view : batch.first_view + n_views]
        place_bits = _line_up(pool, query, work)
        # The first `n_own` candidates have the row's label, and so surely do its first `n_sure` neighbours.
        n_own, most_own = 0, n_candidates if len(batch.labels) else 0
        while n_own < most_own and batch.labels[np.uint32(work.rows[n_own])] == batch.labels[row]:
            n_own += 1
        _set_floors(guarantee, batch.slack[query], pool.cutoffs[query], n_candidates, place_bits, n_own, work)
        n_groups = (n_candidates + GROUP - 1) // GROUP
        outside, other = work.floors[n_groups], work.floors[n_groups + 1]
        n_sure, spent = 0, 0
        if n_own >= batch.enough_to_train:
            for_all = pool.wanted * batch.enough_to_test // k
            tried = min(n_own, for_all + 5 if n_own >= for_all else 2 * batch.enough_to_train)
            n_sure = _fewest_trained_on(
                exact, work.order, _keep_surely_nearer(exact, guarantee, row, tried, other, work)
            )
        # A bit for each view.
        left_empty = exact.members[row] if n_sure >= batch.enough_to_train else 0
        if n_sure >= batch.enough_to_test:
            left_empty = -1

        together = exact.shares_terms and not left_empty
        if together:
            spent = _rank_in_all_views(exact, scales, row, n_candidates, k, work, lists)
        reach, certain = 0.0, True
        for view in range(n_views):
            if left_empty >> view & 1:
                lists[view, 0] = NO_KEY
                continue
            if not together:
                spent += _rank_in_view(exact, view, scales[view], row, n_candidates, pool.wanted, k, work)
                for place in range(lists.shape[1]):
                    lists[view, place] = work.best[place]
            last = distance_of(lists[view, k - 1])
            reach, certain = max(reach, last / scales[view]), certain & (last < outside * scales[view])
        # After lists were left empty, the reach of the others may be too short to settle them all.
        batch.reach[query] = np.inf if left_empty else reach
        batch.spent[query] = spent if certain or pool.cutoffs[query] == np.inf else -1
