"""Text split into rows of cells, before anything is known of their meaning.

Rows may differ in length. They are held in Arrow batches, so a cell costs its bytes and four more.
"""

import csv
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError, TooLargeError
from beatknn.ingest.raw import Cells, Limits, as_cells, as_ints, as_mask
from beatknn.problem import Bools, Ints

SPACES = " "
"""As a delimiter, any run of spaces and tabs."""

BLANKS = " \t\n\x0b\x0c\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
MAX_LINE_BYTES = 4 * 2**20
_BLOCK_BYTES = 2**20
_BATCH_CELLS = 100_000
# Titles, comments and a header are not held against the limits.
_SPARE_ROWS = 1000
_END = "\0"

NumberedRows = Iterable[tuple[int, list[str]]]


@dataclass(frozen=True)
class RowBatch:
    """Some rows, with all their cells in one array."""

    lines: Ints
    starts: Ints
    """Where each row begins in `cells`."""
    lengths: Ints
    cells: Cells

    @classmethod
    def of(cls, lines: Ints, rows: Cells) -> "RowBatch":
        offsets = as_ints(rows.offsets)
        return cls(lines, offsets[:-1], np.diff(offsets), pc.utf8_trim(rows.values, BLANKS))


def commonest(values: Ints) -> int:
    """The commonest value, and of equally common ones the greatest."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts == counts.max()][-1])


def without_first_lines(text: bytes, count: int | None) -> bytes:
    """The text with its first lines made blank, so that the others keep their numbers."""
    if not count:
        return text
    count = min(count, text.count(b"\n") + 1)
    return b"\n" * count + b"".join(text.split(b"\n", count)[count:])


def check_lines(text: bytes, limits: Limits) -> None:
    """Refuses a text with far more lines than the limit on rows, before any time is spent on it."""
    if text.count(b"\n") > 4 * limits.max_rows + _SPARE_ROWS:
        raise limits.exceeded(limits.max_rows, "rows")


def blocks(text: bytes, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """Whole lines, about a megabyte at a time, without the last line end."""
    stop = len(text) if stop is None else stop
    while start < stop:
        end = text.find(b"\n", min(start + _BLOCK_BYTES, stop - 1), stop)
        end = stop if end < 0 else end
        if end - start > MAX_LINE_BYTES and end - text.rfind(b"\n", 0, end) > MAX_LINE_BYTES:
            raise TooLargeError(
                f"A line is longer than the limit of {MAX_LINE_BYTES:,} bytes. Put each row on its own line."
            )
        yield text[start:end]
        start = end + 1


def lines_of(text: bytes, start: int = 0, stop: int | None = None) -> Iterator[str]:
    return chain.from_iterable(block.decode().split("\n") for block in blocks(text, start, stop))


def split_plain(text: bytes, delimiter: str, start: int = 0) -> Iterator[RowBatch]:
    """Splits text that has no quotes, without holding the GIL."""
    line = text.count(b"\n", 0, start) + 1
    for block in blocks(text, start):
        lines = pc.split_pattern(pa.array([block], pa.string()), "\n").values
        if delimiter == SPACES:
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            rows = pc.split_pattern(lines, delimiter)
        yield RowBatch.of(np.arange(line, line + len(lines)), rows)
        line += len(lines)


def csv_rows(lines: Iterable[str], delimiter: str, quote: str) -> Iterator[list[str]]:
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader((line + "\n" for line in lines), delimiter=delimiter, quotechar=quote, skipinitialspace=True)


def _quoted_rows(lines: Iterable[str], delimiter: str, quote: str) -> NumberedRows:
    reader = csv_rows(chain(lines, [_END]), delimiter, quote)
    line = 1
    try:
        for row in reader:
            if row == [_END]:
                return
            last: int = reader.line_num  # type: ignore[attr-defined]
            if last > line and _swallowed_rows(row, delimiter):
                break
            yield line, row
            line = last + 1
    except csv.Error:
        pass
    raise InputError(
        f"A quote ({quote}) opens on line {line} and is not closed, or its cell is longer than "
        f"{csv.field_size_limit():,} characters. Close or remove it."
    )


def _swallowed_rows(row: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines is really whole rows that lie between two stray quotes."""
    if row[-1].endswith(_END + "\n"):
        return True
    return (
        len(row) > 2
        and delimiter != SPACES
        and any(cell.count(delimiter) == cell.count("\n") * (len(row) - 1) > 0 for cell in row)
    )


