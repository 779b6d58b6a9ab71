"""Finds the table among a text file's or a sheet's rows: titles, comments, header, data, footer."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.formats.header import Body
from beatknn.ingest.formats.records import Records
from beatknn.ingest.numbers import looks_numeric, own_markers
from beatknn.ingest.raw import RawTable, Request, as_mask
from beatknn.ingest.wording import counted, listed, quoted
from beatknn.problem import Bools, Ints

# Not a spreadsheet's error value, such as #N/A.
COMMENT = r"%|//|#(?:$|[^NDVR]|N(?:$|[^/AU])|D(?:$|[^I])|V(?:$|[^A])|R(?:$|[^E]))"
_RULE = re.compile(r"[-=:+ ]*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|totale?|average|mean", re.IGNORECASE)
_MOST_TITLES = 100
_MOST_FOOTERS = 20


def find_table(records: Records, request: Request, line_word: str = "line") -> RawTable:
    if not len(records):
        raise InputError("The file is empty. Send a table with one row for each example.")
    return _Layout(records, request, line_word).table()


class _Layout:
    def __init__(self, records: Records, request: Request, line_word: str) -> None:
        self.records, self.request, self.line_word = records, request, line_word
        self.marked = self._marked_as_comments()
        self.rows = np.flatnonzero(~self.marked)
        self.length = _commonest(records.lengths[self.rows])
        usual = self.rows[records.lengths[self.rows] == self.length]
        self.width = _commonest(records.reach[usual])
        request.limits.check_shape(0, self.width)
        # Rows from all over the file: in one sorted by class, the first are all alike.
        later = usual[1:]
        wanted = max(20, min(200, 20_000 // self.length))
        self.sample = {
            int(at): records.row(at, request.limits.max_columns)
            for at in (*later[: wanted // 2], *later[:: max(1, 2 * len(later) // wanted)])
        }

    def _marked_as_comments(self) -> Bools:
        """Rows that start with a comment sign, but for data that happen to: colours, ranks, tags."""
        records = self.records
        marked = records.starting_with(COMMENT)
        if marked.all():
            return ~marked
        length = _commonest(records.lengths[~marked])
        like_data = marked & (records.lengths == length) & (records.filled > 1)
        like_data[: np.argmin(marked)] &= (
            like_data[np.argmin(marked) :].any() & ~records.starting_with(r"[#%/]+(?: |$)")[: np.argmin(marked)]
        )
        return np.asarray(marked & ~like_data)

    def _body(self, below: int) -> Body:
        rows = [row for at, row in sorted(self.sample.items()) if at > below]
        return Body(rows, self.length, own_markers(self.request.options.missing) or ())

    def table(self) -> RawTable:
        records = self.records
        first, header = self._top()
        keep = ~self.marked
        keep[:first] = False
        names = None
        if header is not None:
            keep[header] = False
            names = self._names(header)
            self._leave_out_repeats(keep, header)
        self._leave_out_footer(keep)

        notes = [self._header_note(header)] if self.request.options.header is None else []
        skipped = ~keep
        skipped[[] if header is None else [header]] = False
        if skipped.any():
            notes.append(
                f"Skipped {counted(int(skipped.sum()), self.line_word)} of titles, comments, totals or "
                f"repeated headers: {listed(records.lines[skipped])}."
            )
        if not keep.any():
            return RawTable([], names, records.lines[keep])
        self.length = _commonest(records.lengths[keep])
        if names is not None and self._has_row_names(names, keep):
            names = ["", *names]
        width = self._checked_width(keep, names, header, notes)
        self.request.limits.check_shape(int(keep.sum()), width)
        columns = records.into_columns(keep, width)
        # A table that starts in a sheet's second column, or is drawn with pipes, has a blank margin.
        margin = 0
        while (names or not self.request.is_header) and margin < width - 1:
            if (names and names[margin]) or pc.max(pc.binary_length(columns[margin])).as_py():
                break
            margin += 1
        names = names and (names + [""] * width)[margin:width]
        return RawTable(columns[margin:], names, records.lines[keep], self.line_word, notes)

    def _header_note(self, header: int | None) -> str:
        if header is None:
            return "No header was found, so the first row is data; `header=true` overrides this."
        place = f"{self.line_word} {self.records.lines[header]}"
        return f"The columns' names were taken from {place}; `header=false` overrides this."

    def _top(self) -> tuple[int, int | None]:
        """The table's first row, and its header if it has one."""
        candidates = [int(at) for at in self.rows[:_MOST_TITLES]]
        commented = candidates[0] - 1
        if is_header := self.request.is_header:
            found = (at for at in [*candidates, commented] if at >= 0 and is_header(self._names(at)))
            header = next(found, None)
            return (candidates[0] if header is None else header), header
        first = self._after_titles(candidates)
        wanted = self.request.options.header
        if wanted is False:
            return first, None
        body = self._body(first)
        if body.is_header(self._aligned(first)):
            return first, first
        # numpy.savetxt writes the header as a comment.
        if first == candidates[0] and commented >= 0:
            names = self._names(commented)
            if len(names) == self.width and body.is_header(names):
                return commented, commented
        return first, first if wanted else None

    def _aligned(self, at: int) -> list[str]:
        """R's write.table has no name over the row names."""
        row = self.records.row(at, self.length)
        short = len(row) == self.width - 1 and not any(map(looks_numeric, row))
        return ["", *row] if short else row

    def _names(self, at: int) -> list[str]:
        self.request.limits.check_shape(0, int(self.records.reach[at]) - 1)
        names = self.records.row(at, self.records.reach[at])
        if self.marked[at]:
            bare = names[0].lstrip("#%/ ")
            if bare or len(names) > self.width:
                names[:1] = [bare] if bare else []
        return names

    def _after_titles(self, candidates: Sequence[int]) -> int:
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
            if header is None or not self._body(header).has_words_over_numbers(self._aligned(header)):
                return at
        return candidates[-1]

    def _leave_out_repeats(self, keep: Bools, header: int) -> None:
        """The rule drawn under a header, and the header again where files were joined."""
        records = self.records
        if header + 1 < len(records):
            rule = "".join(records.row(header + 1))
            keep[header + 1] &= not (_RULE.fullmatch(rule) and len(rule) >= 3 * records.filled[header + 1])
        names = records.row(header)
        if all(looks_numeric(name) for name in names if name):
            return
        alike = keep & as_mask(pc.equal(records.first_cells(), names[0]))
        alike &= records.filled == records.filled[header]
        for at in np.flatnonzero(alike)[:1000]:
            keep[at] = records.row(at) != names

    def _leave_out_footer(self, keep: Bools) -> None:
        if self.request.is_header:
            return
        records = self.records
        rows = np.flatnonzero(keep)
        if len(rows) < 3:
            return
        tail = rows[-_MOST_FOOTERS:]
        numbered = looks_numeric(records.row(rows[len(rows) // 2], 1)[0])
        for index in range(len(tail) - 1, 0, -1):
            at = tail[index]
            cells = [cell for cell in records.row(at) if cell]
            if _TOTAL.fullmatch(cells[0]) and len(cells) > 1:
                first_cells = records.first_cells()
                if pc.sum(pc.equal(first_cells, cells[0])).as_py() > 1 or not all(map(looks_numeric, cells[1:])):
                    return
            elif (
                len(cells) > max(1, self.width // 3)
                or self.width < 3
                or not _is_prose(cells[0])
                or (not numbered and records.lines[at] - records.lines[tail[0]] == index)
            ):
                return
            keep[at] = False

    def _has_row_names(self, names: list[str], keep: Bools) -> bool:
        if not (len(names) + 1 == self.length == self.records.reach[keep].max()) or self.length < 3:
            return False
        cells = self.records.first_cells().filter(keep)
        fractions = pc.any(pc.match_substring_regex(cells, r"^-?\d*[.,]\d+$")).as_py()
        return not fractions and pc.count_distinct(cells).as_py() == len(cells)

    def _checked_width(self, keep: Bools, names: list[str] | None, header: int | None, notes: list[str]) -> int:
        records = self.records
        reach = records.reach[keep & (records.lengths == self.length)]
        if names is None:
            width = self.length if self.request.is_header else int(reach.max())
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
        if self.line_word == "row":
            notes.append(
                f"Cells to the right of the named columns were skipped, in row {listed(records.lines[wrong])}."
            )
            return width
        at = wrong[0]
        found = records.reach[at] if records.reach[at] > width else records.lengths[at]
        found -= (found == width) * (self.length - width)
        expected = "the other rows have" if header is None else f"the header (line {records.lines[header]}) has"
        others = f" {counted(len(wrong), 'line')} in all are like this." if len(wrong) > 1 else ""
        raise InputError(
            f"Line {records.lines[at]} has {counted(int(found), 'cell')} where {expected} {width}; it starts "
            f"with {quoted(records.row(at, 1)[0])}.{others} Mend the line, put quotes around a cell that holds "
            "the delimiter, or set `delimiter`."
        )


def _commonest(values: Ints) -> int:
    """Of equally common values, the greatest."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts == counts.max()][-1])


def _is_prose(cell: str) -> bool:
    return not looks_numeric(cell) and sum(map(str.isalpha, cell[:100])) > 2
