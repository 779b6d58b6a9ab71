"""A method's out-of-fold predictions, checked against the dataset's rows and folds."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.formats import load
from beatknn.ingest.labels import look_up
from beatknn.ingest.numbers import NumberReader
from beatknn.ingest.options import DEFAULT_LIMITS, NO_OPTIONS, Limits
from beatknn.ingest.raw import RawTable, Request, as_cells
from beatknn.ingest.wording import counted, listed, quoted
from beatknn.problem import Bools, Floats, Folds, Ints, Predictions
from beatknn.table import Table

_CONFIDENCE = re.compile(r"confidence\.(.+)", re.IGNORECASE | re.DOTALL)
_OWN_FOLDS = "The dataset's folds.csv lists the rows, repeats and folds to predict."
# Confidences rounded to two decimals may miss a sum of 1, though never by more than this.
_MOST_ROUNDING = 0.05


def _key(name: str) -> str:
    return re.sub(r"[ _.-]", "", name).casefold()


def _is_header(row: Sequence[str]) -> bool:
    return len(row) > 1 and any(_key(cell) in ("rowid", "prediction") for cell in row)


def read_predictions(content: bytes, table: Table, folds: Folds, limits: Limits = DEFAULT_LIMITS) -> Predictions:
    file = _File(load(content, Request(NO_OPTIONS, limits, _is_header)))
    predicted = _predicted(file, table)
    repeats, rows = _places(file, table, folds)
    confidences = _confidences(file, table.classes) if table.classes else None
    file.refuse_faults()

    def arranged(given: Floats) -> Floats:
        result = np.full((*folds.fold_of.shape, *given.shape[1:]), np.nan)
        result[repeats, rows] = given
        return result

    return Predictions(arranged(predicted), None if confidences is None else arranged(confidences))


class _File:
    """The columns by name, and the faults found so far: all are reported at once."""

    def __init__(self, raw: RawTable) -> None:
        self.raw, self.names = raw, raw.names or []
        self.reader = NumberReader(raw, markers=None)
        self.faults: list[str] = []
        if absent := [name for name in ("row_id", "prediction") if self.find(name) is None]:
            found = f"Its columns are {listed(map(quoted, self.names), 10)}. " if self.names else ""
            raise InputError(
                f"The file has no column named {' or '.join(absent)}. {found}"
                "Its first line should be `row_id,prediction`."
            )

    def find(self, name: str) -> int | None:
        found = [at for at, given in enumerate(self.names) if _key(given) == _key(name)]
        if len(found) > 1:
            raise InputError(f"The file has {len(found)} columns named {name}. Keep one.")
        return found[0] if found else None

    def numbers(self, at: int) -> Floats:
        """NaN for anything that is not a number."""
        cells = self.raw.columns[at]
        numbers = self.reader.read(cells)
        if numbers.doubt is not None:
            self.reader.checked(numbers, cells, self.names[at], "Mend the cell.")
        return numbers.values

    def report(self, wrong: Bools, fault: str, example: Callable[[int], str], cure: str) -> None:
        if wrong.any():
            examples = listed(f"{example(row)} on {self.raw.place(row)}" for row in np.flatnonzero(wrong)[:6])
            self.faults.append(f"{counted(int(wrong.sum()), 'row')} with {fault}: {examples}. {cure}")

    def shown(self, at: int) -> Callable[[int], str]:
        return lambda row: quoted(self.raw.columns[at][row].as_py())

    def refuse_faults(self) -> None:
        if self.faults:
            raise InputError(" ".join(self.faults))


def _predicted(file: _File, table: Table) -> Floats:
    at = file.find("prediction") or 0
    if table.classes is None:
        values = file.numbers(at)
        fault = "a prediction that is missing, NaN or not a finite number"
        file.report(~np.isfinite(values), fault, file.shown(at), "Predict a number for every row.")
        return values
    codes = look_up(file.raw.columns[at], table.classes)
    cure = f"The classes are {listed(map(quoted, table.classes), 10)}."
    file.report(codes < 0, "a missing or unknown label", file.shown(at), cure)
    return codes.astype(np.float64)


def _places(file: _File, table: Table, folds: Folds) -> tuple[Ints, Ints]:
    """The repeat and the dataset's row that each of the file's rows is for."""
    id_at, repeat_at, fold_at = file.find("row_id") or 0, file.find("repeat"), file.find("fold")
    ids = file.numbers(id_at)
    rows = np.searchsorted(table.row_ids, ids).clip(max=len(table.row_ids) - 1)
    known = table.row_ids[rows] == ids
    cure = f"row_id counts the dataset's rows from 0, and the last is {table.row_ids[-1]}."
    file.report(~known, "an unknown row_id", file.shown(id_at), cure)

    repeats = np.zeros(len(rows), np.int64)
    if repeat_at is not None:
        given = file.numbers(repeat_at)
        valid = np.isin(given, np.arange(folds.n_repeats))
        cure = f"The dataset has {counted(folds.n_repeats, 'repeat')}, counted from 0."
        file.report(~valid, "an unknown repeat", file.shown(repeat_at), cure)
        repeats[valid] = given[valid]
        known &= valid
    elif folds.n_repeats > 1:
        raise InputError(
            f"The dataset has {folds.n_repeats} repeats, so the file needs a `repeat` column. {_OWN_FOLDS}"
        )

    def named(repeat: int, row: int) -> str:
        return f"row_id {table.row_ids[row]}" + (f" in repeat {repeat}" if folds.n_repeats > 1 else "")

    def own(row: int) -> str:
        return named(repeats[row], rows[row])

    tested = folds.tested
    file.report(known & ~tested[repeats, rows], "a training row's row_id", own, "Predict the test rows only.")
    known &= tested[repeats, rows]

    slots, firsts = np.unique((repeats * tested.shape[1] + rows)[known], return_index=True)
    doubled = known.copy()
    doubled[np.flatnonzero(known)[firsts]] = False
    file.report(doubled, "a doubled row_id", own, "Predict each row once in each repeat.")

    if fold_at is not None:
        expected, shown = folds.fold_of[repeats, rows], file.shown(fold_at)
        file.report(
            known & (file.numbers(fold_at) != expected),
            "the wrong fold",
            lambda row: f"{own(row)} is in fold {expected[row]}, not {shown(row)},",
            "Run the method on the folds in the dataset's folds.csv, or upload the dataset with your own "
            "as `fold_column`.",
        )

    absent = tested.copy()
    absent.flat[slots] = False
    if absent.any():
        examples = listed(named(repeat, row) for repeat, row in np.argwhere(absent)[:6])
        file.faults.append(
            f"{counted(int(absent.sum()), 'row')} missing, of {int(tested.sum()):,}: {examples}. {_OWN_FOLDS}"
        )
    return repeats, rows


def _confidences(file: _File, classes: tuple[str, ...]) -> Floats | None:
    labels = {at: match[1] for at, name in enumerate(file.names) if (match := _CONFIDENCE.fullmatch(name))}
    if not labels:
        return None
    columns, codes = list(labels), look_up(as_cells(list(labels.values())), classes)
    values = np.column_stack([file.numbers(at) for at in columns])
    if np.isnan(values).all() and all(not file.reader.read(file.raw.columns[at]).words.any() for at in columns):
        return None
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
