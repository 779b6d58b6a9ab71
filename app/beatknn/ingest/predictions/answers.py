"""What a prediction file answers: its predictions and confidences, and the true values that it may carry."""

import re

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells import look_up
from beatknn.ingest.predictions.tools import TRUTH_NAMES, PredictionColumns, prediction_names
from beatknn.ingest.raw import Cells, as_cells, as_mask, quoted
from beatknn.problem import Bools, Floats, Ints
from beatknn.table import Table
from beatknn.words import listed


def class_codes(cells: Cells, classes: tuple[str, ...]) -> Ints:
    """Each cell's class, or -1. R and others respell labels as names: `Iris.setosa`, `Iris_setosa`, `X0`, `TRUE.`."""
    codes = look_up(cells, classes)
    if set(classes) == {"F", "T"}:
        codes = np.where(codes >= 0, codes, look_up(cells, [{"F": "FALSE", "T": "TRUE"}[label] for label in classes]))
    for sign in "._" if (codes < 0).any() else "":
        names = [re.sub(rf"[^\w{sign}]", sign, re.sub(r"^(-?\d+)\.0+$", r"\1", label)) for label in classes]
        starts = [re.match(r"[^\W\d_]|\.(?!\d)", label) for label in classes]
        for spelled in ([name if start else f"X{name}" for name, start in zip(names, starts, strict=True)], names):
            codes = np.where(codes >= 0, codes, look_up(cells, spelled))
    return codes


def _values(file: PredictionColumns, at: int, table: Table) -> Floats:
    """The column as class codes or as numbers, with NaN for any other cell."""
    if table.classes is None:
        return file.numbers(at, table.target_unit or None)
    codes = class_codes(file.raw.text(at), table.classes)
    return np.where(codes < 0, np.nan, codes)


def _margin(file: PredictionColumns, values: Floats, truth: Floats, table: Table) -> Floats:
    """How far a true value may be off, for having been printed with few digits."""
    if table.classes is not None:
        return np.zeros(len(truth))
    decimals = min(file.decimals(values), 9)
    # Whole numbers may be other values altogether, and not rounded ones.
    most = np.inf if decimals >= 3 else 0.2 * float(truth.std())
    return np.asarray(min(0.51 * 10.0**-decimals, most) + 1e-4 * np.abs(truth))


# The predictions.


def find_prediction(file: PredictionColumns, table: Table, truth: Floats | None) -> tuple[int | None, list[int]]:
    """The column that is named as a prediction; and those that may be one, though they are named as a target is.

    `truth` is the dataset's target for each line, if it may be looked at. A column that holds it is no prediction.
    """
    named = file.find_all(*prediction_names(table.target), *(["Label"] if "Score" in file.names else []))
    # Without its signs, tidymodels' confidence `.pred_s` is spelled as `preds` is.
    confidences = {f".pred_{label}" for label in table.classes or ()} - {".pred_class"}
    named = [at for at in named if file.names[at] not in confidences]
    doubtful = file.find_all(table.target, "response")
    if file.tool == "mlr3":
        doubtful = [at for at in doubtful if file.names[at] != "response"]
    sure = [at for at in named if at not in doubtful]
    if truth is not None:
        values = {at: _values(file, at, table) for at in doubtful}
        doubtful = [
            at for at, own in values.items() if not (abs(own - truth) <= _margin(file, own, truth, table)).all()
        ]
    rivals = sure + [at for at in doubtful if sure and not file.is_named(at, table.target)]
    if others := [at for at in rivals if not file.raw.text(at).equals(file.raw.text(rivals[0]))]:
        names = listed(quoted(file.names[at]) for at in (rivals[0], *others))
        raise InputError(f"Several columns could be the prediction: {names}. Keep one, and name it `prediction`.")
    file.used.update(sure)
    return next(iter(sure), None), doubtful


