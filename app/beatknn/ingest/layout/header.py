"""Whether a row belongs to the header, judged against the rows below it, and the names and types that it gives."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

import pyarrow.compute as pc

from beatknn.ingest.cells import MISSING_MARKERS, MISSING_NUMBERS, looks_numeric
from beatknn.ingest.raw import RawTable, as_cells

_MOST_COLUMNS = 60
_TARGET_NAME = re.compile(r"class(es)?|label|target|y|outcome|response|category|species", re.IGNORECASE)
_LIMIT = re.compile(r"[<>≤≥]=? ?[-.,]?\d")
_UNIT_WITH_DIGITS = re.compile(r"1|1/\D.*|10[\^*²³⁶⁹].*")
# SurveyMonkey writes these under its questions.
_ANSWER_KINDS = ("Response", "Open-Ended Response")
_BRACKETED = re.compile(r"\[[^\]]*\]|\([^)]*\)")


class DataSample:
    """Some of the data rows, in the first and the last columns."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int, markers: Sequence[str]) -> None:
        self._missing = {*MISSING_MARKERS, *MISSING_NUMBERS, *markers}
        half = _MOST_COLUMNS // 2
        positions = sorted({*range(min(half, width)), *range(max(0, width - half), width)})
        self._columns = {
            at: [row[at] for row in rows if at < len(row) and row[at] not in self._missing] for at in positions
        }
        self._numeric = {
            at for at, cells in self._columns.items() if sum(map(looks_numeric, cells[-30:])) > 0.6 * len(cells[-30:])
        }

    def _cells(self, row: Sequence[str]) -> dict[int, str]:
        """The row's cells that tell a header from data. A gap or a limit, such as <18, can be in either."""
        cells = {at: row[at] for at in self._columns if at < len(row) and row[at] not in self._missing}
        return {at: cell for at, cell in cells.items() if at not in self._numeric or not _LIMIT.match(cell)}

    def values(self, at: int) -> set[str]:
        return set(self._columns.get(at, ()))

    def text_columns(self) -> list[int]:
        return [at for at, cells in self._columns.items() if cells and at not in self._numeric]

    def has_any_value_of(self, row: Sequence[str]) -> bool:
        return any(cell in self._columns[at] for at, cell in self._cells(row).items())

    def fits(self, row: Sequence[str]) -> bool:
        """Whether the row has a number where the data has numbers, or a value that the data has in that column."""
        numbers = (looks_numeric(cell) for at, cell in self._cells(row).items() if at in self._numeric)
        return any(numbers) or self.has_any_value_of(row)

    def is_more_header(self, row: Sequence[str]) -> bool:
        """Whether a row under the names holds units, questions or more names: nothing in it is like the data."""
        cells = self._cells(row)
        if not row[0] and any(cell in _ANSWER_KINDS and cell not in self._columns[at] for at, cell in cells.items()):
            return True
        over_numbers = [cell for at, cell in cells.items() if at in self._numeric]
        # A measurement such as 12kg starts with its digits, as no name and few units do.
        words = [cell for cell in over_numbers if not re.match(r"[=~ ]*[-+.]?\d", cell)]
        units = [cell for cell in over_numbers if _UNIT_WITH_DIGITS.fullmatch(cell)]
        if len(words) >= max(1, len(units)) + ("1" in units):
            row = ["" if cell in units else cell for cell in row]
        if self.fits(row):
            return False
        if over_numbers:
            return bool(words) and len(words) + len(units) == len(over_numbers)
        categorical = [at for at in cells if 0 < len(self.values(at)) <= len(self._columns[at]) / 4]
        return len(categorical) >= 3 or (len(categorical) == 2 and any("?" in cell for cell in cells.values()))

    def has_words_over_numbers(self, row: Sequence[str]) -> bool:
        over = [looks_numeric(cell) for at, cell in self._cells(row).items() if at in self._numeric]
        return over.count(False) > over.count(True)

    def is_header(self, row: Sequence[str]) -> bool:
        cells = self._cells(row)
        if not any(self._columns.values()):
            return not any(map(looks_numeric, cells.values()))
        if self.has_words_over_numbers(row):
            return True
        numbers = [cell for at, cell in cells.items() if at in self._numeric and looks_numeric(cell)]
        words = [cell for at, cell in cells.items() if at in self._numeric and not looks_numeric(cell)]
        texts = {at: cell for at, cell in cells.items() if at not in self._numeric and self._columns[at]}
        recurring = sum(cell in self._columns[at] for at, cell in texts.items())
        if not numbers:
            return recurring <= len(texts) / 4 and len(set(texts.values())) > len(texts) / 2
        if self._is_counting(row):
            return True
        if recurring:
            return False
        # Names can be numbers: years, wavelengths. Then some other cell has to be out of place.
        if any(_TARGET_NAME.fullmatch(cell) or cell == "row_id" for cell in [*words, *texts.values()]):
            return True
        categories = [at for at in texts if len(set(self._columns[at])) <= len(self._columns[at]) / 4]
        novel = not any(cell in self._columns[at] for at, cell in cells.items())
        return bool(words or categories) and novel and (_is_series(numbers) or len(words) >= len(numbers))

    def _is_counting(self, row: Sequence[str]) -> bool:
        """Whether the row numbers the columns from 0 or 1.

        pandas puts an empty cell first if it writes its index, and starts again at 0 for a target joined to the rest.
        """
        cells = list(row[1:] if row[0] == "" else row)
        restarts = len(cells) > 2 and cells[-1] == cells[0]
        if restarts or (cells and not looks_numeric(cells[-1])):
            cells.pop()
        start = int(cells[:1] == ["1"])
        if len(cells) < 2 or cells != [str(start + number) for number in range(len(cells))]:
            return False
        strangers = [at for at, cell in self._cells(row).items() if cell not in self._columns[at]]
        if not start and not restarts:
            return len(row) > 5 or (len(row) > 2 and len(strangers) >= 2)
        # Small whole numbers can be in this order by chance, but not above fractions.
        above_fractions = [at for at in strangers if not any(cell.isdigit() for cell in self._columns[at])]
        return len(above_fractions) >= 2 or (len(row) > 5 and len(strangers) >= 2) or len(row) > 10


