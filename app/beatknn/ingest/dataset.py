"""A file to a `Table`."""

from dataclasses import dataclass

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.columns import Notes, Reading, read_feature
from beatknn.ingest.formats import load
from beatknn.ingest.identifiers import gives_away
from beatknn.ingest.numbers import NumberReader, own_markers
from beatknn.ingest.options import DEFAULT_LIMITS, NO_OPTIONS, Limits, ReadOptions
from beatknn.ingest.raw import Request
from beatknn.ingest.roles import assign_roles, column_names, tidy_name
from beatknn.ingest.splits import read_folds, read_groups
from beatknn.ingest.target import Target, read_target
from beatknn.ingest.wording import counted, listed, quoted, tidy
from beatknn.problem import Floats, Problem
from beatknn.table import Dropped, Feature, Table

_BLOCK_CELLS = 2**18


@dataclass(frozen=True)
class Preview:
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


def preview(
    content: bytes, options: ReadOptions = NO_OPTIONS, limits: Limits = DEFAULT_LIMITS, rows: int = 8
) -> Preview:
    """The first rows as text. It needs no usable target, so a page can show it beside an error."""
    raw = load(content, Request(options, limits))
    columns = [[tidy(cell) for cell in cells[:rows].to_pylist()] for cells in raw.columns]
    return Preview(tuple(column_names(raw)), tuple(zip(*columns, strict=True)))


def read_dataset(content: bytes, options: ReadOptions = NO_OPTIONS, limits: Limits = DEFAULT_LIMITS) -> Table:
    raw = load(content, Request(options, limits))
    if len(raw.columns) < 2:
        raise InputError(
            "The file has only one column, and a dataset needs a target and at least one feature. "
            "If its cells were not told apart, set `delimiter`."
        )
    names, markers = column_names(raw), own_markers(options.missing)
    roles = assign_roles(raw, names, options)
    reading = Reading(raw, names, options, roles, NumberReader(raw, markers, options.decimal), Notes())
    reading.notes.add(*raw.notes, roles.note)
    for given, name in zip(raw.names or (), names, strict=False):
        if tidy_name(given) not in ("", name):
            reading.notes.about(name, "Numbered, since its name is repeated")

    target = read_target(reading)
    folds, groups = read_folds(reading, target.used), read_groups(reading, target.used)
    X, features, dropped = _read_features(reading, target)
    if duplicates := _count_duplicates(X, target.y):
        reading.notes.add(
            f"{counted(duplicates, 'row')} {'is a duplicate' if duplicates == 1 else 'are duplicates'}: "
            "copies in different folds make any method look better."
        )
    nominal = np.array([feature.kind == "nominal" for feature in features])
    dropped_names = {column.name for column in dropped}
    return Table(
        problem=Problem(X, nominal, target.y, len(target.classes or ()), groups),
        row_ids=np.flatnonzero(target.used),
        features=tuple(features),
        target=reading.name(roles.target),
        classes=target.classes,
        dropped=tuple(dropped),
        notes=reading.notes.all(),
        given_folds=folds,
        columns=tuple(name if name in dropped_names else reading.name(at) for at, name in enumerate(names)),
        missing_markers=markers,
    )


def warm_up() -> None:
    """Pays for the libraries' first use, so that no upload does."""
    read_dataset("x,y\n1,é\n2,é\n4,b\n8,b\n".encode())


def _read_features(reading: Reading, target: Target) -> tuple[Floats, list[Feature], list[Dropped]]:
    roles, raw = reading.roles, reading.raw
    splitting = {roles.group: "group column", roles.fold: "fold column"}
    reasons = dict.fromkeys(roles.ignore, "named in `ignore`")
    reasons |= {at: why for at, why in splitting.items() if at is not None and at not in roles.keep}
    X = np.empty((len(target.y), len(raw.columns) - 1))
    features, dropped = list[Feature](), list[Dropped]()
    for at, name in enumerate(reading.names):
        if at == roles.target:
            continue
        column = Dropped(name, reasons[at]) if at in reasons else read_feature(reading, at, target.used)
        if isinstance(column, Dropped):
            dropped.append(column)
            if at not in reasons:
                reading.notes.about(reading.name(at), "Left out (`keep` overrides this)", column.reason)
            continue
        feature, values = column
        X[:, len(features)] = values
        features.append(feature)
        if gives_away(values, target.y, target.classes is not None):
            reading.notes.about(feature.name, "Kept, but gives the target away (`ignore` leaves it out)")
    if not features:
        why = listed(f"{quoted(column.name)} ({column.reason})" for column in dropped)
        raise InputError(f"No features are left after leaving out {why}. Name a column in `keep`, or ignore fewer.")
    return _narrowed(X, len(features)), features, dropped


def _narrowed(X: Floats, width: int) -> Floats:
    """The first columns, contiguous, in the same memory: a copy would double the peak."""
    if width == X.shape[1]:
        return X
    narrow = X.reshape(-1)[: len(X) * width].reshape(len(X), width)
    step = max(1, _BLOCK_CELLS // width)
    for start in range(0, len(X), step):
        narrow[start : start + step] = X[start : start + step, :width].copy()
    return narrow


def _count_duplicates(X: Floats, y: Floats) -> int:
    """Rows equal to an earlier one, by a 64-bit hash: sorting whole rows would take a copy of the table."""
    multipliers = np.random.default_rng(0).integers(2**63, size=X.shape[1] + 1, dtype=np.uint64) * 2 + 1
    step = max(1, _BLOCK_CELLS // X.shape[1])
    hashes = []
    for start in range(0, len(X), step):
        # Adding 0 turns -0 into 0.
        bits = (np.column_stack([X[start : start + step], y[start : start + step]]) + 0.0).view(np.uint64)
        for _ in range(2):
            bits ^= bits >> np.uint64(32)
            bits *= multipliers
        hashes.append(bits.sum(axis=1))
    return int((np.diff(np.sort(np.concatenate(hashes))) == 0).sum())
