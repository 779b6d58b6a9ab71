"""A table for a paper, written as CSV with every digit, or as LaTeX with the digits that the pages show.

The LaTeX needs only the booktabs package, and fits one- and two-column classes. A narrow table is a `table`, and any
other a `table*`, which spans two columns. TeX is not run here, so widths are estimated from Computer Modern's, on the
wide side, and a table sets its own type size so that the class's cannot widen it.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Self

from anyascii import anyascii

from beatknn.spreadsheet import csv_text

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_COMMANDS = {
    **{special: f"\\{special}" for special in "&%$#_{}"},
    **{letter: rf"$\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)},
    **{letter: rf"{{\{name}}}" for letter, name in zip("ßøØłŁæÆ", ("ss", "o", "O", "l", "L", "ae", "AE"), strict=True)},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": "{`}",
    "−": "$-$",
    "–": "--",
    "×": r"$\times$",
    "±": r"$\pm$",
    "…": r"\ldots{}",
    "▲": r"$^\uparrow$",
    "▼": r"$^\downarrow$",
    "†": r"$^\dagger$",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)

# Lengths are in points, and those of text are at 10 pt.
_PAGE_WIDTH = 335
_COLUMN_WIDTH = 215
"""Both are under those of the standard classes, of IEEE's and ACM's, and of Springer's lecture notes."""
_WIDTHS = {
    **dict.fromkeys("il.,:;'!|[]`", 2.8),
    **dict.fromkeys(" -jfrst()I", 4.0),
    **dict.fromkeys("0123456789acegoz–▲▼†", 5.0),
    **dict.fromkeys("bdhknpquvxyS", 5.6),
    **dict.fromkeys("MWÆ…", 12.0),
}
_OTHER_WIDTH = 8.4
_BOLD = 1.17
_WIDEST_UNBROKEN_FIGURE = 50
_HEADING_WIDTH = 52
_LONGEST_CELL = 90
_LONGEST_WORD = 20
_LINES_A_PAGE = 40
_FLOATS_TEX_HOLDS = 10


class _Size(NamedTuple):
    points: int
    scale: float
    gap: float
    """Between two columns."""
    name_width: float = 90
    """A longer name may be wrapped."""
    wraps_figures: bool = False
    """Whether a cell of several figures, such as an interval, may take two lines."""

    @property
    def command(self) -> str:
        return rf"\fontsize{{{self.points}}}{{{self.points + 2}}}\selectfont"


_SMALL, _TINY = _Size(8, 0.86, 6), _Size(7, 0.81, 4, name_width=55)
_TIGHTEST = _TINY._replace(wraps_figures=True)
_SIZES = (_Size(10, 1.0, 10), _Size(9, 0.93, 8), _SMALL, _TINY, _TIGHTEST)
"""A table gets the first at which it fits, and is split only if it fits at none."""


class Bold(str):
    """A cell that is set in bold."""


@dataclass(frozen=True)
class LatexColumn:
    title: str
    cells: Sequence[str]
    is_text: bool = False
    """Text is set flush left, and may be wrapped. Figures are set flush right."""
    is_key: bool = False
    """Whether it is repeated in each part of a table that is too wide for one."""

    def least_width(self, size: _Size) -> float:
        if self.is_text:
            return min(self.natural_width, size.name_width)
        return self._width_of_words if size.wraps_figures else self.natural_width

    @cached_property
    def natural_width(self) -> float:
        return max([self._heading_width, *(_width(cell) for cell in self.cells)])

    @cached_property
    def _width_of_words(self) -> float:
        words = (_width(type(cell)(word)) for cell in self.cells for word in cell.replace("± ", "±.").split())
        return max([self._heading_width, min(self.natural_width, _WIDEST_UNBROKEN_FIGURE), *words])

    @property
    def _heading_width(self) -> float:
        return min(max(map(_width, self.title.split()), default=0), _HEADING_WIDTH)


def escaped(text: str, break_every: int = 3) -> str:
    """Any text as ASCII LaTeX. Scripts that pdflatex has no font for are transliterated, and long words may break."""
    return " ".join(
        _word(word, break_every if len(word) > _LONGEST_WORD else len(word)) for word in transliterated(text).split()
    )


def paragraph(text: str) -> str:
    """An empty line in `text` begins a new one."""
    body = "\n\n".join(map(escaped, text.split("\n\n")))
    return f"\\begin{{sloppypar}}\n{body}\n\\end{{sloppypar}}\n"


