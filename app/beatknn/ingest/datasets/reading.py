"""A file to a `Table`."""

from dataclasses import dataclass

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.datasets.features import (
    note_duplicates,
    note_if_it_gives_away,
    note_samples_as_columns,
    read_feature,
)
from beatknn.ingest.datasets.file import DatasetFile, Notes, assign_roles, column_names, tidy_name
from beatknn.ingest.datasets.splitting import (
    append_test_file,
    given_split,
    read_folds,
    read_groups,
    read_splits,
    read_times,
)
from beatknn.ingest.datasets.target import Target, read_sealed_target, read_target
from beatknn.ingest.formats import load
from beatknn.ingest.numbers import NumberReader, own_markers
from beatknn.ingest.options import DEFAULT_LIMITS, NO_OPTIONS, Limits, ReadOptions
from beatknn.ingest.raw import RawTable, ReadRequest, as_text, listed, quoted, tidy
from beatknn.problem import NEVER_TESTED, Bools, Floats, Ints, Problem
from beatknn.table import Dropped, Feature, Table

_BLOCK_CELLS = 2**18


@dataclass(frozen=True)
class FirstRows:
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


def preview(
    content: bytes, options: ReadOptions = NO_OPTIONS, limits: Limits = DEFAULT_LIMITS, rows: int = 8
) -> FirstRows:
    """The first rows as text. It needs no usable target, so a page can show it beside an error."""
    raw = load(content, ReadRequest(options, limits))
    columns = [[tidy(cell) for cell in as_text(cells[:rows]).to_pylist()] for cells in raw.columns]
    return FirstRows(tuple(column_names(raw)), tuple(zip(*columns, strict=True)))


def read_dataset(
    content: bytes,
    options: ReadOptions = NO_OPTIONS,
    limits: Limits = DEFAULT_LIMITS,
    *,
    test_file: bytes | None = None,
    splits: bytes | None = None,
) -> Table:
    """Reads a dataset in any of the formats of docs/files.md.

    Parameters
    ----------
    content : bytes
        The file.
    options : ReadOptions
        What the user says about it. Whatever is left to the reader is explained in `Table.notes`.
    limits : Limits
        The largest table to accept.
    test_file : bytes, optional
        A second file with the same columns. Its rows follow the first file's, and are the test rows of one split.
    splits : bytes, optional
        OpenML's split file, or a folds.csv. `Table.given_folds` is then of shape (repeats, rows).

    Examples
    --------
    >>> table = read_dataset(b"mass,kind\\n1.5 kg,oak\\n2 kg,ash\\n4 kg,oak\\n3.5 kg,ash\\n")
    >>> table.classes, table.features[0].unit
    (('ash', 'oak'), 'kg')
    """
    _check_one_way_to_split(options, test_file, splits)
    request = ReadRequest(options, limits)
    raw = load(content, request)
    if len(raw.columns) < 2:
        raise InputError(
            "The file has only one column, and a dataset needs a target and at least one feature. "
            "If its cells were not told apart, set `delimiter`."
        )
    if test_file is not None:
        raw = append_test_file(raw, test_file, request)
    file = _open(raw, options)

    def given_folds(used: Bools) -> Ints | None:
        if splits is not None:
            return read_splits(splits, file, used, limits)
        return read_folds(file, used) if test_file is None else given_split(file, used)

    if options.sealed:
        split = _one_split(given_folds(np.ones(raw.n_rows, np.bool_)))
        target, unlabelled = read_sealed_target(file, split != NEVER_TESTED)
        folds: Ints | None = split[target.used]
    else:
        target, unlabelled = read_target(file), None
        folds = given_folds(target.used)
    groups, times = read_groups(file, target.used), read_times(file, target.used)
    X, features, dropped = _read_features(file, target)
    note_duplicates(file, X, target.y)
    note_samples_as_columns(file, len(features))
    nominal = np.array([feature.kind == "nominal" for feature in features])
    dropped_names = {column.name for column in dropped}
    return Table(
        problem=Problem(X, nominal, target.y, len(target.classes or ()), groups, times),
        row_ids=np.flatnonzero(target.used),
        features=tuple(features),
        target=file.name(file.roles.target),
        classes=target.classes,
        dropped=tuple(dropped),
        notes=file.notes.all(),
        given_folds=folds,
        columns=tuple(name if name in dropped_names else file.name(at) for at, name in enumerate(file.names)),
        missing_markers=own_markers(options.missing),
        target_unit=target.unit,
        unlabelled=unlabelled,
    )


def warm_up() -> None:
    """Pays for the libraries' first use, so that no upload does."""
    read_dataset("x,y\n1,é\n2,é\n4,b\n8,b\n".encode())


def _check_one_way_to_split(options: ReadOptions, test_file: bytes | None, splits: bytes | None) -> None:
    ways = {
        "fold_column": bool((options.fold_column or "").strip()),
        "time_column": bool((options.time_column or "").strip()),
        "test_file": test_file is not None,
        "splits": splits is not None,
    }
    given = [f"`{option}`" for option, is_given in ways.items() if is_given]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each decide which rows are tested. Give only one of them.")


def _one_split(folds: Ints | None) -> Ints:
    if folds is None or folds.max() > 0 or len(np.atleast_2d(folds)) > 1:
        raise InputError(
            "`sealed` needs one train/test split: in cross-validation, one fold's test targets are the others' "
            "training data. Send the test rows as `test_file`, or name a `fold_column` that says train or test."
        )
    return folds.ravel()


def _open(raw: RawTable, options: ReadOptions) -> DatasetFile:
    names = column_names(raw)
    roles = assign_roles(raw, names, options)
    reader = NumberReader(raw, own_markers(options.missing), options.decimal)
    file = DatasetFile(raw, names, options, roles, reader, Notes())
    file.notes.add(*raw.notes, roles.note)
    for given, name in zip(raw.names or (), names, strict=False):
        if tidy_name(given) not in ("", name):
            file.notes.about(name, "Numbered, since its name is repeated")
    return file


def _read_features(file: DatasetFile, target: Target) -> tuple[Floats, list[Feature], list[Dropped]]:
    roles = file.roles
    splitting = {roles.group: "group column", roles.fold: "fold column", roles.time: "time column"}
    reasons = dict.fromkeys(roles.ignore, "named in `ignore`")
    reasons |= {at: why for at, why in splitting.items() if at is not None and at not in roles.keep}
    X = np.empty((len(target.y), len(file.names) - 1))
    features, dropped = list[Feature](), list[Dropped]()
    for at, name in enumerate(file.names):
        if at == roles.target:
            continue
        column = Dropped(name, reasons[at]) if at in reasons else read_feature(file, at, target.used)
        if isinstance(column, Dropped):
            dropped.append(column)
            continue
        feature, values = column
        X[:, len(features)] = values
        features.append(feature)
        note_if_it_gives_away(file, at, values, target.y, target.classes is not None)
    if not features:
        why = listed(f"{quoted(column.name)} ({column.reason})" for column in dropped)
        raise InputError(f"No features are left after leaving out {why}. Name a column in `keep`, or ignore fewer.")
    return _narrowed(X, len(features)), features, dropped


def _narrowed(X: Floats, width: int) -> Floats:
    """The first `width` columns as a contiguous array in the same memory: a copy would double the peak."""
    if width == X.shape[1]:
        return X
    narrow = X.reshape(-1)[: len(X) * width].reshape(len(X), width)
    step = max(1, _BLOCK_CELLS // width)
    for start in range(0, len(X), step):
        narrow[start : start + step] = X[start : start + step, :width].copy()
    return narrow
