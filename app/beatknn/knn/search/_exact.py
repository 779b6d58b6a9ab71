"""The float64 distances that decide, for a block of candidates in every view at once.

Views that share their values share the terms |difference·scale|^p; a view's total is then a dot product of the
terms with its own factors. The scales are powers of two, so they add no rounding.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.search._keys import BLOCK, LANES, NO_KEY, key_of, swap_bit
from beatknn.knn.search._powers import Power, switch
from beatknn.knn.search._types import FoldView
from beatknn.knn.simd.compiling import bare_kernel
from beatknn.knn.simd.vectors import F64, I64, Memory, Value, Variable, constant, lane_numbers, loop, vectorised, when
from beatknn.problem import Floats, Ints

MAX_VIEWS = 64
"""One bit of an integer each."""
HALF_BLOCK = BLOCK // 2
COLUMNS = 40
"""Taken at a time, so that their terms stay in the first-level cache."""
_LEAST_SORTED = 1e-307
"""`sort_block` takes no subnormal distance."""


class ExactDistance(NamedTuple):
    """Arrays over columns are padded to whole vectors."""

    power: Power
    n_columns: int
    addresses: Ints
    """(views, 2) Of each view's values and query values, which a list of arrays would be slow to pass."""
    members: Ints
    """(rows,) Bit v says that the row is a training row of view v."""
    weights: Floats
    nominal: Ints
    scales: Floats
    factors: Floats
    """(views, columns)"""
    unit: float
    safe: Floats
    """A total outside this range may have overflowed or underflowed."""


def exact_distance_of(views: Sequence[FoldView], p: float, typical: float) -> ExactDistance:
    """The caller keeps the views alive. `typical` is roughly the size of a distance."""
    power, n_columns = Power.of(p), len(views[0].weights)
    weights, nominal = (
        np.zeros((len(views), n_columns + -n_columns % LANES)),
        np.zeros(n_columns + LANES, np.int64),
    )
    weights[:, :n_columns], nominal[:n_columns] = [view.weights for view in views], views[0].nominal
    members = np.zeros(len(views[0].values), np.int64)
    for v, view in enumerate(views):
        members |= view.train.astype(np.int64) << v
    unit = 2.0 ** round(math.log2(typical) - 1)
    with np.errstate(all="ignore"):
        scales = np.exp2(np.ceil(np.log2(weights.max(axis=0) / unit)))
        factors = np.where(weights > 0, (weights / unit / scales) ** power.exponent, 0)
    # A factor that may have underflowed spoils every total, which sends its view the careful way.
    factors[(weights > 0) & (factors < 1e-150)] = np.nan
    addresses = np.array([(view.values.ctypes.data, view.queries.ctypes.data) for view in views], np.int64)
    safe = 10.0 ** (min(280, 150 * power.exponent) * np.array([-1, 1]))
    safe[0] = max(safe[0], (_LEAST_SORTED / unit) ** power.exponent)
    return ExactDistance(power, n_columns, addresses, members, weights, nominal, scales, factors, unit, safe)


def _row(exact: Any, view: Value, as_query: bool, row: Value) -> Memory:
    start: Value = exact.n_columns * row
    return Memory.at_address(exact.addresses.row(view).load(int(as_query)), F64) + start


