"""Which row and repeat each line of a prediction file is for, and whether it was made on the dataset's folds.

A verdict compares two methods that trained on the same rows. So a file that shows other folds is refused, whether a
column names them or the order of its lines gives them away.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.predictions.tools import INDEX_NAMES, ROW_NAMES, TOOLS, PredictionColumns, lines_for
from beatknn.ingest.raw import all_match, distinct, quoted
from beatknn.problem import Bools, Floats, Folds, Ints
from beatknn.table import Table
from beatknn.words import counted, listed

_OWN_FOLDS = "The dataset's folds.csv lists the rows, repeats and folds to predict."
_SAME_FOLDS = "Run the method on the folds in the dataset's folds.csv, or upload the dataset with your own as `splits`."
_FOLD_NAME = (
    r"(?i)^(?:(?:(?:k|cv|test|outer)[ _.-]?)?folds?(?:[ _.]?(?:id|idx|index|n[a-z]*))?|resample|iter(?:ation)?)$"
)
# These may also say `test` on every line.
_SPLIT_NAME = r"(?i)^(?:cv|(?:cv[ _.]?)?split(?:[ _.]?id)?)$"


@dataclass(frozen=True)
class Places:
    """For each line of the file: its repeat, and its position among the dataset's rows."""

    repeats: Ints
    rows: Ints
    is_assumed: bool
    """Whether no column names the rows, so that the lines are taken to be in the dataset's order."""
    names_folds: bool
    """Whether a column names the folds, so that the lines' order does not matter."""


def refusal(message: str, file: PredictionColumns, table: Table, folds: Folds) -> InputError:
    """The error, with the lines that make the file's tool use the dataset's folds. They need all targets."""
    if file.tool not in TOOLS or not file.use_targets:
        return InputError(message)
    lines = lines_for(file.tool, classification=table.classes is not None, forward=folds.forward)
    return InputError(
        f"{message} These lines make {file.tool} use them:\n\n{lines}",
        on_page=f"{message} The lines that make {file.tool} use them are below this form.",
    )


def _other_folds(sign: str) -> str:
    return f"The predictions were made on other folds than the dataset's: {sign}. {_SAME_FOLDS}"


def find_places(file: PredictionColumns, table: Table, folds: Folds) -> Places | None:
    """Adds a fault unless each tested row has exactly one line. None if nothing tells which rows the lines are for."""
    tested, row_ids = folds.tested, table.row_ids
    id_at = _row_column(file, table, folds)
    if id_at is None and file.raw.n_rows != tested.sum():
        return None
    if id_at is None:
        rows, known = np.nonzero(tested)[1], np.ones(file.raw.n_rows, np.bool_)
    else:
        ids, cure = _as_row_ids(file, id_at, row_ids, np.asarray(tested.any(axis=0)))
        rows = np.searchsorted(row_ids, ids).clip(max=len(row_ids) - 1)
        known = row_ids[rows] == ids
        file.report(~known, "an unknown row_id", file.shown(id_at), cure)
    is_own_format = file.tool is None and id_at is not None and file.is_named(id_at, "row_id")
    own_fold_at = file.take("fold") if is_own_format else None
    labelled = None if own_fold_at is not None else _fold_labels(file)
    repeats = _repeats(file, folds, rows, labelled, is_own_format=is_own_format)
    known &= repeats >= 0

    def named(repeat: int, row: int) -> str:
        return f"row_id {row_ids[row]}" + (f" in repeat {repeat}" if folds.n_repeats > 1 else "")

    def own(line: int) -> str:
        return named(repeats[line], rows[line])

    expected = folds.fold_of[repeats, rows]
    if known.all() and (sign := _sign_of_other_folds(file, folds, rows, repeats, labelled)):
        raise refusal(_other_folds(sign), file, table, folds)
    file.report(known & ~tested[repeats, rows], "a training row's row_id", own, "Predict the test rows only.")
    known &= tested[repeats, rows]
    slots = np.where(known, repeats * len(row_ids) + rows, -1)
    cure = "Predict each row once in each repeat, with one tuned model."
    file.report(known & (_times_seen(slots) > 0), "a doubled row_id", own, cure)
    if own_fold_at is not None:
        shown = file.shown(own_fold_at)
        file.report(
            known & (file.numbers(own_fold_at) != expected),
            "the wrong fold",
            lambda line: f"{own(line)} is in fold {expected[line]}, not {shown(line)},",
            _SAME_FOLDS,
        )
    absent = tested.copy()
    absent.flat[slots[known]] = False
    if absent.any():
        examples = listed(named(repeat, row) for repeat, row in np.argwhere(absent)[:6])
        file.faults.append(
            f"{counted(int(absent.sum()), 'row')} missing, of {int(tested.sum()):,}: {examples}. {_OWN_FOLDS}"
        )
    return Places(repeats, rows, id_at is None, own_fold_at is not None or labelled is not None)


