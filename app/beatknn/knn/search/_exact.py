"""The exact distances that decide a search, and the integer keys by which neighbours are sorted.

Views that share their values share the terms |difference·scale|^p; a view's total is then a dot product of the
terms with its own factors. The scales are powers of two, so they add no rounding.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from beatknn.knn.search.vectors import (
    F64,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    bare_kernel,
    constant,
    loop,
    register_lanes,
    swap_bit,
    transpose,
    vectorised,
    when,
)
from beatknn.problem import Bools, Floats, Ints

# What a search takes and returns.

Ints32 = NDArray[np.int32]


class Neighbours(NamedTuple):
    """(queries, k), nearest first. Where references run out, the index is -1 and the distance inf."""

    indices: Ints32
    distances: Floats
    """Rounded to 28 bits, about 8 digits. Among equal distances the lower index comes first."""

    @classmethod
    def unfilled(cls, n_queries: int, k: int) -> "Neighbours":
        return cls(np.empty((n_queries, k), np.int32), np.empty((n_queries, k)))


@dataclass(frozen=True, eq=False)
class FoldView:
    """All rows as one fold's fitted space sees them."""

    values: Floats
    """(rows, features), finite. Views that differ only in weights should share this one object."""
    weights: Floats
    nominal: Bools
    train: Bools
    """(rows,) Which rows may be neighbours."""
    query_values: Floats | None = None
    """If a row has other coordinates as a query than as a neighbour."""

    @property
    def queries(self) -> Floats:
        return self.values if self.query_values is None else self.query_values


def distinct(arrays: Sequence[Floats]) -> tuple[list[Floats], list[int]]:
    """The distinct objects, and each array's position among them."""
    by_identity = {id(array): array for array in arrays}
    identities = list(by_identity)
    return list(by_identity.values()), [identities.index(id(array)) for array in arrays]


# Minkowski powers and roots on vectors. A power with a formula of its own is one line of `FORMULAS`.

MIN_P, MAX_P = 0.1, 32.0


def _any_power(x: Value, p: Value) -> Value:
    """2^(p·log2 x) by series, within 5e-5 in float32 and 1e-12 in float64. Underflow gives 0."""
    fraction_bits, bias, log_terms = (23, 127, 3) if x.width == 32 else (52, 1023, 10)
    exponent = (x.reinterpret() - x.like(math.sqrt(0.5)).reinterpret()) >> fraction_bits
    mantissa = (x.reinterpret() - (exponent << fraction_bits)).reinterpret()
    s = (mantissa - 1) / (mantissa + 1)
    series = (s * s).polynomial([2 / math.log(2) / (2 * i + 1) for i in range(log_terms)])
    y = (series.times_plus(s, exponent.to(I32)) * p).min(bias + 1)
    result = ((x >= 2.0 ** (1 - bias)) & (y > 2 - bias)).choose(y.exp2(), 0)
    return (x < math.inf).choose(result, x)


def _add_sqrt(total: Value, x: Value) -> Value:
    """In float32 a lower bound will do: one Newton step from a guess is at most 0.2% too low."""
    if x.width == 64:
        return total + x.sqrt()
    bits = x.reinterpret()
    inverse = (bits.like(0x5F375A86) - (bits >> 1)).reinterpret()
    guess = x * inverse
    return guess.times_plus((guess * inverse).times_plus(-0.5, 1.5), total)


def _cube_root(x: Value) -> Value:
    """Newton's steps for x^(-1/3) need no division. The guess divides the exponent by 3."""
    third = ((x.reinterpret() >> 48).to(I32) * 21845).to(I64) << 32
    inverse = (third.like(0x553EF0FF289DD796) - third).reinterpret()
    for _ in range(3):
        error = (x * inverse).times_plus(inverse * inverse, -1)
        inverse = (inverse * error).times_plus(error.times_plus(2 / 9, -1 / 3), inverse)
    return (x < math.inf).choose(x * inverse * inverse, x)


def _squared(x: Value) -> Value:
    return x * x


class Formula(NamedTuple):
    add: Callable[[Value, Value, Value], Value]
    """(total, difference, p) -> the total with |difference|^p taken in."""
    root: Callable[[Value, Value], Value]
    cost: float
    """The time of a scan, relative to p = 2."""


