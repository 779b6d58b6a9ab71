"""Reads a file into a `Table`: its target, its features, and how its rows are to be split."""

from dataclasses import dataclass, replace

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.cells import NumberReader, own_markers
from beatknn.ingest.datasets import dependence
from beatknn.ingest.datasets.features import (
    DATE,
    is_identifier,
    note_left_out,
    note_samples_as_columns,
    read_feature,
    suggested_role,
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
from beatknn.ingest.raw import (
    DEFAULT_LIMITS,
    NO_OPTIONS,
    Limits,
    RawTable,
    ReadOptions,
    ReadRequest,
    as_text,
    quoted,
    tidy,
)
from beatknn.knn.protocols import protocol_numbered
from beatknn.problem import NEVER_TESTED, Bools, Floats, Ints, Problem
from beatknn.table import Dependence, Dropped, Feature, Table
from beatknn.words import listed

_REPEATING_ID = (
    "Named like an identifier, and repeats. If such rows belong to one patient or source, name it in `group_column`"
)
_TIME_ORDER = (
    "Holds dates, but the rows form no series. To test each row on earlier ones only, name it in `time_column`"
)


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
    note_samples_as_columns(file, len(features))
    nominal = np.array([feature.kind == "nominal" for feature in features])
    dropped_names = {column.name for column in dropped}
    table = Table(
        problem=Problem(X, nominal, target.y, len(target.classes or ()), groups, times),
        row_ids=np.flatnonzero(target.used),
        features=tuple(features),
        target=file.name(file.roles.target),
        classes=target.classes,
        dropped=tuple(dropped),
        given_folds=folds,
        columns=tuple(name if name in dropped_names else file.name(at) for at, name in enumerate(file.names)),
        missing_markers=own_markers(options.missing),
        target_unit=target.unit,
        unlabelled=unlabelled,
    )
    return replace(_inspected(file, table, target.used), notes=file.notes.all())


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
    file = DatasetFile(raw, names, options, roles, reader, Notes(), protocol_numbered(options.protocol).follows_data)
    file.notes.add(*raw.notes, roles.note)
    for given, name in zip(raw.names or (), names, strict=False):
        if tidy_name(given) not in ("", name):
            file.notes.about(name, "Numbered, since its name is repeated")
    return file


def _read_features(file: DatasetFile, target: Target) -> tuple[Floats, list[Feature], list[Dropped]]:
    roles = file.roles
    splitting = {
        **dict.fromkeys(roles.group, dependence.GROUP_COLUMN),
        **({} if roles.fold is None else {roles.fold: "fold column"}),
        **dict.fromkeys(roles.time, dependence.TIME_COLUMN),
    }
    reasons = dict.fromkeys(roles.ignore, "named in `ignore`")
    reasons |= {at: why for at, why in splitting.items() if at not in roles.keep}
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
    if not features:
        why = listed(f"{quoted(column.name)} ({column.reason})" for column in dropped)
        raise InputError(f"No features are left after leaving out {why}. Name a column in `keep`, or ignore fewer.")
    return dependence.narrowed(X, list(range(len(features)))), features, dropped


def _inspected(file: DatasetFile, table: Table, used: Bools) -> Table:
    """The table without identifiers, and with the groups or times that its rows call for."""
    roles, position = file.roles, {file.name(at): at for at in range(len(file.names))}
    identifiers = frozenset(
        feature.name
        for feature, values in zip(table.features, table.problem.X.T, strict=True)
        if feature.kind == "numeric"
        and feature.unit != DATE
        and (at := position[feature.name]) not in roles.keep
        and is_identifier(values, file.names[at], first=at == 0)
    )
    found, may_heed = None, file.follows_data and file.options.split == "auto"
    if roles.time:
        table = replace(table, dependence=Dependence("series", tuple(map(file.name, roles.time))))
    elif roles.group:
        table = replace(table, dependence=Dependence("subjects", tuple(map(file.name, roles.group))))
    else:
        found = dependence.search_file(file, table, used, identifiers)
        if may_heed and table.given_folds is None:
            found = dependence.or_resampled(found, table, identifiers)
            table = dependence.heeded(table, found)
        else:
            table = replace(table, dependence=dependence.unheeded(found, table.given_folds))
            table = dependence.with_given_groups(table, found) if may_heed else table

    # In a series, a quantity that grows steadily looks like an identifier.
    leave_out = file.follows_data and table.dependence.kind != "series"
    reasons = dict.fromkeys(sorted(identifiers), "identifier") if leave_out else {}
    if table.dependence.use == "found":
        reasons |= dependence.reasons_to_leave_out(table.dependence)
    reasons = {name: reason for name, reason in reasons.items() if position[name] not in roles.keep}
    before, table = table.features, dependence.without_columns(table, reasons, in_place=True)
    kept = {feature.name for feature in table.features}
    for name in (feature.name for feature in before):
        if name not in kept:
            note_left_out(file, name, reasons[name])
        elif name in identifiers and not file.follows_data:
            file.notes.about(name, "Kept, but looks like an identifier (`ignore` leaves it out)")
    if table.dependence.kind in ("none", "copies") and table.given_folds is None and file.options.split == "auto":
        _suggest_other_folds(file, table)
    # Naming a feature that decides the target would tell of the targets that are to be kept from entrants.
    return dependence.with_deciding_feature(table, found) if table.unlabelled is None else table


def _suggest_other_folds(file: DatasetFile, table: Table) -> None:
    """The features show no subjects or series, but the user may know better."""
    for feature in table.features:
        if suggested_role(feature.name) in ("subject", "id"):
            file.notes.about(feature.name, _REPEATING_ID)
        elif feature.unit == DATE:
            file.notes.about(feature.name, _TIME_ORDER)
    for column in table.dropped:
        if column.reason == DATE:
            file.notes.about(column.name, _TIME_ORDER)
