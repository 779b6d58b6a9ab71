"""Where a method and k-NN predict differently, and which of them is right."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from beatknn.problem import Folds, Predictions, Problem

__all__ = ["Disagreement", "Disagreements", "disagreements"]


@dataclass(frozen=True)
class Disagreement:
    row: int
    """Position in the problem: `Table.row_ids[row]` is its row_id."""
    repeat: int
    fold: int
    truth: float
    """A class code or a number, like `method` and `baseline`."""
    method: float
    baseline: float
    right: Literal["method", "baseline", "neither"]


@dataclass(frozen=True)
class Disagreements:
    """Counts of predictions, over all repeats. In regression the nearer prediction is the right one."""

    compared: int
    differing: int
    method_right: int
    baseline_right: int
    neither_right: int
    rows: list[Disagreement]
    """The first in file order; in regression, those furthest apart."""


def disagreements(
    problem: Problem, folds: Folds, method: Predictions, baseline: Predictions, limit: int = 20
) -> Disagreements:
    repeats, rows = np.nonzero(folds.tested & (method.values != baseline.values))
    truth, ours, theirs = problem.y[rows], method.values[repeats, rows], baseline.values[repeats, rows]
    if problem.n_classes:
        method_right, baseline_right = ours == truth, theirs == truth
        first = np.arange(min(limit, len(rows)))
    else:
        lead = np.abs(theirs - truth) - np.abs(ours - truth)
        method_right, baseline_right = lead > 0, lead < 0
        first = np.argsort(-np.abs(ours - theirs), kind="stable")[:limit]
    return Disagreements(
        compared=int(folds.tested.sum()),
        differing=len(rows),
        method_right=int(method_right.sum()),
        baseline_right=int(baseline_right.sum()),
        neither_right=int((~method_right & ~baseline_right).sum()),
        rows=[
            Disagreement(
                row=int(rows[i]),
                repeat=int(repeats[i]),
                fold=int(folds.fold_of[repeats[i], rows[i]]),
                truth=float(truth[i]),
                method=float(ours[i]),
                baseline=float(theirs[i]),
                right="method" if method_right[i] else "baseline" if baseline_right[i] else "neither",
            )
            for i in first
        ],
    )
