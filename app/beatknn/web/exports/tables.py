"""A table for a paper, written as CSV with every digit, or as LaTeX with the digits that the pages show."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from beatknn.spreadsheet import csv_text

_LATEX = str.maketrans(
    {
        **{special: f"\\{special}" for special in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "–": "--",
        "×": r"$\times$",
    }
)


@dataclass(frozen=True)
class Heading:
    name: str
    """In CSV."""
    title: str
    """In LaTeX."""
    shown: Callable[[Any], str] | None = None
    """How a figure is rounded. None for text."""


@dataclass(frozen=True)
class Sheet:
    caption: str
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Any]]

    def csv(self) -> str:
        return csv_text([[heading.name for heading in self.headings], *self.rows])

    def latex(self) -> str:
        """Needs the booktabs package."""
        body = [
            [
                "–" if cell is None else (heading.shown or str)(cell)
                for heading, cell in zip(self.headings, row, strict=True)
            ]
            for row in self.rows
        ]
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(self.caption)}}}",
            rf"\begin{{tabular}}{{{''.join('r' if heading.shown else 'l' for heading in self.headings)}}}",
            r"\toprule",
            _line([heading.title for heading in self.headings]),
            r"\midrule",
            *map(_line, body),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return unicodedata.normalize("NFC", printable).translate(_LATEX)


def _line(cells: Sequence[str]) -> str:
    # A row that began with [ or * would be read as an option of the line break before it.
    return "{}" + " & ".join(map(escaped, cells)) + r" \\"