def is_annotation(row: Sequence[str]) -> bool:
    """Whether the row's form alone shows that it is part of a header: units in brackets, or Qualtrics' ids."""
    cells = [cell for cell in row if cell not in ("", "-")]
    units = all(_BRACKETED.fullmatch(cell) and not re.search(r"^.[-\d., ]+.$", cell) for cell in cells if cell != "[-]")
    return bool(cells) and (units or all(re.match(r"""\{ ?["']ImportId""", cell) for cell in cells))


def joined_names(rows: Sequence[list[str]]) -> list[str]:
    """The columns' names from a header of one row or more.

    They are the first row that names the most columns distinctly. If that repeats a name or leaves one out, as under
    headings for groups of columns, the rows are joined: `Sepal` above `length` gives `Sepal length`.
    """
    rows = [rows[0], *(row for row in rows[1:] if not is_annotation(row))]
    if "" in rows[0][1:]:
        rows[1:] = [["" if cell in _ANSWER_KINDS else cell for cell in row] for row in rows[1:]]
    width = max(map(len, rows))
    best = max(rows, key=lambda row: len(set(row) - {""}))
    if len(rows) == 1 or len(set(best) - {""}) >= width - (best[:1] == [""]):
        return best
    lowest = rows[-1] + [""] * width
    # A heading stands over the first column of its group only.
    spread = [_filled_rightwards(row + [""] * (width - len(row))) for row in rows[:-1]]
    own = list(zip_longest(*rows, fillvalue=""))
    counts = Counter(filter(None, lowest))
    shared = [counts[name] > 1 for name in lowest]
    parts = [[*(row[at] for row in spread), lowest[at]] if shared[at] else own[at] for at in range(width)]
    return [" ".join(dict.fromkeys(filter(None, column))) for column in parts]


def _filled_rightwards(row: list[str]) -> list[str]:
    """The row with each empty cell holding the nearest text to its left."""
    filled = row[:1]
    for cell in row[1:]:
        filled.append(cell or filled[-1])
    return filled


