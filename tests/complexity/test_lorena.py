import warnings
from itertools import combinations
from math import log

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.svm import SVC

from beatknn.complexity.lorena_features import margins
from tests.complexity.cases import blobs, gaps, measured, messy, problem_of, ranked_and_filled


def lorena(X, y, **options):
    return measured(problem_of(X, y, **options)).summary["lorena2019"]


# Class a at 0, 1, 2, 12 and class b at 9, 16, 20. The range is 20, so the network links gaps under 3.
# Nearest friend:  1, 1, 1, 10 | 7, 4, 4.   Nearest enemy: 9, 8, 7, 3 | 3, 4, 8.
# With 16 moved to 15.5 there is no tie between a friend and an enemy.
LINE = ([0, 1, 2, 12, 9, 15.5, 20], [0, 0, 0, 0, 1, 1, 1])
MEAN_A, MEAN_B = 15 / 4, 44.5 / 3
SCATTER_A, SCATTER_B = 149 - 4 * MEAN_A**2, 721.25 - 3 * MEAN_B**2
WORKED_OUT = {
    "F1": 1 / (1 + (4 * (MEAN_A - 8.5) ** 2 + 3 * (MEAN_B - 8.5) ** 2) / (SCATTER_A + SCATTER_B)),
    "F1v": 1 / (1 + (MEAN_A - MEAN_B) ** 2 / (4 / 7 * SCATTER_A / 3 + 3 / 7 * SCATTER_B / 2)),
    "F2": (12 - 9) / 20,
    "F3": 2 / 7,  # 9 and 12 are in the shared range.
    "F4": 2 / 7,  # There is no second feature to part them.
    "N1": 4 / 7,  # The tree's edges 2-9, 9-12 and 12-15.5 join the classes.
    "N2": 28.5 / (28.5 + 41.5),  # 1+1+1+10+6.5+4.5+4.5 and 9+8+7+3+3+3.5+8.
    "N3": 3 / 7,  # 9, 12 and 15.5.
    # 9 and 12 meet at radius 1.5. The spheres at 0, 1, 2 all end at 7.5, and those at 15.5 and 20 at 13.5.
    "T1": 4 / 7,
    "LSC": 1 - (3 + 3 + 3 + 1 + 1 + 1 + 2) / 49,
    "Density": 1 - 3 / 21,  # The triangle 0, 1, 2.
    "ClsCoef": 1 - 3 / 7,
    "Hubs": 1 - 3 / 7,
    "T2": 1 / 7,
    "C1": -(4 / 7 * log(4 / 7) + 3 / 7 * log(3 / 7)) / log(2),
    "C2": 1 - 1 / (0.5 * (4 / 3 + 3 / 4)),
}


@pytest.mark.parametrize("key", WORKED_OUT)
def test_a_measure_worked_out_on_seven_points(key):
    assert lorena(*LINE)[key] == pytest.approx(WORKED_OUT[key])


def test_a_second_feature_decides_what_the_first_leaves():
    X = [[0, 0], [1, 9], [5, 1], [6, 4], [4, 5], [5, 8], [9, 0], [8, 9]]
    measures = lorena(X, [0, 0, 0, 0, 1, 1, 1, 1])
    assert (measures["F3"], measures["F4"]) == (4 / 8, 0)


def test_principal_components():
    # Variances 100, 4 and 4 (a copy) merge to 100 and 8: the first holds 93%, so two are needed.
    measures = lorena([[10, 2, 2], [10, -2, -2], [-10, 2, 2], [-10, -2, -2]], [0, 0, 1, 1])
    assert (measures["T2"], measures["T3"], measures["T4"]) == (3 / 4, 2 / 4, 2 / 3)


def test_the_linear_measures_with_one_stray_row_a_side():
    # By symmetry b = 0, and w = 1 minimises w²/2 + 18·max(0, 1 − w) + 2(1 + w). Each stray is 1 off.
    measures = lorena([-1] * 9 + [1] + [1] * 9 + [-1], [0] * 10 + [1] * 10)
    assert measures["L1"] == pytest.approx(0.1 / 1.1, abs=1e-6)
    assert measures["L2"] == pytest.approx(2 / 20)


