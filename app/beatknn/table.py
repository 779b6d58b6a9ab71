"""A dataset as it was read: the numbers, and the names that users know them by."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from typing import Literal

from beatknn.problem import Bools, Ints, Problem

Folding = Literal["random", "given", "time"]

ROW_ID = "row_id"
"""The first column of every file that is downloaded, so no feature or target may have this name there."""


def unused_name(name: str, taken: Collection[str]) -> str:
    """The name or, if that is taken, the first of `name_2`, `name_3`, … that is not."""
    numbered = (f"{name}_{copy}" for copy in count(2))
    return next(other for other in numbered if other not in taken) if name in taken else name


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
    unlabelled: Bools | None = None
    """(rows,) The test rows of a sealed upload that have no target. Their `y` is only a filler."""

    @property
    def folding(self) -> Folding:
        """How the rows are to be split into folds."""
        if self.problem.times is not None:
            return "time"
        return "random" if self.given_folds is None else "given"

    @property
    def download_names(self) -> list[str]:
        """The features' and the target's names in data.csv. An older dataset's own names may clash."""
        own = [*(feature.name for feature in self.features), self.target]
        taken, seen, names = {ROW_ID, *own, *self.columns}, {ROW_ID}, []
        for name in own:
            names.append(unused_name(name, taken) if name in seen else name)
            seen.add(name)
            taken.add(names[-1])
        return names
