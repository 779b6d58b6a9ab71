"""Methods across datasets: their ranks, and the tests of their differences.

SciPy's test is exact under ties only by enumerating sign changes, which takes seconds at 13 datasets
and is not done beyond. Accuracies tie often, and a leaderboard runs hundreds of tests in a request.

*On these datasets*: is the mean gain above 0? Only each dataset's own test rows are taken as a sample, so a few
datasets can decide it. *On datasets like these*: the datasets are the sample too. That is Wilcoxon's test.
"""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import Generic, Literal, TypeVar

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from beatknn.compare.significance import ALPHA
from beatknn.metrics import METRICS, Metric, MetricName
from beatknn.problem import Bools, Floats, Ints, Verdict

# Wilcoxon's signed-rank test for many samples at once, and Holm's correction.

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


# Methods across datasets: mean ranks, wins and losses against k-NN, and which differences hold.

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


# Two methods across datasets. There are two questions, and each has its test.

MEAN_GAIN_MARGIN = 0.01
"""One point of a score, or 1% of the baseline's error."""

MANY_DEGREES = 1e9
"""Degrees of freedom at which Student's t is the normal distribution."""


@dataclass(frozen=True)
class MeanGain:
    value: float
    standard_error: float
    degrees_of_freedom: float

    @property
    def interval(self) -> tuple[float, float]:
        half_width = float(stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2)) * self.standard_error
        return self.value - half_width, self.value + half_width

    @property
    def p_value(self) -> float:
        if not self.standard_error:
            return 0.0 if self.value else 1.0
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))

    def verdict(self, p_value: float | None = None, margin: float = MEAN_GAIN_MARGIN) -> Verdict:
        """By its own p-value, or by a corrected one."""
        if (self.p_value if p_value is None else p_value) < ALPHA:
            return "better" if self.value > 0 else "worse"
        low, high = self.interval
        return "equivalent" if (-margin < low and high < margin) or low == high else "inconclusive"


def gain_scale(metric: Metric, baseline_score: float) -> float:
    """Times this, a difference in the metric's units is a gain. NaN if that is a share of an error of 0."""
    if not metric.relative:
        return 1.0
    return 1 / baseline_score if baseline_score else np.nan


def gain_unit(metric: Metric) -> str:
    """The unit of 100 times a gain."""
    return f"percent of k-NN's {metric.label}" if metric.relative else f"points of {metric.label}"


def mean_gain(gains: Floats, errors: Floats, degrees: Floats | None = None, tables: Ints | None = None) -> MeanGain:
    """The mean of datasets' gains, from their standard errors, with Welch and Satterthwaite's degrees of freedom.

    Datasets with the same code in `tables` are copies. They count as one, with their mean gain and their mean error,
    since their rows are the same. The codes run from 0 with no gap.
    """
    degrees = np.full(len(gains), MANY_DEGREES) if degrees is None else degrees
    if tables is not None:
        copies = np.bincount(tables)
        gains, errors, degrees = (np.bincount(tables, values) / copies for values in (gains, errors, degrees))
    largest = float(errors.max())
    if not largest:
        return MeanGain(float(gains.mean()), 0.0, MANY_DEGREES)
    variances = (errors / largest) ** 2
    return MeanGain(
        value=float(gains.mean()),
        standard_error=largest * float(np.sqrt(variances.sum())) / len(gains),
        degrees_of_freedom=min(float(variances.sum() ** 2 / (variances**2 / degrees).sum()), MANY_DEGREES),
    )


NORMAL_HALF_WIDTH = float(ndtri(1 - ALPHA / 2))
"""Where only an interval is known, its half-width over this stands in for the standard error, with MANY_DEGREES. The
mean's interval is then Banerjee's, which errs on the wide side."""


# Recognises a table that was uploaded before, so that it counts once across datasets.


def table_key(X: Floats, nominal: Bools) -> str:
    """A digest of the features that ignores names, the order of rows and of columns, and the file's format.

    The target is left out, so the key tells nothing of a sealed one. Keys are stored: a change here needs a migration.
    """
    columns = sorted(_column_digest(X[:, index], is_nominal) for index, is_nominal in enumerate(nominal))
    return hashlib.sha256(b"".join(columns)).hexdigest()[:32]


def _column_digest(values: Floats, is_nominal: bool) -> bytes:
    if is_nominal:
        # A category's code follows its name, so only the counts are compared.
        content = np.sort(np.unique(values, return_counts=True)[1]).astype("<i8")
        return hashlib.sha256(b"nominal" + content.tobytes()).digest()
    # Single precision, since formats differ in how many digits they keep. Adding 0 makes -0 and 0 the same bytes.
    with np.errstate(over="ignore"):
        return hashlib.sha256(np.sort(values[~np.isnan(values)].astype("<f4") + 0).tobytes()).digest()
