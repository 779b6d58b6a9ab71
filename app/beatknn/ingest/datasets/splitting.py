"""What the user gives to say how the rows are split: columns of folds, groups or times, or a further file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beatknn.errors import InputError
from beatknn.ingest.cells import Categories, NumberReader, look_up
from beatknn.ingest.datasets.file import DatasetFile, column_names, tidy_name
from beatknn.ingest.formats import load
from beatknn.ingest.raw import (
    NO_OPTIONS,
    Cells,
    Limits,
    RawTable,
    ReadRequest,
    as_cells,
    as_text,
    errors_in,
    name_key,
    quoted,
    with_zero_columns,
)
from beatknn.ingest.times import rank_times
from beatknn.problem import MAX_FOLDS, NEVER_TESTED, Bools, Ints
from beatknn.reading_rules import loose_key, number_key
from beatknn.words import counted, listed

_SPLIT = {"train": NEVER_TESTED, "training": NEVER_TESTED, "test": 0, "testing": 0}


def _refuse_gaps(file: DatasetFile, at: int, missing: Bools, option: str) -> None:
    if missing.any():
        marker = file.raw.text(at)[int(missing.argmax())].as_py()
        cure = (
            f" If {quoted(marker)} is one, set `missing` to other markers."
            if marker and option != "time_column"
            else ""
        )
        raise InputError(
            f"The `{option}` {quoted(file.name(at))} is missing in {counted(int(missing.sum()), 'row')}, "
            f"the first on {file.raw.place(int(missing.argmax()))}. Give every row a value.{cure}"
        )


def _categories(file: DatasetFile, at: int, used: Bools, option: str) -> Categories:
    missing = file.missing(at) & used
    _refuse_gaps(file, at, missing, option)
    categories = Categories.of(file.raw.text(at).filter(used), missing[used])
    if not file.is_declared_nominal(at):
        categories = categories.merged(number_key)
    if len(categories.levels) < 2:
        raise _one_value(file, at, option)
    return categories


def _one_value(file: DatasetFile, at: int, option: str) -> InputError:
    return InputError(
        f"The `{option}` {quoted(file.name(at))} has one value only, so no row can be held out. It needs at least two."
    )


def read_groups(file: DatasetFile, used: Bools) -> Ints | None:
    """With several columns, a group is one combination of their values."""
    parts = [_categories(file, at, used, "group_column").codes for at in file.roles.group]
    if len(parts) > 1:
        return np.unique(parts, axis=1, return_inverse=True)[1].ravel()
    return parts[0] if parts else None


def read_times(file: DatasetFile, used: Bools) -> Ints | None:
    """The rank in time of each used row, from dates or from numbers. With several columns, the first counts most."""
    if not (columns := file.roles.time):
        return None
    times = np.unique([_ranks_in_time(file, at, used) for at in columns], axis=1, return_inverse=True)[1].ravel()
    if not times.any():
        raise _one_value(file, columns[0], "time_column")
    first, last = (
        quoted(" ".join(file.raw.text(at)[int(row)].as_py() for at in columns))
        for row in np.flatnonzero(used)[[times.argmin(), times.argmax()]]
    )
    file.notes.add(f"{quoted(','.join(map(file.name, columns)))} puts the rows in time order, from {first} to {last}.")
    return times


def _ranks_in_time(file: DatasetFile, at: int, used: Bools) -> Ints:
    rows, cells = np.flatnonzero(used), file.raw.text(at).filter(used)
    _refuse_gaps(file, at, file.missing(at) & used, "time_column")

    def describe(row: int) -> str:
        place = file.raw.place(rows[row])
        return f"The `time_column` {quoted(file.name(at))} has {quoted(cells[row].as_py())} on {place}"

    return rank_times(cells, file.reader, describe)


def read_folds(file: DatasetFile, used: Bools) -> Ints | None:
    at = file.roles.fold
    if at is None:
        return None
    folds, name = _categories(file, at, used, "fold_column").merged(loose_key), quoted(file.name(at))
    words = [level.casefold() for level in folds.levels]
    if any(word in _SPLIT for word in words):
        if others := [level for level in folds.levels if level.casefold() not in _SPLIT]:
            raise InputError(
                f"The `fold_column` {name} has {listed(map(quoted, others))} beside train or test. "
                "Mark every row train or test, or number the folds."
            )
        fold_of = np.array([_SPLIT[word] for word in words])
        note = f"{name} gives one split: rows marked test are scored, and the others train."
    else:
        if len(words) > MAX_FOLDS:
            raise InputError(
                f"The `fold_column` {name} has {len(words):,} values, and at most {MAX_FOLDS:,} folds are "
                "allowed. To keep rows together in fewer folds, use `group_column`."
            )
        values = file.reader.read(as_cells(folds.levels)).values
        order = np.arange(len(words)) if np.isnan(values).any() else np.argsort(values, kind="stable")
        # scikit-learn's PredefinedSplit marks with -1 the rows that are never tested.
        order = order[values[order] != -1]
        fold_of = np.full(len(words), NEVER_TESTED)
        fold_of[order] = np.arange(len(order))
        shown = listed(quoted(folds.levels[level]) for level in order)
        note = f"{name} gives {counted(len(order), 'fold')}, numbered from 0 in this order: {shown}."
        note += " Rows marked -1 only train." if len(order) < len(words) else ""
        if (values < -1).any():
            raise InputError(
                f"The `fold_column` {name} has {values[values < -1][0]:g}, which may be a fold or may mark rows to "
                "leave out. Number the folds from 0, and mark with -1 the rows that only train."
            )
    if fold_of.min() == fold_of.max():
        raise _one_value(file, at, "fold_column")
    file.notes.add(note)
    return np.asarray(fold_of[folds.codes], np.int64)


# A `splits` file: the user's folds, with repeats. OpenML's has the columns `type`, `rowid`, `repeat` and `fold`, and
# lists each fold's TRAIN and TEST rows. Our own folds.csv has no `type`, and lists the test rows only.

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
        self.refuse(~whole, name, "which is not a whole number from 0. List only the rows that are tested.")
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


# A `test_file`: a second file with the same columns, read as the test rows of one table.


def append_test_file(train: RawTable, content: bytes, request: ReadRequest) -> RawTable:
    """Both files' rows in one table, so that each column gets one type and one set of categories."""
    with errors_in("test_file"):
        test = _load_like(train, content, request)
    request.limits.check_shape(train.n_rows + test.n_rows, max(len(train.columns), len(test.columns)))
    if train.absent_is_zero and test.absent_is_zero:
        train, test = with_zero_columns(train, test), with_zero_columns(test, train)
    positions = _matching_columns(train, test)
    notes = [f"In the `test_file`: {note}" for note in test.notes if note not in train.notes]
    return replace(
        train,
        columns=[_stacked(cells, test.columns[at]) for cells, at in zip(train.columns, positions, strict=True)],
        lines=np.concatenate([train.lines, test.lines]),
        notes=train.notes + notes,
        localised=train.localised or test.localised,
        first_test_row=train.n_rows,
    )