def _is_series(numbers: list[str]) -> bool:
    """Whether they rise or fall throughout, by too many or too even steps for chance."""
    try:
        steps = [b - a for a, b in pairwise(float(cell.replace(",", ".")) for cell in numbers)]
    except ValueError:
        return False
    monotone = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    return bool(steps) and monotone and (len(steps) > 6 or steps == [1] or steps[1:2] == steps[:1])


# Orange's header: the names, then a row of types and a row of flags; or names with a prefix, as in `cD#species`.

_TYPES = {"c": "continuous", "d": "discrete", "s": "string", "t": "time", "n": "continuous"}
_TYPES |= {name: name for name in _TYPES.values()} | {"numeric": "continuous", "categorical": "discrete"}
_TYPES |= {"text": "string"}
_FLAGS = {"c": "class", "m": "meta", "i": "ignore", "w": "weight"}
_FLAGS |= {name: name for name in _FLAGS.values()}
_PREFIX = re.compile(r"([cmiw]?[CDST]|[CDST]?[cmiw])#(.+)")
_SPACE = re.compile(r"(?<!\\) +")
_MISSING = ("?", "~", ".", "NA", "nan")


@dataclass(frozen=True)
class OrangeHeader:
    names: list[str]
    types: list[str]
    flags: list[str]
    n_rows: int
    """The rows that it takes, not counting blank ones."""

    def declare(self, raw: RawTable, margin: int) -> None:
        """Records the types and flags in the table, whose first `margin` columns were blank and are gone."""
        raw.notes.append("Read the columns' types and roles from Orange's header.")
        described = list(zip_longest(self.types, self.flags, fillvalue=""))[margin : margin + len(raw.columns)]
        for at, (typed, flagged) in enumerate(described):
            kind = _TYPES.get(typed, "discrete" if typed else None)
            roles = [_FLAGS[flag] for flag in _SPACE.split(flagged) if flag in _FLAGS]
            if kind in ("continuous", "discrete"):
                raw.declared[at] = "numeric" if kind == "continuous" else "nominal"
                gaps = as_cells([marker for marker in _MISSING if marker not in _SPACE.split(typed)])
                raw.columns[at] = pc.if_else(pc.is_in(raw.columns[at], gaps), "", raw.columns[at])
            if roles == ["class"]:
                raw.targets.append(at)
            if kind == "time":
                raw.left_out[at] = "date"
            elif roles or kind == "string":
                raw.left_out[at] = f"declared as {roles[0] if roles else kind}"


def find_orange_header(rows: Sequence[list[str]], data: DataSample) -> OrangeHeader | None:
    """`rows` are the names and the two rows after them; `data` is from below those."""
    names, second, third = [*rows, [], []][:3]
    if _are_types(second, data):
        # The letters d, c and s can be data too. Then only a flag that is written out settles it.
        flagged = _are_flags(third, data)
        if not data.has_any_value_of(second) or (flagged and any(len(cell) > 1 for cell in third)):
            return OrangeHeader(names, second, third if flagged else [], 2 + flagged)
    if _are_flags(second, data) and "class" in second:
        return OrangeHeader(names, [], second, 2)
    prefixed = [_PREFIX.fullmatch(name) for name in names]
    if not any(prefixed):
        return None
    return OrangeHeader(
        [match[2] if match else name for match, name in zip(prefixed, names, strict=True)],
        [re.sub("[a-z]", "", match[1]).lower() if match else "" for match in prefixed],
        [re.sub("[A-Z]", "", match[1]) if match else "" for match in prefixed],
        n_rows=1,
    )


def _are_types(row: list[str], data: DataSample) -> bool:
    """A discrete column may list its values in place of a type."""

    def lists_values(at: int, cell: str) -> bool:
        values = {value.replace("\\ ", " ") for value in _SPACE.split(cell)}
        return len(values) > 1 and data.values(at) <= {*values, *_MISSING}

    typed = [cell in _TYPES or lists_values(at, cell) for at, cell in enumerate(row) if cell]
    return all(typed) and len(typed) > len(row) / 2


def _are_flags(row: list[str], data: DataSample) -> bool:
    flags = [flag for cell in row if cell for flag in _SPACE.split(cell)]
    is_data = all(row) and len(row) > 1 and data.has_any_value_of(row)
    return bool(flags) and all(flag in _FLAGS or "=" in flag[1:] for flag in flags) and not is_data
