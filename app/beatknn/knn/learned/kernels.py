"""The compiled loops. Each works on one row at a time, so a row's result does not depend on its batch."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beatknn.knn.search.vectors import Memory, Value, Variable, bare_kernel, lane_numbers, loop, vectorised, when

Array = NDArray[Any]
"""Coordinates and weights are float32. The same code runs in float64, which the tests of the gradients use."""

LANES = 8
"""The numbers that one vector instruction works on."""
_SPARE = 3 * LANES
SOFTENING = 1e-6
"""Added to squared distances, so that the root has a gradient at 0."""


@bare_kernel
def _count_up_to(ascending: Array, value: float) -> int:
    """How many of the numbers are at most the value, by bisection."""
    low, size = 0, len(ascending)
    while size > 0:
        half = size // 2
        low += size - half if ascending[np.uint64(low + half)] <= value else 0
        size = half
    return low


@bare_kernel
def locate(coding: Any, cells: Array, slots: Array, fractions: Array) -> None:
    """See `Coding.locate`. Beyond the outer knots a curve goes on straight for one more interval, and is then flat."""
    n_numeric = len(coding.knots)
    for i in range(len(cells)):
        for c in range(n_numeric):
            knots, value = coding.knots[c], cells[i, c] / coding.units[c]
            below = 0
            for knot in range(1, coding.n_knots[c] - 1):  # too few for a bisection, whose branches are hard to foresee
                below += knots[np.uint64(knot)] <= value
            slots[i, c] = coding.starts[c] + (below if value == value else len(knots))
            if value == value and knots[below + 1] > knots[below]:
                fractions[i, c] = min(max((value - knots[below]) / (knots[below + 1] - knots[below]), -1.0), 2.0)
        for c in range(n_numeric, cells.shape[1]):
            first, last = (
                coding.starts[c] - coding.starts[n_numeric],
                coding.starts[c + 1] - coding.starts[n_numeric] - 1,
            )
            at = max(first + _count_up_to(coding.levels[first:last], cells[i, c]) - 1, first)
            slots[i, c] = coding.level_slots[at if coding.levels[at] == cells[i, c] else last]


@bare_kernel
def interpolate(slots: Array, fractions: Array, features: Array, offsets: Array, values: Array, out: Array) -> None:
    """out[i, c] is curve c at row i: a fraction of the way from its value at the row's slot to the next."""
    for i in range(out.shape[0]):
        for c in range(out.shape[1]):
            feature = np.uint64(features[c])
            at = np.uint64(offsets[c] + slots[i, feature])
            out[i, c] = values[at] + fractions[i, feature] * (values[at + np.uint64(1)] - values[at])


@bare_kernel
def place_rows(table: Any, rows: Array, n_queries: int, heights: Array, fixed_weights: Array, out: Array) -> None:
    """The coordinates of these rows of a `space.CoordinateTable`. The first rows are placed as queries."""
    n_bent = table.slots.shape[1]
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for c in range(n_bent):
            at = np.uint64(table.slots[row, c])
            out[i, c] = heights[at] + table.fractions[row, c] * (heights[at + np.uint64(1)] - heights[at])
        fixed = table.query_values if i < n_queries else table.reference_values
        for c in range(fixed.shape[1]):
            out[i, np.uint64(n_bent + c)] = fixed[row, c] * fixed_weights[c]


@bare_kernel
def heights_gradient(table: Any, rows: Array, by_point: Array, by_height: Array) -> None:
    """Adds to `by_height` the gradient of `place_rows` by each slot's height."""
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for c in range(table.slots.shape[1]):
            at, upper = np.uint64(table.slots[row, c]), table.fractions[row, c] * by_point[i, c]
            by_height[at] += by_point[i, c] - upper
            by_height[at + np.uint64(1)] += upper


@bare_kernel
def renumber(neighbours: Array, places: Array, used: Array, out: Array) -> int:
    """Lists in `used` the rows that are neighbours, and gives their number. `out` gets each one's place in that list.

    `places` starts as zeros, one for each row. Row 0 is always listed, and -1 stays -1.
    """
    places[0], count = 1, 0
    for i in range(neighbours.shape[0]):
        for j in range(neighbours.shape[1]):
            places[np.uint64(max(neighbours[i, j], 0))] = 1
    for row in range(len(places)):
        is_used, places[row], used[count] = places[row], count, row
        count += is_used
    for i in range(neighbours.shape[0]):
        for j in range(neighbours.shape[1]):
            out[i, j] = places[np.uint64(neighbours[i, j])] if neighbours[i, j] >= 0 else -1
    return count


