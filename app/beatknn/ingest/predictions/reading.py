"""A method's out-of-fold predictions, checked against the dataset's rows and folds."""

from dataclasses import dataclass, replace

import numpy as np

from beatknn.errors import TooLargeError
from beatknn.ingest.formats import load, weka
from beatknn.ingest.labels import look_up
from beatknn.ingest.options import DEFAULT_LIMITS, NO_OPTIONS, Limits
from beatknn.ingest.predictions.columns import (
    PREDICTION_NAMES,
    ROW_NAMES,
    PredictionColumns,
    check_against_predictions,
    check_truth,
    is_header,
    read_confidences,
)
from beatknn.ingest.predictions.places import find_places
from beatknn.ingest.raw import ReadRequest, listed, quoted
from beatknn.problem import MAX_CONFIDENCES, NEVER_TESTED, Floats, Folds, Predictions
from beatknn.table import Table

# Keeps the limits in agreement: a dataset is accepted only if a file of predictions for it will be too.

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


# A method's out-of-fold predictions, checked against the dataset's rows and folds.


@dataclass(frozen=True, eq=False)
class PredictionFile:
    predictions: Predictions
    notes: tuple[str, ...]
    """What was guessed, such as that rows count from 1."""
    warnings: tuple[str, ...]
    """Reasons to doubt the score, such as confidences that contradict the predictions."""
    labels_given: bool
    """False if the file has only confidences. Each prediction is then the class with the highest."""


def read_predictions(content: bytes, table: Table, folds: Folds, limits: Limits = DEFAULT_LIMITS) -> Predictions:
    """As `read_prediction_file`, without the notes and warnings."""
    return read_prediction_file(content, table, folds, limits).predictions


def read_prediction_file(
    content: bytes, table: Table, folds: Folds, limits: Limits = DEFAULT_LIMITS, *, use_targets: bool = True
) -> PredictionFile:
    """Reads one prediction for each test row in each repeat, or refuses the file with all that is wrong in it.

    Parameters
    ----------
    content : bytes
        The file, in any format that a dataset can have.
    table, folds : Table, Folds
        The dataset that was predicted, and its folds.
    limits : Limits
        The largest file to accept.
    use_targets : bool
        Whether true values in the file are checked against the dataset's. With False, which a sealed test set
        needs, `table.problem` is never read, so no result or message depends on a target.
    """
    raw = load(content, ReadRequest(NO_OPTIONS, limits_for_predictions(limits, folds), is_header, guess_layout=False))
    if table.classes and weka.is_from_weka(raw):
        weka.rewrite(raw, table.classes)
    file = PredictionColumns(raw)
    id_at, prediction_at = file.take(*ROW_NAMES), file.take(*PREDICTION_NAMES, *_named_after(table.target))
    predicted = None if prediction_at is None else _predicted(file, prediction_at, table)
    confidences = read_confidences(file, table.classes, needed=predicted is None) if table.classes else None
    no_answers = predicted is None and confidences is None and not file.faults
    if id_at is None or no_answers:
        raise file.lacking([name for name, absent in (("row_id", id_at is None), ("prediction", no_answers)) if absent])
    if prediction_at is not None and not file.is_named(prediction_at, "prediction"):
        file.notes.append(f"The predictions were taken from {quoted(file.names[prediction_at])}.")
    repeats, rows = find_places(file, id_at, table.row_ids, folds)
    file.refuse_faults()

    labels_given = predicted is not None
    if predicted is None:
        assert confidences is not None
        predicted = confidences.argmax(axis=1).astype(np.float64)
    elif confidences is not None:
        check_against_predictions(file, confidences, predicted.astype(np.int64))
    elif table.classes and (unused := file.unused_names(r"(?i)conf(idence|[ _.])|prob|score|^\.pred")):
        file.notes.append(f"Not used: {listed(map(quoted, unused))}. Name confidences `confidence.<class>`.")
    if confidences is not None and folds.fold_of.size * confidences.shape[1] > MAX_CONFIDENCES:
        confidences = None
        file.notes.append(f"The confidences were left out: the dataset would have more than {MAX_CONFIDENCES:,}.")
    if use_targets:
        check_truth(file, table, table.problem.y[rows], predicted)

    def arranged(given: Floats) -> Floats:
        result = np.full((*folds.fold_of.shape, *given.shape[1:]), np.nan)
        result[repeats, rows] = given
        return result

    predictions = Predictions(arranged(predicted), None if confidences is None else arranged(confidences))
    return PredictionFile(predictions, tuple(file.notes), tuple(file.warnings), labels_given)


def _named_after(target: str) -> tuple[str, ...]:
    """RapidMiner and KNIME put the target's name in that of the predictions."""
    return f"prediction({target})", f"predicted_{target}"


def _predicted(file: PredictionColumns, at: int, table: Table) -> Floats:
    if table.classes is None:
        values = file.numbers(at, table.target_unit or None)
        fault = "a prediction that is missing, NaN or not a finite number"
        file.report(~np.isfinite(values), fault, file.shown(at), "Predict a number for every row.")
        return values
    codes = look_up(file.raw.text(at), table.classes)
    cure = f"The classes are {listed(map(quoted, table.classes), 10)}."
    file.report(codes < 0, "a missing or unknown label", file.shown(at), cure)
    return codes.astype(np.float64)
