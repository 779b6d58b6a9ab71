"""One method against another on the same folds: the verdict, flags on an implausible score, and the words for both."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from beatknn import metrics
from beatknn.compare.fairness import BETTER_METRICS, doubts
from beatknn.compare.significance import (
    ALPHA,
    Estimate,
    Pooled,
    SignificanceTest,
    fold_scores,
    pool,
    repeats_of,
    verdict_test,
)
from beatknn.errors import InputError
from beatknn.knn.protocols import NEWEST
from beatknn.metrics import Metric, MetricName, Scored, TestRows, get_metric
from beatknn.problem import Folds, Predictions, Problem, Verdict

IMPLAUSIBLE_ERROR_SHARE = 0.1
IMPLAUSIBLE_MIN_MISTAKES = 5
"""A baseline with fewer mistakes than this is easily beaten tenfold by luck."""

SAME_PREDICTION = 1e-6
"""Confidences this close, or numbers within this share of the baseline's error, differ only by a file's rounding."""

_SAME_SCORE = 1e-12
"""Scores this close differ only by the order of their sums."""


@dataclass(frozen=True)
class Comparison:
    """Every difference is signed so that positive favours the method."""

    score: float
    baseline_score: float
    difference: float
    interval: tuple[float, float] | None
    """95%, around `difference`. None, like the test's other figures, if too few rows are tested."""
    p_value: float | None
    verdict: Verdict
    margin: float
    not_worse: bool
    probabilities: dict[str, float] | None
    """That the true difference is above the margin ("better"), within it ("equivalent") or "worse"."""
    fold_differences: list[float]
    """Empty if some fold gives the metric no value."""
    test: str
    flags: list[str]
    """Sentences on why the score is implausible; mostly none."""
    standard_error: float | None = None
    degrees_of_freedom: float | None = None
    detectable: float | None = None
    """The true difference that this test would find four times in five."""
    variance_factor: float | None = None
    """See `Terms`."""
    fold_terms: list[float] = field(default_factory=list)
    """If the test takes folds as its units, the value that it takes for each. Their weighted mean is `difference`."""
    doubt: str | None = None
    """A warning, if the difference rests on the decision rule or on the shift between folds: see `fairness.py`."""


def paired_difference(
    problem: Problem,
    folds: Folds,
    method: Predictions,
    baseline: Predictions,
    metric: MetricName,
    *,
    test: str = NEWEST.test,
) -> Estimate:
    """How much better `method` is, with the standard error, the degrees of freedom and the terms behind them."""
    record = get_metric(metric)
    ours, theirs = (pool(problem, folds, one, record) for one in (method, baseline))
    return _estimate(verdict_test(test, problem, folds), ours, theirs, record)


