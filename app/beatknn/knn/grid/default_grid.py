"""The default grid: Kordos's 5,400 settings, and what is added to them. Only the data's shape decides.

The sample decides which settings are chosen, so this rule is part of protocol 1 and its numbers never change. They
began as timings, but are only units of work here: `plan.py` has the estimates that may be recalibrated.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from beatknn.knn.grid.plan import Search, searches_of
from beatknn.knn.grid.settings import FIRST_GRID, Grid
from beatknn.knn.grid.spaces import Space
from beatknn.knn.grid.validation import Objective
from beatknn.knn.grid.votes import VOTES
from beatknn.metrics import MetricName
from beatknn.problem import Problem

MOST_MEMBERS = 6

_LONG_K = (60, 80, 100, 140, 200)
_LONG_K_ROWS = 10_000
_LINEAR_K = (10, 15, 20, 30, 50)
_MOST_LINEAR_COLUMNS = 30
_MOST_MATRIX_COLUMNS = 200
_MOST_RECODED_CELLS = 20_000_000

_added = partial(Grid, vote=("uniform", "inverse", "adaptive", "sharp"), scaling=("zscore",))


def _fits(problem: Problem, distance: str, rows_per_column: float = 0) -> bool:
    """Whether the table is narrow enough for this distance, and has enough rows for each of its coordinates."""
    columns = Space(distance, "zscore", "none").n_columns(problem)
    small = columns <= _MOST_MATRIX_COLUMNS and columns * problem.n_rows <= _MOST_RECODED_CELLS
    return small and problem.n_features > 1 and problem.n_rows >= rows_per_column * columns


def _adaptive_vote(problem: Problem, metric: MetricName) -> list[Grid]:
    return [replace(FIRST_GRID, vote=("adaptive",))]


def _rank_scaling(problem: Problem, metric: MetricName) -> list[Grid]:
    grid = _added(p=(1,), scaling=("rank",), feature_weights=("none", "correlation"))
    return [] if problem.nominal.all() else [grid]


def _mahalanobis(problem: Problem, metric: MetricName) -> list[Grid]:
    suits = _fits(problem, "mahalanobis") and not problem.nominal.all()
    return [_added(p=(1, 2), distance=("mahalanobis",))] if suits else []


def _discriminant(problem: Problem, metric: MetricName) -> list[Grid]:
    return [_added(distance=("discriminant",))] if _fits(problem, "discriminant", 10) else []


def _vdm(problem: Problem, metric: MetricName) -> list[Grid]:
    grid = _added(p=(1,), feature_weights=("none", "correlation"), distance=("vdm",))
    return [grid] if problem.nominal.any() and _fits(problem, "vdm") else []


def _mrm(problem: Problem, metric: MetricName) -> list[Grid]:
    # Naive Bayes fits two parameters for each feature and class: ten rows for each.
    suits = 0 < 20 * problem.n_features * problem.n_classes <= problem.n_rows and _fits(problem, "mrm")
    return [_added(distance=("mrm",))] if suits else []


def _learned_weights(problem: Problem, metric: MetricName) -> list[Grid]:
    grid = _added(p=(1,), scaling=("rank",), feature_weights=("learned",))
    return [grid] if _fits(problem, "minkowski", 2) else []


def _learned_metric(problem: Problem, metric: MetricName) -> list[Grid]:
    space = Space("nca", "minmax", "none")
    suits = _fits(problem, "nca") and problem.n_rows >= 50 * space.n_learned(problem)
    return [_added(scaling=("minmax",), distance=("nca",))] if suits else []


def _long_k(problem: Problem, metric: MetricName) -> list[Grid]:
    spaces = [_added(feature_weights=("correlation",)), *_learned_weights(problem, metric)]
    grids = [replace(grid, k=_LONG_K, vote=("uniform", "inverse")) for grid in spaces]
    return grids if problem.n_rows >= _LONG_K_ROWS else []


def _linear_vote(problem: Problem, metric: MetricName) -> list[Grid]:
    spaces = [_added(feature_weights=("none", "correlation")), *_learned_weights(problem, metric)]
    suits = not problem.n_classes and problem.n_features <= _MOST_LINEAR_COLUMNS and not problem.nominal.all()
    return [replace(grid, k=_LINEAR_K, vote=("linear",)) for grid in spaces] if suits else []


def _balanced_vote(problem: Problem, metric: MetricName) -> list[Grid]:
    spaces = [FIRST_GRID, *_mahalanobis(problem, metric), *_learned_weights(problem, metric)]
    return [replace(grid, vote=("balanced",)) for grid in spaces] if Objective.of(metric).balanced else []


ADDITIONS: dict[str, Callable[[Problem, MetricName], list[Grid]]] = {
    "adaptive vote": _adaptive_vote,
    "rank scaling": _rank_scaling,
    "Mahalanobis": _mahalanobis,
    "discriminant": _discriminant,
    "VDM": _vdm,
    "MRM": _mrm,
    "learned weights": _learned_weights,
    "learned metric": _learned_metric,
    "k beyond 50": _long_k,
    "linear vote": _linear_vote,
    "balanced vote": _balanced_vote,
}
"""Stored results depend on these. A change needs a new protocol."""


def default_grids(problem: Problem, metric: MetricName) -> list[Grid]:
    return [FIRST_GRID, *(grid for addition in ADDITIONS.values() for grid in addition(problem, metric))]


# How many rows the default grid is validated on.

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
