"""Decides what each column is: numbers, categories, or nothing to learn from."""

import re

import numpy as np
import pyarrow.compute as pc

from beatknn.ingest.datasets.file import DatasetFile
from beatknn.ingest.labels import Categories, loose_key, number_key
from beatknn.ingest.numbers import DURATION, Numbers, is_numeric, may_be_times_of_day, read_measurements, units_among
from beatknn.ingest.raw import Cells, counted, listed, quoted, spread_sample
from beatknn.ingest.times import looks_like_date
from beatknn.problem import Bools, Floats
from beatknn.table import Dropped, Feature

# Columns that name or date a row instead of describing it.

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


# Signs that a dataset, though read as it is written, will give a misleading score. Each becomes a note.

_BLOCK_CELLS = 2**18
_NINES = re.compile(r"-?9+(\.9+)?|-?9+[78]")


def note_gap_codes(file: DatasetFile, at: int, values: Floats) -> None:
    """Notes a repeated value such as -200 or 9999 that lies far from all the others."""
    for code in {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}:
        text = f"{code:.15g}"
        nines = _NINES.fullmatch(text) is not None and abs(code) >= 9
        # Other codes are negative, round, or one digit repeated.
        plausible = nines or re.fullmatch(r"-.*|0|\d+00|(\d)\1+|.*e\+\d+", text)
        if not plausible or (count := int((values == code).sum())) < 2:
            continue
        others = values[(values != code) & ~np.isnan(values)]
        # Two codes, such as -99 and -98 or -9999 and 9999, must not hide each other.
        if nines and abs(code) > 90:
            others = others[np.abs(np.abs(others) - abs(code)) > 2]
        if len(others) < 5:
            continue
        low, high = others.min(), others.max()
        far = max(low - code, code - high) > high - low
        only_negative = low >= 0 > code and (nines or code % 100 == 0)
        if (far or only_negative) and len(np.unique(others[:10_000])) >= 5:
            remark = f"{text} is repeated and far from all other values. If it marks a gap, list it in `missing`"
            file.notes.about(file.name(at), remark, counted(count, "row"))


def note_duplicates(file: DatasetFile, X: Floats, y: Floats) -> None:
    if duplicates := _count_duplicates(X, y):
        file.notes.add(
            f"{counted(duplicates, 'row')} {'is a duplicate' if duplicates == 1 else 'are duplicates'}: "
            "copies in different folds make any method look better."
        )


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


