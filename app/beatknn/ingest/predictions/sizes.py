"""Keeps the limits in agreement: a dataset is accepted only if a file of predictions for it will be too."""

from dataclasses import replace

import numpy as np

from beatknn.errors import TooLargeError
from beatknn.ingest.options import Limits
from beatknn.problem import MAX_CONFIDENCES, NEVER_TESTED, Folds
from beatknn.table import Table

_NUMBER_BYTES = 20
"""A float64 with all its digits."""
_CONFIDENCE_BYTES = 9
"""Six decimals and a comma."""
_REPEAT_AND_FOLD_BYTES = 7


def limits_for_predictions(limits: Limits, folds: Folds) -> Limits:
    """The file has a line for each row in each repeat, which may be more lines than a dataset can have."""
    return replace(limits, max_rows=max(limits.max_rows, folds.fold_of.size))


def check_predictions_will_fit(table: Table, repeats: int, limits: Limits, *, needs_confidences: bool) -> None:
    """Refuses a dataset whose plainest file of predictions would be past `limits`. It needs no folds yet."""
    problem, given = table.problem, table.given_folds
    lines = problem.n_rows * repeats if given is None else int((given != NEVER_TESTED).sum())
    slots = problem.n_rows * repeats if given is None else given.size
    if needs_confidences and slots * problem.n_classes > MAX_CONFIDENCES:
        raise TooLargeError(
            f"This `metric` needs confidences, and rows × repeats × classes is {slots * problem.n_classes:,}, above "
            f"the limit of {MAX_CONFIDENCES:,}. Lower `repeats`, send fewer rows, or choose another `metric`."
        )
    columns, line_bytes = 2, len(f"{table.row_ids.max()},\r\n") + _mean_prediction_bytes(table)
    if slots > problem.n_rows:
        columns, line_bytes = columns + 2, line_bytes + _REPEAT_AND_FOLD_BYTES
    if needs_confidences:
        columns, line_bytes = columns + problem.n_classes, line_bytes + problem.n_classes * _CONFIDENCE_BYTES
    for size, limit, unit in (
        (lines * columns, limits.max_cells, "cells"),
        (lines * line_bytes, limits.max_bytes, "bytes"),
    ):
        if size > limit:
            raise TooLargeError(
                f"A method's predictions for this dataset would be a file of {lines:,} lines and about {size:,.0f} "
                f"{unit}, above the limit of {limit:,} {unit}. Lower `repeats`, or send fewer rows."
            )


def _mean_prediction_bytes(table: Table) -> float:
    if table.classes is None:
        return _NUMBER_BYTES
    return float(np.array([len(label.encode()) for label in table.classes])[table.problem.labels].mean())