def table(
    caption: str, columns: Sequence[LatexColumn], label: str, *, notes: str = "", rule_above_last_row: bool = False
) -> str:
    """One float, or several if there are more columns or rows than a page holds. `notes` stand below the last.

    The first float has the label `tab:LABEL`, and the others `tab:LABEL-2` and so on.
    """
    floats: list[str] = []
    blocks, narrow = _even_blocks(columns), _fits_a_column(caption, columns, notes)
    room = _COLUMN_WIDTH if narrow else _PAGE_WIDTH
    for block in blocks:
        size = next((size for size in _SIZES if _spare_width(block, size, room, wrapped=not narrow) >= 0), _TIGHTEST)
        widths, titles = _column_widths(block, size, room), [column.title for column in block]
        lines_a_page = _LINES_A_PAGE - _lines_of_prose(caption, room) - _lines(titles, widths)
        pages = list(_pages_of_rows(block, widths, lines_a_page, _lines_of_notes(notes, room) * (block is blocks[-1])))
        for rows in pages:
            body = [_row(row, block, widths, size, "t") for row in rows]
            if rule_above_last_row and rows is pages[-1] and len(rows) > 1:
                body.insert(-1, r"\midrule")
            environment, number = "table" if narrow else "table*", len(floats) + 1
            has_notes = notes and block is blocks[-1] and rows is pages[-1]
            lines = [
                rf"\begin{{{environment}}}",
                rf"\caption{{{'Continued.' if floats else escaped(caption)}}}",
                rf"\label{{tab:{label}{f'-{number}' if floats else ''}}}",
                rf"\centering\smallskip{size.command}\setlength{{\tabcolsep}}{{{size.gap / 2:g}pt}}",
                rf"\begin{{tabular}}{{@{{}}{''.join('l' if column.is_text else 'r' for column in block)}@{{}}}}",
                r"\toprule",
                _row(titles, block, widths, size, "b"),
                r"\midrule",
                *body,
                r"\bottomrule",
                r"\end{tabular}",
                *([rf"\par\smallskip{_SMALL.command}\raggedright {escaped(notes)}\par"] if has_notes else []),
                rf"\end{{{environment}}}",
            ]
            floats.append("\n".join(lines) + ("\n" if number % _FLOATS_TEX_HOLDS else "\n\\clearpage\n"))
    return "".join(floats)


def _fits_a_column(caption: str, columns: Sequence[LatexColumn], notes: str) -> bool:
    """In one piece, and with no name wrapped."""
    prose = _lines_of_prose(caption, _COLUMN_WIDTH) + _lines_of_notes(notes, _COLUMN_WIDTH)
    is_short = prose + len(columns[0].cells) < 0.75 * _LINES_A_PAGE
    return is_short and _spare_width(columns, _SMALL, _COLUMN_WIDTH, wrapped=False) >= 0


def _lines_of_prose(text: str, room: float) -> int:
    return math.ceil(1.1 * _width(text, cut=False) / room) + 1


def _lines_of_notes(notes: str, room: float) -> int:
    """Counted in lines of the table, which are taller."""
    return math.ceil(_SMALL.scale**2 * _lines_of_prose(notes, room)) if notes else 0


def _accented(character: str) -> str | None:
    parts = unicodedata.normalize("NFD", character)
    base, mark = parts[0], parts[1:]
    if base.isascii() and base.isalpha() and mark in _ACCENTS:
        return rf"\{_ACCENTS[mark]}{{{base}}}"
    return None


def transliterated(text: str) -> str:
    """With only the characters that pdflatex's default fonts have."""
    printable = (character if character.isprintable() else " " for character in unicodedata.normalize("NFC", text))
    return "".join(c if c.isascii() or c in _COMMANDS or _accented(c) else anyascii(c) for c in printable)


def _word(word: str, break_every: int) -> str:
    # An empty group between two hyphens keeps them from becoming a dash.
    pieces = [
        "-{}" if word[at : at + 2] == "--" else _COMMANDS.get(character) or _accented(character) or character
        for at, character in enumerate(word)
    ]
    return r"\allowbreak{}".join(
        "".join(pieces[start : start + break_every]) for start in range(0, len(pieces), break_every)
    )


def _word_within(word: str, width: float) -> str:
    """One that is too wide may break after a hyphen or an underscore and, if that is not enough, anywhere."""
    parts = re.split(r"(?<=[-_])(?=.)", word) if _width(word) > width else [word]
    return r"\allowbreak{}".join(_word(part, 3 if _width(part) > width else len(part)) for part in parts)


def _shortened(cell: str) -> str:
    """The middle is left out, since long names tend to differ at their end."""
    text = re.sub(" +", " ", transliterated(cell)).strip()
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 31]}…{text[-30:]}"


def _width(text: str, cut: bool = True) -> float:
    width = sum(
        _WIDTHS.get(character, _OTHER_WIDTH) for character in (_shortened(text) if cut else transliterated(text))
    )
    return width * _BOLD if isinstance(text, Bold) else width


def _spare_width(columns: Sequence[LatexColumn], size: _Size, room: float, *, wrapped: bool = True) -> float:
    needed = sum(column.least_width(size) if wrapped else column.natural_width for column in columns)
    return (room - size.gap * (len(columns) - 1)) / size.scale - needed


