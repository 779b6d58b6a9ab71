"""A comparison in plain sentences."""

import math
from typing import TYPE_CHECKING

from beatknn.metrics import Metric

if TYPE_CHECKING:
    from beatknn.compare.paired import Comparison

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
