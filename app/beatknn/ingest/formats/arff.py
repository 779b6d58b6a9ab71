"""Weka's ARFF, dense and sparse, and KEEL's dialect of it.

SciPy's reader knows neither sparse rows nor strings, and liac-arff refuses KEEL and makes a Python object of each cell.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells import look_up
from beatknn.ingest.layout.records import SPACES, Records, batched, check_lines, lines_of, split_plain
from beatknn.ingest.raw import NO_WEIGHTS, Cells, Limits, RawTable, ReadRequest, as_cells, quoted, storable, tidy
from beatknn.words import counted

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_START = re.compile(rb"(?:\s*+[%#][^\n]*+)*+\s*+@(?:relation|attribute)\s", re.IGNORECASE)
_DATA = re.compile(rb"^[ \t]*+@data\b[^\n]*\n?", re.IGNORECASE | re.MULTILINE)
_ATTRIBUTE = re.compile(rf"({_QUOTED}|[^\s{{]++)\s*+(.*)")
_TYPE = re.compile(r"\{.*|(?:numeric|real|integer|string|date|relational)\b.*", re.IGNORECASE)
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|(?<=[^\s,}}'\"])%|[^%])*+")
_VALUE = re.compile(rf"\s*+({_QUOTED}(?=\s*+(?:,|$))|[^,]*+)\s*+,")
_SPACED_VALUE = re.compile(rf"{_QUOTED}|[^\s,]+")
_SPARSE_ENTRY = re.compile(rf"\s*+(\d{{1,9}})\s++({_QUOTED}|[^,]++)\s*+(?:,|$)")
_WEIGHT = re.compile(r"(?:,\s*+|(?<![,\s])\s++)\{\s*+([-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)\s*+\}$")
_NEEDS_PARSING = re.compile(r"""['"%{]""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_MISSING = ("?", "<null>")
# Stands for a quoted '?', which can be a value, until the unquoted ones have been made gaps. No text holds a NUL.
_QUOTED_MARK = "\0?"


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str
    levels: tuple[str, ...] = ()


def recognises(text: bytes) -> bool:
    return _START.match(text) is not None


def read(text: bytes, request: ReadRequest) -> RawTable:
    check_lines(text, request.limits)
    data = _DATA.search(text)
    if data is None:
        raise InputError("The ARFF file has no @data line, so it may be cut short. Send the whole file.")
    attributes, roles = _header(lines_of(text, 0, data.start()), request.limits)
    notes = ["Read as KEEL." if roles else "Read as ARFF."]
    weights: dict[float, int] = {}
    records = _records(text, data.end(), attributes, request.limits, weights)
    if len(weights) > 1 and request.guess_layout:
        weight, line = next(entry for entry in weights.items() if entry[0] != 1)
        raise InputError(f"Line {line} gives its row the weight {weight:g}. {NO_WEIGHTS} Or remove the weights.")
    width = len(attributes)
    wrong = np.flatnonzero((records.lengths < width) | (records.reach > width))
    if len(wrong):
        raise InputError(
            f"Line {records.lines[wrong[0]]} has {counted(int(records.lengths[wrong[0]]), 'value')} where "
            f"{counted(width, 'attribute')} are declared. Mend the line."
        )
    markers = as_cells(_MISSING)
    columns = records.into_columns(np.ones(len(records), np.bool_), width)
    for at, (cells, attribute) in enumerate(zip(columns, attributes, strict=True)):
        cells = pc.if_else(pc.is_in(cells, markers), "", cells)
        if pc.any(quoted_marks := pc.equal(cells, _QUOTED_MARK)).as_py():
            cells = pc.if_else(quoted_marks, "?" if _QUOTED_MARK in attribute.levels else "", cells)
        columns[at] = cells
    raw = RawTable(columns, [attribute.name for attribute in attributes], records.lines, notes=notes)
    for at, attribute in enumerate(attributes):
        if attribute.kind == "nominal":
            raw.declared[at] = "nominal"
            columns[at] = _as_declared(raw, columns[at], attribute)
        elif attribute.kind == "date":
            raw.left_out[at] = "date"
        elif attribute.kind == "string":
            raw.declare_text(at)
        else:
            raw.declared[at] = "numeric"
    _apply_roles(raw, attributes, roles)
    return raw


def _header(lines: Iterator[str], limits: Limits) -> tuple[list[_Attribute], dict[str, list[str]]]:
    declarations: list[tuple[int, str, list[str]]] = []
    for number, line in enumerate(lines, 1):
        line = _without_comment(line)
        if keyword := re.match(r"@(\w+)\s*", line):
            declarations.append((number, keyword[1].lower(), [line[keyword.end() :]]))
            limits.check_shape(0, len(declarations) - 3)
        elif declarations and line and not line.startswith("#"):
            # A long list of values may go on over several lines.
            declarations[-1][2].append(line)
    attributes, roles = [], {}
    for number, word, parts in declarations:
        if word == "attribute":
            attributes.append(_attribute(" ".join(parts), number))
        elif word in ("input", "inputs", "output", "outputs"):
            roles[word.rstrip("s")] = _values(" ".join(parts))
    if not attributes:
        raise InputError("The ARFF file declares no @attribute. Declare one for each column.")
    return attributes, roles


def _attribute(declaration: str, line: int) -> _Attribute:
    parts = _ATTRIBUTE.match(declaration)
    # KEEL leaves names with spaces unquoted.
    typed = parts and (_TYPE.match(parts[2]) or _TYPE.search(parts[2]))
    if not parts or not typed or (typed[0][0] == "{" and "}" not in typed[0]):
        raise InputError(
            f"Line {line} declares the attribute {quoted(declaration)}. Give a name, then numeric, string, "
            "date or a list of values in braces."
        )
    name = _unquote(f"{parts[1]} {parts[2][: typed.start()]}").replace(_QUOTED_MARK, "?")
    if typed[0][0] == "{":
        return _Attribute(name, "nominal", _levels(typed[0][1 : typed[0].rindex("}")]))
    kind = re.split(r"\W", typed[0].lower(), maxsplit=1)[0]
    if kind == "relational":
        raise InputError(f"Line {line} declares a relational attribute. Flatten the data to one row an example.")
    return _Attribute(name, kind)


def _without_comment(line: str) -> str:
    if "%" in line and (kept := _BEFORE_COMMENT.match(line)):
        line = kept[0]
    return line.strip()


def _unquote(value: str) -> str:
    value = value.strip()
    if len(value) < 2 or value[0] not in "'\"" or value[-1] != value[0]:
        return value
    if value[1:-1] == "?":
        return _QUOTED_MARK
    if "\\" not in value:
        return value[1:-1]
    return storable(re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), value[1:-1]))


