"""What the baseline holds, and how it and its ensemble are chosen."""

import numpy as np
import pytest

from beatknn.knn.folds import make_folds, row_rank
from beatknn.knn.grid import validation
from beatknn.knn.grid.default_grid import ADDITIONS, LARGEST_SAMPLE
from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.plan import searches_of
from beatknn.knn.grid.settings import FIRST_GRID, Grid
from beatknn.knn.grid.tuning import Tuning
from beatknn.knn.grid.validation import Objective, Selector
from tests.knn.problems import accuracy, messy, numeric, smooth, tune


def test_the_baseline_holds_the_first_grid_with_the_same_scores():
    first, baseline = tune(messy(90), FIRST_GRID), tune(messy(90))
    scores = dict(zip(baseline.grid_settings, baseline.grid_scores, strict=True))
    assert len(first.grid_settings) == 5400
    assert [scores[setting] for setting in first.grid_settings] == pytest.approx(first.grid_scores)


@pytest.mark.parametrize(
    ("problem", "metric", "left_out"),
    [
        (messy(300), "balanced_accuracy", {"learned metric", "k beyond 50", "linear vote"}),
        (smooth(10_000, n_classes=0), "rmse", {"VDM", "MRM", "balanced vote"}),
        (smooth(60, 500), "accuracy", set(ADDITIONS) - {"adaptive vote", "rank scaling"}),
    ],
)
def test_the_shape_decides_the_additions(problem, metric, left_out):
    assert {name for name, addition in ADDITIONS.items() if not addition(problem, metric)} == left_out


def test_only_the_baseline_samples_large_data_unasked():
    problem = smooth(LARGEST_SAMPLE + 1, 2)
    folds = make_folds(problem)[0]
    assert Tuning(problem, folds, metric="accuracy").sample == LARGEST_SAMPLE
    assert Tuning(problem, folds, metric="accuracy", grid=FIRST_GRID).sample is None


@pytest.mark.parametrize(("metric", "charge"), [("accuracy", 4 / 300), ("rmse", 0.2 * 8 / 100), ("mae", 0.2 * 4 / 100)])
def test_a_learned_space_must_win_by_more_than_its_charge(metric, charge):
    searches = searches_of([Grid(k=(1,), feature_weights=("none", "learned"))], 50)
    selector = Selector(smooth(100, 4, 3 * (metric == "accuracy")), searches, Objective.of(metric), n_rows=100)
    picks = [selector.picks(np.array([0.2 + share * charge, 0.2]), np.zeros((2, 0)), 0) for share in (0.99, 1.01)]
    assert picks == [[0], [1]]


def test_each_later_pick_is_the_one_that_most_lowers_the_averages_loss():
    random = np.random.default_rng(0)
    residuals = random.normal(size=(15, 40)) * random.uniform(0.5, 1, (15, 1)) + random.normal(size=40)
    losses = np.sum(residuals**2, axis=1)
    expected = np.argsort(losses)[:3].tolist()
    while len(expected) < validation.PICKS:
        allowed = range(15) if len(set(expected)) < 6 else sorted(set(expected))
        expected.append(min(allowed, key=lambda pick: np.sum(residuals[[*expected, pick]].mean(axis=0) ** 2)))
    assert validation.pick_members(losses, residuals, 6, expected[0]).tolist() == expected


def test_the_ensemble_is_the_average_of_its_members_each_fitted_on_the_fold():
    problem = messy(90)
    folds = make_folds(problem, folds=3)[0]
    tuning, done = Tuning(problem, folds, metric="accuracy"), {}
    for stage, shards in enumerate(tuning.stages):
        for index in range(len(shards)):
            done[stage, index] = tuning.run_shard(stage, index, lambda *key: done[key], lambda _: None)
    test, members = folds.test_mask(0, 1), [tuning.grid_settings[pick] for pick in done[1, 0]["picks"][1]]
    rank = row_rank(problem, 0, folds)[~test]
    each = [
        FittedKNN(problem.take(~test), member, rank=rank).predict(problem.X[test]).confidences for member in members
    ]
    assert len(set(members)) >= 3
    np.testing.assert_allclose(
        tuning.finish(lambda *key: done[key]).ensemble.confidences[0, test], np.mean(each, axis=0)
    )


def test_the_baseline_finds_an_interaction_among_noise_that_the_first_grid_misses():
    X = np.random.default_rng(0).uniform(-1, 1, (500, 10))
    problem = numeric(X, X[:, 0] * X[:, 1] > 0)
    assert accuracy(problem, tune(problem).predictions) > 0.1 + accuracy(problem, tune(problem, FIRST_GRID).predictions)
