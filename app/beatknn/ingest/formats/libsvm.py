"""LIBSVM and SVMlight: `label index:value …`, with zeros left out."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.layout.records import SPACES, RowBatch, check_lines, split_plain
from beatknn.ingest.raw import Cells, RawTable, ReadRequest, as_cells, as_ints, as_mask, quoted
from beatknn.problem import Ints

_COMMENT = re.compile(rb"#[^\n]*")
_QUERY = re.compile(rb"[ \t]qid:\d+")
_ENTRY = re.compile(rb"\d+:[-+.\deE]+")


def recognises(text: bytes) -> bool:
    lines = _QUERY.sub(b"", _COMMENT.sub(b"", text[: 2**16])).split(b"\n")
    rows = [line.split()[:20] for line in lines[:200] if line.strip()]
    entries = [cell for row in rows for cell in row[1:]]
    if not entries or any(re.search(rb"[;|]", row[0]) for row in rows):
        return False
    matching = [cell for cell in entries if _ENTRY.fullmatch(cell)]
    return len(matching) > 0.8 * len(entries) and not _are_clock_times(rows)


def _are_clock_times(rows: list[list[bytes]]) -> bool:
    """Whether entries such as 1:10 are times. LIBSVM has no header, and indices that start low and rise."""
    if not all(re.fullmatch(rb"\d\d?:[0-5]\d", cell) for row in rows[1:] for cell in row[1:]):
        return False
    if not all(map(_ENTRY.fullmatch, rows[0][1:])):
        return True
    indices = [[int(cell.split(b":")[0][:18]) for cell in row[1:]] for row in rows]
    rising = all(row == sorted(set(row)) for row in indices)
    padded = any(re.match(rb"0\d|\d+:0\d", cell) for row in rows for cell in row[1:])
    return padded or not rising or not any(row and row[0] <= 1 for row in indices)


def read(text: bytes, request: ReadRequest) -> RawTable:
    check_lines(text, request.limits)
    notes = ["Read as LIBSVM: an entry that is left out is 0."]
    if b"#" in text:
        text = _COMMENT.sub(b"", text)
    if b"qid:" in text:
        text = _QUERY.sub(b"", text)
        notes.append("The qid entries were skipped.")
    parts = []
    n_rows = highest = 0
    for batch in split_plain(text, SPACES):
        lines, labels, rows, indices, values = _entries(batch)
        parts.append((lines, labels, rows + n_rows, indices, values))
        n_rows += len(lines)
        highest = max(highest, int(indices.max(initial=0)))
        request.limits.check_shape(n_rows, highest + 1)
    lines, rows, indices = (np.concatenate([part[at] for part in parts]) for at in (0, 2, 3))
    labels, values = (pa.concat_arrays([part[at] for part in parts]) for at in (1, 4))
    del parts
    lowest = int(indices.min(initial=1))
    names = [f"feature_{index}" for index in range(lowest, highest + 1)]
    return RawTable(
        [*_densify(lines, rows, indices - lowest, values, ["0"] * len(names)), labels],
        [*names, "target"],
        lines,
        notes=notes,
        declared=dict.fromkeys(range(len(names)), "numeric"),
        absent_is_zero=True,
    )


def _entries(batch: RowBatch) -> tuple[Ints, Cells, Ints, Ints, Cells]:
    """Each row's line and label; each entry's row, index and value."""
    firsts = batch.cells.take(batch.starts)
    used = as_mask(pc.not_equal(firsts, ""))
    lines, labels = batch.lines[used], firsts.filter(used)
    is_entry = np.ones(len(batch.cells), np.bool_)
    is_entry[batch.starts] = False
    entries = batch.cells.filter(is_entry)
    rows = np.repeat(np.arange(len(lines)), batch.lengths[used] - 1)
    for cells, places, pattern, expected in (
        (labels, lines, r"^[^:,]+$", "one label"),
        (entries, lines[rows], r"^\d{1,18}:[^:]+$", "index:value"),
    ):
        at = pc.index(pc.match_substring_regex(cells, pattern), False).as_py()
        if at >= 0:
            raise InputError(
                f"Line {places[at]} has {quoted(cells[at].as_py())} where LIBSVM has {expected}. Mend the line."
            )
    halves = pc.split_pattern(entries, ":")
    indices = as_ints(pc.list_element(halves, 0).cast(pa.int64()))
    return lines, labels, rows, indices, pc.list_element(halves, 1)


def _densify(lines: Ints, rows: Ints, columns: Ints, values: Cells, defaults: Sequence[str]) -> list[Cells]:
    """Columns in which `values[i]` stands at `rows[i]`, `columns[i]`. The caller has checked the limits."""
    order = np.argsort(columns, kind="stable")
    bounds = np.searchsorted(columns[order], np.arange(len(defaults) + 1))
    pool = pa.concat_arrays([values, as_cells(defaults)])
    dense = []
    for column in range(len(defaults)):
        entries = order[bounds[column] : bounds[column + 1]]
        filled = rows[entries]
        doubled = filled[1:][filled[1:] == filled[:-1]]
        if len(doubled):
            raise InputError(f"Line {lines[doubled[0]]} gives the same index twice. Remove one of them.")
        picks = np.full(len(lines), len(values) + column)
        picks[filled] = entries
        dense.append(pool.take(picks))
    return dense
