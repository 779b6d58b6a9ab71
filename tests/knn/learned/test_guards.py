"""Protocol 3 is never silly: on ties, repeated rows, shifting periods, bounded targets and wild ones."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from beatknn.knn.learned import guards
from beatknn.knn.learned.periods import find_periods
from beatknn.knn.learned.repeated import find_copies
from beatknn.knn.order import with_columns
from beatknn.knn.protocols import NEWEST
from beatknn.problem import Problem
from beatknn.staged import run_here
from tests.knn.learned import awkward_tables as awkward
from tests.knn.learned.learning import adds_up, fit, stored_and_loaded
from tests.knn.problems import numeric


def loss_over_guessing(make, metric, seed=0):
    training, new = awkward.awkward_table(make, metric, seed)
    model = stored_and_loaded(fit(training, metric))
    answer = model.predict(new.X)
    assert adds_up(model, np.r_[training.X[:6], new.X[:6]])
    ours = awkward.loss(metric, new, answer.confidences[:, 1] if new.n_classes else answer.values)
    return ours / awkward.loss(metric, new, awkward.guess(metric, training))


@pytest.mark.parametrize("metric", ["log_loss", "rmse"])
@pytest.mark.parametrize("make", [*awkward.REPEATED, *awkward.PERIODS])
def test_it_is_hardly_worse_than_guessing(make, metric):
    assert loss_over_guessing(make, metric) < 1.15


@pytest.mark.parametrize(
    ("make", "metric", "seed"),
    [
        (awkward.periods_by_day, "rmse", 5),
        (awkward.periods_by_day, "log_loss", 7),
        (awkward.periods_by_day, "rmse", 17),
        (awkward.periods_by_day, "log_loss", 21),
        (awkward.periods, "log_loss", 27),
        (awkward.periods_with_signal, "rmse", 29),
    ],
)
def test_levels_that_happen_to_line_up_are_no_trend(make, metric, seed):
    assert loss_over_guessing(make, metric, seed) < 1.15


@pytest.mark.parametrize("metric", ["log_loss", "rmse"])
@pytest.mark.parametrize("make", [awkward.trend, awkward.seasons])
def test_a_trend_or_a_season_is_not_taken_for_periods(make, metric):
    assert np.median([loss_over_guessing(make, metric, seed) for seed in range(3)]) < 0.6


@pytest.mark.parametrize("nominal", [False, True])
def test_a_feature_that_only_tells_the_period_is_left_out_and_the_others_still_predict(nominal):
    random, period = np.random.default_rng(0), np.arange(400) // 100
    X = np.c_[period, random.normal(size=400)]
    y = np.array([3.0, -4, 0, 1])[period] + 3 * X[:, 1] + random.normal(size=400) / 2
    model = stored_and_loaded(fit(Problem(X, np.array([nominal, False]), y, 0, times=np.arange(400)), "rmse"))
    new = np.array([[code, x] for x in (-1.0, 1.0) for code in (0, 1, 3, 4)])
    low, high = model.predict(new).values.reshape(2, 4)
    assert np.ptp(low) == np.ptp(high) == 0
    assert (low[0], high[0]) == pytest.approx((-3, 3), abs=0.6)
    assert [(each.columns, each.importance) for each in model.features()][1] == ((0,), 0)
    assert adds_up(model, new)


@pytest.mark.parametrize(("n_features", "shift"), [(40, 0.4), (300, 0.15)])
def test_many_features_that_each_shift_a_little_do_not_foretell_the_next_level(n_features, shift):
    random = np.random.default_rng(1)
    n_periods = random.integers(4, 7)
    period = np.arange(80 * n_periods) // 80
    X = random.normal(size=(len(period), n_features)) + shift * random.normal(size=(n_periods, n_features))[period]
    y = 2 * random.normal(size=n_periods)[period] + random.logistic(size=len(period))
    model = fit(replace(numeric(X[:-80], y[:-80], 0), times=np.arange(len(y) - 80)), "rmse")
    ours, guessed = (np.square(each - y[-80:]).mean() for each in (model.predict(X[-80:]).values, y[:-80].mean()))
    assert np.sqrt(ours / guessed) < 1.15


def test_a_table_that_is_there_four_times_is_learned_from_once():
    training, _ = awkward.awkward_table(awkward.repeated_grid, "log_loss", 0)
    kept = training.take(~find_copies(training, guards.cells_of(training.X)))
    once = training.take(np.arange(300))
    assert sorted(np.c_[kept.X, kept.y].tolist()) == sorted(np.c_[once.X, once.y].tolist())


def test_a_resampled_table_is_thinned_to_about_its_records():
    training, _ = awkward.awkward_table(awkward.resampled_grid, "log_loss", 1)
    assert 250 < np.count_nonzero(~find_copies(training, guards.cells_of(training.X))) < 350


@pytest.mark.parametrize("design", ["fresh sample", "related questions", "Latin square"])
def test_cells_with_rates_of_their_own_are_no_copies(design):
    random = np.random.default_rng(0)
    X = random.integers(0, 5, (600, 3))
    if design == "related questions":
        X[:, 1:] = np.where(random.random((600, 2)) < 0.5, X[:, :1], X[:, 1:])
    if design == "Latin square":
        X = np.array([(a, b, (a + b) % 5) for a, b in product(range(5), repeat=2)]).repeat(12, axis=0)[X[:300, 0] > 0]
    y = random.random(len(X)) < random.beta(1, 1, (5, 5, 5))[tuple(X.T)]
    assert not find_copies(numeric(X * 1.0, y, 2), guards.cells_of(X * 1.0)).any()


def test_periods_are_found_where_the_level_jumps_and_not_in_a_drift():
    random = np.random.default_rng(0)
    times, noise = random.permutation(300), random.normal(size=(300, 1)) / 4
    period = np.searchsorted([70, 100, 220], times, "right")
    steps = find_periods(np.array([[1.0], [-2], [3], [0]])[period] + noise, times)
    np.testing.assert_array_equal(steps.of_row, period)
    assert steps.log_odds > 10
    assert find_periods(random.normal(size=(300, 1)).cumsum(axis=0)[times] + noise, times).log_odds < -14


@pytest.mark.parametrize("kind", ["trend", "season", "cause", "cause within periods"])
def test_what_carries_over_into_the_next_period_is_trusted(kind):
    random, days = np.random.default_rng(0), np.arange(480)
    X, of_period = random.normal(size=(480, 3)), 2 * random.normal(size=12)[days // 40]
    if kind in ("trend", "season"):
        X[:, 0] = days / 100 if kind == "trend" else np.sin(days / 15)
    else:
        X[:, 0] = of_period + (kind != "cause") * X[:, 0]
    y = 3 * X[:, 0] + random.normal(size=480)
    model = fit(replace(numeric(X[:440], y[:440], 0), times=days[:440]), "rmse")
    assert model.learned.guess_share <= 0.05
    assert np.square(model.predict(X[440:]).values - y[440:]).mean() < 2.5


def test_different_cases_that_agree_on_common_values_are_no_copies():
    X = np.random.default_rng(0).poisson(0.5, (600, 5)).astype(float)
    assert not find_copies(numeric(X, X.sum(axis=1) > 2, 2), guards.cells_of(X)).any()


@pytest.mark.parametrize(
    ("make", "metric", "most"),
    [(awkward.wild_target, "mae", 0.2), (awkward.wild_target, "rmse", 0.2), (awkward.luxury, "mae", 0.3)],
)
def test_a_wild_target_is_tamed_and_a_predictable_one_is_not(make, metric, most):
    assert loss_over_guessing(make, metric) < most


@pytest.mark.parametrize("metric", ["log_loss", "rmse"])
def test_all_tied_rows_have_an_equal_say(metric):
    training, _ = awkward.awkward_table(awkward.flags, metric, 0)
    model, cells = fit(training, metric), np.unique(training.X, axis=0)
    answer = model.predict(cells)
    predictions = answer.confidences[:, 1] if training.n_classes else answer.values
    for cell, prediction, explanation in zip(cells, predictions, model.explain(cells), strict=True):
        tied = np.flatnonzero((cell == training.X).all(axis=1))
        assert prediction == pytest.approx(training.y[tied].mean(), abs=0.015 if training.n_classes else 0.04)
        weights = dict(zip(explanation.neighbours, explanation.weights, strict=True))
        assert len({weights[row] for row in tied}) == 1
    assert adds_up(model, cells)


def test_a_new_copy_of_a_repeated_record_gets_its_label():
    training, _ = awkward.awkward_table(awkward.repeated_rows, "log_loss", 0)
    model = fit(training)
    assert model.predict(training.X).confidences[np.arange(600), training.labels].min() > 0.9
    nearest = model.neighbours(training.X[:5], 600).indices
    np.testing.assert_array_equal(np.sort(nearest), np.tile(np.arange(600), (5, 1)))


def test_an_amount_is_never_predicted_below_zero():
    training, new = awkward.awkward_table(awkward.mostly_zero, "rmse", 0)
    model = fit(training)
    assert model.predict(new.X).values.min() == 0
    assert adds_up(model, new.X[:40])


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([-2, 1, 7], (-np.inf, np.inf)),
        ([3, 4, 7], (0, np.inf)),
        ([-3, -1], (-np.inf, 0)),
        ([0.2, 0.99], (0, 1)),
        ([1, 1, 1, 3, 5, 5, 5], (1, 5)),
    ],
)
def test_what_a_target_can_be(y, expected):
    assert guards.possible_range(np.array(y, float)) == expected


def test_mirrored_classes_score_alike_under_any_names_and_order_of_columns():
    X = np.array(list(product(range(1, 4), repeat=4)), float)
    scale = numeric(X, 1 + np.sign(X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3]), 3)
    losses = []
    for names, columns in [((0, 1, 2), (0, 1, 2, 3)), ((1, 0, 2), (2, 0, 3, 1)), ((2, 0, 1), (0, 1, 2, 3))]:
        problem = with_columns(replace(scale, y=np.array(names, float)[scale.labels]), np.array(columns))
        folds = NEWEST.make_folds(problem, folds=2)[0]
        confidences = run_here(NEWEST.cross_validate(problem, folds, metric="accuracy"), 1).predictions.confidences
        losses.append(np.sort(confidences[0, np.arange(len(X)), problem.labels]))
    np.testing.assert_array_equal(losses[1:], [losses[0]] * 2)