# The rows.


def _numberings(row_ids: Ints, tested: Bools) -> dict[str, Ints]:
    """The ways to count the tested rows from 0. All rise with row_id, so any that fit a file give the same rows."""
    return {
        "the dataset's rows": row_ids[tested],
        "the rows of data.csv": np.flatnonzero(tested),
        "the test rows": np.arange(tested.sum()),
    }


def _row_column(file: PredictionColumns, table: Table, folds: Folds) -> int | None:
    index_at = 0 if file.names[:1] in ([""], ["...1"]) else file.find(*INDEX_NAMES)
    file.used.update([] if index_at is None else [index_at])
    if (at := file.take(*ROW_NAMES, "ID")) is not None:
        return at
    if (at := file.find("inst#")) is not None:
        if len(np.unique(file.numbers(at))) == file.raw.n_rows:
            return at
        message = (
            "Weka's `inst#` starts again in each fold, so it does not say which row was predicted. "
            "Have Weka print the dataset's `row_id` with each prediction, on the folds in its folds.csv."
        )
        raise refusal(message, file, table, folds)
    if index_at is None:
        return None
    # An index that merely counts the lines says nothing: pandas and R write one after any shuffle.
    index = file.numbers(index_at)
    numberings = _numberings(table.row_ids, np.asarray(folds.tested.any(axis=0))).values()
    fits = any(np.array_equal(np.unique(index), numbers + start) for numbers in numberings for start in (0, 1))
    return index_at if fits and (np.diff(index) != 1).any() else None


def _as_row_ids(file: PredictionColumns, at: int, row_ids: Ints, tested: Bools) -> tuple[Floats, str]:
    """The column as the dataset's row_ids, and what to tell the user if some are unknown."""
    ids, name = file.numbers(at), quoted(file.names[at]) if file.names[at] else "The first column"
    cure = f"row_id counts the dataset's rows from 0, and the last is {row_ids[-1]}."
    given = np.unique(ids)
    if np.array_equal(given, row_ids[tested]):
        return ids, cure
    counts = ((what, start, numbers) for what, numbers in _numberings(row_ids, tested).items() for start in (1, 0))
    fitting = next((f"{what} from {at}" for what, at, numbers in counts if np.array_equal(given, numbers + at)), None)
    # Early versions of mlr3 wrote `row_id` too.
    if file.is_named(at, "row_id") and file.tool != "mlr3":
        return ids, cure + (f" This file seems to count {fitting}." if fitting else "")
    if fitting:
        file.notes.append(f"{name} was taken to count {fitting}.")
        return row_ids[tested][np.searchsorted(given, ids)].astype(np.float64), cure
    if (given == 0).any():
        return ids, cure
    return ids - 1, f"{name} was taken to count from 1, while {cure}"


# The repeats and the folds.

_Labelled = tuple[str, Ints]
"""The name of a column of folds, and a code for each line's fold."""


def _times_seen(values: Ints) -> Ints:
    """For each value, how often it has come before."""
    order = np.argsort(values, kind="stable")
    seen = np.empty(len(values), np.int64)
    seen[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return seen


def _fold_labels(file: PredictionColumns) -> _Labelled | None:
    """caret has Fold03.Rep2 in `Resample`. tidymodels has Fold03 in `id`, or Repeat2 there and Fold03 in `id2`."""
    columns = file.find_all(*(("Resample", "fold") if file.tool == "caret" else file.unused_names(_FOLD_NAME)))
    splits = file.find_all(*file.unused_names(_SPLIT_NAME)) if file.tool is None else []
    columns += [at for at in splits if pc.count_distinct(file.raw.columns[at]).as_py() > 1]
    for at in file.find_all("id", "id2"):
        named = all_match(file.raw.text(at), r"(?i)^(fold|rep|resample|boot|slice)")
        columns += [at] if named or (file.tool == "tidymodels" and file.names[at] in ("id", "id2")) else []
    if not columns:
        return None
    file.used.update(columns)
    labels = pc.binary_join_element_wise(*map(file.raw.text, columns), " ")
    return quoted(file.names[columns[-1]]), distinct(labels)[1]


def _repeats(
    file: PredictionColumns, folds: Folds, rows: Ints, labelled: _Labelled | None, *, is_own_format: bool
) -> Ints:
    """Each line's repeat from 0, or -1 where the dataset has no such repeat."""
    if (at := file.take("repeat")) is not None:
        given = file.numbers(at)
        valid = np.isin(given, np.arange(folds.n_repeats))
        cure = f"The dataset has {counted(folds.n_repeats, 'repeat')}, counted from 0."
        file.report(~valid, "an unknown repeat", file.shown(at), cure)
        return np.where(valid, given, -1).astype(np.int64)
    if folds.n_repeats == 1:
        return np.zeros(len(rows), np.int64)
    if labelled is not None and not _times_seen(labelled[1] * folds.fold_of.shape[1] + rows).any():
        return _repeats_with_these_folds(folds, rows, labelled[1])
    if is_own_format:
        raise InputError(
            f"The dataset has {folds.n_repeats} repeats, so the file needs a `repeat` column. {_OWN_FOLDS}"
        )
    # mlr3 and Weka write one repeat after another, and name none.
    if (folds.tested == folds.tested[0]).all():
        return np.minimum(_times_seen(rows), folds.n_repeats - 1)
    return np.searchsorted(np.cumsum(folds.tested.sum(axis=1))[:-1], np.arange(len(rows)), "right")


def _repeats_with_these_folds(folds: Folds, rows: Ints, labels: Ints) -> Ints:
    """For each line, a repeat that has a fold of the rows that share its label, whatever the tool calls it."""
    free = np.ones((folds.n_repeats, folds.n_folds + 1), np.bool_)
    every, repeats = np.arange(folds.n_repeats), np.zeros(len(rows), np.int64)
    order = np.argsort(labels, kind="stable")
    for lines in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)[: free.size]:
        own = folds.fold_of[:, rows[lines]]
        fits = (own == own[:, :1]).all(axis=1) & (own[:, 0] >= 0) & free[every, own[:, 0]]
        repeats[lines] = repeat = fits.argmax()
        free[repeat, own[repeat, 0]] = False
    return repeats


