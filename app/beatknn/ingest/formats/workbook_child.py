"""A script: a workbook on standard input; a line of JSON, then one sheet as CSV, on standard output.

It imports nothing of beatknn, so that it starts quickly.
"""

import contextlib
import csv
import io
import json
import sys
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of its first cell and of its last."""


def _cap_memory(size: int) -> None:
    # Windows has no such limit, and macOS may refuse it.
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (size, size))


def _choose(book: CalamineWorkbook, wanted: str) -> CalamineSheet | None:
    names = book.sheet_names
    if wanted:
        matches = [name for name in names if name == wanted]
        matches += [name for name in names if name.strip().casefold() == wanted.casefold()]
        matches += [name for position, name in enumerate(names, 1) if str(position) == wanted]
        return book.get_sheet_by_name(matches[0]) if matches else None
    # The first visible sheet that is not dwarfed by another: a cover or a legend often comes first.
    sheets = [
        book.get_sheet_by_name(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    largest = max((sheet.height * sheet.width for sheet in sheets), default=0)
    return next((sheet for sheet in sheets if 4 * sheet.height * sheet.width >= largest > 0), None)


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(cell).replace("\0", "\ufffd").replace("\r\n", "\n").replace("\r", "\n").replace("\n", " ")


def _merged_in_ods(content: bytes, sheet_name: str) -> Iterator[_Range]:
    """calamine reports the merged cells of xlsx and xls only."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    if "content.xml" not in archive.namelist() or b"-spanned" not in (xml := archive.read("content.xml")):
        return

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    for table in ElementTree.fromstring(xml).iter(f"{_ODS}table"):
        row = 0
        for cells in table.iter(f"{_ODS}table-row") if table.get(f"{_ODS}name") == sheet_name else ():
            column = 0
            for cell in cells:
                height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                if height * width > 1:
                    yield (row, column), (row + height - 1, column + width - 1)
                column += count(cell, "columns-repeated")
            row += count(cells, "rows-repeated")


def _fill_merged(rows: list[list[Any]], origin: tuple[int, int], ranges: Iterable[_Range]) -> bool:
    """Copies each merged value over its range, and says whether there was any. `origin` is where `rows` start."""
    filled = False
    for (top, left), (bottom, right) in sorted(ranges):
        top, bottom, left, right = top - origin[0], bottom - origin[0], left - origin[1], right - origin[1]
        if not (0 <= top < len(rows) and 0 <= left < len(rows[top])):
            continue
        # A value that is alone in its row is a title, and would pass for a header if it were repeated.
        if sum(cell != "" for cell in rows[top]) > 1:
            value, filled = rows[top][left], True
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [value] * len(row[left : right + 1])
    return filled


def main() -> None:
    orders = json.loads(sys.argv[1])
    _cap_memory(orders["memory"])
    content = sys.stdin.buffer.read()
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheet = _choose(book, orders["sheet"])
    height, width = (sheet.height, sheet.width) if sheet else (0, 0)
    rows: list[list[Any]] = []
    origin, merged = (0, 0), False
    if sheet and sheet.start and (height - 1000) * width <= orders["max_cells"]:
        rows, origin, ranges = sheet.to_python(), sheet.start, sheet.merged_cell_ranges
        merged = _fill_merged(rows, origin, _merged_in_ods(content, sheet.name) if ranges is None else ranges)
    with io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", errors="replace", newline="") as out:
        summary = {"sheets": book.sheet_names, "sheet": sheet and sheet.name, "rows": height, "columns": width}
        print(json.dumps({**summary, "merged": merged}), file=out)
        # Blank lines keep each row on the line of its number.
        size = out.write("\n" * origin[0])
        writer = csv.writer(out, lineterminator="\n")
        for row in rows:
            size += writer.writerow(map(_as_text, row))
            if size > orders["max_bytes"]:
                return


if __name__ == "__main__":
    main()
