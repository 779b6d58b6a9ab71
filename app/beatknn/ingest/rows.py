"""Rows to predict: finds the dataset's features in a file or a frame, and reads each by its rules of training."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells import (
    DURATION,
    MISSING_MARKERS,
    NumberReader,
    Numbers,
    distinct_labels,
    look_up,
    looks_numeric,
    read_in_unit,
)
from beatknn.ingest.datasets.features import DATE
from beatknn.ingest.datasets.file import column_names, placeholder, tidy_name
from beatknn.ingest.formats import load
from beatknn.ingest.layout import transposed
from beatknn.ingest.raw import (
    DEFAULT_LIMITS,
    NO_OPTIONS,
    NUMBERED_FEATURE,
    Cells,
    Limits,
    RawTable,
    ReadRequest,
    as_cells,
    as_text,
    joined,
    quoted,
)
from beatknn.ingest.times import read_dates
from beatknn.problem import Floats, Ints
from beatknn.reading_rules import code_new_values, truth_of
from beatknn.table import ROW_ID, Feature, Table, unused_name
from beatknn.words import counted, listed

if TYPE_CHECKING:
    import pandas as pd

_GAPS_TO_PANDAS = frozenset(("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "None", "NULL", "null", "NaN", "nan"))
_MOST_CARRIED = 5
_ID_NAME = re.compile(r"(^|[_ .])id$|^id[_ .]", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class NewRows:
    X: Floats
    """Like `table.problem.X`. A nominal value that the dataset lacks gets the code `len(levels) + 1`."""
    texts: dict[int, Cells]
    """By feature, the nominal cells as the file has them."""
    carried: dict[str, Cells]
    """By name, the columns that tell the user which row is which, such as an id."""


def read_rows(content: bytes, table: Table, limits: Limits = DEFAULT_LIMITS) -> Floats:
    return read_new_rows(content, table, limits).X


def read_new_rows(content: bytes, table: Table, limits: Limits = DEFAULT_LIMITS) -> NewRows:
    """Reads with the dataset's units, categories and missing markers."""
    request = ReadRequest(NO_OPTIONS, limits, lambda row: _is_header(row, table), guess_layout=False)
    raw = load(content, request)
    if _has_features_as_rows(raw, table):
        raw = transposed(raw, request)
    limits.check_shape(raw.n_rows, len(table.features))
    return _read_columns(raw, table)


def read_frame(frame: "pd.DataFrame", table: Table) -> Floats:
    """As `read_rows` reads the file that pandas made this frame from."""
    if frame.empty:
        raise InputError("There are no rows to predict.")
    features = {feature.name: feature for feature in table.features}
    caseless = {name.casefold(): feature for name, feature in features.items()}
    names = [tidy_name(str(name)) for name in frame.columns]
    found = (features.get(name, caseless.get(name.casefold())) for name in names)
    columns = [_frame_cells(column, feature) for (_, column), feature in zip(frame.items(), found, strict=True)]
    unnamed = frame.columns.tolist() == list(range(len(names))) and not features.keys() <= set(names)
    lines = np.arange(1, len(frame) + 1)
    raw = RawTable(columns, None if unnamed else names, lines, "row", localised=True, has_options=False)
    return _read_columns(raw, table).X


def _frame_cells(column: "pd.Series", feature: Feature | None) -> Cells:
    """Text as a file would have it. A numeric feature's numbers stay numbers, and its times become seconds."""
    if feature and feature.kind == "numeric":
        if column.dtype.kind == "M" and feature.unit == DATE:
            column = column.dt.tz_convert(None) if column.dt.tz else column
            column = column - np.datetime64(0, "s")
        if column.dtype.kind == "m" and feature.unit in (DATE, DURATION):
            column = column.dt.total_seconds()
        if column.dtype.kind in "fiub":
            return pa.array(column.to_numpy(np.float64, na_value=np.nan))
    which, values = column.astype(object).map(str, na_action="ignore").factorize()
    texts = [value.strip() for value in values]
    gap = _spelling_of_gaps(feature, texts) if feature and (which < 0).any() else ""
    return as_cells([*texts, gap]).take(which % (len(texts) + 1))


