"""Sentences that go with a score when it may not mean what it seems to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beatknn.compare.paired import Comparison, compare
from beatknn.compare.pooled import pool
from beatknn.metrics import Metric, default_metric
from beatknn.problem import Folds, Predictions, Problem

IMBALANCED = 0.8
"""With this share of the rows in one class, an upload that is judged on accuracy gets a note."""
UNEVEN = 2 / 3
"""With this share, a verdict on accuracy checks that each method beats always predicting that class."""

_BETTER_METRICS = "`metric=auc`, `metric=average_precision` or `metric=balanced_accuracy`"


def imbalance_note(problem: Problem, metric: Metric, classes: Sequence[str] | None) -> str | None:
    """For a dataset, before any method has run."""
    if not metric.rewards_majority:
        return None
    sizes = np.bincount(problem.labels)
    if (share := sizes.max() / problem.n_rows) < IMBALANCED:
        return None
    return (
        f"The classes are imbalanced: always predicting the majority class, {_name(sizes.argmax(), classes)}, scores "
        f"{metric.format(share)}, so {metric.label} can hardly tell a model from it. Use {_BETTER_METRICS}."
    )


def predicts_one_class(problem: Problem, folds: Folds, method: Predictions, metric: Metric) -> bool:
    """Whether all that this metric sees of the method is a constant, although the rows differ in class."""
    if not problem.n_classes or metric.needs_confidences:
        return False
    return bool(np.ptp(method.values[folds.tested]) == 0 < np.ptp(problem.y[folds.tested.any(axis=0)]))


def verdict_warnings(
    problem: Problem,
    folds: Folds,
    methods: Sequence[tuple[str, Predictions]],
    metric: Metric,
    comparison: Comparison,
    *,
    test: str,
    classes: Sequence[str] | None = None,
) -> list[str]:
    """`methods` are the names and predictions of the two that were compared, the judged one first."""
    (name, method), found = methods[0], []
    if predicts_one_class(problem, folds, method, metric):
        found.append(f"{name} predicts {_name(method.values[folds.tested][0], classes)} for every row.")
    if metric.rewards_majority:
        found.append(_no_better_than_majority(problem, folds, methods, metric, test, classes) or "")
    elif metric.class_balance:
        found.append(_only_the_threshold(problem, folds, methods, metric, comparison, test) or "")
    return [sentence for sentence in found if sentence]


def _name(code: float, classes: Sequence[str] | None) -> str:
    return f"'{classes[int(code)]}'" if classes else f"number {code:.0f}"


def _no_better_than_majority(
    problem: Problem,
    folds: Folds,
    methods: Sequence[tuple[str, Predictions]],
    metric: Metric,
    test: str,
    classes: Sequence[str] | None,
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
        f"The classes are imbalanced: always predicting the majority class, {_name(sizes.argmax(), classes)}, scores "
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
