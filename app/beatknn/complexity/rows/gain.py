"""Where a method gains over k-NN: on which kinds of rows, and in which classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beatknn.complexity.rows.hardness import KINDS
from beatknn.problem import Floats, Ints, Metric, Predictions, Problem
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
    metric: Metric | None = None,
) -> dict[str, Any]:
    """Both scores and the gain, pooled over the repeats, ready for JSON. A positive gain favours the method.

    Classification is scored by accuracy; regression by `metric`, RMSE unless given.
    A group with no tested row has null scores.
    """
    scored_by = "accuracy" if problem.n_classes else metric or "rmse"
    tested = ~(np.isnan(method.values) | np.isnan(baseline.values))
    row_of = np.nonzero(tested)[1]
    errors = np.array([each.values[tested] for each in (method, baseline)]) - problem.y[row_of]

    def score(part: Floats) -> float:
        if scored_by == "accuracy":
            return float(np.mean(part == 0))
        return float(np.mean(np.abs(part)) if scored_by == "mae" else np.hypot.reduce(np.abs(part)) / len(part) ** 0.5)

    def table(group_of: Ints, names: Sequence[str]) -> list[dict[str, Any]]:
        lines = []
        counts, groups = np.bincount(group_of[tested.any(axis=0)], minlength=len(names)), group_of[row_of]
        for group, name in enumerate(names):
            line = {"name": name, "rows": int(counts[group]), "method": None, "baseline": None, "gain": None}
            if counts[group]:
                ours, theirs = map(score, errors[:, groups == group])
                gain = ours - theirs if problem.n_classes else theirs - ours
                line |= {"method": ours, "baseline": theirs, "gain": gain}
            lines.append(line)
        return lines

    names = classes or [str(code) for code in range(problem.n_classes)]
    return {
        "metric": scored_by,
        "note": _NOTE,
        "by_kind": table(rows["kind"], KINDS),
        "by_class": table(problem.labels, names) if problem.n_classes else None,
    }
