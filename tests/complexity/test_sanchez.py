from itertools import combinations

import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from beatknn.complexity.sanchez import running_votes
from beatknn.ingest import ReadOptions, read_dataset
from tests.complexity.cases import blobs, gaps, measured, messy, problem_of, ranked_and_filled
from tests.shared_data import SHARED, needs_shared

# Class a at 0, 1, 8 (mean 3) and class b at 5, 10, 12 (mean 9).
LINE = problem_of([0, 1, 8, 5, 10, 12], [0, 0, 0, 1, 1, 1])


def test_the_formulas_on_six_points():
    summary = measured(LINE, ("a", "b"), k=3).summary
    measures = summary["sanchez2007"]
    assert measures["F1"] == pytest.approx((3 * 9 + 3 * 9) / (9 + 4 + 25 + 16 + 1 + 9))
    assert summary["f1_by_feature"] == {"f0": pytest.approx(36 / (38 / 3 + 26 / 3))}
    assert measures["F2"] == pytest.approx((8 - 5) / 12)
    assert measures["N2"] == pytest.approx((1 + 1 + 49 + 25 + 4 + 4) / (25 + 16 + 4 + 9 + 4 + 16))
    assert list(measures) == ["F1", "F2", "N2", "D2", "D3", "D3_star"]


def test_plain_distances():
    measures = measured(LINE, squared=False).summary["sanchez2007"]
    assert measures["F1"] == pytest.approx((3 * 3 + 3 * 3) / (3 + 2 + 5 + 4 + 1 + 3))
    assert measures["N2"] == pytest.approx((1 + 1 + 7 + 5 + 2 + 2) / (5 + 4 + 2 + 3 + 2 + 4))


def test_volume_and_overlap_of_the_two_nearest():
    # The two nearest: {1, 5}, {0, 5}, {10, 5}, {8, 1}, {8, 12}, {10, 8}. Only 8 and 5 have two enemies.
    measures = measured(LINE, ("a", "b"), k=2).summary["sanchez2007"]
    assert measures["D2"] == pytest.approx((4 + 5 + 5 + 7 + 4 + 2) / 6)
    assert measures["D3"] == {"a": 1, "b": 1}
    assert measures["D3_star"] == pytest.approx(100 * 2 / 6)


def plain_reference(problem, k, squared):
    X, y = ranked_and_filled(problem)
    power = 2 if squared else 1
    distances = np.sqrt((gaps(X, problem.nominal) ** 2).sum(axis=2))
    np.fill_diagonal(distances, np.inf)
    near = np.argsort(distances.round(9), axis=1, kind="stable")[:, :k]
    same = y[:, None] == y
    numbers = X[:, ~problem.nominal]
    indicators = [(column[:, None] == np.unique(column)) / 2**0.5 for column in X.T[problem.nominal]]
    points = np.hstack([numbers, *indicators])
    means = np.array([points[y == label].mean(axis=0) for label in y])
    overlap = 0.0
    for a, b in combinations([numbers[y == label] for label in set(y)], 2):
        shared = np.minimum(a.max(0), b.max(0)) - np.maximum(a.min(0), b.min(0))
        whole = np.ptp(np.vstack([a, b]), axis=0)
        overlap += np.prod(shared.clip(0)[whole > 0] / whole[whole > 0])
    sides = np.ptp(numbers[near], axis=1)
    lost = (y[near] != y[:, None]).sum(axis=1) > k / 2
    return {
        "F1": np.sum(np.linalg.norm(means - points.mean(axis=0), axis=1) ** power)
        / np.sum(np.linalg.norm(points - means, axis=1) ** power),
        "F2": overlap,
        "N2": np.sum(np.where(same, distances, np.inf).min(axis=1) ** power)
        / np.sum(np.where(same, np.inf, distances).min(axis=1) ** power),
        "D2": np.mean([np.prod(row[row > 0]) if row.any() else 0 for row in sides]),
        "D3": {str(label): lost[y == label].sum() for label in set(y)},
        "D3_star": 100 * lost.mean(),
    }


