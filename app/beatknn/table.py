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
    """What the file wrote after each number, such as `kg`; `h:mm:ss` for durations and `date` for dates.

    Both are held as seconds, and dates count them from 1970.
    """
    gap_codes: tuple[float, ...] = ()
    """Numbers such as -9999 that were found to mark a gap. They do so in rows to predict too."""


@dataclass(frozen=True)
class Dependence:
    """How the rows depend on each other, and whether the folds follow that. Every score's scope comes from here."""

    kind: Literal["none", "subjects", "series", "copies"] = "none"
    columns: tuple[str, ...] = ()
    """The one or two that name the subjects, or those of the time. A stored dataset may not know them."""
    use: Literal["declared", "found", "given", "ignored"] = "declared"
    """The folds follow it because the user said so, or the search did; or the user's own do; or they do not."""
    copies: int = 0
    """The rows that have a copy."""
    panel_time: str | None = None
    """With subjects, a column that could put the rows in time order instead."""
    by_stem: bool = False
    """Whether the subject is the start of each row's name, as `S01` is of `S01_2`."""

    @property
    def decides_folds(self) -> bool:
        return self.kind != "none" and self.use in ("declared", "found")

    @property
    def grouped(self) -> bool:
        return self.decides_folds and self.kind == "subjects"

    @property
    def group_column(self) -> str | None:
        return ",".join(self.columns) or None if self.grouped else None

    @property
    def time_column(self) -> str | None:
        return ",".join(self.columns) or None if self.decides_folds and self.kind == "series" else None

    @property
    def scope(self) -> str:
        """What a score speaks of, to follow the word "on"."""
        if self.use == "ignored" or self.kind in ("none", "copies"):
            return "new rows"
        return "later dates" if self.kind == "series" else self._new_subjects

    @property
    def explanation(self) -> str | None:
        """A sentence on how the folds follow the rows, if they do."""
        if not self.decides_folds:
            return None
        if self.kind == "subjects":
            return f"Rows with the same {self._named or 'group'} stay in one fold, also while tuning."
        if self.kind == "series":
            return f"The rows form a series in {self._order}, so each fold is trained on earlier rows only."
        return f"{self.copies:,} rows have an identical one, and such copies stay in one fold, also while tuning."

    @property
    def leak(self) -> str:
        """Why folds that are dealt by rows score too well, as the end of a sentence."""
        return {
            "subjects": f"a test row has rows with the same {self._named or 'group'} in its training set",
            "series": "a test row has the rows just before and after it in its training set",
            "copies": "a test row can have a copy of itself in its training set",
            "none": "",
        }[self.kind]

    @property
    def warning(self) -> str | None:
        """Two sentences to stand beside a score whose folds ignore the dependence."""
        if self.use != "ignored":
            return None
        fact, others = {
            "subjects": (f"Rows with the same {self._named} lie in both training and test folds", self._new_subjects),
            "series": (f"The rows form a series in {self._order}, but the folds mix earlier and later", "later dates"),
        }.get(self.kind, (f"{self.copies:,} rows have a copy, which the folds do not keep with them", "new records"))
        return f"{fact}. The score may be much worse on {others}."

    @property
    def _named(self) -> str:
        return " and ".join(f"`{name}`" for name in self.columns) + " (without its last number)" * self.by_stem

    @property
    def _new_subjects(self) -> str:
        return f"new values of {self._named}" if self.columns else "new groups"

    @property
    def _order(self) -> str:
        return f"the order of {self._named}" if self.columns else "the file's order"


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
    dependence: Dependence = Dependence()
    deciding_feature: str | None = None
    """The feature that nearly decides the target alone, if one does."""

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
