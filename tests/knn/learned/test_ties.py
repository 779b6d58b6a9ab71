"""Tables in which many rows are equal, such as a few counts or flags."""

import numpy as np
import pytest

from beatknn.knn.learned.kriging import Kriging
from beatknn.knn.learned.recipes import PROTOCOL_2, PROTOCOL_3
from beatknn.problem import Problem
from tests.knn.learned.learning import fit


def tied_table(seed):
    """Counts, perhaps read as levels, beside a constant column. With three classes, the last has one row."""
    random = np.random.default_rng(seed)
    n_classes, mean = (0, 2, 3)[seed % 3], random.choice([0.3, 0.7, 1.5])
    X = np.c_[random.poisson(mean, (2000, 2)), np.full(2000, 7)] * 1.0
    y = (random.random(2000) < 1 / (1 + np.exp(X[:, 0] - X[:, 1]))) * 1.0
    y[0] = 2 * (n_classes == 3)
    return Problem(X, np.array([False, seed % 4 == 3, False]), y, n_classes)


@pytest.mark.parametrize("seed", range(6))
def test_heavy_ties_a_constant_column_and_a_tiny_class_get_finite_predictions(seed):
    problem = tied_table(seed)
    answer = fit(problem, recipe=PROTOCOL_3 if seed > 3 else PROTOCOL_2).predict(
        np.r_[np.unique(problem.X, axis=0), [[40, 40, 0]]]
    )
    assert np.abs(answer.values).max() <= 2
    if problem.n_classes:
        np.testing.assert_allclose(answer.confidences.sum(axis=1), 1)


def test_equal_neighbours_far_from_the_query_get_the_weights_that_float64_gives():
    random = np.random.default_rng(0)
    references = (3000 + random.normal(size=(4, 5)))[np.arange(60) % 4].astype(np.float32)
    queries, neighbours = np.zeros((1, 5), np.float32), np.arange(60, dtype=np.int32)[None]
    shape = np.array([-3.0, -2.0, 0.0])
    found = Kriging(2, exact=True).weigh(queries, references, neighbours, shape, np.zeros(1)).weights
    plain = Kriging(2).weigh(queries.astype(float), references.astype(float), neighbours, shape, np.zeros(1)).weights
    np.testing.assert_allclose(found, plain, atol=1e-4)
