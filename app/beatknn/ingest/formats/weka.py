"""Weka's predictions, rewritten into the columns that other tools use.

The `error` cell is blank where the prediction is right, and labels may hold spaces, so the lines cannot be split as
delimited text. They become the columns of Weka's CSV output.

Weka writes a label as `2:oak`, after its position among the classes. The label is in `predicted`, and `prediction` is
that label's probability. With `-distribution`, one unnamed column for each class follows `distribution`.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.labels import look_up
from beatknn.ingest.layout.records import check_lines, lines_of
from beatknn.ingest.numbers import NumberReader
from beatknn.ingest.raw import Cells, RawTable, ReadRequest, as_cells, as_text, joined, quoted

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


# Rewrites Weka's predictions into the columns that other tools use.

_NUMBERED_LABEL = re.compile(r"(\d{1,4}):'?(.*?)'?")


def is_from_weka(raw: RawTable) -> bool:
    return {"inst#", "actual", "predicted", "error"} <= set(raw.names or ())


def rewrite(raw: RawTable, classes: tuple[str, ...]) -> None:
    names = raw.names or []
    label_at: dict[int, str] = {}
    for name in ("actual", "predicted"):
        encoded = joined(raw.text(names.index(name))).dictionary_encode()
        labels = encoded.dictionary.to_pylist()
        for code, match in enumerate(map(_NUMBERED_LABEL.fullmatch, labels)):
            if match:
                labels[code] = _in_full(match[2], classes)
                label_at |= {} if match[2] == "?" else {int(match[1]) - 1: labels[code]}
        raw.columns[names.index(name)] = as_cells(labels).take(encoded.indices)
    if "prediction" in names:
        at = names.index("prediction")
        names[at] = "probability of the predicted class"
        if len(classes) == 2:
            names[at], raw.columns[at] = _binary_confidence(raw, raw.text(at), classes)
    if "distribution" in names:
        first = names.index("distribution")
        width = next((count for count, name in enumerate(names[first + 1 :], 1) if name), len(names) - first)
        unseen = [label for label in classes if label not in label_at.values()]
        for position in range(width):
            label = label_at.get(position, unseen[0] if len(unseen) == 1 else f"number {position + 1}")
            names[first + position] = f"prob.{label}"
            raw.columns[first + position] = pc.utf8_ltrim(raw.text(first + position), "*")


def _in_full(label: str, classes: tuple[str, ...]) -> str:
    """Weka's plain text cuts a long label short."""
    longer = [full for full in classes if full.startswith(label)]
    return longer[0] if len(longer) == 1 and len(label) > 5 else label


def _binary_confidence(raw: RawTable, probabilities: Cells, classes: tuple[str, ...]) -> tuple[str, Cells]:
    """With two classes, the probability of the predicted one tells both."""
    values = NumberReader(raw, markers=None).read(probabilities).values
    is_first = look_up(raw.text((raw.names or []).index("predicted")), classes) == 0
    return f"prob.{classes[0]}", as_text(pa.array(np.where(is_first, values, 1 - values)))
