"""Keeps a comparison of classifiers fair where classes are rare, or where the folds differ in their class shares.

Two things can decide a score that have nothing to do with a method's skill:

- The decision rule. Balanced accuracy and macro-F1 reward predicting the rare classes. Tuned k-NN weighs its
  confidences for that, and most classifiers just predict the likeliest class.
- The shift between folds. A test fold with much of a class leaves little of it to train on, so a model that learns the
  class shares is least sure of that class just where it is commonest. On pure noise, a constant then beats it.

This module chooses and checks a dataset's metric, applies k-NN's rule to other methods, and says how to put both
methods on equal terms, so that `paired.compare` can see whether a verdict stands.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from beatknn.compare.significance import as_probabilities, pool
from beatknn.errors import InputError, UndefinedMetricError
from beatknn.knn.folds import SMALL_SHIFT, class_counts, class_shift
from beatknn.metrics import METRICS, Metric, MetricName, TestRows, default_metric, metrics_for
from beatknn.problem import Bools, Floats, Folds, Ints, Predictions, Problem

IMBALANCED = 0.8
"""With this share of the rows in one class, accuracy can hardly tell a model from always predicting that class."""
UNFAIR_SHIFT = 0.5
"""Past this `class_shift`, a ranking of the pooled rows says more about their folds than about the method."""
BETTER_METRICS = "`metric=auc`, `metric=average_precision` or `metric=balanced_accuracy`"

_UNEQUAL_CLASSES = 1.5
"""Weighing the classes hardly matters until the largest has this many times the rows of the smallest."""


def choose_metric(name: MetricName | None, problem: Problem, *, suit_classes: bool = True) -> Metric:
    """The metric that the user named, or else the default: with `suit_classes`, one that suits imbalanced classes."""
    choices = metrics_for(problem.task)
    if not name:
        if suit_classes and _largest_share(problem) >= IMBALANCED:
            return next(metric for metric in choices if metric.balanced)
        return default_metric(problem.task)
    if METRICS[name] not in choices:
        *others, last = (metric.name for metric in choices)
        raise InputError(
            f"`metric={name}` does not fit {problem.task}. Use {', '.join(others)} or {last}, or set `task`.",
            field="metric",
        )
    return METRICS[name]


def check_metric(problem: Problem, folds: Folds, metric: Metric, *, refuse_unfair: bool = True) -> None:
    """Raises if the metric has no value on these folds or, with `refuse_unfair`, no fair one."""
    for tested in folds.tested if metric.is_ranking else ():
        truth = problem.y[tested]
        if not metric.effective_rows(TestRows(truth, truth, positive=problem.positive_class)):
            raise UndefinedMetricError(
                f"{metric.title} has no value on these test rows: they lack a class that it needs. "
                "Test rows of every class, or choose another `metric`.",
                field="metric",
            )
    if refuse_unfair and is_unfair(problem, folds, metric):
        raise UndefinedMetricError(
            f"{metric.title} has no fair value on these folds: they differ so much in their classes that it would "
            "mostly compare one fold's model with another's. Use folds that each have every class, or "
            "`metric=balanced_accuracy`.",
            field="metric",
        )


def is_unfair(problem: Problem, folds: Folds, metric: Metric) -> bool:
    """Whether the metric ranks rows, and their folds would decide much of that ranking."""
    by_repeat = (class_counts(problem, fold_of) for fold_of in folds.fold_of)
    return metric.is_ranking and any(class_shift(one)[one.any(axis=0)].mean() > UNFAIR_SHIFT for one in by_repeat)


def imbalance_note(problem: Problem, metric: Metric, classes: Sequence[str], *, is_default: bool = False) -> str | None:
    """Says why accuracy is a poor metric for these classes, or why the default is another."""
    if (share := _largest_share(problem)) < IMBALANCED or not (metric.rewards_majority or is_default):
        return None
    plain, largest = default_metric(problem.task), classes[int(np.bincount(problem.labels).argmax())]
    cause = (
        f"The classes are imbalanced: always predicting the majority class, {largest!r}, scores {plain.format(share)}"
    )
    if metric.rewards_majority:
        return f"{cause}, so {metric.label} can hardly tell a model from it. Use {BETTER_METRICS}."
    return f"{cause} in {plain.label}. So the metric is {metric.label}, in which every class counts the same."


def _largest_share(problem: Problem) -> float:
    return float(np.bincount(problem.labels).max() / problem.n_rows) if problem.n_classes else 0.0


def with_knn_rule(problem: Problem, folds: Folds, given: Predictions, metric: Metric) -> Predictions:
    """The same confidences, with the classes that tuned k-NN would predict from them. It reads no test label."""
    assert given.confidences is not None
    values = given.values.copy()
    for repeat, tested, training_sizes in _splits(problem, folds):
        values[repeat, tested] = metric.predict_classes(given.confidences[repeat, tested], training_sizes)
    return replace(given, values=values)


def rule_note(metric: Metric) -> str:
    """For a file that has only confidences."""
    opening = "The file has no predictions, so each is the class with the highest confidence"
    if not metric.class_balance:
        return f"{opening}."
    return f"{opening}, after weighting the rare classes as tuned k-NN does for {metric.label}."


def _splits(problem: Problem, folds: Folds) -> Iterator[tuple[int, Bools, Ints]]:
    """Each split's repeat, its test rows, and the class sizes of its training rows."""
    labels = problem.labels
    for repeat, fold in folds.splits():
        sizes = np.bincount(labels[folds.train_mask(repeat, fold)], minlength=problem.n_classes)
        yield repeat, folds.test_mask(repeat, fold), sizes