def settle_doubt(file: PredictionColumns, table: Table, doubtful: list[int], confidences: Floats | None) -> int | None:
    """AutoGluon names its predictions as the target is named. Such a column counts only if no other could."""
    if len(doubtful) != 1 or file.tool is not None:
        return None
    at = doubtful[0]
    if file.names[at] == "prediction":
        is_prediction = True
    elif confidences is not None:
        is_prediction = (_values(file, at, table) == confidences.argmax(axis=1)).mean() > 0.98
    else:
        is_prediction = len(file.unused_names()) == 1 + (file.find(*TRUTH_NAMES) not in (None, at))
    if not is_prediction:
        return None
    file.used.add(at)
    return at


def read_predicted(file: PredictionColumns, at: int, table: Table) -> Floats:
    values = _values(file, at, table)
    if table.classes is not None:
        cure = f"The classes are {listed(map(quoted, table.classes), 10)}."
        cure += " Weka's CSV output has the labels in full." if file.tool == "Weka" else ""
        file.report(np.isnan(values), "a missing or unknown label", file.shown(at), cure)
        return values
    fault = "a prediction that is missing, NaN or not a finite number"
    file.report(~np.isfinite(values), fault, file.shown(at), "Predict a number for every row.")
    if file.tool in _USUAL_DECIMALS and not file.faults:
        decimals = file.decimals(values)
        if decimals == _USUAL_DECIMALS[file.tool] and 10.0**-decimals > 0.01 * values.std():
            file.note_rounding(f"The predictions have {decimals} decimals, which is coarse for this target.")
    return values


# The confidences.

_USUAL_DECIMALS = {"Weka": 3, "PyCaret": 4}
_OWN = r"confidence\.(.+)"
# caret and pandas name a column by its class alone.
_BARE = r"(.+)"
# As mlr3, tidymodels, RapidMiner, KNIME, PyCaret, H2O and people write them.
_OTHERS = (
    r"(?:confidence|conf|probability|proba|prob|p|\.pred|pred|prediction_score|score|y_proba?)[ _.:-](.+)",
    r"p(\d+)",
    r"(?:confidence|probability|prob|p) ?\((?:[^=]*=)?(.+)\)",
    r"(.+)[ _.](?:confidence|probability|proba|prob)",
    _BARE,
)
# Confidences rounded to two decimals may miss a sum of 1, though never by more than this.
_MOST_ROUNDING = 0.05
# Calibration moves a few close calls to the other side.
_USUAL_CONTRADICTIONS = 0.02


def read_confidences(file: PredictionColumns, classes: tuple[str, ...], predicted: Floats | None) -> Floats | None:
    """(lines, classes), or None. Faults in columns that were only guessed to be confidences refuse nothing."""
    if labels := _labels(file, _OWN):
        return _read(file, labels, classes)
    for pattern in _OTHERS:
        labels = _labels(file, pattern)
        codes = class_codes(as_cells(list(labels.values())), classes)
        labels = {at: classes[code] for at, code in zip(labels, codes, strict=True) if code >= 0}
        labels = _without_parameters(file, labels) if pattern == _BARE else labels
        if not labels or (pattern == _BARE and len(labels) < len(classes) and predicted is not None):
            continue
        earlier, names = len(file.faults), listed(quoted(file.names[at]) for at in labels)
        confidences = _read(file, labels, classes)
        if len(file.faults) > earlier and predicted is not None:
            file.notes.append(f"{names} were not used as confidences. {' '.join(file.faults[earlier:])}")
            del file.faults[earlier:]
            return None
        if confidences is not None:
            file.notes.append(f"The confidences were taken from {names}.")
        return confidences
    # Weka and PyCaret give the predicted class's probability. With two classes, it tells both.
    at = file.find("prediction_score", "Score") if file.tool in _USUAL_DECIMALS else None
    if at is None or predicted is None or len(classes) != 2:
        return None
    own = file.numbers(at)
    if not ((own >= 0) & (own <= 1)).all():
        return None
    file.used.add(at)
    first = np.where(predicted == 0, own, 1 - own)
    return _unrounded(file, np.column_stack([first, 1 - first]), file.decimals(own))