def given_split(file: DatasetFile, used: Bools) -> Ints:
    """The fold of each used row: 0 in the test file, and NEVER_TESTED in the first."""
    first_test_row = file.raw.first_test_row or 0
    is_test = np.flatnonzero(used) >= first_test_row
    if is_test.all() or not is_test.any():
        raise InputError(
            f"No row of the {'first file' if is_test.any() else '`test_file`'} has a value in the target "
            f"{quoted(file.name(file.roles.target))}. Both files need their targets."
        )
    file.notes.add(
        f"The `test_file` gives one split: its {counted(int(is_test.sum()), 'row')}, from row_id {first_test_row}, "
        "are scored, and the first file's train."
    )
    return np.where(is_test, 0, NEVER_TESTED)


def _load_like(train: RawTable, content: bytes, request: ReadRequest) -> RawTable:
    """Reads with the first file's options, although only one of the two may have a header or a title."""
    if train.names is None:
        return load(content, request)
    names = {tidy_name(name).casefold() for name in train.names if name}

    def is_header(row: Sequence[str]) -> bool:
        return len(names & {tidy_name(cell).casefold() for cell in row}) > len(names) / 2

    options = request.options.model_copy(update={"header": None, "skip_rows": None})
    return load(content, replace(request, options=options, is_header=is_header))


def _matching_columns(train: RawTable, test: RawTable) -> list[int]:
    """Where each of the first file's columns is in the test file: by name if both have names, else by position."""
    if train.names is None or test.names is None:
        if len(test.columns) != len(train.columns):
            raise InputError(
                f"The `test_file` has {counted(len(test.columns), 'column')}, and the first file has "
                f"{len(train.columns)}. Give both the same columns, the target too."
            )
        return list(range(len(train.columns)))
    wanted, found = column_names(train), column_names(test)
    if set(wanted) != set(found) and len({name.casefold() for name in wanted}) == len(wanted):
        spelling = {name.casefold(): name for name in wanted}
        found = [spelling.pop(name.casefold(), name) for name in found]
    position = {name: at for at, name in enumerate(found)}
    faults = {"lacks": [name for name in wanted if name not in position], "has": sorted(set(found) - set(wanted))}
    if described := [f"{verb} {listed(map(quoted, names))}" for verb, names in faults.items() if names]:
        raise InputError(
            f"The `test_file` has other columns than the first file: it {' and '.join(described)}. "
            "Give both the same columns, the target too."
        )
    return [position[name] for name in wanted]


def _stacked(upper: Cells, lower: Cells) -> Cells:
    parts = [upper, lower] if upper.type == lower.type else [as_text(upper), as_text(lower)]
    return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])], parts[0].type)
