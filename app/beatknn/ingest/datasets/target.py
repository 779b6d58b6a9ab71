"""The target: the task, the classes, and the rows that have none."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells import Categories, Numbers, is_numeric, look_up, read_measurements
from beatknn.ingest.datasets.features import mark_gap_codes
from beatknn.ingest.datasets.file import DatasetFile, Notes
from beatknn.ingest.raw import Cells, all_match, as_mask, quoted
from beatknn.problem import Bools, Floats
from beatknn.reading_rules import MAX_CLASSES, ROW_ENDING, loose_key, number_key, numeric_task, spacing_key
from beatknn.words import counted, listed

MIN_ROWS = 4
_FEW_CLASSES = 20
_CLASS_NAME = re.compile(r"(.*[ _.])?(class|label|category|type|digit|letter|cluster)([ _.]?id)?", re.IGNORECASE)
_ABBREVIATIONS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
_SHORT_WORDS = {"no", "ok", "si", "sí", "ja", "up", "on", "in"}
_OTHER_TARGET = "If another column is the target, name it in `target`."


@dataclass(frozen=True)
class Target:
    used: Bools
    """The file's rows that have a target."""
    y: Floats
    classes: tuple[str, ...] | None
    unit: str = ""


def read_target(file: DatasetFile, *, find_gap_codes: bool = True) -> Target:
    at = file.roles.target
    file.note_new_name(at)
    _remove_row_endings(file)
    cells = file.raw.text(at)
    numbers = read_measurements(file.reader, cells)
    task: str | None = file.options.task
    if not task:
        task, why = _infer_task(file, numbers)
        file.notes.add(f"The task is {task}, since the target {why}; `task` overrides this.")

    if task == "regression":
        could_be_classes = not _are_too_many(pc.count_distinct(cells).as_py(), len(cells))
        cure = f"Mend the cell, or add it to `missing`{', or set `task=classification`' if could_be_classes else ''}. "
        cure += _OTHER_TARGET
        values = file.values(at, numbers, cure)
        values, _ = mark_gap_codes(file, at, values, replace=file.follows_data and find_gap_codes)
        used = _rows_with_target(file, np.isnan(values))
        if values[used].min() == values[used].max():
            raise InputError(
                f"The target {quoted(file.name(at))} has the same value in every row, so there is "
                f"nothing to predict. {_OTHER_TARGET}"
            )
        return Target(used, values[used], None, numbers.unit)

    # The gaps are those of a feature with these cells: among numbers, `.` and `-` are gaps too.
    missing = file.missing(at)
    nominal = at in file.roles.nominal or file.is_declared_nominal(at)
    if file.options.missing or (not nominal and is_numeric(numbers, cells)):
        missing = missing | (np.isnan(numbers.values) & ~numbers.words)
    _check_na_is_a_gap(file, missing)
    used = _rows_with_target(file, missing)
    _check_not_too_many(file, pc.count_distinct(cells.filter(used)).as_py() // 4, len(used))
    classes = _merge_spellings(file, Categories.of(cells.filter(used), missing[used]))
    if len(classes.levels) == 1:
        raise InputError(
            f"The target {quoted(file.name(at))} has only one class, {quoted(classes.levels[0])}. Send rows "
            f"of at least two classes. {_OTHER_TARGET}"
        )
    _check_not_too_many(file, len(classes.levels), int(used.sum()))
    file.note_markers_kept(at, classes.levels)
    if not nominal and not numbers.words.any():
        _note_code_among_classes(file, numbers.values[used])
    if not nominal and 0 < numbers.words.sum() <= max(1, 0.01 * used.sum()):
        file.notes.add(
            f"The target has {file.first_word(at, numbers)} among numbers. It counts as a class; "
            "if it marks a gap, add it to `missing`."
        )
    return Target(used, classes.codes.astype(np.float64), classes.levels)


def _remove_row_endings(file: DatasetFile) -> None:
    """C4.5 ends a row with `.` or `.|123`, and UCI's adult has the full stop in its test file only."""
    at, raw = file.roles.target, file.raw
    cells = raw.text(at)
    if at in raw.declared or at in raw.strings or at in file.roles.keep:
        return
    labels = pc.unique(cells)
    stopped = labels.filter(pc.match_substring_regex(labels, r"[^.]\.$"))
    # An abbreviation keeps its full stop, unless the same label also occurs without one.
    doubled = stopped.filter(pc.is_in(pc.utf8_slice_codeunits(stopped, 0, -1), labels))
    pattern = rf"{ROW_ENDING}|([^.])\.$" if len(doubled) else ROW_ENDING + "()"
    if (ended := as_mask(pc.match_substring_regex(labels, pattern))).any():
        raw.columns[at] = pc.replace_substring_regex(cells, pattern, r"\1")
        file.notes.add(
            f"The full stop that ends a label, as in {quoted(labels[int(ended.argmax())].as_py())}, was taken off "
            "with anything after it. Naming the target in `keep` keeps it."
        )


def _check_na_is_a_gap(file: DatasetFile, missing: Bools) -> None:
    """Beside EU and AS, NA may be North America. Its rows must not be left out on a guess."""
    at = file.roles.target
    gaps, labels = (pc.unique(file.raw.text(at).filter(rows)) for rows in (missing, ~missing))
    are_codes = len(labels) > 1 and all_match(labels, "^[A-Z]{2}$")
    if are_codes and not file.options.missing and "NA" in gaps.to_pylist():
        raise InputError(
            f"The target {quoted(file.name(at))} has 'NA' among codes such as {quoted(labels[0].as_py())}, so it could "
            "be a class or a gap. If it is a gap, set `missing=NA`. If it is a class, set `missing=?`."
        )


def _note_code_among_classes(file: DatasetFile, values: Floats) -> None:
    """A class such as -9 or 999 beside 0, 1 and 2 is likely to mark a gap."""
    codes = [value for value in np.unique(values) if re.fullmatch(r"-9+|99+", f"{value:.0f}")]
    if codes and np.abs(np.setdiff1d(values, codes)).max(initial=0) < min(map(abs, codes)) / 2:
        file.notes.add(f"The target's {codes[0]:.0f} counts as a class. If it marks a gap, list it in `missing`.")


def _infer_task(file: DatasetFile, numbers: Numbers) -> tuple[str, str]:
    """The task, and the reason for it."""
    at = file.roles.target
    if at in file.roles.nominal or file.is_declared_nominal(at):
        return "classification", "is declared nominal"
    if not is_numeric(numbers, file.raw.columns[at]):
        return "classification", "holds words"
    named_class = bool(_CLASS_NAME.fullmatch(file.names[at])) and at not in file.raw.declared
    return numeric_task(numbers.values, named_class=named_class)


def _rows_with_target(file: DatasetFile, missing: Bools) -> Bools:
    at, left = file.roles.target, int((~missing).sum())
    if left < MIN_ROWS:
        have = f" with a value in the target {quoted(file.name(at))}" if missing.any() else ""
        raise InputError(
            f"Too few rows: the file has {counted(left, 'data row')}{have}, and at least {MIN_ROWS} are needed. "
            f"Send more rows. {_OTHER_TARGET if missing.any() else ''}".strip()
        )
    if missing.any():
        markers = sorted(pc.unique(file.raw.text(at).filter(missing)).to_pylist())
        file.notes.add(
            f"Left out {counted(int(missing.sum()), 'row')} whose target is missing "
            f"({listed(quoted(marker) if marker else 'empty' for marker in markers)}), the first on "
            f"{file.raw.place(int(missing.argmax()))}. `missing` sets the markers."
        )
    return ~missing


def _are_too_many(classes: int, rows: int) -> bool:
    return classes > MAX_CLASSES or (classes > _FEW_CLASSES and classes > 0.7 * rows) or classes == rows


def _check_not_too_many(file: DatasetFile, classes: int, rows: int) -> None:
    if _are_too_many(classes, rows):
        at = file.roles.target
        cells = file.raw.text(at)
        distinct, has_numbers = (
            pc.count_distinct(cells).as_py(),
            read_measurements(file.reader, cells).words.mean() < 0.5,
        )
        cure = "If it is a quantity, set `task=regression`. " if has_numbers else ""
        raise InputError(
            f"The target {quoted(file.name(at))} has {distinct:,} different values in {rows:,} rows: too "
            f"many classes (at most {MAX_CLASSES:,}, and most need several rows). {cure}{_OTHER_TARGET}"
        )


def _merge_spellings(file: DatasetFile, classes: Categories) -> Categories:
    if file.is_declared_nominal(file.roles.target):
        return classes
    spaced = classes.merged(spacing_key)
    apart = _told_apart_by_case(spaced)
    kept_apart = {spacing_key(label) for group in apart for label in group}

    def key(label: str) -> str:
        if file.roles.target in file.roles.keep:
            return number_key(label)
        return f"={spacing_key(label)}" if spacing_key(label) in kept_apart else loose_key(label)

    if apart and file.roles.target not in file.roles.keep:
        shown = listed(" and ".join(map(quoted, list(group)[:3])) for group in apart)
        file.notes.add(f"Classes that differ only in case were kept apart: {shown}.")
    if spellings := classes.alike_spellings(key):
        merged = listed(f"{listed(map(quoted, rest), 3)} into {quoted(first)}" for first, *rest in spellings)
        file.notes.add(
            f"Merged labels that differ only in case, spaces or how a number is written: {merged}. "
            "Naming the target in `keep` keeps case and spaces apart."
        )
    return classes.merged(key)


def _told_apart_by_case(classes: Categories) -> list[dict[str, int]]:
    """The sets of labels that differ only in case and are still different classes, with each label's rows.

    People type a word as `yes`, `Yes` or `YES`, and those are one class. In a symbol, such as `Aa`, `CM7` or `hId`,
    case has a meaning, unless the other spelling is as rare as a slip.
    """
    spellings, keys = classes.alike_spellings(loose_key), set(map(loose_key, classes.levels))
    common = [group for group in spellings if sorted(group.values())[-2] >= 0.2 * max(group.values())]
    if len(keys) == 1:
        return common
    symbols = [group for group in spellings if _differ_as_symbols(list(group))]
    if any(keys <= words for words in _ABBREVIATIONS) or any(group not in symbols for group in common):
        return []
    return symbols if common or len(symbols) >= 5 else []


def _differ_as_symbols(labels: list[str]) -> bool:
    words = [re.findall(r"[^\W\d_]+", label) for label in labels]
    differing = {word for alike in zip(*words, strict=False) if len(set(alike)) > 1 for word in alike}
    if not differing or len(set(map(len, words))) > 1:
        return False
    if any(word not in (word.lower(), word.upper(), word.capitalize()) for word in differing):
        return True
    return all(
        (len(word) <= 2 and word.lower() not in _SHORT_WORDS) or re.fullmatch(r"(?i)(?:([a-z])\1)+", word)
        for word in differing
    )


# The target of a sealed test set. Its task and classes are shown to all, so the training rows alone decide them.


def read_sealed_target(file: DatasetFile, is_test: Bools) -> tuple[Target, Bools]:
    """The target, and `Table.unlabelled`: every test row is used. Classes that only test rows have come last."""
    at, columns = file.roles.target, list(file.raw.columns)
    cells = file.raw.text(at)
    columns[at] = pc.if_else(is_test, "", cells)
    training = read_target(replace(file, raw=replace(file.raw, columns=columns), notes=Notes()), find_gap_codes=False)
    task = "classification" if training.classes else "regression"
    if not file.options.task:
        file.notes.add(f"The task is {task}, judged by the training rows' targets; `task` overrides this.")
    whole = read_target(replace(file, options=file.options.model_copy(update={"task": task})), find_gap_codes=False)

    y, classes = np.full(len(is_test), training.y[0]), None
    if training.classes and whole.classes:
        y[whole.used], classes = _coded_as_in_training(whole, training, cells.filter(whole.used))
    else:
        y[whole.used] = whole.y
        if not np.array_equal(y[training.used], training.y):
            raise InputError(
                f"The target {quoted(file.name(at))} is written in one way in the training rows and in another in the "
                "test rows. Write its numbers alike, or set `decimal`."
            )
    y[training.used] = training.y
    used = training.used | is_test
    return Target(used, y[used], classes, training.unit), (is_test & ~whole.used)[used]


def _coded_as_in_training(whole: Target, training: Target, cells: Cells) -> tuple[Floats, tuple[str, ...]]:
    """The class codes of the rows that `whole` uses, and their labels."""
    assert whole.classes is not None and training.classes is not None
    codes, in_both = whole.y.astype(np.int64), whole.used & training.used
    code_of = np.full(len(whole.classes), -1)
    code_of[codes[in_both[whole.used]]] = training.y[in_both[training.used]]
    unseen = np.flatnonzero(code_of < 0)
    code_of[unseen] = len(training.classes) + np.arange(len(unseen))
    spelled = look_up(cells, training.classes)
    labels = (*training.classes, *(whole.classes[code] for code in unseen))
    return np.where(spelled >= 0, spelled, code_of[codes]).astype(np.float64), labels