def _count_duplicates(X: Floats, y: Floats) -> int:
    """Rows equal to an earlier one, by a 64-bit hash: sorting whole rows would take a copy of the table."""
    multipliers = np.random.default_rng(0).integers(2**63, size=X.shape[1] + 1, dtype=np.uint64) * 2 + 1
    step = max(1, _BLOCK_CELLS // X.shape[1])
    hashes = []
    for start in range(0, len(X), step):
        # Adding 0 turns -0 into 0.
        bits = (np.column_stack([X[start : start + step], y[start : start + step]]) + 0.0).view(np.uint64)
        for _ in range(2):
            bits ^= bits >> np.uint64(32)
            bits *= multipliers
        hashes.append(bits.sum(axis=1))
    return int((np.diff(np.sort(np.concatenate(hashes))) == 0).sum())


# Decides what each column is: numbers, categories, or nothing to learn from.

_SUSPECT = "Kept, but looks like an identifier (`ignore` leaves it out)"
_GROUPS = (
    "Looks like an identifier that repeats. Rows of one patient or source in different folds make any method "
    "look better, and `group_column` keeps them together"
)
_TIME_ORDER = (
    "Holds dates, but the folds ignore time, which flatters a method that is to predict the future. "
    "`time_column` tests each row on earlier ones only"
)


def read_feature(file: DatasetFile, at: int, used: Bools) -> tuple[Feature, Floats] | Dropped:
    """The feature and its values in the `used` rows, or why it is left out. Its type is judged on all rows."""
    raw, roles = file.raw, file.roles
    forced = at in roles.keep or at in roles.nominal
    if at in raw.left_out and (not forced or file.missing(at).all()):
        return _left_out(file, at, raw.left_out[at])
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
    missing = np.isnan(values)
    if not forced:
        if missing[used].all():
            return _left_out(file, at, "empty")
        # A test file may number its rows from the start again.
        judged = values[: file.raw.first_test_row]
        reason, suspect = judge_numbers(judged, file.names[at], first=at == 0)
        if reason:
            return _left_out(file, at, reason)
        if might_be_dates(values, name):
            file.notes.about(name, "Kept, but may be dates saved as numbers (`ignore` leaves it out)")
            _suggest_time_order(file, at)
        if suspect:
            file.notes.about(name, _SUSPECT)
        if suspect or names_groups(name):
            _suggest_groups(file, at)
    note_gap_codes(file, at, values)
    file.note_new_name(at)
    return Feature(name, "numeric", int(missing[used].sum()), unit=numbers.unit), values[used]


def _nominal_feature(
    file: DatasetFile, at: int, used: Bools, numbers: Numbers | None, forced: bool
) -> tuple[Feature, Floats] | Dropped:
    name, cells, missing = file.name(at), file.raw.text(at), file.missing(at)
    if not forced:
        if missing[used].all():
            return _left_out(file, at, "empty")
        filled = cells.filter(~missing)
        units = [] if file.is_declared_nominal(at) else _several_units(spread_sample(filled, 200).to_pylist())
        reason, suspect = judge_text(filled, file.names[at], at in file.raw.declared)
        if reason and units:
            return _left_out(file, at, f"numbers in several units: {listed(map(quoted, units))}")
        if reason and reason != DATE and numbers and (~np.isnan(numbers.values)).sum() > 0.75 * len(filled):
            return _left_out(file, at, f"{reason}, mostly numbers, but also {file.first_word(at, numbers)}")
        if suspect or names_groups(name):
            _suggest_groups(file, at)
        if reason:
            return _left_out(file, at, reason)
        if units:
            file.notes.about(name, "Read as nominal, since its numbers have several units", listed(map(quoted, units)))
        elif suspect:
            file.notes.about(name, _SUSPECT)
    if numbers and not np.isnan(numbers.values).all():
        remark = "Read as nominal, since words stand among the numbers (`missing` can name those that mark a gap)"
        file.notes.about(name, remark, file.first_word(at, numbers))
    categories = Categories.of(cells.filter(used), missing[used])
    if not file.is_declared_nominal(at):
        categories = categories.merged(number_key)
        if variants := categories.variants(loose_key):
            remark = "Values that differ only in case or spaces were kept apart"
            file.notes.about(name, remark, listed(map(quoted, variants[0]), 2))
    file.note_markers_kept(at, categories.levels)
    file.note_new_name(at)
    return Feature(name, "nominal", int(missing[used].sum()), categories.levels), categories.codes.astype(np.float64)


def note_if_it_gives_away(file: DatasetFile, at: int, values: Floats, y: Floats, classification: bool) -> None:
    if gives_away(values, y, classification):
        file.notes.about(file.name(at), "Kept, but gives the target away (`ignore` leaves it out)")
        # Many values that each have one class are what a patient's id looks like.
        if classification and len(np.unique(values)) >= 5 * len(np.unique(y)):
            _suggest_groups(file, at)


def _several_units(texts: list[str]) -> list[str]:
    """The units, if nearly all of many different texts are numbers that have one of a few."""
    units = units_among(texts)
    measured = units.total() >= 0.9 * len(texts) and len(set(texts)) > 10
    return list(units) if measured and 1 < len(units) <= 5 else []


def _left_out(file: DatasetFile, at: int, reason: str) -> Dropped:
    file.notes.about(file.names[at] or file.name(at), "Left out (`keep` overrides this)", reason)
    if reason == DATE:
        _suggest_time_order(file, at)
    return Dropped(file.names[at], reason)


def _suggest_time_order(file: DatasetFile, at: int) -> None:
    if file.roles.time is None and file.roles.fold is None and file.raw.first_test_row is None:
        file.notes.about(file.name(at), _TIME_ORDER)


def _suggest_groups(file: DatasetFile, at: int) -> None:
    filled = file.raw.text(at).filter(~file.missing(at))
    if file.roles.group is None and 2 < len(filled.unique()) < len(filled):
        file.notes.about(file.name(at), _GROUPS)
