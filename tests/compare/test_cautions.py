import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from beatknn.compare.paired import compare, explain
from beatknn.compare.scores import MOST_POINTS, curves_of
from beatknn.metrics import METRICS
from beatknn.problem import Predictions
from tests.compare.builders import dealt_folds, noisy, problem_of


def logistic(rows, rare_share=0.08):
    """A problem, its folds, and the true probability of the rare class."""
    y = np.arange(rows) < rare_share * rows
    signal = 1.5 * y + np.random.default_rng(0).normal(size=rows)
    return problem_of(y), dealt_folds(rows), expit(1.5 * signal - 1.125 + np.log(rare_share / (1 - rare_share)))


def cut(probability, threshold, confidences=True):
    return Predictions(
        (probability > threshold)[None] * 1.0, np.c_[1 - probability, probability][None] if confidences else None
    )


def explained(problem, folds, method, other, metric):
    found = compare(problem, folds, method, other, metric, test="paired_rows")
    return found, explain(problem, folds, [("A", method), ("B", other)], METRICS[metric], found, test="paired_rows")


def test_accuracy_is_not_questioned_when_both_beat_the_majority_class():
    problem, folds, _ = logistic(1000)
    rng = np.random.default_rng(1)
    assert explained(problem, folds, *(noisy(problem, folds, 0.01, rng) for _ in "AB"), "accuracy")[1].warnings == []


def test_an_inconclusive_verdict_says_how_many_rows_would_settle_it():
    problem, folds, rng = problem_of(np.arange(200) % 2), dealt_folds(200), np.random.default_rng(2)
    found, said = explained(
        problem, folds, noisy(problem, folds, 0.15, rng), noisy(problem, folds, 0.2, rng), "accuracy"
    )
    assert found.verdict == "inconclusive"
    assert f"a true difference of {100 * found.detectable:.1f} points" in said.advice
    rows = int(said.advice.split("about ")[1].split()[0].replace(",", ""))
    assert rows == pytest.approx(200 * (found.detectable / found.difference) ** 2, rel=0.1)


def test_curves_are_scikit_learns_and_stay_small():
    problem, folds, probability = logistic(300)
    found = curves_of(problem, folds, cut(probability, 0.5), 1)
    np.testing.assert_allclose(found.roc, sk.roc_curve(problem.y, probability, drop_intermediate=False)[:2])
    recall, precision = found.precision_recall
    assert np.diff(recall) @ precision[1:] == pytest.approx(sk.average_precision_score(problem.y, probability))
    np.testing.assert_allclose(
        found.calibration[::-1], calibration_curve(problem.y, probability, n_bins=10, strategy="quantile")
    )
    problem, folds, probability = logistic(20_000)
    roc = curves_of(problem, folds, cut(probability, 0.5), 1).roc
    assert len(roc.x) <= MOST_POINTS + 1
    assert sk.auc(*roc) == pytest.approx(sk.roc_auc_score(problem.y, probability), abs=1e-3)
