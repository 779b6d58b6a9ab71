"""The words that go with a verdict: its sentence, why it may mislead, and what would settle it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beatknn.compare.fairness import BETTER_METRICS
from beatknn.compare.paired import Comparison, compare
from beatknn.metrics import Metric
from beatknn.problem import Folds, Predictions, Problem

TUNED_KNN = "tuned k-NN"
UNEVEN = 2 / 3
"""With this share of the rows in one class, a verdict on accuracy checks that each method beats a constant."""


@dataclass(frozen=True)
class Explained:
    summary: str
    """The verdict in one sentence."""
    warnings: list[str]
    """Why the verdict may mislead. They name no class, so they can outlive the dataset."""
    advice: str | None
    """For an inconclusive verdict: what could have been found, and what would settle it."""
    predicts_one_class: bool
    """Whether all that the metric sees of the method is a constant, although the rows differ in class."""


def explain(
    problem: Problem,
    folds: Folds,
    methods: Sequence[tuple[str, Predictions]],
    metric: Metric,
    comparison: Comparison,
    *,
    test: str,
    scope: str = "",
) -> Explained:
    """`methods` are the names and predictions of the two that were compared, the judged one first."""
    (name, method), (other, _), tested = *methods, folds.tested.any(axis=0)
    of_labels = bool(problem.n_classes) and not metric.needs_confidences
    constant = of_labels and bool(np.ptp(method.values[folds.tested]) == 0 < np.ptp(problem.y[tested]))
    warnings = [f"{name} predicts the same class for every row." if constant else None, comparison.doubt]
    if metric.rewards_majority:
        warnings.append(_no_better_than_majority(problem, folds, methods, metric, test))
    advice = None
    if comparison.verdict == "inconclusive" and not comparison.doubt:
        units = np.count_nonzero(tested) if problem.groups is None else len(np.unique(problem.groups[tested]))
        advice = what_would_settle(comparison, metric, int(units), "row" if problem.groups is None else "group")
        if of_labels:
            advice += " The Brier score, which uses confidences, often decides on fewer."
    sentence = verdict_sentence(comparison, name, other, metric, scope)
    return Explained(sentence, list(filter(None, warnings)), advice, constant)


def verdict_sentence(comparison: Comparison, method: str, against: str, metric: Metric, scope: str = "") -> str:
    opening = {
        "better": f"{method} beats {against}",
        "worse": f"{method} is worse than {against}",
        "equivalent": f"{method} is practically equivalent to {against}",
        "inconclusive": f"These data cannot tell {method} from {against}",
    }[comparison.verdict]
    ours, theirs = _told_apart(comparison, metric)
    sentence = f"{opening}: {metric.label} {ours} against {theirs}" + (f" on {scope}" if scope else "")
    if comparison.interval is None or comparison.p_value is None:
        return f"{sentence}, on too few test rows for a test."
    if comparison.p_value == 1 and comparison.verdict == "equivalent" and not any(comparison.interval):
        return f"{sentence}, with no difference in any fold."
    change, low, high = map(metric.format_difference, (comparison.difference, *comparison.interval))
    p_value = "p < 0.001" if comparison.p_value < 0.001 else f"p = {comparison.p_value:.3f}"
    return f"{sentence}, {metric.describe_difference(change)} (95% interval {low} to {high}, {p_value})."


def what_would_settle(comparison: Comparison, metric: Metric, tested: int, unit: str) -> str:
    """For an inconclusive verdict on so many test rows or groups: what could be found, and how many would decide."""
    if not comparison.detectable:
        return f"More test {unit}s would allow a test."
    found = f"{metric.format_size(comparison.detectable)}{metric.difference_unit}"
    opening = f"With {tested:,} test {unit}s, a true difference of {found} would be found four times in five."
    size = abs(comparison.difference)
    # The error shrinks with the root of the rows, until the interval leaves out 0 or fits within the margin.
    room = max(size, comparison.margin - size)
    if room < comparison.detectable / 1000:
        return opening
    needed = tested * (comparison.detectable / room) ** 2
    step = 10 ** max(int(math.log10(needed)) - 1, 0)
    outcome = "confirm it" if room == size else "show the two to be equivalent"
    return (
        f"{opening} If the difference seen is the true one, about {math.ceil(needed / step) * step:,} would {outcome}."
    )


def _told_apart(comparison: Comparison, metric: Metric) -> list[str]:
    """Both scores, with a little more precision if they would otherwise look the same."""
    for more in range(3):
        shown = [metric.format(score, more) for score in (comparison.score, comparison.baseline_score)]
        if shown[0] != shown[1] or not comparison.difference:
            break
    return shown


def _no_better_than_majority(
    problem: Problem,
    folds: Folds,
    methods: Sequence[tuple[str, Predictions]],
    metric: Metric,
    test: str,
) -> str | None:
    sizes = np.bincount(problem.labels[folds.tested.any(axis=0)])
    if (share := sizes.max() / sizes.sum()) < UNEVEN or share == 1:
        return None
    majority = Predictions(np.where(folds.tested, float(sizes.argmax()), np.nan))
    unproven = [
        name
        for name, predictions in methods
        if compare(problem, folds, predictions, majority, metric.name, test=test).verdict != "better"
    ]
    if not unproven:
        return None
    return (
        f"The classes are imbalanced: always predicting the majority class scores "
        f"{metric.format(share)}, and {metric.label} does not show {' or '.join(unproven)} to be better than that. "
        f"Compare with {BETTER_METRICS}."
    )
