"""Two learners that are equally good by symmetry: how often is one called better or worse?

Each sees one of two equally informative features, and is really trained on each training fold, so
that the folds' differences are as dependent as in use. `benchmarks/verdict.py` is the full
simulation, on real data.
"""

import numpy as np
import pytest
from scipy import stats

from beatknn.compare.paired import can_test, paired_difference
from beatknn.problem import NEVER_TESTED, Folds, Predictions
from tests.compare.builders import dealt_folds, one_split, problem_of

ROWS, TRIALS = 200, 400
GROUPS = np.arange(ROWS) // 5

DESIGNS = {
    "10 folds": lambda rng: dealt_folds(ROWS, 10, 1, rng),
    "5 × 10 folds": lambda rng: dealt_folds(ROWS, 10, 5, rng),
    "one split": lambda rng: one_split(ROWS, ROWS // 3),
    "10 folds of groups": lambda rng: Folds(dealt_folds(ROWS // 5, 10, 1, rng).fold_of[:, GROUPS]),
    "one split of groups": lambda rng: Folds(np.where(GROUPS < 14, 0, NEVER_TESTED)[None]),
}
CASES = [
    ("10 folds", "accuracy"),
    ("10 folds", "balanced_accuracy"),
    ("10 folds", "rmse"),
    ("10 folds", "mae"),
    ("5 × 10 folds", "accuracy"),
    ("5 × 10 folds", "rmse"),
    ("10 folds of groups", "accuracy"),
    ("one split", "accuracy"),
    ("one split", "balanced_accuracy"),
    ("one split", "rmse"),
    ("one split of groups", "mae"),
]


def least_squares(x, problem, folds):
    """Out-of-fold predictions of a line, which is cut at the mean label to classify."""
    values, y = np.full(folds.fold_of.shape, np.nan), problem.y
    for repeat, fold_of in enumerate(folds.fold_of):
        train = fold_of != np.arange(folds.n_folds)[:, None]
        mean_x, mean_y, mean_xx, mean_xy = (train @ v / train.sum(axis=1) for v in (x, y, x * x, x * y))
        slope = (mean_xy - mean_x * mean_y) / (mean_xx - mean_x**2)
        rise = slope[fold_of] * (x - mean_x[fold_of])
        values[repeat] = rise > 0 if problem.n_classes else mean_y[fold_of] + rise
    return Predictions(np.where(folds.tested, values, np.nan))


def false_positive_rates(design, metric):
    """Of each test by its key and, under repeats, of a plain t-test on the folds. Protocol 3's only adds checks."""
    rng, ours, plain = np.random.default_rng(0), {"corrected_t": 0, "paired_rows": 0}, 0
    n_classes, groups = 2 if "accuracy" in metric else 0, GROUPS if "groups" in design else None
    # A group is five copies of one row.
    copied = np.arange(ROWS) if groups is None else groups
    for _ in range(TRIALS):
        y = rng.random(ROWS) < (0.15 if "balanced" in metric else 0.5) if n_classes else rng.normal(size=ROWS)
        problem, folds = problem_of(y[copied], n_classes, groups), DESIGNS[design](rng)
        method, baseline = (least_squares((y + rng.normal(size=ROWS))[copied], problem, folds) for _ in range(2))
        for test in ours:
            found = paired_difference(problem, folds, method, baseline, metric, test=test)
            ours[test] += can_test(found) and found.p_value() < 0.05
        if folds.n_repeats > 1:
            gains = paired_difference(problem, folds, method, baseline, metric, test="corrected_t")
            gains, count = gains.value + gains.terms.deviations, len(gains.terms.deviations)
            plain += 2 * stats.t.sf(abs(np.mean(gains)) / np.std(gains, ddof=1) * count**0.5, count - 1) < 0.05
    return {test: count / TRIALS for test, count in ours.items()}, plain / TRIALS


@pytest.mark.parametrize(("design", "metric"), CASES)
def test_false_positive_rate(design, metric):
    ours, plain = false_positive_rates(design, metric)
    assert 0 < ours["corrected_t"] < 0.07
    assert ours["paired_rows"] < 0.07
    if design == "5 × 10 folds":
        assert plain > 0.3
