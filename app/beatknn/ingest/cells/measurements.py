"""Numbers that are written with something else: a unit (`3.2 kg`), a limit (`<0.01`), or as a duration (`3:42`)."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.ingest.cells.dates import MONTH
from beatknn.ingest.cells.numbers import NumberReader, Numbers, has_few_values, is_numeric
from beatknn.ingest.raw import Cells, as_ints, as_mask, is_text, joined, spread_sample
from beatknn.ingest.wording import quoted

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
    encoded = joined(cells).dictionary_encode()
    texts, codes = encoded.dictionary, as_ints(encoded.indices)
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
