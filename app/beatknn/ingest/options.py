"""What the user says about a file, and what the service allows."""

from dataclasses import dataclass

from beatknn.errors import TooLargeError


@dataclass(frozen=True)
class ReadOptions:
    """Strings as typed in the upload form. None, or an empty string, leaves the choice to the reader."""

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


@dataclass(frozen=True)
class Limits:
    """Counted after decompression, and with a sparse file's zeros filled in."""

    max_bytes: int = 256 * 2**20
    max_rows: int = 2_000_000
    max_columns: int = 10_000
    max_cells: int = 50_000_000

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
