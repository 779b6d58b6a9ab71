"""What the user says about a file, and what the service allows."""

from dataclasses import dataclass, replace

from beatknn.errors import TooLargeError
from beatknn.options import UploadOptions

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