@bare_kernel
def add_effects(slots: Array, fractions: Array, effects: Array, out: Array) -> None:
    """Adds to out[i] the interpolated row of `effects` (slots, outputs) of each of row i's features."""
    for i in range(slots.shape[0]):
        for feature in range(slots.shape[1]):
            at, fraction = np.uint64(slots[i, feature]), fractions[i, feature]
            for c in range(out.shape[1]):
                out[i, c] += effects[at, c] + fraction * (effects[at + np.uint64(1), c] - effects[at, c])


@bare_kernel
def count_votes(
    targets: Any, neighbours: Array, weights: Array, expected: Array, adjustment: float, votes: Array, shifts: Array
) -> None:
    """Fills `votes` as `votes.vote` says, and `shifts` with their derivative by the adjustment. Both start as zeros."""
    ballots, n_adjusted = targets.ballots, targets.expected.shape[1] if adjustment != 0 else 0
    for i in range(neighbours.shape[0]):
        rest = 1.0
        for j in range(neighbours.shape[1]):
            row, weight = np.uint64(max(neighbours[i, j], 0)), np.float64(weights[i, j])
            rest -= weight
            if len(ballots.starts):
                ballot = np.int64(targets.y[row])
                for entry in range(ballots.starts[ballot], ballots.starts[ballot + 1]):
                    votes[i, ballots.classes[entry]] += weight * ballots.shares[entry]
            elif targets.n_classes:
                votes[i, np.int64(targets.y[row])] += weight
            else:
                votes[i, 0] += weight * targets.y[row]
        for c in range(n_adjusted):
            shift = expected[i, c] - rest * targets.prior[c]
            for j in range(neighbours.shape[1]):
                shift -= weights[i, j] * targets.expected[np.uint64(max(neighbours[i, j], 0)), c]
            shifts[i, c] = shift
        for c in range(votes.shape[1]):
            votes[i, c] += rest * targets.prior[c] + adjustment * shifts[i, c]


@bare_kernel
def count_votes_gradient(targets: Any, neighbours: Array, adjustment: float, by_vote: Array, by_weight: Array) -> None:
    ballots, n_adjusted = targets.ballots, targets.expected.shape[1] if adjustment != 0 else 0
    for i in range(neighbours.shape[0]):
        by_rest = 0.0
        for c in range(by_vote.shape[1]):
            by_rest += by_vote[i, c] * targets.prior[c] * (1 - adjustment if n_adjusted else 1.0)
        for j in range(neighbours.shape[1]):
            row, total = np.uint64(max(neighbours[i, j], 0)), -by_rest
            if len(ballots.starts):
                ballot = np.int64(targets.y[row])
                for entry in range(ballots.starts[ballot], ballots.starts[ballot + 1]):
                    total += by_vote[i, ballots.classes[entry]] * ballots.shares[entry]
            elif targets.n_classes:
                total += by_vote[i, np.int64(targets.y[row])]
            else:
                total += by_vote[i, 0] * targets.y[row]
            for c in range(n_adjusted):
                total -= adjustment * by_vote[i, c] * targets.expected[row, c]
            by_weight[i, j] = total


# Distances from queries to their neighbours, in explicit vector code: see `search/vectors.py`. A neighbour -1 is row 0.


def with_sign_of(size: Value, difference: Value) -> Value:
    """`size` times the sign of the difference, which may be 0."""
    sign_bit = difference.reinterpret() & -(1 << (difference.width - 1))
    return difference.differs(0).choose((size.reinterpret() + sign_bit).reinterpret(), 0)


def with_spare(shape: tuple[int, ...], real: np.dtype[Any], values: Array | float = 0.0) -> Array:
    """An array whose last row is followed by spare memory, so that whole vectors may be read from and added to any."""
    memory = np.empty(math.prod(shape) + _SPARE, real)
    array = memory[:-_SPARE].reshape(shape)
    array[:], memory[-_SPARE:] = values, 0
    return array


def add_to(row: Memory, at: Value, vector: Value) -> None:
    row.store(at, row.load(at, LANES) + vector)


def either_distance(manhattan: Value) -> Iterator[bool]:
    """Emits the loop's body once for each distance, so that no inner loop has to branch."""
    for case in (True, False):
        with when(manhattan if case else ~manhattan):
            yield case


