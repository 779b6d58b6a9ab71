"""Reads a method's out-of-fold predictions, and checks them against the dataset's rows and folds.

The file may have our own columns, or those of OpenML, mlr3, caret, tidymodels or Weka.
"""

from dataclasses import dataclass, replace

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.ingest.formats import load, weka
from beatknn.ingest.predictions.answers import (
    check_against_predictions,
    check_truth,
    find_prediction,
    read_confidences,
    read_predicted,
    settle_doubt,
)
from beatknn.ingest.predictions.places import Places, check_order, find_places, refusal
from beatknn.ingest.predictions.tools import PredictionColumns, header_test
from beatknn.ingest.raw import DEFAULT_LIMITS, NO_OPTIONS, Limits, ReadRequest, quoted
from beatknn.problem import MAX_CONFIDENCES, NEVER_TESTED, Floats, Folds, Predictions
from beatknn.table import Table
from beatknn.words import listed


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
    # The file has a line for each row in each repeat, which may be more lines than a dataset can have.
    limits = replace(limits, max_rows=max(limits.max_rows, folds.fold_of.size))
    raw = load(content, ReadRequest(NO_OPTIONS, limits, header_test(table), guess_layout=False))
    if table.classes and weka.is_from_weka(raw):
        weka.rewrite(raw, table.classes)
    file = PredictionColumns(raw, table, use_targets=use_targets)
    places = find_places(file, table, folds)
    misplaced = len(file.faults)
    truth = table.problem.y[places.rows] if places and use_targets and not misplaced else None
    labels, confidences = _answers(file, table, truth)
    lacks = {
        "row_id": places is None,
        "prediction": labels is None and confidences is None and len(file.faults) == misplaced,
    }
    if places is None or lacks["prediction"]:
        is_target = lacks["prediction"] and file.find(table.target) is not None
        why = f", and {quoted(table.target)} is the dataset's target" if is_target else ""
        raise file.lacking([name for name, is_lacking in lacks.items() if is_lacking], why)
    if file.faults:
        message = " ".join(file.faults)
        raise refusal(message, file, table, folds) if misplaced else InputError(message)

    if labels is None:
        assert confidences is not None
        predicted = confidences.argmax(axis=1).astype(np.float64)
    else:
        predicted = labels
        if confidences is not None:
            check_against_predictions(file, confidences, labels.astype(np.int64))
    is_checked = truth is not None and check_truth(file, table, truth, predicted, strict=places.is_assumed)
    if places.is_assumed:
        if not is_checked and folds.n_folds > 1 and not _fits_in_order(predicted, truth, places, table, folds):
            raise file.lacking(["row_id"], ", and its lines do not seem to be in the dataset's order")
        file.notes.append("The file has no row_id, so its lines were taken to be the test rows, in order.")
    keys = [predicted, *([] if truth is None else [truth]), *([] if confidences is None else confidences.T)]
    check_order(file, places, table, folds, keys)
    if confidences is not None and folds.fold_of.size * confidences.shape[1] > MAX_CONFIDENCES:
        confidences = None
        file.notes.append(f"The confidences were left out: the dataset would have more than {MAX_CONFIDENCES:,}.")

    def arranged(given: Floats) -> Floats:
        result = np.full((*folds.fold_of.shape, *given.shape[1:]), np.nan)
        result[places.repeats, places.rows] = given
        return result

    predictions = Predictions(arranged(predicted), None if confidences is None else arranged(confidences))
    return PredictionFile(predictions, tuple(file.notes), tuple(file.warnings), labels is not None)


def _answers(file: PredictionColumns, table: Table, truth: Floats | None) -> tuple[Floats | None, Floats | None]:
    """The predictions and the confidences, as far as the file has them."""
    at, doubtful = find_prediction(file, table, truth)
    labels = None if at is None else read_predicted(file, at, table)
    confidences = read_confidences(file, table.classes, labels) if table.classes else None
    if at is None and (at := settle_doubt(file, table, doubtful, confidences)) is not None:
        labels = read_predicted(file, at, table)
    if at is not None and not file.is_named(at, "prediction"):
        file.notes.insert(0, f"The predictions were taken from {quoted(file.names[at])}.")
    unused = file.unused_names(r"(?i)conf(idence|[ _.])|prob|score|^\.pred")
    if table.classes and confidences is None and unused:
        file.notes.append(f"Not used: {listed(map(quoted, unused))}. Name confidences `confidence.<class>`.")
    return labels, confidences


def _fits_in_order(predicted: Floats, truth: Floats | None, places: Places, table: Table, folds: Folds) -> bool:
    """Whether the predictions follow the targets far beyond chance, and better than if they came fold after fold."""
    if truth is None:
        return False

    def agreement(targets: Floats) -> float:
        """In standard errors above that of a random order."""
        if table.classes is None:
            with np.errstate(all="ignore"):
                return float(np.nan_to_num(np.corrcoef(predicted, targets)[0, 1]) * np.sqrt(len(targets)))
        shares = (np.bincount(codes.astype(np.int64), minlength=len(table.classes)) for codes in (predicted, targets))
        chance = float(np.dot(*shares)) / len(targets) ** 2
        return float(((predicted == targets).mean() - chance) / np.sqrt((chance * (1 - chance) + 1e-12) / len(targets)))

    by_fold = np.lexsort((folds.fold_of[places.repeats, places.rows], places.repeats))
    return agreement(truth) >= max(3.0, agreement(truth[by_fold]))


# Keeps the limits in agreement: a dataset is accepted only if a file of predictions for it will be too.

_NUMBER_BYTES = 20
"""A float64 with all its digits."""
_CONFIDENCE_BYTES = 9
"""Six decimals and a comma."""
_REPEAT_AND_FOLD_BYTES = 7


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