def _sign_of_other_folds(
    file: PredictionColumns, folds: Folds, rows: Ints, repeats: Ints, labelled: _Labelled | None
) -> str | None:
    """What the file's columns show of folds that are not the dataset's, if anything."""
    splits = repeats * (folds.n_folds + 1) + folds.fold_of[repeats, rows] + 1
    if labelled is not None:
        name, labels = labelled[0], labelled[1] * folds.n_repeats + repeats
        if not len(np.unique(labels * (splits.max() + 1) + splits)) == len(np.unique(labels)) == len(np.unique(splits)):
            return f"{name} puts other rows together"
    times = np.bincount(rows)
    if file.tool in TOOLS and labelled is None and (least := times[times > 0].min()) > folds.n_repeats:
        own = counted(folds.n_repeats, "repeat")
        return f"each row has {least} lines, where {own} of one tuned model would give {folds.n_repeats}"
    if labelled is not None or folds.n_folds == 1:
        return None
    if (at := file.find("inst#")) is not None and len(np.unique(numbers := file.numbers(at))) < len(rows):
        # Weka counts from 1 in each fold, so no fold has a number twice, or one beyond its size.
        pairs = len(np.unique(np.column_stack([splits, numbers]), axis=0))
        if pairs < len(np.unique(splits * len(times) + rows)) or (numbers > np.bincount(splits).max()).any():
            return "Weka's `inst#` starts again in each fold, and shows that other rows were predicted together"
    if file.tool == "caret" and "obs" in file.names and len(file.names) > 4 and (np.diff(rows) == 1).all():
        return "caret leaves `Resample` out under leave-one-out. If you removed that column, put it back"
    return None


def check_order(file: PredictionColumns, places: Places, table: Table, folds: Folds, keys: Sequence[Floats]) -> None:
    """Refuses a file whose lines come fold after fold, in other folds. `keys` are values that it may be sorted by."""
    rows, counter = places.rows, file.find("inst#")
    restarts = counter is not None and len(np.unique(file.numbers(counter))) < len(rows)
    if places.names_folds or restarts or folds.n_folds == 1:
        return
    splits, steps = places.repeats * folds.n_folds + folds.fold_of[places.repeats, rows], np.diff(rows)
    for key in (np.zeros(len(rows)), places.repeats, *keys):
        rising = np.diff(key)
        is_sorted = (rising >= 0).all() or (rising <= 0).all()
        if is_sorted or np.count_nonzero(rising) < len(np.unique(key)) <= len(table.classes or ()):
            # Within each value of the key, the lines follow the rows or the dataset's folds.
            blocks = np.append(0, np.cumsum(rising != 0)) * (splits.max() + 1) + splits
            by_row = (steps[rising == 0] >= 0).all() or (steps[rising == 0] <= 0).all()
            if by_row or np.count_nonzero(np.diff(blocks)) < len(np.unique(blocks)):
                return
    # Any other file may be shuffled. But a loop over folds leaves equally long runs, each rising through the dataset.
    runs = np.split(rows, np.flatnonzero(steps < 0) + 1) if (steps < 0).sum() < len(rows) / 5 else []
    is_loop = len(runs) > 2 and np.ptp([len(run) for run in runs]) <= 1
    if file.tool in ("mlr3", "Weka") or (is_loop and np.median([np.ptp(run) for run in runs]) > np.ptp(rows) / 2):
        sign = "the order of its lines shows them (if you only reordered the lines, add a `fold` column)"
        raise refusal(_other_folds(sign), file, table, folds)
