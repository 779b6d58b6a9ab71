"""Writes CSV in which users' text stays text when a spreadsheet opens it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_FORMULA = re.compile(r"[=+\-@\t\r].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_CELLS_PER_CHUNK = 500_000


def inert(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _cell(value: object) -> str:
    text = "" if value is None else inert(str(value))
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A small table, header first. None is an empty cell."""
    return "".join(",".join(map(_cell, row)) + "\n" for row in rows)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: NDArray[Any]
    labels: Sequence[str] | None = None
    """If given, `values` index these; a code past their end is an empty cell, as NaN is."""

    @classmethod
    def of(cls, name: str, values: NDArray[Any]) -> "Column":
        """From an array of numbers or of text."""
        if values.dtype.kind not in "UO":
            return cls(name, values)
        labels, codes = np.unique(values, return_inverse=True)
        return cls(name, codes, labels.tolist())


def csv_chunks(columns: Sequence[Column]) -> Iterator[bytes]:
    """A large table, a piece at a time. Numbers are written with the digits that read back equal."""
    yield csv_text([[column.name for column in columns]]).encode()
    labels = [None if c.labels is None else pa.array([*map(_cell, c.labels), ""]) for c in columns]
    step = max(1, _CELLS_PER_CHUNK // len(columns))
    for start in range(0, len(columns[0].values), step):
        cells = []
        for column, texts in zip(columns, labels, strict=True):
            values = column.values[start : start + step]
            if texts is None:
                cells.append(pa.array(values, from_pandas=True).cast(pa.string()).fill_null(""))
            else:
                cells.append(texts.take(np.fmin(values, len(texts) - 1).astype(np.int64)))
        yield ("\n".join(pc.binary_join_element_wise(*cells, ",").to_pylist()) + "\n").encode()