def compare(
    problem: Problem,
    folds: Folds,
    method: Predictions,
    baseline: Predictions,
    metric: MetricName,
    *,
    test: str = NEWEST.test,
    margin: float | None = None,
    against_knn: bool = True,
) -> Comparison:
    """Test one method's out-of-fold predictions against another's.

    Parameters
    ----------
    problem, folds
        The dataset and its folds. The features are not used.
    method, baseline : Predictions
        The baseline may be any other method.
    metric : str
        A key of `beatknn.metrics.METRICS`.
    test : str
        A key of `beatknn.compare.significance.TESTS`. Each protocol names its own. Default: the newest's.
    margin : float, optional
        The largest difference that is of no practical matter, in the metric's units. Default: the metric's.
    against_knn : bool
        Whether `baseline` is tuned k-NN, which weighs rare classes where the metric rewards it. A method is then not
        called worse only because it does not. Between two other methods, such a verdict stands, with a warning.

    Raises
    ------
    UndefinedMetricError
        If the metric needs confidences and a method has none.

    Examples
    --------
    >>> rows = np.arange(200)
    >>> problem, folds = Problem(np.zeros((200, 0)), np.zeros(0, bool), rows % 2.0, 2), Folds(rows[None] // 20)
    >>> ours, theirs = (Predictions((problem.y + (rows % gap == 0))[None] % 2) for gap in (19, 5))
    >>> found = compare(problem, folds, ours, theirs, "accuracy")
    >>> found.verdict, round(found.difference, 3), found.degrees_of_freedom
    ('better', 0.145, 199)
    """
    record = get_metric(metric)
    ours, theirs = (pool(problem, folds, one, record) for one in (method, baseline))
    tester = verdict_test(test, problem, folds)
    found = _estimate(tester, ours, theirs, record)
    margin = record.default_margin(theirs.value) if margin is None else margin
    by_fold = zip(*(fold_scores(problem, folds, one, record) for one in (method, baseline)), strict=True)
    untested = Comparison(
        score=ours.value,
        baseline_score=theirs.value,
        difference=found.value,
        interval=None,
        p_value=None,
        verdict="inconclusive",
        margin=margin,
        not_worse=False,
        probabilities=None,
        fold_differences=[record.difference(*pair) for pair in by_fold],
        fold_terms=(found.value + found.terms.deviations).tolist() if found.terms.unit == "fold" else [],
        test=found.test,
        flags=implausibility_flags(problem, folds, method, baseline, record, (ours, theirs)),
    )
    if _same_predictions(folds, method, baseline, record, untested):
        return replace(
            untested,
            interval=(min(found.value, 0.0), max(found.value, 0.0)),
            p_value=1.0,
            verdict="equivalent",
            not_worse=True,
            probabilities={"better": 0.0, "equivalent": 1.0, "worse": 0.0},
            standard_error=0.0,
            degrees_of_freedom=found.degrees_of_freedom,
            detectable=0.0,
            variance_factor=found.terms.variance_factor,
        )
    if not can_test(found):
        return untested
    found, doubt = _allowing_for_doubts(problem, folds, (method, baseline), record, tester, found, against_knn)
    low, high = found.interval()
    widest = record.bounds[1] - record.bounds[0]
    low, high = max(min(low, found.value), -widest), min(max(high, found.value), widest)
    verdict = verdict_of(low, high, margin)
    worse, not_better = found.probability_below(-margin), found.probability_below(margin)
    return replace(
        untested,
        interval=(low, high),
        p_value=found.p_value(),
        verdict=verdict,
        not_worse=bool(verdict == "equivalent" or low > -margin),
        probabilities={"better": 1 - not_better, "equivalent": not_better - worse, "worse": worse},
        standard_error=found.standard_error,
        degrees_of_freedom=found.degrees_of_freedom,
        detectable=found.detectable(),
        doubt=doubt,
        variance_factor=found.terms.variance_factor,
    )


def can_test(found: Estimate) -> bool:
    """A handful of rows that all show the same difference gives an interval of no width, and no evidence."""
    return found.degrees_of_freedom > 0 and (found.standard_error > 0 or found.value == 0 or found.p_value() < ALPHA)


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    """From the ends of the difference's interval."""
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "equivalent" if -margin < low and high < margin else "inconclusive"


def _estimate(test: SignificanceTest, ours: Pooled, theirs: Pooled, metric: Metric) -> Estimate:
    found = test.estimate(ours.minus(theirs) if metric.higher_is_better else theirs.minus(ours))
    difference = metric.difference(ours.value, theirs.value)
    return replace(found, value=difference if abs(difference) > _SAME_SCORE * theirs.value else 0.0)


def _allowing_for_doubts(
    problem: Problem,
    folds: Folds,
    methods: tuple[Predictions, Predictions],
    metric: Metric,
    test: SignificanceTest,
    found: Estimate,
    against_knn: bool,
) -> tuple[Estimate, str | None]:
    """The estimate, and a warning if the loser would not lose on equal terms.

    Under protocol 3 the interval is then widened until it reaches the one on equal terms. So the verdict, the p-value
    and any test across datasets all follow from the one standard error.
    """
    low, high = found.interval()
    if low <= 0 <= high:
        return found, None
    method_loses = high < 0
    loser, winner = methods if method_loses else methods[::-1]
    for doubt in doubts(problem, folds, loser, winner, metric):
        of_loser, of_winner = (pool(problem, folds, one, metric) for one in (doubt.loser, doubt.winner))
        loser_at_best = _estimate(test, of_loser, of_winner, metric).interval()[1]
        if loser_at_best < 0:
            continue
        ours, theirs = (of_loser.value, of_winner.value)[:: 1 if method_loses else -1]
        warning = (
            f"{doubt.suspicion}. {doubt.terms}, {metric.label} is {metric.format(ours)} against "
            f"{metric.format(theirs)}. {doubt.cure}"
        )
        if test.allows_for_doubts and (doubt.cause == "shift" or (against_knn and method_loses)):
            # A little further, so that an interval that ends at exactly 0 is not rounded into a verdict.
            found = found.widened_to(1.01 * abs(found.value) + loser_at_best)
        return found, warning
    return found, None


