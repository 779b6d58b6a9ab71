"""A dataset as it was read: the numbers, and the names that users know them by."""

from dataclasses import dataclass
from typing import Literal

from beatknn.problem import Ints, Problem

Folding = Literal["random", "given", "time"]


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Literal["numeric", "nominal"]
    missing: int = 0
    levels: tuple[str, ...] = ()
    """A nominal feature's values, sorted. A code indexes them; the code `len(levels)` is missing."""
    unit: str = ""
    """What the file wrote after each number, such as `kg`; `h:mm:ss` for durations, which are held as seconds."""


@dataclass(frozen=True)
class Dropped:
    name: str
    reason: str


@dataclass(frozen=True, eq=False)
class Table:
    problem: Problem
    row_ids: Ints
    """Each row's 0-based position among the file's data rows, ascending."""
    features: tuple[Feature, ...]
    target: str
    classes: tuple[str, ...] | None
    """Labels as spelled in the file, in the order of their codes; None for regression."""
    dropped: tuple[Dropped, ...] = ()
    notes: tuple[str, ...] = ()
    given_folds: Ints | None = None
    """The user's own folds, coded as in `Folds.fold_of`: (rows,), or (repeats, rows) from a `splits` file."""
    columns: tuple[str, ...] = ()
    """Every column of the file in order, under the names used above."""
    missing_markers: tuple[str, ...] | None = None
    """The user's own markers, which rows to predict are read with too."""
    target_unit: str = ""
    """As `Feature.unit`, for a regression target."""

    @property
    def folding(self) -> Folding:
        """How the rows are to be split into folds."""
        if self.problem.times is not None:
            return "time"
        return "random" if self.given_folds is None else "given"
