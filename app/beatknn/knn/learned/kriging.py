"""Kriging weights: neighbours that are close to each other share one say.

The weights w solve (K + nugget·I) w = k. K holds the covariances among the neighbours, and k theirs with the query:
(1 + ν·d)·exp(−d) + c at the distance d. That runs from Matérn's 1/2 at ν = 0 to his 3/2 at ν = 1. Under Manhattan
distance only ν = 0 gives a covariance.

The systems of `LANES` queries, a *chunk*, are made and solved side by side, one in each lane of a vector. So every
query gets the same instructions wherever it stands. See `search/vectors.py` for the notation.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.learned.kernels import (
    LANES,
    SOFTENING,
    Array,
    add_to,
    either_distance,
    with_sign_of,
    with_spare,
)
from beatknn.knn.learned.votes import Gradients, Weighed
from beatknn.knn.search.vectors import Memory, Value, Variable, bare_kernel, loop, transpose, vectorised, when
from beatknn.problem import Floats

SMALLEST_NUGGET = 1e-4
_FARTHEST = 30.0
_BLOCK = 4
"""The points, or the coordinates, that a loop works on together, to keep their sums in registers."""


class _Systems(NamedTuple):
    """A batch of queries, and room for the work on it. A query's *points* are its neighbours and then itself."""

    queries: Array
    references: Array
    neighbours: Array
    manhattan: bool
    exact: bool
    shape: Array
    """c and ν."""
    nuggets: Array
    """(chunks, lanes)"""
    points: Array
    """(coordinates, points, lanes) Of one chunk, with the query as the origin. Both axes are padded with zeros."""
    present: Array
    """(points, lanes) Of one chunk: 0 for a neighbour that is -1, and otherwise 1."""
    distances: Array
    """(chunks, pairs of points, lanes) A lower triangle: see `_row`."""
    factors: Array
    """As `distances`: the covariances, and then their Cholesky factor, with 1 / its diagonal."""
    weights: Array
    """(chunks, neighbours, lanes)"""


class _Slopes(NamedTuple):
    """The gradients of a loss."""

    by_weight: Array
    """As `_Systems.weights`. It becomes K⁻¹ times itself."""
    by_pair: Array
    by_point: Array
    """Both of one chunk."""
    by_shape: Array
    """(2, lanes)"""
    by_row: Array
    """See `Gradients.points`."""


