"""The state that the steps of reading a dataset share."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells.numbers import MISSING_MARKERS, NumberReader, Numbers
from beatknn.ingest.datasets.roles import Roles, placeholder
from beatknn.ingest.options import ReadOptions
from beatknn.ingest.raw import RawTable, as_mask
from beatknn.ingest.wording import listed, quoted
from beatknn.problem import Bools, Floats
from beatknn.table import ROW_ID, unused_name

_MAX_RATIO = 1e200


class Notes:
    """What the reader guessed or noticed. Columns with the same remark share a note, so notes stay few."""

    def __init__(self) -> None:
        self._notes: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def add(self, *notes: str | None) -> None:
        for note in filter(None, notes):
            self._notes[note] = {}

    def about(self, name: str, remark: str, detail: str = "") -> None:
        self._notes[remark][quoted(name) + (f" ({detail})" if detail else "")] = None

    def all(self) -> tuple[str, ...]:
        return tuple(f"{note}: {listed(names, 8)}." if names else note for note, names in self._notes.items())


@dataclass(frozen=True)
class DatasetFile:
    """A dataset's file while it is being read. `at` is always a column's position."""

    raw: RawTable
    names: list[str]
    options: ReadOptions
    roles: Roles
    reader: NumberReader
    notes: Notes

    def name(self, at: int) -> str:
        """The column's name as a feature or the target, which is neither empty nor `row_id`."""
        name = self.names[at]
        return unused_name(name or placeholder(at), self.names) if name in ("", ROW_ID) else name

    def is_declared_nominal(self, at: int) -> bool:
        return self.raw.declared.get(at) == "nominal"

    def missing(self, at: int) -> Bools:
        """The gaps of a column that is read as text."""
        cells = self.raw.text(at)
        # A value that the format declares is real, even if it is spelled NA.
        if self.is_declared_nominal(at) and not self.options.missing:
            return as_mask(pc.equal(cells, ""))
        return as_mask(pc.is_in(cells, self.reader.markers))

    def values(self, at: int, numbers: Numbers, cure: str) -> Floats:
        """The values of a column that has to be numeric. Refuses a cell that is none, and notes any guess."""
        if numbers.words[0] and not numbers.words[3:].any() and self.raw.localised:
            cure = f"If that {self.raw.line_word} is part of the header, set `header_rows`. Otherwise: {cure}"
        values = self.reader.checked(numbers, self.raw.columns[at], self.name(at), cure)
        self._refuse_giants(at, values, cure)
        if numbers.remark:
            self.notes.about(self.name(at), f"Read with {numbers.remark}")
        return values

    def _refuse_giants(self, at: int, values: Floats, cure: str) -> None:
        """A few values that dwarf all others overflow when they are scaled by a training fold that has none."""
        sizes = np.abs(values)
        dwarfed = (sizes < np.fmax.reduce(sizes) / _MAX_RATIO) & (sizes > 0)
        if dwarfed.any() and dwarfed.sum() > (sizes > 0).sum() / 2:
            row = int(np.nanargmax(sizes))
            raise InputError(
                f"Column {quoted(self.name(at))} has {quoted(self.raw.text(at)[row].as_py())} on "
                f"{self.raw.place(row)}, over {_MAX_RATIO:g} times most of its values: too large to compute with. "
                f"{cure}"
            )

    def note_new_name(self, at: int) -> None:
        if self.names[at] == ROW_ID:
            self.notes.add(f"The column {ROW_ID} is called {self.name(at)} here, since data.csv has its own {ROW_ID}.")

    def note_markers_kept(self, at: int, levels: tuple[str, ...]) -> None:
        """Someone who sets `missing=-200` may not expect that NA then stops being a gap."""
        if self.options.missing and not self.is_declared_nominal(at):
            for marker in sorted(set(MISSING_MARKERS).intersection(levels))[:1]:
                remark = "A usual marker of a gap was read as a value, since `missing` does not list it"
                self.notes.about(self.name(at), remark, quoted(marker))

    def first_word(self, at: int, numbers: Numbers) -> str:
        row = int(numbers.words.argmax())
        return f"{quoted(self.raw.columns[at][row].as_py())} on {self.raw.place(row)}"
