"""Puts a column of times in order: dates, periods such as `2019Q1`, or plain numbers.

Many spellings can be read in more than one way. 01/02/24 has its day first or second, 2019.10 is October or a decimal
number, and 55 lies in either of two centuries. So every reading that fits all the cells is tried. If they all put the
rows in the same order, that is the answer. Otherwise the column is refused, since a wrong order would train on the
future. Date libraries cannot do this: they settle on one reading, cell by cell.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells import MONTH, NumberReader, read_measurements
from beatknn.ingest.raw import Cells, all_match, as_ints, as_mask, distinct
from beatknn.problem import Bools, Floats, Ints

_ANY_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?[a-z]{0,4} ?(?:[-+]\d\d?:?(?:\d\d)?)?(?: ?[(\[].*[)\]])?"
_DAY = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](?:\d\d|\d{4})"
    rf"|\d{{1,2}}\.?[- /]?{_ANY_MONTH}[- ,/]*\d{{2,4}}|{_ANY_MONTH} \d{{1,2}}(?:st|nd|rd|th)?,? \d{{4}}"
)
_DATE = rf"(?i)^(?:(?:[a-z]{{3,9}},? )?(?:{_DAY})(?:[t ,:]+{_TIME})?|{_TIME}|\d{{8}}t\d{{6}}z?)$"


def looks_like_date(cells: Cells) -> Bools:
    """Which cells are written as a day or a time of day. It is quick, and checks no calendar."""
    return as_mask(pc.match_substring_regex(cells, _DATE))


class _Reading(NamedTuple):
    """One way to read the cells."""

    values: Floats
    """They rise with time. NaN where a cell cannot be read in this way."""
    doubt: str = ""
    """What is unknown, if this reading gives another order than the first."""


_DAY_OR_MONTH = "which number is the day, which the month and which the year"
_CENTURY = "the century of its two-digit year"
_NUMBER_OR_DATE = "whether it is a plain decimal number or a date"
_TURN = "the century or the day, where the values seem to start again from zero"
_ZONE = "the offset of its time zone"


def rank_times(
    cells: Cells, reader: NumberReader, describe: Callable[[int], str], series: Sequence[Floats] = ()
) -> Ints:
    """The rank of each cell in time, from 0. `describe` names a row's cell, to begin an error's message.

    `series` are columns of measurements that change gradually with time. They settle an uncertain order.
    """
    texts, codes = distinct(cells)
    numbers = read_measurements(reader, texts)
    if numbers.words[codes].mean() > 0.5:
        readings = list(_moments(texts))
    elif (wrong := ~np.isfinite(numbers.values)).any():
        raise InputError(f"{describe(int(wrong[codes].argmax()))}, among numbers. Give every row a number, or a date.")
    else:
        readings = _number_readings(texts, numbers.values)

    fitting = [reading for reading in readings if not np.isnan(reading.values).any()]
    if not fitting:
        unread = min((np.isnan(reading.values) for reading in readings), key=np.count_nonzero)
        raise InputError(
            f"{describe(int(unread[codes].argmax()))}, which is no date, or is not written as the others are. "
            "Write dates as 2024-01-31 or 2024-01-31 14:30, or give numbers."
        )
    is_clock = all_match(texts, rf"(?i)^{_TIME}$")
    if not numbers.words.any():
        # Years, and days in minutes, in hhmm and in seconds.
        fitting += _turned(fitting[0].values, [*10.0 ** np.arange(2, 7), 1440, 2400, 86_400])
    elif is_clock:
        fitting += _turned(fitting[0].values % 86_400, [86_400])
    if is_clock and not series and (row := _next_day(fitting[0].values[codes])):
        raise InputError(
            f"{describe(row)}, which is ambiguous: the clock seems to start again there, and nothing shows the "
            "day. Write each time with its date, as 2024-01-31 14:30."
        )
    first, *others = (np.unique(reading.values, return_inverse=True)[1] for reading in fitting)
    if series and others:
        return min((ranks[codes] for ranks in (first, *others)), key=lambda ranks: _roughness(series, ranks))
    for reading, ranks in zip(fitting[1:], others, strict=True):
        if (differs := ranks != first).any():
            raise InputError(
                f"{describe(int(differs[codes].argmax()))}, which is ambiguous: nothing shows {reading.doubt}, and the "
                "order of the rows depends on it. Write dates as 2024-01, 2024-01-31 or 2024-01-31 14:30+01:00."
            )
    return np.asarray(first[codes], np.int64)


def _roughness(series: Sequence[Floats], ranks: Ints) -> float:
    """How much the columns' means jump from each time to the next. The logarithm makes units irrelevant."""
    total = 0.0
    for values in series:
        known = np.isfinite(values)
        rows = np.bincount(ranks[known])
        means = np.bincount(ranks[known], values[known] / (np.abs(values[known]).max(initial=0) or 1))
        total += np.log(np.square(np.diff(means[rows > 0] / rows[rows > 0])).sum() + 1e-9)
    return total


