"""The public searches: they check and normalise their input, and hand it to engines in parts."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beatknn.errors import InputError, TooLargeError
from beatknn.jit import for_kernels
from beatknn.knn.search._engine import PRODUCTS_FROM, Engine
from beatknn.knn.search._exact import MAX_VIEWS
from beatknn.knn.search._keys import MAX_ROWS
from beatknn.knn.search._memory import reused
from beatknn.knn.search._powers import MAX_P, MIN_P
from beatknn.knn.search._types import FoldView, Neighbours, distinct
from beatknn.problem import Bools, Floats, Ints

_PART_CELLS = 2**21


def _plain(array: Any, dtype: type, shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """Kernels check no bounds."""
    plain = for_kernels(array, dtype)
    if plain.shape != shape:
        raise ValueError(f"{name} has the shape {plain.shape}, where {shape} is needed.")
    return plain


def _checked(views: Sequence[FoldView], n_queries: int, k: int, p: float) -> list[FoldView]:
    n_rows = len(views[0].values)
    if k < 1 or not (MIN_P <= p <= MAX_P or p == math.inf):
        raise InputError(f"k = {k}, p = {p}: k must be 1 or more, and p from {MIN_P:g} to {MAX_P:g} or inf.")
    if n_rows > MAX_ROWS:
        raise TooLargeError(f"A search takes at most {MAX_ROWS:,} rows, not {n_rows:,}. Use a sample.")
    arrays, positions = distinct([array for view in views for array in (view.values, view.queries)])
    arrays = [for_kernels(array) for array in arrays]
    weights = [np.abs(view.weights, dtype=np.float64) for view in views]
    if not all(np.isfinite(array).all() for array in [*arrays, *weights]):
        raise InputError("Distances need finite numbers. Replace or rescale infinite and missing values.")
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


def _unfilled(n_views: int, n_queries: int, k: int) -> Neighbours:
    return Neighbours(np.empty((n_views, n_queries, k), np.int32), np.empty((n_views, n_queries, k)))


def _reused(shape: tuple[int, int, int]) -> Neighbours:
    size = math.prod(shape)
    return Neighbours(
        reused("indices", size, np.int32).reshape(shape), reused("distances", size, np.float64).reshape(shape)
    )


def _parts(n_queries: int, n_columns: int, at_least: int = 1) -> list[Ints]:
    count = max(at_least, math.ceil(n_queries * (n_columns + 8) / _PART_CELLS))
    return [part for part in np.array_split(np.arange(n_queries), count) if len(part)]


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
    """Each query's k nearest references, passing over those whose group is the query's.

    With `earlier_only` the groups are times, and a query also passes over all later references.
    """
    (n, d), m = references.shape, len(queries)
    weights = np.ones(d) if weights is None else weights
    view = FoldView(references, weights, np.zeros(d, bool) if nominal is None else nominal, np.ones(n, bool), queries)
    if reference_groups is None or query_groups is None:
        reference_groups, query_groups = np.zeros(n, np.int64), np.ones(m, np.int64)
    groups = _plain(query_groups, np.int64, (m,), "query_groups")
    reference_groups = _plain(reference_groups, np.int64, (n,), "reference_groups")
    engine = Engine(_checked([view], m, k, p), k, p, reference_groups, earlier_only)
    found = _unfilled(1, m, k)

    def search(part: Ints) -> None:
        engine.search(part, groups[part], part, found)

    if threads == 1:
        for part in _parts(m, d):
            search(part)
    else:
        with ThreadPoolExecutor(threads) as executor:
            list(executor.map(search, _parts(m, d, threads)))
    return Neighbours(found.indices[0], found.distances[0])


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
        self._groups = np.arange(n) if groups is None else _plain(groups, np.int64, (n,), "groups")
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
