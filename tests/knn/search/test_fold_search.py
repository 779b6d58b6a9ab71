from dataclasses import replace

import numpy as np
import pytest

from beatknn.knn.search import FoldSearch, _engine, nearest
from tests.knn.search.plain import GRID_POWERS, KINDS, POWERS, all_lists, check_views, fold_views, table


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("value_noise", [0, 0.02])
def test_equals_the_plain_search(kind, p, value_noise):
    check_views(fold_views(*table(kind, 1100, 6), value_noise=value_noise), 50, p, n_queries=8)


@pytest.mark.parametrize("p", GRID_POWERS)
@pytest.mark.parametrize("noise", [{"weight_noise": 2}, {"weight_noise": 30}, {"value_noise": 1}])
@pytest.mark.parametrize("shared", [True, False])
def test_views_that_have_little_in_common(monkeypatch, p, noise, shared):
    monkeypatch.setattr(_engine.Engine, "repays_sharing", lambda *_: shared)
    check_views(fold_views(*table("mixed", 1500, 7), **noise), 20, p)


@pytest.mark.parametrize(("noise", "engines"), [(0.001, 1), (1, 4)])
def test_views_that_lie_far_apart_are_searched_apart(noise, engines):
    assert len(FoldSearch(fold_views(*table("smooth", 3000, 6), value_noise=noise), 50, 2)._engines) == engines


def test_views_share_a_search_sooner_when_a_copy_for_each_would_be_large(monkeypatch):
    views = [fold_views(*table("smooth", 3000, 6), value_noise=noise) for noise in np.geomspace(0.001, 1, 16)]

    def n_shared():
        return sum(len(FoldSearch(each, 50, 2)._engines) == 1 for each in views)

    with_room = n_shared()
    monkeypatch.setattr(_engine, "_LARGE_COPIES_BYTES", 0)
    assert with_room < n_shared()


@pytest.mark.parametrize("p", GRID_POWERS)
def test_queries_with_their_own_coordinates(p):
    views = fold_views(*table("decimals", 500, 3), value_noise=0.01)
    check_views([replace(view, query_values=1 - view.values) for view in views], 10, p)
    views = fold_views(*table("decimals", 500, 3))
    mirrored = 1 - views[0].values
    check_views([replace(view, query_values=mirrored) for view in views], 10, p)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_groups", [2, 40])
def test_groups_are_left_out(kind, n_groups):
    check_views(fold_views(*table(kind, 1500, 3)), 10, 2, groups=np.arange(1500) * n_groups // 1500)


@pytest.mark.parametrize("k", [1, 64, 200, 1000])
def test_short_and_long_lists(k):
    check_views(fold_views(*table("decimals", 1300, 50), n_views=3), k, 1, n_queries=4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "p"), [(1, 2), (50, 1), (50, np.inf), (64, 2), (150, 0.5)])
def test_views_that_differ_only_in_their_training_rows(kind, k, p):
    views = fold_views(*table(kind, 700, 6))
    check_views([replace(view, weights=views[0].weights) for view in views], k, p, n_queries=8)


def spared_lists(views, k, p, labels, enough=None):
    """Checks that labels change no list but by emptying it, and only if it starts with enough of the row's label."""
    search, rows = FoldSearch(views, k, p), np.arange(len(labels))
    whole, spared = all_lists(search, rows).indices, all_lists(search, rows, labels=labels, enough=enough).indices
    empty, own = spared[..., 0] < 0, labels[whole] == labels[:, None]
    np.testing.assert_array_equal(spared[~empty], whole[~empty])
    to_train, to_test = enough or (k, k)
    assert own[empty][:, :to_train].all()
    assert own[empty & ~np.array([view.train for view in views])][:, :to_test].all()
    return empty


@pytest.mark.parametrize("p", [0.5, 2, 32, np.inf])
@pytest.mark.parametrize("kind", KINDS)
def test_only_lists_of_one_label_are_left_empty(kind, p):
    values, nominal = table(kind, 300, 5)
    labels = (values[:, 0] > np.median(values[:, 0])) ^ (np.arange(300) % 40 == 0)
    for noise, enough in (
        ({}, None),
        ({}, (2, 6)),
        ({}, (2, 3)),
        ({"weight_noise": 1}, (2, 3)),
        ({"value_noise": 0.1}, None),
    ):
        spared_lists(fold_views(values, nominal, **noise), 6, p, labels.astype(int), enough)


