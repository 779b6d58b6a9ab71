"""One table of results, datasets × methods, and what follows from it: mean ranks, tests and a diagram's groups.

The leaderboard, a comparison, its gate and a report each fill a `Results`, and ask it the same questions. A cell is a
method's *gain* over tuned k-NN (see `Metric.gain`). Datasets that are copies of one table are averaged first, so that
they count once.

Two methods get two tests, because there are two questions:

- *On these datasets*: is the mean gain above 0? Only each dataset's test rows are taken as a sample, so a few
  datasets can decide it.
- *On datasets like these*: the datasets are a sample too. That is Wilcoxon's signed-rank test.
"""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from beatknn.compare.significance import ALPHA
from beatknn.metrics import Metric
from beatknn.problem import Bools, Floats, Ints, Verdict

GAIN_DECIMALS = 10
"""Gains are compared after rounding, so that summation order cannot break a tie."""
MEAN_GAIN_MARGIN = 0.01
"""One point of a score, or 1% of the baseline's error."""
MANY_DEGREES = 1e9
"""Degrees of freedom at which Student's t is the normal distribution."""
MAX_EXACT = 50
"""Up to so many tables, Wilcoxon's test is exact."""

Pair = tuple[int, int]
"""Two methods, by their columns. A positive figure favours the first."""
RankVerdict = Literal["better", "worse", "inconclusive"]


@dataclass(frozen=True)
class Difference:
    """How much better one method is than another, with Student's t distribution around it."""

    value: float
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def with_errors(cls, value: float, errors: Floats, degrees: Floats) -> "Difference":
        """Adds up independent standard errors, with Welch and Satterthwaite's degrees of freedom."""
        largest = float(errors.max())
        if not largest:
            return cls(value, 0.0, MANY_DEGREES)
        variances, degrees = (errors[errors > 0] / largest) ** 2, degrees[errors > 0]
        pooled_degrees = float(variances.sum() ** 2 / (variances**2 / degrees).sum())
        return cls(value, largest * math.sqrt(variances.sum()), min(pooled_degrees, MANY_DEGREES))

    def times(self, scale: float) -> "Difference":
        return Difference(self.value * scale, self.standard_error * scale, self.degrees_of_freedom)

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


@dataclass(frozen=True)
class PairResult:
    """One method against another, on the tables that both have."""

    wins: int
    ties: int
    losses: int
    mean_gain: float
    on_these_datasets: Difference | None
    """The mean gain on the tables that have a test of their own. None if there are none."""
    p_value: float
    """On datasets like these."""
    rank_balance: float
    """Wilcoxon's positive rank sum less the negative one."""

    def on_datasets_like_these(self, p_value: float | None = None) -> RankVerdict:
        """By its own p-value, or by a corrected one."""
        if (self.p_value if p_value is None else p_value) >= ALPHA:
            return "inconclusive"
        return "better" if self.rank_balance > 0 else "worse"


@dataclass(frozen=True, eq=False)
class Results:
    """The table of results.

    Examples
    --------
    The first two datasets are copies of one table, so the first method wins twice, not three times.

    >>> results = Results(np.array([[0.02, 0], [0.04, 0], [0.01, 0], [-0.01, 0]]), numbered("aabc"))
    >>> (found,) = results.test([(0, 1)])
    >>> found.wins, found.losses, round(found.mean_gain, 3)
    (2, 1, 0.01)
    """

    gains: Floats
    """A row a dataset and a column a method, with NaN where there is no result. Tuned k-NN's column is all 0."""
    tables: Ints
    """A number for each dataset, from `numbered`. Copies of a table have the same one."""

    @property
    def n_tables(self) -> int:
        return int(self.tables.max(initial=-1)) + 1

    @cached_property
    def table_gains(self) -> Floats:
        return by_table(self.gains, self.tables)

    @cached_property
    def mean_ranks(self) -> dict[int, float]:
        """Of the methods that have every table, by column. On each table the best of them has rank 1."""
        complete = np.flatnonzero(~np.isnan(self.table_gains).any(axis=0))
        losses = -self.table_gains[:, complete].round(GAIN_DECIMALS)
        order = np.argsort(losses, axis=1)
        sums = np.bincount(order.ravel(), mid_ranks(np.take_along_axis(losses, order, axis=1)).ravel())
        return dict(zip(complete.tolist(), (sums / self.n_tables).tolist(), strict=True))

    def test(
        self, pairs: Sequence[Pair], errors: Floats | None = None, degrees: Floats | None = None
    ) -> list[PairResult]:
        """Both tests of each pair, not corrected. The two of a pair must share a table.

        `errors` and `degrees` have a row a dataset and a column a pair. They are the standard error of the pair's
        difference in gain there, and its degrees of freedom; NaN where there is no test. Copies of a table share their
        rows, so their errors are averaged as their gains are.
        """
        leads = self._leads(pairs)
        p_values, balances = signed_rank_test(np.nan_to_num(leads))  # it leaves zeros out, and so the missing tables
        means: list[Difference | None] = [None] * len(pairs)
        if errors is not None and degrees is not None:
            means = list(map(_mean_of, leads, by_table(errors, self.tables).T, by_table(degrees, self.tables).T))
        counts = (outcome.sum(axis=1).tolist() for outcome in (leads > 0, leads == 0, leads < 0))
        columns = (*counts, np.nanmean(leads, axis=1).tolist(), means, p_values.tolist(), balances.tolist())
        return [PairResult(*fields) for fields in zip(*columns, strict=True)]

    def groups(self, best_first: Sequence[int], p_values: Mapping[Pair, float]) -> list[list[int]]:
        """A critical-difference diagram's bars: the longest runs of these methods within which no two differ.

        `p_values` are those that the table beside the diagram shows, so that the two cannot disagree. Any other pair
        gets Wilcoxon's test, with Holm's correction over those other pairs.
        """
        known = {frozenset(pair): p_value for pair, p_value in p_values.items()}
        if others := [pair for pair in combinations(best_first, 2) if frozenset(pair) not in known]:
            corrected = holm(signed_rank_test(self._leads(others))[0])
            known |= dict(zip(map(frozenset, others), corrected.tolist(), strict=True))
        differs = np.array([[known.get(frozenset((a, b)), 1.0) < ALPHA for b in best_first] for a in best_first])
        return [list(best_first[run]) for run in _runs_without_a_difference(differs)]

    def _leads(self, pairs: Sequence[Pair]) -> Floats:
        """A row a pair, and a column a table."""
        first, second = np.array(pairs, np.int64).reshape(-1, 2).T
        return np.asarray(self.table_gains.T[first] - self.table_gains.T[second]).round(GAIN_DECIMALS)


