"""Decides what each column is: numbers, dates, categories, or nothing to learn from, as identifiers are."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from beatknn.ingest.cells import (
    DURATION,
    Categories,
    Numbers,
    is_numeric,
    may_be_times_of_day,
    read_measurements,
    units_among,
)
from beatknn.ingest.datasets.file import DatasetFile
from beatknn.ingest.raw import Cells, quoted, spread_sample
from beatknn.ingest.times import looks_like_date, read_dates
from beatknn.knn.dependence import Role
from beatknn.problem import Bools, Floats
from beatknn.reading_rules import loose_key, number_key, spacing_key
from beatknn.table import Dropped, Feature
from beatknn.words import counted, listed

DATE, ROW_NUMBER = "date", "row number"

_ID_NAME = re.compile(
    r"(?i:(?:.*[ _.-])?(?:id|uuid|guid)|id[ _.-].*|index|idx|unnamed: \d+|row[ _.]?(?:id|names?|num(?:ber)?)"
    r"|\.\.\.1|__index_level_\d+__)|.*[a-z](?:Id|ID)|"
)
_ID_OF_A_THING = re.compile(r"(?i:(?:.*[ _.-])?(?:id|uuid|guid)|id[ _.-].*)|.*[a-z](?:Id|ID)")
_COUNTER_NAME = re.compile(r"(?:.*[ _.])?(?:no|nr|num|number|#)\.?|row|obs|case|instant|serial", re.IGNORECASE)
_DATE_NAME = re.compile(r"(?:.*[ _.-])?(?:date|day|datum|datetime|timestamp)(?:[ _.-].*)?", re.IGNORECASE)
_GROUP_NAME = re.compile(
    r"(?:patient|subject|subj|participant|speaker|user|customer|person)(?:[ _.]?(?:id|no|nr|num|number|code|name|#))?"
    r"|[psu]id",
    re.IGNORECASE,
)
_TIME_NAME = re.compile(
    r"(?:.*[ _.-])?(?:date|day|datum|datetime|timestamp|time|year|quarter|month|week|hour|period|visit|wave)s?|t",
    re.IGNORECASE,
)
_NINES = re.compile(r"-?9+(\.9+)?|-?9+[78]")


def read_feature(file: DatasetFile, at: int, used: Bools) -> tuple[Feature, Floats] | Dropped:
    """The feature and its values in the `used` rows, or why it is left out. Its type is judged on all rows."""
    raw, roles = file.raw, file.roles
    forced = at in roles.keep or at in roles.nominal
    if at in raw.left_out and (not forced or file.missing(at).all()):
        is_date = raw.left_out[at] == DATE
        return _date_feature(file, at, used) if is_date else _left_out(file, at, raw.left_out[at])
    numbers = None
    if at not in roles.nominal and not file.is_declared_nominal(at):
        numbers = read_measurements(file.reader, raw.columns[at])
        if raw.declared.get(at) == "numeric" or is_numeric(numbers, raw.columns[at]):
            return _numeric_feature(file, at, used, numbers, forced)
    return _nominal_feature(file, at, used, numbers, forced)


def _numeric_feature(
    file: DatasetFile, at: int, used: Bools, numbers: Numbers, forced: bool
) -> tuple[Feature, Floats] | Dropped:
    name = file.name(at)
    if not forced and numbers.unit == DURATION and may_be_times_of_day(file.raw.columns[at], name):
        return _left_out(file, at, "time of day, or a duration that `keep` reads as seconds")
    values = file.values(
        at, numbers, "Mend the cell, add it to `missing`, or list the column in `nominal` or `ignore`."
    )
    if not forced:
        if np.isnan(values[used]).all():
            return _left_out(file, at, "empty")
        # A test file may number its rows from the start again.
        judged = values[: file.raw.first_test_row]
        if reason := _plain_identifier(judged, file.names[at], first=at == 0):
            return _left_out(file, at, reason)
        if might_be_dates(values, name):
            file.notes.about(name, "Kept, but may be dates saved as numbers (`ignore` leaves it out)")
    values, codes = mark_gap_codes(file, at, values, replace=file.follows_data)
    file.note_new_name(at)
    return Feature(name, "numeric", int(np.isnan(values[used]).sum()), (), numbers.unit, codes), values[used]


def _nominal_feature(
    file: DatasetFile, at: int, used: Bools, numbers: Numbers | None, forced: bool
) -> tuple[Feature, Floats] | Dropped:
    name, cells, missing = file.name(at), file.raw.text(at), file.missing(at)
    if not forced:
        if missing[used].all():
            return _left_out(file, at, "empty")
        filled = cells.filter(~missing)
        units = [] if file.is_declared_nominal(at) else _several_units(spread_sample(filled, 200).to_pylist())
        reason = _why_text_is_no_feature(filled, file.names[at], at in file.raw.declared)
        if reason == DATE and not units:
            return _date_feature(file, at, used)
        if reason and units:
            return _left_out(file, at, f"numbers in several units: {listed(map(quoted, units))}")
        if reason and reason != DATE and numbers and (~np.isnan(numbers.values)).sum() > 0.75 * len(filled):
            return _left_out(file, at, f"{reason}, mostly numbers, but also {file.first_word(at, numbers)}")
        if reason:
            return _left_out(file, at, reason)
        if units:
            file.notes.about(name, "Read as nominal, since its numbers have several units", listed(map(quoted, units)))
    if numbers and not np.isnan(numbers.values).all():
        remark = "Read as nominal, since words stand among the numbers (`missing` can name those that mark a gap)"
        file.notes.about(name, remark, file.first_word(at, numbers))
    categories = Categories.of(cells.filter(used), missing[used])
    if not file.is_declared_nominal(at):
        categories = categories.merged(spacing_key if file.follows_data else number_key)
        if spellings := categories.alike_spellings(loose_key):
            remark = "Values that differ only in case or spaces were kept apart"
            file.notes.about(name, remark, listed(map(quoted, spellings[0]), 2))
    file.note_markers_kept(at, categories.levels)
    file.note_new_name(at)
    return Feature(name, "nominal", int(missing[used].sum()), categories.levels), categories.codes.astype(np.float64)


def _date_feature(file: DatasetFile, at: int, used: Bools) -> tuple[Feature, Floats] | Dropped:
    """Protocols 1 and 2 leave all dates out. Later ones leave out only those that could be read in two ways."""
    name, missing, values = file.name(at), file.missing(at), np.full(len(used), np.nan)
    seconds = read_dates(file.raw.text(at).filter(~missing)) if file.follows_data and not missing[used].all() else None
    if seconds is None:
        return _left_out(file, at, DATE)
    values[~missing] = seconds
    file.note_new_name(at)
    return Feature(name, "numeric", int(missing[used].sum()), (), DATE), values[used]


def _several_units(texts: list[str]) -> list[str]:
    """The units, if nearly all of many different texts are numbers that have one of a few."""
    units = units_among(texts)
    measured = units.total() >= 0.9 * len(texts) and len(set(texts)) > 10
    return list(units) if measured and 1 < len(units) <= 5 else []


def _left_out(file: DatasetFile, at: int, reason: str) -> Dropped:
    note_left_out(file, file.names[at] or file.name(at), reason)
    return Dropped(file.names[at], reason)


def note_left_out(file: DatasetFile, name: str, reason: str) -> None:
    file.notes.about(name, "Left out (`keep` overrides this)", reason)


# Columns that name or date a row instead of describing it


def suggested_role(name: str) -> Role | None:
    """Whether the name is that of an id or a person, whom several rows may describe, or that of a time."""
    roles: dict[Role, re.Pattern[str]] = {"subject": _GROUP_NAME, "id": _ID_OF_A_THING, "time": _TIME_NAME}
    return next((role for role, pattern in roles.items() if pattern.fullmatch(name)), None)


def might_be_dates(values: Floats, name: str) -> bool:
    """Whether the name suggests dates and the values are too large to count days, as 45370 and 20240131 are."""
    return _DATE_NAME.fullmatch(name) is not None and bool(np.nanmin(values) > 10_000)


def _is_whole(values: Floats) -> bool:
    return all(np.array_equal(part, np.rint(part)) for part in (values[:100], values))


def _plain_identifier(values: Floats, name: str, first: bool) -> str | None:
    """Why every protocol leaves out these numbers: none repeats, and they count the rows or have an id's name."""
    named, rows = _ID_NAME.fullmatch(name) is not None, len(values)
    filled = values[~np.isnan(values)] if named else values
    if not len(filled) or not _is_whole(filled):
        return None
    low, high = np.nanmin(values), np.nanmax(values)
    if not named and (low < 0 or high - low != rows - 1):
        return None
    distinct = len(np.unique(values))
    if distinct == rows and high - low == rows - 1:
        from_start = low in (0, 1) and rows >= 8 and (first or bool(np.all(np.diff(values) == 1)))
        return ROW_NUMBER if named or from_start or _COUNTER_NAME.fullmatch(name) else None
    if named and (distinct == rows or not name):
        return "identifier" if name else ROW_NUMBER
    return None


