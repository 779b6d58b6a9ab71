"""What must not move a result: row order, names, shards, threads and, above all, test labels."""

from dataclasses import replace

import numpy as np
import pytest

from beatknn.knn.folds import make_folds, row_rank
from beatknn.knn.grid import plan
from beatknn.knn.grid.scalings import Scaling
from beatknn.knn.grid.settings import DISTANCES, FEATURE_WEIGHTS, VOTES, Grid
from beatknn.knn.grid.tuning import Tuning
from beatknn.problem import Problem
from beatknn.staged import run_here
from tests.knn.problems import accuracy, messy, numeric, smooth, tune

CASES = pytest.mark.parametrize(
    ("n_classes", "grouped", "metric"),
    [(3, False, "accuracy"), (3, True, "balanced_accuracy"), (0, False, "rmse"), (0, True, "mae")],
)


def every_space(problem):
    return [
        Grid(
            k=(1, 3, 10),
            vote=[name for name, vote in VOTES.items() if vote.suits(problem.task)],
            scaling=(scaling,),
            feature_weights=(weights,),
            distance=(distance,),
        )
        for distance in DISTANCES
        if problem.n_classes or distance != "mrm"
        for weights, scaling in zip(FEATURE_WEIGHTS, ("minmax", "rank", "zscore"), strict=True)
    ]


def assert_same(one, other, rows=slice(None), classes=None, tolerance=0.0):
    """`other` has the rows `rows` of `one`, and calls class c `classes[c]`."""
    assert (one.settings, one.fold_settings) == (other.settings, other.fold_settings)
    assert (one.best_of_grid, one.ensemble_members) == (other.best_of_grid, other.ensemble_members)
    np.testing.assert_allclose(one.grid_scores, other.grid_scores, rtol=tolerance)
    for ours, theirs in [(one.predictions, other.predictions), (one.ensemble, other.ensemble)]:
        if ours is None:
            continue
        values = ours.values[:, rows] if classes is None else classes[ours.values[:, rows].astype(int)]
        np.testing.assert_allclose(values, theirs.values, rtol=tolerance)
        if ours.confidences is not None:
            confidences = theirs.confidences if classes is None else theirs.confidences[..., classes]
            np.testing.assert_allclose(ours.confidences[:, rows], confidences, atol=tolerance)


@CASES
def test_row_order_changes_nothing(n_classes, grouped, metric):
    problem = messy(n_classes=n_classes, grouped=grouped)
    shuffled = problem.take(np.random.default_rng(1).permutation(70))
    # Rows that are equal in everything may swap places, so rows are matched by rank.
    rows = np.argsort(row_rank(problem, 0))[row_rank(shuffled, 0)]
    np.testing.assert_array_equal(problem.X[rows], shuffled.X)
    assert_same(tune(problem, metric=metric), tune(shuffled, metric=metric), rows)


def test_row_order_changes_nothing_when_equal_rows_lie_in_different_given_folds():
    random = np.random.default_rng(0)
    problem = numeric(random.integers(0, 3, (90, 2)), random.integers(0, 2, 90))
    given, rows, grid = random.integers(0, 3, 90), random.permutation(90), Grid(k=(1, 2, 5))
    one = tune(problem, grid, make_folds(problem, given=given)[0])
    assert_same(one, tune(problem.take(rows), grid, make_folds(problem, given=given[rows])[0]), rows)


@pytest.mark.parametrize("baseline", [True, False])
@pytest.mark.parametrize("grouped", [True, False])
def test_names_of_classes_values_and_groups_change_nothing(baseline, grouped):
    problem, classes = messy(grouped=grouped), np.array([2, 0, 1])
    X = problem.X.copy()
    X[:, 2:] = X[:, 2:].max(axis=0) - X[:, 2:]
    groups = (problem.groups * 5 + 3) % 23 if grouped else None
    renamed = Problem(X, problem.nominal, classes[problem.labels].astype(float), 3, groups)
    grid = None if baseline else every_space(problem)
    assert_same(tune(problem, grid), tune(renamed, grid), classes=classes, tolerance=1e-6)


