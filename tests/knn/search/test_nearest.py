import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from beatknn.errors import InputError
from beatknn.knn.search import Index, _engine, nearest, search_seconds
from tests.knn.search.plain import GRID_POWERS, KINDS, POWERS, assert_same, plain_nearest, table


def check(references, queries, k, p=2, **options):
    assert_same(nearest(references, queries, k, p, **options), plain_nearest(references, queries, k, p, **options))


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("kind", KINDS)
def test_equals_the_plain_search(kind, p):
    for n, d, k in [(2500, 3, 50), (700, 11, 5), (150, 47, 50)]:
        values, nominal = table(kind, n, d)
        weights = np.random.default_rng(1).choice([0, 0.3, 1, 1, 2], d)
        groups = {"reference_groups": np.arange(n), "query_groups": np.arange(15)}
        check(values, values[:15], k, p, weights=weights, nominal=nominal, **groups)


@pytest.mark.parametrize("p", POWERS)
def test_equals_scikit_learn_without_ties(p):
    values, _ = table("smooth", 400, 4)
    metric = {"metric": "chebyshev"} if p == np.inf else {"p": max(p, 1)}
    distances, indices = NearestNeighbors(n_neighbors=9, **metric).fit(values[20:]).kneighbors(values[:20])
    assert_same(nearest(values[20:], values[:20], 9, max(p, 1)), (indices, distances))


@pytest.mark.parametrize("n", [0, 1, 2, 31, 32, 33, 64, 65, 1024, 1025, 32 * 1024 + 1])
@pytest.mark.parametrize("k", [1, 8, 63, 64, 65, 1000])
def test_every_size_of_tree_and_list(n, k):
    check(table("decimals", n, 2)[0], table("smooth", 3, 2, seed=1)[0], k)


def test_no_queries_and_no_columns():
    assert nearest(np.ones((5, 2)), np.ones((0, 2)), 3).indices.shape == (0, 3)
    check(np.ones((300, 0)), np.ones((2, 0)), 3)
    values, _ = table("smooth", 300, 3)
    check(values, values[:4], 3, weights=np.zeros(3))


@pytest.mark.parametrize("products_from", [1, 10**6], ids=["products", "tree"])
@pytest.mark.parametrize("kind", ["smooth", "tied", "decimals", "copies"])
def test_either_method_on_narrow_and_wide_data(monkeypatch, products_from, kind):
    monkeypatch.setattr(_engine, "PRODUCTS_FROM", products_from)
    for n, d in [(2100, 6), (200, 10_000)]:
        values, _ = table(kind, n, d)
        values[: n // 2] += 1e4
        groups = np.arange(n) % 7
        check(values, values[:: n // 3], 20, reference_groups=groups, query_groups=groups[:: n // 3])


@pytest.mark.parametrize("p", [0.5, 1, 2, np.inf])
@pytest.mark.parametrize("d", [4, 120])
def test_a_timestamp_offset_changes_nothing(p, d):
    values = np.round(table("smooth", 600, d)[0] * 8) / 4
    shifted = values + np.eye(d)[0] * 1.7e9
    assert_same(nearest(shifted, shifted[:30], 10, p), nearest(values, values[:30], 10, p))
    shifted[::2] = values[::2]
    check(shifted, shifted[:10], 10, p)


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("size", [1e-280, 1e-40, 1e40, 1e280])
def test_huge_and_tiny_values(p, size):
    values, _ = table("smooth", 300, 4)
    found, ordinary = nearest(values * size, values[:8] * size, 6, p), nearest(values, values[:8], 6, p)
    assert_same(found, (ordinary.indices, ordinary.distances * size))
    values[::3] *= size
    check(values, values[:8], 120, p)
    check(values, values[:8], 6, p, weights=np.array([1, 1, 1e-12, 1e12]))


@pytest.mark.parametrize("p", GRID_POWERS)
def test_zero_subnormal_and_ordinary_distances_are_in_order(p):
    offsets = [3e-299, 0, 2e-310, 1e-299, 1e-310, 0, 2e-299, 5e-308]
    found = nearest(np.array(offsets)[:, None], np.zeros((1, 1)), 9, p)
    assert found.indices.tolist() == [[1, 5, 4, 2, 7, 3, 6, 0, -1]]
    np.testing.assert_allclose(found.distances[0], [*sorted(offsets), np.inf], rtol=1e-5)


def test_a_difference_that_overflows():
    values = np.array([[-1.5e308], [1.5e308], [0.0]])
    found = nearest(values, values[:1], 3, weights=np.array([1e-308]))
    assert_same(found, ([[0, 2, 1]], [[0, 1.5, 3]]))


@pytest.mark.parametrize("p", GRID_POWERS)
def test_duplicates_are_at_exactly_zero_in_row_order(p):
    values = np.tile(table("smooth", 4, 100)[0] + 1e6, (300, 1))
    found = nearest(values, values[4:5], 3, p, reference_groups=np.arange(1200), query_groups=np.array([4]))
    assert found.indices.tolist() == [[0, 8, 12]]
    assert found.distances.tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("kind", ["smooth", "copies"])
def test_nearest_enemy_across_huge_groups(kind):
    values, _ = table(kind, 40_000, 2)
    labels = np.where(np.arange(40_000) < 39_000, -5, 2**40) * (values[:, 0] < 2)
    for k in (1, 5):
        check(values, values[::4001], k, reference_groups=labels, query_groups=labels[::4001])
    check(values, values[:2], 2, reference_groups=labels * 0, query_groups=np.array([0, 1]))


def test_more_ties_than_a_pool_holds():
    values, nominal = table("nominal", 12_000, 14)
    check(values, values[:5], 50, np.inf, nominal=nominal)


def test_threads_and_layout_change_nothing():
    values = table("tied", 900, 5)[0]
    expected = nearest(values, values, 7)
    assert_same(nearest(values, values, 7, threads=3), expected)
    awkward = np.asfortranarray(values.astype(np.float32))
    awkward.flags.writeable = False
    assert_same(nearest(awkward, values.astype(int), 7), expected)


@pytest.mark.parametrize(("k", "p", "cell"), [(0, 2, 0), (1, 0.05, 0), (1, 33, 0), (1, np.nan, 0), (1, 2, np.nan)])
def test_impossible_requests_are_refused(k, p, cell):
    with pytest.raises(InputError):
        nearest(np.full((3, 2), cell), np.zeros((1, 2)), k, p)


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="queries"):
        nearest(np.zeros((3, 2)), np.zeros((1, 3)), 1)


def test_the_estimate_grows_with_the_work():
    base = search_seconds(1000, 1000, 10, 2, 1)
    for more in [
        (9000, 1000, 10, 2, 1),
        (1000, 9000, 10, 2, 1),
        (1000, 1000, 10_000, 2, 1),
        (1000, 1000, 10, 2.5, 9),
    ]:
        assert search_seconds(*more) > base > 0


@pytest.mark.parametrize("p", [0.3, 1.0, 2.0])
def test_an_index_serves_one_batch_after_another(p):
    random = np.random.default_rng(0)
    references = random.normal(size=(300, 4))
    index = Index(references, 5, p)
    for size in (1, 0, 40, 1):
        queries = random.normal(size=(size, 4))
        totals = (np.abs(queries[:, None] - references) ** p).sum(axis=2)
        np.testing.assert_array_equal(index.nearest(queries).indices, totals.argsort(axis=1)[:, :5])
