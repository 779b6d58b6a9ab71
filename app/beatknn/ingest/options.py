"""What the user says about a file, and what the service allows."""

from dataclasses import dataclass, replace

from beatknn.errors import InputError, TooLargeError


@dataclass(frozen=True)
class ReadOptions:
    """The options as typed in the upload form (see docs/files.md). None, or an empty string, lets the reader choose."""

    target: str | None = None
    task: str | None = None
    ignore: str | None = None
    keep: str | None = None
    nominal: str | None = None
    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    missing: str | None = None
    fold_column: str | None = None
    group_column: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    time_column: str | None = None
    skip_rows: int | None = None
    """Lines above the header."""
    header_rows: int | None = None
    """Rows that the header takes."""
    transpose: bool | None = None
    """Whether each column of the file is an example."""

    def __post_init__(self) -> None:
        for option, count in (("skip_rows", self.skip_rows), ("header_rows", self.header_rows)):
            if count is not None and count < 0:
                raise InputError(f"`{option}` is {count}. Give 0 or more.")
        if self.header is not None and self.header_rows is not None and self.header != (self.header_rows > 0):
            raise InputError("`header` and `header_rows` contradict each other. Give one of them.")

    @property
    def has_header(self) -> bool | None:
        return self.header if self.header_rows is None else self.header_rows > 0

    sealed: bool = False
    """Whether the test rows' targets are secret, and so must not decide how anything else is read."""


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
