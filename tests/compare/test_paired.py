import json
from functools import partial

import numpy as np
import pytest
from scipy import stats

from beatknn.compare import paired
from beatknn.compare.paired import verdict_sentence
from beatknn.compare.scores import disagreements, evaluate, pooled_score
from beatknn.metrics import METRICS, metrics_for
from beatknn.problem import Folds, Predictions
from tests.compare.builders import dealt_folds, noisy, one_split, predictions_of, problem_of

compare = partial(paired.compare, test="corrected_t")
"""Protocol 1's test. The later ones are in test_significance.py and test_fairness.py."""


def summarise(found, name, metric):
    return verdict_sentence(found, name, "tuned k-NN", METRICS[metric])


def wrong_on(problem, folds, rows):
    return predictions_of(np.where(np.isin(np.arange(problem.n_rows), rows), 1 - problem.y, problem.y), folds)


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "mae"])
def test_even_folds_give_the_textbook_corrected_t_test(metric, repeats):
    rng = np.random.default_rng(0)
    problem = problem_of(np.repeat([0, 1], [300, 100]), 0 if metric == "mae" else 2)
    dealt = [[rng.permutation(np.arange(size) % 10) for size in (300, 100)] for _ in range(repeats)]
    folds = Folds(np.array([np.concatenate(parts) for parts in dealt]))
    method, baseline = noisy(problem, folds, 0.18, rng), noisy(problem, folds, 0.2, rng)

    def fold_score(predictions, repeat, fold):
        test = folds.fold_of[repeat] == fold
        truth, loss = problem.y[test], np.abs(problem.y - predictions.values[repeat])[test]
        return -np.mean([loss[truth == c].mean() for c in (0, 1)] if "balanced" in metric else loss)

    gains = [fold_score(method, *split) - fold_score(baseline, *split) for split in folds.splits()]
    posterior = stats.t(9, np.mean(gains), np.sqrt((1 / len(gains) + 1 / 9) * np.var(gains, ddof=1)))
    found = compare(problem, folds, method, baseline, metric)

    assert found.margin == pytest.approx(0.01 * found.baseline_score if metric == "mae" else 0.01)
    assert found.fold_differences == pytest.approx(gains)
    assert found.interval == pytest.approx(posterior.interval(0.95))
    assert found.p_value == pytest.approx(2 * min(posterior.cdf(0), posterior.sf(0)))
    assert found.probabilities["better"] == pytest.approx(posterior.sf(found.margin))
    assert found.probabilities["worse"] == pytest.approx(posterior.cdf(-found.margin))
    assert sum(found.probabilities.values()) == pytest.approx(1)


def test_rmse_interval_agrees_with_the_folds_own_differences():
    rng = np.random.default_rng(1)
    problem, folds = problem_of(rng.normal(size=20_000), 0), dealt_folds(20_000)
    found = compare(problem, folds, noisy(problem, folds, 1, rng), noisy(problem, folds, 2, rng), "rmse")
    error = np.sqrt((1 / 10 + 1 / 9) * np.var(found.fold_differences, ddof=1))
    assert found.interval[1] - found.difference == pytest.approx(stats.t.ppf(0.975, 9) * error, rel=0.02)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "rmse", "mae"])
@pytest.mark.parametrize("seed", range(10))
def test_interval_is_centred_on_the_pooled_difference_with_uneven_folds_and_rare_classes(metric, seed):
    rng = np.random.default_rng(seed)
    problem = problem_of(np.repeat([0, 1, 2, 3], [150, 40, 7, 3]), 4 if "accuracy" in metric else 0)
    folds = Folds(rng.choice(6, (2, 200), p=[0.4, 0.2, 0.1, 0.1, 0.1, 0.1]))
    method, baseline = noisy(problem, folds, 0.2, rng), noisy(problem, folds, 0.3, rng)
    found = compare(problem, folds, method, baseline, metric)
    lead = pooled_score(problem, folds, method, metric) - pooled_score(problem, folds, baseline, metric)
    assert found.difference == (lead if "accuracy" in metric else -lead)
    assert np.mean(found.interval) == pytest.approx(found.difference)
    assert (found.p_value < 0.05) == (found.verdict in ("better", "worse"))
    assert compare(problem, folds, baseline, method, metric).p_value == pytest.approx(found.p_value)


def test_two_lucky_rows_of_a_rare_class_prove_nothing():
    problem, folds = problem_of([0] * 198 + [1] * 2), dealt_folds(200)
    method, baseline = wrong_on(problem, folds, []), wrong_on(problem, folds, [198, 199])
    found = compare(problem, folds, method, baseline, "balanced_accuracy")
    assert (found.difference, found.verdict) == (0.5, "inconclusive")


