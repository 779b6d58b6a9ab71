"""Decides what each column is: numbers, categories, or nothing to learn from."""

import numpy as np

from beatknn.ingest.cells.labels import Categories, loose_key, number_key
from beatknn.ingest.cells.measurements import DURATION, may_be_times_of_day, read_measurements, units_among
from beatknn.ingest.cells.numbers import Numbers, is_numeric
from beatknn.ingest.datasets.file import DatasetFile
from beatknn.ingest.datasets.identifiers import DATE, judge_numbers, judge_text, might_be_dates, names_groups
from beatknn.ingest.datasets.warning_signs import gives_away, note_gap_codes
from beatknn.ingest.raw import spread_sample
from beatknn.ingest.wording import listed, quoted
from beatknn.problem import Bools, Floats
from beatknn.table import Dropped, Feature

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
