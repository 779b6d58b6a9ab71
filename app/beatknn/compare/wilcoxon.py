"""Wilcoxon's signed-rank test for many samples at once, and Holm's correction.

SciPy's test is exact under ties only by enumerating sign changes, which takes seconds at 13 datasets
and is not done beyond. Accuracies tie often, and a leaderboard runs hundreds of tests in a request.
"""

from functools import lru_cache
from typing import Literal

import numpy as np
from scipy.special import ndtr

from beatknn.compare.significance import ALPHA
from beatknn.problem import Floats

MAX_EXACT = 50


def mid_ranks(ascending: Floats) -> Floats:
    """Ranks from 1 along each sorted row; equal values share the mean of their ranks."""
    width = ascending.shape[1]
    position = np.arange(1, width + 1, dtype=np.int32)
    step = ascending[:, 1:] != ascending[:, :-1]
    edge = np.ones((len(ascending), 1), dtype=bool)
    first = np.maximum.accumulate(np.hstack([edge, step]) * position, axis=1)
    last_from_end = np.maximum.accumulate(np.hstack([step, edge])[:, ::-1] * position, axis=1)[:, ::-1]
    return np.asarray((first + (width + 1 - last_from_end)) / 2)


def signed_rank_test(differences: Floats) -> tuple[Floats, Floats]:
    """For each row: the two-sided p-value, and the positive less the negative rank sum.

    Zeros are left out. Exact up to MAX_EXACT other differences, ties included; normal beyond.
    """
    ordered = np.take_along_axis(differences, np.argsort(np.abs(differences), axis=1), axis=1)
    zeros = np.count_nonzero(ordered == 0, axis=1)
    ranks = (mid_ranks(np.abs(ordered)) - zeros[:, None]) * (ordered != 0)
    balance = (ranks * np.sign(ordered)).sum(axis=1)
    p_values = 2 * ndtr(-np.abs(balance) / np.sqrt(np.maximum((ranks**2).sum(axis=1), 1)))
    for row in np.flatnonzero(differences.shape[1] - zeros <= MAX_EXACT):
        doubled = tuple((2 * ranks[row, zeros[row] :]).astype(np.int64).tolist())
        p_values[row] = 2 * _null_distribution(doubled)[int(sum(doubled) / 2 - abs(balance[row]))]
    return np.minimum(p_values, 1.0), balance


def signed_rank_verdicts(p_values: Floats, balance: Floats) -> list[Literal["better", "worse", "inconclusive"]]:
    """From what `signed_rank_test` returns. The p-values may have been corrected."""
    return [
        "inconclusive" if p_value >= ALPHA else "better" if lead > 0 else "worse"
        for p_value, lead in zip(p_values, balance, strict=True)
    ]


@lru_cache(maxsize=256)
def _null_distribution(ranks: tuple[int, ...]) -> Floats:
    """P(sum of the positive ranks <= s) under random signs, for s up to half of the total."""
    ways = np.zeros(sum(ranks) // 2 + 1)
    ways[0] = 1
    for rank in ranks:
        ways[rank:] += ways[:-rank]
    return np.asarray(np.cumsum(ways) / 2.0 ** len(ranks))


def holm(p_values: Floats) -> Floats:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