class Doubt(NamedTuple):
    """Something other than skill that may have decided a verdict, and both methods' predictions without it."""

    cause: Literal["rule", "shift"]
    loser: Predictions
    winner: Predictions
    suspicion: str
    """The start of a warning."""
    terms: str
    """How the two were put on equal terms, as it reads before "balanced accuracy is 71% against 70%"."""
    cure: str


def uses_confidences(problem: Problem, folds: Folds, metric: Metric) -> bool:
    """Whether a verdict on this metric can depend on the methods' confidences, so that they must be loaded."""
    return metric.needs_confidences or metric.class_balance > 0 or _has_shift(problem, folds)


def doubts(problem: Problem, folds: Folds, loser: Predictions, winner: Predictions, metric: Metric) -> Iterator[Doubt]:
    """The doubts about a verdict that these classes and folds give reason for."""
    if metric.class_balance:
        yield from _about_the_rule(problem, folds, loser, winner, metric)
    if not _has_shift(problem, folds):
        return
    suspicion = "This difference largely reflects the folds, which differ in their class shares"
    cure = "Folds with equal class shares would decide it."
    if metric.is_ranking:
        loser, winner = _ranked_within_folds(folds, loser), _ranked_within_folds(folds, winner)
        yield Doubt("shift", loser, winner, suspicion, "With rows ranked only within their fold", cure)
    elif not folds.forward and loser.confidences is not None:
        # In time order, following the class shares as they change is a skill.
        moved = _moved_to_overall_shares(problem, folds, loser, metric)
        yield Doubt("shift", moved, winner, suspicion, "Allowing for each training fold's own shares", cure)


def _about_the_rule(
    problem: Problem, folds: Folds, loser: Predictions, winner: Predictions, metric: Metric
) -> Iterator[Doubt]:
    sizes = np.bincount(problem.labels)
    if sizes.max() < _UNEQUAL_CLASSES * sizes[sizes > 0].min():
        return
    rule = "the 0.5 threshold" if problem.n_classes == 2 else "predicting the likeliest class (a 0.5 threshold of two)"
    plain = default_metric(problem.task)

    def best_rule(given: Predictions) -> Predictions:
        if given.confidences is None:
            return given
        rules = [given, *(with_knn_rule(problem, folds, given, one) for one in (metric, plain))]
        return max(rules, key=lambda one: pool(problem, folds, one, metric).value)

    if loser.confidences is not None:
        yield Doubt(
            "rule",
            best_rule(loser),
            best_rule(winner),
            f"This difference largely reflects {rule}",
            "With each method's confidences weighted as suits the rare classes",
            "Weigh the classes when you predict, or compare with `metric=auc`, which has no threshold.",
        )
    elif winner.confidences is not None and _favours_largest_class(problem, folds, loser):
        # Labels cannot be weighted afterwards, so the other method gives up its weights.
        yield Doubt(
            "rule",
            loser,
            with_knn_rule(problem, folds, winner, plain),
            f"This difference may only reflect {rule}",
            "With both methods predicting the likeliest class",
            "Weigh the classes equally, or send only confidences, which are then weighted as k-NN's are.",
        )


def _favours_largest_class(problem: Problem, folds: Folds, given: Predictions) -> bool:
    """Whether it predicts that class at least as often as it occurs, as unweighted classifiers do, but not always."""
    sizes = np.bincount(problem.labels[folds.tested.any(axis=0)])
    return bool(sizes.max() / sizes.sum() <= np.mean(given.values[folds.tested] == sizes.argmax()) < 1)


def _has_shift(problem: Problem, folds: Folds) -> bool:
    """Stratified folds have none: a class's rows in two of them differ by at most one."""
    if not problem.n_classes or folds.n_folds == 1:
        return False
    by_repeat = (class_counts(problem, fold_of) for fold_of in folds.fold_of)
    return any(np.ptp(counts, axis=0).max() > 1 or class_shift(counts).max() > SMALL_SHIFT for counts in by_repeat)


def _ranked_within_folds(folds: Folds, given: Predictions) -> Predictions:
    """Each confidence replaced by its quantile among those of its fold, so that every fold's model has one scale."""
    assert given.confidences is not None
    quantiles: Floats = np.full(given.confidences.shape, np.nan)
    for repeat, fold in folds.splits():
        tested = folds.test_mask(repeat, fold)
        for code, column in enumerate(as_probabilities(given.confidences[repeat, tested]).T):
            _, level_of, counts = np.unique(column, return_inverse=True, return_counts=True)
            quantiles[repeat, tested, code] = ((counts.cumsum() - counts / 2) / len(column))[level_of]
    # A last column, of no class, brings each row's sum to 1. Rescaling the rows would change their ranks.
    quantiles /= quantiles.shape[-1]
    return replace(given, confidences=np.dstack([quantiles, 1 - quantiles.sum(axis=2)]))


def _moved_to_overall_shares(problem: Problem, folds: Folds, given: Predictions, metric: Metric) -> Predictions:
    """By Bayes' rule, what each fold's model would have said had its training rows had the whole table's shares."""
    assert given.confidences is not None
    values, confidences = given.values.copy(), given.confidences.copy()
    overall = np.bincount(problem.labels, minlength=problem.n_classes)
    for repeat, tested, training_sizes in _splits(problem, folds):
        before = given.confidences[repeat, tested]
        moved: Floats = before * (overall / np.maximum(training_sizes, 1))
        confidences[repeat, tested] = moved / np.maximum(moved.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        # A method may have a rule of its own, so a prediction changes only where the shift changed it.
        old, new = metric.predict_classes(before, training_sizes), metric.predict_classes(moved, overall)
        values[repeat, tested] = np.where(old == new, values[repeat, tested], new)
    return Predictions(values, confidences)
