"""Finds the table among a text file's or a sheet's rows: titles, comments, header, data, footer."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells.numbers import looks_numeric, own_markers
from beatknn.ingest.layout import clutter
from beatknn.ingest.layout.header import DataSample, is_annotation, joined_names
from beatknn.ingest.layout.orange import OrangeHeader, find_orange_header
from beatknn.ingest.layout.records import Records, commonest
from beatknn.ingest.raw import RawTable, ReadRequest
from beatknn.ingest.wording import counted, listed, quoted
from beatknn.problem import Bools

_MOST_TITLES = 100
_MOST_HEADER_ROWS = 5


def find_table(records: Records, request: ReadRequest, line_word: str = "line") -> RawTable:
    """`line_word` is what messages call a row of the file."""
    if not len(records):
        skipped = " below the lines in `skip_rows`" if request.options.skip_rows else ""
        raise InputError(f"The file is empty{skipped}. Send a table with one row for each example.")
    return _TableFinder(records, request, line_word).table()


class _TableFinder:
    """Rows go by their index in `records`. A row's length counts its cells, and its width ends at the last filled."""

    def __init__(self, records: Records, request: ReadRequest, line_word: str) -> None:
        self.records, self.request, self.options, self.line_word = records, request, request.options, line_word
        self.comments = clutter.comment_rows(records)
        self.rows = np.flatnonzero(~self.comments)
        self.top_rows = [int(at) for at in self.rows[: _MOST_TITLES + (self.options.header_rows or 0)]]
        self.length = commonest(records.lengths[self.rows])
        usual = self.rows[records.lengths[self.rows] == self.length]
        self.width = commonest(records.reach[usual])
        request.limits.check_shape(0, self.width)
        # Rows from all over the file: in one sorted by class, the first are all alike.
        later = usual[1:]
        wanted = max(20, min(200, 20_000 // self.length))
        self.sample = {
            int(at): records.row(at, request.limits.max_columns)
            for at in (*later[: wanted // 2], *later[:: max(1, 2 * len(later) // wanted)])
        }

    def _data_below(self, row: int) -> DataSample:
        rows = [cells for at, cells in sorted(self.sample.items()) if at > row]
        return DataSample(rows, self.length, own_markers(self.options.missing) or ())

    def table(self) -> RawTable:
        records = self.records
        first, has_header = self._first_row()
        header, orange = self._header_rows(first) if has_header else ([], None)
        keep = self._data_rows(first, header)
        names = (orange.names if orange else joined_names(list(map(self._names, header)))) if header else None
        notes = self._notes(header, keep)
        if not keep.any():
            return RawTable([], names, records.lines[keep])
        self.length = commonest(records.lengths[keep])
        unnamed_class = None
        if names is not None and len(names) + 1 == self.length == records.reach[keep].max() > 2:
            names, unnamed_class = self._with_unnamed_column(names, keep, header[-1])
        width = self._checked_width(keep, names, header[0] if header else None, notes)
        self.request.limits.check_shape(int(keep.sum()), width)
        columns = records.into_columns(keep, width)
        # A table that starts in a sheet's second column, or is drawn with pipes, has a blank margin.
        margin = 0
        while (names or self.request.guess_layout) and margin < width - 1:
            if (names and names[margin]) or pc.max(pc.binary_length(columns[margin])).as_py():
                break
            margin += 1
        names = names and (names + [""] * width)[margin:width]
        raw = RawTable(columns[margin:], names, records.lines[keep], self.line_word, notes)
        if orange:
            orange.declare(raw, margin)
        if unnamed_class is not None:
            raw.targets, raw.target_reason = [unnamed_class - margin], "the one column that the header does not name"
        return raw

    def _data_rows(self, first: int, header: list[int]) -> Bools:
        keep = ~self.comments
        keep[: header[-1] + 1 if header else first] = False
        repeats = clutter.skip_repeated_headers(self.records, keep, header) if header else np.zeros_like(keep)
        if self.request.guess_layout:
            clutter.skip_block_titles(self.records, keep, repeats, self.width)
            clutter.skip_footer(self.records, keep, self.width)
        return keep

    def _notes(self, header: list[int], keep: Bools) -> list[str]:
        lines, word, notes = self.records.lines, self.line_word, []
        if len(header) > 1 and self.options.header_rows is None:
            notes.append(
                f"The header takes {word}s {lines[header[0]]} to {lines[header[-1]]}, since they hold names, units or "
                "descriptions and no data; `header_rows` overrides this."
            )
        elif self.options.has_header is None:
            notes.append(
                f"The columns' names were taken from {word} {lines[header[0]]}; `header=false` overrides this."
                if header
                else "No header was found, so the first row is data; `header=true` overrides this."
            )
        skipped = ~keep
        skipped[header] = False
        if skipped.any():
            override = " `skip_rows` sets how many are above the table." if skipped[0] else ""
            notes.append(
                f"Skipped {counted(int(skipped.sum()), word)} of titles, comments, totals, summary statistics or "
                f"repeated headers: {listed(lines[skipped])}.{override}"
            )
        return notes + clutter.note_summaries_left(self.records, keep, word)

    def _first_row(self) -> tuple[int, bool]:
        """The table's first row, and whether it is a header."""
        top, wanted = self.top_rows[0], self.options.has_header
        # numpy.savetxt writes the header as a comment.
        commented = top - 1
        if is_header := self.request.is_header:
            found = (at for at in [*self.top_rows, commented] if at >= 0 and is_header(self._names(at)))
            if (header := next(found, None)) is not None:
                return header, True
            if not self.request.guess_layout:
                return top, False
            wanted = None
        first = self._after_titles(self.top_rows) if self.options.skip_rows is None else top
        if wanted is False:
            return first, False
        data = self._data_below(first)
        if data.is_header(self._aligned(first)):
            return first, True
        if first == top and commented >= 0:
            names = self._names(commented)
            if len(names) == self.width and data.is_header(names):
                return commented, True
        return first, bool(wanted)

    def _header_rows(self, first: int) -> tuple[list[int], OrangeHeader | None]:
        """The rows of the header that starts at `first`, and what they declare if it is Orange's."""
        records, wanted = self.records, self.options.header_rows
        rows = [first, *(at for at in self.top_rows if at > first)]
        near = [self._names(at) for at in rows[:_MOST_HEADER_ROWS]]
        orange = find_orange_header(near[:3], self._data_below(rows[:3][-1]))
        # Orange's rows of types and flags may be blank, and a user counts them all the same.
        if orange and (wanted is None or orange.n_rows <= wanted <= 3):
            return rows[: orange.n_rows], orange
        count = max((index + 1 for index, row in enumerate(near) if index and is_annotation(row)), default=1)
        if count > 1 and any(map(self._data_below(rows[count - 1]).fits, near[1 : count - 1])):
            count = 1
        while self.request.guess_layout and count < len(near) - 1:
            if not self._data_below(rows[count]).is_more_header(records.row(rows[count], self.length)):
                break
            count += 1
        # A sparse row of group names, such as `Sepal,,Petal,`, was at first taken for a title.
        names = [name for name in near[0] if name]
        lacking = (wanted or 0) > count or (wanted is None and len(set(names)) < len(names))
        if lacking and first - 1 in self.top_rows and records.filled[first - 1] > 1:
            rows, count = [first - 1, *rows], count + 1
        return rows[: wanted or count], None

    def _aligned(self, at: int) -> list[str]:
        """The row, moved to the right if it is one name short, as the header of R's write.table is."""
        row = self.records.row(at, self.length)
        short = len(row) == self.width - 1 and not any(map(looks_numeric, row))
        return ["", *row] if short else row

    def _names(self, at: int) -> list[str]:
        self.request.limits.check_shape(0, int(self.records.reach[at]) - 1)
        names = self.records.row(at, self.records.reach[at])
        if self.comments[at]:
            bare = names[0].lstrip("#%/ ")
            if bare or len(names) > self.width:
                names[:1] = [bare] if bare else []
        return names

    def _after_titles(self, candidates: Sequence[int]) -> int:
        """The first of the rows that is no title."""
        records = self.records
        for at, following in pairwise(candidates):
            cells = [cell for cell in records.row(at, self.length + 100) if cell]
            fits = records.lengths[at] == self.length or records.reach[at] == self.width
            words = bool(cells) and not looks_numeric(cells[0])
            if words and len(cells) == 1 and (self.width > 2 or not fits):
                continue
            sparse = len(cells) <= self.width / 2
            if words and sparse and not fits and sum(map(looks_numeric, cells)) <= 1:
                continue
            set_apart = records.lines[following] > records.lines[at] + 1
            if fits and not sparse and not set_apart:
                return at
            below = (row for row in candidates if row > at and records.filled[row] > self.width / 2)
            header = next(below, None)
            if header is None or not self._data_below(header).has_words_over_numbers(self._aligned(header)):
                return at
        return candidates[-1]

    def _with_unnamed_column(self, names: list[str], keep: Bools, header: int) -> tuple[list[str], int | None]:
        """For a header that is one name short: all the names, and the unnamed column if it holds the classes."""
        cells = self.records.cells_at(0).filter(keep)
        fractions = pc.any(pc.match_substring_regex(cells, r"^-?\d*[.,]\d+$")).as_py()
        if not fractions and pc.count_distinct(cells).as_py() == len(cells):
            return ["", *names], None
        words = self._data_below(header).text_columns()
        if words == [0]:
            return ["", *names], 0
        if words == [len(names)]:
            return [*names, ""], len(names)
        return names, None

    def _checked_width(self, keep: Bools, names: list[str] | None, header: int | None, notes: list[str]) -> int:
        """The number of columns. Refuses a row of text that has another number of cells."""
        records = self.records
        reach = records.reach[keep & (records.lengths == self.length)]
        if names is None:
            width = int(reach.max()) if self.request.guess_layout else self.length
        else:
            width = len(names)
            if header is not None and records.lengths[header] >= self.length:
                width = max(width, int(np.median(reach)))
        # A delimiter too many or too few at the end is harmless only if the last cell is in its place.
        fits = (records.reach == width) | ((records.lengths == self.length) & (records.reach < width))
        fits &= records.lengths >= width
        wrong = np.flatnonzero(keep & ~fits)
        if not len(wrong):
            return width
        if self.line_word != "line":
            places = f"{self.line_word} {listed(records.lines[wrong])}"
            notes.append(f"Cells beyond the named columns were skipped, in {places}.")
            return width
        at = wrong[0]
        found = records.reach[at] if records.reach[at] > width else records.lengths[at]
        found -= (found == width) * (self.length - width)
        expected = "the other rows have" if header is None else f"the header (line {records.lines[header]}) has"
        others = f" {counted(len(wrong), 'line')} in all are like this." if len(wrong) > 1 else ""
        if header is not None and len(wrong) == keep.sum():
            others += " If the header lacks a name, add it; if it is a title, set `skip_rows`."
        raise InputError(
            f"Line {records.lines[at]} has {counted(int(found), 'cell')} where {expected} {width}; it starts "
            f"with {quoted(records.row(at, 1)[0])}.{others} Mend the line, put quotes around a cell that holds "
            "the delimiter, or set `delimiter`."
        )