def _even_blocks(columns: Sequence[LatexColumn]) -> list[list[LatexColumn]]:
    """As few as fit the page, and about equally wide."""
    n_keys, fewest = sum(column.is_key for column in columns), len(list(_blocks_of_columns(columns, len(columns))))
    return list(_blocks_of_columns(columns, n_keys + math.ceil((len(columns) - n_keys) / fewest)))


def _blocks_of_columns(columns: Sequence[LatexColumn], most: int) -> Iterator[list[LatexColumn]]:
    keys = [column for column in columns if column.is_key]
    block: list[LatexColumn] = []
    for column in columns:
        is_full = len(block) == most or _spare_width([*block, column], _TIGHTEST, _PAGE_WIDTH) < 0
        if len(block) > len(keys) and is_full:
            yield block
            block = [*keys]
        block.append(column)
    yield block


def _column_widths(columns: Sequence[LatexColumn], size: _Size, room: float) -> list[float]:
    """Spare room goes to the wrapped names first, and then to the headings."""
    widths, spare = [column.least_width(size) for column in columns], _spare_width(columns, size, room)
    names = [column.natural_width * column.is_text for column in columns]
    for wanted in (names, [_width(column.title) for column in columns]):
        lacking = [max(want - width, 0) for want, width in zip(wanted, widths, strict=True)]
        share = min(1.0, max(spare, 0) / (sum(lacking) or 1))
        widths = [width + share * lack + 1e-9 for width, lack in zip(widths, lacking, strict=True)]
        spare -= share * sum(lacking)
    return widths


def _lines(cells: Sequence[str], widths: Sequence[float]) -> int:
    fills = (_width(cell) / width for cell, width in zip(cells, widths, strict=True))
    return max(math.ceil(1.4 * fill) if fill > 1 else 1 for fill in fills)


def _pages_of_rows(
    columns: Sequence[LatexColumn], widths: Sequence[float], room: int, below_the_last: int
) -> Iterator[list[Sequence[str]]]:
    rows = list(zip(*(column.cells for column in columns), strict=True))
    page: list[Sequence[str]] = []
    used = 0
    for row in rows:
        lines = _lines(row, widths) + below_the_last * (row is rows[-1])
        if page and used + lines > room:
            yield page
            page, used = [], 0
        page.append(row)
        used += lines
    yield page


def _row(
    cells: Sequence[str], columns: Sequence[LatexColumn], widths: Sequence[float], size: _Size, anchor: str
) -> str:
    written = []
    for cell, column, width in zip(cells, columns, widths, strict=True):
        text = " ".join(_word_within(word, width) for word in _shortened(cell).split())
        if isinstance(cell, Bold):
            text = rf"\textbf{{{text}}}"
        if _width(cell) > width:
            text = text.replace(r"$\pm$ ", r"$\pm$~")
            ragged = r"\raggedright" if column.is_text else r"\raggedleft"
            text = rf"\parbox[{anchor}]{{{math.floor(width * size.scale)}pt}}{{{ragged}\strut {text}\strut}}"
        written.append(text)
    # A row that began with [ or * would be read as an option of the line break before it.
    return "{}" + " & ".join(written) + r" \\"


# One description of a table, for both formats.


@dataclass(frozen=True)
class Heading:
    name: str | None
    """In CSV. None leaves the column out of it."""
    title: str | None
    """In LaTeX, where a page has room for fewer columns. None leaves the column out of it."""
    shown: Callable[[Any], str] | None = None
    """How a figure is rounded. None for text."""
    value: Callable[[Any], Any] | None = None
    """How `Sheet.of` gets the cell from an item. Default: its attribute `name`."""
    is_key: bool = False
    """Whether it says what a row is about; see `LatexColumn.is_key`."""


@dataclass(frozen=True)
class Sheet:
    caption: str
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Any]]
    notes: str = ""
    """They stand below the table in LaTeX."""

    @classmethod
    def of(cls, caption: str, headings: Sequence[Heading], items: Sequence[object], notes: str = "") -> Self:
        """A row for each item."""
        getters = [heading.value or attrgetter(heading.name or "") for heading in headings]
        return cls(caption, headings, [[get(item) for get in getters] for item in items], notes)

    def csv(self) -> str:
        kept = [index for index, heading in enumerate(self.headings) if heading.name is not None]
        names = [heading.name for heading in self.headings]
        return csv_text([row[index] for index in kept] for row in (names, *self.rows))

    def latex(self, label: str) -> str:
        columns = [
            LatexColumn(
                heading.title,
                ["–" if row[index] is None else (heading.shown or str)(row[index]) for row in self.rows],
                is_text=heading.shown is None,
                is_key=heading.is_key,
            )
            for index, heading in enumerate(self.headings)
            if heading.title is not None
        ]
        return table(self.caption, columns, label, notes=self.notes)
