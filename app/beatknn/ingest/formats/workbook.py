"""xlsx, xls and ods.

calamine fills in a sheet's whole bounding box, which two far-apart cells make gigabytes, and aborts the process
if it cannot. So it runs in a child process whose memory is capped.
"""

import io
import json
import subprocess
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path

from beatknn.errors import InputError, TooLargeError
from beatknn.ingest.formats.unpacking import refusing_damage
from beatknn.ingest.layout import find_table_either_way
from beatknn.ingest.layout.records import Records, split, without_first_lines
from beatknn.ingest.raw import RawTable, ReadRequest, quoted
from beatknn.words import listed

_XLS = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_BASE_MEMORY = 384 * 2**20
_MEMORY_PER_BYTE = 16
_SECONDS = 300
_SIGNS_OF_SIZE = (b"memory allocation", b"MemoryError", b"capacity overflow", b"Cell limit exceeded")


def recognises(content: bytes) -> bool:
    if not content.startswith(b"PK\x03\x04"):
        return content.startswith(_XLS)
    with refusing_damage("zip file or workbook"):
        return not _WORKBOOK_PARTS.isdisjoint(zipfile.ZipFile(io.BytesIO(content)).namelist())


def read(content: bytes, request: ReadRequest) -> RawTable:
    limits = request.limits.sideways() if request.options.transpose else request.limits
    size = len(content)
    if not content.startswith(_XLS):
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        limits.check_bytes(size)
    wanted = (request.options.sheet or "").strip()
    orders = {"sheet": wanted[:200], "memory": _BASE_MEMORY + _MEMORY_PER_BYTE * size, **asdict(limits)}
    summary, _, text = _run_child(content, orders).partition(b"\n")
    found = json.loads(summary)
    sheets = listed(map(quoted, found["sheets"]), 10)
    if found["sheet"] is None:
        cause = f"has no sheet {quoted(wanted)}" if wanted else "is empty"
        raise InputError(f"The workbook {cause}. Its sheets are {sheets}; `sheet` takes a name or a position.")
    limits.check_shape(found["rows"] - 1000, found["columns"])
    limits.check_bytes(len(text))
    text = without_first_lines(text, request.options.skip_rows)
    raw = find_table_either_way(Records(split(text, ","), limits), request, line_word="row")
    if found["merged"]:
        raw.notes.append("The value of merged cells was read into each cell that they cover.")
    note = f"Read the workbook's sheet {quoted(found['sheet'])}"
    raw.notes.insert(0, f"{note}, of {sheets}; `sheet` picks another." if found["sheets"][1:] else f"{note}.")
    return raw


def _run_child(content: bytes, orders: dict[str, object]) -> bytes:
    script = Path(__file__).with_name("workbook_child.py")
    command = [sys.executable, "-P", str(script), json.dumps(orders)]
    try:
        child = subprocess.run(command, input=content, capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise TooLargeError(f"The workbook takes over {_SECONDS} s to read. Save the sheet as CSV.") from None
    if child.returncode == 0:
        return child.stdout
    if any(sign in child.stderr for sign in _SIGNS_OF_SIZE):
        raise TooLargeError(
            "The workbook spans more cells than its size allows for, or is damaged. Clear any cells far "
            "outside the table, or save the sheet as CSV."
        )
    raise InputError("The workbook is damaged, cut short or protected by a password. Save it again, or as CSV.")
