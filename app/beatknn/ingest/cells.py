"""Cells as numbers, or as categories.

`NumberReader` knows missing markers, decimal commas, thousands, and percent and currency signs. `read_measurements`
adds numbers that come with a unit (`3.2 kg`), a limit (`<0.01`), or as a duration (`3:42`).
"""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.raw import (
    Cells,
    RawTable,
    as_cells,
    as_mask,
    distinct,
    is_text,
    joined,
    or_set,
    quoted,
    spread_sample,
    tidy,
)
from beatknn.problem import Bools, Floats, Ints
from beatknn.reading_rules import find_levels, narrow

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

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)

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
    return len(cell) < 400 and _EITHER.match(narrow(cell)) is not None


def own_markers(typed: str | None) -> tuple[str, ...] | None:
    """The markers in the option `missing`. One that holds a comma stands in double quotes."""
    parts = re.findall(r'(?:^|,)(?: *"([^"]*,[^"]*)" *|([^,]*))', typed or "")[:100]
    return tuple(tidy(in_quotes or bare) for in_quotes, bare in parts) if typed else None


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
    different = np.unique(values[~np.isnan(values)])
    return len(different) <= 2 or (len(different) <= _FEW_NUMBERS and np.array_equal(different, np.rint(different)))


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
        texts, codes = distinct(cells)
        if pc.any(pc.match_substring_regex(texts, "[０-９]")).as_py():
            texts = as_cells([narrow(text) for text in texts.to_pylist()])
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
                fault, cure = "which has the other decimal mark", "Use one mark throughout."
            elif "," in cells[row].as_py():
                cure = cure.replace("to `missing`", "to `missing` in double quotes")
        elif too_large.any():
            row = int(too_large.argmax())
            fault = f"which is beyond ±{MAX_MAGNITUDE:g}, too large to compute with"
            fault = "which is not finite" if np.isinf(numbers.values[row]) else fault
        elif numbers.doubt is not None:
            row, fault = numbers.doubt, "whose comma may be a decimal mark or separate thousands"
            cure = f"Write the numbers with a decimal point and no commas{or_set('decimal', self._raw.has_options)}."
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


# Units, limits and durations.

DURATION = "h:mm:ss"
"""The unit of a column of durations. Its values are seconds."""

_DURATION = (
    r"^[-+]?(?:(?P<days>[0-9]{1,6}) days?,? )?(?:(?P<hours>[0-9]{1,6}):)?"
    r"(?P<minutes>[0-9]{1,6}):(?P<seconds>[0-5][0-9](?:[.,][0-9]{1,9})?)$"
)
_SPELLED_DURATION = (
    r"(?i)^(?:PT?)?(?:(?P<days>[0-9]{1,6}) ?d(?:ays?)?[ ,T]*)?(?:(?P<hours>[0-9]{1,6}) ?h(?:ours?|rs?)?[ ,]*)?"
    r"(?:(?P<minutes>[0-9]{1,6}) ?m(?:in(?:ute)?s?)?[ ,]*)?"
    r"(?:(?P<seconds>[0-9]{1,6}(?:[.,][0-9]{1,9})?) ?s(?:ec(?:ond)?s?)?)?$"
)
_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_DURATION_NAME = re.compile(r"dur|elapsed|lap|pace|length|runtime|wait|delay|spent|taken|split|finish", re.IGNORECASE)
_CLOCK = re.compile(r"([01]?[0-9]|2[0-4]):[0-5][0-9](:[0-5][0-9]([.,][0-9]+)?)?")
_LIMIT = r"^(?:[<>]=?|[≤≥]) ?"
_UNIT = r"""(?:[^\W\d_]|°)(?:[^\W\d_]|[°·. ]|/[0-9]*){0,14}[23²³]?|['"°‰]"""
_WITH_UNIT = re.compile(rf"(?:[<>]=?|[≤≥])? ?[-+−$€£]?[0-9.,]*[0-9]\s?({_UNIT})")
_PART_OF_DATE = re.compile(rf"{MONTH}|[ap]\.?m\.?", re.IGNORECASE)
# Beside `1.2k`, a plain 900 is not in thousands.
_MULTIPLIERS = {"k", "m", "b", "mn", "bn", "thousand", "million", "billion", "lakh", "crore"}


def read_measurements(reader: NumberReader, cells: Cells) -> Numbers:
    """The column as numbers, with the unit or the limits that most of its other cells show."""
    plain = reader.read(cells)
    if not plain.words.any():
        return plain
    words = spread_sample(cells.filter(plain.words), 200).to_pylist()
    n_words, n_numbers = int(plain.words.sum()), int((~np.isnan(plain.values)).sum())
    units = units_among(words)
    units[DURATION] = sum(map(_is_plainly_a_duration, words))
    unit, count = units.most_common(1)[0]
    if count / len(words) * n_words <= (n_words + n_numbers) / 2:
        unit = ""
    has_limits = any(re.match(_LIMIT + r"[-.,]?[0-9]", word) for word in words)
    if not unit and not has_limits:
        return plain
    if unit.casefold() in _MULTIPLIERS and np.nan_to_num(plain.values).any():
        return plain
    measured = read_in_unit(reader, cells, unit)
    # Among a few values, as in 1, 2, 3 and >3, a limit is a category of its own.
    if has_limits and has_few_values(measured.values[~as_mask(pc.match_substring_regex(cells, _LIMIT))]):
        return plain
    return measured if is_numeric(measured, cells) else plain


