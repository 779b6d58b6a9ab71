"""One method against another on the same folds: the paired test and its verdict."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from beatknn.compare.significance import ALPHA, FIRST_TEST, TESTS, Estimate, Pooled, fold_scores, pool, repeats_of
from beatknn.metrics import Metric, MetricName, get_metric, scorers
from beatknn.problem import Folds, Predictions, Problem, Verdict

# A comparison in plain sentences.

TUNED_KNN = "tuned k-NN"


def verdict_sentence(comparison: "Comparison", method: str, against: str, metric: Metric) -> str:
    opening = {
        "better": f"{method} beats {against}",
        "worse": f"{method} is worse than {against}",
        "equivalent": f"{method} is practically equivalent to {against}",
        "inconclusive": f"These data cannot tell {method} from {against}",
    }[comparison.verdict]
    ours, theirs = _told_apart(comparison, metric)
    sentence = f"{opening}: {metric.label} {ours} against {theirs}"
    if comparison.interval is None or comparison.p_value is None:
        return f"{sentence}, on too few test rows for a test."
    if comparison.p_value == 1 and comparison.verdict == "equivalent" and not any(comparison.interval):
        return f"{sentence}, with no difference in any fold."
    change, low, high = map(metric.format_difference, (comparison.difference, *comparison.interval))
    p_value = "p < 0.001" if comparison.p_value < 0.001 else f"p = {comparison.p_value:.3f}"
    return f"{sentence}, {metric.describe_difference(change)} (95% interval {low} to {high}, {p_value})."


def what_would_settle(comparison: "Comparison", metric: Metric, tested: int, unit: str) -> str:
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


def _told_apart(comparison: "Comparison", metric: Metric) -> list[str]:
    """Both scores, with a little more precision if they would otherwise look the same."""
    for more in range(3):
        shown = [metric.format(score, more) for score in (comparison.score, comparison.baseline_score)]
        if shown[0] != shown[1] or not comparison.difference:
            break
    return shown


# Flags on a score that is too good or too poor to be what its sender meant.

IMPLAUSIBLE_ERROR_SHARE = 0.1
IMPLAUSIBLE_MIN_MISTAKES = 5
"""A baseline with fewer mistakes than this is easily beaten tenfold by luck."""


def implausibility_flags(
    problem: Problem,
    folds: Folds,
    method: Predictions,
    baseline: Predictions,
    metric: Metric,
    scores: tuple[Pooled, Pooled],
) -> list[str]:
    """`scores` are the method's and the baseline's."""
    error, baseline_error = (metric.error(score.value) for score in scores)
    mistakes = int(np.count_nonzero((baseline.values != problem.y) & folds.tested)) / folds.n_repeats
    if metric.needs_confidences and not metric.relative:
        # A ranking's error is a share of the rarer rows, whatever labels were predicted.
        mistakes = baseline_error * scores[1].effective_rows
    if mistakes >= IMPLAUSIBLE_MIN_MISTAKES and error < IMPLAUSIBLE_ERROR_SHARE * baseline_error:
        return [
            "Implausibly good: the error is under a tenth of tuned k-NN's. Check that no test row's "
            "target reached training, feature selection or tuning."
        ]
    if problem.n_classes:
        scorer = scorers.balanced_accuracy if metric.balanced else scorers.accuracy
        ours, theirs = (
            np.mean([scorer(rows).score for rows in repeats_of(problem, folds, one, confidences=False)])
            for one in (method, baseline)
        )
        if 2 * ours < 1 / problem.n_classes < theirs / 1.5:
            return [
                "Implausibly poor: under half of what guessing would score. Check that the labels are not "
                "swapped and that each prediction has its own row_id."
            ]
    return []


# One method against another on the same folds: the paired test and its verdict.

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


def paired_difference(
    problem: Problem,
    folds: Folds,
    method: Predictions,
    baseline: Predictions,
    metric: MetricName,
    *,
    test: str = FIRST_TEST,
) -> Estimate:
    """How much better `method` is, with the standard error, the degrees of freedom and the terms behind them."""
    record = get_metric(metric)
    ours, theirs = (pool(problem, folds, one, record) for one in (method, baseline))
    return _estimate(problem, folds, ours, theirs, record, test)


def compare(
    problem: Problem,
    folds: Folds,
    method: Predictions,
    baseline: Predictions,
    metric: MetricName,
    *,
    test: str = FIRST_TEST,
    margin: float | None = None,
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
        A key of `beatknn.compare.significance.TESTS`. Each protocol names its own.
    margin : float, optional
        The largest difference that is of no practical matter, in the metric's units. Default: the metric's.

    Raises
    ------
    UndefinedMetricError
        If the metric needs confidences and a method has none.

    Examples
    --------
    >>> rows = np.arange(200)
    >>> problem, folds = Problem(np.zeros((200, 0)), np.zeros(0, bool), rows % 2.0, 2), Folds(rows[None] // 20)
    >>> ours, theirs = (Predictions((problem.y + (rows % gap == 0))[None] % 2) for gap in (19, 5))
    >>> found = compare(problem, folds, ours, theirs, "accuracy", test="paired_rows")
    >>> found.verdict, round(found.difference, 3), found.degrees_of_freedom
    ('better', 0.145, 199)
    """
    record = get_metric(metric)
    ours, theirs = (pool(problem, folds, one, record) for one in (method, baseline))
    found = _estimate(problem, folds, ours, theirs, record, test)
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
        not_worse=verdict == "equivalent" or low > -margin,
        probabilities={"better": 1 - not_better, "equivalent": not_better - worse, "worse": worse},
        standard_error=found.standard_error,
        degrees_of_freedom=found.degrees_of_freedom,
        detectable=found.detectable(),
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


def summarise(comparison: Comparison, method_name: str, metric: MetricName, *, against: str = TUNED_KNN) -> str:
    """The verdict as one sentence of plain text."""
    return verdict_sentence(comparison, method_name, against, get_metric(metric))


def _estimate(problem: Problem, folds: Folds, ours: Pooled, theirs: Pooled, metric: Metric, test: str) -> Estimate:
    found = TESTS[test](problem, folds).estimate(ours.minus(theirs) if metric.higher_is_better else theirs.minus(ours))
    difference = metric.difference(ours.value, theirs.value)
    return replace(found, value=difference if abs(difference) > _SAME_SCORE * theirs.value else 0.0)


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
