from typing import get_args

import numpy as np
import pytest
from sklearn import metrics as sk

from beatknn.errors import InputError, UndefinedMetricError
from beatknn.metrics import METRICS, MetricName, TestRows, get_metric
from beatknn.problem import Problem


def of_last_class(rows):
    return rows.confidences[:, 1] if rows.confidences.shape[1] == 2 else rows.confidences


def average_precision(rows, w):
    if rows.positive is None:
        return sk.average_precision_score(rows.labels, rows.confidences, sample_weight=w)
    return sk.average_precision_score(rows.labels == rows.positive, rows.confidences[:, rows.positive], sample_weight=w)


SCIKIT_LEARN = {
    "accuracy": lambda r, w: sk.accuracy_score(r.truth, r.predicted, sample_weight=w),
    "balanced_accuracy": lambda r, w: sk.balanced_accuracy_score(r.truth, r.predicted, sample_weight=w),
    "macro_f1": lambda r, w: sk.f1_score(r.truth, r.predicted, average="macro", sample_weight=w),
    "auc": lambda r, w: sk.roc_auc_score(r.truth, of_last_class(r), multi_class="ovr", sample_weight=w),
    "weighted_auc": lambda r, w: sk.roc_auc_score(
        r.truth, of_last_class(r), multi_class="ovr", average="weighted", sample_weight=w
    ),
    "average_precision": average_precision,
    "log_loss": lambda r, w: sk.log_loss(r.truth, r.confidences, sample_weight=w),
    "brier": lambda r, w: sk.brier_score_loss(r.truth, of_last_class(r), sample_weight=w),
    "rmse": lambda r, w: sk.root_mean_squared_error(r.truth, r.predicted, sample_weight=w),
    "mae": lambda r, w: sk.mean_absolute_error(r.truth, r.predicted, sample_weight=w),
}


def votes(n_classes, positive):
    """Confidences in quarters, so that there are ties, zeros and ones."""
    random = np.random.default_rng(n_classes)
    labels = random.integers(n_classes, size=60)
    confidences = random.multinomial(4, 0.3 * np.eye(n_classes)[labels] + 0.7 / n_classes) / 4
    return TestRows(labels.astype(float), confidences.argmax(axis=1).astype(float), confidences, positive)


def test_every_name_has_its_record():
    assert set(METRICS) == set(get_args(MetricName)) == set(SCIKIT_LEARN)


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(("n_classes", "positive"), [(2, 0), (2, 1), (4, None), (4, 2)])
def test_scores_and_influences_are_scikit_learns(name, n_classes, positive):
    rows = votes(n_classes, positive)
    score, influences = METRICS[name].scorer(rows)
    assert score == pytest.approx(SCIKIT_LEARN[name](rows, None), rel=1e-12)
    assert influences.sum() == pytest.approx(0, abs=1e-10)
    if name == "balanced_accuracy":
        return  # its influences are centred on the score on purpose
    for row in (0, 7, 31):
        weights = np.ones(60)
        weights[row] += 1e-6
        assert influences[row] == pytest.approx(60 * (SCIKIT_LEARN[name](rows, weights) - score) / 1e-6, abs=1e-4)


def test_an_undefined_score_says_why():
    with pytest.raises(UndefinedMetricError, match="No confidences"):
        METRICS["brier"].score(TestRows(np.zeros(3), np.zeros(3)))
    one_class = TestRows(np.zeros(3), np.zeros(3), np.full((3, 2), 0.5), positive=1)
    with pytest.raises(UndefinedMetricError, match="one class"):
        METRICS["auc"].score(one_class)
    with pytest.raises(UndefinedMetricError, match="positive class"):
        METRICS["average_precision"].score(one_class)


def test_the_positive_class_is_the_rarer_of_two_and_survives_taking_rows():
    problem = Problem(np.zeros((5, 1)), np.zeros(1, bool), np.array([0.0, 0, 1, 1, 1]), 2)
    assert problem.positive_class == problem.take(np.arange(3)).positive_class == 0
    assert Problem(problem.X, problem.nominal, problem.y, 2, positive=1).positive_class == 1
    assert Problem(problem.X, problem.nominal, np.arange(5.0) % 3, 3).positive_class is None


def test_a_metric_of_the_other_task_is_refused():
    with pytest.raises(InputError, match="For regression, `metric` is rmse or mae"):
        get_metric("auc", "regression")