# For p = 1, multiplying by p moves the addition to units of the processor that would be idle.
FORMULAS = {
    2.0: Formula(lambda total, x, p: x.times_plus(x, total), lambda total, p: total.sqrt(), 1),
    1.0: Formula(lambda total, x, p: abs(x).times_plus(p, total), lambda total, p: total, 1.5),
    math.inf: Formula(lambda total, x, p: total.max(abs(x)), lambda total, p: total, 1.5),
    0.5: Formula(lambda total, x, p: _add_sqrt(total, abs(x)), lambda total, p: _squared(total), 4),
    1.5: Formula(
        lambda total, x, p: abs(x).times_plus(_add_sqrt(x.like(-0.0), abs(x)), total),
        lambda total, p: _squared(_cube_root(total)),
        4,
    ),
    3.0: Formula(lambda total, x, p: (x * x).times_plus(abs(x), total), lambda total, p: _cube_root(total), 2),
}
ANY_OTHER = Formula(
    lambda total, x, p: total + _any_power(abs(x), p), lambda total, p: _any_power(total, p.like(1) / p), 25
)


class Power(NamedTuple):
    """p, and the position of its formula, which kernels switch on."""

    p: float
    formula: int

    @classmethod
    def of(cls, p: float) -> "Power":
        return cls(float(p), list(FORMULAS).index(p) if p in FORMULAS else len(FORMULAS))

    @property
    def exponent(self) -> float:
        """A total is the distance to this power."""
        return 1.0 if self.p == math.inf else self.p


def switch(formula: Value) -> Iterator[Formula]:
    """Emits the loop's body once for each formula, so that no inner loop has to branch."""
    for position, case in enumerate([*FORMULAS.values(), ANY_OTHER]):
        with when(formula.equals(position)):
            yield case


# A neighbour as one integer: its rounded distance above its row, so that integer order is neighbour order.

ROW_BITS = 25
MAX_ROWS = (1 << ROW_BITS) - 1
_ROW = MAX_ROWS
NO_KEY = int(np.float64(np.inf).view(np.int64))
LANES = 8
BLOCK = LANES * LANES


def key_of(distance: Value, row: Value) -> Value:
    return ((distance.min(1.7e308).reinterpret() + (1 << (ROW_BITS - 1))) & ~_ROW) | row


@vectorised("int64")
def make_key(distance: Value, row: Value) -> Value:
    return key_of(distance, row)


def without_row(key: Value) -> Value:
    return (key & ~_ROW).reinterpret()


@vectorised("float64")
def distance_of(key: Value) -> Value:
    return without_row(key)


def read_keys(keys: Memory, at: Value, lanes: int) -> tuple[Value, Value]:
    """The rows and the distances. Past a list's end they are -1 and inf."""
    key = keys.load(at, lanes)
    return (key < NO_KEY).choose(key & _ROW, -1), without_row(key)


@vectorised()
def _unpack_list(keys: Memory, indices: Memory, distances: Memory) -> None:
    k = indices.shape[0]
    for start, stop, lanes in (0, k & -LANES, LANES), (k & -LANES, k, 0):
        for at in loop(start, stop, max(lanes, 1)):
            for memory, values in zip((indices, distances), read_keys(keys, at, lanes), strict=True):
                memory.store(at, values)


@bare_kernel
def _unpack(keys: Ints, view: int, found: Neighbours) -> None:
    for query in range(len(keys)):
        _unpack_list(keys[query, view], found.indices[query], found.distances[query])


class Lists(NamedTuple):
    """Each query's neighbours in each view, as the search writes them and as kernels read them (`read_keys`)."""

    keys: Ints
    """(queries, views, k and some spare)"""
    k: int

    @classmethod
    def shape(cls, n_queries: int, n_views: int, k: int) -> tuple[int, int, int]:
        return n_queries, n_views, k + -k % LANES

    def neighbours(self, view: int, out: Neighbours | None = None) -> Neighbours:
        found = Neighbours.unfilled(len(self.keys), self.k) if out is None else out
        _unpack(self.keys, view, found)
        return found


@vectorised()
def insert(keys: Memory, k: Value, key: Value) -> None:
    """Into a sorted list, without a branch: each place gets the middle of itself, its forerunner and the key."""
    before = Variable(constant(I64, 0, LANES))
    for at in loop(0, k, LANES):
        here = keys.load(at, LANES)
        keys.store(at, here.min(key).max(before.value.shuffle(range(LANES - 1, 2 * LANES - 1), here)))
        before.value = here


def sort_lanes(vectors: list[Value], sorted_runs: int = 1) -> None:
    """Sorts each lane down the vectors by Batcher's network. They come in runs of `sorted_runs` that are in order."""
    n = len(vectors)
    runs = [1 << bit for bit in range(n.bit_length() - 1)]
    pairs = [
        (i, i + gap)
        for run in runs[runs.index(sorted_runs) :]
        for gap in reversed(runs[: run.bit_length()])
        for start in range(gap % run, n - gap, 2 * gap)
        for i in range(start, min(start + gap, n - gap))
        if i // (2 * run) == (i + gap) // (2 * run)
    ]
    for i, j in pairs:
        vectors[i], vectors[j] = vectors[i].min(vectors[j]), vectors[i].max(vectors[j])