def _values(text: str) -> list[str]:
    return [_unquote(value) for value in _VALUE.findall(text + ",")]


def _levels(text: str) -> tuple[str, ...]:
    """The values of a nominal attribute, which spaces may separate if no comma does."""
    return tuple(_values(text) if "," in re.sub(_QUOTED, "", text) else _spaced_values(text))


def _spaced_values(text: str) -> list[str]:
    return [_unquote(value) for value in _SPACED_VALUE.findall(text)]


def _records(
    text: bytes, start: int, attributes: list[_Attribute], limits: Limits, weights: dict[float, int]
) -> Records:
    """Fills `weights` with the first line that has each row weight."""
    first = next(filter(None, map(_without_comment, lines_of(text, start))), "")
    width = len(attributes)
    if all(text.find(sign, start) < 0 for sign in (b"'", b'"', b"%", b"{")):
        delimiter = "," if "," in first or width == 1 else SPACES
        records = Records(split_plain(text, delimiter, start), limits)
        if (records.lengths >= width).all() and (delimiter == "," or text.find(b",", start) < 0):
            return records
    limits.check_shape(text.count(b"\n{", start - 1), len(attributes))
    # In a sparse row, a nominal attribute that is left out has its first value.
    defaults = [attribute.levels[0] if attribute.levels else "0" for attribute in attributes]
    default_bytes = sum(map(len, defaults)) - len(defaults)

    def rows() -> Iterator[tuple[int, list[str]]]:
        filled_in = 0
        for number, line in enumerate(lines_of(text, start), text.count(b"\n", 0, start) + 1):
            if not _NEEDS_PARSING.search(line) and len(row := line.split(",")) >= width:
                if line.strip():
                    weights.setdefault(1, number)
                yield number, row
                continue
            line = _without_comment(line)
            weight = _WEIGHT.search(line) if line.endswith("}") else None
            if line:
                weights.setdefault(float(weight[1]) if weight else 1, number)
            line = line[: weight.start()].rstrip() if weight else line
            if line.startswith("{"):
                filled_in += default_bytes
                limits.check_bytes(filled_in)
                yield number, _sparse_row(line, defaults, number)
            else:
                # Spaces separate as commas do, though many files have unquoted spaces inside their values.
                row = _values(line)
                yield number, row if len(row) >= width or not line else _spaced_values(line)

    return Records(batched(rows()), limits)


