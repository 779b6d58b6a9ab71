"""Which row and repeat each line of a prediction file is for. Nothing here looks at a target."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.labels import Categories
from beatknn.ingest.predictions.columns import PredictionColumns
from beatknn.ingest.raw import counted, listed, quoted
from beatknn.problem import Bools, Floats, Folds, Ints

_OWN_FOLDS = "The dataset's folds.csv lists the rows, repeats and folds to predict."
_SAME_FOLDS = "Run the method on the folds in the dataset's folds.csv, or upload the dataset with your own as "
# caret writes Fold03.Rep2 in `Resample`. tidymodels writes Fold03 in `id`, or Repeat2 there and Fold03 in `id2`.
_RESAMPLE_NAMES = ("Resample", "id", "id2")


def find_places(file: PredictionColumns, id_at: int, row_ids: Ints, folds: Folds) -> tuple[Ints, Ints]:
    """The repeat and the dataset's row of each line. Adds a fault unless each tested row has exactly one line."""
    tested = folds.tested
    ids, cure = _as_row_ids(file, id_at, row_ids, np.asarray(tested.any(axis=0)))
    rows = np.searchsorted(row_ids, ids).clip(max=len(row_ids) - 1)
    known = row_ids[rows] == ids
    file.report(~known, "an unknown row_id", file.shown(id_at), cure)
    repeats, valid = _repeats(file, folds)
    known &= valid

    def named(repeat: int, row: int) -> str:
        return f"row_id {row_ids[row]}" + (f" in repeat {repeat}" if folds.n_repeats > 1 else "")

    def own(line: int) -> str:
        return named(repeats[line], rows[line])

    file.report(known & ~tested[repeats, rows], "a training row's row_id", own, "Predict the test rows only.")
    known &= tested[repeats, rows]

    slots, firsts = np.unique((repeats * tested.shape[1] + rows)[known], return_index=True)
    doubled = known.copy()
    doubled[np.flatnonzero(known)[firsts]] = False
    file.report(doubled, "a doubled row_id", own, "Predict each row once in each repeat, with one tuned model.")

    expected = folds.fold_of[repeats, rows]
    if (fold_at := file.take("fold")) is not None:
        given, shown = file.numbers(fold_at), file.shown(fold_at)
        first_fold = 0 if file.is_named(id_at, "row_id") else int(not (given == 0).any())
        file.report(
            known & (given - first_fold != expected),
            "the wrong fold",
            lambda line: f"{own(line)} is in fold {expected[line]}, not {shown(line)},",
            f"{_SAME_FOLDS}`fold_column`.",
        )
    elif known.all():
        _check_other_tools_folds(file, repeats * folds.n_folds + expected, repeats)

    absent = tested.copy()
    absent.flat[slots] = False
    if absent.any():
        examples = listed(named(repeat, row) for repeat, row in np.argwhere(absent)[:6])
        file.faults.append(
            f"{counted(int(absent.sum()), 'row')} missing, of {int(tested.sum()):,}: {examples}. {_OWN_FOLDS}"
        )
    return repeats, rows


def _as_row_ids(file: PredictionColumns, at: int, row_ids: Ints, tested: Bools) -> tuple[Floats, str]:
    """The column as the dataset's row_ids, and what to tell the user if some are unknown."""
    ids, name, wanted = file.numbers(at), quoted(file.names[at]), row_ids[tested]
    cure = f"row_id counts the dataset's rows from 0, and the last is {row_ids[-1]}."
    given = np.unique(ids)
    if np.array_equal(given, wanted):
        return ids, cure
    # All of these rise with row_id. So if several fit the file's numbers, they give the same rows.
    numberings = {
        "the dataset's rows": wanted + 1,
        "the rows of data.csv": np.flatnonzero(tested) + 1,
        "the test rows": np.arange(len(wanted)) + 1,
    }
    fitting = next((what for what, numbers in numberings.items() if np.array_equal(given, numbers)), None)
    # Early versions of mlr3 wrote `row_id` too, beside `response`.
    from_mlr3 = {"truth", "response"} <= set(file.names)
    if file.is_named(at, "row_id") and not from_mlr3:
        return ids, cure + (f" This file seems to count {fitting} from 1." if fitting else "")
    if fitting:
        file.notes.append(f"{name} was taken to count {fitting} from 1.")
        return wanted[np.searchsorted(given, ids)].astype(np.float64), cure
    if file.is_named(at, "inst#") and len(given) < len(ids):
        raise InputError(
            "Weka's `inst#` starts again in each fold, so it does not say which row was predicted. Have Weka print "
            "the dataset's `row_id`, or the `ID` of its AddID filter, as an attribute with each prediction."
        )
    if (given == 0).any():
        return ids, cure
    return ids - 1, f"{name} was taken to count from 1, while {cure}"


def _number_after(file: PredictionColumns, word: str) -> Floats | None:
    """The numbers in cells such as Fold03 and Rep2, from the first column of resamples that has them throughout."""
    for name in _RESAMPLE_NAMES:
        if (at := file.find(name)) is not None:
            found = pc.extract_regex(file.raw.text(at), rf"(?i){word}(?P<number>\d{{1,6}})")
            if not found.null_count:
                return np.asarray(pc.struct_field(found, "number").cast(pa.float64()).to_numpy(), np.float64)
    return None


def _repeats(file: PredictionColumns, folds: Folds) -> tuple[Ints, Bools]:
    """Each line's repeat from 0, and whether the dataset has it."""
    if (at := file.take("repeat")) is not None:
        given, shown = file.numbers(at), file.shown(at)
    elif (numbered := _number_after(file, "rep(?:eat)?")) is not None:
        given, shown = numbered - 1, lambda line: f"repeat {numbered[line]:.0f} (from 1)"
    elif folds.n_repeats == 1:
        return np.zeros(file.raw.n_rows, np.int64), np.ones(file.raw.n_rows, np.bool_)
    elif (at := file.find("iteration")) is not None:
        # mlr3 numbers the folds of all repeats in one run, from 1.
        given, shown = (file.numbers(at) - 1) // folds.n_folds, file.shown(at)
    else:
        raise InputError(
            f"The dataset has {folds.n_repeats} repeats, so the file needs a `repeat` column. {_OWN_FOLDS}"
        )
    valid = np.isin(given, np.arange(folds.n_repeats))
    cure = f"The dataset has {counted(folds.n_repeats, 'repeat')}, counted from 0."
    file.report(~valid, "an unknown repeat", shown, cure)
    return np.where(valid, given, 0).astype(np.int64), valid


def _check_other_tools_folds(file: PredictionColumns, expected: Ints, repeats: Ints) -> None:
    """Adds a note unless the tool's folds hold the same rows as the dataset's, under whatever names."""
    numbered = _number_after(file, "(?:fold|resample)")
    if numbered is not None:
        given = numbered.astype(np.int64)
    elif (at := file.find("iteration")) is not None and file.find("truth") is not None:
        given = Categories.of(file.raw.text(at), np.zeros(len(expected), np.bool_)).codes
    else:
        return
    given = given + repeats * (given.max() + 1)
    pairs = len(np.unique(given * (expected.max() + 1) + expected))
    if not pairs == len(np.unique(given)) == len(np.unique(expected)):
        file.notes.append(
            "The file's folds are not the dataset's, so this method and k-NN were trained on different rows. "
            f"{_SAME_FOLDS}`splits`."
        )