@vectorised()
def sort_block(keys: Memory) -> None:
    """Sorts 64 keys in registers: down each lane first, then bitonic merges of the lanes.

    Keys of 64 bits are compared as floats, which is faster. So none may be subnormal, which a process can be set to
    read as 0.
    """
    vectors = [keys.load(i * LANES, LANES) for i in range(LANES)]
    as_floats = vectors[0].width == 64
    vectors = [vector.reinterpret() if as_floats else vector for vector in vectors]
    sort_lanes(vectors)
    # An element's place in the order has six bits. These say which of them make up its vector's and lane's number.
    vector_bits, lane_bits = [1, 2, 4], [8, 16, 32]

    def exchange(of_vector: int, of_lane: int) -> None:
        swap_bit(vectors, 1 << of_vector, 1 << of_lane)
        vector_bits[of_vector], lane_bits[of_lane] = lane_bits[of_lane], vector_bits[of_vector]

    def compare(bit: int, mirrored: bool) -> None:
        if bit in lane_bits:
            exchange(0, lane_bits.index(bit))
        step = 1 << vector_bits.index(bit)
        across, along = (
            sum(1 << i for i, lower in enumerate(bits) if mirrored and lower < bit) for bits in (vector_bits, lane_bits)
        )
        before = vectors.copy()
        for i in range(LANES):
            if not i & step:
                other = before[i ^ step ^ across].shuffle([lane ^ along for lane in range(LANES)])
                vectors[i], vectors[i | step] = before[i].min(other), before[i].max(other)

    for top in (3, 4, 5):
        for bit in range(top, -1, -1):
            compare(1 << bit, mirrored=bit == top)
    for i in range(3):
        exchange(i, i)

    def places(bits: list[int]) -> list[int]:
        return [sum(bit for i, bit in enumerate(bits) if number >> i & 1) for number in range(LANES)]

    for vector, place in zip(vectors, places(vector_bits), strict=True):
        ordered = vector.shuffle([places(lane_bits).index(lane) for lane in range(LANES)])
        keys.store(place, ordered.reinterpret() if as_floats else ordered)


# The float64 distances that decide, for a block of candidates in one view.

MAX_VIEWS = 64
"""One bit of an integer each."""
HALF_BLOCK = BLOCK // 2
COLUMNS = 40
"""Taken at a time, so that their terms stay in the first-level cache."""
_LEAST_SORTED = 1e-307
"""`sort_block` takes no subnormal distance."""

Operands = Callable[[Value], list[tuple[Value, Value]]]


class ExactDistance(NamedTuple):
    power: Power
    n_columns: int
    addresses: Ints
    """(views, 2) Of each view's values and query values, which a list of arrays would be slow to pass."""
    members: Ints
    """(rows,) Bit v says that the row is a training row of view v."""
    weights: Floats
    nominal: Bools
    scales: Floats
    factors: Floats
    """(columns, views). The last view is repeated to fill a vector, here and in `safe`."""
    unit: float
    safe: Floats
    """(2, views) A total outside this range may have overflowed or underflowed."""
    shares_terms: bool
    """Whether there are several views, and they differ only in their weights and training rows."""
    same_weights: bool


@bare_kernel
def _set_bit(numbers: Ints, bit: int, where: Bools) -> None:
    for i in range(len(numbers)):
        numbers[i] |= np.int64(where[i]) << bit


def exact_distance_of(views: Sequence[FoldView], p: float, typical: float) -> ExactDistance:
    """The caller keeps the views alive. `typical` is roughly the size of a distance."""
    power, weights, nominal = Power.of(p), np.array([view.weights for view in views]), views[0].nominal
    members = np.zeros(len(views[0].values), np.int64)
    for v, view in enumerate(views):
        _set_bit(members, v, view.train)
    unit = 2.0 ** round(math.log2(typical) - 1)
    with np.errstate(all="ignore"):
        scales = np.exp2(np.ceil(np.log2(weights.max(axis=0) / unit)))
        factors = np.where(weights > 0, (weights / unit / scales) ** power.exponent, 0)
    arrays, positions = distinct([array for view in views for array in (view.values, view.queries)])
    addresses = np.array([array.ctypes.data for array in arrays], np.int64)[positions].reshape(-1, 2)
    most = 10.0 ** min(280, 150 * power.exponent)
    safe = np.array([(max(1 / most, (_LEAST_SORTED / unit) ** power.exponent), most)] * len(views))
    # A factor that may have underflowed or overflowed spoils every total, which sends its view the careful way.
    safe[((weights > 0) & ~((factors >= 1e-150) & (factors < np.inf))).any(axis=1)] = 0
    shared = len(views) > 1 and bool((addresses == addresses[0]).all())
    same = bool((weights == weights[0]).all())
    nominal = np.concatenate([nominal, np.zeros(LANES, bool)])  # whole vectors are read
    factors, safe = across_lanes(factors), across_lanes(safe)
    return ExactDistance(
        power, len(scales), addresses, members, weights, nominal, scales, factors, unit, safe, shared, same
    )


