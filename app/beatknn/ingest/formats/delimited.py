"""Delimited text: comma, semicolon, tab, pipe or aligned spaces.

The delimiter is chosen here and not by `csv.Sniffer`, which is misled by titles and decimal commas and knows no runs
of spaces. The readers of pandas and Arrow need rows of one length, which titles and footers break.
"""

import csv
import re
from collections import Counter
from itertools import islice

from beatknn.errors import InputError
from beatknn.ingest.cells import MISSING_MARKERS, looks_numeric
from beatknn.ingest.formats.unpacking import NOT_A_TABLE
from beatknn.ingest.layout import COMMENT, find_table_either_way
from beatknn.ingest.layout.records import SPACES, Records, check_lines, csv_rows, lines_of, split
from beatknn.ingest.raw import RawTable, ReadRequest, as_cells, quoted
from beatknn.ingest.times import looks_like_date

# Of two that fit equally well, the earlier wins.
DELIMITERS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": SPACES}

_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 200_000
_EXCEL_HINT = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?=\n)', re.IGNORECASE)
_OTHER_DOCUMENT = re.compile(rb'\s*(<[?!]|<html|<table|\{\s*"|\[\s*[\[{]|%PDF|\{\\rtf)', re.IGNORECASE)
# Signs that a cell is several, or part of one: a delimiter, a quote, numbers side by side.
_MISCUT = re.compile(r'[\t;|"]|,(?! )|\d\.? +[-+.?\d]|\S  ')


def read(text: bytes, request: ReadRequest) -> RawTable:
    if _OTHER_DOCUMENT.match(text[:1000]):
        raise InputError(NOT_A_TABLE)
    check_lines(text, request.limits)
    delimiter = _chosen(request.options.delimiter)
    if hint := _EXCEL_HINT.match(text):
        delimiter = delimiter or _chosen(hint[1].decode())
        text = text[hint.end() :]
    sample = _sample(text)
    quote = _quote(sample)
    notes = []
    if delimiter is None:
        lone_name = request.is_header and sample and re.fullmatch(r'\w+|"[^"]*"', sample[0])
        if lone_name and request.is_header and request.is_header([sample[0].strip('"')]):
            name = "tab"
        else:
            name = _likeliest(sample, quote)
        delimiter = DELIMITERS[name]
        notes.append(f"Read as {name}-separated text; `delimiter` overrides this.")
    limits = request.limits.sideways() if request.options.transpose else request.limits
    raw = find_table_either_way(Records(split(text, delimiter, quote), limits), request)
    raw.notes[:0] = notes
    raw.localised = True
    return raw


def _chosen(typed: str | None) -> str | None:
    if not typed:
        return None
    delimiter = {**DELIMITERS, r"\t": "\t", "spaces": SPACES}.get(typed.strip().lower(), typed)
    if not re.fullmatch(r"""[\t -~](?<![\w"'])""", delimiter):
        raise InputError(f"`delimiter` is {quoted(typed)}. Give one sign, or one of {', '.join(DELIMITERS)}.")
    return delimiter


def _sample(text: bytes) -> list[str]:
    lines = [line for line in islice(lines_of(text, 0, _line_end(text, 2**20)), 5000) if line.strip()]
    lines = [line for line in lines if not re.match(COMMENT, line)] or lines
    size = 0
    for count, line in enumerate(lines[:_SAMPLE_LINES]):
        size += len(line)
        if size > _SAMPLE_CHARACTERS and count > 5:
            return lines[:count]
    return lines[:_SAMPLE_LINES]


def _line_end(text: bytes, after: int) -> int:
    return text.find(b"\n", after) + 1 or len(text)


def _quote(sample: list[str]) -> str:
    """The sign that quotes a cell. Weka writes its CSV with single quotes."""
    text = "\n".join(sample)
    if '"' in text or "'" not in text:
        return '"'
    opened = len(re.findall(r"(?m)(?:^|[,;\t|]) ?'", text))
    closed = len(re.findall(r"(?m)(?:^|[,;\t|]) ?'[^'\n]*'(?=$|[,;\t|])", text))
    return "'" if opened == closed > 0 else '"'


def _likeliest(sample: list[str], quote: str) -> str:
    """The name of the delimiter that gives the most rows of one length, with cells that look whole."""
    rows = {name: _usual_rows(sample, delimiter, quote) for name, delimiter in DELIMITERS.items()}
    spaced = rows.pop("space")
    best = max(rows, key=lambda name: _fit(rows[name]))
    # Dates and names hold spaces, so spaces separate only where the best sign does not explain the lines.
    explains = len(rows[best]) >= len(spaced) * (1 if best == "comma" else 0.9)
    if len(spaced) <= len(sample) / 2 or (explains and not all(map(_has_spaced_values, rows[best]))):
        return best
    return "space" if 0.999 * _fit(spaced) > _fit(rows[best]) else best


def _usual_rows(sample: list[str], delimiter: str, quote: str) -> list[list[str]]:
    """The rows of the commonest length above 1."""
    try:
        rows = [row for row in csv_rows(sample, delimiter, quote) if len(row) > 1]
    except csv.Error:
        return []
    lengths = Counter(map(len, rows)).most_common(1)
    return [row for row in rows if len(row) == lengths[0][0]]


def _fit(rows: list[list[str]]) -> float:
    cells = [cell.strip() for row in rows[::-1] for cell in row[:100]][:500]
    whole = sum(not _MISCUT.search(cell) or looks_numeric(cell) for cell in cells)
    return len(rows) * (0.25 + whole / max(1, len(cells)))


def _has_spaced_values(row: list[str]) -> bool:
    """Whether a cell is really several: numbers side by side, or aligned with runs of spaces."""
    cells = [cell for cell in map(str.strip, row[:100]) if " " in cell]
    several = [
        cell
        for cell in cells
        if "  " in cell or all(looks_numeric(part) or part in MISSING_MARKERS for part in cell.split()[:3])
    ]
    return not looks_like_date(as_cells(several)).all()