def test_one_split_pairs_rows_or_groups_and_allows_for_the_training_rows():
    rng = np.random.default_rng(2)
    y, folds = rng.normal(size=100), one_split(100, 40)
    method, baseline = (noisy(problem_of(y, 0), folds, error, rng) for error in (1, 1.2))
    ours, theirs = (np.abs(one.values[0] - y)[:40] for one in (method, baseline))
    for groups, size in ((None, 1), (np.arange(100) // 5, 5)):
        gains = (theirs - ours).reshape(-1, size).mean(1)
        expected = stats.t(len(gains) - 1, gains.mean(), stats.sem(gains) * np.sqrt(1 + 40 / 60 / 3))
        found = compare(problem_of(y, 0, groups), folds, method, baseline, "mae")
        assert found.p_value == pytest.approx(2 * min(expected.cdf(0), expected.sf(0)))
        assert found.interval == pytest.approx(expected.interval(0.95))


@pytest.mark.parametrize("n_test", [1, 3])
def test_too_few_test_rows_decide_nothing(n_test):
    problem, folds = problem_of(np.arange(10) % 2), one_split(10, n_test)
    found = compare(problem, folds, wrong_on(problem, folds, []), wrong_on(problem, folds, range(3)), "accuracy")
    assert (found.verdict, found.not_worse, found.interval, found.p_value) == (
        "inconclusive",
        False,
        None,
        None,
    )
    assert "too few test rows" in summarise(found, "m", "accuracy")


@pytest.mark.parametrize(
    ("method_errs", "baseline_errs", "verdict", "not_worse"),
    [
        (range(100), range(253), "better", True),
        (range(253), range(100), "worse", False),
        (range(110), range(101), "worse", True),
        (range(101), range(100), "equivalent", True),
        (range(100), range(100), "equivalent", True),
        (range(0, 1000, 10), range(1, 1000, 10), "inconclusive", False),
    ],
)
def test_verdicts(method_errs, baseline_errs, verdict, not_worse):
    problem, folds = problem_of(np.arange(2000) % 2), dealt_folds(2000)
    method, baseline = wrong_on(problem, folds, method_errs), wrong_on(problem, folds, baseline_errs)
    found = compare(problem, folds, method, baseline, "accuracy")
    assert (found.verdict, found.not_worse) == (verdict, not_worse)
    json.dumps(vars(found), allow_nan=False)


def test_folds_that_agree_by_luck_do_not_give_certainty():
    problem, folds = problem_of(np.arange(20) % 2), dealt_folds(20, 2)
    method, baseline = wrong_on(problem, folds, [4, 5]), wrong_on(problem, folds, range(4))
    found = compare(problem, folds, method, baseline, "accuracy")
    assert found.fold_differences == pytest.approx([0.1, 0.1])
    assert found.verdict == "inconclusive"


def test_repeats_that_cancel_keep_their_spread():
    problem, folds = problem_of(np.arange(40) % 2), dealt_folds(40, 4, 2)
    right, wrong = (wrong_on(problem, folds, rows).values[0] for rows in ([], [0, 4, 8]))
    found = compare(problem, folds, Predictions(np.r_[[right, wrong]]), Predictions(np.r_[[wrong, right]]), "accuracy")
    half = stats.t.ppf(0.975, 3) * np.sqrt((1 / 8 + 1 / 3) * np.var([0.3, -0.3, *[0] * 6], ddof=1))
    assert (found.verdict, found.interval) == ("inconclusive", pytest.approx((-half, half)))


def test_rounding_noise_is_no_difference_and_no_spread():
    problem, folds = problem_of(np.arange(30) % 2), dealt_folds(30, 3, 3)
    method, baseline = (
        Predictions(np.array([wrong_on(problem, folds, range(errs)).values[0] for errs in by_repeat]))
        for by_repeat in ([1, 2, 9], [4, 4, 4])
    )
    found = compare(problem, folds, method, baseline, "accuracy")
    assert found.score != found.baseline_score
    assert "86.7% against 86.7%, a difference of 0 points" in summarise(found, "m", "accuracy")

    problem, folds = problem_of([0.1, 0.7, 1.9, 3, 4], 0), one_split(5, 3)
    method, baseline = (predictions_of(problem.y + off, folds) for off in (0.1, 0.3))
    assert compare(problem, folds, method, baseline, "mae").verdict == "inconclusive"


@pytest.mark.parametrize("metric", ["rmse", "mae"])
@pytest.mark.parametrize("scale", [1e-290, 1e290])
def test_the_target_s_unit_changes_nothing(metric, scale):
    rng = np.random.default_rng(4)
    problem, folds = problem_of(rng.normal(size=90), 0), dealt_folds(90, 5, 2, rng)
    pair = noisy(problem, folds, 1, rng), noisy(problem, folds, 1.2, rng)
    plain = compare(problem, folds, *pair, metric)
    scaled = compare(problem_of(problem.y * scale, 0), folds, *(Predictions(p.values * scale) for p in pair), metric)
    assert np.divide(scaled.interval, scale) == pytest.approx(plain.interval)
    assert scaled.probabilities == pytest.approx(plain.probabilities)


@pytest.mark.filterwarnings("error")
def test_tiny_and_degenerate_cases_give_finite_figures_that_agree():
    rng = np.random.default_rng(5)
    for _ in range(600):
        n, n_classes = rng.integers(4, 14), rng.choice([0, 2, 3])
        unit = 1 if n_classes else rng.choice([1e-310, 0.1, 1, 1e298])
        y, groups = rng.integers(0, n_classes or rng.integers(1, 4), n) * unit, rng.permutation(n) // 2
        problem = problem_of(y, n_classes, groups if rng.random() < 0.3 else None)
        folds = one_split(n, rng.integers(1, n)) if rng.random() < 0.3 else dealt_folds(n, 2, rng.integers(1, 4), rng)
        metric = metrics_for(problem.task)[rng.integers(2)].name
        method, baseline = (noisy(problem, folds, unit * rng.choice([0, 0.2, 1]), rng) for _ in range(2))
        found = compare(problem, folds, method, baseline, metric)
        json.dumps([vars(found), vars(evaluate(problem, folds, method, metric))], allow_nan=False)
        assert not {"nan", "inf", "+inf", "-inf"} & set(summarise(found, "m", metric).split())
        if found.interval:
            assert found.interval[0] <= found.difference <= found.interval[1]
            assert (found.p_value < 0.05) == (found.verdict in ("better", "worse"))
            assert min(found.probabilities.values()) >= 0
            assert sum(found.probabilities.values()) == pytest.approx(1)


def test_the_baseline_s_predictions_rounded_by_a_file_are_equivalent():
    rng = np.random.default_rng(3)
    problem, folds = problem_of(rng.normal(size=100), 0), dealt_folds(100)
    baseline = noisy(problem, folds, 1, rng)
    nudged = Predictions(baseline.values + 1e-9 * (problem.y - baseline.values))
    assert compare(problem, folds, nudged, baseline, "rmse").verdict == "equivalent"


def test_a_baseline_without_error():
    problem, folds = problem_of(np.arange(40), 0), dealt_folds(40)
    exact, off = predictions_of(problem.y, folds), predictions_of(problem.y + 1, folds)
    same, worse = compare(problem, folds, exact, exact, "rmse"), compare(problem, folds, off, exact, "rmse")
    assert (same.verdict, same.not_worse, worse.verdict, worse.not_worse) == (
        "equivalent",
        True,
        "worse",
        False,
    )
    json.dumps([vars(same), vars(worse)], allow_nan=False)


def test_implausible_scores_are_flagged():
    problem, folds = problem_of(np.arange(200) % 2), dealt_folds(200)

    def flags(method_errs, baseline_errs):
        method, baseline = (wrong_on(problem, folds, range(errs)) for errs in (method_errs, baseline_errs))
        return " ".join(compare(problem, folds, method, baseline, "accuracy").flags)

    assert "Implausibly good" in flags(0, 30)
    assert "Implausibly poor" in flags(175, 30)
    assert flags(15, 30) == flags(0, 2) == flags(100, 30) == ""


def test_summaries():
    problem, folds = problem_of(np.arange(200) % 2), dealt_folds(200)
    method, baseline = wrong_on(problem, folds, range(10)), wrong_on(problem, folds, range(25))
    assert summarise(compare(problem, folds, method, baseline, "accuracy"), "my-svm", "accuracy") == (
        "my-svm beats tuned k-NN: accuracy 95.0% against 87.5%, "
        "a difference of +7.5 points (95% interval +4.8 to +10.2, p < 0.001)."
    )
    assert summarise(compare(problem, folds, method, method, "accuracy"), "copy", "accuracy") == (
        "copy is practically equivalent to tuned k-NN: accuracy 95.0% against 95.0%, with no difference in any fold."
    )
    assert summarise(compare(problem_of(problem.y, 0), folds, baseline, method, "mae"), "m", "mae") == (
        "m is worse than tuned k-NN: MAE 0.125 against 0.05, "
        "an error reduction of -0.075 (95% interval -0.102 to -0.0476, p < 0.001)."
    )
    prices = (Predictions(one.values * 4e5) for one in (method, baseline))
    assert summarise(compare(problem_of(problem.y * 4e5, 0), folds, *prices, "mae"), "m", "mae") == (
        "m beats tuned k-NN: MAE 20,000 against 50,000, "
        "an error reduction of +30,000 (95% interval +19,044 to +40,956, p < 0.001)."
    )


def test_disagreements_say_who_is_right():
    problem, folds = problem_of([0, 1, 2, 0, 1, 2]), one_split(6, 5)
    method, baseline = predictions_of([0, 1, 0, 1, 1, 0], folds), predictions_of([0, 2, 2, 2, 0, 1], folds)
    found = disagreements(problem, folds, method, baseline, limit=3)
    assert (found.compared, found.differing) == (5, 4)
    assert (found.method_right, found.baseline_right, found.neither_right) == (2, 1, 1)
    assert [(one.row, one.right) for one in found.rows] == [(1, "method"), (2, "baseline"), (3, "neither")]

    found = disagreements(problem_of(problem.y, 0), folds, method, baseline, limit=1)
    assert (found.method_right, found.baseline_right, found.rows[0].row) == (3, 1, 2)
