"""Finds the columns of a prediction file, under the names that each tool gives them."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.labels import look_up
from beatknn.ingest.numbers import NumberReader, read_in_unit
from beatknn.ingest.raw import RawTable, as_cells, as_mask, counted, listed, name_key, quoted
from beatknn.problem import Bools, Floats, Ints
from beatknn.table import Table

# Ours and OpenML's first, then those of mlr3, caret, tidymodels and Weka. Where several occur, the first counts.
ROW_NAMES = ("row_id", "row_ids", "rowIndex", ".row", "ID", "inst#")
PREDICTION_NAMES = ("prediction", ".pred_class", ".pred", "predicted", "response", "y_pred", "predictions")
TRUTH_NAMES = ("correct", "truth", "obs", "actual", "y_true")

_HEADER_KEYS = {name_key(name) for name in (*ROW_NAMES, *PREDICTION_NAMES)} - {"id"}


def is_header(row: Sequence[str]) -> bool:
    keys = set(map(name_key, row))
    with_id = "id" in keys and any(key.startswith(("conf", "prob", "pred")) for key in keys)
    return len(row) > 1 and (with_id or not _HEADER_KEYS.isdisjoint(keys))


class PredictionColumns:
    """A prediction file's columns, and what has been noticed in them so far.

    `faults` refuse the file, and are reported all at once. `warnings` cast doubt on its score. `notes` say what was
    guessed or left unused.
    """

    def __init__(self, raw: RawTable) -> None:
        self.raw, self.names = raw, raw.names or []
        self._keys = [name_key(name) for name in self.names]
        self.reader = NumberReader(raw, markers=None)
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self.used: set[int] = set()

    def find(self, *names: str) -> int | None:
        """The position of the first of these names that the file has, whatever its case and punctuation."""
        found = (at for key in map(name_key, names) for at, own in enumerate(self._keys) if own == key)
        return next((at for at in found if at not in self.used), None)

    def take(self, *names: str) -> int | None:
        """As `find`, and the column can then serve no other purpose."""
        at = self.find(*names)
        if at is not None:
            if (copies := self._keys.count(self._keys[at])) > 1:
                raise InputError(f"The file has {copies} columns named {self.names[at]}. Keep one.")
            self.used.add(at)
        return at

    def is_named(self, at: int, name: str) -> bool:
        return self._keys[at] == name_key(name)

    def lacking(self, names: Sequence[str]) -> InputError:
        found = self.names or [self.raw.text(at)[0].as_py() for at in range(min(21, len(self.raw.columns)))]
        return InputError(
            f"The file has no column named {' or '.join(names)}. Its {'columns are' if self.names else 'first row is'} "
            f"{listed(map(quoted, found), 20)}. Its first line should be `row_id,prediction`, with row_id counted "
            "from 0. One `confidence.<class>` for each class can follow `prediction`, or take its place."
        )

    def numbers(self, at: int, unit: str | None = None) -> Floats:
        """NaN for anything that is not a number. With `unit`, the cells are read as the dataset's target was."""
        cells = self.raw.columns[at]
        numbers = self.reader.read(cells) if unit is None else read_in_unit(self.reader, cells, unit)
        if numbers.doubt is not None:
            self.reader.checked(numbers, cells, self.names[at], "Mend the cell.")
        return numbers.values

    def examples(self, wrong: Bools, example: Callable[[int], str]) -> str:
        return listed(f"{example(row)} on {self.raw.place(row)}" for row in np.flatnonzero(wrong)[:6])

    def report(self, wrong: Bools, fault: str, example: Callable[[int], str], cure: str) -> None:
        if wrong.any():
            rows = counted(int(wrong.sum()), "row")
            self.faults.append(f"{rows} with {fault}: {self.examples(wrong, example)}. {cure}")

    def shown(self, at: int) -> Callable[[int], str]:
        return lambda row: quoted(str(self.raw.columns[at][row].as_py()))

    def refuse_faults(self) -> None:
        if self.faults:
            raise InputError(" ".join(self.faults))

    def unused_names(self, pattern: str) -> list[str]:
        return [name for at, name in enumerate(self.names) if at not in self.used and re.search(pattern, name)]


# The probability that a prediction file gives to each class.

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


# Checks the true values that a prediction file carries. This is the only step that looks at the dataset's targets.

# These may as well be a copy of the predictions, or something else, so a mismatch is only a warning.
_LIKELY_NAMES = ("true", "true_label", "observed", "label", "target", "class", "y", "y_test")


def check_truth(file: PredictionColumns, table: Table, truth: Floats, predicted: Floats) -> None:
    """Refuses or warns if the file's true values are not `truth`, which is the dataset's target for each line."""
    certain = file.find(*TRUTH_NAMES)
    at = certain if certain is not None else file.find(table.target, *_LIKELY_NAMES)
    if at is None:
        return
    name, cells = quoted(file.names[at]), file.raw.text(at)
    stated = ~as_mask(pc.is_in(cells, file.reader.markers))
    if table.classes is None:
        values = file.numbers(at, table.target_unit)
    else:
        codes = look_up(cells, table.classes)
        values = np.where(codes < 0, np.nan, codes)
    if not stated.any() or (file.is_named(at, "correct") and _says_whether_right(file, at, truth == predicted)):
        return
    if np.isnan(values[stated]).mean() > 0.5:
        file.notes.append(f"{name} does not hold the dataset's target values, so the rows were not checked by it.")
        return
    margin = 0.0 if table.classes else _rounding(values, truth)
    wrong = stated & (np.abs(values - truth) > margin)
    if not wrong.any():
        return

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
    if certain is not None:
        raise InputError(message)
    file.warnings.append(message)


def _says_whether_right(file: PredictionColumns, at: int, right: Bools) -> bool:
    """OpenML's `correct` is the true value, but people also use the name for a yes or no."""
    answers = look_up(file.raw.text(at), ("0", "1", "false", "true", "no", "yes"))
    return bool(((answers >= 0) & (answers % 2 == right)).all())


def _rounding(values: Floats, truth: Floats) -> Floats:
    """How far a true value may be off, for having been printed with few digits."""
    given = values[np.isfinite(values)]
    decimals = next((digits for digits in range(7) if np.allclose(given.round(digits), given, 1e-12, 0)), 7)
    return np.asarray(min(0.51 * 10.0**-decimals, 0.2 * float(truth.std())) + 1e-4 * np.abs(truth))
