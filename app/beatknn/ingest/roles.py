"""Names the columns, and finds those that the options point to."""

import difflib
import re
from dataclasses import dataclass

from beatknn.errors import InputError
from beatknn.ingest.labels import TARGET_NAME
from beatknn.ingest.options import ReadOptions
from beatknn.ingest.raw import RawTable
from beatknn.ingest.wording import MAX_NAME, listed, quoted, tidy


def placeholder(position: int) -> str:
    return f"column_{position + 1}"


def tidy_name(name: str) -> str:
    return tidy(" ".join(name.split()), MAX_NAME)


def column_names(raw: RawTable) -> list[str]:
    """Distinct names. Only the first column, where R and pandas put the row names, can have an empty one."""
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
    """Columns by position."""

    target: int
    fold: int | None
    group: int | None
    ignore: frozenset[int]
    keep: frozenset[int]
    nominal: frozenset[int]
    note: str | None


def assign_roles(raw: RawTable, names: list[str], options: ReadOptions) -> Roles:
    finder = _Finder(names, headed=raw.names is not None)
    target, fold, group = (
        finder.one(option, getattr(options, option)) for option in ("target", "fold_column", "group_column")
    )
    ignore, keep, nominal = (
        finder.several(option, getattr(options, option)) for option in ("ignore", "keep", "nominal")
    )
    note = None
    if target is None:
        target, note = _default_target(raw, names, {fold, group, *ignore})
    for first, second, clash in (
        ("target", "ignore", {target} & ignore),
        ("keep", "ignore", keep & ignore),
        ("target", "fold_column", {target} & {fold}),
        ("target", "group_column", {target} & {group}),
    ):
        if clash:
            raise InputError(
                f"Column {quoted(names[min(clash)])} is given both as `{first}` and as `{second}`. Choose one."
            )
    return Roles(target, fold, group, ignore, keep, nominal, note)


def _default_target(raw: RawTable, names: list[str], taken: set[int | None]) -> tuple[int, str]:
    declared = [at for at in raw.targets if at not in taken]
    if len(declared) > 1:
        outputs = listed(quoted(names[at]) for at in declared)
        raise InputError(f"The file declares several outputs: {outputs}. Choose one with `target`.")
    if declared:
        return declared[0], f"The target is {quoted(names[declared[0]])}, as declared; `target` picks another."
    free = [at for at in range(len(names)) if at not in taken and raw.left_out.get(at) != "pandas index"]
    if not free:
        raise InputError("No column is left to be the target. Name fewer columns in `ignore`.")
    note = f"The target is the last column, {quoted(names[free[-1]])}; `target` picks another."
    likelier = [at for at in free if TARGET_NAME.fullmatch(names[at]) and len(names[at]) > 1]
    if likelier and not TARGET_NAME.fullmatch(names[free[-1]]):
        note += f" Going by its name, {quoted(names[likelier[0]])} may be the one you mean."
    return free[-1], note


class _Finder:
    def __init__(self, names: list[str], headed: bool) -> None:
        self._names, self._headed = names, headed
        self._exact = {placeholder(0): 0} if not names[0] else {}
        self._exact |= {name: at for at, name in enumerate(names)}
        self._caseless: dict[str, int | None] = {}
        for at, name in enumerate(names):
            self._caseless[name.casefold()] = None if name.casefold() in self._caseless else at

    def _find(self, typed: str) -> int | None:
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
        at = self._find(text)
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

    def several(self, option: str, typed: object) -> frozenset[int]:
        text = "" if typed is None else str(typed)
        # A name can hold commas itself.
        parts = [text] if self._find(text) is not None else re.findall(r'\s*"[^"]*"|[^,]+', text)
        return frozenset(at for part in parts if (at := self.one(option, part)) is not None)
