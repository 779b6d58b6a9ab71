"""Cells to numbers: missing markers, decimal commas, thousands, percent and currency signs."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.raw import Cells, RawTable, as_cells, as_ints, as_mask, is_text, joined
from beatknn.ingest.wording import quoted, tidy
from beatknn.problem import Bools, Floats

MISSING_MARKERS = (
    *("", "?", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan", "NaT"),
    *("NULL", "null", "<null>", "\\N"),
)
# Missing only among numbers: among words, these can be real values.
MISSING_NUMBERS = (
    *("-", "--", "–", "—", ".", "..", "None", "na", "n.a.", "N.A.", "N/a", "Null", "missing"),
    *("#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?", "#NV"),
    *(f".{letter}" for letter in string.ascii_letters + "_"),  # Stata and SAS
)
MAX_MAGNITUDE = 1e290
"""Beyond this, the sums in means and distances can overflow."""

_CURRENCY = "[$€£¥₹]"
_GAP = "[ \xa0\u202f\u2009'’]"


def _written_with(mark: str, thousands: str) -> str:
    """A pattern for both `re` and Arrow. Accountants put a negative number in brackets, or its sign last."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{thousands}|{_GAP})[0-9]{{3}})+"
    digits = rf"(?:(?:[0-9]+|{grouped})(?:{mark}[0-9]*)?|{mark}[0-9]+)"
    plain = rf"(?:{_CURRENCY}{_GAP}?[-−]?)?{digits}"
    ending = rf"(?:[eE][-+−]?|D[-+])[0-9]+|{_GAP}?(?:%|{_CURRENCY})"
    return rf"^(?:[-+−]?{plain}(?:{ending})?|\({_CURRENCY}?{digits}\)|(?:[0-9]+|{grouped}){mark}[0-9]+-)$"


_PATTERNS = {".": _written_with(r"\.", ","), ",": _written_with(",", r"\.")}
_EITHER = re.compile("|".join(_PATTERNS.values()))
_INFINITY = r"(?i)^[-+]?(?:inf|infinity|∞)$"
_DECIMAL_NAMES = {".": ".", "point": ".", "dot": ".", ",": ",", "comma": ","}
_EVIDENCE_CELLS = 100_000
_FEW_NUMBERS = 10


def looks_numeric(cell: str) -> bool:
    return len(cell) < 400 and _EITHER.match(cell) is not None


