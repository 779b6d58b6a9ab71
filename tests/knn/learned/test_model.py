"""The fitted model: storing it, explaining it, and what it learns."""

import io
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from beatknn.errors import InputError
from beatknn.knn.learned.model import LearnedKNN
from tests.knn.learned.learning import cross_validate, fit
from tests.knn.problems import messy, numeric, smooth


@pytest.fixture(scope="module", params=[0, 3])
def model(request):
    return fit(messy(150, request.param))


def test_a_stored_model_predicts_each_row_as_before_whatever_its_batch(model):
    file = io.BytesIO()
    np.savez(file, **model.to_arrays())
    file.seek(0)
    loaded, X = LearnedKNN.from_arrays(dict(np.load(file)), model.problem), messy(80, seed=1).X
    whole = model.predict(X)
    for rows in (slice(None), slice(70, 71), slice(3, 20)):
        for ours, theirs in zip(loaded.predict(X[rows]), whole, strict=True):
            np.testing.assert_array_equal(ours, None if theirs is None else theirs[rows])
    with pytest.raises(InputError, match="need 4 features"):
        loaded.predict(X[:, :3])


def test_an_explanation_adds_up_to_the_prediction(model):
    X = messy(30, seed=1).X
    answer = model.predict(X)
    for row, each in enumerate(model.explain(X)):
        prediction = answer.confidences[row] if model.problem.n_classes else answer.values[row]
        vote = each.contributions.sum(axis=0) + each.prior_weight * each.prior
        np.testing.assert_allclose(vote + each.calibration, prediction, atol=1e-12)
        assert np.abs(each.calibration).max() <= (0.25 if model.problem.n_classes else 0)
        assert each.weights.sum() + each.prior_weight == pytest.approx(1)
        np.testing.assert_array_equal(each.labels, model.problem.y[each.neighbours])
        distances = dict(zip(each.neighbours, each.distances, strict=True))
        np.testing.assert_allclose([distances[n] for n in answer.neighbours[row]], answer.distances[row], atol=1e-5)


def test_importances_and_curves_are_those_that_made_the_target():
    problem = smooth(400, 5, n_classes=0)
    columns = np.array([4, 2, 0, 3, 1])
    features = {each.columns[0]: each for each in cross_validate(problem, columns=lambda: columns).model.features()}
    assert list(features)[:2] == [0, 1]
    assert features[0].importance + features[1].importance > 0.8
    square = features[1].values[1:-1] ** 2 / 8
    np.testing.assert_allclose(features[1].effects[1:-1, 0], square - np.mean(problem.X[:, 1] ** 2 / 8), atol=0.25)
    assert (np.diff(features[1].positions) > 0).all()


@pytest.mark.parametrize("width", [48, 384])
def test_vectors_of_uneven_length_are_compared_by_direction(width):
    random, y = np.random.default_rng(0), np.arange(400) % 4
    X = (random.normal(size=(4, width))[y] * 4.5 / width**0.5 + random.normal(size=(400, width))) * random.lognormal(
        0, 1.5, (400, 1)
    )
    model = fit(numeric(X[:200], y[:200], 4))
    assert "unit-length" in model.describe()
    assert np.mean(model.predict(X[200:]).values == y[200:]) > 0.85


def test_balanced_accuracy_gets_its_own_decision_rule():
    random = np.random.default_rng(0)
    y = random.random(1200) < 0.1
    X = random.normal(size=(1200, 2)) + y[:, None] * 0.8
    plain, balanced = (fit(numeric(X[:300], y[:300]), metric) for metric in ("accuracy", "balanced_accuracy"))
    scores = [balanced_accuracy_score(y[300:], each.predict(X[300:]).values) for each in (plain, balanced)]
    assert scores[1] > scores[0] + 0.08


def test_mean_absolute_error_aims_at_the_median_of_skewed_noise():
    random = np.random.default_rng(0)
    X = random.random((1300, 2))
    problem = numeric(X, 3 * X[:, 0] + random.lognormal(0, 1.3, 1300), 0)
    training = replace(problem, X=X[:300], y=problem.y[:300])
    errors = [
        np.abs(fit(training, metric).predict(X[300:]).values - problem.y[300:]).mean() for metric in ("mae", "rmse")
    ]
    assert errors[0] < 0.93 * errors[1]
