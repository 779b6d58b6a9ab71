"""Tables at the edges still get finite predictions, probabilities above 0, and explanations that add up."""

from dataclasses import replace

import numpy as np
import pytest

from beatknn.knn.folds import make_folds
from beatknn.knn.learned import cross_validation
from beatknn.problem import Problem
from tests.knn.learned.learning import cross_validate, fit
from tests.knn.problems import in_time, messy, numeric, smooth


def odd_tables():
    random, plain, numbers = np.random.default_rng(0), smooth(40), smooth(40, n_classes=0)
    yield "three rows", numeric([[0], [1], [2]], [0, 1, 0])
    yield "three rows of numbers", numeric([[0], [1], [2]], [0.5, 1, 7], 0)
    yield "constant columns", replace(plain, X=np.full((40, 4), 0.1))
    yield "constant target", replace(numbers, y=np.full(40, 0.1))
    yield "an empty column", replace(plain, X=np.where(np.arange(4) == 1, np.nan, plain.X))
    yield "one class", replace(plain, y=np.ones(40))
    yield "huge", replace(numbers, X=numbers.X * 1e307, y=numbers.y * 1e300)
    yield "tiny", replace(numbers, X=numbers.X * 1e-310, y=numbers.y * 1e-300)
    yield "an outlier", replace(plain, X=np.r_[plain.X[1:], [[1e300, -1e300, 1e20, 0]]])
    yield "a class a row", replace(plain, y=np.arange(40.0), n_classes=40)
    yield "1,000 classes", numeric(random.normal(size=(90, 3)), np.arange(90) // 2 * 20, 1000)
    yield "wide", numeric(random.normal(size=(24, 2000)), np.arange(24) % 2)
    yield "a level a row", Problem(np.c_[np.arange(40.0), plain.y], np.ones(2, bool), plain.y, 3)
    yield "duplicates", numeric(np.arange(120)[:, None] % 2, np.arange(120) % 2, 0)
    yield "three groups", replace(plain, groups=np.arange(40) % 3)
    yield "four times", replace(plain, times=np.arange(40) // 10)
    yield "times", in_time(messy(n_classes=0))


TABLES = dict(odd_tables())


@pytest.mark.parametrize("name", TABLES)
def test_an_odd_table_is_predicted_and_explained(name):
    problem = TABLES[name]
    folds = make_folds(problem, folds=3)[0]
    result = cross_validate(problem, folds)
    for predictions in (result.predictions, result.additive):
        assert np.array_equal(np.isfinite(predictions.values), folds.tested)
        if problem.n_classes:
            assert (predictions.confidences[folds.tested] > 0).all()
            np.testing.assert_allclose(predictions.confidences[folds.tested].sum(axis=1), 1)
    strange = np.array([np.full(problem.n_features, value) for value in (np.nan, 1e308, -1e308, 0)])
    for each in result.model.explain(np.r_[problem.X[:2], strange]):
        total = each.contributions.sum(axis=0) + each.prior_weight * each.prior + each.calibration
        assert np.isfinite(total).all()
        np.testing.assert_allclose(total, each.prediction, atol=1e-9 * np.abs(problem.y).max())
    assert sum(feature.importance for feature in result.model.features()) == pytest.approx(1)


def test_a_constant_target_is_predicted_exactly():
    assert (cross_validate(TABLES["constant target"]).predictions.values == 0.1).all()


def test_no_rows_get_no_predictions():
    assert fit(smooth(30)).predict(np.zeros((0, 4))).confidences.shape == (0, 3)


def test_too_many_confidences_are_left_out(monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_CONFIDENCES", 89)
    result = cross_validate(smooth(30))
    assert result.predictions.confidences is None
    assert result.additive.confidences is None
    assert "left out" in result.notes[0]