def _spelling_of_gaps(feature: Feature, texts: list[str]) -> str:
    """pandas makes a gap of a category such as "None", which the dataset has kept."""
    lost = sorted(_GAPS_TO_PANDAS.intersection(feature.levels).difference(texts))
    if len(lost) > 1 or (lost and feature.missing):
        raise InputError(
            f"Column {quoted(feature.name)} has gaps, which may stand for its category {quoted(lost[0])}, since pandas "
            "reads that as missing. Read the file with keep_default_na=False, or write a gap as an empty text."
        )
    return lost[0] if lost else ""


def _read_columns(raw: RawTable, table: Table) -> NewRows:
    reader = NumberReader(raw, table.missing_markers)
    # A bare matrix has made-up names, which need not be those of the dataset.
    unnamed = raw.names is None or [len(vector) for vector in raw.vectors.values()] == [len(raw.columns)]
    positions = _by_position(raw, table) if unnamed else _by_name(raw, table)
    X, texts = np.zeros((raw.n_rows, len(table.features))), {}
    for column, (feature, at) in enumerate(zip(table.features, positions, strict=True)):
        if at is not None and feature.kind == "numeric":
            X[:, column] = _numbers(raw.columns[at], feature, table.problem.X[:, column], reader)
        elif at is not None:
            texts[column] = raw.text(at)
            X[:, column] = _codes(texts[column], feature, reader)
    return NewRows(X, texts, {} if unnamed else _carried(raw, table, positions))


def _numbers(cells: Cells, feature: Feature, training: Floats, reader: NumberReader) -> Floats:
    numbers = read_in_unit(reader, cells, "" if feature.unit == DATE else feature.unit)
    if feature.unit == DATE and numbers.words.any():
        return _dates(cells, numbers, feature)
    if numbers.words.any() and np.isin(training[~np.isnan(training)], (0, 1)).all():
        words, which = distinct_labels(cells)
        digits = [{"true": "1", "false": "0"}.get(truth_of(word) or "", word) for word in words]
        numbers = reader.read(as_cells(digits).take(which))
    values = reader.checked(numbers, cells, feature.name, "Mend the cell, or leave it empty.")
    return np.where(np.isin(values, feature.gap_codes), np.nan, values)


def _dates(cells: Cells, numbers: Numbers, feature: Feature) -> Floats:
    """Cells that are numbers are seconds, as in data.csv."""
    if (seconds := read_dates(as_text(cells).filter(numbers.words))) is None:
        raise InputError(
            f"Column {quoted(feature.name)} holds dates, but a cell here is no date, or could be read in two ways. "
            "Write dates as 2024-01-31 or 2024-01-31 14:30."
        )
    values = numbers.values.copy()
    values[numbers.words] = seconds
    return values


def _codes(cells: Cells, feature: Feature, reader: NumberReader) -> Ints:
    values, which = distinct_labels(cells)
    return code_new_values(values, feature.name, feature.levels, set(reader.markers.to_pylist()))[which]


def _carried(raw: RawTable, table: Table, positions: list[int | None]) -> dict[str, Cells]:
    """The first few columns that are named as an id is, or are neither a feature nor the target."""
    names, features = column_names(raw), set(positions)
    ids = [at for at, name in enumerate(names) if _ID_NAME.search(name)]
    others = [at for at in range(len(names)) if at not in features and at not in ids]
    chosen = [at for at in ids + others if names[at].casefold() != table.target.casefold()][:_MOST_CARRIED]
    carried = {names[at] or placeholder(at): raw.text(at) for at in chosen}
    if ROW_ID in carried and joined(carried[ROW_ID]).equals(as_text(pa.array(np.arange(raw.n_rows)))):
        del carried[ROW_ID]  # the reply has this very column
    return {name: cells for name, cells in carried.items() if pc.max(pc.binary_length(cells)).as_py()}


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
        if at is None and not (raw.absent_is_zero and NUMBERED_FEATURE.fullmatch(feature.name))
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