def _same_predictions(
    folds: Folds, method: Predictions, baseline: Predictions, metric: Metric, scores: Comparison
) -> bool:
    if not metric.needs_confidences:
        tolerance = SAME_PREDICTION * scores.baseline_score if metric.unit == "target" else 0.0
        return bool(np.abs(method.values - baseline.values)[folds.tested].max() <= tolerance)
    assert method.confidences is not None and baseline.confidences is not None
    # Tiny confidences can all be that close and still be ranked otherwise, so the scores must agree too.
    return abs(scores.difference) <= metric.default_margin(scores.baseline_score) / 10 and bool(
        np.abs(method.confidences - baseline.confidences)[folds.tested].max() <= SAME_PREDICTION
    )


def implausibility_flags(
    problem: Problem,
    folds: Folds,
    method: Predictions,
    baseline: Predictions,
    metric: Metric,
    scores: tuple[Pooled, Pooled],
) -> list[str]:
    """Why a score is too good or too poor to be what its sender meant. `scores` are the method's and the baseline's."""
    error, baseline_error = (metric.error(score.value) for score in scores)
    mistakes = int(np.count_nonzero((baseline.values != problem.y) & folds.tested)) / folds.n_repeats
    if metric.is_ranking:
        # A ranking's error is a share of the rarer rows, whatever labels were predicted.
        mistakes = baseline_error * scores[1].effective_rows
    if mistakes >= IMPLAUSIBLE_MIN_MISTAKES and error < IMPLAUSIBLE_ERROR_SHARE * baseline_error:
        cause = "Check that no test row's target reached training, feature selection or tuning."
        if np.array_equal(method.values[folds.tested], np.broadcast_to(problem.y, folds.tested.shape)[folds.tested]):
            cause = f"Every prediction equals its target, so the file may hold the targets themselves. {cause}"
        return [f"Implausibly good: the error is under a tenth of tuned k-NN's. {cause}"]
    if not problem.n_classes:
        return []

    def of_both(scorer: Callable[[TestRows], Scored], confidences: bool = False) -> Iterator[float]:
        for one in (method, baseline):
            repeats = repeats_of(problem, folds, one, confidences=confidences)
            yield float(np.mean([scorer(rows).score for rows in repeats]))

    guessing, (ours, theirs) = 1 / problem.n_classes, of_both(metrics.balanced_accuracy)
    # Predicting a rare class too often has a low accuracy too, but only swapped labels fail on every class.
    if ours < guessing:
        ours, theirs = (ours, theirs) if metric.balanced else of_both(metrics.accuracy)
        if 2 * ours < guessing < theirs / 1.5:
            return ["Implausibly poor: under half of what guessing would score. Check that the labels are not swapped."]
    if metric.needs_confidences and all(np.ptp(problem.y[tested]) for tested in folds.tested):
        ours, theirs = of_both(metrics.auc, confidences=True)
        if 2 * ours < 0.5 < theirs / 1.5:
            return [
                "Implausibly poor: the confidences rank the rows backwards. Check that each confidence column is "
                "named after the right class."
            ]
    return []


def check_margin(problem: Problem, metric: Metric, margin: float) -> None:
    """Refuses a margin under which any method would pass. It was most likely meant as a percentage."""
    if metric.relative:
        limit = metric.of_guessing(problem)
        what, example = f"the whole {metric.label} of a constant guess, {metric.format(limit)}", "Give it in that unit."
    else:
        limit = metric.bounds[1] - metric.bounds[0]
        what, example = f"the whole range of {metric.label}", "Write two points as 0.02."
    if margin >= limit > 0:
        shown = f"{100 * margin:g} points" if metric.percent else f"{margin:g}"
        raise InputError(
            f"`margin` is {margin:g}, which is at least {what}. {example}",
            field="margin",
            on_page=f"A margin of {shown} is at least {what}. Give a smaller one.",
        )


# The words that go with a verdict: its sentence, why it may mislead, and what would settle it.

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
