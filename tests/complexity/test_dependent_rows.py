"""A row's own subject, its copies and its own time are not its neighbours."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from beatknn.complexity import explain, measure
from beatknn.complexity.explanation import TunedScore
from beatknn.metrics import METRICS
from tests.complexity.cases import blobs, measured, problem_of


def subjects(visits):
    """Each subject's rows lie close together, and its class is noise."""
    random, groups = np.random.default_rng(visits), np.arange(240) // visits
    X = random.normal(size=(240, 3))[groups] + random.normal(0, 0.02, (240, 3))
    return replace(problem_of(X, (groups + (random.random(240) < 0.1)) % 2), groups=groups)


def assert_as_by_brute_force(problem, allowed):
    found = measured(problem)
    distances = np.where(allowed, cdist(problem.X, problem.X), np.inf)
    same = problem.y[:, None] == problem.y
    hardness = 1 - np.take_along_axis(same, distances.argsort(axis=1)[:, :5], axis=1).mean(axis=1)
    np.testing.assert_allclose(found.rows["hardness"], hardness)
    own, other = (np.where(side, distances, np.inf).min(axis=1) for side in (same, ~same))
    paired = np.isfinite(own + other)
    assert found.summary["sanchez2007"]["N2"] == pytest.approx(np.sum(own[paired] ** 2) / np.sum(other[paired] ** 2))
    return found.summary


@pytest.mark.parametrize("visits", [4, 30])
def test_subjects_are_left_out_of_every_measure_of_neighbours(visits):
    problem = subjects(visits)
    apart = problem.groups[:, None] != problem.groups
    summary = assert_as_by_brute_force(problem, apart)
    scaled = problem.X / np.ptp(problem.X, axis=0)
    gower, same = cdist(scaled, scaled, "cityblock") / 3 + 2 * ~apart, problem.y[:, None] == problem.y
    edges = np.array(minimum_spanning_tree(gower).nonzero())
    expected = {
        "N1": len(np.unique(edges[:, ~same[*edges]])) / 240,
        "N3": np.mean(problem.y[gower.argmin(axis=1)] != problem.y),
        "Density": 1 - np.sum(same & (gower < 0.15)) / apart.sum(),
    }
    assert {key: summary["lorena2019"][key] for key in expected} == pytest.approx(expected)
    assert "is hard for k-NN: leaving out each row with its group" in explain(summary)[0]
    assert measured(replace(problem, groups=None)).summary["lorena2019"]["N3"] < 0.25


def test_copies_change_no_error_of_the_nearest_neighbour():
    problem, thrice = blobs(), np.arange(360) % 120
    plain = measured(problem).summary
    copied = measure(problem.X[thrice], problem.y[thrice], groups=thrice, threads=1).summary
    for family, key in (("lorena2019", "N3"), ("lorena2019", "N2"), ("lorena2019", "Density"), ("sanchez2007", "N2")):
        assert copied[family][key] == pytest.approx(plain[family][key])


def test_a_series_takes_its_neighbours_from_earlier_blocks():
    times = np.arange(220)
    walk = np.random.default_rng(0).normal(size=(220, 3)).cumsum(axis=0)
    problem = replace(problem_of(walk[:, :2] / walk[:, :2].std(axis=0), times // 7 % 2), times=times)
    block = times // 20
    assert_as_by_brute_force(problem, (block < block[:, None]) | ((block[:, None] == 0) & (block > 0)))
    trend = replace(problem_of(times, times, regression=True), times=times)
    assert measured(trend).summary["r_squared"]["nn"]["overall"] < 0.97


def test_a_class_within_one_group_has_no_neighbour_of_its_own():
    problem = replace(blobs(60, classes=2), groups=np.arange(60) % 2)
    summary = measured(problem).summary
    assert summary["sanchez2007"]["N2"] is None and summary["lorena2019"]["N3"] == 1


def test_the_prose_follows_the_tuned_score():
    summary = measured(blobs(apart=0.1)).summary
    assert "is hard for k-NN" in explain(summary)[0]
    prose = " ".join(explain(summary, tuned=TunedScore(METRICS["accuracy"], 0.996, 1 / 3)))
    assert "is easy for k-NN: tuned k-NN's accuracy is 99.6%, against 33.3%" in prose and "hard for" not in prose
