"""Where a method gains over k-NN: on which kinds of rows, and in which classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beatknn.complexity.rows.hardness import KINDS
from beatknn.metrics import default_metric, get_metric
from beatknn.metrics.scorers import TestRows
from beatknn.problem import Ints, MetricName, Predictions, Problem
from beatknn.staged import Arrays

_NOTE = (
    "Descriptive, with no test behind it. A row's kind comes from its neighbours' targets, so the "
    "overlapping rows are those that k-NN tends to get wrong: almost any other method gains there, "
    "and loses on the safe rows."
)


def gain_by_kind(
    rows: Arrays,
    problem: Problem,
    method: Predictions,
    baseline: Predictions,
    classes: Sequence[str] | None = None,
    metric: MetricName | None = None,
) -> dict[str, Any]:
    """Both scores and the gain, pooled over the repeats, ready for JSON. A positive gain favours the method.

    Classification is scored by accuracy; regression by `metric`, RMSE unless given.
    A group with no tested row has null scores.
    """
    scored_by = get_metric(metric) if metric and not problem.n_classes else default_metric(problem.task)
    tested = ~(np.isnan(method.values) | np.isnan(baseline.values))
    row_of = np.nonzero(tested)[1]
    truth, predicted = problem.y[row_of], [each.values[tested] for each in (method, baseline)]

    def table(group_of: Ints, names: Sequence[str]) -> list[dict[str, Any]]:
        lines = []
        counts, groups = np.bincount(group_of[tested.any(axis=0)], minlength=len(names)), group_of[row_of]
        for group, name in enumerate(names):
            line = {"name": name, "rows": int(counts[group]), "method": None, "baseline": None, "gain": None}
            if counts[group]:
                own = groups == group
                ours, theirs = (scored_by.score(TestRows(truth[own], values[own])) for values in predicted)
                gain = scored_by.difference(ours, theirs)
                line |= {"method": ours, "baseline": theirs, "gain": gain}
            lines.append(line)
        return lines

    names = classes or [str(code) for code in range(problem.n_classes)]
    return {
        "metric": scored_by.name,
        "note": _NOTE,
        "by_kind": table(rows["kind"], KINDS),
        "by_class": table(problem.labels, names) if problem.n_classes else None,
    }
