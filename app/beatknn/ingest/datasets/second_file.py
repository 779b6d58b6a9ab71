"""A `test_file`: a second file with the same columns, read as the test rows of one table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beatknn.errors import InputError
from beatknn.ingest.datasets.file import DatasetFile
from beatknn.ingest.datasets.roles import column_names, tidy_name
from beatknn.ingest.formats import libsvm, load
from beatknn.ingest.raw import Cells, RawTable, ReadRequest, as_text
from beatknn.ingest.wording import counted, errors_in, listed, quoted
from beatknn.problem import NEVER_TESTED, Bools, Ints


def append_test_file(train: RawTable, content: bytes, request: ReadRequest) -> RawTable:
    """Both files' rows in one table, so that each column gets one type and one set of categories."""
    with errors_in("test_file"):
        test = _load_like(train, content, request)
    request.limits.check_shape(train.n_rows + test.n_rows, max(len(train.columns), len(test.columns)))
    if train.absent_is_zero and test.absent_is_zero:
        train, test = libsvm.widened(train, test), libsvm.widened(test, train)
    positions = _matching_columns(train, test)
    notes = [f"In the `test_file`: {note}" for note in test.notes if note not in train.notes]
    return replace(
        train,
        columns=[_stacked(cells, test.columns[at]) for cells, at in zip(train.columns, positions, strict=True)],
        lines=np.concatenate([train.lines, test.lines]),
        notes=train.notes + notes,
        localised=train.localised or test.localised,
        first_test_row=train.n_rows,
    )


def given_split(file: DatasetFile, used: Bools) -> Ints:
    """The fold of each used row: 0 in the test file, and NEVER_TESTED in the first."""
    first_test_row = file.raw.first_test_row or 0
    is_test = np.flatnonzero(used) >= first_test_row
    if is_test.all() or not is_test.any():
        raise InputError(
            f"No row of the {'first file' if is_test.any() else '`test_file`'} has a value in the target "
            f"{quoted(file.name(file.roles.target))}. Both files need their targets."
        )
    file.notes.add(
        f"The `test_file` gives one split: its {counted(int(is_test.sum()), 'row')}, from row_id {first_test_row}, "
        "are scored, and the first file's train."
    )
    return np.where(is_test, 0, NEVER_TESTED)


def _load_like(train: RawTable, content: bytes, request: ReadRequest) -> RawTable:
    """Reads with the first file's options, although only one of the two may have a header or a title."""
    if train.names is None:
        return load(content, request)
    names = {tidy_name(name).casefold() for name in train.names if name}

    def is_header(row: Sequence[str]) -> bool:
        return len(names & {tidy_name(cell).casefold() for cell in row}) > len(names) / 2

    options = replace(request.options, header=None, skip_rows=None)
    return load(content, replace(request, options=options, is_header=is_header))


def _matching_columns(train: RawTable, test: RawTable) -> list[int]:
    """Where each of the first file's columns is in the test file: by name if both have names, else by position."""
    if train.names is None or test.names is None:
        if len(test.columns) != len(train.columns):
            raise InputError(
                f"The `test_file` has {counted(len(test.columns), 'column')}, and the first file has "
                f"{len(train.columns)}. Give both the same columns, the target too."
            )
        return list(range(len(train.columns)))
    wanted, found = column_names(train), column_names(test)
    if set(wanted) != set(found) and len({name.casefold() for name in wanted}) == len(wanted):
        spelling = {name.casefold(): name for name in wanted}
        found = [spelling.pop(name.casefold(), name) for name in found]
    position = {name: at for at, name in enumerate(found)}
    faults = {"lacks": [name for name in wanted if name not in position], "has": sorted(set(found) - set(wanted))}
    if described := [f"{verb} {listed(map(quoted, names))}" for verb, names in faults.items() if names]:
        raise InputError(
            f"The `test_file` has other columns than the first file: it {' and '.join(described)}. "
            "Give both the same columns, the target too."
        )
    return [position[name] for name in wanted]


def _stacked(upper: Cells, lower: Cells) -> Cells:
    parts = [upper, lower] if upper.type == lower.type else [as_text(upper), as_text(lower)]
    return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])], parts[0].type)
