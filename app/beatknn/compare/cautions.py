"""Sentences that go with a score when it may not mean what it seems to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from beatknn.compare.paired import Comparison, compare, what_would_settle
from beatknn.compare.significance import pool
from beatknn.metrics import Metric, default_metric
from beatknn.problem import Folds, Predictions, Problem

IMBALANCED = 0.8
"""With this share of the rows in one class, an upload that is judged on accuracy gets a note."""
UNEVEN = 2 / 3
"""With this share, a verdict on accuracy checks that each method beats always predicting that class."""

_BETTER_METRICS = "`metric=auc`, `metric=average_precision` or `metric=balanced_accuracy`"


def imbalance_note(problem: Problem, metric: Metric, classes: Sequence[str]) -> str | None:
    """For a dataset, before any method has run."""
    if not metric.rewards_majority:
        return None
    sizes = np.bincount(problem.labels)
    if (share := sizes.max() / problem.n_rows) < IMBALANCED:
        return None
    return (
        f"The classes are imbalanced: always predicting the majority class, {classes[int(sizes.argmax())]!r}, scores "
        f"{metric.format(share)}, so {metric.label} can hardly tell a model from it. Use {_BETTER_METRICS}."
    )


@dataclass(frozen=True)
class Explained:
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
) -> Explained:
    """`methods` are the names and predictions of the two that were compared, the judged one first."""
    (name, method), tested = methods[0], folds.tested.any(axis=0)
    of_labels = bool(problem.n_classes) and not metric.needs_confidences
    constant = of_labels and bool(np.ptp(method.values[folds.tested]) == 0 < np.ptp(problem.y[tested]))
    warnings = [f"{name} predicts the same class for every row." if constant else None]
    if metric.rewards_majority:
        warnings.append(_no_better_than_majority(problem, folds, methods, metric, test))
    elif metric.class_balance:
        warnings.append(_only_the_threshold(problem, folds, methods, metric, comparison, test))
    advice = None
    if comparison.verdict == "inconclusive":
        units = np.count_nonzero(tested) if problem.groups is None else len(np.unique(problem.groups[tested]))
        advice = what_would_settle(comparison, metric, int(units), "row" if problem.groups is None else "group")
        if of_labels:
            advice += " The Brier score, which uses confidences, often decides on fewer."
    return Explained(list(filter(None, warnings)), advice, constant)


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
        f"Compare with {_BETTER_METRICS}."
    )


def _only_the_threshold(
    problem: Problem,
    folds: Folds,
    methods: Sequence[tuple[str, Predictions]],
    metric: Metric,
    comparison: Comparison,
    test: str,
) -> str | None:
    """Most classifiers predict the likeliest class. That suits accuracy, not a metric that favours rare classes."""
    sizes = np.bincount(problem.labels, minlength=problem.n_classes)
    if sizes.max() < 1.5 * sizes[sizes > 0].min():
        return None
    rule = (
        "the 0.5 threshold" if problem.n_classes == 2 else "predicting the likeliest class (the 0.5 threshold of two)"
    )
    (name, method), (_, other) = methods
    if method.confidences is None:
        plain = default_metric(problem.task)
        as_accurate = pool(problem, folds, method, plain).value >= pool(problem, folds, other, plain).value
        if comparison.verdict != "worse" or not as_accurate:
            return None
        return (
            f"This verdict may only reflect {rule}: {name} is no less accurate, but predicts the rare classes less "
            "often. Weigh the classes equally, or send confidences and compare with `metric=auc`."
        )
    ours, theirs = (_with_weighted_classes(problem, folds, one, metric) for one in (method, other))
    moved = compare(problem, folds, ours, theirs, metric.name, test=test, margin=comparison.margin)
    decided = {"better", "worse"} & {comparison.verdict, moved.verdict}
    halved = abs(moved.difference) < abs(comparison.difference) / 2
    if not decided or not (moved.verdict != comparison.verdict or halved):
        return None
    return (
        f"This verdict largely reflects {rule}. With the same confidences weighted towards the rare classes, "
        f"{metric.label} is {metric.format(moved.score)} against {metric.format(moved.baseline_score)}: "
        f"{moved.verdict}. Weigh the classes when you predict, or compare with `metric=auc`, which has no threshold."
    )


def _with_weighted_classes(problem: Problem, folds: Folds, given: Predictions, metric: Metric) -> Predictions:
    """The predictions that suit the metric, if the method simply predicted the class it was most confident of."""
    if given.confidences is None:
        return given
    confidences, values = given.confidences[folds.tested], given.values.copy()
    of_predicted = confidences[np.arange(len(confidences)), values[folds.tested].astype(np.int64)]
    if (of_predicted < confidences.max(axis=1)).any():
        return given
    weights = metric.class_weights(np.bincount(problem.labels, minlength=problem.n_classes))
    values[folds.tested] = (confidences * weights).argmax(axis=1)
    return max(given, replace(given, values=values), key=lambda one: pool(problem, folds, one, metric).value)
