"""A prediction file's columns, the tool that wrote them, and the names that each tool gives them."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.numbers import NumberReader, looks_numeric, read_in_unit
from beatknn.ingest.raw import RawTable, counted, listed, name_key, quoted
from beatknn.problem import Bools, Floats
from beatknn.table import Table

# Names are matched whatever their case and punctuation, so `pred` is also tidymodels' `.pred`.
ROW_NAMES = ("row_id", "row_ids", "rowIndex", ".row")
INDEX_NAMES = ("Unnamed: 0", "index", "__index_level_0__")
TRUTH_NAMES = ("correct", "truth", "obs", "actual", "y_true")
_PREDICTION_NAMES = (
    *("prediction", "predictions", "predicted", "predict", "pred", "preds", "response", "y_pred", "y_hat", "oof_pred"),
    *("pred_class", "pred_label", "predicted_class", "predicted_label", "predicted_value", "prediction_label"),
)
_MARKS_OF_TOOLS = {
    "Weka": ({"inst#", "actual", "predicted"},),
    "mlr3": ({"row_ids"}, {"truth", "response"}),
    "caret": ({"rowIndex"},),
    "tidymodels": ({".row"},),
    "PyCaret": ({"predictionlabel"}, {"Label", "Score"}),
}


def prediction_names(target: str) -> tuple[str, ...]:
    """RapidMiner, KNIME and people put the target's name in that of the predictions."""
    spelled = (
        f"prediction({target})",
        f"predicted_{target}",
        f"pred_{target}",
        f"{target}_pred",
        f"{target}_predicted",
    )
    return *_PREDICTION_NAMES, *spelled


def header_test(table: Table) -> Callable[[Sequence[str]], bool]:
    """Recognises the header of a file of predictions for this table."""
    values = {name_key(label) for label in table.classes or ()}
    known = set(map(name_key, (*ROW_NAMES, "inst#", table.target, *prediction_names(table.target)))) - values - {""}

    def is_header(row: Sequence[str]) -> bool:
        keys = set(map(name_key, row))
        with_id = "id" in keys and any(key.startswith(("conf", "prob", "pred")) for key in keys)
        # pandas and AutoGluon name the columns of probabilities by their classes alone.
        by_class = bool(values) and values <= keys and (not row[0] or not any(map(looks_numeric, row)))
        return with_id or by_class or tuple(row) == table.classes or not known.isdisjoint(keys)

    return is_header


class PredictionColumns:
    """A prediction file's columns, and what has been noticed in them so far.

    `faults` refuse the file, and are reported all at once. `warnings` cast doubt on its score. `notes` say what was
    guessed or left unused. A column is `used` once it has a purpose, and can then have no other.
    """

    def __init__(self, raw: RawTable, table: Table, *, is_sealed: bool) -> None:
        self.raw, self.names, self.is_sealed = raw, raw.names or [], is_sealed
        self._keys = [name_key(name) for name in self.names]
        self.reader = NumberReader(raw, markers=None)
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []
        marks = ((tool, mark) for tool, marks in _MARKS_OF_TOOLS.items() for mark in marks)
        self.tool = next((tool for tool, mark in marks if mark <= {*self.names, *self._keys}), None)
        self.used = self._copied_from(table)

    def _copied_from(self, table: Table) -> set[int]:
        """PyCaret and many scripts add their predictions to the dataset's own columns, whatever those are called."""
        features = {feature.name for feature in table.features}
        if self.tool not in (None, "PyCaret") or 2 * len(features.intersection(self.names)) <= len(features):
            return set()
        own = features.union(table.columns) - {table.target, "row_id", "prediction", "repeat", ""}
        return {at for at, name in enumerate(self.names) if name in own}

    def find_all(self, *names: str) -> list[int]:
        """The unused columns that have one of these names, in the names' order."""
        keys = dict.fromkeys(map(name_key, names))
        return [at for key in keys for at, own in enumerate(self._keys) if own == key and at not in self.used]

    def find(self, *names: str) -> int | None:
        return next(iter(self.find_all(*names)), None)

    def take(self, *names: str) -> int | None:
        """As `find`, and the column is then used."""
        at = self.find(*names)
        if at is not None:
            if (copies := len(self.find_all(self.names[at]))) > 1:
                raise InputError(f"The file has {copies} columns named {self.names[at]}. Keep one.")
            self.used.add(at)
        return at

    def is_named(self, at: int, name: str) -> bool:
        return self._keys[at] == name_key(name)

    def unused_names(self, pattern: str = "") -> list[str]:
        return [name for at, name in enumerate(self.names) if at not in self.used and re.search(pattern, name)]

    def lacking(self, names: Sequence[str], why: str = "") -> InputError:
        found = self.names or [self.raw.text(at)[0].as_py() for at in range(min(21, len(self.raw.columns)))]
        return InputError(
            f"The file has no column named {' or '.join(names)}{why}. "
            f"Its {'columns are' if self.names else 'first row is'} {listed(map(quoted, found), 20)}. "
            "Its first line should be `row_id,prediction`, with row_id counted from 0. "
            "One `confidence.<class>` for each class can follow `prediction`, or take its place."
        )

    def numbers(self, at: int, unit: str | None = None) -> Floats:
        """NaN for anything that is not a number. With `unit`, the cells are read as the dataset's target was."""
        cells = self.raw.columns[at]
        numbers = self.reader.read(cells) if unit is None else read_in_unit(self.reader, cells, unit)
        if numbers.doubt is not None:
            self.reader.checked(numbers, cells, self.names[at], "Mend the cell.")
        return numbers.values

    def decimals(self, values: Floats) -> int:
        """The decimals that the values were printed with, or 15. Weka prints three or more, less any final zeros."""
        given = values[np.isfinite(values)]
        tried = range(3 * (self.tool == "Weka"), 15)
        return next((digits for digits in tried if np.allclose(given.round(digits), given, 1e-14, 0)), 15)

    def note_rounding(self, effect: str) -> None:
        option = {"Weka": "Add -decimals 12 to Weka's -classifications", "PyCaret": "Give predict_model round=12"}
        self.notes.append(f"{effect} {option.get(self.tool or '', 'Write more decimals')} for the exact score.")

    def examples(self, wrong: Bools, example: Callable[[int], str]) -> str:
        return listed(f"{example(row)} on {self.raw.place(row)}" for row in np.flatnonzero(wrong)[:6])

    def report(self, wrong: Bools, fault: str, example: Callable[[int], str], cure: str) -> None:
        if wrong.any():
            rows = counted(int(wrong.sum()), "row")
            self.faults.append(f"{rows} with {fault}: {self.examples(wrong, example)}. {cure}")

    def shown(self, at: int) -> Callable[[int], str]:
        return lambda row: quoted(str(self.raw.columns[at][row].as_py()))
