"""A script: a workbook on standard input; a line of JSON, then one sheet as CSV, on standard output.

It imports nothing of beatknn, so that it starts quickly.
"""

import contextlib
import csv
import io
import json
import sys
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum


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


def main() -> None:
    orders = json.loads(sys.argv[1])
    _cap_memory(orders["memory"])
    book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    sheet = _choose(book, orders["sheet"])
    rows, columns = (sheet.height, sheet.width) if sheet else (0, 0)
    with io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", errors="replace", newline="") as out:
        summary = {
            "sheets": book.sheet_names,
            "sheet": sheet and sheet.name,
            "rows": rows,
            "columns": columns,
        }
        print(json.dumps(summary), file=out)
        if sheet is None or sheet.start is None or (rows - 1000) * columns > orders["max_cells"]:
            return
        # Blank lines keep each row on the line of its number.
        size = out.write("\n" * sheet.start[0])
        writer = csv.writer(out, lineterminator="\n")
        for row in sheet.to_python():
            size += writer.writerow(map(_as_text, row))
            if size > orders["max_bytes"]:
                return


if __name__ == "__main__":
    main()
