"""Columns that name or date a row instead of describing it."""

import re

import numpy as np
import pyarrow.compute as pc

from beatknn.ingest.cells.dates import looks_like_date
from beatknn.ingest.raw import Cells, spread_sample
from beatknn.problem import Floats

DATE = "date"

_ID_NAME = re.compile(
    r"(?i:(?:.*[ _.-])?(?:id|uuid|guid)|id[ _.-].*|index|idx|unnamed: \d+|row[ _.]?(?:id|names?|num(?:ber)?)"
    r"|\.\.\.1|__index_level_\d+__)|.*[a-z](?:Id|ID)|"
)
_COUNTER_NAME = re.compile(r"(?:.*[ _.])?(?:no|nr|num|number|#)\.?|row|obs|case|instant|serial", re.IGNORECASE)
_DATE_NAME = re.compile(r"(?:.*[ _.-])?(?:date|day|datum|datetime|timestamp)(?:[ _.-].*)?", re.IGNORECASE)
_GROUP_NAME = re.compile(
    r"(?:patient|subject|subj|participant|speaker|user|customer|person)(?:[ _.]?(?:id|no|nr|num|number|code|name|#))?"
    r"|[psu]id",
    re.IGNORECASE,
)


def _is_whole(values: Floats) -> bool:
    return all(np.array_equal(part, np.rint(part)) for part in (values[:100], values))


def judge_numbers(values: Floats, name: str, first: bool) -> tuple[str | None, bool]:
    """Why the column is left out, if it is; and whether it might be an identifier all the same."""
    named = _ID_NAME.fullmatch(name) is not None
    counter = named or _COUNTER_NAME.fullmatch(name) is not None
    rows = len(values)
    filled = values[~np.isnan(values)] if named else values
    if not len(filled) or not _is_whole(filled):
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


def names_groups(name: str) -> bool:
    """Whether the name is that of an id, or of a person whom several rows may describe."""
    return bool(name) and any(pattern.fullmatch(name) for pattern in (_ID_NAME, _GROUP_NAME))


def might_be_dates(values: Floats, name: str) -> bool:
    """Whether the name suggests dates and the values are too large to count days, as 45370 and 20240131 are."""
    return _DATE_NAME.fullmatch(name) is not None and bool(np.nanmin(values) > 10_000)


def judge_text(filled: Cells, name: str, declared: bool) -> tuple[str | None, bool]:
    """As `judge_numbers`, for the cells of a text column that are not missing."""
    rows = len(filled)
    sample = spread_sample(filled, 500)
    if not declared and looks_like_date(sample).mean() >= 0.9:
        return DATE, False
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
