"""The upload form's table of columns: how each is read, and which of the form's fields name it."""

from collections import defaultdict
from dataclasses import dataclass

from beatknn.ingest import named_columns
from beatknn.services.schemas.datasets import PreviewView, ReadingView
from beatknn.web.forms.values import Typed

_OPTIONS = ("target", "ignore", "keep", "nominal")
_FIRST_LISTED, _LAST_LISTED = 280, 20
_CELLS_SHOWN = 4


@dataclass(frozen=True)
class ColumnRow:
    name: str
    reference: str
    """What to write in a field to mean this column."""
    typed: dict[str, list[str]]
    """For each field that names it, the words that do."""
    read_as: str
    is_target: bool
    cells: list[str]


def _reference(name: str, index: int, names: set[str]) -> str:
    """The name if it can be typed, since that still holds in a mended copy of the file; else the position."""
    if not name or '"' in name or "'" in (name[0], name[-1]):
        return _position(index, names)
    return f'"{name}"' if "," in name else name


def _position(index: int, names: set[str]) -> str:
    """A name wins over a position, so where a column is called "2" the second is written "02"."""
    position = str(index + 1)
    while position in names:
        position = f"0{position}"
    return position


def _uses(reading: ReadingView) -> dict[str, str]:
    kinds = {"numeric": "numbers", "nominal": "categories"}
    uses = {
        feature.name: kinds[feature.kind] + (f", {feature.missing:,} missing" if feature.missing else "")
        for feature in reading.features
    }
    return uses | {column.name: f"left out: {column.reason}" for column in reading.dropped} | {reading.target: "target"}


def column_rows(preview: PreviewView, form: Typed) -> list[ColumnRow]:
    """Of a very wide table: both ends, where targets and identifiers are, and the columns that the form names."""
    names, uses = preview.columns, _uses(preview.reading) if preview.reading else {}
    typed: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    for option in _OPTIONS:
        for words, index in named_columns(names, form[option]):
            if index is not None:
                typed[index].setdefault(option, []).append(words)
    # A first column with no name has one once it is used.
    read_as = [uses.get(name, "" if name else uses.get("column_1", "")) for name in names]
    listed = [
        index
        for index in range(len(names))
        if not _FIRST_LISTED <= index < len(names) - _LAST_LISTED or index in typed or read_as[index] == "target"
    ]
    distinct = set(names)
    return [
        ColumnRow(
            name=names[index] or "(no name)",
            reference=_reference(names[index], index, distinct),
            typed=typed[index],
            read_as=read_as[index],
            is_target=read_as[index] == "target" or "target" in typed[index],
            cells=[row[index] for row in preview.cells[:_CELLS_SHOWN]],
        )
        for index in listed
    ]
