"""Names the columns, and finds those that the options point to."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from beatknn.errors import InputError
from beatknn.ingest.cells.labels import TARGET_NAME
from beatknn.ingest.options import ReadOptions
from beatknn.ingest.raw import RawTable
from beatknn.ingest.wording import MAX_NAME, listed, quoted, tidy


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
    group: int | None
    time: int | None
    ignore: frozenset[int]
    keep: frozenset[int]
    nominal: frozenset[int]
    note: str | None
    """How the target was chosen, if the user did not name it."""


def assign_roles(raw: RawTable, names: list[str], options: ReadOptions) -> Roles:
    finder = _ColumnFinder(names, raw.names is not None, raw.vectors)
    target, fold, group, time = (
        finder.one(option, getattr(options, option))
        for option in ("target", "fold_column", "group_column", "time_column")
    )
    ignore, keep, nominal = (
        finder.several(option, getattr(options, option)) for option in ("ignore", "keep", "nominal")
    )
    note = None
    if target is None:
        target, note = _default_target(raw, names, {fold, group, time, *ignore})
    for first, second, clash in (
        ("target", "ignore", {target} & ignore),
        ("keep", "ignore", keep & ignore),
        ("target", "fold_column", {target} & {fold}),
        ("target", "group_column", {target} & {group}),
        ("target", "time_column", {target} & {time}),
    ):
        if clash:
            raise InputError(
                f"Column {quoted(names[min(clash)])} is given both as `{first}` and as `{second}`. Choose one."
            )
    return Roles(target, fold, group, time, ignore, keep, nominal, note)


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
    note = f"The target is the last column, {quoted(names[free[-1]])}; `target` picks another."
    likelier = [at for at in free if TARGET_NAME.fullmatch(names[at]) and len(names[at]) > 1]
    if likelier and not TARGET_NAME.fullmatch(names[free[-1]]):
        note += f" Going by its name, {quoted(names[likelier[0]])} may be the one you mean."
    return free[-1], note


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

    def several(self, option: str, typed: object) -> frozenset[int]:
        found = (self._vectors.get(part) or [self.one(option, part)] for part in self.parts(typed))
        return frozenset(at for positions in found for at in positions if at is not None)
