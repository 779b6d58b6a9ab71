"""What the protocols promise: the order of the columns, and a grid under every metric."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss

from beatknn.errors import InputError
from beatknn.knn.grid.settings import Grid, Setting
from beatknn.knn.order import content_order, with_columns
from beatknn.knn.protocols import NEWEST, PROTOCOLS, protocol_numbered
from beatknn.metrics import METRICS
from beatknn.problem import Problem
from beatknn.staged import run_here
from tests.knn.problems import messy, numeric, smooth, tune


def factorial(nominal):
    """The features alone cannot tell its columns apart."""
    X = np.array(list(itertools.product(range(3), repeat=4)), float)
    y = (X[:, 0] + 2 * X[:, 1] * X[:, 2] + np.random.default_rng(0).integers(0, 2, 81) > 2).astype(float)
    return Problem(X, np.full(4, nominal), y, 2)


def equal_distributions():
    random = np.random.default_rng(0)
    X = np.column_stack([random.permutation(np.arange(60) % 2) for _ in range(7)])
    return numeric(np.c_[X, X[:, 0], 3 * X[:, 1], np.zeros((60, 2))], X[:, 0] ^ X[:, 1])


TABLES = {
    "smooth": smooth(),
    "messy": messy(),
    "regression": messy(n_classes=0),
    "equal distributions": equal_distributions(),
    "factorial": factorial(False),
    "nominal factorial": factorial(True),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_order_of_columns_and_rows_changes_no_fold_choice_or_prediction(name):
    def outcome(rows, columns):
        problem = with_columns(TABLES[name].take(rows), columns)
        folds, metric = NEWEST.make_folds(problem, folds=3)[0], "accuracy" if problem.n_classes else "rmse"
        grid = Grid(k=(1, 4), p=(1.5,), feature_weights=("none", "learned"))
        tuned = run_here(NEWEST.tune_grid(problem, folds, metric=metric, grid=grid), 1)
        baseline = run_here(NEWEST.baseline(problem, folds, metric=metric), 1)
        fitted = NEWEST.fit(problem, Setting(k=2)).predict(problem.X + ~problem.nominal / 2).values
        by_row = np.column_stack(
            [folds.fold_of[0], tuned.predictions.values[0], baseline.predictions.values[0], fitted]
        )
        # Rows that are copies of each other may change places.
        table = np.c_[np.nan_to_num(TABLES[name].X[rows], nan=-99), problem.y, by_row]
        return sorted(table.tolist()), tuned.grid_scores.tolist()

    (n, d), random = TABLES[name].X.shape, np.random.default_rng(1)
    assert outcome(np.arange(n), np.arange(d)) == outcome(random.permutation(n), np.roll(np.arange(d)[::-1], 1))


@pytest.mark.parametrize("name", ["smooth", "messy", "equal distributions"])
def test_the_column_order_needs_no_target_unit_or_name(name):
    problem = TABLES[name]
    respelt = replace(problem, X=np.where(problem.nominal, np.nanmax(problem.X, axis=0) - problem.X, problem.X))
    order = content_order(problem, problem.y).tolist()
    assert content_order(respelt, problem.y[::-1]).tolist() == order
    if name != "equal distributions":
        assert content_order(replace(problem, X=problem.X * [1000, 0.5, 1, 1]), problem.y).tolist() == order


def test_an_unknown_protocol_is_refused():
    assert protocol_numbered(None) is NEWEST
    assert protocol_numbered(1) is PROTOCOLS[1]
    with pytest.raises(InputError, match="Use: 1, 2"):
        protocol_numbered(0)


def test_every_metric_tunes_a_grid_and_says_what_its_scores_are():
    labels = {}
    for name, metric in METRICS.items():
        result = tune(smooth(150, n_classes=2 * (metric.task == "classification")), Grid(k=(1, 7, 95)), metric=name)
        assert result.settings.k == 7
        labels[name] = result.grid_metric
    assert labels == {
        **{name: name for name in METRICS},
        **dict.fromkeys(["auc", "weighted_auc", "average_precision", "log_loss"], "brier"),
        "macro_f1": "accuracy",
    }


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_grids_brier_scores_are_scikit_learns(n_classes):
    problem, ks = messy(90, n_classes), (1, 4, 9)
    result = tune(problem, Grid(k=ks, vote=("inverse",)), metric="auc")
    each = [tune(problem, Grid(k=(k,), vote=("inverse",))).predictions.confidences[0] for k in ks]
    expected = [brier_score_loss(problem.labels, confidences) for confidences in each]
    assert result.grid_scores == pytest.approx(expected)
    assert result.best_of_grid == np.argmin(expected)


def test_cosine_ignores_length_and_puts_a_row_of_zeros_at_a_right_angle():
    model = NEWEST.fit(numeric([[1, 0], [1e200, 1e200], [0, 0], [-2, 0]], [0, 1, 0, 1]), Setting(4, distance="cosine"))
    answer = model.predict(np.array([[1e-200, 0.0]]))
    assert answer.neighbours.tolist() == [[0, 1, 2, 3]]
    assert answer.distances[0] == pytest.approx([0, 1 - 0.5**0.5, 1, 2])
