"""What every format's reader is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from beatknn.ingest.options import Limits, ReadOptions
from beatknn.problem import Bools, Ints

Cells: TypeAlias = Any
"""A pyarrow array or chunked array of strings; pyarrow has no type hints."""


@dataclass(frozen=True)
class Request:
    options: ReadOptions
    limits: Limits
    is_header: Callable[[Sequence[str]], bool] | None = None
    """Given when the columns' names are known beforehand, so that nothing is guessed from their types."""


@dataclass
class RawTable:
    """Columns of trimmed text. A missing cell of a typed format is the empty string."""

    columns: list[Cells]
    names: list[str] | None
    lines: Ints
    """Where each row starts in the file, from 1."""
    line_word: str = "line"
    notes: list[str] = field(default_factory=list)
    declared: dict[int, Literal["numeric", "nominal"]] = field(default_factory=dict)
    left_out: dict[int, str] = field(default_factory=dict)
    """Columns that the format says are no features, with the reason."""
    targets: list[int] = field(default_factory=list)
    localised: bool = False
    """Whether a point might separate thousands."""
    absent_is_zero: bool = False
    """Whether the format leaves out a column of zeros."""

    @property
    def n_rows(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]}"


def as_mask(flags: Any) -> Bools:
    return np.asarray(flags.to_numpy(zero_copy_only=False), dtype=np.bool_)


def as_ints(numbers: Any) -> Ints:
    return np.asarray(numbers.to_numpy(zero_copy_only=False), dtype=np.int64)


def as_cells(texts: Sequence[str]) -> Cells:
    return pa.array(texts, pa.string())


def joined(cells: Cells) -> Cells:
    """One contiguous array."""
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
