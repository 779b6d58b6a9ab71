"""Finds the table among the rows of a text file or a sheet.

First comes the search for its header and its data; then the rules for rows that are no data, such as comments and
totals; then tables whose samples are columns.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells import MISSING_MARKERS, MISSING_NUMBERS, looks_numeric, own_markers
from beatknn.ingest.layout.header import DataSample, OrangeHeader, find_orange_header, is_annotation, joined_names
from beatknn.ingest.layout.records import Records, RowBatch, commonest
from beatknn.ingest.raw import RawTable, ReadRequest, as_cells, as_mask, joined, or_set, quoted
from beatknn.problem import Bools
from beatknn.words import counted, listed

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
        self.comments = comment_rows(records)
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
        keep = self._data_rows(first, header, guess=self.request.guess_layout and not orange)
        names = (orange.names if orange else joined_names(list(map(self._names, header)))) if header else None
        notes = self._notes(header, keep)
        if not keep.any():
            return RawTable([], names, records.lines[keep])
        self.length = commonest(records.lengths[keep])
        unnamed_class = None
        if names is not None and len(names) + 1 == self.length == records.reach[keep].max() > 2:
            names, unnamed_class = self._with_unnamed_column(names, keep, header[-1])
        if orange and names and records.reach[keep].max() <= len(names):
            width = len(names)  # Orange takes the cells that a row lacks as missing.
        else:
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

    def _data_rows(self, first: int, header: list[int], *, guess: bool) -> Bools:
        keep = ~self.comments
        keep[: header[-1] + 1 if header else first] = False
        repeats = skip_repeated_headers(self.records, keep, header) if header else np.zeros_like(keep)
        if guess:
            skip_block_titles(self.records, keep, repeats, self.width)
            skip_footer(self.records, keep, self.width)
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
        return notes + note_summaries_left(self.records, keep, word)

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
        # Orange's rows may end early, so that its header would pass for titles.
        if wanted is not False and self._orange_header(self.top_rows):
            return top, True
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
        orange = self._orange_header(rows)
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

    def _orange_header(self, rows: list[int]) -> OrangeHeader | None:
        return find_orange_header(list(map(self._names, rows[:3])), self._data_below(rows[:3][-1]))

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
            others += " If the header lacks a name, add it."
            others += f" If it is a title, remove it{or_set('skip_rows', self.request.guess_layout)}."
        raise InputError(
            f"Line {records.lines[at]} has {counted(int(found), 'cell')} where {expected} {width}; it starts "
            f"with {quoted(records.row(at, 1)[0])}.{others} Mend the line, or put quotes around a cell that "
            f"holds the delimiter{or_set('delimiter', self.request.guess_layout)}."
        )


# Rows that are no data: comments, repeated headers, titles between blocks, and footers.

# Markdown's fences too, but not a spreadsheet's error value, such as #N/A.
COMMENT = r"%|//|```|~~~|#(?:$|[^NDVR]|N(?:$|[^/AU])|D(?:$|[^I])|V(?:$|[^A])|R(?:$|[^E]))"
_RULE = re.compile(r"[-=:+ ]*")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale?):?", re.IGNORECASE)
_STATISTIC = re.compile(
    r"((overall |column )?(average|avg|mean)( ?(±|\+/-|\() ?\w+\)?)?|median|mittelwert|moyenne|variance|minimum|maximum"
    r"|(std?|standard)[ ._]*(dev|deviation|err|error)|std|stabw|skew(ness)?|kurtosis)\.?:?",
    re.IGNORECASE,
)
# These are also names and codes: Max, or SD for South Dakota.
_SHORT_STATISTIC = re.compile(
    r"(s\.?d|s\.?e\.?m?|n|count|min|max|var|cv|range|mode|iqr|rsd|(95% ?)?ci|q[13]|[257][05]%)\.?:?", re.IGNORECASE
)
_GAPS = {*MISSING_MARKERS, *MISSING_NUMBERS}
_MOST_FOOTERS = 20
_MOST_BLOCKS = 1000


def comment_rows(records: Records) -> Bools:
    """Rows that start with a comment sign, except data that happen to, such as colours, ranks and tags."""
    marked = records.starting_with(COMMENT)
    if marked.all():
        return ~marked
    length, first_unmarked = commonest(records.lengths[~marked]), np.argmin(marked)
    like_data = marked & (records.lengths == length) & (records.filled > 1)
    like_data[:first_unmarked] &= (
        like_data[first_unmarked:].any() & ~records.starting_with(r"[#%/]+(?: |$)")[:first_unmarked]
    )
    return np.asarray(marked & ~like_data)


def skip_repeated_headers(records: Records, keep: Bools, header: Sequence[int]) -> Bools:
    """Clears `keep` for a rule drawn under the header, and for the header's repeats, which it returns."""
    below = header[-1] + 1
    if below < len(records):
        rule = "".join(records.row(below))
        keep[below] &= not (_RULE.fullmatch(rule) and len(rule) >= 3 * records.filled[below])
    repeats = np.zeros(len(records), np.bool_)
    names = records.row(header[0])
    if all(looks_numeric(name) for name in names if name):
        return repeats
    alike = keep & as_mask(pc.equal(records.cells_at(0), names[0])) & (records.filled == records.filled[header[0]])
    for start in np.flatnonzero(alike)[:_MOST_BLOCKS]:
        for at, original in zip(range(start, len(records)), header, strict=False):
            if records.row(at) != records.row(original):
                break
            repeats[at] = True
    keep &= ~repeats
    return repeats