def is_identifier(values: Floats, name: str, first: bool) -> bool:
    """Whether the numbers were handed out to the rows and not measured, though a few repeat or are missing."""
    filled = values[~np.isnan(values)]
    if len(filled) < max(20, len(values) / 2) or not _is_whole(filled):
        return False
    levels = np.unique(filled)
    low, high, repeats = levels[0], levels[-1], len(filled) - len(levels)
    named = _ID_NAME.fullmatch(name) is not None
    if repeats > (0.2 if named else 0.1) * len(filled) or low < 0:
        return False
    if named or (low >= 1600 and high <= 2050):  # years are no identifiers
        return named
    # Whatever is measured has a repeated value for every two pairs of consecutive values, unless it is rounded.
    steps = np.diff(levels)
    consecutive = np.count_nonzero(steps == 1)
    from_one = low <= 5 and len(levels) >= max(0.6 * high, 40 if first else 100)
    if (from_one or low >= 100) and consecutive >= 15 + 6 * repeats:
        return True
    if first and low >= 10_000 and repeats >= 5 + 4 * consecutive and (levels % 5 == 0).mean() < 0.3:
        return True
    # A counter that skips fills its range evenly, and often starts high.
    unevenness = np.abs((levels - low) / (high - low) - np.linspace(0, 1, len(levels))).max()
    in_order = first and high >= 1000 and steps.std() > 0 and (np.diff(filled) >= 0).mean() >= 0.95
    starts_high = low >= 10_000 and high < 2 * low
    even = unevenness < min(0.2, max(0.03, 1.6 / np.sqrt(len(levels))))
    return bool(even and (in_order or starts_high or _COUNTER_NAME.fullmatch(name)))