def read_dates(cells: Cells) -> Floats | None:
    """Seconds since 1970, if every cell is a day with its year in full, and there is only one way to read them."""
    texts, codes = distinct(cells)
    if not looks_like_date(texts).all() or not all_match(texts, r"\d{4}"):
        return None
    fitting = [reading.values for reading in _moments(texts) if not np.isnan(reading.values).any()]
    certain = fitting and all(np.array_equal(fitting[0], other) for other in fitting[1:])
    return fitting[0][codes] if certain else None


# Dates that pass for numbers.

_YEAR = r"(?:18|19|20)\d\d"
_FOUR_DIGIT_YEARS = (
    (rf"^({_YEAR})(\d\d)(\d\d)$", r"\1-\2-\3"),
    (rf"^({_YEAR})(\d\d)(\d\d)$", r"\1-\3-\2"),
    (rf"^({_YEAR})(\d\d?)$", r"\1-\2"),
    (rf"^(\d\d?)(\d\d)({_YEAR})(?:(\d\d\d\d(?:\d\d)?))?$", r"\1/\2/\3 \4"),
    (rf"^(\d\d?)({_YEAR})$", r"\1/\2"),
    # As a number, 1.2020 loses its last zero.
    (r"^(\d\d?)[.,]((?:18|19|20)\d\d?|19|2)$", r"\1/\g<2>000"),
)


def _number_readings(texts: Cells, values: Floats) -> list[_Reading]:
    """The numbers as they are, as dates without separators, or both where the cells do not tell."""
    plain = _Reading(values, _NUMBER_OR_DATE)
    if not all_match(texts, r"^\d{1,14}(?:[.,]\d{1,4})?$"):
        return [plain]
    if all_match(texts, rf"^{_YEAR}[.,][1-9]\d?\d?$"):
        # 2019.9 comes before 2019.10. No program writes a decimal number as both 2019.10 and 2019.9.
        periods = [_Reading(reading.values, _NUMBER_OR_DATE) for reading in _moments(texts)]
        is_period = _any_match(texts, "0$") and _any_match(texts, r"\D\d$") and not np.isnan(periods[0].values).any()
        return periods if is_period else [plain, *periods]
    if not _any_match(texts, "[.,].*[1-9]"):
        texts = pc.replace_substring_regex(texts, "[.,]0+$", "")
    for pattern, spelling in _FOUR_DIGIT_YEARS if _any_match(texts, r"\d{4}") else ():
        if all_match(texts, pattern):
            spelled = [re.sub(r"(/\d{4})0+$", r"\1", re.sub(pattern, spelling, text)) for text in texts.to_pylist()]
            if fitting := [one for one in _moments(pa.array(spelled)) if not np.isnan(one.values).any()]:
                return fitting
    # With two-digit years, a date is suggested by six digits that always make one, by a leading zero, by cells such
    # as 17.1 beside 17.10, or by steps that are far more even between the dates than between the numbers.
    if all_match(texts, r"^\d{5,6}$"):
        spelled = pc.replace_substring_regex(texts, r"(\d\d)(\d\d)$", r"-\1-\2")
    elif all_match(texts, r"^\d\d?(?:[.,]\d\d?|\d\d)$"):
        spelled = pc.replace_substring_regex(texts, r"^(\d\d?)(?:[.,](\d\d?)|(\d\d))$", r"\1-\2\3")
    else:
        return [plain]
    is_hinted = _any_match(texts, r"^(?:0\d|\d{5})") or len(np.unique(values)) < len(texts)
    dates = (reading.values for reading in _moments(spelled) if not np.isnan(reading.values).any())
    most = np.inf if is_hinted else min(7, _unevenness(values) / 3)
    return [plain, *(_Reading(days, _NUMBER_OR_DATE) for days in dates if _unevenness(days) < most)]


