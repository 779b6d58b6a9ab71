"""Finds the columns of a prediction file, under the names that each tool gives them."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.cells.measurements import read_in_unit
from beatknn.ingest.cells.numbers import NumberReader
from beatknn.ingest.raw import RawTable
from beatknn.ingest.wording import counted, listed, name_key, quoted
from beatknn.problem import Bools, Floats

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