@pytest.mark.parametrize("n_classes", [3, 0])
def test_shard_size_and_threads_change_nothing(n_classes):
    problem = messy(n_classes=n_classes)
    assert_same(tune(problem, shard_seconds=1e6), tune(problem, shard_seconds=1e-6, threads=3))


@pytest.mark.parametrize("baseline", [True, False])
def test_cutting_searches_by_rows_and_views_changes_only_rounding(monkeypatch, baseline):
    problem = messy()
    grid = None if baseline else Grid(p=(1, 2), vote=("uniform", "adaptive"), scaling=("rank",))
    whole = tune(problem, grid)
    monkeypatch.setattr(plan, "PIECE_SECONDS", 1e-4)
    assert_same(whole, tune(problem, grid), tolerance=1e-10)


@pytest.mark.parametrize(("scaling", "fits"), [("zscore", 1), ("rank", 2)])
def test_the_next_shard_reuses_fitted_folds_unless_they_copy_the_table(monkeypatch, scaling, fits):
    problem, grid = smooth(60, 3, 2, 0), Grid(p=(1, 2), scaling=(scaling,))
    folds = make_folds(problem, folds=3)[0]
    in_one_shard = tune(problem, grid, folds, shard_seconds=1e6)
    fitted, fit = [], Scaling.__call__
    monkeypatch.setattr(Scaling, "__call__", lambda *arguments: fitted.append(1) or fit(*arguments))
    tuning = Tuning(problem, folds, metric="accuracy", grid=grid, shard_seconds=1e-6)
    for index in range(2):
        tuning.run_shard(0, index, None, lambda share: None)
    assert len(fitted) == fits * 4
    assert_same(in_one_shard, run_here(tuning))


def test_a_shard_needs_only_the_inputs_and_the_earlier_outputs():
    problem, done = messy(), {}
    folds = make_folds(problem, folds=3)[0]

    def fresh():
        return Tuning(problem, folds, metric="accuracy", shard_seconds=0.02)

    for stage, costs in enumerate(fresh().stages):
        for index in reversed(range(len(costs))):
            ticks = []
            done[stage, index] = fresh().run_shard(stage, index, lambda *key: done[key], ticks.append)
            assert ticks == sorted(ticks)
            assert stage == 1 or ticks[-1] == pytest.approx(1)
    assert_same(fresh().finish(lambda *key: done[key]), run_here(fresh()))


@CASES
@pytest.mark.parametrize("baseline", [True, False])
def test_a_folds_labels_never_move_its_predictions(n_classes, grouped, metric, baseline):
    problem = messy(n_classes=n_classes, grouped=grouped)
    folds = make_folds(problem, folds=3)[0]
    test, y = folds.test_mask(0, 1), problem.y.copy()
    y[test] = (y[test] + 1) % 2 if n_classes else 1000 - 50 * y[test]
    grid = None if baseline else every_space(problem)
    before, after = (tune(each, grid, folds, metric) for each in (problem, replace(problem, y=y)))
    assert before.fold_settings[1] == after.fold_settings[1]
    for one, other in [(before.predictions, after.predictions), (before.ensemble, after.ensemble)]:
        if one is not None:
            np.testing.assert_array_equal(one.values[0, test], other.values[0, test])
            assert not np.array_equal(one.values[0, ~test], other.values[0, ~test])
            if n_classes:
                np.testing.assert_array_equal(one.confidences[0, test], other.confidences[0, test])


def test_a_group_is_left_out_whole_while_tuning():
    """Each row has three copies. Left in, they would make k = 1 look perfect on random labels."""
    base = smooth(60)
    labels = np.random.default_rng(0).integers(0, 2, 60)
    problem = numeric(np.repeat(base.X, 4, axis=0), np.repeat(labels, 4), groups=np.repeat(np.arange(60), 4))
    assert tune(replace(problem, groups=None), Grid()).settings.k == 1
    result = tune(problem, Grid())
    assert result.settings.k > 20
    assert accuracy(problem, result.predictions) < 0.7