def _without_parameters(file: PredictionColumns, labels: dict[int, str]) -> dict[int, str]:
    """caret's tuned `k` or `C` may be spelled as a class is. Unlike that class's confidence, it never varies."""
    varying = {at: label for at, label in labels.items() if pc.count_distinct(file.raw.columns[at]).as_py() > 1}
    return {at: label for at, label in labels.items() if at in varying or label not in varying.values()}


def _unrounded(file: PredictionColumns, confidences: Floats, decimals: int) -> Floats:
    """A rounded 0 stands for anything under half of the last digit. Log loss would take it for certainty."""
    if not (file.tool == "Weka" or decimals == _USUAL_DECIMALS.get(file.tool or "")) or confidences.all():
        return confidences
    floor = 0.25 * 10.0**-decimals
    if decimals < 9:
        file.note_rounding(f"The confidences have {decimals} decimals, so each 0 was read as {floor:.{decimals + 2}f}.")
    raised = np.maximum(confidences, floor)
    return np.asarray(raised / raised.sum(axis=1, keepdims=True))


def check_against_predictions(file: PredictionColumns, confidences: Floats, predicted: Ints) -> None:
    """Warns if a class has less confidence where it is predicted than elsewhere, as when two names are swapped."""
    own = confidences[np.arange(len(predicted)), predicted]
    contradicts = own < confidences.max(axis=1) - 1e-9
    if contradicts.mean() <= _USUAL_CONTRADICTIONS:
        return
    count = f"{int(contradicts.sum()):,} of {len(predicted):,} rows"
    rows, inside = (np.bincount(predicted, weights, confidences.shape[1]) for weights in (None, own))
    # The mean where it is predicted is below the mean of all rows. Multiplied out, as a class may never be predicted.
    if not (inside * len(predicted) < confidences.sum(axis=0) * rows * (1 - 1e-9)).any():
        file.notes.append(f"In {count}, the prediction is not the likeliest class, as with another threshold.")
        return
    file.warnings.append(
        f"The confidences contradict the predictions: in {count}, the first on "
        f"{file.raw.place(int(contradicts.argmax()))}, the predicted class has a lower confidence than another. "
        "Check that each confidence column is named after the right class."
    )


def _labels(file: PredictionColumns, pattern: str) -> dict[int, str]:
    """The class label in the name of each unused column that fits the pattern."""
    matches = {at: re.fullmatch(pattern, name, re.IGNORECASE | re.DOTALL) for at, name in enumerate(file.names)}
    return {at: match[1] for at, match in matches.items() if match and at not in file.used}


