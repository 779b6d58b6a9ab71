"""What every format's reader is given and returns, and the helpers for cells and messages that all steps share."""

import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.errors import InputError, TooLargeError
from beatknn.options import UploadOptions
from beatknn.problem import Bools, Ints

ReadOptions = UploadOptions
"""The readers take an upload's options, and use those that are about the file."""


@dataclass(frozen=True)
class Limits:
    """Counted after decompression, and with a sparse file's zeros filled in."""

    max_bytes: int = 256 * 2**20
    max_rows: int = 2_000_000
    max_columns: int = 10_000
    max_cells: int = 50_000_000

    def sideways(self) -> "Limits":
        """The limits for a table that is yet to be transposed."""
        most = max(self.max_rows, self.max_columns) + 1
        return replace(self, max_rows=most, max_columns=min(most, 10 * self.max_columns))

    def check_bytes(self, size: int) -> None:
        if size > self.max_bytes:
            raise TooLargeError(
                f"The file holds more than the limit of {self.max_bytes:,} bytes, counted unpacked. "
                "Send a sample of its rows, or have the limit raised."
            )

    def check_shape(self, rows: int, columns: int) -> None:
        for size, limit, unit in (
            (rows, self.max_rows, "rows"),
            (columns, self.max_columns, "columns"),
            (rows * columns, self.max_cells, "cells"),
        ):
            if size > limit:
                raise self.exceeded(limit, unit)

    @staticmethod
    def exceeded(limit: int, unit: str) -> TooLargeError:
        return TooLargeError(
            f"The table has more than the limit of {limit:,} {unit}. Send a part of it, or have the limit raised."
        )


NO_OPTIONS = ReadOptions()
DEFAULT_LIMITS = Limits()


# Cells, and tables of them.


Cells: TypeAlias = Any
"""A pyarrow array or chunked array, of strings unless said otherwise; pyarrow has no type hints."""

NO_WEIGHTS = (
    "Here every row counts the same, so the score would be of another table. "
    "If a weight counts equal rows, write the row that many times."
)
NUMBERED_FEATURE = re.compile(r"feature_\d+")
"""How a format that leaves out zeros names its columns."""
WEIGHTS = "declared as weight"
"""Why Orange's column of row weights is left out."""


@dataclass(frozen=True)
class ReadRequest:
    options: ReadOptions
    limits: Limits
    is_header: Callable[[Sequence[str]], bool] | None = None
    """Recognises the header, when the columns' names are known beforehand."""
    guess_layout: bool = True
    """True for a dataset. Other files come with no options, so no row is skipped or made a header on a guess."""


@dataclass
class RawTable:
    """A file's columns as trimmed text, with whatever its format declares about them. Columns go by position."""

    columns: list[Cells]
    """A missing cell of a typed format is the empty string. The elements of `vectors` are floats, not text."""
    names: list[str] | None
    lines: Ints
    """Where each row starts in the file, from 1."""
    line_word: str = "line"
    notes: list[str] = field(default_factory=list)
    declared: dict[int, Literal["numeric", "nominal"]] = field(default_factory=dict)
    strings: set[int] = field(default_factory=set)
    """Columns that the format declares as text. They are never numbers or gaps, but may be names or dates."""
    left_out: dict[int, str] = field(default_factory=dict)
    """Columns that the format says are no features, with the reason."""
    targets: list[int] = field(default_factory=list)
    target_reason: str = "as declared"
    vectors: dict[str, range] = field(default_factory=dict)
    """The columns that each vector, such as an embedding, was spread over."""
    localised: bool = False
    """Whether a point might separate thousands."""
    absent_is_zero: bool = False
    """Whether the format leaves out a column of zeros."""
    first_test_row: int | None = None
    """Where the rows of a `test_file` begin."""
    has_options: bool = True
    """Whether its sender can set options, so that a message may name them."""

    @property
    def n_rows(self) -> int:
        return len(self.lines)

    def text(self, at: int) -> Cells:
        return as_text(self.columns[at])

    def place(self, row: int) -> str:
        in_test_file = self.first_test_row is not None and row >= self.first_test_row
        return f"{self.line_word} {self.lines[row]}" + (" of the `test_file`" if in_test_file else "")

    def declare_text(self, at: int) -> None:
        """Only measurements that were saved as text, such as 1.5 or 3 kg with few repeats, still go by their looks."""
        sample = spread_sample(self.columns[at], 500)
        measured = as_mask(pc.match_substring_regex(sample, r"^[-+$€£]?(?:0|[1-9]\d*)(?:[.,]\d|\D+$)"))
        if len(pc.unique(sample.filter(measured))) <= max(20, len(sample) / 2):
            self.strings.add(at)

    def add_vector(self, name: str, matrix: np.ndarray[Any, Any]) -> None:
        """Appends one numeric column for each of the matrix's. As text, they would take four times the memory."""
        assert self.names is not None
        positions = range(len(self.columns), len(self.columns) + matrix.shape[1])
        precision = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
        self.columns += map(pa.array, np.ascontiguousarray(matrix.T, precision))
        self.names += (f"{name}_{element + 1}" for element in range(matrix.shape[1]))
        self.declared |= dict.fromkeys(positions, "numeric")
        self.vectors[name] = positions