def skip_block_titles(records: Records, keep: Bools, repeated_headers: Bools, width: int) -> None:
    """Clears `keep` for a lone text between blocks of rows. A row that was merely cut short stays, to be refused."""
    lone = np.flatnonzero(keep & (records.filled == 1) & (records.reach == 1))
    full = np.flatnonzero(keep & (records.filled > 1))
    if not 0 < len(lone) <= min(_MOST_BLOCKS, len(full)):
        return
    first_cells = records.cells_at(0)
    numbered = looks_numeric(first_cells[full[len(full) // 2]].as_py())
    is_value = as_mask(pc.is_in(first_cells.take(lone), first_cells.take(full).combine_chunks()))
    for at in lone[~is_value][::-1]:
        if at + 1 == len(records):
            continue
        set_apart = at > 0 and records.lines[at] > records.lines[at - 1] + 1
        if repeated_headers[at + 1]:
            keep[at], repeated_headers[at] = False, True
        elif (numbered or (set_apart and width > 2)) and _is_prose(text := first_cells[at].as_py()):
            # Under a title such as Mean, the rows are no data either.
            keep[at] = _STATISTIC.fullmatch(text) is not None


def skip_footer(records: Records, keep: Bools, width: int) -> None:
    """Clears `keep` for the remarks and the summary rows, such as Total, Mean and SD, under the table."""
    rows = np.flatnonzero(keep)
    if len(rows) < 3:
        return
    tail = rows[-_MOST_FOOTERS:]
    numbered = looks_numeric(records.row(rows[len(rows) // 2], 1)[0])
    labels: dict[int, str] = {}
    for index in range(len(tail) - 1, 0, -1):
        at = tail[index]
        cells = [cell for cell in records.row(at) if cell]
        after_blank_line = records.lines[at] - records.lines[tail[0]] > index
        if label := _summary_label(records, at, keep):
            labels[at] = label
        elif len(cells) <= max(1, width // 3) and width > 2 and _is_prose(cells[0]) and (numbered or after_blank_line):
            keep[at] = False
        else:
            break
    short = [at for at, label in labels.items() if _SHORT_STATISTIC.fullmatch(label)]
    certain = numbered or any(map(_STATISTIC.fullmatch, labels.values())) or len(short) > 2
    keep[[at for at in labels if certain or at not in short]] = False


def note_summaries_left(records: Records, keep: Bools, line_word: str) -> list[str]:
    """A note on rows inside the table that are labelled as summaries are. They stay, as they may be data."""
    labelled = keep & records.starting_with(r"(?i:(?:grand |sub)?total|mean|median|std\.? ?dev\.?|stdev):?$")
    if not 0 < labelled.sum() < 0.2 * keep.sum():
        return []
    label = records.row(int(labelled.argmax()), 1)[0]
    return [
        f"Kept rows that are labelled {quoted(label)} or the like, on {line_word} {listed(records.lines[labelled])}. "
        "If they summarise other rows, remove them."
    ]


def _summary_label(records: Records, at: int, keep: Bools) -> str | None:
    """The row's only word, if it names a statistic and no other row has it in that column."""
    row = records.row(at)
    # A figure may come with its spread, as in 5.2 ± 1.1.
    figures = [looks_numeric(re.split(r" ?(?:±|\+/-| \()", cell)[0]) for cell in row]
    figures[0] &= not _SHORT_STATISTIC.fullmatch(row[0])
    words = [position for position, cell in enumerate(row) if cell not in _GAPS and not figures[position]]
    if len(words) != 1 or not any(figures):
        return None
    label = row[words[0]]
    if not any(pattern.fullmatch(label) for pattern in (_TOTAL, _STATISTIC, _SHORT_STATISTIC)):
        return None
    # After the figures stands the class, where a rare `N` or `average` is likelier than a statistic.
    if any(figures[: words[0]]) and label.casefold() not in ("mean", "sd", "median", "total"):
        return None
    return label if as_mask(pc.equal(records.cells_at(words[0]), label))[keep].sum() == 1 else None


def _is_prose(cell: str) -> bool:
    return not looks_numeric(cell) and sum(map(str.isalpha, cell[:100])) > 2


# Tables whose samples are columns, as gene expression data usually has them.

_CLASS_ROW = re.compile(
    r"class(es)?|labels?|target|outcome|response|group|condition|diagnosis|status|phenotype|(sub)?type", re.IGNORECASE
)
_ROWS_SEARCHED = 5


def find_table_either_way(records: Records, request: ReadRequest, line_word: str = "line") -> RawTable:
    """As `find_table`, but transposed if the user says so, or if a row holds the classes."""
    wanted = request.options.transpose
    if wanted or (wanted is None and request.guess_layout and _has_row_of_classes(records)):
        # The first row becomes a column whatever it holds, and the rows under it must not pass for more header.
        as_written = request.options.model_copy(update={"header": None, "header_rows": 1})
        return transposed(find_table(records, ReadRequest(as_written, request.limits.sideways()), line_word), request)
    return find_table(records, request, line_word)


def transposed(raw: RawTable, request: ReadRequest) -> RawTable:
    """The table with rows and columns swapped. Its header is then looked for in what was the first column."""
    if not raw.n_rows:
        return raw
    request.limits.check_shape(len(raw.columns) - 1, raw.n_rows)

    def batches() -> Iterator[RowBatch]:
        for at, name in enumerate(raw.names or [""] * len(raw.columns)):
            cells = pa.concat_arrays([as_cells([name]), joined(raw.text(at))])
            yield RowBatch(np.array([at + 1]), np.array([0]), np.array([len(cells)]), cells)

    options = request.options.model_copy(update={"skip_rows": None})
    table = find_table(Records(batches(), request.limits), replace(request, options=options), "column")
    table.notes[:0] = [*raw.notes, "Each column of the file was read as a row; `transpose=false` overrides this."]
    classes = [at for at, name in enumerate(table.names or ()) if _CLASS_ROW.fullmatch(name)]
    if len(classes) == 1:
        table.targets, table.target_reason = classes, "going by its name"
    return table


def _has_row_of_classes(records: Records) -> bool:
    """Whether a row near the top or the end reads `class, a, a, b, b`, while the others are a name and numbers."""
    if len(records) < 4:
        return False
    middle = records.row(len(records) // 2, 50)
    if len(middle) < 5 or looks_numeric(middle[0]) or sum(map(looks_numeric, middle[1:])) < 0.8 * (len(middle) - 1):
        return False
    near_ends = {*range(min(_ROWS_SEARCHED, len(records))), len(records) - 1}
    rows = [records.row(at) for at in near_ends if _CLASS_ROW.fullmatch(records.row(at, 1)[0])]
    return any(_are_classes(row[1:]) for row in rows) and len(records.cells_at(0).unique()) > 0.9 * len(records)


def _are_classes(cells: Sequence[str]) -> bool:
    return len(cells) > 3 and all(cells) and 2 <= len(set(cells)) <= len(cells) / 2