def across_lanes(by_view: Floats) -> Floats:
    """With the views on the last axis, where the last one is repeated to fill whole vectors."""
    return by_view.T.take(np.arange(len(by_view) + -len(by_view) % LANES), axis=-1, mode="clip")


def row_of(exact: Any, view: Value, as_query: bool, row: Value) -> Memory:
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
    """Fills terms[column - start, candidate]: first with the values, turning squares of them in registers."""
    lanes, values = register_lanes(64), row_of(exact, view, False, start.like(0))
    for at in loop(0, count, lanes):
        starts = [values + exact.n_columns * rows.load(at + i) for i in range(lanes)]
        for column in loop(start, stop, lanes):
            square = [(row + column).load_first(stop - column, lanes) for row in starts]
            transpose(square)
            for i, vector in enumerate(square):
                terms.store((column - start + i) * BLOCK + at, vector)
            # The processor cannot foresee 64 rows that each go on where they left off.
            with when(stop < exact.n_columns):
                for row in starts:
                    row.prefetch(column + COLUMNS)

    for formula in switch(exact.power.formula):
        for column in loop(start, stop):
            own, scale = terms + (column - start) * BLOCK, exact.scales.load(column)
            origin = Variable(row_of(exact, view, True, query).load(column))
            with when(exact.nominal.load(column).differs(0)):
                for at in loop(0, count, lanes):
                    own.store(at, own.load(at, lanes).differs(origin.value).as_number())
                origin.value = constant(F64, 0)
            for at in loop(0, count, 2 * LANES):
                term = abs(own.load(at, 2 * LANES) - origin.value) * scale
                own.store(at, formula.add(term.like(-0.0), term, exact.power.p))


def add_products(exact: Any, totals: list[Variable], start: Value | int, stop: Value, operands: Operands) -> None:
    """Takes term · factor of each column into each total: their sum, or their maximum for p = inf."""
    with when(exact.power.p < math.inf):
        for column in loop(start, stop):
            for total, (term, factor) in zip(totals, operands(column), strict=True):
                total.value = term.times_plus(factor, total.value)
    with when(exact.power.p.equals(math.inf)):
        for column in loop(start, stop):
            for total, (term, factor) in zip(totals, operands(column), strict=True):
                # This passes over NaN, which only a column of weight 0 can give.
                total.value = (term * factor).max(total.value)


@vectorised()
def add_terms(exact: Any, view: Value, count: Value, start: Value, stop: Value, terms: Memory, totals: Memory) -> None:
    def operands(at: Value, column: Value) -> list[tuple[Value, Value]]:
        return [(terms.load((column - start) * BLOCK + at, HALF_BLOCK), exact.factors.row(column).load(view))]

    for at in loop(0, count, HALF_BLOCK):
        total = Variable((start > 0).choose(totals.load(at, HALF_BLOCK), 0))
        add_products(exact, [total], start, stop, partial(operands, at))
        totals.store(at, total.value)


@vectorised("int64")
def make_keys(exact: Any, view: Value, work: Any, start: Value, stop: Value, rows: Memory, keys: Memory) -> Value:
    """Keys from totals; none for rows outside the view. Returns, as bits, those that need `careful_distance`."""
    doubtful, lanes = Variable(constant(I64, 0)), register_lanes(64)
    least, most = exact.safe.load(view), exact.safe.load(exact.safe.shape[1] + view)
    for formula in switch(exact.power.formula):
        for at in loop(start, (stop + LANES - 1) & -LANES, lanes):
            total = work.totals.load(at, lanes)
            member = (work.members.load(at, lanes) << (view.like(63) - view)) < 0
            safe = (total > least) & (total < most)
            key = key_of(formula.root(total, exact.power.p) * exact.unit, rows.load(at, lanes))
            keys.store(at, (member & safe).choose(key, NO_KEY))
            doubtful.value |= (member & ~safe).bitmask() << at
    return doubtful.value


@vectorised("float64")
def _weighted_difference(exact: Any, view: Value, query: Value, row: Value, column: Value) -> Value:
    x, y = row_of(exact, view, True, query).load(column), row_of(exact, view, False, row).load(column)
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
