import json

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from beatknn.compare.scores import MAX_CONFUSION_CLASSES, evaluate, pooled_score
from beatknn.errors import InputError
from beatknn.problem import Predictions
from tests.compare.builders import dealt_folds, noisy, one_split, predictions_of, problem_of

OF_CONFIDENCES = {"log_loss", "auc", "weighted_auc", "average_precision", "brier"}


@pytest.mark.parametrize("n_classes", [2, 5])
def test_classification_figures_match_scikit_learn(n_classes):
    rng = np.random.default_rng(0)
    y = rng.choice(n_classes, 203, p=rng.dirichlet(np.full(n_classes, 5)))
    problem, folds = problem_of(y), dealt_folds(203, repeats=3, rng=rng)
    votes = rng.integers(1, 4, (3, 203, n_classes)) + 2 * np.eye(n_classes)[y]
    confidences, values = votes / votes.sum(axis=2, keepdims=True), votes.argmax(axis=2)
    labels = list("abcde"[:n_classes])

    found = evaluate(problem, folds, Predictions(values.astype(float), confidences), "accuracy", labels)

    def mean(metric, answers, **options):
        return pytest.approx(np.mean([metric(y, one, **options) for one in answers], axis=0))

    details = found.details
    assert found.score == details["accuracy"] == mean(metrics.accuracy_score, values)
    assert details["balanced_accuracy"] == mean(metrics.balanced_accuracy_score, values)
    assert details["macro_f1"] == mean(metrics.f1_score, values, average="macro")
    assert details["log_loss"] == mean(metrics.log_loss, confidences)
    scores = confidences[..., 1] if n_classes == 2 else confidences
    assert details["auc"] == mean(metrics.roc_auc_score, scores, multi_class="ovr")
    assert [one["accuracy"] for one in details["per_class"]] == mean(metrics.recall_score, values, average=None)
    assert [one["rows"] for one in details["per_class"]] == np.bincount(y).tolist()
    assert details["confusion"]["counts"] == sum(metrics.confusion_matrix(y, one) for one in values).tolist()
    assert details["confusion"]["labels"] == labels
    assert details["reasons"] == {}
    test = folds.test_mask(2, 3)
    assert found.fold_scores[23] == pytest.approx(metrics.accuracy_score(y[test], values[2, test]))


def test_confidences_given_as_percentages_are_scaled():
    problem, folds = problem_of([0, 1, 0, 1]), dealt_folds(4, 2)
    percent = np.array([[[80.0, 20], [20, 80], [80, 20], [20, 80]]])
    details = evaluate(problem, folds, Predictions(problem.y[None], percent), "accuracy").details
    assert details["log_loss"] == pytest.approx(-np.log(0.8))


@pytest.mark.parametrize("scale", [1.0, 1e200, 1e-200])
def test_regression_figures_match_scikit_learn_at_any_scale(scale):
    rng = np.random.default_rng(1)
    y, folds = rng.normal(size=97), dealt_folds(97)
    guess = y + rng.normal(size=97)
    found = evaluate(problem_of(y * scale, 0), folds, predictions_of(guess * scale, folds), "rmse")
    assert found.score / scale == pytest.approx(metrics.root_mean_squared_error(y, guess))
    assert found.details["mae"] / scale == pytest.approx(metrics.mean_absolute_error(y, guess))
    assert found.details["r2"] == pytest.approx(metrics.r2_score(y, guess))
    assert 0.7 * found.score < found.interval[0] < found.score < found.interval[1] < 1.3 * found.score


def test_interval_is_nadeau_and_bengio_s():
    rng = np.random.default_rng(2)
    problem, folds = problem_of(np.arange(300) % 3), dealt_folds(300, 5, 2, rng)
    found = evaluate(problem, folds, noisy(problem, folds, 0.3, rng), "accuracy", test="corrected_t")
    error = np.sqrt((1 / 10 + 1 / 4) * np.var(found.fold_scores, ddof=1))
    assert found.interval == pytest.approx(stats.t.interval(0.95, 4, found.score, error))


def test_a_perfect_score_is_not_certain():
    problem, folds = problem_of(np.arange(50) % 2), dealt_folds(50)
    found = evaluate(problem, folds, predictions_of(problem.y, folds), "accuracy")
    assert found.interval == pytest.approx(tuple(stats.binomtest(50, 50).proportion_ci()))


@pytest.mark.parametrize(
    ("y", "n_classes", "n_test", "confidences", "undefined"),
    [
        ([0, 1, 0, 1], 2, 4, None, OF_CONFIDENCES),
        ([0, 1, 0, 1], 2, 4, 0.0, OF_CONFIDENCES),
        ([0, 1, 0, 1], 2, 4, np.nan, OF_CONFIDENCES),
        ([0, 0, 1, 1], 2, 2, 0.5, {"auc", "weighted_auc", "per_class"}),
        ([3, 3, 1, 2], 0, 2, None, {"r2"}),
        ([3, 3, 1, 2], 0, 1, None, {"r2", "interval"}),
        ([1e-200, 2e-200, 1, 2], 0, 2, None, {"r2"}),
    ],
)
def test_undefined_figures_are_null_with_a_reason(y, n_classes, n_test, confidences, undefined):
    problem, folds = problem_of([*y, 1], n_classes), one_split(5, n_test)
    given = None if confidences is None else np.full((1, 5, 2), confidences)
    predictions = Predictions(predictions_of(np.ones(5), folds).values, given)
    found = evaluate(problem, folds, predictions, "accuracy" if n_classes else "mae")
    assert set(found.details["reasons"]) == undefined
    assert all(found.details[key] is None for key in undefined - {"per_class", "interval"})
    assert (found.interval is None) == ("interval" in undefined)
    json.dumps(vars(found), allow_nan=False)


def test_a_sure_mistake_has_a_finite_log_loss():
    problem, folds = problem_of([0, 1]), dealt_folds(2, 2)
    predictions = Predictions(np.zeros((1, 2)), np.array([[[1.0, 0], [1, 0]]]))
    assert evaluate(problem, folds, predictions, "accuracy").details["log_loss"] == pytest.approx(18.022, 1e-4)


def test_confusion_matrix_of_many_classes_keeps_the_largest_and_every_count():
    y = np.concatenate([np.arange(3000), np.full(50, 2999)])
    problem, folds = problem_of(y), dealt_folds(len(y))
    confusion = evaluate(problem, folds, predictions_of(y, folds), "accuracy").details["confusion"]
    assert len(confusion["counts"]) == MAX_CONFUSION_CLASSES
    assert confusion["labels"][-2:] == ["2999", "(2971 other classes)"]
    assert np.trace(confusion["counts"]) == len(y)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.7e308])
def test_unusable_predictions_are_refused(bad):
    problem, folds = problem_of([1, 2, 3, 4], 0), dealt_folds(4, 2)
    with pytest.raises(InputError, match="1 of the predictions"):
        pooled_score(problem, folds, predictions_of([1, 2, 3, bad], folds), "rmse")
