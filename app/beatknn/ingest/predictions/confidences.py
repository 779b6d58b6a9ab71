"""The probability that a prediction file gives to each class."""

import re

import numpy as np

from beatknn.ingest.cells.labels import look_up
from beatknn.ingest.predictions.columns import PredictionColumns
from beatknn.ingest.raw import as_cells
from beatknn.ingest.wording import listed, quoted
from beatknn.problem import Floats, Ints

_OWN = r"confidence\.(.+)"
# caret and pandas name a column by its class alone.
_BARE = r"(.+)"
# As mlr3, tidymodels, RapidMiner, KNIME and people write them.
_OTHERS = (
    r"(?:confidence|conf|probability|proba|prob|p|\.pred|pred)[ _.:-](.+)",
    r"(?:confidence|probability|prob|p) ?\((?:[^=]*=)?(.+)\)",
    r"(.+)[ _.](?:confidence|probability|proba|prob)",
    _BARE,
)
# Confidences rounded to two decimals may miss a sum of 1, though never by more than this.
_MOST_ROUNDING = 0.05
# Calibration moves a few close calls to the other side.
_USUAL_CONTRADICTIONS = 0.02


def read_confidences(file: PredictionColumns, classes: tuple[str, ...], *, needed: bool) -> Floats | None:
    """(lines, classes), or None. Faults in columns that were only guessed to be confidences refuse nothing."""
    if labels := _labels(file, _OWN):
        return _read(file, labels, classes)
    for pattern in _OTHERS:
        labels = _labels(file, pattern)
        codes = _class_codes(list(labels.values()), classes)
        labels = {at: classes[code] for at, code in zip(labels, codes, strict=True) if code >= 0}
        if not labels or (pattern == _BARE and len(labels) < len(classes) and not needed):
            continue
        earlier, names = len(file.faults), listed(quoted(file.names[at]) for at in labels)
        confidences = _read(file, labels, classes)
        if len(file.faults) > earlier and not needed:
            file.notes.append(f"{names} were not used as confidences. {' '.join(file.faults[earlier:])}")
            del file.faults[earlier:]
            return None
        if confidences is not None:
            file.notes.append(f"The confidences were taken from {names}.")
        return confidences
    return None


def check_against_predictions(file: PredictionColumns, confidences: Floats, predicted: Ints) -> None:
    """Warns if the predicted class is often not the likeliest, as when two columns' names are swapped."""
    own = confidences[np.arange(len(predicted)), predicted]
    contradicts = own < confidences.max(axis=1) - 1e-9
    if contradicts.mean() <= _USUAL_CONTRADICTIONS:
        return
    count = f"{int(contradicts.sum()):,} of {len(predicted):,} rows"
    if confidences.shape[1] == 2:
        below, above = (confidences[predicted == code, 1] for code in (0, 1))
        if len(below) and len(above) and below.max() < above.min():
            file.notes.append(f"The predictions cut the confidences at another threshold than 0.5, changing {count}.")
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


def _class_codes(labels: list[str], classes: tuple[str, ...]) -> Ints:
    """As `look_up`, but also for labels that R has made into names: `Iris.setosa`, `X1`."""
    codes = look_up(as_cells(labels), classes)
    dotted = [re.sub(r"[^\w.]", ".", label) for label in classes]
    in_r = [name if re.match(r"[^\W\d_]", label) else f"X{name}" for label, name in zip(classes, dotted, strict=True)]
    for spellings in (dotted, in_r):
        codes = np.where(codes >= 0, codes, look_up(as_cells(labels), spellings))
    return codes


def _read(file: PredictionColumns, labels: dict[int, str], classes: tuple[str, ...]) -> Floats | None:
    file.used.update(labels)
    columns, codes = list(labels), _class_codes(list(labels.values()), classes)
    values = np.column_stack([file.numbers(at) for at in columns])
    if np.isnan(values).all() and all(not file.reader.read(file.raw.columns[at]).words.any() for at in columns):
        return None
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
    return np.asarray(ordered / np.where(np.abs(sums - 1) < 1e-9, 1.0, sums))
