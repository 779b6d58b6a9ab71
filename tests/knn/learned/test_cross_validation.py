"""What must not move a result, and what must not reach a fit."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from beatknn.knn.folds import make_folds
from beatknn.knn.learned.cross_validation import Learning, LearningCosts
from beatknn.knn.learned.recipes import PROTOCOL_2, PROTOCOL_3
from beatknn.problem import Folds, Problem
from tests.knn.learned.learning import cross_validate, fit, sample_of
from tests.knn.problems import accuracy, in_time, messy, numeric


@pytest.fixture(scope="module")
def first_run():
    problem = messy(160)
    folds = make_folds(problem, folds=3)[0]
    return problem, folds, cross_validate(problem, folds)


def test_shards_and_threads_change_no_digit(first_run):
    problem, folds, result = first_run
    for options in ({"shard_seconds": 1e-3, "threads": 2}, {"shard_seconds": 1e3}):
        again = cross_validate(problem, folds, **options)
        np.testing.assert_array_equal(again.predictions.confidences, result.predictions.confidences)


def test_row_order_and_names_change_no_digit(first_run):
    problem, folds, result = first_run
    rows, names = np.random.default_rng(0).permutation(problem.n_rows), np.array([2, 0, 1])
    renamed = replace(problem, X=np.where(problem.nominal, 5 - problem.X, problem.X), y=names[problem.labels] * 1.0)
    again = cross_validate(renamed.take(rows), Folds(folds.fold_of[:, rows]))
    for ours, theirs in ((again.predictions, result.predictions), (again.additive, result.additive)):
        np.testing.assert_array_equal(ours.confidences[..., names], theirs.confidences[:, rows])


@pytest.mark.parametrize("problem", [messy(), messy(n_classes=0, grouped=True), in_time(messy())])
def test_only_training_labels_reach_a_fold_s_predictions(problem):
    folds = make_folds(problem, folds=3)[0]
    test, train = folds.test_mask(0, 1), folds.train_mask(0, 1)
    changed = replace(problem, y=np.where(train, problem.y, (problem.y + 1) % 3))
    before, after = (cross_validate(each, folds) for each in (problem, changed))
    for ours, theirs in ((before.predictions, after.predictions), (before.additive, after.additive)):
        np.testing.assert_array_equal(ours.values[0, test], theirs.values[0, test])
        if problem.n_classes:
            np.testing.assert_array_equal(ours.confidences[0, test], theirs.confidences[0, test])


def test_random_labels_score_at_chance_with_modest_confidence():
    random = np.random.default_rng(0)
    problem = numeric(random.normal(size=(400, 12)), random.permutation(400) % 2)
    predictions = cross_validate(problem).predictions
    assert accuracy(problem, predictions) == pytest.approx(0.5, abs=0.07)
    assert -np.log(predictions.confidences[0, np.arange(400), problem.labels]).mean() < 0.76


def test_copies_do_not_make_it_confident():
    random, groups = np.random.default_rng(1), np.arange(900) // 3
    problem = numeric(random.normal(size=(300, 3))[groups], random.integers(0, 2, 300)[groups], groups=groups)
    assert sample_of(problem).design_effect == pytest.approx(3)
    assert log_loss_after(problem, 201) < 0.76
    assert log_loss_after(replace(problem, groups=None), 201) < 0.76
    assert (
        log_loss_after(problem, 201, PROTOCOL_2)
        < 0.76
        < 0.9
        < log_loss_after(replace(problem, groups=None), 201, PROTOCOL_2)
    )


def test_many_levels_do_not_leak_a_row_s_own_label():
    random = np.random.default_rng(0)
    X = np.c_[random.integers(0, 200, 1200), random.integers(0, 60, 1200), random.normal(size=1200)]
    assert log_loss_after(Problem(X, np.array([True, True, False]), random.integers(0, 2, 1200) * 1.0, 2), 700) < 0.72


def log_loss_after(problem, n_training, recipe=PROTOCOL_3):
    confidences = fit(problem.take(np.arange(n_training)), recipe=recipe).predict(problem.X[n_training:]).confidences
    return log_loss(problem.y[n_training:], confidences)


@pytest.mark.parametrize("problem", [messy(grouped=True), in_time(messy())])
def test_a_row_is_validated_on_other_groups_and_earlier_times_only(problem):
    points, rows = np.nan_to_num(problem.X), np.arange(problem.n_rows)
    found = sample_of(problem).neighbours(points, points, rows, 20, 2)
    row, place = np.nonzero(found >= 0)
    assert len(row) > 500
    if problem.times is None:
        assert (problem.groups[row] != problem.groups[found[row, place]]).all()
    else:
        assert (problem.times[row] > problem.times[found[row, place]]).all()


def test_a_shard_ticks_up_to_its_end(first_run):
    ticks = []
    Learning(*first_run[:2], recipe=PROTOCOL_3, metric="accuracy").run_shard(0, 0, None, ticks.append)
    assert len(ticks) > 10
    assert np.diff(ticks).min() > -1e-9
    assert ticks[-1] == pytest.approx(1)


@pytest.mark.parametrize("recipe", [PROTOCOL_2, PROTOCOL_3])
def test_the_estimate_counts_the_logistic_fits_of_many_nominal_columns(recipe):
    """Four fits each form a matrix of 1,110 columns ten times, and no core does 10¹¹ products a second."""
    X = np.random.default_rng(0).integers(0, 3, (20_000, 370)) * 1.0
    classes, numbers = (
        LearningCosts.of(Problem(X, np.ones(370, bool), X[:, 0], n_classes), recipe).fit(20_000) for n_classes in (4, 0)
    )
    assert classes - numbers > 4 * 10 * 20_000 * 1110**2 / 2 / 1e11
