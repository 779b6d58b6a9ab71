"""A view's choice: the setting with the lowest leave-one-out loss, and the members of its ensemble.

A space that is learned on the same rows flatters that loss. As in Akaike's criterion, each learned figure is
charged for, the less the more rows there are.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from beatknn.knn.tuning import ensemble
from beatknn.knn.tuning.searches import Search
from beatknn.knn.tuning.validation import first_best
from beatknn.problem import Floats, Metric, Problem

_BRIER_CHARGE = 1 / 3
_RELATIVE_CHARGES: dict[Metric, float] = {"rmse": 2.0, "mae": 1.0}


class Chooser:
    def __init__(self, problem: Problem, searches: Sequence[Search], metric: Metric, n_rows: int) -> None:
        self._metric, sizes = metric, [search.size for search in searches]
        self._starts = [0, *itertools.accumulate(sizes)]
        self._learned = np.repeat([search.space.n_learned(problem) / n_rows for search in searches], sizes)

    def picks(self, losses: Floats, sketches: Floats, most_members: int) -> list[int]:
        """The chosen setting, then the rest of the ensemble if it may have members."""
        charges = self._learned * (
            _RELATIVE_CHARGES[self._metric] * losses if self._metric in _RELATIVE_CHARGES else _BRIER_CHARGE
        )
        best = first_best(losses + charges)
        if not most_members:
            return [best]
        candidates = [start + first_best(losses[start:end]) for start, end in itertools.pairwise(self._starts)]
        first = int(np.searchsorted(self._starts, best, "right")) - 1
        candidates[first] = best
        squared = (losses + charges)[candidates]
        if self._metric == "mae":
            squared = np.sum(sketches**2, axis=1) * (1 + _RELATIVE_CHARGES["rmse"] * self._learned[candidates])
        return [candidates[member] for member in ensemble.pick_members(squared, sketches, most_members, first)]
