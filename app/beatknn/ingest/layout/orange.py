"""Orange's header: the names, then a row of types and a row of flags; or names with a prefix, as in `cD#species`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import pyarrow.compute as pc

from beatknn.ingest.layout.header import DataSample
from beatknn.ingest.raw import RawTable, as_cells

_TYPES = {"c": "continuous", "d": "discrete", "s": "string", "t": "time", "n": "continuous"}
_TYPES |= {name: name for name in _TYPES.values()} | {"numeric": "continuous", "categorical": "discrete"}
_TYPES |= {"text": "string"}
_FLAGS = {"c": "class", "m": "meta", "i": "ignore", "w": "weight"}
_FLAGS |= {name: name for name in _FLAGS.values()}
_PREFIX = re.compile(r"([cmiw]?[CDST]|[CDST]?[cmiw])#(.+)")
_SPACE = re.compile(r"(?<!\\) +")
_MISSING = ("?", "~", ".", "NA", "nan")


@dataclass(frozen=True)
class OrangeHeader:
    names: list[str]
    types: list[str]
    flags: list[str]
    n_rows: int
    """The rows that it takes, not counting blank ones."""

    def declare(self, raw: RawTable, margin: int) -> None:
        """Records the types and flags in the table, whose first `margin` columns were blank and are gone."""
        raw.notes.append("Read the columns' types and roles from Orange's header.")
        described = list(zip_longest(self.types, self.flags, fillvalue=""))[margin : margin + len(raw.columns)]
        for at, (typed, flagged) in enumerate(described):
            kind = _TYPES.get(typed, "discrete" if typed else None)
            roles = [_FLAGS[flag] for flag in _SPACE.split(flagged) if flag in _FLAGS]
            if kind in ("continuous", "discrete"):
                raw.declared[at] = "numeric" if kind == "continuous" else "nominal"
                gaps = as_cells([marker for marker in _MISSING if marker not in _SPACE.split(typed)])
                raw.columns[at] = pc.if_else(pc.is_in(raw.columns[at], gaps), "", raw.columns[at])
            if roles == ["class"]:
                raw.targets.append(at)
            if kind == "time":
                raw.left_out[at] = "date"
            elif roles or kind == "string":
                raw.left_out[at] = f"declared as {roles[0] if roles else kind}"


def find_orange_header(rows: Sequence[list[str]], data: DataSample) -> OrangeHeader | None:
    """`rows` are the names and the two rows after them; `data` is from below those."""
    names, second, third = [*rows, [], []][:3]
    if _are_types(second, data):
        # The letters d, c and s can be data too. Then only a flag that is written out settles it.
        flagged = _are_flags(third, data)
        if not data.has_any_value_of(second) or (flagged and any(len(cell) > 1 for cell in third)):
            return OrangeHeader(names, second, third if flagged else [], 2 + flagged)
    if _are_flags(second, data) and "class" in second:
        return OrangeHeader(names, [], second, 2)
    prefixed = [_PREFIX.fullmatch(name) for name in names]
    if not any(prefixed):
        return None
    return OrangeHeader(
        [match[2] if match else name for match, name in zip(prefixed, names, strict=True)],
        [re.sub("[a-z]", "", match[1]).lower() if match else "" for match in prefixed],
        [re.sub("[A-Z]", "", match[1]) if match else "" for match in prefixed],
        n_rows=1,
    )


def _are_types(row: list[str], data: DataSample) -> bool:
    """A discrete column may list its values in place of a type."""

    def lists_values(at: int, cell: str) -> bool:
        values = {value.replace("\\ ", " ") for value in _SPACE.split(cell)}
        return len(values) > 1 and data.values(at) <= {*values, *_MISSING}

    typed = [cell in _TYPES or lists_values(at, cell) for at, cell in enumerate(row) if cell]
    return all(typed) and len(typed) > len(row) / 2


def _are_flags(row: list[str], data: DataSample) -> bool:
    flags = [flag for cell in row if cell for flag in _SPACE.split(cell)]
    is_data = all(row) and len(row) > 1 and data.has_any_value_of(row)
    return bool(flags) and all(flag in _FLAGS or "=" in flag[1:] for flag in flags) and not is_data
