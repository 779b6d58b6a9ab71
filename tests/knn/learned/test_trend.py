"""Derived features and pair effects: they are found where they are, named, stored, and not invented."""

from dataclasses import replace

import numpy as np
import pytest

from beatknn.knn.learned.encoding import VectorForm
from beatknn.knn.learned.recipes import PROTOCOL_2, PROTOCOL_3
from beatknn.knn.learned.training import fit_trend
from beatknn.knn.models import column_importances
from beatknn.knn.protocols import NEWEST
from beatknn.problem import NEVER_TESTED, Folds, Problem
from beatknn.table import Feature
from tests.knn.learned.learning import adds_up, fit, stored_and_loaded
from tests.knn.problems import numeric

FEATURES = [
    *(Feature(name, "numeric") for name in ("age", "debt", "assets")),
    Feature("region", "nominal", levels=("north", "south")),
    Feature("sector", "nominal", levels=("farm", "shop")),
]


@pytest.fixture(scope="module")
def firms():
    random = np.random.default_rng(0)
    assets = random.lognormal(0, 3, 900)
    X = np.c_[random.normal(size=900), assets * random.random(900), assets, random.integers(0, 2, (900, 2))]
    y = np.sin(9 * X[:, 1] / X[:, 2]) + (X[:, 3] == X[:, 4]) + random.normal(0, 0.1, 900)
    return Problem(X, np.arange(5) > 2, y, 0)


def fitted_on_first_600(problem):
    """With the columns in the protocol's own order, which the model must map back."""
    folds = Folds(np.where(np.arange(problem.n_rows) < 600, NEVER_TESTED, 0)[None])
    return NEWEST.cross_validate(problem, folds, metric="rmse").fit_model(split=0)


def test_a_ratio_and_a_cross_are_found_named_and_stored(firms):
    model = stored_and_loaded(fitted_on_first_600(firms))
    summaries = {each.name(FEATURES): each for each in model.features()}
    assert {"debt / assets", "assets / debt"} & set(list(summaries)[:2])
    cross = next(each for name, each in summaries.items() if "&" in name).points(FEATURES)[0]
    assert {"north & farm", "farm & north"} & set(cross.levels)
    assert column_importances(model.features(), 5).sum() == pytest.approx(1)

    older = fit(firms.take(np.arange(600)), recipe=PROTOCOL_2)
    errors = [np.abs(each.predict(firms.X[600:]).values - firms.y[600:]).mean() for each in (model, older)]
    assert errors[0] < min(0.12, errors[1] / 2)
    assert adds_up(model, np.r_[firms.X[600:605], [[0, 1, 0, 7, 0], [0, np.nan, 1e308, 0, 0]]])


def test_the_order_of_rows_and_columns_and_the_codes_change_no_digit(firms):
    columns, rows = np.array([4, 2, 0, 3, 1]), np.r_[np.random.default_rng(0).permutation(600), 600:900]
    X = np.where(firms.nominal, 1 - firms.X, firms.X)[:, columns]
    shuffled = replace(firms, X=X, nominal=firms.nominal[columns]).take(rows)
    first, second = (fitted_on_first_600(each).predict(each.X[600:]).values for each in (firms, shuffled))
    np.testing.assert_array_equal(first, second)


def trend_of(problem):
    return fit_trend(problem, VectorForm(), PROTOCOL_3, 0, lambda: None)


@pytest.mark.parametrize("seed", range(3))
def test_noise_gets_no_derived_feature_and_held_out_scores_that_know_nothing(seed):
    random = np.random.default_rng(seed)
    X = np.c_[random.normal(size=(1500, 5)), random.integers(0, 300, 1500)]
    sample, _, trend = trend_of(Problem(X, np.arange(6) == 5, random.integers(0, 2, 1500) * 1.0, 2))
    assert not len(sample.coding.derived)
    assert np.logaddexp(0, (1 - 2 * sample.y) * trend.scores[:, 0]).mean() > 0.688


def test_pair_effects_and_many_levels_predict_new_rows_as_their_held_out_scores_promise():
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=(12_000, 2)), random.integers(0, 900, 12_000)]
    y = (X[:, 0] > 0.5) * (np.abs(X[:, 1]) < 0.5) * 3 + random.normal(size=900)[X[:, 2].astype(int)]
    problem = Problem(X, np.arange(3) == 2, (y - y.mean() + random.normal(0, 0.3, 12_000)) / y.std(), 0)
    sample, additive, trend = trend_of(problem.take(np.arange(9000)))
    located = sample.coding.locate(X[9000:])
    errors = [np.std(each.model.predict(located)[:, 0] - problem.y[9000:]) for each in (additive, trend)]
    assert errors[1] < 0.7 * errors[0]
    assert np.std(trend.scores[:, 0] - sample.y) == pytest.approx(errors[1], rel=0.15)


def test_a_number_that_is_a_code_is_also_read_as_a_category():
    random = np.random.default_rng(0)
    codes = random.integers(0, 80, 800)
    y = random.normal(size=80)[codes] + random.normal(0, 0.3, 800)
    model = fit(numeric(np.c_[codes, random.normal(size=800)], y, 0))
    assert "age as a category" in [each.name(FEATURES) for each in model.features()[:2]]
    of_subjects = trend_of(replace(model.problem, y=(y - y.mean()) / y.std(), groups=codes))[0]
    assert not of_subjects.coding.derived.nominal.any()
