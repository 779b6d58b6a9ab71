"""How many rows the default grid is validated on.

The sample decides which settings are chosen, so this rule is part of protocol 1 and its numbers never change. They
began as timings, but are only units of work here: `costs.py` has the estimates that may be recalibrated.
"""

import math
from collections.abc import Sequence

from beatknn.knn.grid import Grid
from beatknn.knn.tuning.searches import Search, searches_of
from beatknn.knn.voting.votes import VOTES
from beatknn.problem import Problem

LARGEST_SAMPLE, SMALLEST_SAMPLE = 20_000, 2_000

_MOST_WORK = 200
_SPLITS = 11
_LARGEST_K = 1000
_WORK_BY_POWER = {0.5: 4, 1.0: 1.5, 1.5: 4, 2.0: 1, 3.0: 2, math.inf: 1.5}


def default_sample(problem: Problem, grids: Sequence[Grid], most_work: float = _MOST_WORK) -> int | None:
    """The size of the sample, in whole thousands, or None if every row is validated."""
    rows = min(problem.n_rows, LARGEST_SAMPLE)
    work = sum(_validation_work(problem, search, rows) for search in searches_of(grids, _LARGEST_K))
    if work > most_work:
        rows = max(SMALLEST_SAMPLE, int(rows * most_work / work) // 1000 * 1000)
    return rows if rows < problem.n_rows else None


def _validation_work(problem: Problem, search: Search, rows: int) -> float:
    d, p = search.space.n_columns(problem), search.space.search_power(search.p)
    if search.space.alike_across_folds:
        searching = _search_work(problem.n_rows, rows, d, p, _SPLITS)
    else:
        searching = _SPLITS * _search_work(problem.n_rows, rows, d, p, 1)
    voting = sum(
        ks[-1] * (4e-9 + d * d * 1e-9) + len(ks) * (d**3 * 2e-10 + d * d * 3e-9)
        if VOTES[vote].linear
        else ks[-1] * 4e-9
        for vote, ks in search.votes
    )
    return float(searching * max(1.0, (search.n_neighbours / 50) ** 0.8) + _SPLITS * (1e-4 + rows * voting))


def _search_work(references: int, queries: int, d: int, p: float, splits: int) -> float:
    building = 1e-3 + references * (2e-7 + d * 3e-8 + splits * 3e-9)
    scanning = 2e-6 + min(references, 400 * 1.55 ** min(d, 40)) * (d + 4) * 2.5e-11 * _WORK_BY_POWER[p]
    ranking = min(references, 80) * ((4e-9 + d * 8e-10) + splits * (4e-9 + d * 1e-10))
    return building + queries * (scanning + ranking)
