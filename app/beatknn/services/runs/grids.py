"""Summaries of the scores of a run's grid. It may be a union of grids, so some combinations may be missing."""

from dataclasses import dataclass

import numpy as np

from beatknn.knn.grid.settings import Setting
from beatknn.metrics import METRICS, MetricName
from beatknn.problem import Bools, Floats, Ints
from beatknn.staged import Arrays

_WEIGHTINGS = ("scaling", "feature_weights", "vote", "distance")
_PLAIN = Setting()
_PAPERS_CHOICE = {**{key: getattr(_PLAIN, key) for key in _WEIGHTINGS}, "scaling": "zscore"}


@dataclass(frozen=True, eq=False)
class Surface:
    """The score by k and p, with all else held."""

    held: dict[str, str]
    ks: Ints
    ps: Floats
    scores: Floats
    """(p, k). NaN where the grid has no such setting."""


@dataclass(frozen=True)
class OptionGain:
    """An option against its default (`plain`), over the pairs of settings that differ in nothing else."""

    key: str
    value: str
    plain: str
    pairs: int
    best_without: float
    best_with: float
    best_gain: float
    median_gain: float


def surface(grid: Arrays) -> Surface:
    """For equal votes on standardised features, as in Kordos's figures; else the grid's fullest slice."""
    held = _PAPERS_CHOICE
    if not _matching(grid, held).any():
        slices = np.column_stack([grid[key] for key in _WEIGHTINGS])
        names, sizes = np.unique(slices, axis=0, return_counts=True)
        held = dict(zip(_WEIGHTINGS, names[sizes.argmax()].tolist(), strict=True))
    rows = _matching(grid, held)
    (ks, k_at), (ps, p_at) = (np.unique(grid[key][rows], return_inverse=True) for key in ("k", "p"))
    scores = np.full((len(ps), len(ks)), np.nan)
    scores[p_at, k_at] = grid["score"][rows]
    return Surface(held, ks, ps, scores)


def _matching(grid: Arrays, held: dict[str, str]) -> Bools:
    return np.asarray(np.all([grid[key] == value for key, value in held.items()], axis=0))


def gains_by_option(grid: Arrays, metric: MetricName) -> list[OptionGain]:
    """The best score with and without each scaling, weighting, vote and distance. A positive gain favours it."""
    sign = METRICS[metric].sign
    merit = sign * grid["score"]
    coded = {key: np.unique(grid[key], return_inverse=True) for key in ("k", "p", *_WEIGHTINGS)}
    found = []
    for key in _WEIGHTINGS:
        others = [coding for name, coding in coded.items() if name != key]
        rest = np.ravel_multi_index([codes for _, codes in others], [len(values) for values, _ in others])
        plain = getattr(_PLAIN, key)
        without = grid[key] == plain
        for code, value in enumerate(coded[key][0].tolist()):
            having = coded[key][1] == code
            _, here, there = np.intersect1d(rest[having], rest[without], return_indices=True)
            if value == plain or not len(here):
                continue
            ours, theirs = merit[having][here], merit[without][there]
            figures = (
                sign * theirs.max(),
                sign * ours.max(),
                ours.max() - theirs.max(),
                np.median(ours - theirs),
            )
            found.append(OptionGain(key, value, plain, len(here), *map(float, figures)))
    return found