def _why_text_is_no_feature(filled: Cells, name: str, declared: bool) -> str | None:
    rows, sample = len(filled), spread_sample(filled, 500)
    if not declared and looks_like_date(sample).mean() >= 0.9:
        return DATE
    distinct = pc.count_distinct(filled).as_py()
    words = pc.mean(pc.count_substring(sample, " ")).as_py() + 1
    if (
        (distinct == rows and _ID_NAME.fullmatch(name))
        or (distinct >= 0.9 * rows and rows >= 10)
        or (not declared and distinct > 0.6 * rows and distinct > 20)
        or (not declared and words > 8 and distinct > 100)
    ):
        return f"{'free text' if words > 5 else 'names or identifiers'}: {distinct:,} different values in {rows:,} rows"
    return None


# Numbers that mark a gap


def mark_gap_codes(file: DatasetFile, at: int, values: Floats, *, replace: bool) -> tuple[Floats, tuple[float, ...]]:
    """The values with NaN in place of codes such as -9999, and those codes. A doubtful one only gets a note."""
    codes: list[float] = []
    while replace and not file.options.missing and (sure := [c for c, is_sure in _gap_codes(values) if is_sure]):
        codes, values = codes + sure, np.where(np.isin(values, sure), np.nan, values)
    if codes:
        remark = "A number far from all others was read as missing (`missing` overrides this)"
        file.notes.about(file.name(at), remark, listed(f"{code:.15g}" for code in codes))
    for code, _ in _gap_codes(values):
        remark = f"{code:.15g} is repeated and far from all other values. If it marks a gap, list it in `missing`"
        file.notes.about(file.name(at), remark, counted(int((values == code).sum()), "row"))
    return values, tuple(codes)


def _gap_codes(values: Floats) -> Iterator[tuple[float, bool]]:
    """The lowest or highest value if it could be a code, and whether it surely is one."""
    for code in sorted({float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}):
        text = f"{code:.15g}"
        nines = _NINES.fullmatch(text) is not None and abs(code) >= 9
        # Other codes are negative, round, or one digit repeated.
        if not nines and not re.fullmatch(r"-.*|0|\d+00|(\d)\1+|.*e\+\d+", text):
            continue
        count, long_nines = int((values == code).sum()), nines and abs(code) > 990
        if count < 2 and not long_nines:
            continue
        others = values[(values != code) & ~np.isnan(values)]
        # Two codes, such as -99 and -98 or -9999 and 9999, must not hide each other.
        if nines and abs(code) > 90:
            others = others[np.abs(np.abs(others) - abs(code)) > 2]
        if len(others) < 5 or (low := others.min()) == (high := others.max()):
            continue
        distance = max(low - code, code - high) / (high - low)
        only_negative = low >= 0 > code and (nines or code % 100 == 0)
        if nines:
            beyond = abs(code) > (1.3 if long_nines else 2) * max(abs(low), abs(high)) and abs(code) > 90
            sure = only_negative or (beyond and distance > (0.3 if long_nines and count > 2 else 1))
        else:
            usual = re.fullmatch(r"-[1-9]00+|-?([78])\1\1+|.*e\+[2-9]\d+", text) is not None
            sure = usual and distance > (0.1 if only_negative else 3)
        if sure or ((distance > 1 or only_negative) and count > 1 and len(np.unique(others[:10_000])) >= 5):
            yield code, bool(sure)


def note_samples_as_columns(file: DatasetFile, n_features: int) -> None:
    """Notes a table whose rows have names and whose columns, the target too, are numbered alike: S1, S2, …"""
    raw, guessed_target = file.raw, file.roles.note is not None and not file.raw.targets
    if not guessed_target or raw.names is None or file.options.transpose is not None or n_features < 3:
        return
    first = raw.text(0)
    numbered = all(re.search(r"[^\W\d].*\d|\d.*[^\W\d]", name) for name in raw.names[1:])
    if numbered and file.reader.read(first[:100]).words.all() and len(first.unique()) > 0.9 * len(first):
        file.notes.add(
            "The rows have names and the columns are numbered, as in a table of genes by samples. "
            "If each column is a sample, set `transpose=true`."
        )