def own_markers(typed: str | None) -> tuple[str, ...] | None:
    return tuple(tidy(marker) for marker in typed.split(",")[:100]) if typed else None


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers, as far as it can be."""

    values: Floats
    """NaN where the cell is missing or a word. Infinity is kept, so that `NumberReader.checked` can name it."""
    words: Bools
    """The cells that are neither a number nor missing."""
    remark: str | None = None
    """How the column was read, if that was a guess."""
    doubt: int | None = None
    """A row whose number can be read in two ways."""
    unit: str = ""


def has_few_values(values: Floats) -> bool:
    """Whether the numbers could as well be the names of categories: two values, or a few whole ones."""
    distinct = np.unique(values[~np.isnan(values)])
    return len(distinct) <= 2 or (len(distinct) <= _FEW_NUMBERS and np.array_equal(distinct, np.rint(distinct)))


def is_numeric(numbers: Numbers, cells: Cells) -> bool:
    """Whether any words in the column are strays among numbers, and not values such as `5more`."""
    words = int(numbers.words.sum())
    if not words:
        return True
    values = numbers.values[~np.isnan(numbers.values)]
    if len(values) > words and words <= max(1, 0.01 * len(values)):
        return True
    if has_few_values(values):
        return False
    different_words = pc.count_distinct(cells.filter(numbers.words)).as_py()
    return bool(words <= 0.1 * len(values) or different_words <= len(np.unique(values)) / 20 + 2)


class NumberReader:
    """Reads one file's columns. A column that cannot show its decimal mark takes that of the others."""

    def __init__(self, raw: RawTable, markers: Sequence[str] | None, decimal: str | None = None) -> None:
        self._raw = raw
        self.markers = as_cells(MISSING_MARKERS if markers is None else ["", *markers])
        self._lenient = as_cells([*MISSING_MARKERS, *MISSING_NUMBERS]) if markers is None else self.markers
        self._marker_values = [
            float(m) for m in markers or () if re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*([eE][-+]?[0-9]+)?", m)
        ]
        self._chosen = _DECIMAL_NAMES.get((decimal or "").strip().lower())
        if decimal and not self._chosen:
            raise InputError(f"`decimal` is {quoted(decimal)}. Give `point` or `comma`.")
        rows = max(20, _EVIDENCE_CELLS // len(raw.columns))
        self._sample = pa.concat_arrays([as_cells([]), *(joined(c[:rows]) for c in raw.columns if is_text(c))])
        has_commas = raw.localised and pc.any(pc.match_substring(self._sample, ",")).as_py()
        self._points_are_decimal = not raw.localised or (self._chosen or (has_commas and self._usual_mark)) != ","

    @cached_property
    def _usual_mark(self) -> str | None:
        point, comma = _readable(pc.unique(self._sample))
        shown = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
        return shown[0] if len(shown) == 1 else None

    def read(self, cells: Cells) -> Numbers:
        if is_text(cells):
            numbers = (self._points_are_decimal and self._read_plain(cells)) or self._read_any(cells)
        else:
            numbers = Numbers(np.array(cells.to_numpy(), np.float64), np.zeros(len(cells), np.bool_))
        if self._marker_values:
            numbers.values[np.isin(numbers.values, self._marker_values)] = np.nan
        return numbers

    def _read_plain(self, cells: Cells) -> Numbers | None:
        missing = pc.is_in(cells, self.markers)
        if pc.any(missing).as_py():
            cells = pc.if_else(missing, None, cells)
        try:
            # Arrow takes long to fail on many cells.
            cells[:200].cast(pa.float64())
            values = np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            return None
        return Numbers(values, np.isnan(values) & ~as_mask(missing))

    def _read_any(self, cells: Cells) -> Numbers:
        encoded = joined(cells).dictionary_encode()
        texts, codes = encoded.dictionary, as_ints(encoded.indices)
        missing = as_mask(pc.is_in(texts, self._lenient))
        point, comma = (readable & ~missing for readable in _readable(texts))
        if not (point | comma).any():
            missing = as_mask(pc.is_in(texts, self.markers))
            return Numbers(np.full(len(codes), np.nan), ~missing[codes])
        points, commas = int((point & ~comma)[codes].sum()), int((comma & ~point)[codes].sum())
        mark = self._chosen or ("," if commas > points else "." if points else self._usual_mark)
        has_comma, has_point = (as_mask(pc.match_substring(texts, sign)) for sign in ",.")
        doubtful = (point & comma & has_comma)[codes]
        doubt = int(doubtful.argmax()) if mark is None and doubtful.any() else None
        if mark == "," and not self._raw.localised:
            # In a workbook, real numbers stand beside text that has decimal commas.
            comma &= has_comma
        else:
            point, comma = (point & (mark != ","), comma & (mark == ","))
        point &= ~comma
        values = np.full(len(texts), np.nan)
        values[point] = _to_floats(texts.filter(point), thousands=",")
        values[comma] = _to_floats(texts.filter(comma), thousands=".")
        values[as_mask(pc.match_substring_regex(texts, _INFINITY)) & ~missing] = np.inf
        words = np.isnan(values) & ~missing

        remarks = []
        if not self._chosen:
            if (comma & has_comma).any():
                remarks.append("a comma as the decimal mark (`decimal` overrides this)")
            if (comma & has_point).any() or (point & has_comma).any():
                sign = "point" if mark == "," else "comma"
                remarks.append(f"a {sign} between thousands (`decimal` overrides this)")
        if as_mask(pc.ends_with(texts, "%"))[point | comma].any():
            remarks.append("percentages as fractions")
        if unusual := texts.filter(missing & ~as_mask(pc.is_in(texts, self.markers))).to_pylist():
            remarks.append(f"{quoted(min(unusual))} as missing (`missing` overrides this)")
        return Numbers(values[codes], words[codes], " and ".join(remarks) or None, doubt)

    def checked(self, numbers: Numbers, cells: Cells, name: str, cure: str) -> Floats:
        """The values of a column that has to be numeric."""
        too_large = np.abs(numbers.values) > MAX_MAGNITUDE
        if numbers.words.any():
            row, count = int(numbers.words.argmax()), int(numbers.words.sum())
            fault = "which is not a number" + (f" in {quoted(numbers.unit)}" if numbers.unit else "")
            fault += f" (the first of {count:,} such cells)" if count > 1 else ""
            if looks_numeric(cells[row].as_py()):
                fault, cure = "which has the other decimal mark", "Use one mark throughout, or set `decimal`."
        elif too_large.any():
            row = int(too_large.argmax())
            fault = f"which is beyond ±{MAX_MAGNITUDE:g}, too large to compute with"
            fault = "which is not finite" if np.isinf(numbers.values[row]) else fault
        elif numbers.doubt is not None:
            row, fault = numbers.doubt, "whose comma may be a decimal mark or separate thousands"
            cure = "Set `decimal` to `comma` or `point`, or write the numbers with a decimal point."
        else:
            return numbers.values
        raise InputError(
            f"Column {quoted(name)} has {quoted(str(cells[row].as_py()))} on {self._raw.place(row)}, {fault}. {cure}"
        )


def _readable(texts: Cells) -> tuple[Bools, Bools]:
    """Which texts are numbers if the decimal mark is a point, and if it is a comma."""
    point, comma = (as_mask(pc.match_substring_regex(texts, pattern)) for pattern in _PATTERNS.values())
    return point, comma


def _to_floats(texts: Cells, thousands: str) -> Floats:
    texts = pc.replace_substring(pc.replace_substring(texts, thousands, ""), ",", ".")
    if pc.any(pc.match_substring_regex(texts, r"[^-+.0-9eE]|-$")).as_py():
        for pattern, replacement in (
            (rf"{_CURRENCY}|{_GAP}|\)", ""),
            ("[−(]", "-"),
            ("^(.+)-$", r"-\1"),
            ("^[-+]-", "-"),
            ("D", "e"),
            ("%", "e-2"),
        ):
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return np.asarray(texts.cast(pa.float64()).to_numpy(zero_copy_only=False), np.float64)
