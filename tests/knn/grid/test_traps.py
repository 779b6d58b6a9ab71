"""Inputs on which k-NN tools are known to go wrong."""

import math
from dataclasses import replace

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.knn.folds import make_folds
from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.settings import DISTANCES, FEATURE_WEIGHTS, MAX_P, MIN_P, SCALINGS, VOTES, Grid, Setting
from beatknn.problem import Problem
from tests.knn.problems import accuracy, numeric, smooth, tune

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def everything(problem):
    return Grid(
        k=(1, 3),
        vote=[name for name, vote in VOTES.items() if vote.suits(problem.task)],
        scaling=SCALINGS,
        feature_weights=FEATURE_WEIGHTS,
        distance=[name for name in DISTANCES if problem.n_classes or name != "mrm"],
    )


# An angle between unscaled rows does depend on the origin.
@pytest.mark.parametrize(
    ("distance", "scaling"), [(d, s) for d in DISTANCES for s in SCALINGS if (d, s) != ("cosine", "none")]
)
def test_a_timestamp_offset_keeps_the_neighbours(distance, scaling):
    problem = smooth()
    problem.X[:, 0] = np.round(problem.X[:, 0] * 4)
    setting = Setting(scaling=scaling, feature_weights="correlation", distance=distance)
    shifted = replace(problem, X=problem.X + np.array([1.7e9, 0, 0, 0]))
    plain, offset = (FittedKNN(each, setting).own_neighbours(5) for each in (problem, shifted))
    np.testing.assert_array_equal(plain.indices, offset.indices)
    np.testing.assert_allclose(plain.distances, offset.distances, rtol=1e-5)


@pytest.mark.parametrize("distance", [name for name in DISTANCES if name != "mrm"])
def test_a_duplicate_is_at_distance_zero_and_is_not_mistaken_for_the_row_itself(distance):
    problem = smooth(31, 7).take(np.arange(62) % 31)
    model = FittedKNN(problem, Setting(scaling="zscore", distance=distance))
    found = model.own_neighbours(1)
    assert found.indices[:, 0].tolist() == [(row + 31) % 62 for row in range(62)]
    assert not found.distances.any()
    assert not model.neighbours(problem.X[5:6], 2).distances.any()


@pytest.mark.parametrize("factor", [2.0**-600, 2.0**600])
def test_huge_and_tiny_values_give_the_same_scores(factor):
    problem = smooth()
    grids = [
        Grid(
            k=(1, 5),
            p=(MIN_P, 2, MAX_P, math.inf),
            vote=("uniform", "inverse", "adaptive"),
            scaling=SCALINGS,
            feature_weights=("none", "correlation"),
        ),
        Grid(k=(5,), scaling=("zscore",), feature_weights=FEATURE_WEIGHTS, distance=DISTANCES),
    ]
    scaled = replace(problem, X=problem.X * factor)
    np.testing.assert_array_equal(tune(problem, grids).grid_scores, tune(scaled, grids).grid_scores)


@pytest.mark.parametrize("factor", [2.0**-600, 2.0**600])
def test_a_huge_or_tiny_target_scales_the_result(factor):
    problem = smooth(n_classes=0)
    plain, scaled = tune(problem), tune(replace(problem, y=problem.y * factor))
    np.testing.assert_array_equal(plain.grid_scores * factor, scaled.grid_scores)
    np.testing.assert_array_equal(plain.ensemble.values * factor, scaled.ensemble.values)


def test_the_exponential_vote_survives_large_distances():
    model = FittedKNN(numeric([[1e6], [1e6 + 5], [1e6 + 10]], [0, 1, 1]), Setting(k=3, vote="exponential"))
    np.testing.assert_allclose(model.predict(np.zeros((1, 1))).confidences, [[1 / 1.75, 0.75 / 1.75]])


def test_k_above_the_training_fold_is_left_out_with_a_note():
    result = tune(smooth(30), Grid())
    assert [setting.k for setting in result.grid_settings] == list(range(1, 20))
    assert "k above 19" in result.notes[0]
    with pytest.raises(InputError, match="only 19 neighbours"):
        tune(smooth(30), Grid(k=(20, 40)))


def test_a_class_of_one_row_runs_and_is_named():
    problem = replace(smooth(40, n_classes=2), n_classes=4)
    problem.y[:3] = 2, 3, 3
    folds, notes = make_folds(problem, folds=3, classes=["a", "b", "lonely", "pair"])
    assert "'lonely' has only 1 row" in notes[0]
    assert "'pair' has only 2 rows" in notes[1]
    for grid in None, everything(problem):
        result = tune(problem, grid, folds, "balanced_accuracy")
        assert np.isfinite(result.grid_scores).all()
        assert result.predictions.confidences[0, 0, 2] == 0


@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_constant_column_changes_nothing(scaling):
    problem, grid = smooth(), Grid(scaling=(scaling,), feature_weights=("none", "correlation"))
    padded = numeric(np.c_[problem.X, np.full(80, 0.1), np.full(80, np.nan)], problem.y, 3)
    folds = make_folds(problem, folds=3)[0]
    np.testing.assert_array_equal(tune(problem, grid, folds).grid_scores, tune(padded, grid, folds).grid_scores)


@pytest.mark.parametrize(
    "problem",
    [
        numeric(np.ones((12, 2)), np.arange(12) % 2),
        numeric(smooth(12).X, np.full(12, 3.0), 0),
        numeric(np.arange(12)[:, None] % 2, np.arange(12) % 2),
        numeric([[0], [1], [2]], [0, 1, 0]),
        numeric([[0], [1], [np.nan]], [0, 1, 5], 0),
        Problem(np.arange(12.0)[:, None], np.ones(1, bool), np.arange(12.0), 12),
    ],
    ids=[
        "equal rows",
        "constant target",
        "feature is the label",
        "three rows",
        "three targets",
        "all unique",
    ],
)
def test_degenerate_data_gives_finite_results(problem):
    for grid in None, everything(problem):
        result = tune(problem, grid)
        assert np.isfinite(result.grid_scores).all()
        assert np.isfinite((result.ensemble or result.predictions).values).all()
        if problem.n_classes:
            np.testing.assert_allclose(result.predictions.confidences.sum(axis=2), 1)


def test_random_labels_on_noise_score_at_chance():
    scores = []
    for seed in range(4):
        problem = numeric(np.random.default_rng(seed).normal(size=(100, 200)), np.arange(100) % 2)
        result = tune(problem, folds=make_folds(problem, folds=5)[0])
        scores.append([accuracy(problem, result.predictions), accuracy(problem, result.ensemble)])
    np.testing.assert_allclose(np.mean(scores, axis=0), 0.5, atol=0.07)
