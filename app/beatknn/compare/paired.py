"""A method against k-NN on the same folds: the paired test, the verdict and its wording."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from beatknn.compare.pooled import fold_scores, pool
from beatknn.compare.uncertainty import ALPHA, Estimate, estimate
from beatknn.problem import Folds, Metric, Predictions, Problem, higher_is_better

__all__ = ["Comparison", "Verdict", "compare", "summarise"]

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]

MARGIN = 0.01
"""One point of accuracy, or this share of the baseline's error."""

SAME_PREDICTION = 1e-6
"""Numbers this close, as a share of the baseline's error, differ only by how a file rounded them."""

_SAME_SCORE = 1e-12
"""Scores this close differ only by the order of their sums."""

IMPLAUSIBLE_ERROR_SHARE = 0.1
IMPLAUSIBLE_MIN_MISTAKES = 5

_METRIC_NAMES: dict[Metric, str] = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "rmse": "RMSE",
    "mae": "MAE",
}


@dataclass(frozen=True)
class Comparison:
    """Every difference is signed so that positive favours the method."""

    score: float
    baseline_score: float
    difference: float
    interval: tuple[float, float] | None
    """95%, around `difference`. None, like `p_value` and `probabilities`, if too few rows are tested."""
    p_value: float | None
    verdict: Verdict
    margin: float
    not_worse: bool
    probabilities: dict[str, float] | None
    """That the true difference is above the margin ("better"), within it ("equivalent") or "worse"."""
    fold_differences: list[float]
    test: str
    flags: list[str]
    """Sentences on why the score is implausible; mostly none."""


def compare(problem: Problem, folds: Folds, method: Predictions, baseline: Predictions, metric: Metric) -> Comparison:
    ours, theirs = pool(problem, folds, method, metric), pool(problem, folds, baseline, metric)
    score, baseline_score = ours.value, theirs.value
    by_fold = zip(*(fold_scores(problem, folds, one, metric) for one in (method, baseline)), strict=True)
    if higher_is_better(metric):
        gain, difference, margin = ours.minus(theirs), score - baseline_score, MARGIN
        fold_differences, tolerance = [a - b for a, b in by_fold], 0.0
    else:
        gain, difference, margin = theirs.minus(ours), baseline_score - score, MARGIN * baseline_score
        fold_differences, tolerance = [b - a for a, b in by_fold], SAME_PREDICTION * baseline_score

    if abs(difference) <= _SAME_SCORE * baseline_score:
        difference = 0.0
    found = replace(estimate(problem, folds, gain), value=difference)
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    probabilities: dict[str, float] | None = None
    verdict: Verdict = "inconclusive"
    if np.abs(method.values - baseline.values)[folds.tested].max() <= tolerance:
        interval, p_value, verdict = (min(difference, 0.0), max(difference, 0.0)), 1.0, "equivalent"
        probabilities = {"better": 0.0, "equivalent": 1.0, "worse": 0.0}
    elif _can_test(found):
        low, high = found.interval()
        limit = 1.0 if higher_is_better(metric) else np.inf
        interval = max(min(low, difference), -limit), min(max(high, difference), limit)
        p_value, verdict = found.p_value(), _verdict(*interval, margin)
        worse, not_better = found.probability_below(-margin), found.probability_below(margin)
        probabilities = {"better": 1 - not_better, "equivalent": not_better - worse, "worse": worse}

    return Comparison(
        score=score,
        baseline_score=baseline_score,
        difference=difference,
        interval=interval,
        p_value=p_value,
        verdict=verdict,
        margin=margin,
        not_worse=verdict == "equivalent" or (interval is not None and interval[0] > -margin),
        probabilities=probabilities,
        fold_differences=fold_differences,
        test=found.test,
        flags=_flags(problem, folds, baseline, score, baseline_score),
    )


def _can_test(found: Estimate) -> bool:
    """A handful of rows that all show the same difference gives an interval of no width, and no evidence."""
    return found.degrees > 0 and (found.standard_error > 0 or found.value == 0 or found.p_value() < ALPHA)


def _verdict(low: float, high: float, margin: float) -> Verdict:
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "equivalent" if -margin < low and high < margin else "inconclusive"


def _flags(problem: Problem, folds: Folds, baseline: Predictions, score: float, baseline_score: float) -> list[str]:
    mistakes = np.count_nonzero((baseline.values != problem.y) & folds.tested) / folds.n_repeats
    error, baseline_error = (1 - score, 1 - baseline_score) if problem.n_classes else (score, baseline_score)
    if mistakes >= IMPLAUSIBLE_MIN_MISTAKES and error < IMPLAUSIBLE_ERROR_SHARE * baseline_error:
        return [
            "Implausibly good: the error is under a tenth of tuned k-NN's. Check that no test row's "
            "target reached training, feature selection or tuning."
        ]
    if problem.n_classes and 2 * score < 1 / problem.n_classes < baseline_score / 1.5:
        return [
            "Implausibly poor: under half of what guessing would score. Check that the labels are not "
            "swapped and that each prediction has its own row_id."
        ]
    return []


def summarise(comparison: Comparison, method_name: str, metric: Metric) -> str:
    """The verdict as one sentence of plain text."""
    opening = {
        "better": f"{method_name} beats tuned k-NN",
        "worse": f"{method_name} is worse than tuned k-NN",
        "equivalent": f"{method_name} is practically equivalent to tuned k-NN",
        "inconclusive": f"These data cannot tell {method_name} from tuned k-NN",
    }[comparison.verdict]
    points = higher_is_better(metric)
    scores = _told_apart(comparison, points)
    sentence = f"{opening}: {_METRIC_NAMES[metric]} {scores[0]} against {scores[1]}"
    if comparison.interval is None or comparison.p_value is None:
        return f"{sentence}, on too few test rows for a test."
    if comparison.p_value == 1 and comparison.verdict == "equivalent" and not any(comparison.interval):
        return f"{sentence}, with no difference in any fold."
    gain, low, high = (_signed(value, points) for value in (comparison.difference, *comparison.interval))
    p_value = "p < 0.001" if comparison.p_value < 0.001 else f"p = {comparison.p_value:.3f}"
    change = f"a difference of {gain} points" if points else f"an error reduction of {gain}"
    return f"{sentence}, {change} (95% interval {low} to {high}, {p_value})."


def _told_apart(comparison: Comparison, percent: bool) -> list[str]:
    """Both scores, with a little more precision if they would otherwise look the same."""
    scores = comparison.score, comparison.baseline_score
    for more in range(3):
        shown = [f"{score:.{1 + more}%}" if percent else _digits(score, 4 + more) for score in scores]
        if shown[0] != shown[1] or not comparison.difference:
            break
    return shown


def _signed(value: float, points: bool) -> str:
    sign, size = "+" if value > 0 else "-" if value else "", abs(value)
    if not points:
        return sign + _digits(size, 3)
    return sign + (f"{100 * size:.1f}" if size >= 0.001 else _digits(100 * size, 1))


def _digits(value: float, digits: int) -> str:
    """At least so many significant digits: a price reads 23,456, not 2.346e+04."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= value < 1e15 else f"{value:.{digits}g}"
