"""Columns that name a row instead of describing it, and columns that give the target away."""

import re

import numpy as np
import pyarrow.compute as pc

from beatknn.ingest.raw import Cells, as_mask
from beatknn.problem import Floats

_ID_NAME = re.compile(
    r"(?i:(?:.*[ _.-])?(?:id|uuid|guid)|id[ _.-].*|index|idx|unnamed: \d+|row[ _.]?(?:id|names?|num(?:ber)?)"
    r"|\.\.\.1|__index_level_\d+__)|.*[a-z](?:Id|ID)|"
)
_COUNTER_NAME = re.compile(r"(?:.*[ _.])?(?:no|nr|num|number|#)\.?|row|obs|case|instant|serial", re.IGNORECASE)
_DATE_NAME = re.compile(r"(?:.*[ _.-])?(?:date|day|datum|datetime|timestamp)(?:[ _.-].*)?", re.IGNORECASE)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?"
_DAY = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](?:\d\d|\d{4})"
    rf"|\d{{1,2}}\.?[- ]?{_MONTH}[- ,]*\d{{2,4}}|{_MONTH} \d{{1,2}}(?:st|nd|rd|th)?,? \d{{4}}"
)
_DATE = rf"(?i)^(?:(?:[a-z]{{3,9}},? )?(?:{_DAY})(?:[t ,]+{_TIME})?|{_TIME}|\d{{8}}t\d{{6}}z?)$"


def _is_whole(values: Floats) -> bool:
    return all(np.array_equal(part, np.rint(part)) for part in (values[:100], values))


def judge_numbers(values: Floats, name: str, first: bool) -> tuple[str | None, bool]:
    """Why the column is left out, if it is; and whether it might be an identifier all the same."""
    named = _ID_NAME.fullmatch(name) is not None
    counter = named or _COUNTER_NAME.fullmatch(name) is not None
    rows = len(values)
    if not _is_whole(values[~np.isnan(values)] if named else values):
        return None, False
    low, high = np.nanmin(values), np.nanmax(values)
    if not named and (low < 0 or high - low < 0.8 * rows - 1):
        return None, False
    distinct = len(np.unique(values))
    if distinct == rows and high - low == rows - 1:
        from_start = low in (0, 1) and rows >= 8 and (first or bool(np.all(np.diff(values) == 1)))
        return ("row number", False) if counter or from_start else (None, rows >= 20)
    if named and (distinct == rows or not name):
        return "identifier" if name else "row number", False
    return None, named or ((counter or (first and float(low) >= 1000)) and distinct >= 0.8 * rows)


def might_be_dates(values: Floats, name: str) -> bool:
    """Named as a date is, and beyond any count of days: a spreadsheet's serial, 20240131, or a timestamp."""
    return _DATE_NAME.fullmatch(name) is not None and bool(np.nanmin(values) > 10_000)


def judge_text(filled: Cells, name: str, declared: bool) -> tuple[str | None, bool]:
    """The same for the cells of a text column that are not missing."""
    rows = len(filled)
    sample = filled.take(np.arange(0, rows, max(1, rows // 500)))
    if not declared and as_mask(pc.match_substring_regex(sample, _DATE)).mean() >= 0.9:
        return "date", False
    distinct = pc.count_distinct(filled).as_py()
    named = _ID_NAME.fullmatch(name) is not None
    words = pc.mean(pc.count_substring(sample, " ")).as_py() + 1
    if (
        (named and distinct == rows)
        or (distinct >= 0.9 * rows and rows >= 10)
        or (not declared and distinct > 0.6 * rows and distinct > 20)
        or (not declared and words > 8 and distinct > 100)
    ):
        kind = "free text" if words > 5 else "names or identifiers"
        return f"{kind}: {distinct:,} different values in {rows:,} rows", False
    return None, named or (distinct > 0.3 * rows and distinct > 20)


def gives_away(values: Floats, y: Floats, classification: bool) -> bool:
    """Whether each value belongs to one class only, or the column is the target rescaled."""
    if len(y) < 12:
        return False
    # A sample settles it for almost every column.
    for step in (max(1, len(y) // 200), 1):
        x, target = values[::step], y[::step]
        if classification:
            order = np.argsort(x)
            same = x[order][1:] == x[order][:-1]
            if (same & (np.diff(target[order]) != 0)).any() or same.mean() < 0.75:
                return False
        else:
            with np.errstate(all="ignore"):
                if not abs(np.corrcoef(x, target)[0, 1]) > 0.99999:
                    return False
    return not np.isnan(values).any()
