"""Weka's printed predictions, as plain text or CSV, rewritten into the columns that other tools use.

They stand between titles, and come in several blocks if each fold was a run of its own. In plain text the `error` cell
is blank where the prediction is right, and labels may hold spaces, so the lines cannot be split as delimited text.

Weka writes a label as `2:oak`, after its position among the classes. The label is in `predicted`, and `prediction` is
that label's probability. With `-distribution`, one unnamed column for each class follows `distribution`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.formats import delimited
from beatknn.ingest.layout.records import check_lines, lines_of
from beatknn.ingest.raw import RawTable, ReadRequest, as_cells, distinct, quoted

_HEADER = re.compile(
    r" *inst#(?:,actual,predicted,.*| +actual +predicted +error *(prediction|distribution)? *(?:\((.*)\))? *)"
)
_CLASSES = re.compile(r"(\d+) (\d+:.{1,250}?) (\d+:.{1,250}?|\?) (?:(\+) )?([-*\d.,E?]+)(?: \((.*)\))?")
_NUMBERS = re.compile(r"(\d+) (\S+) (\S+) (\S+)()(?: \((.*)\))?")
_NUMBERED_LABEL = re.compile(r"(\d{1,4}):'?(.*?)'?")
_HEAD_BYTES = 2**16


def recognises(text: bytes) -> bool:
    head = text[:_HEAD_BYTES]
    return b"inst#" in head and any(map(_HEADER.fullmatch, head.decode(errors="replace").split("\n")))


def read(text: bytes, request: ReadRequest) -> RawTable:
    check_lines(text, request.limits)
    lines = list(_predictions_alone(text))
    first = next((at for at, line in enumerate(lines) if line), None)
    header = None if first is None else _HEADER.fullmatch(lines[first])
    if first is None or header is None:
        raise InputError("Weka made these predictions on its training data. Send predictions for the test rows.")
    if "#," in header[0]:
        with_commas = request.options.model_copy(update={"delimiter": ","})
        return delimited.read("\n".join(lines).encode(), replace(request, options=with_commas))
    confidence, attributes = header.groups("")
    numbers, rows = list[int](), list[list[str]]()
    for number, line in enumerate(lines[first + 1 :], first + 2):
        if not line:
            continue
        match = (_CLASSES if confidence else _NUMBERS).fullmatch(" ".join(line.split()))
        parts = match.groups("") if match else ()
        row = [*parts[:4], *(cell for part in parts[4:] if part for cell in part.split(","))]
        if not row or len(row) != len(rows[0] if rows else row):
            raise InputError(f"Line {number}, {quoted(line)}, is not one of Weka's predictions. Remove it, or use CSV.")
        numbers.append(number)
        rows.append(row)
        request.limits.check_shape(len(rows), len(row))
    last = attributes.split(",") if attributes else []
    width = len(rows[0]) if rows else 0
    names = ["inst#", "actual", "predicted", "error", confidence, *[""] * width][: max(0, width - len(last))] + last
    columns = [as_cells(cells) for cells in zip(*rows, strict=True)]
    return RawTable(columns, names[:width], np.array(numbers, np.int64))


def _predictions_alone(text: bytes) -> Iterator[str]:
    """The first header, and the predictions for test rows. Other lines are blank, so that all keep their numbers."""
    title, is_inside, has_header = "", False, False
    for line in map(str.strip, lines_of(text)):
        if line.startswith("==="):
            title, is_inside = line, False
        elif line.startswith("inst#") and _HEADER.fullmatch(line):
            is_inside = "on training" not in title
            yield line if is_inside and not has_header else ""
            has_header |= is_inside
            continue
        yield line if is_inside and line[:1].isdigit() else ""


def is_from_weka(raw: RawTable) -> bool:
    return {"inst#", "actual", "predicted", "error"} <= set(raw.names or ())


def rewrite(raw: RawTable, classes: tuple[str, ...]) -> None:
    names = raw.names or []
    label_at: dict[int, str] = {}
    for name in ("actual", "predicted"):
        texts, codes = distinct(raw.text(names.index(name)))
        labels = texts.to_pylist()
        for code, match in enumerate(map(_NUMBERED_LABEL.fullmatch, labels)):
            if match:
                labels[code] = _in_full(match[2], classes)
                label_at |= {} if match[2] == "?" else {int(match[1]) - 1: labels[code]}
        raw.columns[names.index(name)] = as_cells(labels).take(codes)
    if "prediction" in names:
        names[names.index("prediction")] = "prediction_score"
    if "distribution" in names:
        first = names.index("distribution")
        width = next((count for count, name in enumerate(names[first + 1 :], 1) if name), len(names) - first)
        unseen = [label for label in classes if label not in label_at.values()]
        for position in range(width):
            label = label_at.get(position, unseen[0] if len(unseen) == 1 else f"number {position + 1}")
            names[first + position] = f"prob.{label}"
            raw.columns[first + position] = pc.utf8_ltrim(raw.text(first + position), "*")


def _in_full(label: str, classes: tuple[str, ...]) -> str:
    """Weka puts a backslash before some signs, reads no quotes inside a cell, and may cut a long label short."""
    label = label if label in classes else re.sub(r"\\(.)", r"\1", label)
    longer = [full for full in classes if full.startswith(label)]
    if not longer and len(unquoted := [full for full in classes if re.sub("['\"]", "", full) == label]) == 1:
        return unquoted[0]
    return longer[0] if len(longer) == 1 and len(label) > 5 else label