def with_zero_columns(raw: RawTable, other: RawTable) -> RawTable:
    """A table that is `absent_is_zero`, with columns of zeros for the features that only the other one has."""
    indices = [int(name.removeprefix("feature_")) for table in (raw, other) for name in (table.names or [])[:-1]]
    names = [f"feature_{index}" for index in range(min(indices), max(indices) + 1)]
    own, zeros = dict(zip(raw.names or [], raw.columns, strict=True)), pa.repeat("0", raw.n_rows)
    columns = [*(own.get(name, zeros) for name in names), raw.columns[-1]]
    return replace(raw, columns=columns, names=[*names, "target"], declared=dict.fromkeys(range(len(names)), "numeric"))


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type))


def as_text(values: Cells) -> Cells:
    """Any Arrow values as text. A null or NaN becomes the empty string."""
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
        values = pc.if_else(pc.is_nan(values), None, values)
    text = values.cast(pa.string())
    return text.fill_null("") if text.null_count else text


def as_mask(flags: Any) -> Bools:
    return np.asarray(flags.to_numpy(zero_copy_only=False), dtype=np.bool_)


def as_ints(numbers: Any) -> Ints:
    return np.asarray(numbers.to_numpy(zero_copy_only=False), dtype=np.int64)


def as_cells(texts: Sequence[str]) -> Cells:
    return pa.array(texts, pa.string())


def joined(cells: Cells) -> Cells:
    """One contiguous array."""
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def distinct(cells: Cells) -> tuple[Cells, Ints]:
    """The different cells, and each cell's position among them."""
    encoded = joined(cells).dictionary_encode()
    return encoded.dictionary, as_ints(encoded.indices)


def all_match(texts: Cells, pattern: str) -> bool:
    """The first few are tried first, since they usually settle it."""
    return all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in (texts[:50], texts))


def spread_sample(cells: Cells, size: int) -> Cells:
    """Between `size` and twice as many cells from all over the column, or all of a short one."""
    return cells.take(np.arange(0, len(cells), max(1, len(cells) // size)))


# Users' text in names, labels and messages.

MAX_LABEL = 200
MAX_NAME = 250

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_GUARDED_FORMULA = re.compile(r"^'+(?=[=+\-@])")


def storable(text: str) -> str:
    """The text without NUL and lone surrogates, which Postgres refuses."""
    return _UNSTORABLE.sub("\ufffd", text)


def tidy(text: str, limit: int = MAX_LABEL) -> str:
    """A cell as a name or label, less the apostrophe that exports put before `=`, `+`, `-` and `@`."""
    text = _GUARDED_FORMULA.sub("", unicodedata.normalize("NFC", storable(text)).strip())
    if len(text) <= limit:
        return text
    # The checksum keeps apart two texts that begin alike.
    return f"{text[: limit - 9]}…{zlib.crc32(text.encode()):08x}"


def name_key(name: str) -> str:
    """A key that is equal for `row_id`, `Row ID` and `rowid`."""
    return re.sub(r"[ _.-]", "", name).casefold()


@contextmanager
def errors_in(option: str) -> Iterator[None]:
    """Says which of an upload's files an error is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"In `{option}`: {error}") from None


def or_set(option: str, has_options: bool) -> str:
    """The end of a cure. Files of predictions and rows to predict come with no options."""
    return f", or set `{option}`" if has_options else ""


def quoted(text: str) -> str:
    shown = storable(text[:60]).replace("\n", " ")
    return f"'{shown}…'" if len(text) > 60 else f"'{shown}'"
