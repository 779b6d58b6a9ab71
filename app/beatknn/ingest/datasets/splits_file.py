"""A `splits` file: the user's folds, with repeats.

OpenML's has the columns `type`, `rowid`, `repeat` and `fold`, and lists each fold's TRAIN and TEST rows.
Our own folds.csv has no `type`, and lists the test rows only.
"""

from dataclasses import replace

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.cells.labels import look_up
from beatknn.ingest.cells.numbers import NumberReader
from beatknn.ingest.datasets.file import DatasetFile
from beatknn.ingest.formats import load
from beatknn.ingest.options import NO_OPTIONS, Limits
from beatknn.ingest.raw import RawTable, ReadRequest
from beatknn.ingest.wording import counted, errors_in, listed, name_key, quoted
from beatknn.problem import NEVER_TESTED, Bools, Ints

_FORM = "Send OpenML's split file, or the columns `row_id,repeat,fold` with a line for each test row."


def read_splits(content: bytes, file: DatasetFile, used: Bools, limits: Limits) -> Ints:
    """The fold in which each used row is tested, of shape (repeats, rows)."""
    with errors_in("splits"):
        # OpenML lists every row once for each fold, so the file is far longer than its dataset.
        roomy = replace(limits, max_rows=max(limits.max_rows, limits.max_cells // 4))
        request = ReadRequest(NO_OPTIONS, roomy, lambda row: "rowid" in map(name_key, row), guess_layout=False)
        fold_of = _fold_of(_SplitsColumns(load(content, request)), used, limits)
    repeats, folds = len(fold_of), int(fold_of.max()) + 1
    file.notes.add(f"`splits` gives {counted(repeats, 'repeat')} of {counted(folds, 'fold')}, numbered from 0.")
    return fold_of


class _SplitsColumns:
    def __init__(self, raw: RawTable) -> None:
        self.raw, self._reader = raw, NumberReader(raw, markers=None)
        self._positions = {name_key(name): at for at, name in enumerate(raw.names or ())}
        if "rowid" not in self._positions or self._positions.keys().isdisjoint({"fold", "type"}):
            found = raw.names or [raw.text(at)[0].as_py() for at in range(len(raw.columns))]
            raise InputError(f"It needs a row_id and a fold, and its columns are {listed(map(quoted, found))}. {_FORM}")

    def has(self, name: str) -> bool:
        return name in self._positions

    def refuse(self, wrong: Bools, name: str, fault: str) -> None:
        if wrong.any():
            row, at = int(wrong.argmax()), self._positions[name]
            cell = quoted(self.raw.text(at)[row].as_py())
            raise InputError(f"{(self.raw.names or [])[at]} is {cell} on {self.raw.place(row)}, {fault}")

    def whole_numbers(self, name: str) -> Ints:
        """All 0 if the file has no such column."""
        if not self.has(name):
            return np.zeros(self.raw.n_rows, np.int64)
        values = self._reader.read(self.raw.columns[self._positions[name]]).values
        whole = (values >= 0) & (values < 2**53) & (values == np.rint(values))
        self.refuse(~whole, name, "which is not a whole number from 0. Mend it.")
        return values.astype(np.int64)

    def is_test(self) -> Bools:
        if not self.has("type"):
            return np.ones(self.raw.n_rows, np.bool_)
        kinds = look_up(self.raw.text(self._positions["type"]), ("TRAIN", "TEST"))
        self.refuse(kinds < 0, "type", "which is neither TRAIN nor TEST. Mend it.")
        return np.asarray(kinds == 1)


def _fold_of(columns: _SplitsColumns, used: Bools, limits: Limits) -> Ints:
    rows, is_test = columns.whole_numbers("rowid"), columns.is_test()
    columns.refuse(rows >= len(used), "rowid", f"but the dataset's rows count from 0, and the last is {len(used) - 1}.")
    columns.refuse(columns.whole_numbers("sample") > 0, "sample", "as in a learning curve. Send plain folds.")
    repeat_names, repeats = np.unique(columns.whole_numbers("repeat"), return_inverse=True)
    fold_names, folds = np.unique(columns.whole_numbers("fold"), return_inverse=True)
    limits.check_shape(0, max(len(repeat_names), len(fold_names)))
    if len(repeat_names) * len(used) > limits.max_cells:
        raise limits.exceeded(limits.max_cells, "cells")

    slots = repeats * len(used) + rows
    doubled = is_test.copy()
    doubled[np.flatnonzero(is_test)[np.unique(slots[is_test], return_index=True)[1]]] = False
    columns.refuse(doubled, "rowid", "but that row is already tested in that repeat. Test a row once in a repeat.")
    fold_of = np.full((len(repeat_names), len(used)), NEVER_TESTED)
    fold_of[repeats[is_test], rows[is_test]] = folds[is_test]

    for name, assigned in zip(repeat_names, fold_of[:, used], strict=True):
        if len(absent := np.setdiff1d(np.arange(len(fold_names)), assigned)):
            raise InputError(
                f"Repeat {name} has no test row in fold {fold_names[absent[0]]}. Give every repeat the same folds."
            )
        untested = np.flatnonzero(used)[assigned == NEVER_TESTED]
        if len(fold_names) > 1 and len(untested):
            raise InputError(
                f"Repeat {name} has no fold for {counted(len(untested), 'row')} of the dataset: row_id "
                f"{listed(untested[:6])}. Test every row once in each repeat; for time order, use `time_column`."
            )
        if len(fold_names) == 1 and not len(untested):
            raise InputError(f"Repeat {name} tests every row in one fold, so none is left to train on. {_FORM}")
    if not is_test.all():
        training = ~is_test & used[rows]
        tested_too = training & (fold_of[repeats, rows] == folds)
        columns.refuse(tested_too, "rowid", "a TRAIN row that the same fold tests. Keep the two sets apart.")
        _check_training_sets(fold_of[:, used], slots[training] * len(fold_names) + folds[training])
    return fold_of[:, used]


def _check_training_sets(fold_of: Ints, listed_rows: Ints) -> None:
    """A fold trains on all rows that it does not test. Other training sets would be replaced without a word."""
    expected = fold_of.size * (int(fold_of.max()) + 1) - int((fold_of != NEVER_TESTED).sum())
    different = int(np.count_nonzero(np.diff(np.sort(listed_rows), prepend=-1)))
    if different != expected or len(listed_rows) != expected:
        raise InputError(
            f"It has {len(listed_rows):,} TRAIN lines where {expected:,} different ones are expected: each fold must "
            "train once on every row that it does not test. Check that the file belongs to this dataset."
        )
