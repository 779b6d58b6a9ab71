"""Parquet. Its cells become text, so that a table reads alike in every format; only vectors stay numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.ingest.formats.unpacking import refusing_damage
from beatknn.ingest.layout import transposed
from beatknn.ingest.layout.records import BLANKS
from beatknn.ingest.raw import Cells, Limits, RawTable, ReadRequest, as_cells, as_ints, as_mask, as_text

_BATCH_CELLS = 500_000
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def recognises(content: bytes) -> bool:
    return content.startswith(b"PAR1\x15") or (content.startswith(b"PAR1") and content.endswith(b"PAR1"))


def read(content: bytes, request: ReadRequest) -> RawTable:
    with refusing_damage("Parquet file"):
        raw = _read(content, request.limits.sideways() if request.options.transpose else request.limits)
    return transposed(raw, request) if request.options.transpose else raw


def _read(content: bytes, limits: Limits) -> RawTable:
    import pyarrow.parquet as pq

    schema = pq.read_schema(pa.BufferReader(content))
    readable = [field.name for field in schema if not field.type.num_fields or _holds_vectors(field.type)]
    chunks, n_rows = _read_columns(content, list(dict.fromkeys(readable)), limits)
    pandas = schema.pandas_metadata or {}
    # Arrow forgets that whole numbers were categories, but pandas notes it.
    categorical = {
        column["field_name"] for column in pandas.get("columns", ()) if column["pandas_type"] == "categorical"
    }

    names: list[str] = []
    raw = RawTable([], names, np.arange(1, n_rows + 1), "row", ["Read as Parquet."])
    for field in schema:
        at, parts = len(names), chunks[field.name].pop(0) if field.name in readable else None
        if parts and _holds_vectors(field.type) and (matrix := _as_matrix(parts, at, limits)) is not None:
            raw.add_vector(field.name, matrix)
            continue
        cells = None if parts is None or field.type.num_fields else _as_cells(parts)
        names.append(field.name)
        raw.columns.append(pa.repeat("", n_rows) if cells is None else cells)
        if field.name in pandas.get("index_columns", ()):
            raw.left_out[at] = "pandas index"
        elif _holds_vectors(field.type):
            raw.left_out[at] = "lists of different lengths"
        elif field.type.num_fields:
            raw.left_out[at] = "nested lists or records"
        elif cells is None or _is_fixed_binary(field.type):
            raw.left_out[at] = "UUIDs or binary data"
        elif pa.types.is_temporal(field.type) and not pa.types.is_duration(field.type):
            raw.left_out[at] = "date"
        elif pa.types.is_dictionary(field.type) or field.name in categorical:
            raw.declared[at] = "nominal"
        elif field.type in _TEXT_TYPES or str(field.type) == "string_view":
            raw.declare_text(at)
    return raw


def _read_columns(content: bytes, names: list[str], limits: Limits) -> tuple[dict[str, list[list[Any]]], int]:
    """The chunks of each column of each name, and the number of rows. Sizes are checked before they are unpacked."""
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(pa.BufferReader(content))
    limits.check_shape(metadata.num_rows, metadata.num_columns)
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    limits.check_bytes(sum(group.total_byte_size for group in groups))
    n_values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
    if n_values > limits.max_cells:
        raise limits.exceeded(limits.max_cells, "cells")
    # As dictionaries, one long text repeated in every row can be measured before it is spelled out.
    flat = [at for at in range(metadata.num_columns) if not metadata.schema.column(at).max_repetition_level]
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=flat, page_checksum_verification=True)
    fields = [field for name in names for field in file.schema_arrow if field.name == name]
    parts: list[list[Any]] = [[] for _ in fields]
    n_rows = text_bytes = 0
    batch_rows = max(1, _BATCH_CELLS * metadata.num_rows // max(1, n_values))
    for batch in file.iter_batches(batch_rows, columns=names, use_threads=False):
        n_rows += batch.num_rows
        limits.check_shape(n_rows, len(fields))
        batch.validate(full=True)
        for chunks, column in zip(parts, batch.columns, strict=True):
            if pa.types.is_dictionary(column.type):
                if column.dictionary.type in _TEXT_TYPES:
                    text_bytes += pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
                    limits.check_bytes(text_bytes)
                column = column.dictionary_decode()
            chunks.append(column)
    by_name: dict[str, list[list[Any]]] = {name: [] for name in names}
    for field, chunks in zip(fields, parts, strict=True):
        by_name[field.name].append(chunks)
    return by_name, n_rows


def _holds_vectors(kind: Any) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)))


def _is_fixed_binary(kind: Any) -> bool:
    return bool(pa.types.is_fixed_size_binary(getattr(kind, "storage_type", kind)))


def _as_matrix(parts: list[Any], other_columns: int, limits: Limits) -> np.ndarray[Any, Any] | None:
    """The lists as rows, with NaN for a missing one; or None if their lengths differ. Empties `parts`."""
    lists = pa.chunked_array(parts)
    lengths = np.unique(as_ints(pc.list_value_length(lists).drop_null()))
    if len(lengths) != 1 or not lengths[0]:
        return None
    width = int(lengths[0])
    limits.check_shape(len(lists), other_columns + width)
    precision = np.float32 if lists.type.value_type.bit_width <= 16 else np.float64
    precision = np.float32 if pa.types.is_float32(lists.type.value_type) else precision
    # Column by column in memory, which is how the table holds them.
    matrix = np.full((len(lists), width), np.nan, precision, order="F")
    start = 0
    del lists
    while parts:
        part = parts.pop(0)
        values = part.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
        matrix[start + np.flatnonzero(as_mask(part.is_valid()))] = values
        start += len(part)
    return matrix


def _as_cells(parts: list[Any]) -> Cells | None:
    """None if the values cannot be text. A UUID is written in hexadecimal, so that it can be a `group_column`."""
    if parts and _is_fixed_binary(parts[0].type):
        values = (value for part in parts for value in getattr(part, "storage", part).to_pylist())
        return as_cells([value.hex() if value else "" for value in values])
    try:
        return pa.chunked_array([pc.utf8_trim(as_text(part), BLANKS) for part in parts], pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
