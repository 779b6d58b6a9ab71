"""The engine against a plain reference and against scikit-learn."""

import math
from dataclasses import astuple

import numpy as np
import pytest
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from beatknn.knn.folds import make_folds
from beatknn.knn.grid import validation
from beatknn.knn.grid.settings import Grid
from beatknn.problem import NEVER_TESTED
from tests.knn import reference
from tests.knn.problems import in_time, messy, numeric, smooth, tune

SPACES = Grid(
    k=(1, 4, 9),
    p=(0.5, 2, math.inf),
    vote=("inverse",),
    scaling=("none", "minmax", "zscore", "rank"),
    feature_weights=("none", "correlation"),
)
VOTES = Grid(k=(1, 2, 3, 6, 20), p=(1, 2.5), vote=("uniform", "inverse", "exponential", "adaptive", "sharp"))
DISTANCES = Grid(
    k=(2, 7),
    p=(1, 2),
    vote=("inverse",),
    scaling=("zscore", "rank"),
    feature_weights=("none", "correlation"),
    distance=("mahalanobis", "vdm", "mrm"),
)


def assert_as_reference(problem, folds, grid, metric, tolerance=1e-7):
    result = tune(problem, grid, folds, metric)
    choices, values, confidences, scores = reference.tune(problem, folds, grid.settings(), metric)
    assert list(result.grid_settings) == grid.settings()
    columns = result.grid_settings.columns()
    assert list(zip(*columns.values(), strict=True)) == [astuple(setting) for setting in grid.settings()]
    np.testing.assert_allclose(result.grid_scores, scores, rtol=tolerance)
    assert [*result.fold_settings, result.settings] == choices
    np.testing.assert_allclose(result.predictions.values, values, atol=tolerance)
    if problem.n_classes:
        np.testing.assert_allclose(result.predictions.confidences, confidences, atol=tolerance)
    best = max(scores) if problem.n_classes else min(scores)
    assert result.grid_scores[result.best_of_grid] == pytest.approx(best)


@pytest.mark.parametrize("grid", [SPACES, VOTES], ids=["spaces", "votes"])
@pytest.mark.parametrize(("n_classes", "metric"), [(2, "accuracy"), (3, "balanced_accuracy"), (0, "rmse"), (0, "mae")])
def test_tied_mixed_data_matches_the_reference(grid, n_classes, metric):
    problem = messy(n_classes=n_classes)
    assert_as_reference(problem, make_folds(problem, folds=3)[0], grid, metric)


@pytest.mark.parametrize(("small_k", "is_best"), [(1, False), (6, True)])
@pytest.mark.parametrize(("repeats", "metric"), [(1, "accuracy"), (2, "balanced_accuracy")])
def test_leaving_out_easy_rows_changes_nothing(monkeypatch, small_k, is_best, repeats, metric):
    """Whether or not a small k turns out to be best, in which case the easy rows are never added."""
    outcomes, decide = [], validation._Losses.best_k_is_small
    monkeypatch.setattr(validation, "SMALL_K", small_k)
    monkeypatch.setattr(validation._Losses, "best_k_is_small", lambda s: outcomes.append(decide(s)) or outcomes[-1])
    X = np.random.default_rng(0).random((150, 2))
    problem = numeric(X, (X[:, 0] > 0.2).astype(int) + (X[:, 0] + X[:, 1] > 1.6), 3)
    grid = Grid(k=(1, 3, 6, 25), vote=("uniform", "inverse"), scaling=("zscore",))
    assert_as_reference(problem, make_folds(problem, folds=3, repeats=repeats)[0], grid, metric)
    assert outcomes == [is_best]


def test_mahalanobis_vdm_and_mrm_match_the_reference():
    problem = messy(90)
    assert_as_reference(problem, make_folds(problem, folds=3)[0], DISTANCES, "accuracy")


@pytest.mark.parametrize(("n_classes", "metric"), [(3, "accuracy"), (0, "rmse")])
def test_repeated_grouped_folds_match_the_reference(n_classes, metric):
    problem = messy(n_classes=n_classes, grouped=True)
    assert_as_reference(problem, make_folds(problem, folds=3, repeats=2)[0], VOTES, metric)


