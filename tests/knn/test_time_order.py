"""Forward chaining: its folds, its searches, and that nothing later reaches a fit."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from beatknn.errors import InputError
from beatknn.knn.folds import make_folds
from beatknn.knn.grid.settings import Grid
from beatknn.knn.grid.trade_off import SpeedTradeOff
from beatknn.knn.search import nearest
from beatknn.staged import run_here
from tests.knn import reference
from tests.knn.problems import in_time, messy, smooth, tune


def with_times(times):
    return replace(smooth(len(times)), times=np.asarray(times))


def test_distinct_times_give_scikit_learns_splits():
    times = np.random.default_rng(0).permutation(103)
    folds = make_folds(with_times(times), folds=4)[0]
    for split, (train, test) in zip(folds.splits(), TimeSeriesSplit(4).split(times), strict=True):
        assert sorted(times[folds.train_mask(*split)]) == train.tolist()
        assert sorted(times[folds.test_mask(*split)]) == test.tolist()


@pytest.mark.parametrize("sizes", [[5, 5, 5, 5], [1, 1, 50, 1, 1], [40, 1, 1, 1], [2, 1, 1, 1, 40], [3] * 17])
def test_equal_times_stay_on_one_side_and_every_block_has_rows(sizes):
    problem = with_times(np.repeat(np.arange(len(sizes)), sizes))
    folds = make_folds(problem, folds=3)[0]
    assert folds.n_folds == 3
    for split in folds.splits():
        assert problem.times[folds.train_mask(*split)].max() < problem.times[folds.test_mask(*split)].min()
    assert np.isfinite(tune(problem, folds=folds).predictions.values[folds.tested]).all()


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({}, {"folds": 5, "adapt": False}, "Lower `folds` to 4"),
        ({"times": np.zeros(20, int)}, {"folds": 2}, "more times"),
        ({}, {"folds": 2, "repeats": 2}, "`repeats`"),
        ({}, {"given": np.arange(20) % 2}, "given ones"),
        ({"groups": np.arange(20) // 2}, {"folds": 2}, "`group_column`"),
    ],
)
def test_impossible_options_name_their_cause(changes, options, words):
    with pytest.raises(InputError, match=words):
        make_folds(replace(with_times(np.arange(20) // 4), **changes), **options)


@pytest.mark.parametrize(("d", "levels"), [(3, 1000), (2, 2), (100, 1000)], ids=["tree", "copies", "products"])
def test_the_search_finds_the_nearest_earlier_rows(d, levels):
    random = np.random.default_rng(0)
    X, times = random.integers(0, levels, (1500, d)).astype(float), random.integers(0, 400, 1500)
    found = nearest(X, X[:150], 9, reference_groups=times, query_groups=times[:150], earlier_only=True)
    for row, indices in enumerate(found.indices):
        earlier = np.flatnonzero(times < times[row])
        distances = reference.rounded(np.linalg.norm(X[earlier] - X[row], axis=1))
        assert indices[indices >= 0].tolist() == earlier[np.argsort(distances, kind="stable")][:9].tolist()


@pytest.mark.parametrize(("n_classes", "sample"), [(3, None), (0, None), (3, 40)])
def test_later_targets_change_no_earlier_prediction(n_classes, sample):
    problem = in_time(messy(200, n_classes))
    folds = make_folds(problem, folds=3)[0]
    later, up_to_then = folds.fold_of[0] >= 1, folds.fold_of <= 1
    changed = replace(problem, y=np.where(later, problem.y[::-1], problem.y))
    results = [tune(each, folds=folds, sample=sample) for each in (problem, changed)]
    assert results[0].fold_settings[:2] == results[1].fold_settings[:2]
    for field in "predictions", "ensemble":
        np.testing.assert_array_equal(*(getattr(result, field).values[up_to_then] for result in results))


def test_the_order_of_the_file_changes_nothing_even_if_the_first_block_has_one_time():
    problem = in_time(messy(120), 4)
    order = np.random.default_rng(1).permutation(120)
    np.testing.assert_array_equal(
        tune(problem).predictions.confidences[:, order], tune(problem.take(order)).predictions.confidences
    )


def test_reductions_train_on_earlier_blocks_only():
    problem = in_time(smooth(150))
    folds = make_folds(problem, folds=3)[0]
    tuned = tune(problem, Grid(k=(1, 3), distance=("cosine",), vote=("inverse",)), folds)
    work = SpeedTradeOff(problem, folds, tuned.fold_settings, tuned.settings, search=["kd_tree"])
    for variant in run_here(work, 1):
        np.testing.assert_array_equal(variant.predictions.values, tuned.predictions.values)


def test_given_folds_may_have_repeats():
    given = np.array([np.arange(30) % 3 + 1, np.arange(30) // 10 * 5])
    folds = make_folds(smooth(30), given=given)[0]
    assert folds.fold_of.tolist() == [[row % 3 for row in range(30)], [row // 10 for row in range(30)]]
    with pytest.raises(InputError, match="2 folds in one repeat and 3 in another"):
        make_folds(smooth(30), given=np.array([given[0], np.arange(30) % 2]))
    with pytest.raises(InputError, match="each of the 30 rows"):
        make_folds(smooth(30), given=given[:, :20])
