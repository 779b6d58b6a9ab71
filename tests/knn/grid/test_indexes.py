import numpy as np
import pytest
from scipy.spatial.distance import cdist

from beatknn.knn.grid import trade_off
from beatknn.knn.grid.trade_off import SEARCHES
from beatknn.problem import Problem


def index_of(name, points, p, y=None):
    problem = Problem(points, np.zeros(3, bool), np.zeros(len(points)) if y is None else y, 0 if y is None else 2)
    return SEARCHES[name].build(points, problem, p)


def by_sorting(points, queries, k, p):
    distances = cdist(queries, points, "chebyshev") if p == np.inf else cdist(queries, points, "minkowski", p=p)
    return np.argsort(distances.round(9), axis=1, kind="stable")[:, :k]


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
@pytest.mark.parametrize(("values", "unit"), [(2, 1), (9, 1), (1000, 2.0**400)])
def test_exact_with_ties_when_every_cluster_is_probed(name, p, values, unit, monkeypatch):
    monkeypatch.setattr(trade_off, "PROBES", 1000)
    points, queries = np.split(np.random.default_rng(0).integers(0, values, (460, 3)) * 1.0, [400])
    found = index_of(name, points * unit, p).neighbours(queries * unit, 7)
    np.testing.assert_array_equal(found.indices, by_sorting(points, queries, 7, p))


@pytest.mark.parametrize("name", SEARCHES)
def test_too_few_references_pad_the_list(name):
    found = index_of(name, np.eye(3), 2).neighbours(np.eye(3)[2:], 5)
    assert found.indices.tolist() == [[2, 0, 1, -1, -1]]


def test_clusters_find_most_neighbours_but_not_all():
    points, queries = np.split(np.random.default_rng(1).normal(size=(3300, 3)), [3000])
    found = index_of("clusters", points, 2).neighbours(queries, 30).indices
    recall = np.mean([np.isin(true, got) for true, got in zip(by_sorting(points, queries, 30, 2), found, strict=True)])
    assert 0.9 < recall < 1


def test_clusters_of_one_class_skip_the_second_stage():
    y = np.arange(1000) % 2 * 1.0
    points = np.random.default_rng(2).normal(20 * y[:, None], 1, (1000, 3))
    found = index_of("clusters", points, 2, y).neighbours(points[:10], 3).indices
    assert (found[:, 1:] == -1).all()
    np.testing.assert_array_equal(y[found[:, 0]], y[:10])
