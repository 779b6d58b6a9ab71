"""The target: the task, the classes, and the rows that have none."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.columns import Reading, is_numeric
from beatknn.ingest.labels import Categories, loose_key, number_key, spacing_key
from beatknn.ingest.numbers import Numbers
from beatknn.ingest.wording import counted, listed, quoted
from beatknn.problem import METRICS, Bools, Floats

MIN_ROWS = 4
MAX_CLASSES = 1000
_FEW_CLASSES = 20
_CLASS_NAME = re.compile(r"(.*[ _.])?(class|label|category|type|digit|letter|cluster)([ _.]?id)?", re.IGNORECASE)
_ABBREVIATED_WORDS = ({"y", "n"}, {"t", "f"}, {"m", "f"}, {"no", "ok", "si", "ja"})
_OTHER_TARGET = "If another column is the target, name it in `target`."


@dataclass(frozen=True)
class Target:
    used: Bools
    """The file's rows that have a target."""
    y: Floats
    classes: tuple[str, ...] | None


def read_target(reading: Reading) -> Target:
    at = reading.roles.target
    cells = reading.raw.columns[at]
    numbers = reading.reader.read(cells)
    task = (reading.options.task or "").strip().lower()
    if task and task not in METRICS:
        raise InputError(f"`task` is {quoted(task)}. Give `classification` or `regression`.")
    if not task:
        task, why = _infer_task(reading, numbers)
        reading.notes.add(f"The task is {task}, since the target {why}; `task` overrides this.")

    if task == "regression":
        cure = f"Mend the cell, add it to `missing`, or set `task=classification`. {_OTHER_TARGET}"
        values = reading.values(at, numbers, cure)
        used = _rows_with_target(reading, np.isnan(values))
        if values[used].min() == values[used].max():
            raise InputError(
                f"The target {quoted(reading.name(at))} has the same value in every row, so there is "
                f"nothing to predict. {_OTHER_TARGET}"
            )
        return Target(used, values[used], None)

    missing = reading.missing(at)
    if reading.options.missing:
        missing = missing | (np.isnan(numbers.values) & ~numbers.words)
    used = _rows_with_target(reading, missing)
    _check_not_too_many(reading, pc.count_distinct(cells.filter(used)).as_py() // 4, len(used))
    classes = _merge_spellings(reading, Categories.of(cells.filter(used), missing[used]))
    if len(classes.levels) == 1:
        raise InputError(
            f"The target {quoted(reading.name(at))} has only one class, {quoted(classes.levels[0])}. Send rows "
            f"of at least two classes. {_OTHER_TARGET}"
        )
    _check_not_too_many(reading, len(classes.levels), int(used.sum()))
    if 0 < numbers.words.sum() <= max(1, 0.01 * used.sum()):
        reading.notes.add(
            f"The target has {reading.first_word(at, numbers)} among numbers. It counts as a class; "
            "if it marks a gap, add it to `missing`."
        )
    return Target(used, classes.codes.astype(np.float64), classes.levels)


def _infer_task(reading: Reading, numbers: Numbers) -> tuple[str, str]:
    at = reading.roles.target
    if at in reading.roles.nominal or reading.raw.declared.get(at) == "nominal":
        return "classification", "is declared nominal"
    if not is_numeric(numbers, reading.raw.columns[at]):
        return "classification", "holds words"
    values, counts = np.unique(numbers.values[np.isfinite(numbers.values)], return_counts=True)
    if len(values) <= 2:
        return "classification", f"has {counted(len(values), 'different number')}"
    if not np.array_equal(values, np.rint(values)):
        return "regression", "has fractions"
    why = f"has {len(values):,} different whole numbers in {counts.sum():,} rows"
    consecutive = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if _CLASS_NAME.fullmatch(reading.names[at]) or (consecutive and len(values) <= 5):
        like_classes = counts.mean() >= 1.5
    elif len(values) <= _FEW_CLASSES:
        like_classes = counts.mean() >= 4
    else:
        # Many classes are numbered without gaps and about equally large; a quantity thins out at its ends.
        like_classes = consecutive and counts.min() >= max(5, 0.7 * counts.mean())
    return "classification" if like_classes and len(values) <= MAX_CLASSES else "regression", why


def _rows_with_target(reading: Reading, missing: Bools) -> Bools:
    at, left = reading.roles.target, int((~missing).sum())
    if left < MIN_ROWS:
        have = f" with a value in the target {quoted(reading.name(at))}" if missing.any() else ""
        raise InputError(
            f"Too few rows: the file has {counted(left, 'data row')}{have}, and at least {MIN_ROWS} are needed. "
            f"Send more rows. {_OTHER_TARGET if missing.any() else ''}".strip()
        )
    if missing.any():
        markers = sorted(pc.unique(reading.raw.columns[at].filter(missing)).to_pylist())
        reading.notes.add(
            f"Left out {counted(int(missing.sum()), 'row')} whose target is missing "
            f"({listed(quoted(marker) if marker else 'empty' for marker in markers)}), the first on "
            f"{reading.raw.place(int(missing.argmax()))}. `missing` sets the markers."
        )
    return ~missing


def _check_not_too_many(reading: Reading, classes: int, rows: int) -> None:
    if classes > MAX_CLASSES or (classes > _FEW_CLASSES and classes > 0.7 * rows) or classes == rows:
        at = reading.roles.target
        distinct = pc.count_distinct(reading.raw.columns[at]).as_py()
        raise InputError(
            f"The target {quoted(reading.name(at))} has {distinct:,} different values in {rows:,} rows: too "
            f"many classes (at most {MAX_CLASSES:,}, and most need several rows). If it is a quantity, set "
            f"`task=regression`. {_OTHER_TARGET}"
        )


def _merge_spellings(reading: Reading, classes: Categories) -> Categories:
    if reading.roles.target in reading.roles.keep:
        key = number_key
    elif _case_tells_apart(spaced := classes.merged(spacing_key)):
        key = spacing_key
        apart = listed(" and ".join(map(quoted, list(group)[:3])) for group in spaced.variants(loose_key))
        reading.notes.add(f"Classes that differ only in case were kept apart: {apart}.")
    else:
        key = loose_key
    if variants := classes.variants(key):
        merged = listed(f"{listed(map(quoted, rest), 3)} into {quoted(first)}" for first, *rest in variants)
        reading.notes.add(
            f"Merged labels that differ only in case, spaces or how a number is written: {merged}. "
            "Naming the target in `keep` keeps case and spaces apart."
        )
    return classes.merged(key)


def _case_tells_apart(classes: Categories) -> bool:
    """Letters (a, A), genotypes (AA, Aa, aa), or classes that would otherwise be all one."""
    variants = classes.variants(loose_key)
    if not variants:
        return False
    keys = {loose_key(level) for level in classes.levels}
    balanced = all(min(group.values()) >= 0.2 * max(group.values()) for group in variants)
    if len(keys) == 1:
        return balanced
    symbols = all(
        len(label) <= 2 or re.fullmatch(r"(?i)(?:([a-z])\1)+", label) for group in variants for label in group
    )
    abbreviations = any(keys <= words for words in _ABBREVIATED_WORDS)
    return symbols and not abbreviations and (balanced or len(variants) >= 5)