@pytest.mark.parametrize(("n_classes", "metric"), [(3, "accuracy"), (0, "rmse")])
@pytest.mark.parametrize(
    ("grid", "tolerance"),
    [
        (Grid((2, 7), (1,), ("inverse",), SPACES.scaling, SPACES.feature_weights, ("cosine",)), 1e-7),
        (Grid((2, 7), (1, 2), ("inverse",), ("zscore", "rank"), SPACES.feature_weights, ("discriminant",)), 1e-7),
        # The engine leaves out gradients below 1e-9.
        (Grid((2, 7), (2,), ("inverse",), ("minmax",), ("none",), ("nca",)), 1e-4),
    ],
    ids=["cosine", "discriminant", "nca"],
)
def test_cosine_discriminant_and_nca_match_the_reference(grid, tolerance, n_classes, metric):
    problem = messy(60, n_classes)
    problem.X[:50, 0] += np.random.default_rng(0).normal(size=50)
    assert_as_reference(problem, make_folds(problem, folds=2)[0], grid, metric, tolerance)


@pytest.mark.parametrize("grid", [SPACES, VOTES], ids=["spaces", "votes"])
@pytest.mark.parametrize(("n_classes", "metric"), [(2, "accuracy"), (3, "balanced_accuracy"), (0, "rmse")])
def test_time_order_matches_the_reference(grid, n_classes, metric):
    problem = in_time(messy(110, n_classes), 30)
    assert_as_reference(problem, make_folds(problem, folds=3)[0], grid, metric)


def test_nca_in_time_order_matches_the_reference():
    problem, grid = in_time(smooth(90, 3)), Grid(k=(2, 7), vote=("inverse",), scaling=("minmax",), distance=("nca",))
    assert_as_reference(problem, make_folds(problem, folds=2)[0], grid, "accuracy", 1e-4)


def test_a_single_split_matches_the_reference():
    problem = messy(120)
    folds = make_folds(problem, given=np.where(np.arange(120) % 4, NEVER_TESTED, 0))[0]
    grid = Grid(k=(1, 5, 50, 70), vote=("uniform", "adaptive", "balanced"), scaling=("zscore",))
    assert_as_reference(problem, folds, grid, "balanced_accuracy")


def test_more_classes_than_neighbours_match_the_reference():
    problem = smooth(120, n_classes=30)
    grid = Grid(k=(1, 2, 5, 8), vote=("uniform", "inverse"))
    assert_as_reference(problem, make_folds(problem, folds=2)[0], grid, "accuracy")


@pytest.mark.parametrize("n_classes", [2, 0])
@pytest.mark.parametrize("p", [1, 1.5, 2, math.inf])
@pytest.mark.parametrize(
    ("vote", "weights", "scaling", "scaler"),
    [
        ("uniform", "uniform", "none", None),
        ("inverse", "distance", "zscore", StandardScaler()),
        ("exponential", lambda d: 2 ** (-0.2 * d), "minmax", MinMaxScaler()),
    ],
)
def test_tie_free_data_matches_scikit_learn(n_classes, p, vote, weights, scaling, scaler):
    problem = smooth(200, n_classes=n_classes)
    folds = make_folds(problem, folds=3)[0]
    ours = tune(problem, Grid(k=(7,), p=(p,), vote=(vote,), scaling=(scaling,)), folds).predictions
    model = (KNeighborsClassifier if n_classes else KNeighborsRegressor)(7, weights=weights, p=p)
    arguments = make_pipeline(scaler, model), problem.X, problem.y
    cv = PredefinedSplit(folds.fold_of[0])
    np.testing.assert_allclose(ours.values[0], cross_val_predict(*arguments, cv=cv), atol=1e-7)
    if n_classes:
        theirs = cross_val_predict(*arguments, cv=cv, method="predict_proba")
        np.testing.assert_allclose(ours.confidences[0], theirs, atol=1e-7)
