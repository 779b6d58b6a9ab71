"""Decides what each column is: numbers, categories, or nothing to learn from."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from beatknn.ingest.identifiers import judge_numbers, judge_text, might_be_dates
from beatknn.ingest.labels import Categories, loose_key, number_key
from beatknn.ingest.numbers import NumberReader, Numbers
from beatknn.ingest.options import ReadOptions
from beatknn.ingest.raw import Cells, RawTable, as_mask
from beatknn.ingest.roles import Roles, placeholder
from beatknn.ingest.wording import listed, quoted
from beatknn.problem import Bools, Floats
from beatknn.table import Dropped, Feature

_FEW_NUMBERS = 10


class Notes:
    """What the reader guessed or noticed. Columns with the same remark share a note, so notes stay few."""

    def __init__(self) -> None:
        self._notes: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, *notes: str | None) -> None:
        for note in filter(None, notes):
            self._notes[note] = []

    def about(self, name: str, remark: str, detail: str = "") -> None:
        self._notes[remark].append(quoted(name) + (f" ({detail})" if detail else ""))

    def all(self) -> tuple[str, ...]:
        return tuple(f"{note}: {listed(names, 8)}." if names else note for note, names in self._notes.items())


@dataclass(frozen=True)
class Reading:
    """One dataset while it is being read."""

    raw: RawTable
    names: list[str]
    options: ReadOptions
    roles: Roles
    reader: NumberReader
    notes: Notes

    def name(self, at: int) -> str:
        return self.names[at] or placeholder(at)

    def missing(self, at: int) -> Bools:
        cells = self.raw.columns[at]
        # A value that ARFF declares is real, even if it is spelled NA.
        if self.raw.declared.get(at) == "nominal" and not self.options.missing:
            return as_mask(pc.equal(cells, ""))
        return as_mask(pc.is_in(cells, self.reader.markers))

    def values(self, at: int, numbers: Numbers, cure: str) -> Floats:
        values = self.reader.checked(numbers, self.raw.columns[at], self.name(at), cure)
        if numbers.remark:
            self.notes.about(self.name(at), f"Read with {numbers.remark}")
        return values

    def first_word(self, at: int, numbers: Numbers) -> str:
        row = int(numbers.words.argmax())
        return f"{quoted(self.raw.columns[at][row].as_py())} on {self.raw.place(row)}"


def is_numeric(numbers: Numbers, cells: Cells) -> bool:
    """True also if the words in it are strays, as against values such as `5more` or a ticket's letters."""
    words = int(numbers.words.sum())
    if not words:
        return True
    values = numbers.values[~np.isnan(numbers.values)]
    if len(values) > words and words <= max(1, 0.01 * len(values)):
        return True
    distinct = len(np.unique(values))
    if distinct <= _FEW_NUMBERS and (distinct <= 2 or np.array_equal(values, np.rint(values))):
        return False
    return words <= 0.1 * len(values) or pc.count_distinct(cells.filter(numbers.words)).as_py() <= distinct / 20 + 2


def read_feature(reading: Reading, at: int, used: Bools) -> tuple[Feature, Floats] | Dropped:
    """The column in the rows that are `used`. What it is, is judged on all rows."""
    raw, roles, name = reading.raw, reading.roles, reading.name(at)
    cells, declared = raw.columns[at], raw.declared.get(at)
    forced = at in roles.keep or at in roles.nominal
    if at in raw.left_out and not forced:
        return Dropped(reading.names[at], raw.left_out[at])
    numbers = None if at in roles.nominal or declared == "nominal" else reading.reader.read(cells)
    if numbers and (declared == "numeric" or is_numeric(numbers, cells)):
        cure = "Mend the cell, add it to `missing`, or list the column in `nominal` or `ignore`."
        values = reading.values(at, numbers, cure)
        missing = np.isnan(values)
        if not forced and (dropped := _judge(reading, at, missing[used], values)):
            return dropped
        return Feature(name, "numeric", int(missing[used].sum())), values[used]

    missing = reading.missing(at)
    if not forced and (dropped := _judge(reading, at, missing[used], None)):
        return dropped
    if numbers and not np.isnan(numbers.values).all():
        remark = "Read as nominal, since words stand among the numbers (`missing` can name those that mark a gap)"
        reading.notes.about(name, remark, reading.first_word(at, numbers))
    categories = Categories.of(cells.filter(used), missing[used]).merged(number_key)
    if variants := categories.variants(loose_key):
        remark = "Values that differ only in case or spaces were kept apart"
        reading.notes.about(name, remark, listed(map(quoted, variants[0]), 2))
    feature = Feature(name, "nominal", int(missing[used].sum()), categories.levels)
    return feature, categories.codes.astype(np.float64)


def _judge(reading: Reading, at: int, missing: Bools, values: Floats | None) -> Dropped | None:
    raw, name = reading.raw, reading.names[at]
    if missing.all():
        return Dropped(name, "empty")
    if values is not None:
        reason, suspect = judge_numbers(values, name, first=at == 0)
        if not reason and might_be_dates(values, name):
            reading.notes.about(reading.name(at), "Kept, but may be dates saved as numbers (`ignore` leaves it out)")
    else:
        reason, suspect = judge_text(raw.columns[at].filter(~reading.missing(at)), name, at in raw.declared)
    if suspect:
        reading.notes.about(reading.name(at), "Kept, but looks like an identifier (`ignore` leaves it out)")
    return Dropped(name, reason) if reason else None