def _mean_of(leads: Floats, errors: Floats, degrees: Floats) -> Difference | None:
    tested = ~np.isnan(leads + errors)
    if not tested.any():
        return None
    return Difference.with_errors(float(leads[tested].mean()), errors[tested] / tested.sum(), degrees[tested])


def _runs_without_a_difference(differs: Bools) -> list[slice]:
    """`differs[i, j]` is about methods in the order of their rank."""
    count, runs, reached = len(differs), [], 0
    for start in range(count):
        stop = max(reached, start + 1)
        while stop < count and not differs[start:stop, stop].any():
            stop += 1
        if stop > max(reached, start + 1):
            runs.append(slice(start, stop))
        reached = stop
    return runs


def gain_scale(metric: Metric, baseline_score: float) -> float:
    """Times this, a difference in the metric's units is a gain. NaN if that is a share of an error of 0."""
    if not metric.relative:
        return 1.0
    return 1 / baseline_score if baseline_score else np.nan


def gain_unit(metric: Metric) -> str:
    """The unit of 100 times a gain."""
    return f"percent of k-NN's {metric.label}" if metric.relative else f"points of {metric.label}"


# A method that was run with several seeds fills one cell.


def deviation(scores: Sequence[float]) -> float | None:
    """The standard deviation over the seeds. None for a single one."""
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else None


def over_seeds(
    value: float, errors: Floats, degrees: Floats, *scores: Sequence[float], one_method: bool = False
) -> Difference | None:
    """The test of `value`, a difference between mean scores over seeds. None if a seed's error is NaN.

    `errors` and `degrees` are from the single seeds' tests, and `scores` has each side's scores. All seeds share the
    test rows, so the rows' part of the error does not shrink with more seeds. Each side adds the variance of its mean.
    If the sides are two commits of `one_method`, a side with a single seed is taken to vary as the other does.
    """
    if np.isnan(errors).any():
        return None
    parts = [(math.hypot(*errors) / math.sqrt(len(errors)), float(degrees.min()))]
    lent = one_method and min(map(len, scores)) == 1
    parts += [
        (spread * math.sqrt(1 / len(side) + lent), len(side) - 1) for side in scores if (spread := deviation(side))
    ]
    return Difference.with_errors(value, *np.array(parts).T)


def verdict_over_seeds(found: Difference | None, margin: float, of_seeds: Collection[Verdict | None]) -> Verdict:
    """A dataset's own test may hold a verdict back, so a mean is `better` or `worse` only if one of its seeds is."""
    verdict = found.verdict(margin=margin) if found else "inconclusive"
    return verdict if verdict == "equivalent" or verdict in of_seeds else "inconclusive"


# Wilcoxon's test for many samples at once, and Holm's correction. SciPy's test is exact under ties only by enumerating
# sign changes, which takes seconds at 13 datasets. Accuracies tie often, and a leaderboard runs hundreds of tests.


def datasets_needed(n_pairs: int = 1) -> int:
    """The fewest tables on which Wilcoxon's test can give a verdict, after Holm's correction over so many pairs.

    A method that wins on all of n tables has p = 2 / 2ⁿ.
    """
    return math.floor(math.log2(2 * n_pairs / ALPHA)) + 1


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


# Copies of a table.


def numbered(keys: Sequence[object]) -> Ints:
    """Equal keys get equal numbers, from 0 in the order of their first appearance."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def by_table(values: Floats, tables: Ints) -> Floats:
    """From a row a dataset to a row a table: the mean over its copies, NaN left out. `tables` is from `numbered`."""
    order = np.argsort(tables, kind="stable")
    starts = np.unique(tables[order], return_index=True)[1]
    if len(starts) == len(tables):
        return values
    sums, counts = (np.add.reduceat(part[order], starts) for part in (np.nan_to_num(values), ~np.isnan(values)))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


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