class Kriging(NamedTuple):
    """`shape` is log nugget, log c and logit ν."""

    p: int
    exact: bool = False
    """Whether Euclidean distances among the neighbours come from their differences.

    Their products are quicker, but lose the distances of far neighbours to rounding. K may then have no inverse, and
    the weights are not finite.
    """
    start: tuple[float, ...] = (-1.0, -2.0, 0.0)
    follows_density: bool = False

    def first_scale(self, distances: Array) -> float:
        return 1 / max(float(np.mean(distances)), 1e-2)

    def weigh(self, queries: Array, references: Array, neighbours: Array, shape: Floats, noise: Array) -> Weighed:
        (n_queries, k), real = neighbours.shape, queries.dtype
        log_nugget, log_constant, logit = shape.tolist()
        constant, smoothness = math.exp(log_constant), (self.p == 2) / (1 + math.exp(-logit))
        n_chunks, size = -(-n_queries // LANES), k + _BLOCK - k % _BLOCK
        nuggets = np.ones((n_chunks, LANES), real)
        nuggets.ravel()[:n_queries] = own_nuggets = math.exp(log_nugget) * np.exp(noise)
        # Two spare points keep the coordinates from competing for the same places in the cache.
        points = _vectors(queries.shape[1] + -queries.shape[1] % LANES, size + 2, real)
        points.fill(0)
        triangles = _vectors(2 * n_chunks, size * (size + _BLOCK) // 2, real)
        systems = _Systems(
            *(queries, references, neighbours),
            manhattan=self.p == 1,
            exact=self.exact,
            shape=np.array([constant, smoothness], real),
            nuggets=nuggets,
            points=points,
            present=np.zeros((size, LANES), real),
            distances=triangles[:n_chunks],
            factors=triangles[n_chunks:],
            weights=np.empty((n_chunks, k, LANES), real),
        )
        _solve(systems)

        def backward(by_weight: Array) -> Gradients:
            padded = np.zeros((n_chunks * LANES, k), real)
            padded[:n_queries] = by_weight
            slopes = _Slopes(
                by_weight=padded.reshape(n_chunks, LANES, k).transpose(0, 2, 1).copy(),
                by_pair=_vectors(1, triangles.shape[1], real),
                by_point=_vectors(len(points), size + 2, real),
                by_shape=np.zeros((2, LANES), real),
                by_row=with_spare((n_queries + len(references), queries.shape[1]), real),
            )
            _solve_gradient(systems, slopes)
            by_nugget = -(slopes.by_weight * systems.weights).sum(axis=1, dtype=np.float64)
            by_noise = own_nuggets * by_nugget.ravel()[:n_queries]
            by_constant, by_smoothness = slopes.by_shape.sum(axis=1, dtype=np.float64).tolist()
            by_shape = [by_noise.sum(), constant * by_constant, smoothness * (1 - smoothness) * by_smoothness]
            return Gradients(slopes.by_row, np.array(by_shape), by_noise)

        return Weighed(systems.weights.transpose(0, 2, 1).copy().reshape(-1, k)[:n_queries], backward)


def _vectors(n_rows: int, n_columns: int, real: np.dtype[Any]) -> Array:
    """(rows, columns, lanes) Unfilled. No vector straddles two lines of the cache, which would slow its loading."""
    spare = np.empty((n_rows * n_columns + 1) * LANES, real)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start - LANES].reshape(n_rows, n_columns, LANES)


@bare_kernel
def _solve(systems: _Systems) -> None:
    for chunk in range(len(systems.weights)):
        _gather(systems, chunk)
        _measure(systems, chunk)
        _covariances(systems, chunk)
        _factor(systems, chunk)
        _substitute(systems, chunk, systems.weights)


@bare_kernel
def _solve_gradient(systems: _Systems, slopes: _Slopes) -> None:
    for chunk in range(len(systems.weights)):
        _gather(systems, chunk)
        _substitute(systems, chunk, slopes.by_weight)
        _by_pair(systems, chunk, slopes)
        _by_point(systems, slopes)
        _scatter(systems, chunk, slopes)


# The steps for one chunk. Each number below is a vector, with one lane for each of the chunk's queries.


def _get(vectors: Memory, at: Value | int) -> Value:
    return vectors.load(at * LANES, LANES)


def _put(vectors: Memory, at: Value | int, value: Value) -> None:
    vectors.store(at * LANES, value)


def _row(triangle: Memory, a: Value) -> Memory:
    """Row a of a lower triangle. Each row is padded to whole blocks."""
    block = a / _BLOCK
    return triangle + (block + 1) * (a * 2 - block * _BLOCK) * (_BLOCK * LANES // 2)


def _decay(distance: Value) -> Value:
    """exp(−distance), as 1 / exp(distance / 8)⁸ by Taylor's series."""
    root = distance.like(1) / (distance * (1 / 8)).polynomial([1 / math.factorial(power) for power in range(8)])
    for _ in range(3):
        root = root * root
    return root


def _queries_of(systems: Any, chunk: Value) -> list[Value]:
    """Spare lanes repeat the last query."""
    return [(chunk * LANES + lane).min(systems.queries.shape[0] - 1) for lane in range(LANES)]


@vectorised()
def _gather(systems: Any, chunk: Value) -> None:
    """Fills `points` and `present`."""
    queries, k, n_columns = _queries_of(systems, chunk), systems.neighbours.shape[1], systems.queries.shape[1]
    _put(systems.present, k, _get(systems.present, 0).like(1))
    for a in loop(0, k):
        rows = [systems.neighbours.row(query).load(a) for query in queries]
        for lane, row in enumerate(rows):
            systems.present.row(a).store(lane, (row >= 0).as_number())
        for c in loop(0, n_columns, LANES):
            differences = [
                (systems.references.row(row.max(0)) + c).load_first(n_columns - c, LANES)
                - (systems.queries.row(query) + c).load_first(n_columns - c, LANES)
                for row, query in zip(rows, queries, strict=True)
            ]
            transpose(differences)
            for offset, vector in enumerate(differences):
                _put(systems.points.row(c + offset), a, vector)


def _pair_terms(systems: Any) -> Iterator[Any]:
    """Emits the loop's body once for each way to add a coordinate of two points to their total."""
    with when(systems.manhattan):
        yield lambda total, one, other: total + abs(one - other)
    with when(~systems.manhattan & systems.exact):
        yield lambda total, one, other: (one - other).times_plus(one - other, total)
    with when(~systems.manhattan & ~systems.exact):
        yield lambda total, one, other: one.times_plus(other, total)


@vectorised()
def _measure(systems: Any, chunk: Value) -> None:
    """Fills `factors` with each pair's total of `_pair_terms`."""
    triangle, zero = systems.factors.row(chunk), _get(systems.present, 0).like(0)
    for add in _pair_terms(systems):
        for a in loop(0, systems.present.shape[0], _BLOCK):
            for b in loop(0, a + _BLOCK, 2):
                totals = {(i, j): Variable(zero) for i in range(_BLOCK) for j in range(2)}
                for c in loop(0, systems.queries.shape[1]):
                    ones, others = systems.points.row(c) + a * LANES, systems.points.row(c) + b * LANES
                    for (i, j), total in totals.items():
                        total.value = add(total.value, _get(ones, i), _get(others, j))
                for (i, j), total in totals.items():
                    _put(_row(triangle, a + i), b + j, total.value)


@vectorised()
def _covariances(systems: Any, chunk: Value) -> None:
    """Turns the totals into `distances`, and those into K in `factors` and k in `weights`."""
    k, factors, distances = systems.neighbours.shape[1], systems.factors.row(chunk), systems.distances.row(chunk)
    constant, smoothness = systems.shape.load(0), systems.shape.load(1)
    squared_lengths = systems.weights.row(chunk)  # until the last row
    for a in loop(0, k):
        _put(squared_lengths, a, _get(_row(factors, a), a))
    for manhattan in either_distance(systems.manhattan):
        for a in loop(0, k + 1):
            row, own = _row(factors, a), _get(_row(factors, a), a)
            for b in loop(0, (a + 1).min(k)):
                total = _get(row, b)
                if manhattan:
                    distance = total.min(_FARTHEST)
                else:
                    square = systems.exact.choose(total, total.times_plus(-2, own + _get(squared_lengths, b)))
                    distance = (square.max(0).min(_FARTHEST**2) + SOFTENING).sqrt()
                _put(_row(distances, a), b, distance)
                covariance = distance.times_plus(smoothness, 1).times_plus(_decay(distance), constant)
                _put(row, b, covariance * (_get(systems.present, a) * _get(systems.present, b)))
    for a in loop(0, k):
        _put(_row(factors, a), a, _get(_row(factors, a), a) + (_get(systems.nuggets, chunk) + SMALLEST_NUGGET))
        _put(systems.weights.row(chunk), a, _get(_row(factors, k), a))


@vectorised()
def _factor(systems: Any, chunk: Value) -> None:
    """Cholesky's method, two columns at a time, so that each number that is loaded serves both."""
    k, factors = systems.neighbours.shape[1], systems.factors.row(chunk)

    def take_off(b: Value, n_columns: int, start: Value | int) -> None:
        """From the columns from b on, what the columns from `start` to b explain."""
        owns = [_row(factors, b + j) for j in range(n_columns)]
        for a in loop(b & -_BLOCK, k, _BLOCK):
            rows = [_row(factors, a + i) for i in range(_BLOCK)]
            totals = [[Variable(_get(row, b + j)) for j in range(n_columns)] for row in rows]
            for c in loop(start, b):
                negated = [_get(own, c) * -1 for own in owns]
                for row, of_row in zip(rows, totals, strict=True):
                    for own, total in zip(negated, of_row, strict=True):
                        total.value = own.times_plus(_get(row, c), total.value)
            for row, of_row in zip(rows, totals, strict=True):
                for j, total in enumerate(of_row):
                    _put(row, b + j, total.value)

    def divide(b: Value) -> None:
        own = _row(factors, b)
        pivot = _get(own, b).like(SMALLEST_NUGGET).max(_get(own, b))
        inverse = pivot.like(1) / pivot.sqrt()
        for a in loop(b & -_BLOCK, k, _BLOCK):
            for row in (_row(factors, a + i) for i in range(_BLOCK)):
                _put(row, b, _get(row, b) * inverse)
        _put(own, b, inverse)

    for b in loop(0, k, 2):
        take_off(b, 2, 0)
        divide(b)
        with when(b + 1 < k):
            take_off(b + 1, 1, b)
            divide(b + 1)


@vectorised()
def _substitute(systems: Any, chunk: Value, vectors: Memory) -> None:
    """Multiplies the chunk's vector by K⁻¹. The entries of absent neighbours become 0."""
    k, factors, vector = systems.neighbours.shape[1], systems.factors.row(chunk), vectors.row(chunk)
    for a in loop(0, k):
        row, total = _row(factors, a), Variable(_get(vector, a) * _get(systems.present, a))
        for c in loop(0, a):
            total.value = (_get(row, c) * -1).times_plus(_get(vector, c), total.value)
        _put(vector, a, total.value * _get(row, a))
    for step in loop(1, k + 1):
        a = k - step
        row = _row(factors, a)
        _put(vector, a, solved := _get(vector, a) * _get(row, a))
        for c in loop(0, a):
            _put(vector, c, (solved * -1).times_plus(_get(row, c), _get(vector, c)))


@vectorised()
def _by_pair(systems: Any, chunk: Value, slopes: Any) -> None:
    """How much each pair pulls along its difference, and the gradients by c and ν.

    With u = K⁻¹·by_weight, the gradient by the covariances of all points is (−u, 0)(w, −1)ᵀ.
    """
    k, smoothness = systems.neighbours.shape[1], systems.shape.load(1)
    solved, weights, zero = slopes.by_weight.row(chunk), systems.weights.row(chunk), _get(systems.present, 0).like(0)
    by_smoothness, all_left, all_right = Variable(zero), Variable(zero), Variable(zero)
    for a in loop(0, k + 1):
        left = (a < k).choose(_get(solved, a.min(k - 1)) * -1, 0)
        right = (a < k).choose(_get(weights, a.min(k - 1)), -1)
        all_left.value, all_right.value = all_left.value + left, all_right.value + right
        for b in loop(0, a):
            distance = _get(_row(systems.distances.row(chunk), a), b)
            pull = (left * _get(weights, b) - right * _get(solved, b)) * _decay(distance)
            by_smoothness.value = pull.times_plus(distance, by_smoothness.value)
            slope_over_distance = (distance.like(1) - smoothness) / distance + smoothness
            _put(_row(slopes.by_pair, a), b, systems.manhattan.choose(pull, pull * slope_over_distance))
    for at, total in enumerate((all_left.value * all_right.value, by_smoothness.value)):
        _put(slopes.by_shape, at, _get(slopes.by_shape, at) + total)


@vectorised()
def _by_point(systems: Any, slopes: Any) -> None:
    n_columns, k = systems.queries.shape[1], systems.neighbours.shape[1]
    for manhattan in either_distance(systems.manhattan):
        for c in loop(0, n_columns, _BLOCK):
            columns = [(systems.points.row(c + i), slopes.by_point.row(c + i)) for i in range(_BLOCK)]
            for a in loop(0, k + 1):
                pulls, owns = _row(slopes.by_pair, a), [_get(column, a) for column, _ in columns]
                totals = [Variable(own.like(0)) for own in owns]
                for b in loop(0, a):
                    pull = _get(pulls, b)
                    for (column, by_column), own, total in zip(columns, owns, totals, strict=True):
                        gap = own - _get(column, b)
                        push = with_sign_of(pull, gap) if manhattan else pull * gap
                        total.value -= push
                        _put(by_column, b, _get(by_column, b) + push)
                for (_, by_column), total in zip(columns, totals, strict=True):
                    _put(by_column, a, total.value)


@vectorised()
def _scatter(systems: Any, chunk: Value, slopes: Any) -> None:
    """Adds `by_point` to the gradients by the queries and by the references."""
    queries, k, n_columns = _queries_of(systems, chunk), systems.neighbours.shape[1], systems.queries.shape[1]

    def add(a: Value, rows: list[Memory]) -> None:
        for c in loop(0, n_columns, LANES):
            square = [(c + i < n_columns).choose(_get(slopes.by_point.row(c + i), a), 0) for i in range(LANES)]
            transpose(square)
            for row, vector in zip(rows, square, strict=True):
                add_to(row, c, vector)

    add(k, [slopes.by_row.row(query) for query in queries])
    for a in loop(0, k):
        rows = [systems.neighbours.row(query).load(a).max(0) for query in queries]
        add(a, [slopes.by_row.row(systems.queries.shape[0] + row) for row in rows])
