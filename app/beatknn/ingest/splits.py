"""The user's own folds and groups."""

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.columns import Reading
from beatknn.ingest.labels import Categories, loose_key, number_key
from beatknn.ingest.raw import as_cells
from beatknn.ingest.wording import counted, listed, quoted
from beatknn.problem import NEVER_TESTED, Bools, Ints

MAX_FOLDS = 1000
_SPLIT = {"train": NEVER_TESTED, "training": NEVER_TESTED, "test": 0, "testing": 0}


def _categories(reading: Reading, at: int, used: Bools, option: str) -> Categories:
    missing = reading.missing(at) & used
    if missing.any():
        raise InputError(
            f"The `{option}` {quoted(reading.name(at))} is missing in {counted(int(missing.sum()), 'row')}, "
            f"the first on {reading.raw.place(int(missing.argmax()))}. Give every row a value, or set `missing`."
        )
    categories = Categories.of(reading.raw.columns[at].filter(used), missing[used]).merged(number_key)
    if len(categories.levels) < 2:
        raise _one_value(reading, at, option)
    return categories


def _one_value(reading: Reading, at: int, option: str) -> InputError:
    return InputError(
        f"The `{option}` {quoted(reading.name(at))} has one value only, so no row can be held out. "
        "It needs at least two."
    )


def read_groups(reading: Reading, used: Bools) -> Ints | None:
    at = reading.roles.group
    return None if at is None else _categories(reading, at, used, "group_column").codes


def read_folds(reading: Reading, used: Bools) -> Ints | None:
    at = reading.roles.fold
    if at is None:
        return None
    folds, name = _categories(reading, at, used, "fold_column").merged(loose_key), quoted(reading.name(at))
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
        values = reading.reader.read(as_cells(folds.levels)).values
        order = np.arange(len(words)) if np.isnan(values).any() else np.argsort(values, kind="stable")
        fold_of = np.argsort(order)
        shown = listed(quoted(folds.levels[level]) for level in order)
        note = f"{name} gives {len(words)} folds, numbered from 0 in this order: {shown}."
    if fold_of.min() == fold_of.max():
        raise _one_value(reading, at, "fold_column")
    reading.notes.add(note)
    return np.asarray(fold_of[folds.codes], np.int64)
