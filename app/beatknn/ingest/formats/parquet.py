"""Parquet. Its cells become text too, so that one table reads alike in every format."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.formats.archives import refusing_damage
from beatknn.ingest.formats.records import BLANKS
from beatknn.ingest.options import Limits
from beatknn.ingest.raw import Cells, RawTable, Request
from beatknn.ingest.wording import quoted

_BATCH_CELLS = 500_000


def recognises(content: bytes) -> bool:
    return content.startswith(b"PAR1\x15") or (content.startswith(b"PAR1") and content.endswith(b"PAR1"))


def read(content: bytes, request: Request) -> RawTable:
    with refusing_damage("Parquet file"):
        return _read(content, request.limits)


def _read(content: bytes, limits: Limits) -> RawTable:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(pa.BufferReader(content))
    limits.check_shape(metadata.num_rows, metadata.num_columns)
    limits.check_bytes(sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups)))
    schema = metadata.schema.to_arrow_schema()
    nested = [field.name for field in schema if field.type.num_fields]
    if nested:
        raise InputError(
            f"The Parquet column {quoted(nested[0])} holds lists or records. Give each value its own column."
        )
    # As dictionaries, one long text repeated in every row can be measured before it is spelled out.
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=schema.names, page_checksum_verification=True)
    chunks: list[list[Cells]] = [[] for _ in schema]
    n_rows = text_bytes = 0
    for batch in file.iter_batches(max(1, _BATCH_CELLS // max(1, len(schema))), use_threads=False):
        n_rows += batch.num_rows
        limits.check_shape(n_rows, len(schema))
        batch.validate(full=True)
        for parts, column in zip(chunks, batch.columns, strict=True):
            if pa.types.is_dictionary(column.type):
                if column.dictionary.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
                    text_bytes += pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
                    limits.check_bytes(text_bytes)
                column = column.dictionary_decode()
            parts.append(_as_text(column))
    columns = [pa.chunked_array(parts, pa.string()) for parts in chunks]
    raw = RawTable(columns, list(schema.names), np.arange(1, n_rows + 1), "row", ["Read as Parquet."])
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    for at, field in enumerate(schema):
        if field.name in index:
            raw.left_out[at] = "pandas index"
        elif pa.types.is_temporal(field.type) and not pa.types.is_duration(field.type):
            raw.left_out[at] = "date"
    return raw


def _as_text(column: Any) -> Cells:
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        text = column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(
            f"A Parquet column of type {quoted(str(column.type))} holds neither numbers nor text. Remove it."
        ) from None
    return pc.utf8_trim(text.fill_null(""), BLANKS)