@vectorised()
def _pair_distances(queries: Memory, references: Memory, neighbours: Memory, manhattan: Value, out: Memory) -> None:
    (n_queries, k), n_columns = neighbours.shape, queries.shape[1]
    for absolute in either_distance(manhattan):
        for i in loop(0, n_queries):
            for j in loop(0, k, LANES):
                places = [(j + lane).min(k - 1) for lane in range(LANES)]
                rows = [references.row(neighbours.row(i).load(place).max(0)) for place in places]
                later = [references.row(neighbours.row(i).load((place + LANES).min(k - 1))) for place in places]
                totals = [Variable(out.load(0).like(0).splat(LANES)) for _ in rows]
                for c in loop(0, n_columns, LANES):
                    for row in later:
                        row.prefetch(c)
                    query = (queries.row(i) + c).load_first(n_columns - c, LANES)
                    for total, row in zip(totals, rows, strict=True):
                        gap = (row + c).load_first(n_columns - c, LANES) - query
                        total.value = total.value + abs(gap) if absolute else gap.times_plus(gap, total.value)
                for place, total in zip(places, totals, strict=True):
                    out.row(i).store(place, total.value.reduce(Value.__add__))


@vectorised()
def _pair_gradient(
    queries: Memory, references: Memory, neighbours: Memory, manhattan: Value, slopes: Memory, by_point: Memory
) -> None:
    (n_queries, k), n_columns = neighbours.shape, queries.shape[1]
    for absolute in either_distance(manhattan):
        for i in loop(0, n_queries):
            for c in loop(0, n_columns, LANES):
                query = (queries.row(i) + c).load_first(n_columns - c, LANES)
                total = Variable(query.like(0))
                for j in loop(0, k):
                    row, slope = neighbours.row(i).load(j).max(0), slopes.row(i).load(j).splat(LANES)
                    gap = query - (references.row(row) + c).load_first(n_columns - c, LANES)
                    push = with_sign_of(slope, gap) if absolute else slope * gap
                    total.value += push
                    add_to(by_point.row(n_queries + row), c, push * -1)
                add_to(by_point.row(i), c, total.value)


@bare_kernel
def pair_distances(queries: Array, references: Array, neighbours: Array, manhattan: bool, out: Array) -> None:
    """out[i, j] is the Manhattan or the squared Euclidean distance from query i to its neighbour j."""
    _pair_distances(queries, references, neighbours, manhattan, out)


@bare_kernel
def pair_gradient(
    queries: Array, references: Array, neighbours: Array, manhattan: bool, slopes: Array, by_point: Array
) -> None:
    """Adds slopes[i, j] times the pair's difference, or its sign, to the query, and takes it from the neighbour.

    `by_point` comes from `with_spare`, and has the queries and then the references.
    """
    _pair_gradient(queries, references, neighbours, manhattan, slopes, by_point)


@vectorised()
def _add_product(left: Memory, transpose: Value, right: Memory, size: Value, out: Memory) -> None:
    height, width = left.shape
    n_rows, n_terms = transpose.choose(size, height), transpose.choose(height, size)
    row_step, term_step = transpose.choose(width.like(1), width), transpose.choose(width, 1)
    for i in loop(0, n_rows, 4):
        rows = [left + (i + down).min(n_rows - 1) * row_step for down in range(4)]
        for c in loop(0, size, _SPARE):
            zero = out.load(0).like(0).splat(LANES)
            totals = {(down, across): Variable(zero) for down in range(4) for across in range(0, _SPARE, LANES)}
            for term in loop(0, n_terms):
                for (down, across), total in totals.items():
                    factors = right.row(term).load(c + across, LANES)
                    total.value = factors.times_plus(rows[down].load(term * term_step), total.value)
            for (down, across), total in totals.items():
                with when(i + down < n_rows):
                    inside = lane_numbers(LANES) < size - c - across
                    add_to(out.row(i + down), c + across, inside.choose(total.value, 0))


@bare_kernel
def add_product(left: Array, transpose: bool, right: Array, size: int, out: Array) -> None:
    """out[:, :size] += left[:, :size] @ right[:, :size], or the same with that part of `left` transposed.

    `right` and `out` come from `with_spare`. Unlike BLAS, this adds in the same order on all processors. That helps,
    since a last digit can change a row's neighbours, and with them all later steps of learning.
    """
    _add_product(left, transpose, right, size, out)