def _unevenness(values: Floats) -> float:
    """The longest step between the values, over the shortest."""
    steps = np.diff(np.unique(values))
    return float(steps.max() / steps.min()) if len(steps) else 1.0


def _turned(values: Floats, cycles: Sequence[float]) -> list[_Reading]:
    """The other order of values that may run up to a cycle's end and start again, as 98, 99, 00 or a night's hours."""
    ordered = np.unique(values)
    steps = np.diff(ordered)
    for cycle in cycles if len(steps) > 1 and ordered[0] >= 0 else ():
        across, (second, widest) = ordered[0] + cycle - ordered[-1], np.sort(steps)[-2:]
        if 0 < across <= 0.05 * cycle and widest > max(0.2 * cycle, 5 * second):
            return [_Reading(np.where(values > ordered[steps.argmax()], values - cycle, values), _TURN)]
    return []


def _next_day(clock: Floats) -> int:
    """In a file whose times of day mostly run one way, the first row where they jump far back. Otherwise 0."""
    steps = np.diff(clock)
    trend = np.sign(steps).sum()
    jumps = np.flatnonzero(steps * np.sign(trend) < -np.ptp(clock) / 2)
    return int(jumps[0]) + 1 if len(jumps) and abs(trend) >= 0.5 * np.count_nonzero(steps) else 0


