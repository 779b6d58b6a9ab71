"""Both tests against their formulas written out, and the layouts in which a test can go wrong."""

import numpy as np
import pytest
from scipy import stats

from beatknn.compare.paired import compare, paired_difference
from beatknn.compare.significance import TESTS, effective_degrees
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS
from beatknn.problem import NEVER_TESTED, Folds, Predictions, Problem
from tests.compare.builders import dealt_folds, noisy, one_split, predictions_of, problem_of

ROWS = np.arange(1000)
MOSTLY_ONE = np.where(ROWS < 900, 0, 1 + ROWS % 9)


def test_every_protocol_names_a_test():
    assert {protocol.test for protocol in PROTOCOLS.values()} <= set(TESTS)


@pytest.mark.parametrize(
    ("folds", "factor"),
    [
        (dealt_folds(300), 1 + 10 / 9 / 3 + 0.3),
        (dealt_folds(300, 2, 5, np.random.default_rng(0)), 1 + 2 / 3 + 0.3 + 0.2 * 4 / 5),
        (one_split(300, 100), 1 + 0.5 / 3),
    ],
)
def test_paired_rows_is_the_paired_t_test_with_a_wider_variance(folds, factor):
    rng = np.random.default_rng(0)
    problem = problem_of(rng.normal(size=300), 0)
    method, baseline = noisy(problem, folds, 1, rng), noisy(problem, folds, 1.2, rng)
    gains = (np.abs(baseline.values - problem.y) - np.abs(method.values - problem.y)).mean(axis=0)[folds.tested[0]]
    found = paired_difference(problem, folds, method, baseline, "mae", test="paired_rows")
    assert (found.value, found.standard_error) == pytest.approx((gains.mean(), stats.sem(gains) * factor**0.5))
    assert found.degrees_of_freedom == len(gains) - 1


def test_uneven_units_have_bell_and_mccaffreys_degrees_of_freedom():
    sizes = np.array([30, 8, 5, 2, 1])
    residual_maker = np.eye(46) - 1 / 46
    sums = np.repeat(np.eye(5), sizes, axis=1) @ residual_maker / np.sqrt(1 - sizes / 46)[:, None]
    eigenvalues = np.linalg.eigvalsh(sums @ sums.T)
    assert effective_degrees(sizes / 46) == pytest.approx(eigenvalues.sum() ** 2 / np.sum(eigenvalues**2))


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("layout", ["fold", "group", "group in one split"])
@pytest.mark.parametrize("corrected", [0, 950])
def test_one_corrected_row_proves_nothing_when_one_fold_or_group_has_most_rows(test, layout, corrected):
    problem = problem_of(ROWS % 2, groups=None if layout == "fold" else MOSTLY_ONE)
    folds = Folds((np.where(MOSTLY_ONE == 1, NEVER_TESTED, 0) if "split" in layout else MOSTLY_ONE)[None])
    wrong = ROWS % 10 == 0
    baseline, method = (predictions_of((problem.y + w) % 2, folds) for w in (wrong, wrong & (corrected != ROWS)))
    found = compare(problem, folds, method, baseline, "accuracy", test=test)
    assert found.difference > 0
    assert found.verdict != "better" and found.p_value > 0.1


@pytest.mark.parametrize("test", TESTS)
def test_a_dominant_group_gives_few_false_positives(test):
    rng, problem, folds = np.random.default_rng(0), problem_of(ROWS % 2, groups=MOSTLY_ONE), Folds(MOSTLY_ONE[None])
    pairs = ([noisy(problem, folds, 0.2, rng) for _ in range(2)] for _ in range(300))
    assert (
        np.mean([paired_difference(problem, folds, *pair, "accuracy", test=test).p_value() < 0.05 for pair in pairs])
        < 0.05
    )


def test_in_time_order_a_method_that_wins_for_one_stretch_is_not_better():
    rng, times = np.random.default_rng(0), np.arange(1100)
    problem, folds = Problem(np.zeros((1100, 0)), np.zeros(0, bool), np.zeros(1100), 0, times=times), times // 100 - 1
    errors = 1 + rng.random(1100) / 10
    method, baseline = Predictions(np.where(folds == 4, 0, errors)[None]), Predictions(errors[None])
    found = compare(problem, Folds(folds[None], forward=True), method, baseline, "mae", test="paired_rows")
    assert (found.verdict, found.degrees_of_freedom) == ("inconclusive", 9)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("metric", ["auc", "average_precision"])
def test_one_positive_row_allows_no_test_of_a_ranking(test, metric):
    problem, folds = problem_of(ROWS == 999), dealt_folds(1000)
    top, middle = (np.where(ROWS == 999, place, ROWS / 1000) for place in (1, 0.5))
    method, baseline = (Predictions(np.zeros((1, 1000)), np.c_[1 - p, p][None]) for p in (top, middle))
    found = compare(problem, folds, method, baseline, metric, test=test)
    assert (found.verdict, found.p_value) == ("inconclusive", None)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("layout", ["repeats", "dominant fold", "groups", "one split", "repeated splits", "time order"])
def test_the_terms_give_the_difference_and_its_standard_error(test, metric, layout):
    rng = np.random.default_rng(0)
    groups = rng.integers(40, size=1000) if layout == "groups" else None
    problem = problem_of(ROWS % 7 // 3, 3 if METRICS[metric].task == "classification" else 0, groups)
    folds = {
        "repeats": lambda: dealt_folds(1000, 5, 3, rng),
        "dominant fold": lambda: Folds(MOSTLY_ONE[None]),
        "groups": lambda: Folds(groups[None] % 5),
        "one split": lambda: one_split(1000, 300),
        "repeated splits": lambda: Folds(np.where(rng.random((4, 1000)) < 0.3, 0, NEVER_TESTED)),
        "time order": lambda: Folds(ROWS[None] // 200 - 1, forward=True),
    }[layout]()
    pair = (
        Predictions(noisy(problem, folds, 0.3, rng).values, rng.dirichlet([1, 1, 1], folds.fold_of.shape))
        for _ in range(2)
    )
    found = paired_difference(problem, folds, *pair, metric, test=test)
    weights, deviations = found.terms.weights, found.terms.deviations
    assert (weights.sum(), weights @ deviations) == pytest.approx((1, 0))
    variance = found.terms.variance_factor * np.sum(weights**2 * deviations**2 / (1 - weights))
    assert found.standard_error == pytest.approx(variance**0.5) and found.degrees_of_freedom >= 1