def batched(rows: NumberedRows) -> Iterator[RowBatch]:
    lines: list[int] = []
    offsets = [0]
    cells: list[str] = []

    def batch() -> RowBatch:
        return RowBatch.of(np.array(lines, np.int64), pa.ListArray.from_arrays(offsets, as_cells(cells)))

    for line, row in rows:
        lines.append(line)
        cells += row
        offsets.append(len(cells))
        if len(cells) + len(lines) >= _BATCH_CELLS:
            yield batch()
            lines, offsets, cells = [], [0], []
    yield batch()


def split(text: bytes, delimiter: str, quote: str = '"') -> Iterator[RowBatch]:
    """The csv module reads as far as the last quote, which is often in the header; Arrow reads the rest."""
    last_quote = text.rfind(quote.encode())
    plain_from = 0 if last_quote < 0 else text.find(b"\n", last_quote) + 1 or len(text)
    yield from batched(_quoted_rows(lines_of(text, 0, plain_from), delimiter, quote))
    yield from split_plain(text, delimiter, plain_from)


class Records:
    """The rows that are not blank, with these figures for each.

    `lines`: where it starts. `lengths`: its cells. `filled`: its cells that are not empty.
    `reach`: its cells up to the last that is not empty.
    """

    def __init__(self, batches: Iterable[RowBatch], limits: Limits) -> None:
        self._batches: list[RowBatch] = []
        self._firsts = [0]
        figures = [np.empty((4, 0), np.int64)]
        cells = 0
        for batch in batches:
            positions = np.flatnonzero(as_ints(pc.binary_length(batch.cells)))
            ends = np.searchsorted(positions, batch.starts + batch.lengths)
            filled = ends - np.searchsorted(positions, batch.starts)
            used = filled > 0
            kept = RowBatch(batch.lines[used], batch.starts[used], batch.lengths[used], batch.cells)
            cells += len(batch.cells)
            if used.any():
                reach = positions[ends[used] - 1] - kept.starts + 1
                figures.append(np.stack([kept.lines, kept.lengths, filled[used], reach]))
                self._batches.append(kept)
                self._firsts.append(self._firsts[-1] + len(reach))
                limits.check_shape(self._firsts[-1] - _SPARE_ROWS, int(np.median(reach)))
            if cells > 2 * limits.max_cells + _SPARE_ROWS * limits.max_columns:
                raise limits.exceeded(limits.max_cells, "cells")
        self.lines, self.lengths, self.filled, self.reach = np.concatenate(figures, axis=1)

    def __len__(self) -> int:
        return self._firsts[-1]

    def row(self, index: int, most: int | None = None) -> list[str]:
        number = bisect_right(self._firsts, index) - 1
        batch, within = self._batches[number], index - self._firsts[number]
        length = batch.lengths[within] if most is None else min(most, batch.lengths[within])
        return list(batch.cells.slice(batch.starts[within], length).to_pylist())

    def cells_at(self, position: int) -> Cells:
        """Each row's cell at that position, or its last if it is shorter."""
        chunks = [batch.cells.take(batch.starts + np.minimum(position, batch.lengths - 1)) for batch in self._batches]
        return pa.chunked_array(chunks, pa.string())

    def starting_with(self, pattern: str) -> Bools:
        return as_mask(pc.match_substring_regex(self.cells_at(0), f"^(?:{pattern})"))

    def into_columns(self, keep: Bools, width: int) -> list[Cells]:
        """The kept rows' first `width` cells, empty past a row's end. Gives up the batches, to hold nothing twice."""
        chunks: list[list[Cells]] = [[] for _ in range(width)]
        for first in self._firsts[:-1]:
            batch = self._batches.pop(0)
            kept, positions = keep[first : first + len(batch.starts)], np.arange(width)[:, None]
            starts, past_end = batch.starts[kept], positions >= batch.lengths[kept]
            transposed = batch.cells.take(pa.array((positions + starts).ravel(), mask=past_end.ravel()))
            transposed = transposed.fill_null("") if transposed.null_count else transposed
            for column, parts in enumerate(chunks):
                parts.append(transposed.slice(column * len(starts), len(starts)))
        return [pa.chunked_array(parts, pa.string()) for parts in chunks]
