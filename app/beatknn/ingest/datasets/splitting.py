"""The columns that decide how the rows are split: the user's own folds, groups and times."""

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells.dates import rank_dates
from beatknn.ingest.cells.labels import Categories, loose_key, number_key
from beatknn.ingest.cells.measurements import read_measurements
from beatknn.ingest.datasets.file import DatasetFile
from beatknn.ingest.raw import Cells, as_cells
from beatknn.ingest.wording import counted, listed, quoted
from beatknn.problem import NEVER_TESTED, Bools, Ints

MAX_FOLDS = 1000
_SPLIT = {"train": NEVER_TESTED, "training": NEVER_TESTED, "test": 0, "testing": 0}
# Dates that pass for numbers, but would sort wrongly as such: 31012024 and 12.2024.
_YEAR_LAST = r"^[0-3]?\d[0-3]\d(19|20)\d\d$"
_MONTH_AND_YEAR = r"^(0?[1-9]|1[0-2])[-./]((?:19|20)\d\d)$"


def _refuse_gaps(file: DatasetFile, at: int, missing: Bools, option: str) -> None:
    if missing.any():
        raise InputError(
            f"The `{option}` {quoted(file.name(at))} is missing in {counted(int(missing.sum()), 'row')}, "
            f"the first on {file.raw.place(int(missing.argmax()))}. Give every row a value, or set `missing`."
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
    at = file.roles.group
    return None if at is None else _categories(file, at, used, "group_column").codes


def read_times(file: DatasetFile, used: Bools) -> Ints | None:
    """The rank in time of each used row, from dates or from numbers."""
    at = file.roles.time
    if at is None:
        return None
    rows, cells = np.flatnonzero(used), file.raw.text(at).filter(used)
    _refuse_gaps(file, at, file.missing(at) & used, "time_column")

    def describe(row: int) -> str:
        place = file.raw.place(rows[row])
        return f"The `time_column` {quoted(file.name(at))} has {quoted(cells[row].as_py())} on {place}"

    numbers = read_measurements(file.reader, cells)
    if pc.all(pc.match_substring_regex(cells, _YEAR_LAST)).as_py() and not _are_compact_dates(cells):
        dashed = pc.replace_substring_regex(pc.utf8_lpad(cells, 8, "0"), r"^(..)(..)", r"\1-\2-")
        times = rank_dates(dashed, describe)
    elif pc.all(pc.match_substring_regex(cells, _MONTH_AND_YEAR)).as_py():
        times = rank_dates(pc.replace_substring_regex(cells, _MONTH_AND_YEAR, r"\2-\1"), describe)
    elif numbers.words.mean() > 0.5:
        times = rank_dates(cells, describe)
    elif (wrong := ~np.isfinite(numbers.values)).any():
        raise InputError(f"{describe(int(wrong.argmax()))}, among numbers. Give every row a number, or a date.")
    else:
        times = np.unique(numbers.values, return_inverse=True)[1].astype(np.int64)
    if not times.any():
        raise _one_value(file, at, "time_column")
    first, last = (quoted(cells[int(row)].as_py()) for row in (times.argmin(), times.argmax()))
    file.notes.add(f"{quoted(file.name(at))} puts the rows in time order, from {first} to {last}.")
    return times


def _are_compact_dates(cells: Cells) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, r"^(19|20)\d\d(0\d|1[0-2])[0-3]\d$")).as_py())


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
        fold_of = np.argsort(order)
        shown = listed(quoted(folds.levels[level]) for level in order)
        note = f"{name} gives {len(words)} folds, numbered from 0 in this order: {shown}."
    if fold_of.min() == fold_of.max():
        raise _one_value(file, at, "fold_column")
    file.notes.add(note)
    return np.asarray(fold_of[folds.codes], np.int64)
