"""The search, written the obvious way in float64, and data to try it on."""

import numpy as np

from beatknn.knn.search import FoldSearch, FoldView, Neighbours

GRID_POWERS = [0.5, 1, 1.5, 2, 3, np.inf]
POWERS = [*GRID_POWERS, 0.1, 0.8, 2.5, 8, 9, 32]


def distances_from(query, references, p, weights, nominal):
    deltas = np.where(nominal, references != query, np.abs(references - query)) * weights
    top = deltas.max(axis=1, initial=0)
    if p < np.inf:
        top = top * ((deltas / np.where(top > 0, top, 1)[:, None]) ** p).sum(axis=1) ** (1 / p)
    mantissa, exponent = np.frexp(top)
    return np.ldexp(np.floor(mantissa * 2**28 + 0.5), exponent - 28)


def plain_nearest(
    references,
    queries,
    k,
    p=2,
    *,
    weights=1.0,
    nominal=False,
    reference_groups=None,
    query_groups=None,
    train=True,
):
    indices, distances = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf)
    for i, query in enumerate(queries):
        other = np.ones(len(references), bool) if query_groups is None else reference_groups != query_groups[i]
        rows = np.flatnonzero(other & train)
        each = distances_from(query, references[rows], p, weights, nominal)
        order = np.argsort(each, kind="stable")[:k]
        indices[i, : len(order)], distances[i, : len(order)] = rows[order], each[order]
    return indices, distances


def assert_same(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-8, atol=0)


def all_lists(search, rows, size=512, **options):
    """(views, rows, k)"""
    blocks = [
        (positions, *map(np.array, zip(*map(found.neighbours, range(found.keys.shape[1])), strict=True)))
        for positions, found in search.blocks(rows, size, **options)
    ]
    positions, *arrays = zip(*blocks, strict=True)
    order = np.argsort(np.concatenate(positions))
    assert np.concatenate(positions)[order].tolist() == list(range(len(rows)))
    return Neighbours(*(np.concatenate(parts, axis=1)[:, order] for parts in arrays))


def check_views(views, k, p, groups=None, n_queries=12):
    n = len(views[0].values)
    rows = np.random.default_rng(0).permutation(n)[:n_queries]
    found = all_lists(FoldSearch(views, k, p, groups), rows)
    groups = np.arange(n) if groups is None else groups
    for v, view in enumerate(views):
        queries = view.values if view.query_values is None else view.query_values
        expected = plain_nearest(
            view.values,
            queries[rows],
            k,
            p,
            weights=view.weights,
            nominal=view.nominal,
            reference_groups=groups,
            query_groups=groups[rows],
            train=view.train,
        )
        assert_same((found.indices[v], found.distances[v]), expected)


def table(kind, n, d, seed=0):
    """(values, nominal)"""
    rng = np.random.default_rng(seed)
    values, nominal = rng.normal(size=(n, d)), np.zeros(d, bool)
    if kind == "tied":
        values = np.round(values)
    elif kind == "decimals":
        values = np.round(values * 3) / 10 + 0.7
    elif kind in ("mixed", "nominal"):
        nominal[:: 2 if kind == "mixed" else 1] = True
        values[:, nominal] = rng.integers(3, size=(n, nominal.sum()))
    elif kind == "copies":
        values = values[np.where(rng.random(n) < 0.9, rng.integers(3, size=n), np.arange(n))]
    return values, nominal


KINDS = ["smooth", "tied", "decimals", "mixed", "nominal", "copies"]


def fold_views(values, nominal, n_views=4, *, weight_noise=0.05, value_noise=0.0, seed=0):
    """The last view trains on all rows, with unit weights."""
    rng = np.random.default_rng(seed)
    fold_of = rng.integers(n_views - 1, size=len(values))
    return [
        FoldView(
            values + value_noise * rng.normal(size=values.shape) * ~nominal if value_noise else values,
            np.exp(weight_noise * rng.normal(size=len(nominal)) * (v < n_views - 1)),
            nominal,
            fold_of != v,
        )
        for v in range(n_views)
    ]
