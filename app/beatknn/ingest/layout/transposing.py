"""Tables whose samples are columns, as gene expression data usually has them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beatknn.ingest.cells.numbers import looks_numeric
from beatknn.ingest.layout.records import Records, RowBatch
from beatknn.ingest.layout.table import find_table
from beatknn.ingest.raw import RawTable, ReadRequest, as_cells, joined

_CLASS_ROW = re.compile(
    r"class(es)?|labels?|target|outcome|response|group|condition|diagnosis|status|phenotype|(sub)?type", re.IGNORECASE
)
_ROWS_SEARCHED = 5


def find_table_either_way(records: Records, request: ReadRequest, line_word: str = "line") -> RawTable:
    """As `find_table`, but transposed if the user says so, or if a row holds the classes."""
    wanted = request.options.transpose
    if wanted or (wanted is None and request.guess_layout and _has_row_of_classes(records)):
        # The first row becomes a column whatever it holds, and the rows under it must not pass for more header.
        as_written = replace(request.options, header=None, header_rows=1)
        return transposed(find_table(records, ReadRequest(as_written, request.limits.sideways()), line_word), request)
    return find_table(records, request, line_word)


def transposed(raw: RawTable, request: ReadRequest) -> RawTable:
    """The table with rows and columns swapped. Its header is then looked for in what was the first column."""
    if not raw.n_rows:
        return raw
    request.limits.check_shape(len(raw.columns) - 1, raw.n_rows)

    def batches() -> Iterator[RowBatch]:
        for at, name in enumerate(raw.names or [""] * len(raw.columns)):
            cells = pa.concat_arrays([as_cells([name]), joined(raw.text(at))])
            yield RowBatch(np.array([at + 1]), np.array([0]), np.array([len(cells)]), cells)

    options = replace(request.options, skip_rows=None)
    table = find_table(Records(batches(), request.limits), replace(request, options=options), "column")
    table.notes[:0] = [*raw.notes, "Each column of the file was read as a row; `transpose=false` overrides this."]
    classes = [at for at, name in enumerate(table.names or ()) if _CLASS_ROW.fullmatch(name)]
    if len(classes) == 1:
        table.targets, table.target_reason = classes, "going by its name"
    return table


def _has_row_of_classes(records: Records) -> bool:
    """Whether a row near the top or the end reads `class, a, a, b, b`, while the others are a name and numbers."""
    if len(records) < 4:
        return False
    middle = records.row(len(records) // 2, 50)
    if len(middle) < 5 or looks_numeric(middle[0]) or sum(map(looks_numeric, middle[1:])) < 0.8 * (len(middle) - 1):
        return False
    near_ends = {*range(min(_ROWS_SEARCHED, len(records))), len(records) - 1}
    rows = [records.row(at) for at in near_ends if _CLASS_ROW.fullmatch(records.row(at, 1)[0])]
    return any(_are_classes(row[1:]) for row in rows) and len(records.cells_at(0).unique()) > 0.9 * len(records)


def _are_classes(cells: Sequence[str]) -> bool:
    return len(cells) > 3 and all(cells) and 2 <= len(set(cells)) <= len(cells) / 2
