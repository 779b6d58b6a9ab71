"""A dataset's file while it is being read: its columns' names and roles, and the notes on it."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells import MISSING_MARKERS, NumberReader, Numbers
from beatknn.ingest.raw import MAX_NAME, NO_WEIGHTS, WEIGHTS, RawTable, ReadOptions, as_mask, quoted, tidy
from beatknn.problem import Bools, Floats
from beatknn.table import ROW_ID, unused_name
from beatknn.words import listed

# Names the columns, and finds those that the options point to.


def placeholder(position: int) -> str:
    return f"column_{position + 1}"


def tidy_name(name: str) -> str:
    return tidy(" ".join(name.split()), MAX_NAME)


def column_names(raw: RawTable) -> list[str]:
    """A distinct name for each column. Only the first, where R and pandas put the row names, can stay empty."""
    given = [tidy_name(name) for name in raw.names or [""] * len(raw.columns)]
    taken, copies = set(given), dict[str, int]()
    names = []
    for at, name in enumerate(given):
        unnamed = not name and (at > 0 or raw.names is None)
        stem = name = placeholder(at) if unnamed else name
        if stem in copies or (unnamed and stem in taken):
            while name in taken:
                copies[stem] = copies.get(stem, 1) + 1
                name = f"{stem}_{copies[stem]}"
        copies.setdefault(stem, 1)
        taken.add(name)
        names.append(name)
    return names


@dataclass(frozen=True)
class Roles:
    """The positions of the columns that the options name."""

    target: int
    fold: int | None
    group: tuple[int, ...]
    """The columns that together name the groups."""
    time: tuple[int, ...]
    """The column of times, or the parts of a date from the year down."""
    ignore: frozenset[int]
    keep: frozenset[int]
    nominal: frozenset[int]
    note: str | None
    """How the target was chosen, if the user did not name it."""


def assign_roles(raw: RawTable, names: list[str], options: ReadOptions) -> Roles:
    finder = _ColumnFinder(names, raw.names is not None, raw.vectors)
    target, fold = (finder.one(option, getattr(options, option)) for option in ("target", "fold_column"))
    time = finder.in_order("time_column", options.time_column)
    ignore, keep, nominal, group = (
        finder.several(option, getattr(options, option)) for option in ("ignore", "keep", "nominal", "group_column")
    )
    note = None
    if target is None:
        target, note = _default_target(raw, names, {fold, *time, *group, *ignore})
    for first, second, clash in (
        ("target", "ignore", {target} & ignore),
        ("keep", "ignore", keep & ignore),
        ("target", "fold_column", {target} & {fold}),
        ("target", "group_column", {target} & group),
        ("target", "time_column", {target} & {*time}),
    ):
        if clash:
            raise InputError(
                f"Column {quoted(names[min(clash)])} is given both as `{first}` and as `{second}`. Choose one."
            )
    for at in {at for at, why in raw.left_out.items() if why == WEIGHTS} - ignore - keep - {target}:
        if pc.count_distinct(raw.columns[at]).as_py() > 1:
            raise InputError(f"Column {quoted(names[at])} holds row weights. {NO_WEIGHTS} Or name it in `ignore`.")
    return Roles(target, fold, tuple(sorted(group)), time, ignore, keep, nominal, note)


def named_columns(names: Sequence[str], typed: str | None) -> list[tuple[str, int | None]]:
    """Each comma-separated part of an option such as `ignore`, with the position of its column, or None."""
    finder = _ColumnFinder(names, True, {})
    return [(part, finder.find(part)) for part in finder.parts(typed)]


def _default_target(raw: RawTable, names: list[str], taken: set[int | None]) -> tuple[int, str]:
    declared = [at for at in raw.targets if at not in taken]
    if len(declared) > 1:
        outputs = listed(quoted(names[at]) for at in declared)
        raise InputError(f"The file declares several outputs: {outputs}. Choose one with `target`.")
    if declared:
        name = names[declared[0]] or placeholder(0)
        return declared[0], f"The target is {quoted(name)}, {raw.target_reason}; `target` picks another."
    unfit = taken.union(raw.left_out, *raw.vectors.values())
    free = [at for at in range(len(names)) if at not in unfit]
    if not free:
        raise InputError("No column is left to be the target. Add one, or name one in `target`.")
    last = free[-1]
    note = f"The target is the last column, {quoted(names[last])}; `target` picks another."
    named = [at for at in free if _may_be_target(raw, names, at)]
    if _TARGET_WORD.search(names[last]):
        return last, note
    # In Q1, Q2, … Q6, the last is one more question.
    in_series = len({re.sub(r"\d+", "0", names[other]) for other in free[-2:]}) == 1
    if len(named) == 1 and (in_series or _ONLY_A_TARGET.fullmatch(names[named[0]])):
        return named[0], f"The target is {quoted(names[named[0]])}, going by its name; `target` picks another."
    leading = free[: 1 + _is_mostly_distinct(raw, free[0])]
    if any(at in leading or _ONLY_A_TARGET.fullmatch(names[at]) for at in named):
        doubt = f"{listed(quoted(names[at]) for at in named)} is named like one"
    elif _NEVER_A_TARGET.fullmatch(names[last]):
        doubt = "it is not named like one"
    elif as_mask(pc.equal(raw.text(last), "")).mean() > 0.5:
        doubt = "it is mostly empty"
    else:
        return last, note + "".join(
            f" Going by its name, {quoted(names[at])} may be the one you mean." for at in named[:1]
        )
    raise InputError(
        f"The target is usually the last column, {quoted(names[last])}, but {doubt}. Choose with `target`.",
        field="target",
    )


_NEVER_A_TARGET = re.compile(r"remarks?|comment|k?fold|split|sample[ _.]?weights?", re.IGNORECASE)
_TARGET_WORD = re.compile(
    r"class|clase|klasse|label|target|outcome|response|diagnosis|(?:^|[ _.])(?:y|category|species)$", re.IGNORECASE
)
_ONLY_A_TARGET = re.compile(
    r"(?:target|outcome|label)s?(?:[ _.]?(?:class|label|var|variable|value))?|class[ _.]?label", re.IGNORECASE
)
# These also name features: a passenger's class, or the species of a fish whose weight is wanted.
_OFTEN_A_TARGET = re.compile(
    r"(?:class(?:es?)?|clase|klasse|class[ _.]?(?:name|id)|response|diagnosis|species|y_true):?|is_target|target \(.*",
    re.IGNORECASE,
)


def _may_be_target(raw: RawTable, names: list[str], at: int) -> bool:
    if names[at] in ("y", "Y"):
        return not {"x", "X"} & set(names)
    if not (_ONLY_A_TARGET.fullmatch(names[at]) or _OFTEN_A_TARGET.fullmatch(names[at])):
        return False
    # A `label` may also be each row's own name.
    return not _is_mostly_distinct(raw, at) or not NumberReader(raw, None).read(raw.columns[at][:100]).words.any()


def _is_mostly_distinct(raw: RawTable, at: int) -> bool:
    return bool(pc.count_distinct(raw.columns[at]).as_py() > 0.7 * raw.n_rows)


class _ColumnFinder:
    """Finds the columns that a user typed, by name or by position from 1."""

    def __init__(self, names: Sequence[str], headed: bool, vectors: Mapping[str, range]) -> None:
        self._names, self._headed, self._vectors = names, headed, vectors
        self._exact = {placeholder(0): 0} if names and not names[0] else {}
        self._exact |= {name: at for at, name in enumerate(names)}
        self._caseless: dict[str, int | None] = {}
        for at, name in enumerate(names):
            self._caseless[name.casefold()] = None if name.casefold() in self._caseless else at

    def find(self, typed: str) -> int | None:
        """A name wins over a position."""
        name = tidy_name(typed)
        if name in self._exact:
            return self._exact[name]
        if re.fullmatch(r"[0-9]{1,9}", name) and 1 <= int(name) <= len(self._names):
            return int(name) - 1
        return self._caseless.get(name.casefold(), self._exact.get(name.strip("\"'") or name))

    def one(self, option: str, typed: object) -> int | None:
        text = "" if typed is None else str(typed).strip()
        if not text:
            return None
        at = self.find(text)
        if at is not None:
            return at
        close = difflib.get_close_matches(text[:MAX_NAME], self._names[:1000], n=1)
        if not self._headed:
            hint = "No header was read; `header=true` takes names from the first row."
        elif close:
            hint = f"Did you mean {quoted(close[0])}?"
        else:
            hint = f"The columns are {listed(map(quoted, self._names), 20)}."
        raise InputError(
            f"`{option}` names {quoted(text)}, which is not a column. Give a name, or a position from 1 to "
            f"{len(self._names)}. {hint}"
        )

    def parts(self, typed: object) -> list[str]:
        text = "" if typed is None else str(typed)
        # A name can hold commas itself.
        parts = [text] if self.find(text) is not None else re.findall(r'\s*"[^"]*"|[^,]+', text)
        return [part.strip() for part in parts if part.strip()]

    def in_order(self, option: str, typed: object) -> tuple[int, ...]:
        found = (self._vectors.get(part) or [self.one(option, part)] for part in self.parts(typed))
        return tuple(dict.fromkeys(at for positions in found for at in positions if at is not None))

    def several(self, option: str, typed: object) -> frozenset[int]:
        return frozenset(self.in_order(option, typed))


# The state that the steps of reading a dataset share.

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
    follows_data: bool
    """As `Protocol.follows_data`."""

    def name(self, at: int) -> str:
        """The column's name as a feature or the target, which is neither empty nor `row_id`."""
        name = self.names[at]
        return unused_name(name or placeholder(at), self.names) if name in ("", ROW_ID) else name

    def is_declared_nominal(self, at: int) -> bool:
        return self.raw.declared.get(at) == "nominal" or at in self.raw.strings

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
