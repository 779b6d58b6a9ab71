"""Weka's predictions in plain text, as the Explorer and `-p` print them.

The `error` cell is blank where the prediction is right, and labels may hold spaces, so the lines cannot be split as
delimited text. They become the columns of Weka's CSV output.
"""

import re

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.layout.records import check_lines, lines_of
from beatknn.ingest.raw import RawTable, ReadRequest, as_cells
from beatknn.ingest.wording import quoted

_HEADER = re.compile(rb"(?m)^ *inst# +actual +predicted +error *(prediction|distribution)? *(?:\((.*)\))? *$")
_CLASSES = re.compile(r"(\d+) +(\d+:.{1,30}?) +(\d+:.{1,30}?|\?) +(?:(\+) +)?([-*\d.,E?]+)(?: +\((.*)\))?")
_NUMBERS = re.compile(r"(\d+) +(\S+) +(\S+) +(\S+)()(?: +\((.*)\))?")
_HEAD_BYTES = 2**16


def recognises(text: bytes) -> bool:
    return b"inst#" in text[:_HEAD_BYTES] and _HEADER.search(text, 0, _HEAD_BYTES) is not None


def read(text: bytes, request: ReadRequest) -> RawTable:
    check_lines(text, request.limits)
    header = _HEADER.search(text, 0, _HEAD_BYTES)
    assert header is not None
    confidence, attributes = (part.decode() if part else "" for part in header.groups())
    lines, rows = list[int](), list[list[str]]()
    for number, line in enumerate(map(str.strip, lines_of(text, header.end())), text.count(b"\n", 0, header.end()) + 1):
        # The summary of the evaluation follows the predictions.
        if line.startswith("==="):
            break
        if not line:
            continue
        match = (_CLASSES if confidence else _NUMBERS).fullmatch(" ".join(line.split()))
        parts = match.groups("") if match else ()
        row = [*parts[:4], *(cell for part in parts[4:] if part for cell in part.split(","))]
        if not row or len(row) != len(rows[0] if rows else row):
            raise InputError(f"Line {number}, {quoted(line)}, is not one of Weka's predictions. Remove it, or use CSV.")
        lines.append(number)
        rows.append(row)
        request.limits.check_shape(len(rows), len(row))
    last = attributes.split(",") if attributes else []
    width = len(rows[0]) if rows else 0
    names = ["inst#", "actual", "predicted", "error", confidence, *[""] * width][: max(0, width - len(last))] + last
    columns = [as_cells(cells) for cells in zip(*rows, strict=True)]
    return RawTable(columns, names[:width], np.array(lines, np.int64))