def test_interpolated_points_err_as_often_as_the_formula_says():
    # A tenth of each class lies at the other's pole. A drawn point is on the wrong side if both its ends
    # are strays (1%), or half the time if one is (18% / 2).
    X, y = np.repeat([-1, 1, 1, -1], [1800, 200, 1800, 200]), np.repeat([0, 1], 2000)
    assert lorena(X, y)["L3"] == pytest.approx(0.01 + 0.09, abs=0.015)
    # Class 0 is half at 0 and half at 4, class 1 at 2. Half of class 0's pairs span the gap, and half of
    # those points fall within 1 of class 1.
    X = np.repeat([0, 4, 2], [1000, 1000, 2000])
    assert lorena(X, y)["N4"] == pytest.approx(1 / 2 * 1 / 2 * 1 / 2, abs=0.015)


def test_convex_classes_that_are_apart_have_no_nonlinearity():
    measures = lorena([0, 1, 2, 10, 11, 12], [0, 0, 0, 1, 1, 1])
    assert [measures[key] for key in ("L1", "L2", "L3", "N4", "F2", "F3", "F4")] == [0] * 7


def test_no_line_does_better_than_chance_on_exclusive_or():
    assert lorena([[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1])["L2"] == 0.5


def test_equal_components_are_all_hubs():
    # Two paths of three: scores 1, 1, 1 under A², whose top eigenspace holds the vector of ones.
    assert lorena([0, 2, 4, 16, 18, 20], [0, 0, 0, 1, 1, 1])["Hubs"] == pytest.approx(0, abs=1e-9)


def test_a_feature_that_copies_the_class_separates_perfectly():
    base = blobs(classes=2, apart=0)
    measures = lorena(np.column_stack([base.X, base.y]), base.y)
    assert [measures[key] for key in ("F1", "F1v", "F2", "F3", "F4", "L2")] == [0] * 6


@pytest.mark.parametrize(("rows", "features", "apart"), [(300, 5, 0.5), (120, 2, 0.1), (80, 3, 9), (30, 28, 0.2)])
def test_the_svm_is_libsvms(rows, features, apart):
    problem = blobs(rows, features, classes=3, apart=apart)
    signs = np.where(problem.y == 0, 1.0, -1.0)
    expected = SVC(kernel="linear", tol=1e-5).fit(problem.X, signs).decision_function(problem.X) * signs
    assert margins(problem.X, signs) == pytest.approx(expected, abs=2e-3)


def plain_tree(distances):
    """Prim's algorithm from row 0; ties go to the lower row, then to the parent that joined first."""
    joined, edges = [0], []
    while len(joined) < len(distances):
        outside = np.setdiff1d(np.arange(len(distances)), joined)
        new, parent = divmod(distances[np.ix_(outside, joined)].argmin(), len(joined))
        edges.append((outside[new], joined[parent]))
        joined.append(outside[new])
    return edges


def plain_geometry(problem):
    X, y = ranked_and_filled(problem)
    n, spans = len(y), np.where(problem.nominal, np.ptp(X, axis=0) > 0, np.ptp(X, axis=0))
    distances = (gaps(X, problem.nominal)[..., spans > 0] / spans[spans > 0]).mean(axis=2).round(12)
    same, others = y[:, None] == y, np.where(np.eye(n, dtype=bool), np.inf, distances)
    friend, to_enemies = np.where(same, others, np.inf).min(axis=1), np.where(same, np.inf, others)
    enemy, enemy_distance = to_enemies.argmin(axis=1), to_enemies.min(axis=1)

    def radius(i):
        return enemy_distance[i] / 2 if enemy[enemy[i]] == i else enemy_distance[i] - radius(enemy[i])

    radii, spheres = [radius(i) for i in range(n)], []
    for i in sorted(range(n), key=lambda i: -radii[i]):
        if not any(same[i, j] and distances[i, j] + radii[i] <= radii[j] + 1e-10 for j in spheres):
            spheres.append(i)
    links = (same & (others < 0.15)).astype(float)
    degrees = links.sum(axis=1)
    values, vectors = np.linalg.eigh(links @ links)
    top = vectors[:, values > values[-1] - 1e-8]
    hubs = top @ top.sum(axis=0)
    return {
        "N1": len({row for edge in plain_tree(distances) if not same[edge] for row in edge}) / n,
        "N2": friend.sum() / (friend.sum() + enemy_distance.sum()),
        "N3": np.mean(y[others.argmin(axis=1)] != y),
        "T1": len(spheres) / n,
        "LSC": 1 - np.sum(distances < enemy_distance[:, None]) / n**2,
        "Density": 1 - links.sum() / (n * (n - 1)),
        "ClsCoef": 1 - np.mean(np.diag(links @ links @ links) / np.maximum(degrees * (degrees - 1), 1)),
        "Hubs": 1 - hubs.mean() / hubs.max(),
    }


@pytest.mark.parametrize("problem", [blobs(), blobs(200, 9, 2), blobs(150, 1, 4, 3), messy(), messy(300, seed=2)])
def test_measures_over_pairs_of_rows_equal_a_plain_reference(problem, monkeypatch):
    monkeypatch.setattr("beatknn.complexity.lorena_neighbourhood._TILE", 50)
    monkeypatch.setattr("beatknn.complexity.lorena_neighbourhood._KEY_CELLS", 3000)
    measures, expected = measured(problem).summary["lorena2019"], plain_geometry(problem)
    assert {key: measures[key] for key in expected} == pytest.approx(expected, abs=1e-8)


def test_the_spanning_tree_is_scipys():
    problem = blobs(300)
    tree = minimum_spanning_tree((gaps(problem.X, problem.nominal) / np.ptp(problem.X, axis=0)).sum(axis=2))
    ends = np.array(tree.nonzero())
    crossing = ends[:, problem.y[ends[0]] != problem.y[ends[1]]]
    assert measured(problem).summary["lorena2019"]["N1"] == len(np.unique(crossing)) / 300


def test_wide_data_gives_what_the_full_matrices_give():
    problem = blobs(rows=16, features=40, classes=2, apart=0.3)
    Z = (problem.X - problem.X.mean(axis=0)) / problem.X.std(axis=0)
    a, b = Z[problem.y == 0], Z[problem.y == 1]
    apart = a.mean(axis=0) - b.mean(axis=0)
    expected = 1 / (1 + apart @ np.linalg.pinv((np.cov(a.T) + np.cov(b.T)) / 2, rtol=1e-10) @ apart)
    assert measured(problem).summary["lorena2019"]["F1v"] == pytest.approx(expected)


def test_a_nominal_feature_is_its_indicator_columns():
    problem = messy()
    X, y = ranked_and_filled(problem)
    spelled_out = lorena(np.hstack([X[:, ~problem.nominal], X[:, [3]] == np.unique(X[:, 3])]), y)
    measures = measured(problem).summary["lorena2019"]
    for key in ("F1", "F1v", "F2", "F3", "L1", "L2", "T2", "T3", "T4"):
        assert measures[key] == pytest.approx(spelled_out[key], abs=1e-5), key


def test_many_classes_are_the_mean_over_their_pairs():
    problem = blobs(classes=4)
    pairs = [problem.take(np.isin(problem.y, pair)) for pair in combinations(range(4), 2)]
    each = [measured(pair).summary["lorena2019"] for pair in pairs]
    measures = measured(problem).summary["lorena2019"]
    for key in ("F1v", "F2", "F3", "F4", "L1", "L2"):
        assert measures[key] == pytest.approx(np.mean([pair[key] for pair in each]), abs=1e-6), key


@pytest.mark.parametrize(("features", "apart", "seed"), [(4, 1.0, 0), (12, 0.4, 1), (25, 0.2, 2)])
def test_pymfe_agrees_where_it_uses_the_same_formula(features, apart, seed):
    from pymfe.complexity import MFEComplexity as theirs

    problem = blobs(240, features, apart=apart, seed=seed)
    X, y = problem.X, problem.labels
    with warnings.catch_warnings(action="ignore"):
        expected = {
            key: np.mean(getattr(theirs, f"ft_{key.lower()}")(X, y)) for key in ("F2", "F3", "F4", "N1", "N3", "LSC")
        }
        expected |= {"F1": theirs.ft_f1(X, y).min(), "C1": theirs.ft_c1(y), "C2": theirs.ft_c2(y)}
        expected |= {"T2": theirs.ft_t2(X), "T3": theirs.ft_t3(X), "T4": theirs.ft_t4(X)}
    measures = measured(problem).summary["lorena2019"]
    assert {key: measures[key] for key in expected} == pytest.approx(expected, abs=1e-9)