def _read(file: PredictionColumns, labels: dict[int, str], classes: tuple[str, ...]) -> Floats | None:
    file.used.update(labels)
    columns, codes = list(labels), class_codes(as_cells(list(labels.values())), classes)
    values = np.column_stack([file.numbers(at) for at in columns])
    if np.isnan(values).all() and all(not file.reader.read(file.raw.columns[at]).words.any() for at in columns):
        return None
    decimals = file.decimals(values) if file.tool in _USUAL_DECIMALS else 15
    if len(classes) == 2 and len(columns) == 1 and codes[0] >= 0:
        file.notes.append(f"The confidence of {quoted(classes[1 - codes[0]])} is 1 minus that of the other class.")
        values, codes, columns = np.column_stack([values, 1 - values]), np.append(codes, 1 - codes), columns * 2
    counts = np.bincount(codes[codes >= 0], minlength=len(classes))
    # OpenML has a column for every declared class, even one without rows. It gets next to no confidence.
    strangers = (codes < 0) & ~(np.nan_to_num(values).clip(0, 1).mean(axis=0) <= _MOST_ROUNDING)
    faults = {
        "no column for": [classes[code] for code in np.flatnonzero(counts == 0)],
        "several columns for": [classes[code] for code in np.flatnonzero(counts > 1)],
        "a column for the unknown class": [labels[columns[at]] for at in np.flatnonzero(strangers)],
    }
    if found := [f"{fault} {listed(map(quoted, which))}" for fault, which in faults.items() if which]:
        file.faults.append(
            f"The confidences have {'; '.join(found)}. Give one `confidence.<class>` for each class, or none."
        )
        return None

    outside = ~((values >= -1e-6) & (values <= 1 + 1e-6))
    cure = "Give probabilities, or leave the confidence columns out."
    file.report(
        outside.sum(axis=1) > 0,
        "a confidence that is missing, NaN or outside 0 to 1",
        lambda row: file.shown(columns[outside[row].argmax()])(row),
        cure,
    )
    values = values.clip(0, 1)
    sums = values.sum(axis=1)
    off = ~outside.any(axis=1) & (np.abs(sums - 1) > min(_MOST_ROUNDING, 0.005 * len(columns)) + 1e-6)
    file.report(off, "confidences that do not sum to 1", lambda row: f"{sums[row]:.4g}", cure)
    ordered = values[:, np.argsort(codes)[-len(classes) :]]
    ordered[ordered.sum(axis=1) == 0] = 1.0
    sums = ordered.sum(axis=1, keepdims=True)
    return _unrounded(file, ordered / np.where(np.abs(sums - 1) < 1e-9, 1.0, sums), decimals)


# The true values.

# These may as well be a copy of the predictions, or something else, so a mismatch is only a warning.
_LIKELY_NAMES = ("true", "true_label", "observed", "label", "target", "class", "y", "y_test")


def check_truth(file: PredictionColumns, table: Table, truth: Floats, predicted: Floats, *, strict: bool) -> bool:
    """Whether the file has true values that are `truth`, the dataset's target for each line. Others refuse or warn.

    With `strict`, a mismatch refuses the file under any name.
    """
    certain = file.find(*TRUTH_NAMES)
    at = certain if certain is not None else file.find(table.target, *_LIKELY_NAMES)
    if at is None:
        return False
    name, cells = quoted(file.names[at]), file.raw.text(at)
    stated = ~as_mask(pc.is_in(cells, file.reader.markers))
    values = _values(file, at, table)
    if not stated.any() or (file.is_named(at, "correct") and _says_whether_right(file, at, truth == predicted)):
        return False
    if np.isnan(values[stated]).mean() > 0.5:
        file.notes.append(f"{name} does not hold the dataset's target values, so the rows were not checked by it.")
        return False
    margin = _margin(file, values, truth, table)
    wrong = stated & (np.abs(values - truth) > margin)
    if not wrong.any():
        return True

    def example(line: int) -> str:
        own = table.classes[int(truth[line])] if table.classes else f"{truth[line]:.6g}"
        return f"{file.shown(at)(line)} for {quoted(own)}"

    if (np.abs(predicted - truth) <= margin).all():
        cause = "The predictions do equal the dataset's targets, so the two columns seem to be swapped."
    else:
        cause = "So its rows are not numbered as the dataset's are: row_id counts the rows of the uploaded file from 0."
    message = (
        f"The file's true values, in {name}, differ from the dataset's in {int(wrong.sum()):,} of {len(wrong):,} rows: "
        f"{file.examples(wrong, example)}. {cause}"
    )
    if certain is not None or strict:
        raise InputError(message)
    file.warnings.append(message)
    return False


def _says_whether_right(file: PredictionColumns, at: int, right: Bools) -> bool:
    """OpenML's `correct` is the true value, but people also use the name for a yes or no."""
    answers = look_up(file.raw.text(at), ("0", "1", "false", "true", "no", "yes"))
    return bool(((answers >= 0) & (answers % 2 == right)).all())
