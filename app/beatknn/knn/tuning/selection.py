"""Model selection inside one split: the setting with the lowest leave-one-out loss, and its ensemble's members.

A space that is learned on the same rows makes that loss optimistic. As in Akaike's criterion, each learned parameter
adds a penalty, which shrinks as the rows grow.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from beatknn.knn.tuning import ensemble
from beatknn.knn.tuning.objective import Objective
from beatknn.knn.tuning.searches import Search
from beatknn.knn.tuning.validation import first_best
from beatknn.problem import Floats, Problem

# The penalties for one learned parameter per row: added to a Brier score, and as a share of an error.
_BRIER_PENALTY = 1 / 3
_SQUARED_PENALTY, _ABSOLUTE_PENALTY = 2.0, 1.0


class Selector:
    def __init__(self, problem: Problem, searches: Sequence[Search], objective: Objective, n_rows: int) -> None:
        self._regression, self._squared = not problem.n_classes, objective.squared
        sizes = [search.size for search in searches]
        self._starts = [0, *itertools.accumulate(sizes)]
        self._learned = np.repeat([search.space.n_learned(problem) / n_rows for search in searches], sizes)

    def picks(self, losses: Floats, sketches: Floats, most_members: int) -> list[int]:
        """Positions in the grid: of the chosen setting and then, if `most_members` is not 0, of the other picks."""
        share = _SQUARED_PENALTY if self._squared else _ABSOLUTE_PENALTY
        penalties = self._learned * (share * losses if self._regression else _BRIER_PENALTY)
        best = first_best(losses + penalties)
        if not most_members:
            return [best]
        candidates = [start + first_best(losses[start:end]) for start, end in itertools.pairwise(self._starts)]
        first = int(np.searchsorted(self._starts, best, "right")) - 1
        candidates[first] = best
        squared = (losses + penalties)[candidates]
        if self._regression and not self._squared:
            # The ensemble is picked by squared errors, which the sketches give.
            squared = np.sum(sketches**2, axis=1) * (1 + _SQUARED_PENALTY * self._learned[candidates])
        return [candidates[member] for member in ensemble.pick_members(squared, sketches, most_members, first)]
