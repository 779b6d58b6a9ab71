from dataclasses import replace

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.knn.folds import make_folds
from beatknn.knn.grid import trade_off
from beatknn.knn.grid.settings import Grid, Setting
from beatknn.knn.grid.trade_off import REDUCTIONS, SEARCHES, SpeedTradeOff, trade_off_seconds
from beatknn.knn.grid.tuning import Tuning
from beatknn.metrics import default_metric
from beatknn.problem import Folds, Problem
from beatknn.staged import estimated_seconds, run_here


def mixed(n_classes=3, n=240):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, n)
    X = np.c_[rng.normal(y[:, None], 0.5, (n, 2)).round(1) + np.array([0, 1.7e9]), (y + rng.integers(0, 2, n)) % 3]
    X[::20, 0] = np.nan
    return Problem(X, np.array([False, False, True]), y * 1.0, n_classes)


def variants(problem, folds, fold_settings):
    reduce = list(REDUCTIONS) if problem.n_classes else []
    work = SpeedTradeOff(problem, folds, fold_settings, fold_settings[0], reduce=reduce, search=list(SEARCHES))
    assert 0.2 < estimated_seconds(work) / trade_off_seconds(problem, folds, reduce, list(SEARCHES)) < 5
    return {variant.name: variant for variant in run_here(work, 1)}


@pytest.mark.parametrize("n_classes", [3, 0])
def test_the_full_model_and_the_trees_give_the_nested_predictions(n_classes):
    problem = mixed(n_classes)
    folds = make_folds(problem, folds=3, repeats=2)[0]
    grid = Grid(p=(1, 2), vote=("inverse", "adaptive"), scaling=("zscore", "rank"))
    tuned = run_here(Tuning(problem, folds, metric=default_metric(problem.task).name, grid=grid), 1)
    found = variants(problem, folds, tuned.fold_settings)
    for name in ("full", "kd_tree", "ball_tree"):
        np.testing.assert_allclose(found[name].predictions.values, tuned.predictions.values, atol=1e-7)
    assert [name for name, variant in found.items() if variant.approximate] == ["clusters"]
    for variant in found.values():
        assert np.mean(np.abs(variant.predictions.values - problem.y) < 0.5) > 0.8
        assert (variant.kept_share < 1) == (variant.kept_rows is not None) == (variant.kind == "reduce")
        assert variant.seconds_per_row > 0


def test_no_test_label_and_no_file_order_reaches_a_prediction(monkeypatch):
    problem, settings = mixed(), [Setting(k=7, scaling="zscore", feature_weights="correlation")] * 3
    folds, order = make_folds(problem, folds=3)[0], np.random.default_rng(1).permutation(240)
    test, first = folds.test_mask(0, 0), variants(problem, folds, settings)
    monkeypatch.setattr(trade_off, "SHARD_SECONDS", 0)
    relabelled = variants(replace(problem, y=np.where(test, 0, problem.y)), folds, settings)
    shuffled = variants(problem.take(order), Folds(folds.fold_of[:, order]), settings)
    for name, variant in first.items():
        np.testing.assert_array_equal(relabelled[name].predictions.values[0, test], variant.predictions.values[0, test])
        np.testing.assert_array_equal(shuffled[name].predictions.values, variant.predictions.values[:, order])
    kept = (
        np.nan_to_num(problem.X[first["drop3"].kept_rows]),
        np.nan_to_num(problem.X[order[shuffled["drop3"].kept_rows]]),
    )
    assert sorted(kept[0].tolist()) == sorted(kept[1].tolist())
    assert [first[name].settings.k for name in ("enn", "cnn", "drop3")] == [7, 1, 3]


def test_settings_that_an_index_cannot_serve_are_named():
    problem = mixed()
    found = variants(problem, make_folds(problem, folds=2)[0], [Setting(p=0.5), Setting(distance="mrm")])
    assert found["kd_tree"].predictions is None
    assert "p from 1" in found["kd_tree"].reason
    assert found["clusters"].reason is None
    assert found["clusters"].note.startswith("1 of 2 folds used the built-in search")


@pytest.mark.parametrize(
    ("n_classes", "reduce", "search", "words"),
    [(0, ["enn"], [], "regression"), (3, ["drop9"], [], "drop3"), (3, [], ["enn"], "kd_tree")],
)
def test_refusals(n_classes, reduce, search, words):
    problem = mixed(n_classes)
    with pytest.raises(InputError, match=words):
        trade_off_seconds(problem, make_folds(problem)[0], reduce, search)