@pytest.mark.parametrize(("k", "squared"), [(5, True), (4, False), (20, True)])
@pytest.mark.parametrize("problem", [blobs(), blobs(apart=6), blobs(classes=30), messy(), messy(400, seed=1)])
def test_equal_to_a_plain_reference(problem, k, squared):
    measures = measured(problem, k=k, squared=squared, lorena=False).summary["sanchez2007"]
    expected = plain_reference(problem, k, squared)
    assert measures.pop("D3") == expected.pop("D3")
    assert measures == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("scaling", "scaler"), [("minmax", MinMaxScaler), ("zscore", StandardScaler)])
def test_scaling_is_scikit_learns(scaling, scaler):
    base = blobs()
    stretched = problem_of(base.X * [1, 100, 0.01, 5], base.y)
    ours = measured(stretched, scaling=scaling).summary["sanchez2007"]
    theirs = measured(problem_of(scaler().fit_transform(stretched.X), base.y)).summary["sanchez2007"]
    assert ours.pop("D3") == theirs.pop("D3")
    assert ours == pytest.approx(theirs)


def test_accuracy_is_scikit_learns_leave_one_out():
    problem = blobs(rows=60, classes=2, apart=0.7)
    accuracy = measured(problem).summary["accuracy"]
    assert accuracy["best_k"]["overall"] == max(accuracy["by_k"].values()) > accuracy["nn"]["overall"]
    for rule in (accuracy["nn"], accuracy["best_k"]):
        model = KNeighborsClassifier(rule["k"], algorithm="kd_tree")
        right = cross_val_predict(model, problem.X, problem.y, cv=LeaveOneOut()) == problem.y
        assert rule["overall"] == pytest.approx(right.mean())
        assert rule["by_class"] == pytest.approx({str(c): right[problem.y == c].mean() for c in (0, 1)})


def test_a_tied_vote_goes_to_the_class_with_the_nearest_neighbour():
    assert running_votes(np.array([[2, 0, 0, 2, 1, 1, 1]])).tolist() == [[2, 2, 0, 2, 2, 2, 1]]


def test_equation_1_of_a_nominal_feature_is_that_of_its_indicator():
    X, y = [0, 0, 1, 1, 1, 0, 1, 1], [0, 0, 0, 0, 1, 1, 1, 1]
    expected = (0.5 - 0.75) ** 2 / (0.25 + 0.1875)
    assert measured(problem_of(X, y, nominal=[0])).summary["f1_by_feature"]["f0"] == pytest.approx(expected)


def test_volumes_that_fit_no_float_keep_their_logarithm():
    base = blobs(rows=40, features=3000, classes=2, apart=0.0)
    summary = measured(problem_of(base.X * 100, base.y), lorena=False).summary
    assert summary["log10"]["F2"] < -400
    assert summary["log10"]["D2"] > 6000
    for key in ("F2", "D2"):
        assert summary["sanchez2007"][key] is None
        assert "log10" in summary["reasons"][f"sanchez2007.{key}"]


@needs_shared
@pytest.mark.parametrize(
    ("file", "exact", "with_ties"),
    [
        ("wbc_683", {"F1": 1.340, "F2": 0.217, "N2": 0.212}, {"D2": 2.2e4, "D3_star": 2.6}),
        ("german_numeric", {"F1": 0.0257, "F2": 0.664, "N2": 0.794}, {"D2": 3.4e5, "D3_star": 31.0}),
        ("phoneme", {"F1": 0.0821, "F2": 0.271, "N2": 0.0668}, {"D2": 0.0022, "D3_star": 10.9}),
    ],
)
def test_the_papers_sets_match_an_independent_implementation(file, exact, with_ties):
    table = read_dataset((SHARED / "datasets/papers" / f"{file}.csv").read_bytes(), ReadOptions(split="rows"))
    measures = measured(table.problem, lorena=False).summary["sanchez2007"]
    assert {key: measures[key] for key in exact} == pytest.approx(exact, rel=0.003)
    assert {key: measures[key] for key in with_ties} == pytest.approx(with_ties, rel=0.05)