@pytest.mark.parametrize("n_views", [1, 11])
def test_most_rows_far_from_other_labels_are_not_ranked(n_views):
    values, nominal = table("smooth", 600, 3)
    labels = np.arange(600) % 2
    views = fold_views(values + 100 * labels[:, None], nominal, n_views=11)[:n_views]
    assert spared_lists(views, 20, 2, labels).mean() > 0.5


@pytest.mark.parametrize("n_views", [2, 5, 9, 64])
def test_distances_too_small_for_a_normal_float_keep_their_order(n_views):
    values = np.random.default_rng(0).integers(0, 40, (120, 1)) * 2.0**-1025
    views = [replace(view, weights=np.ones(1)) for view in fold_views(values, np.zeros(1, bool), n_views=n_views)]
    check_views(views, 40, 1, n_queries=3)


def test_groups_and_times_may_be_any_integers():
    points, small = table("smooth", 300, 3)[0], np.arange(300) % 40
    for in_time in (False, True):
        one, other = (
            nearest(points[:30], points, 5, reference_groups=codes[:30], query_groups=codes, earlier_only=in_time)
            for codes in (small, (small - 20) << 40)
        )
        np.testing.assert_array_equal(one.indices, other.indices)
        found = small[one.indices] - small[:, None]
        assert (found < 0 if in_time else found != 0)[one.indices >= 0].all()


def test_wide_data_by_products():
    check_views(fold_views(*table("tied", 1100, 130)), 50, 2, n_queries=4)


def test_a_hundred_views():
    check_views(fold_views(*table("tied", 300, 4), n_views=101), 10, 2, n_queries=3)


def test_folds_that_are_regions_or_empty():
    values, nominal = table("smooth", 9000, 2)
    view = fold_views(values, nominal)[0]
    masks = [values[:, 0] < -1, values[:, 0] > 1, np.arange(9000) < 3, np.zeros(9000, bool)]
    check_views([replace(view, train=mask) for mask in masks], 10, 2)
    check_views([replace(view, train=masks[-1])], 10, 2)


def test_a_column_that_counts_in_one_view_only():
    views = fold_views(*table("smooth", 800, 3))
    weights = [[1, 0, 0], [0, 1, 0], [0, 0, 0], [1, 1, 1]]
    check_views([replace(view, weights=np.array(w)) for view, w in zip(views, weights, strict=True)], 10, 2)


def test_views_with_different_columns():
    views = [view for kind, d in [("mixed", 4), ("tied", 4), ("tied", 9)] for view in fold_views(*table(kind, 200, d))]
    check_views(views, 5, 1)


@pytest.mark.parametrize(("kind", "columns"), [("mixed", 6), ("tied", 4), ("smooth", 100)])
@pytest.mark.parametrize("weight_noise", [0.05, 1])
def test_a_search_made_from_that_of_another_power_finds_the_same(kind, columns, weight_noise):
    views, rows = fold_views(*table(kind, 400, columns), weight_noise=weight_noise), np.arange(100)
    search = FoldSearch(views, 20, 1)
    for p in (0.3, 0.5, 1.5, 2, 1, 3, 12, np.inf):
        search = search.with_power(p)
        np.testing.assert_array_equal(all_lists(search, rows), all_lists(FoldSearch(views, 20, p), rows))


@pytest.mark.parametrize("p", [0.5, 2, 2.5])
@pytest.mark.parametrize("weight_noise", [0.05, 1])
def test_chunks_and_batches_change_no_bit(monkeypatch, p, weight_noise):
    views = fold_views(*table("decimals", 1500, 9), weight_noise=weight_noise)
    whole = all_lists(FoldSearch(views, 30, p, None), np.arange(600))
    monkeypatch.setattr(_engine, "BATCH", 7)
    search = FoldSearch(views, 30, p, None)
    for rows in np.split(np.random.default_rng(0).permutation(600), [1, 70, 400]):
        part = all_lists(search, rows, size=100)
        np.testing.assert_array_equal(part.indices, whole.indices[:, rows])
        np.testing.assert_array_equal(part.distances, whole.distances[:, rows])


@pytest.mark.parametrize("row", [-1, 50])
def test_rows_outside_the_table_are_refused(row):
    with pytest.raises(IndexError):
        all_lists(FoldSearch(fold_views(*table("smooth", 50, 2)), 3, 2, None), np.array([row]))
