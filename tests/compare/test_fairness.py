from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from beatknn.compare.fairness import check_metric, choose_metric, imbalance_note, with_knn_rule
from beatknn.compare.paired import check_margin, compare
from beatknn.compare.scores import evaluate
from beatknn.errors import InputError
from beatknn.metrics import METRICS
from beatknn.problem import Folds, Predictions
from tests.compare.builders import problem_of
from tests.compare.test_cautions import cut, logistic


def test_the_default_metric_is_balanced_from_80_percent():
    skewed, even = logistic(100, 0.2)[0], logistic(100, 0.21)[0]
    assert choose_metric(None, skewed).name == "balanced_accuracy"
    assert choose_metric(None, even).name == choose_metric(None, skewed, suit_classes=False).name == "accuracy"
    assert choose_metric("accuracy", skewed).name == "accuracy"
    assert "majority class, 'no', scores 80.0%" in imbalance_note(skewed, METRICS["accuracy"], ["no", "yes"])
    assert imbalance_note(skewed, METRICS["auc"], "ab") is imbalance_note(even, METRICS["accuracy"], "ab") is None


def test_knns_rule_divides_by_the_training_folds_shares_and_reads_no_test_label():
    problem, folds, probability = logistic(300)
    ruled = with_knn_rule(problem, folds, cut(probability, 0.5), METRICS["balanced_accuracy"]).values[0]
    shares = np.array([problem.y[folds.train_mask(0, fold)].mean() for fold in folds.fold_of[0]])
    np.testing.assert_array_equal(ruled, probability > shares)
    tested = folds.test_mask(0, 3)
    other = replace(problem, y=np.where(tested, 1.0, problem.y))
    again = with_knn_rule(other, folds, cut(probability, 0.5), METRICS["balanced_accuracy"]).values[0]
    np.testing.assert_array_equal(again[tested], ruled[tested])


@pytest.mark.parametrize(("confidences", "words"), [(True, "largely reflects"), (False, "may only reflect")])
def test_no_method_is_worse_only_because_knn_weighs_the_rare_classes(confidences, words):
    problem, folds, probability = logistic(1000)
    pair = cut(probability, 0.5, confidences), cut(probability, 0.08)
    found = compare(problem, folds, *pair, "balanced_accuracy")
    assert (found.verdict, found.not_worse) == ("inconclusive", False)
    assert f"{words} the 0.5 threshold" in found.doubt
    half = stats.t.ppf(0.975, found.degrees_of_freedom) * found.standard_error
    assert found.p_value > 0.05 and found.interval == pytest.approx((found.difference - half, found.difference + half))
    for options in ({"test": "paired_rows"}, {"against_knn": False}):
        warned = compare(problem, folds, *pair, "balanced_accuracy", **options)
        assert (warned.verdict, warned.doubt) == ("worse", found.doubt)


@pytest.mark.parametrize("confidences", [True, False])
def test_a_method_with_no_skill_is_still_worse(confidences):
    problem, folds, probability = logistic(1000)
    for useless in (probability[::-1], np.full(1000, 0.08)):
        found = compare(problem, folds, cut(useless, 0.5, confidences), cut(probability, 0.08), "balanced_accuracy")
        assert (found.verdict, found.doubt) == ("worse", None)


def shifted(purity):
    """Ten folds that lean to one class or the other, and what a learner makes of noise: its training shares."""
    rows = np.arange(2000)
    problem = problem_of((rows // 200 + (rows % 200 >= 200 * purity)) % 2)
    folds = Folds(rows[None] // 200)
    shares = np.array([problem.y[folds.train_mask(0, fold)].mean() for fold in range(10)])[folds.fold_of[0]]
    return problem, folds, shares + np.random.default_rng(0).normal(0, 0.01, 2000)


@pytest.mark.parametrize("metric", ["auc", "average_precision", "accuracy", "log_loss", "brier"])
@pytest.mark.parametrize("purity", [0.75, 1.0])
def test_no_verdict_rests_on_the_shift_between_folds(metric, purity):
    problem, folds, learned = shifted(purity)
    constant, learner = cut(np.full(2000, 0.5), 0.5), cut(learned, 0.5)
    assert compare(problem, folds, constant, learner, metric, test="paired_rows").verdict == "better"
    for pair in ((constant, learner), (learner, constant)):
        found = compare(problem, folds, *pair, metric)
        assert found.verdict == "inconclusive" and "reflects the folds" in found.doubt


@pytest.mark.parametrize("metric", ["auc", "average_precision", "accuracy", "log_loss"])
def test_skill_still_wins_on_shifted_folds(metric):
    problem, folds, learned = shifted(0.75)
    skilled = expit(2 * problem.y - 1 + np.random.default_rng(1).normal(size=2000))
    found = compare(problem, folds, cut(skilled, 0.5), cut(learned, 0.5), metric)
    assert (found.verdict, found.doubt) == ("better", None)


def test_a_ranking_is_refused_where_the_folds_allow_no_fair_figure():
    with pytest.raises(InputError, match="AUC has no fair value"):
        check_metric(*shifted(1.0)[:2], METRICS["auc"])
    check_metric(*shifted(1.0)[:2], METRICS["balanced_accuracy"])
    check_metric(*shifted(0.75)[:2], METRICS["auc"])
    problem, folds, learned = shifted(1.0)
    details = evaluate(problem, folds, cut(learned, 0.5), "accuracy").details
    assert details["auc"] is None and "differ too much" in details["reasons"]["auc"]


def test_a_flag_names_its_own_reason():
    problem, folds, probability = logistic(1000, 0.4)
    knn = cut(probability, 0.5)

    def flag(method, metric="accuracy"):
        return " ".join(compare(problem, folds, method, knn, metric).flags)

    assert "may hold the targets themselves" in flag(Predictions(problem.y[None]))
    assert "labels are not swapped" in flag(Predictions(1 - knn.values))
    assert "rank the rows backwards" in flag(replace(knn, confidences=1 - knn.confidences), "auc")
    rare = logistic(1000)
    assert not compare(*rare[:2], Predictions(np.ones((1, 1000))), cut(rare[2], 0.5), "accuracy").flags


def test_a_margin_that_any_method_would_pass_is_refused():
    classes, numbers = logistic(100, 0.5)[0], problem_of([-3, 3] * 5, 0)
    for problem, name, limit in ((classes, "accuracy", 1), (classes, "log_loss", np.log(2)), (numbers, "rmse", 3)):
        check_margin(problem, METRICS[name], 0.99 * limit)
        with pytest.raises(InputError, match="`margin`"):
            check_margin(problem, METRICS[name], 1.01 * limit)