def _any_match(texts: Cells, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


# A day, a time of day and a zone.

_OTHER_CLOCKS = (
    (r"^(\d{8}t|.*\d{4} )(\d\d)(\d\d)(\d\d)?(z?)$", r"\1\2:\3:\4\5"),
    (r"(\d[ t]\d\d?)[.h](\d\d)\.?(\d\d)?$", r"\1:\2:\3"),
    (r"(\d,? \d\d?) ?([ap]\.?m)", r"\1:00\2"),
    (r"^(\d{4})(\d\d)(\d\d)([ t])", r"\1-\2-\3\4"),
)
_CLOCK = (
    r"^(?P<before>|.*?[t ,_@:-])(?P<hour>\d\d?):(?P<minute>[0-5]\d):?(?P<second>[0-6]\d(?:[.,]\d+)?)?"
    r"[\s\pZ]*(?:(?P<half>[ap])\.?m\b\.?)?(?P<after>.*)$"
)
# The rest of the date may follow the zone, as in `Tue Mar 7 20:00:00 EST 2023`.
_ZONE_AND_REST = re.compile(
    rf" ?(?P<name>(?!{MONTH}\b)[a-z/_]*) ?(?:(?P<sign>[-+−])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?\b)?"
    r"(?: ?[(\[].*[)\]])?(?P<rest>.*)"
)
_HOURS_AHEAD = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_HOURS_AHEAD |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_HOURS_AHEAD |= {"jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_EXTREME_OFFSETS = (-12, 14)
_MOST_ZONES = 50
_MOST_DAYS = 200_000


def _moments(texts: Cells) -> Iterator[_Reading]:
    """Each reading of the texts, in seconds."""
    if all_match(texts, r"^\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?$"):
        try:
            yield _Reading(as_ints(texts.cast(pa.timestamp("us")).cast(pa.int64())) / 1e6)
            return
        except pa.ArrowInvalid:
            pass  # The general way finds the cell.
    texts = pc.utf8_lower(texts)
    for pattern, replacement in _OTHER_CLOCKS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    parts = pc.extract_regex(texts, _CLOCK)

    def part(name: str) -> Any:
        return pc.struct_field(parts, name).fill_null("")

    hour, minute, second = (
        pc.utf8_lpad(pc.replace_substring(part(name), ",", "."), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hour", "minute", "second")
    )
    has_half, is_late = as_mask(pc.not_equal(part("half"), "")), as_mask(pc.equal(part("half"), "p"))
    hour = np.where(has_half & (hour <= 12), hour % 12 + 12 * is_late, hour)
    clock = np.where(hour <= 24, 3600 * hour + 60 * minute + second, np.nan)

    endings, ending_of = distinct(part("after"))
    zones = [match for ending in endings.to_pylist() if (match := _ZONE_AND_REST.match(ending))]
    rests = pa.array([zone["rest"] for zone in zones], pa.string()).take(ending_of)
    before = pc.if_else(parts.is_valid(), pc.replace_substring_regex(part("before"), r"(\d)t$", r"\1"), texts)
    dates, date_of = distinct(pc.binary_join_element_wise(before, rests, " "))
    offsets = _offsets(zones)
    for days in _days(dates.to_pylist()):
        for hours in offsets:
            seconds = 86_400 * days.values[date_of] + clock - 3600 * hours.values[ending_of]
            yield _Reading(seconds, hours.doubt or days.doubt)


def _offsets(zones: list[re.Match[str]]) -> list[_Reading]:
    """The hours by which each zone is ahead of UTC. One that is unknown is tried at both extremes."""
    labels = [zone.string[: zone.start("rest")].strip() for zone in zones]
    if len(set(labels)) == 1:
        return [_Reading(np.zeros(len(zones)))]
    # CST is also China's, but not beside CDT.
    known = _HOURS_AHEAD | ({"cst": -6} if "cdt" in labels else {})

    def ahead(zone: re.Match[str]) -> float:
        if not zone["sign"]:
            return known.get(zone["name"], np.nan)
        hours = int(zone["hours"]) + int(zone["minutes"] or 0) / 60
        # Etc/GMT+9 counts the other way round.
        return np.nan if "/" in zone["name"] else hours if zone["sign"] == "+" else -hours

    hours, named = np.array([ahead(zone) for zone in zones]), np.array(labels)
    unknown = np.unique(named[np.isnan(hours)])
    if len(unknown) > _MOST_ZONES:
        return [_Reading(hours)]
    hours = np.nan_to_num(hours)
    extremes = (np.where(named == label, offset, hours) for label in unknown for offset in _EXTREME_OFFSETS)
    return [_Reading(hours), *(_Reading(tried, _ZONE) for tried in extremes)]


# Days and periods.

_MONTH_NUMBERS = {name: at for at, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
_FILLER = re.compile(r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|of|at|fy)(?![a-z])|(?<=\d)(?:st|nd|rd|th)\b|[年月日]")
_PERIOD = re.compile(r"(?<![a-z])(?:qtr|quarter|week|wk|kw|[qwmh])(?![a-z])")
_FIELD = re.compile(r"[0-9]+|[^\W0-9_]+")


class _Date(NamedTuple):
    numbers: tuple[int, ...]
    shape: str
    """A letter for each number: Y for a four-digit year, m for a month's name, p for a period such as Q1, else n."""


def _split_date(text: str) -> _Date:
    text = re.sub(r"\b([1-4])([qh])(?=[ '-]?\d\d)", r"\2\1 ", _FILLER.sub(" ", text[:100]))
    numbers, shape, is_period = list[int](), "", False
    for field in _FIELD.findall(text):
        if field.isascii() and field.isdigit() and len(field) <= 4:
            numbers.append(int(field))
            shape, is_period = shape + ("Y" if len(field) == 4 else "p" if is_period else "n"), False
        elif re.fullmatch(MONTH, field):
            numbers.append(_MONTH_NUMBERS[field[:3]])
            shape += "m"
        elif not (is_period := bool(_PERIOD.fullmatch(field))):
            return _Date((), "?")
    return _Date(tuple(numbers), shape)


# What each number may be, in each shape. Where there are several orders, all the cells of a column have the same.
_ORDERS = {"Ynn": ["ymd"], "Ymn": ["ymd"], "nmY": ["dmy"], "mnY": ["mdy"], "mnn": ["mdy"], "YY": ["y-"], "": [""]}
_ORDERS |= {"nnY": ["dmy", "mdy"], "nnn": ["dmy", "mdy", "ymd"], "nmn": ["dmy", "dmy", "ymd"]}
_ORDERS |= {"nn": ["ym", "my", "md", "dm"]}
_ORDERS |= {shape: ["yp"] for shape in ("Yn", "Ym", "Yp", "np", "nm")}
_ORDERS |= {shape: ["py"] for shape in ("nY", "mY", "pY", "pn", "mn")}


def _days(texts: list[str]) -> Iterator[_Reading]:
    """Each reading of the dates, in days. Periods are only put in order: no more is needed."""
    dates = [_split_date(text) for text in texts[:_MOST_DAYS]] + [_Date((), "?")] * (len(texts) - _MOST_DAYS)
    shapes = np.array([date.shape for date in dates])
    numbers = np.array([(*date.numbers, 0, 0, 0)[:3] for date in dates], np.float64)
    # A year and a month are not put among days.
    lengths, usable = np.char.str_len(shapes), np.isin(shapes, list(_ORDERS))
    usable &= lengths == np.bincount(lengths[usable], minlength=1).argmax()
    for shape, at in (("mn", 1), ("nm", 0)):
        if (own := shapes == shape).any() and not _are_years(numbers[own, at]):
            usable &= ~own
    orders = {shape: _ORDERS[shape] for shape in set(shapes[usable].tolist())}
    # A spreadsheet turns 01/02/2024 into a date in its own way, and leaves 13/02/2024 as text.
    swapped = [{"Ynn": ["ydm"]}] if {"Ynn", "nnY"} <= orders.keys() else []
    for changes in ({}, *swapped):
        for choice in _choices(texts, shapes, numbers, max(map(len, orders.values()), default=1)):
            fields = {letter: np.full(len(dates), np.nan) for letter in "ymdp-"}
            for shape, possible in (orders | changes).items():
                for at, letter in enumerate(possible[min(choice, len(possible) - 1)]):
                    fields[letter][shapes == shape] = numbers[shapes == shape, at]
            for number, years in enumerate(_in_centuries(fields["y"])):
                days = _day_numbers(years, fields["m"], fields["d"], fields["p"])
                yield _Reading(np.where(usable, days, np.nan), _CENTURY if number else _DAY_OR_MONTH)
                if np.isnan(years).all():
                    yield _Reading(np.where(usable, days - 366 * (fields["m"] == 12), np.nan), "its year")


def _choices(texts: Sequence[str], shapes: np.ndarray[Any, Any], numbers: Floats, n_orders: int) -> list[int]:
    """Which of `_ORDERS` to try. With three short numbers, the year is the last unless the cells suggest otherwise."""
    short = np.isin(shapes, ["nnn", "nmn"])
    if not short.any():
        return list(range(n_orders))
    first, last = numbers[short, 0], numbers[short, 2]
    if _are_days(first) != _are_days(last):
        return [0, 1] if _are_days(first) else [2] if first.max() > 12 else [1, 2]
    dashed = "nnn" in shapes and any("-" in text for text in texts)
    return [0, 1, 2] if dashed or first.max() > 31 or not first.min() or _may_be_days(last) else [0, 1]


def _may_be_days(numbers: Floats) -> bool:
    return bool(numbers.min() >= 1 and numbers.max() <= 31 and np.ptp(numbers) >= 20)


def _are_days(numbers: Floats) -> bool:
    return _may_be_days(numbers) and bool(numbers.max() >= 30)


def _are_years(numbers: Floats) -> bool:
    """Whether the 19 in `Jan 19` is a year, and not a day: a series leaves no year out."""
    years = np.unique(_in_centuries(numbers)[0])
    return not _may_be_days(numbers) and bool(numbers.max() >= 10 and np.ptp(years) < len(years))


def _in_centuries(years: Floats) -> list[Floats]:
    """The years in full. Two-digit ones start after their widest gap, or after any other that is over half as wide."""
    short = years < 100
    if not short.any():
        return [years]
    if (years >= 100).any():
        middle = np.median(years[years >= 100])
        return [np.where(short, years + 100 * np.rint((middle - years) / 100), years)]
    present = np.unique(years[short])
    gaps = np.diff(present, prepend=present[-1] - 100)
    starts = [present[at] for at in np.argsort(-gaps, kind="stable")[:2] if 2 * gaps[at] > gaps.max()]
    return [years + np.where((years >= start) & (start > 0), 1900, 2000) for start in starts]


def _day_numbers(years: Floats, months: Floats, days: Floats, periods: Floats) -> Floats:
    """NaN for a day that the calendar lacks. A field that a date does not have is NaN."""
    years, months, days = np.nan_to_num(years, nan=2000), np.nan_to_num(months, nan=1), np.nan_to_num(days, nan=1)
    month = (12 * (years - 1970) + months - 1).astype(np.int64).astype("datetime64[M]")
    first, following = (start.astype("datetime64[D]").astype(np.float64) for start in (month, month + 1))
    is_real = (months >= 1) & (months <= 12) & (days >= 1) & (days <= following - first)
    # 2019/20 is a season. Otherwise a period is a month, a week, or a day of the year.
    most = 366 if (periods > 99).any() else 53
    is_real &= ~((periods < 1) | (periods > most)) | (periods == (years + 1) % 100)
    return np.asarray(np.where(is_real, first + days - 1 + np.nan_to_num(periods) / 400, np.nan))
