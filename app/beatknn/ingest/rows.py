"""New rows to predict, coded as a dataset's own."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.datasets.file import column_names, placeholder, tidy_name
from beatknn.ingest.formats import libsvm, load
from beatknn.ingest.labels import look_up
from beatknn.ingest.layout.table import transposed
from beatknn.ingest.numbers import MISSING_MARKERS, NumberReader, looks_numeric, read_in_unit
from beatknn.ingest.options import DEFAULT_LIMITS, NO_OPTIONS, Limits
from beatknn.ingest.raw import Cells, RawTable, ReadRequest, as_cells, as_mask, as_text, counted, listed, quoted
from beatknn.problem import Floats
from beatknn.table import ROW_ID, Feature, Table, unused_name


def read_rows(content: bytes, table: Table, limits: Limits = DEFAULT_LIMITS) -> Floats:
    """The rows as a matrix like `table.problem.X`, read with the dataset's units, categories and missing markers.

    A nominal value that the dataset lacks gets the code `len(levels) + 1`.
    """
    request = ReadRequest(NO_OPTIONS, limits, lambda row: _is_header(row, table), guess_layout=False)
    raw = load(content, request)
    if _has_features_as_rows(raw, table):
        raw = transposed(raw, request)
    limits.check_shape(raw.n_rows, len(table.features))
    reader = NumberReader(raw, table.missing_markers)
    # A bare matrix has made-up names, which need not be those of the dataset.
    unnamed = raw.names is None or [len(vector) for vector in raw.vectors.values()] == [len(raw.columns)]
    positions = _by_position(raw, table) if unnamed else _by_name(raw, table)
    X = np.zeros((raw.n_rows, len(table.features)))
    for column, (feature, at) in enumerate(zip(table.features, positions, strict=True)):
        if at is None:
            continue
        cells = raw.columns[at]
        if feature.kind == "numeric":
            cure = "Mend the cell, or leave it empty."
            X[:, column] = reader.checked(read_in_unit(reader, cells, feature.unit), cells, feature.name, cure)
        else:
            X[:, column] = _coded(raw.text(at), feature, reader)
    return X


def _coded(cells: Cells, feature: Feature, reader: NumberReader) -> Floats:
    codes = look_up(cells, feature.levels)
    exact = as_mask(pc.is_in(cells, as_cells(feature.levels)))
    codes[codes < 0] = len(feature.levels) + 1
    codes[as_mask(pc.is_in(cells, reader.markers)) & ~exact] = len(feature.levels)
    return codes.astype(np.float64)


def _is_header(row: Sequence[str], table: Table) -> bool:
    cells = {tidy_name(cell).casefold() for cell in row}
    names = {feature.name.casefold() for feature in table.features}
    if f"{ROW_ID}_2" in names and ROW_ID in cells:
        cells.add(f"{ROW_ID}_2")
    if names <= cells:
        return True
    # Short of that, only a name that could not be a value shows a header.
    values = {level.casefold() for feature in table.features for level in feature.levels[:1000]}
    telling = [name for name in (cells & names) - values if not looks_numeric(name)]
    sideways = all(looks_numeric(cell) or cell.casefold() in values or cell in MISSING_MARKERS for cell in row[1:])
    return bool(telling) and not sideways and len(cells & names) >= min(len(names), len(cells)) / 3


def _has_features_as_rows(raw: RawTable, table: Table) -> bool:
    """Whether the first column, and no header, names the features, as in a dataset that was transposed."""
    names = {feature.name for feature in table.features}
    if raw.names is not None or len(names) < 2 or all(map(looks_numeric, names)):
        return False
    return names <= set(map(tidy_name, as_text(raw.columns[0][: len(table.columns) + 10]).to_pylist()))


def _by_name(raw: RawTable, table: Table) -> list[int | None]:
    names = column_names(raw)
    wanted = {feature.name for feature in table.features}
    exact = {name: at for at, name in enumerate(names)}
    caseless = {name.casefold(): at for at, name in enumerate(names) if name not in wanted}
    # A feature that was named row_id is row_id_2 in data.csv, and still row_id in the user's own files.
    if ROW_ID in exact and ROW_ID not in table.columns:
        exact.setdefault(f"{ROW_ID}_2", exact[ROW_ID])
    if not names[0]:
        exact.setdefault(unused_name(placeholder(0), names), 0)
    positions = [
        exact.get(in_download, exact.get(feature.name, caseless.get(feature.name.casefold())))
        for feature, in_download in zip(table.features, table.download_names, strict=False)
    ]
    absent = [
        feature.name
        for feature, at in zip(table.features, positions, strict=True)
        if at is None and not (raw.absent_is_zero and libsvm.FEATURE_NAME.fullmatch(feature.name))
    ]
    if absent:
        raise InputError(
            f"The file lacks {counted(len(absent), 'feature')} of the dataset: {listed(map(quoted, absent), 10)}. "
            "Add a column of that name for each; its cells may be empty."
        )
    given = [tidy_name(name) for name in raw.names or ()]
    for at, name in enumerate(names):
        if given[at] in wanted and name != given[at] and name not in table.columns:
            raise InputError(f"The file has two columns named {quoted(given[at])}. Remove one.")
    return positions


def _by_position(raw: RawTable, table: Table) -> list[int | None]:
    features = [feature.name for feature in table.features]
    without_target = [name for name in table.columns if name != table.target]
    widths = [len(raw.columns)]
    if not pc.max(pc.binary_length(raw.text(-1))).as_py():
        widths.append(len(raw.columns) - 1)
    for width in widths:
        layouts = [names for names in (features, table.columns, without_target) if len(names) == width]
        if layouts:
            position = {name: at for at, name in enumerate(layouts[0])}
            positions = [position[name] for name in features]
            _check_first_row_is_data(raw, table, positions)
            return list(positions)
    raise InputError(
        f"The file has {counted(len(raw.columns), 'column')} and no header with the dataset's names. Give it "
        f"a header, or exactly the {counted(len(features), 'feature')} in order: {listed(map(quoted, features), 10)}."
    )


def _check_first_row_is_data(raw: RawTable, table: Table, positions: list[int]) -> None:
    cells = [as_text(raw.columns[at][:1]) for at in positions]
    fitting = (
        look_up(cell, feature.levels)[0] >= 0
        or (text := cell[0].as_py()) in MISSING_MARKERS
        or looks_numeric(text[:1] if feature.unit else text)
        for cell, feature in zip(cells, table.features, strict=True)
    )
    if not any(fitting):
        names = listed((quoted(feature.name) for feature in table.features), 10)
        raise InputError(
            f"The first row, which has {quoted(cells[0][0].as_py())}, holds neither the dataset's names nor "
            f"its values. Give the file a header with the features: {names}."
        )