def read_in_unit(reader: NumberReader, cells: Cells, unit: str) -> Numbers:
    """The column as numbers, each written with `unit` or with none. A limit counts as its own value."""
    if not is_text(cells):
        return reader.read(cells)
    remarks = []
    if pc.any(pc.match_substring_regex(cells, _LIMIT)).as_py():
        cells = pc.replace_substring_regex(cells, _LIMIT, "")
        remarks.append("each limit, such as <5, as its own value (`nominal` overrides this)")
    if unit and unit != DURATION:
        cells = pc.replace_substring_regex(cells, _unit_pattern(unit), r"\1")
        remarks.append(f"{quoted(unit)} as the unit of its numbers (`nominal` overrides this)")
    numbers = _read_durations(reader, cells) if unit == DURATION else reader.read(cells)
    if unit == DURATION:
        remarks.append("durations, m:ss or h:mm:ss, as seconds (`ignore` leaves them out)")
    return replace(numbers, unit=unit, remark=" and ".join(filter(None, [*remarks, numbers.remark])) or None)


def units_among(texts: list[str]) -> Counter[str]:
    """How many of the texts are a number with each unit. Spellings of one unit count as the first of them."""
    spellings: dict[str, str] = {}
    matches = filter(None, map(_WITH_UNIT.fullmatch, texts))
    units = (match[1] for match in matches if not _PART_OF_DATE.fullmatch(match[1]))
    return Counter(spellings.setdefault(_unit_pattern(unit), unit) for unit in units)


def may_be_times_of_day(cells: Cells, name: str) -> bool:
    """Whether a column of durations fits the clock, reaches the afternoon, and is not named as a duration is."""
    texts = [text for text in spread_sample(cells, 500).to_pylist() if ":" in text]
    fits = all(_CLOCK.fullmatch(text) for text in texts) and any(int(text.split(":")[0]) >= 12 for text in texts)
    return fits and not _DURATION_NAME.search(name)


def _is_plainly_a_duration(text: str) -> bool:
    """`3:42` and `2h 50m` are, but `50m` alone may be metres."""
    spelled = re.match(_SPELLED_DURATION, text)
    return bool(re.match(_DURATION, text) or (spelled and sum(map(bool, spelled.groups())) > 1))


def _unit_pattern(unit: str) -> str:
    """Matches the unit in any case and in the plural, and captures what precedes it. Only mW is not MW."""
    prefix = unit[0] if len(unit) == 2 and unit[0] in "mM" else ""
    rest = unit[len(prefix) :].lower()
    plural = len(rest.removesuffix("s")) > 2 or rest in ("lb", "lbs", "kg", "kgs", "yr", "yrs", "hr", "hrs")
    literal = rf"\Q{rest.removesuffix('s')}\Es?" if plural else rf"\Q{rest}\E"
    return rf"(^|[0-9.])[\s\pZ]?{prefix}(?i:{literal})$"


def _read_durations(reader: NumberReader, cells: Cells) -> Numbers:
    """Any other cell is read as in a column of numbers: as seconds, as a gap, or as a stray word."""
    texts, codes = distinct(cells)
    seconds, fits = np.zeros(len(texts)), np.zeros(len(texts), np.bool_)
    for pattern in (_DURATION, _SPELLED_DURATION):
        parts = pc.extract_regex(texts, pattern)
        for part, length in _SECONDS_IN.items():
            digits = pc.replace_substring(pc.struct_field(parts, part).fill_null(""), ",", ".")
            seconds += length * pc.utf8_lpad(digits, 1, "0").cast(pa.float64()).to_numpy()
            fits |= as_mask(pc.not_equal(digits, ""))
    seconds[as_mask(pc.starts_with(texts, "-"))] *= -1
    is_duration = fits[codes]
    others = reader.read(pc.if_else(is_duration, "0", cells))
    return replace(others, values=np.where(is_duration, seconds[codes], others.values))


# Cells as categories.


def distinct_labels(cells: Cells) -> tuple[list[str], Ints]:
    """The different cells, tidied, and each cell's position among them."""
    texts, positions = distinct(cells)
    return [tidy(text) for text in texts.to_pylist()], positions


@dataclass(frozen=True)
class Categories:
    """A column as its distinct values, and each row's position among them."""

    levels: tuple[str, ...]
    """Sorted."""
    codes: Ints
    """`len(levels)` where the cell is missing."""

    @classmethod
    def of(cls, cells: Cells, missing: Bools) -> "Categories":
        texts, positions = distinct_labels(cells.filter(~missing))
        codes = np.full(len(missing), len(texts))
        codes[~missing] = positions
        return cls(tuple(texts), codes)._renamed(texts)

    @property
    def counts(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.levels) + 1)[:-1]

    def _renamed(self, names: Sequence[str]) -> "Categories":
        levels = sorted(set(names))
        code_of = {level: code for code, level in enumerate(levels)}
        recoded = np.array([*(code_of[name] for name in names), len(levels)], np.int64)
        return Categories(tuple(levels), recoded[self.codes])

    def alike_spellings(self, key: Callable[[str], str]) -> list[dict[str, int]]:
        """Spellings that share a key, with their rows, the commonest first."""
        groups: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        for level, count in zip(self.levels, self.counts.tolist(), strict=True):
            groups[key(level)].append((level, count))
        return [
            dict(sorted(group, key=lambda entry: (-entry[1], len(entry[0]))))
            for group in groups.values()
            if len(group) > 1
        ]

    def merged(self, key: Callable[[str], str]) -> "Categories":
        """Levels that share a key become one, under the commonest spelling."""
        commonest = {level: next(iter(group)) for group in self.alike_spellings(key) for level in group}
        return self._renamed([commonest.get(level, level) for level in self.levels]) if commonest else self


def look_up(cells: Cells, levels: Sequence[str]) -> Ints:
    """Each cell's position in `levels`, or -1. Another spelling counts if it fits one level only."""
    texts, positions = distinct_labels(cells)
    return find_levels(texts, levels)[positions]
