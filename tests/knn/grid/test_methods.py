import numpy as np
import pytest
from scipy.spatial.distance import cdist

from beatknn.knn.grid import reduction
from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.reduction import REDUCTIONS
from beatknn.knn.grid.settings import Setting
from beatknn.problem import Problem
from tests.knn.grid import plain

PLAIN = {"enn": plain.edit, "cnn": plain.condense, "drop3": plain.drop3}


def model_of(X, y, groups=None):
    X, y = np.asarray(X, float), np.asarray(y, float)
    problem = Problem(X, np.zeros(X.shape[1], bool), y, int(y.max()) + 1, groups)
    return FittedKNN(problem, Setting(k=9, p=1, vote="inverse"), rank=np.arange(len(y)))


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(("spread", "group_size", "depth"), [(2, 1, 64), (500, 1, 64), (500, 1, 5), (8, 6, 8)])
def test_matches_the_definition_with_ties_duplicates_and_groups(name, spread, group_size, depth, monkeypatch):
    monkeypatch.setattr(reduction, "DEPTH", depth)
    monkeypatch.setattr(reduction, "_PAIRWISE", 3 * depth)
    rng = np.random.default_rng(spread + depth)
    y, groups = rng.integers(0, 3, 300), np.arange(300) // group_size
    X = (spread * rng.normal(1.5 * y[:, None], 1, (300, 2))).round()
    kept = REDUCTIONS[name].select(model_of(X, y, groups if group_size > 1 else None))
    np.testing.assert_array_equal(kept, PLAIN[name](cdist(X, X, "cityblock"), y, groups))
    assert 0 < kept.sum() < 300


def test_the_condensed_set_classifies_every_training_row():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    y = (X[:, 0] * X[:, 1] > 0) * 1.0
    kept = REDUCTIONS["cnn"].select(model_of(X, y))
    assert kept.mean() < 0.3
    np.testing.assert_array_equal(y[kept][cdist(X, X[kept], "cityblock").argmin(axis=1)], y)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(("X", "y"), [([0, 1], [0, 1]), ([0, 0, 0, 0], [0, 1, 0, 1]), ([0, 1, 2], [1, 1, 1])])
def test_some_row_always_stays(name, X, y):
    assert REDUCTIONS[name].select(model_of(np.c_[X], y)).any()