@vectorised()
def gather_terms(
    exact: Any,
    view: Value,
    query: Value,
    rows: Memory,
    count: Value,
    start: Value,
    stop: Value,
    terms: Memory,
) -> None:
    """Fills terms[column - start, candidate], turning 8 x 8 squares in registers."""
    for column in loop(start, stop, LANES):
        present = lane_numbers(LANES) < stop - column
        origin = (_row(exact, view, True, query) + column).load_where(present)
        scales, nominal = exact.scales.load(column, LANES), exact.nominal.load(column, LANES).differs(0)
        values = _row(exact, view, False, column.like(0)) + column
        for at in loop(0, count, LANES):
            square = []
            for i in range(LANES):
                difference = abs((values + exact.n_columns * rows.load(at + i)).load_where(present) - origin)
                square.append((nominal & (difference > 0)).choose(scales, difference * scales))
            # The processor cannot foresee 64 rows that each go on where they left off.
            with when(stop < exact.n_columns):
                for i in range(LANES):
                    values.prefetch(exact.n_columns * rows.load(at + i) + COLUMNS)
            for bit in (1, 2, 4):
                swap_bit(square, bit, bit)
            for i, vector in enumerate(square):
                terms.store((column - start + i) * BLOCK + at, vector)
    with when(exact.power.p.differs(1) & (exact.power.p < math.inf)):
        for formula in switch(exact.power.formula):
            for column in loop(0, stop - start):
                for at in loop(column * BLOCK, column * BLOCK + count, LANES):
                    term = terms.load(at, LANES)
                    terms.store(at, formula.add(term.like(-0.0), term, exact.power.p))


@vectorised()
def add_terms(exact: Any, view: Value, count: Value, start: Value, stop: Value, terms: Memory, totals: Memory) -> None:
    factors, own = exact.factors.row(view) + start, totals.row(view)
    for at in loop(0, count, HALF_BLOCK):
        total = Variable((start > 0).choose(own.load(at, HALF_BLOCK), 0))
        with when(exact.power.p < math.inf):
            for column in loop(0, stop - start):
                total.value = terms.load(column * BLOCK + at, HALF_BLOCK).times_plus(factors.load(column), total.value)
        with when(exact.power.p.equals(math.inf)):
            for column in loop(0, stop - start):
                # Compared as unsigned integers, so that a NaN of either sign wins and is noticed.
                term = terms.load(column * BLOCK + at, HALF_BLOCK) * factors.load(column)
                total.value = term.reinterpret().unsigned_max(total.value.reinterpret()).reinterpret()
        own.store(at, total.value)


@vectorised("int64")
def make_keys(exact: Any, view: Value, work: Any, start: Value, stop: Value, rows: Memory, keys: Memory) -> Value:
    """Keys from totals; none for rows outside the view. Returns, as bits, those that need `careful_distance`."""
    doubtful, totals = Variable(constant(I64, 0)), work.totals.row(view)
    for formula in switch(exact.power.formula):
        for at in loop(start, stop, LANES):
            total = totals.load(at, LANES)
            member = (work.members.load(at, LANES) & (view.like(1) << view)).differs(0)
            safe = (total > exact.safe.load(0)) & (total < exact.safe.load(1))
            key = key_of(formula.root(total, exact.power.p) * exact.unit, rows.load(at, LANES))
            keys.store(at, (member & safe).choose(key, NO_KEY))
            doubtful.value |= (member & ~safe).bitmask() << at
    return doubtful.value


@vectorised("float64")
def _weighted_difference(exact: Any, view: Value, query: Value, row: Value, column: Value) -> Value:
    x, y = _row(exact, view, True, query).load(column), _row(exact, view, False, row).load(column)
    weight = exact.weights.row(view).load(column)
    # The difference of halves cannot overflow.
    numeric = (abs(x - y) < math.inf).choose(abs(x - y) * weight, abs(x * 0.5 - y * 0.5) * weight * 2)
    is_nominal: Value = exact.nominal.load(column).differs(0)
    return is_nominal.choose(x.differs(y).choose(weight, 0), numeric)


@bare_kernel
def careful_distance(exact: ExactDistance, view: int, query: int, row: int | np.int64) -> float:
    """Relative to the largest difference, which no p can overflow or underflow."""
    top, total, p = 0.0, 0.0, exact.power.p
    for column in range(exact.n_columns):
        top = max(top, _weighted_difference(exact, view, query, row, column))
    if top == 0 or top == math.inf or p == math.inf:
        return top
    for column in range(exact.n_columns):
        total += (_weighted_difference(exact, view, query, row, column) / top) ** p
    return float(top * total ** (1 / p))
