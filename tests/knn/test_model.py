import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge

from beatknn.knn.folds import make_folds, row_rank
from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.settings import DISTANCES, VOTES, Grid, Setting
from beatknn.knn.grid.votes import RIDGE
from tests.knn.problems import messy, numeric, smooth, tune


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("vote", VOTES)
def test_a_fitted_model_repeats_the_nested_predictions_and_the_grid_score(distance, vote):
    problem = messy(n_classes=0 if VOTES[vote].linear and distance != "mrm" else 3)
    setting = Setting(6, 1.5, vote if VOTES[vote].suits(problem.task) else "uniform", "rank", "learned", distance)
    folds = make_folds(problem, folds=3)[0]
    result, test = tune(problem, Grid(**setting.as_dict()), folds), folds.test_mask(0, 2)
    model = FittedKNN(problem.take(~test), setting, rank=row_rank(problem, 0, folds)[~test])
    answer = pickle.loads(pickle.dumps(model)).predict(problem.X[test])
    np.testing.assert_allclose(answer.values, result.predictions.values[0, test], rtol=1e-12)
    errors = result.predictions.values - problem.y
    expected = np.mean(errors == 0) if problem.n_classes else np.sqrt(np.mean(errors**2))
    assert result.grid_scores[0] == pytest.approx(expected)


def test_an_answer_names_its_neighbours_and_a_tie_goes_to_the_nearest():
    model = FittedKNN(numeric([[9], [3], [0], [4]], [0, 1, 1, 0]), Setting(k=2))
    answer = model.predict(np.array([[3.25], [3.75]]))
    assert answer.neighbours.tolist() == [[1, 3], [3, 1]]
    assert answer.distances.tolist() == [[0.25, 0.75], [0.25, 0.75]]
    assert answer.values.tolist() == [1, 0]
    assert answer.confidences.tolist() == [[0.5, 0.5], [0.5, 0.5]]


def test_a_restricted_model_keeps_its_space_and_row_positions():
    model = FittedKNN(numeric([[0], [2], [3], [8]], [0, 1, 1, 0]), Setting(5, 2, "adaptive", "minmax"))
    answer = model.restricted_to(np.array([0, 2])).predict(np.array([[2.0]]))
    assert (answer.neighbours.tolist(), answer.distances.tolist()) == ([[2, 0]], [[1 / 8, 2 / 8]])
    np.testing.assert_allclose(answer.confidences, np.array([[np.exp(-4), 1]]) / (1 + np.exp(-4)))


@pytest.mark.parametrize("distance", [name for name in DISTANCES if name != "mrm"])
def test_embedded_rows_are_as_far_apart_as_the_model_says_even_with_unseen_values(distance):
    problem = messy()
    model = FittedKNN(problem, Setting(p=1.5, scaling="zscore", feature_weights="correlation", distance=distance))
    queries = problem.X[:9].copy()
    queries[:4, 2], queries[3:6, 0] = 17, np.nan
    p, exponent = (2, 2) if distance == "cosine" else (1.5, 1)
    plain = cdist(model.embed(queries), model.embed(problem.X), "minkowski", p=p) ** exponent
    np.testing.assert_allclose(np.sort(plain)[:, :5], model.neighbours(queries, 5).distances, atol=1e-7)


def test_the_linear_vote_is_a_weighted_ridge_regression():
    problem, queries = smooth(200, n_classes=0), smooth(10, seed=1).X / 2
    model = FittedKNN(problem, Setting(k=30, vote="linear"))
    found, values = model.neighbours(queries, 50), model.predict(queries).values
    for query, rows, d, value in zip(queries, found.indices[:, :30], found.distances, values, strict=True):
        weights, X = np.exp(-2 * (d[:30] - d[0]) / (d[49] - d[0])), problem.X[rows] - query
        mean = np.average(X, axis=0, weights=weights)
        penalty = RIDGE * (weights @ (X - mean) ** 2 + mean**2).mean()
        assert value == pytest.approx(Ridge(penalty).fit(X, problem.y[rows], weights).intercept_)


@pytest.mark.parametrize("n_classes", [2, 0])
def test_learned_spaces_shrink_noise_features(n_classes):
    X = np.random.default_rng(0).uniform(-1, 1, (600, 6))
    # Neither feature that matters is correlated with the target.
    problem = numeric(X, X[:, 0] * X[:, 1] > 0 if n_classes else X[:, 0] * X[:, 1], n_classes)
    for setting in Setting(feature_weights="learned"), Setting(distance="nca"):
        model = FittedKNN(problem, replace(setting, scaling="zscore"))
        stretch = np.linalg.norm(model.embed(np.eye(6)) - model.embed(np.zeros((1, 6))), axis=1)
        assert stretch[:2].min() > 2 * stretch[2:].max()
