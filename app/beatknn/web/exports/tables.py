"""A table for a paper, written as CSV with every digit, or as LaTeX with the digits that the pages show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self

from beatknn.spreadsheet import csv_text
from beatknn.web.exports import latex


@dataclass(frozen=True)
class Heading:
    name: str | None
    """In CSV. None leaves the column out of it."""
    title: str | None
    """In LaTeX, where a page has room for fewer columns. None leaves the column out of it."""
    shown: Callable[[Any], str] | None = None
    """How a figure is rounded. None for text."""
    value: Callable[[Any], Any] | None = None
    """How `Sheet.of` gets the cell from an item. Default: its attribute `name`."""
    is_key: bool = False
    """Whether it says what a row is about; see `LatexColumn.is_key`."""


@dataclass(frozen=True)
class Sheet:
    caption: str
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, caption: str, headings: Sequence[Heading], items: Sequence[object]) -> Self:
        """A row for each item."""
        getters = [heading.value or attrgetter(heading.name or "") for heading in headings]
        return cls(caption, headings, [[get(item) for get in getters] for item in items])

    def csv(self) -> str:
        kept = [index for index, heading in enumerate(self.headings) if heading.name is not None]
        names = [heading.name for heading in self.headings]
        return csv_text([row[index] for index in kept] for row in (names, *self.rows))

    def latex(self) -> str:
        """Needs the booktabs package."""
        columns = [
            latex.LatexColumn(
                heading.title,
                ["–" if row[index] is None else (heading.shown or str)(row[index]) for row in self.rows],
                is_text=heading.shown is None,
                is_key=heading.is_key,
            )
            for index, heading in enumerate(self.headings)
            if heading.title is not None
        ]
        return latex.table(self.caption, columns)