def _sparse_row(line: str, defaults: list[str], number: int) -> list[str]:
    row, seen = defaults.copy(), set()
    entries, at = line[1:-1].strip(), 0
    while entry := _SPARSE_ENTRY.match(entries, at):
        index = int(entry[1])
        if index >= len(row) or index in seen:
            break
        seen.add(index)
        row[index], at = _unquote(entry[2]), entry.end()
    if at < len(entries) or not line.endswith("}"):
        raise InputError(
            f"Line {number} is not a sparse row such as {{0 1.5, 3 yes}}, with each index from 0 to "
            f"{len(row) - 1} at most once. Mend the line."
        )
    return row


def _as_declared(raw: RawTable, cells: Cells, attribute: _Attribute) -> Cells:
    """The cells in the spelling of their declaration, so that `1.0` is the declared `1`, and `1.10` is not `1.1`."""
    levels = list(dict.fromkeys(["", *(level.replace(_QUOTED_MARK, "?").strip() for level in attribute.levels)]))
    if pc.all(pc.is_in(cells, as_cells(levels))).as_py() is not False:
        return cells
    codes = look_up(cells, [tidy(level) for level in levels])
    if (codes < 0).any():
        row = int(codes.argmin())
        raise InputError(
            f"{quoted(attribute.name)} has {quoted(cells[row].as_py())} on {raw.place(row)}, which its @attribute "
            "line does not declare. Mend the value, or declare it."
        )
    return as_cells(levels).take(codes)


def _apply_roles(raw: RawTable, attributes: list[_Attribute], roles: dict[str, list[str]]) -> None:
    positions = {attribute.name.casefold(): at for at, attribute in enumerate(attributes)}
    positions |= {attribute.name: at for at, attribute in enumerate(attributes)}
    chosen: dict[str, list[int]] = {}
    for role, names in roles.items():
        for name in filter(None, names):
            for part in [name] if name in positions or name.casefold() in positions else name.split():
                at = positions.get(part, positions.get(part.casefold()))
                if at is None:
                    raise InputError(f"@{role}s names {quoted(part)}, which is no @attribute. Mend that line.")
                chosen.setdefault(role, []).append(at)
    raw.targets = chosen.get("output", [])
    raw.left_out |= dict.fromkeys(raw.targets, "declared in @outputs")
    if "input" in chosen:
        others = sorted(set(range(len(attributes))) - {*chosen["input"], *raw.targets})
        raw.left_out |= dict.fromkeys(others, "not in @inputs")
        raw.targets = raw.targets or others[-1:]
