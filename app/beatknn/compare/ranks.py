"""Methods across datasets: mean ranks, wins and losses against k-NN, and which differences hold."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Generic, Literal, TypeVar

import numpy as np

from beatknn.compare.significance import ALPHA
from beatknn.compare.wilcoxon import holm, mid_ranks, signed_rank_test, signed_rank_verdicts
from beatknn.metrics import METRICS
from beatknn.metrics.record import WORST_GAIN as WORST_GAIN
from beatknn.problem import Bools, Floats, MetricName

__all__ = [
    "RankedMethod",
    "Ranking",
    "UnrankedMethod",
    "gain",
    "mean_ranks_of",
    "rank_methods",
    "runs_without_a_difference",
]

Method = TypeVar("Method", bound=Hashable)
Dataset = TypeVar("Dataset", bound=Hashable)

MAX_DIAGRAM_METHODS = 25
MIN_DATASETS = 6

GAIN_DECIMALS = 10
"""Gains are compared after rounding, so that summation order cannot break a tie."""


@dataclass(frozen=True)
class RankedMethod(Generic[Method]):
    method: Method
    rank: int
    """Place by mean rank, from 1; equal mean ranks share a place."""
    mean_rank: float
    mean_gain: float
    wins: int
    ties: int
    losses: int
    p_value: float | None
    """Wilcoxon's against the baseline. None for the baseline, like the two below."""
    p_holm: float | None
    """Corrected over all the ranked methods, for a reader who picks the best of them."""
    verdict: Literal["better", "worse", "inconclusive"] | None
    """From `p_value`, so that it does not depend on which other methods are ranked."""


@dataclass(frozen=True)
class UnrankedMethod(Generic[Method]):
    method: Method
    datasets: int
    mean_gain: float
    wins: int
    ties: int
    losses: int


@dataclass(frozen=True)
class Ranking(Generic[Method]):
    datasets: int
    ranked: list[RankedMethod[Method]]
    """The baseline and every method that has all datasets, best first."""
    unranked: list[UnrankedMethod[Method]]
    """Methods with only some of the datasets, most first."""
    diagram: list[Method]
    """Those of `ranked` that a critical-difference diagram shows: the best ones and the baseline."""
    groups: list[list[Method]]
    """The diagram's bars: longest runs of two or more of `diagram` within which no pair differs."""
    notes: list[str]


def gain(score: float, baseline_score: float, metric: MetricName) -> float:
    """The difference in score, or the share of the baseline's error that the method removes."""
    return METRICS[metric].gain(score, baseline_score)


def rank_methods(
    gains: Mapping[Method, Mapping[Dataset, float]],
    datasets: Sequence[Dataset],
    baseline: Method,
    *,
    with_groups: bool = True,
) -> Ranking[Method]:
    """Rank by gain over `baseline`, which need not be in `gains`. Other datasets' gains are ignored.

    The diagram's groups take a test of every pair, which is most of the cost; `with_groups=False` leaves them out.
    """
    suite = dict.fromkeys(datasets)
    if not suite:
        return Ranking(0, [], [], [], [], [])
    methods, rows, unranked = [baseline], [[0.0] * len(suite)], []
    for method, by_dataset in gains.items():
        if method == baseline:
            continue
        if len(by_dataset) >= len(suite) and suite.keys() <= by_dataset.keys():
            methods.append(method)
            rows.append([by_dataset[dataset] for dataset in suite])
        elif some := [value for dataset, value in by_dataset.items() if dataset in suite]:
            unranked.append(_unranked(method, some))
    unranked.sort(key=lambda entry: (-entry.datasets, -entry.mean_gain))

    table = np.array(rows).round(GAIN_DECIMALS)
    mean_ranks = mean_ranks_of(table)
    order = np.lexsort((-table.mean(axis=1), mean_ranks)).tolist()
    entries = _ranked(methods, table, mean_ranks)
    shown = order[:MAX_DIAGRAM_METHODS]
    if 0 not in shown:
        shown[-1] = 0
    p_values = [entries[index].p_value for index in shown]
    runs = runs_without_a_difference(_differing_pairs(table[shown], p_values)) if with_groups else []
    diagram = [methods[index] for index in shown]
    return Ranking(
        datasets=len(suite),
        ranked=[entries[index] for index in order],
        unranked=unranked,
        diagram=diagram,
        groups=[diagram[run] for run in runs],
        notes=_notes(len(suite), len(methods)),
    )


def _unranked(method: Method, gains: list[float]) -> UnrankedMethod[Method]:
    tie = 0.5 * 10.0**-GAIN_DECIMALS
    wins, losses = sum(value > tie for value in gains), sum(value < -tie for value in gains)
    return UnrankedMethod(method, len(gains), fmean(gains), wins, len(gains) - wins - losses, losses)


def mean_ranks_of(table: Floats) -> Floats:
    """`table` has a row a method and a column a dataset. The largest value of a column has rank 1."""
    losses = -table.T
    order = np.argsort(losses, axis=1)
    ranks = mid_ranks(np.take_along_axis(losses, order, axis=1))
    return np.asarray(np.bincount(order.ravel(), ranks.ravel()) / table.shape[1])


def _ranked(methods: list[Method], table: Floats, mean_ranks: Floats) -> list[RankedMethod[Method]]:
    """An entry for each row of `table`, of which the first is the baseline's."""
    p_values, balance = signed_rank_test(table[1:])
    tests = p_values.tolist(), holm(p_values).tolist(), signed_rank_verdicts(p_values, balance)
    columns = (
        (np.sort(mean_ranks).searchsorted(mean_ranks) + 1).tolist(),
        mean_ranks.tolist(),
        table.mean(axis=1).tolist(),
        *(outcome.sum(axis=1).tolist() for outcome in (table > 0, table == 0, table < 0)),
        *([None, *column] for column in tests),
    )
    return [RankedMethod(*fields) for fields in zip(methods, *columns, strict=True)]


def _differing_pairs(table: Floats, p_against_baseline: list[float | None]) -> Bools:
    """Pairs with the baseline keep the table's p-values, so that diagram and table cannot disagree."""
    count, baseline = len(table), p_against_baseline.index(None)
    first, second = np.triu_indices(count, 1)
    others = (first != baseline) & (second != baseline)
    first, second = first[others], second[others]
    differs = np.zeros((count, count), dtype=bool)
    differs[first, second] = holm(signed_rank_test((table[first] - table[second]).round(GAIN_DECIMALS))[0]) < ALPHA
    differs[baseline] = differs[:, baseline] = [p is not None and p < ALPHA for p in p_against_baseline]
    return differs


def runs_without_a_difference(differs: Bools) -> list[slice]:
    """A critical-difference diagram's bars. `differs[i, j]`, for i < j, is about methods in the order of their rank."""
    count, runs, reached = len(differs), [], 0
    for start in range(count):
        stop = max(reached, start + 1)
        while stop < count and not differs[start:stop, stop].any():
            stop += 1
        if stop > max(reached, start + 1):
            runs.append(slice(start, stop))
        reached = stop
    return runs


def _notes(n_datasets: int, n_methods: int) -> list[str]:
    notes = []
    if n_datasets < MIN_DATASETS:
        notes.append(
            f"With fewer than six datasets (here {n_datasets}) no signed-rank test can reach 5%: "
            "the ranks describe these datasets and show nothing beyond them."
        )
    if n_methods > MAX_DIAGRAM_METHODS:
        notes.append(f"The diagram shows {MAX_DIAGRAM_METHODS} of the {n_methods} ranked methods.")
    return notes
