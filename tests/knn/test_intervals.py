"""Prediction intervals hold the share of new values that they promise."""

import numpy as np
import pytest

from beatknn import TunedKNNRegressor

GRID = {"k": [5, 20], "scaling": ["zscore"]}


def covered(model, X, y, coverage=0.9):
    lower, upper = model.predict_interval(X, coverage).T
    return (lower <= y) & (y <= upper)


def test_intervals_cover_as_asked_and_are_wider_where_the_noise_is():
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (2600, 3))
    noisy = X[:, 1] > 0
    y = 3 * np.sin(X[:, 0]) + np.where(noisy, 1.5, 0.2) * random.normal(size=len(X))
    model, new = TunedKNNRegressor(folds=3).fit(X[:600], y[:600]), slice(600, None)
    inside, widths = covered(model, X[new], y[new]), np.diff(model.predict_interval(X[new]))[:, 0]
    assert 0.86 <= inside.mean() <= 0.95
    assert inside[noisy[new]].mean() > 0.8
    assert widths[noisy[new]].mean() > 1.5 * widths[~noisy[new]].mean()
    assert 0.44 <= covered(model, X[new], y[new], 0.5).mean() <= 0.58
    assert np.isinf(model.predict_interval(X[:1], 0.9999)).all()
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 90)


def test_with_groups_they_cover_new_groups():
    coverages = []
    for seed in range(6):
        random, groups = np.random.default_rng(seed), np.arange(2000) // 10
        X = random.normal(size=(200, 3))[groups] + 0.01 * random.normal(size=(2000, 3))
        y = X[:, 0] + random.normal(size=200)[groups] + 0.1 * random.normal(size=2000)
        models = (TunedKNNRegressor(GRID).fit(X[:600], y[:600], groups=each) for each in (None, groups[:600]))
        coverages.append([covered(model, X[600:], y[600:]).mean() for model in models])
    by_rows, by_groups = np.mean(coverages, axis=0)
    assert by_rows < 0.5
    assert 0.86 <= by_groups <= 0.95


def test_in_time_order_they_cover_later_rows():
    coverages = []
    for seed in range(12):
        random, times = np.random.default_rng(seed), np.arange(660)
        X = np.c_[times, random.normal(size=660)]
        y = np.cumsum(random.normal(size=660)) + X[:, 1]
        model = TunedKNNRegressor({"k": [5]}).fit(X[:600], y[:600], times=times[:600])
        coverages.append(covered(model, X[600:], y[600:]).mean())
    assert 0.86 <= np.mean(coverages) <= 0.97


def test_a_period_that_chanced_to_be_near_the_average_does_not_narrow_the_next_ones_intervals():
    random, days = np.random.default_rng(1), np.arange(600)
    X = np.c_[days, random.normal(size=600)]
    y = np.array([2, -3, 1, 4, -2, 0])[days // 100] + 1.5 * X[:, 1] + random.normal(size=600)
    model = TunedKNNRegressor(folds=5).fit(X, y, times=days)
    assert np.diff(model.predict_interval([[650, 0]]))[0, 0] > 8  # the levels alone span 7


def test_a_target_that_is_never_negative_gets_no_negative_end():
    random = np.random.default_rng(2)
    X = random.normal(size=(200, 2))
    model = TunedKNNRegressor(GRID, folds=3).fit(X, random.poisson(np.exp(X[:, 0])))
    assert model.predict_interval(X).min() == 0
