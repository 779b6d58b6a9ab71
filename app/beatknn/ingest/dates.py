"""Dates and times: recognising them, and putting them in order."""

import re
import warnings
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.raw import Cells, as_ints, as_mask, joined
from beatknn.problem import Bools, Ints

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_ANY_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?"
_DAY = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](?:\d\d|\d{4})"
    rf"|\d{{1,2}}\.?[- ]?{_ANY_MONTH}[- ,]*\d{{2,4}}|{_ANY_MONTH} \d{{1,2}}(?:st|nd|rd|th)?,? \d{{4}}"
)
_DATE = rf"(?i)^(?:(?:[a-z]{{3,9}},? )?(?:{_DAY})(?:[t ,]+{_TIME})?|{_TIME}|\d{{8}}t\d{{6}}z?)$"

# Three numbers whose order has to be found, and what follows them.
_THREE_NUMBERS = r"^(?:[A-Za-z]{3,9},? )?(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d\d)\b,?"
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = r"\3-\2-\1", r"\3-\1-\2", r"\1-\2-\3"
# pandas takes about 0.1 ms for a date whose spelling it has to work out.
_MOST_IRREGULAR = 100_000


def looks_like_date(cells: Cells) -> Bools:
    return as_mask(pc.match_substring_regex(cells, _DATE))


def rank_dates(cells: Cells, describe: Callable[[int], str]) -> Ints:
    """The rank of each cell in time, from 0. `describe` names a row's cell, to begin an error's message."""
    encoded = joined(cells).dictionary_encode()
    texts, codes = encoded.dictionary, as_ints(encoded.indices)
    open_order = as_mask(pc.match_substring_regex(texts, _THREE_NUMBERS))
    orders = [_DAY_FIRST, _MONTH_FIRST] if open_order.any() else [_DAY_FIRST]
    readings = [_moments(texts, order) for order in orders]
    # 24-01-31 may have the year first. With slashes or points, that is the last resort.
    short_year = (
        open_order.any() and not pc.any(pc.match_substring_regex(texts.filter(open_order), r"^\S*\d{4}")).as_py()
    )
    if short_year and (pc.any(pc.match_substring(texts, "-")).as_py() or all(np.isnat(r).any() for r in readings)):
        readings.append(_moments(texts, _YEAR_FIRST))

    ranks = [np.unique(moments, return_inverse=True)[1] for moments in readings if not np.isnat(moments).any()]
    if not ranks:
        unread = min((np.isnat(moments) for moments in readings), key=np.count_nonzero)
        raise InputError(
            f"{describe(int(unread[codes].argmax()))}, which is no date, or is not written as the others are. "
            "Write dates as 2024-01-31 or 2024-01-31 14:30, or give numbers."
        )
    for other in ranks[1:]:
        if (differs := (other != ranks[0]) & open_order).any():
            raise InputError(
                f"{describe(int(differs[codes].argmax()))}, which is ambiguous: nothing shows which number is the "
                "day and which the month, and the order of the rows depends on it. Write dates as 2024-01-31."
            )
    return np.asarray(ranks[0][codes], np.int64)


def _moments(texts: Cells, order: str) -> np.ndarray[tuple[int, ...], np.dtype[np.datetime64]]:
    """In UTC, and NaT for what is no date. `order` rearranges three numbers into year, month and day."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    for pattern, replacement in (
        (_THREE_NUMBERS, order),
        (r"^((?:69|[7-9]\d)-\d\d?-\d)", r"19\1"),
        (r"^(\d\d-\d\d?-\d)", r"20\1"),
        (r" (\d\d)\.(\d\d)\.(\d\d)$", r" \1:\2:\3"),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    # pandas would make up a missing year, and would swap a month above 12 with the day.
    has_year = as_mask(pc.match_substring_regex(texts, r"\d{4}")) | looks_like_date(texts)
    usable = has_year & ~as_mask(pc.match_substring_regex(texts, r"^\d{4}[-/.](?:1[3-9]|[2-9]\d)|^.{60}"))
    strings = np.array(texts.cast(pa.string()).to_pylist(), object)
    moments = np.full(len(strings), np.datetime64("NaT"), "datetime64[us]")
    for spelling in ("ISO8601", None, "mixed"):
        left = np.flatnonzero(usable & np.isnat(moments))[: _MOST_IRREGULAR if spelling == "mixed" else None]
        if not len(left):
            break
        with warnings.catch_warnings(action="ignore"):
            pattern = spelling or guess_datetime_format(strings[left[0]])
            if pattern and not re.search("%d.?%m", pattern):
                parsed = pd.to_datetime(strings[left], format=pattern, utc=True, errors="coerce")
                moments[left] = parsed.tz_localize(None).to_numpy()
    return moments
