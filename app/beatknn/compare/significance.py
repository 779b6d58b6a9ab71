"""Significance tests: the standard error and degrees of freedom of a pooled score, or of a difference between two.

A mean of fold scores is not the pooled score when folds are uneven, when a fold lacks a class, or for RMSE and AUC. So
the tests work from each row's influence on its repeat's pooled score (see `beatknn.metrics`). Influences sum to
zero, and an interval made from them is centred on the very figure that is reported.

Rows give a variance with hundreds of degrees of freedom, where ten folds give nine. But their losses are not
independent, as the models that predict them share training rows, so the plain test calls equal learners different
about twice too often. The variance factor of `PairedRows` makes up for that. Its three allowances are the round figures
with which the test holds its level in `benchmarks/verdict`; no unbiased estimate exists (Bengio and Grandvalet 2004).

Each test is a class that is built from a dataset's folds, and whose `estimate` can then be called for any method. All
end in the one formula of `Terms.standard_error`, and differ in what they take as a unit and in the variance factor.
A protocol names its test by its key in `TESTS`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from scipy.special import stdtr, stdtrit

from beatknn.errors import InputError, UndefinedMetricError
from beatknn.metrics import Metric, TestRows, root_mean_square
from beatknn.problem import Bools, Floats, Folds, Ints, Predictions, Problem

MAX_ERROR = 1e300
"""Sums of errors over millions of rows stay finite below this."""


@dataclass(frozen=True, eq=False)
class Pooled:
    """A score, or the difference between two."""

    by_repeat: Floats
    """(repeats,)"""
    influences: Floats
    """(repeats, rows) 0 where a row is never tested."""
    effective_rows: int
    """The rows that limit what is known of it: see `Metric.effective_rows`."""

    @property
    def value(self) -> float:
        return float(self.by_repeat.mean())

    def minus(self, other: "Pooled") -> "Pooled":
        return Pooled(self.by_repeat - other.by_repeat, self.influences - other.influences, self.effective_rows)


def rows_of(
    problem: Problem, predictions: Predictions, repeat: int, rows: Ints | Bools, *, confidences: bool
) -> TestRows:
    """Some rows of one repeat, ready for a scorer. Their confidences are checked and copied only if asked for."""
    given = predictions.confidences if confidences else None
    probabilities = None if given is None else as_probabilities(given[repeat, rows])
    return TestRows(problem.y[rows], predictions.values[repeat, rows], probabilities, problem.positive_class)


def repeats_of(problem: Problem, folds: Folds, predictions: Predictions, *, confidences: bool) -> Iterator[TestRows]:
    for repeat, tested in enumerate(folds.tested):
        yield rows_of(problem, predictions, repeat, tested, confidences=confidences)


def pool(problem: Problem, folds: Folds, predictions: Predictions, metric: Metric) -> Pooled:
    by_repeat, influences, tested = np.empty(folds.n_repeats), np.zeros(folds.fold_of.shape), folds.tested
    for repeat, rows in enumerate(repeats_of(problem, folds, predictions, confidences=metric.needs_confidences)):
        if unusable := np.count_nonzero(~(np.abs(rows.truth / 2 - rows.predicted / 2) <= MAX_ERROR / 2)):
            raise InputError(
                f"{unusable} of the predictions are missing, infinite or more than {MAX_ERROR:g} from "
                "their targets. Give a finite prediction for every tested row."
            )
        by_repeat[repeat], influences[repeat, tested[repeat]] = metric.scorer(rows)
    every_tested = rows_of(problem, predictions, 0, np.flatnonzero(tested.any(axis=0)), confidences=False)
    return Pooled(by_repeat, influences, metric.effective_rows(every_tested))


def fold_scores(problem: Problem, folds: Folds, predictions: Predictions, metric: Metric) -> list[float]:
    """The metric within each test fold, in the order of `Folds.splits`.

    Empty if some fold gives it no value, as one without a positive row does for AUC.
    """
    scores = []
    for repeat, fold in folds.splits():
        rows = np.flatnonzero(folds.fold_of[repeat] == fold)
        try:
            scores.append(
                metric.score(rows_of(problem, predictions, repeat, rows, confidences=metric.needs_confidences))
            )
        except UndefinedMetricError:
            return []
    return scores


def as_probabilities(confidences: Floats) -> Floats:
    with np.errstate(all="ignore"):
        totals = confidences.sum(axis=1, keepdims=True)
    if not (confidences.min() >= 0 and totals.min() > 0 and np.isfinite(totals).all()):
        raise UndefinedMetricError(
            "The confidences are not probabilities: some are missing or negative, or a row's are all 0."
        )
    # Rows that sum to 1 but for rounding stay as they are, so that equal confidences stay equal.
    return np.asarray(confidences / np.where(np.abs(totals - 1) < 1e-4, 1.0, totals))


ALPHA = 0.05
POWER = 0.8

ROUNDING_NOISE = 1e-9
"""A spread below this share of the figure comes from the order of sums, not from the data."""

Unit = Literal["fold", "row", "group", "block"]


@dataclass(frozen=True, eq=False)
class Terms:
    """One term for each unit that a test takes as independent. From these a reader can recompute the test."""

    unit: Unit
    first_rows: Ints
    """(terms,) The position of each unit's first row, which names it."""
    repeats: Ints | None
    """(terms,) None if each term is an average over the repeats."""
    weights: Floats
    """(terms,) They sum to 1."""
    deviations: Floats
    """(terms,) Each unit's own value of the figure, minus the figure. Their weighted mean is 0."""
    variance_factor: float = 1.0
    """Allows for what the units' spread does not show: the variance that comes from the training rows."""

    @cached_property
    def standard_error(self) -> float:
        """√(factor × Σ w² deviation² / (1 − w)). With equal weights and a factor of 1, this is s / √n."""
        if (count := len(self.weights)) < 2:
            return 0.0
        parts = self.deviations * (self.weights / np.sqrt(1 - self.weights))
        return root_mean_square(parts) * float(np.sqrt(count * self.variance_factor))


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    standard_error: float
    degrees_of_freedom: float
    """0 when one test row or group leaves nothing to estimate a spread from."""
    units: int
    """How many independent rows or groups were tested."""
    test: str
    """Its name, as it reads after "by the"."""
    terms: Terms

    def interval(self) -> tuple[float, float]:
        half = float(stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2)) * self.standard_error
        return self.value - half, self.value + half

    def probability_below(self, bound: float) -> float:
        if not self.standard_error:
            return float(self.value < bound)
        return float(stdtr(self.degrees_of_freedom, (bound - self.value) / self.standard_error))

    def p_value(self) -> float:
        """Two-sided, against 0. When every unit shows the same difference it is the sign test's."""
        if not self.standard_error:
            return min(1.0, 2 * 0.5**self.units) if self.value else 1.0
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))

    def widened_to(self, reach: float) -> "Estimate":
        """With a standard error at which the interval reaches at least so far to each side."""
        error = max(self.standard_error, reach / float(stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2)))
        times = (error / self.standard_error) ** 2 if self.standard_error else 1.0
        terms = replace(self.terms, variance_factor=self.terms.variance_factor * times)
        return replace(self, standard_error=error, terms=terms)

    def detectable(self) -> float:
        """The true difference that this test would find four times in five."""
        return float(stdtrit(self.degrees_of_freedom, [1 - ALPHA / 2, POWER]).sum()) * self.standard_error


def estimate_from(value: float, terms: Terms, degrees: float, units: int, test: str) -> Estimate:
    error = terms.standard_error if terms.standard_error > ROUNDING_NOISE * abs(value) else 0.0
    return Estimate(value, error, max(degrees, 0), units, test, terms)


class Units:
    """The tested rows, gathered into what a test takes as independent: rows, groups or blocks of time.

    A row that is tested in several repeats is still one row: its influences are averaged.
    """

    def __init__(self, folds: Folds, unit: Unit, unit_of_row: Ints) -> None:
        tested = folds.tested
        self.unit, self._rows = unit, np.flatnonzero(tested.any(axis=0))
        _, first, self._unit_of = np.unique(unit_of_row[self._rows], return_index=True, return_inverse=True)
        self.first_rows = self._rows[first]
        # What one prediction counts for in the mean of the repeats' scores.
        self._row_weights = 1 / (tested.sum(axis=1) * folds.n_repeats)
        self.weights = self._sums(tested.astype(np.float64))

    def __len__(self) -> int:
        return len(self.weights)

    def _sums(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._unit_of, (self._row_weights @ values)[self._rows]), np.float64)

    def terms(self, pooled: Pooled, variance_factor: float = 1.0) -> Terms:
        deviations = self._sums(pooled.influences) / self.weights
        return Terms(self.unit, self.first_rows, None, self.weights, deviations, variance_factor)


def effective_degrees(weights: Floats) -> float:
    """Bell and McCaffrey's degrees of freedom for a mean over units of these sizes: n − 1 if even, else fewer."""
    if np.allclose(weights, weights[0], rtol=1e-9, atol=0):
        return len(weights) - 1
    parts = weights**2 / (1 - weights)
    return float(1 / (np.sum(weights**2) + parts.sum() ** 2 - np.sum(parts**2)))


def fold_sizes(folds: Folds) -> tuple[Ints, Ints]:
    """The numbers of test rows and of training rows, each of shape (repeats, folds)."""
    n_folds, n_rows = folds.n_folds, folds.fold_of.shape[1]
    tested = np.array([np.bincount(fold_of[fold_of >= 0], minlength=n_folds) for fold_of in folds.fold_of])
    left_out = tested[:, ::-1].cumsum(axis=1)[:, ::-1] if folds.forward else tested
    return tested, n_rows - left_out


DOMINANT_SHARE = 0.3
DOMINANT_TIMES_EVEN = 1.5
"""A fold or group dominates if it has over 30% of the test rows, and over 1.5 times an even share."""


class CorrectedT:
    """Protocol 1's test: Nadeau and Bengio's corrected resampled t-test.

    It takes the spread of J fold values, with s²/J widened to (1/J + test rows / training rows) × s². A single split
    has no such spread, so a score's interval then comes from its test rows; see also `verdict_test`.

    The formula counts every fold alike. A fold that holds most rows sets the pooled figure, so it cannot deviate from
    it, and the spread comes out far too small. Where one dominates, each is therefore weighted by its rows, and the
    degrees of freedom fall.
    """

    allows_for_doubts = False

    def __init__(self, problem: Problem, folds: Folds) -> None:
        self._folds, self._tested = folds, folds.tested
        self._unit: Unit = "row" if problem.groups is None else "group"
        self._unit_of_row = np.arange(problem.n_rows) if problem.groups is None else problem.groups
        self._units = Units(folds, self._unit, self._unit_of_row)
        self._sizes, training_sizes = fold_sizes(folds)
        self._variance_factor = float(1 + self._sizes.size * self._sizes.mean() / training_sizes.mean())
        self._first_rows = np.concatenate(
            [np.unique(fold_of, return_index=True)[1][-folds.n_folds :] for fold_of in folds.fold_of]
        )

    def estimate(self, pooled: Pooled) -> Estimate:
        if self._sizes.size == 1:
            terms, test = self._units.terms(pooled), f"paired t-test over the test {self._unit}s"
            terms, degrees = _weigh(terms, terms.weights[None])
        else:
            shares = self._sizes / self._sizes.sum(axis=1, keepdims=True)
            (terms, degrees), test = _weigh(self._fold_terms(pooled, shares), shares), "corrected resampled t-test"
            if self._folds.n_folds == 1:
                degrees = self._folds.n_repeats - 1
            largest = max(float(np.abs(pooled.influences).max()) / len(self._units), abs(pooled.value))
            if terms.standard_error <= ROUNDING_NOISE * largest:
                # Folds that agree exactly are luck, not certainty: take the spread that their rows imply.
                terms = self._terms_within_folds(pooled)
        return estimate_from(pooled.value, terms, min(degrees, pooled.effective_rows - 1), len(self._units), test)

    def _fold_terms(self, pooled: Pooled, shares: Floats) -> Terms:
        """Evenly weighted, with the pooled figure as their mean. For even folds, the folds' own accuracies."""
        n_repeats, n_folds = shares.shape
        deviations = [
            offset + np.bincount(fold_of[tested], influences[tested], n_folds) * (n_folds / np.count_nonzero(tested))
            for fold_of, tested, offset, influences in zip(
                self._folds.fold_of, self._tested, pooled.by_repeat - pooled.value, pooled.influences, strict=True
            )
        ]
        repeats, even = np.repeat(np.arange(n_repeats), n_folds), np.full(shares.size, 1 / shares.size)
        return Terms("fold", self._first_rows, repeats, even, np.concatenate(deviations), self._variance_factor)

    def _terms_within_folds(self, pooled: Pooled) -> Terms:
        """The rows or groups of every repeat, in place of the folds."""
        parts = []
        for fold_of, score, influences in zip(self._folds.fold_of, pooled.by_repeat, pooled.influences, strict=True):
            units = Units(Folds(fold_of[None]), self._unit, self._unit_of_row)
            terms = units.terms(Pooled(score[None], influences[None], pooled.effective_rows))
            parts.append(_weigh(terms, terms.weights[None])[0])
        n_repeats, count = len(parts), len(parts[0].weights)
        # The spread within a repeat has count − 1 degrees of freedom, where the formula would take all repeats' − 1.
        within = (n_repeats * count - 1) / (n_repeats * max(count - 1, 1))
        return Terms(
            self._unit,
            np.concatenate([part.first_rows for part in parts]),
            np.repeat(np.arange(n_repeats), [len(part.weights) for part in parts]),
            np.concatenate([part.weights for part in parts]) / n_repeats,
            np.concatenate([part.deviations for part in parts]),
            self._variance_factor * within,
        )


def _weigh(terms: Terms, shares: Floats) -> tuple[Terms, float]:
    """The terms with even weights, or with their shares of the rows if one dominates; and the degrees of freedom.

    `shares` has a row for each repeat.
    """
    count = shares.shape[1]
    dominated = shares.max() > max(DOMINANT_SHARE, DOMINANT_TIMES_EVEN / count)
    weights = shares.ravel() / len(shares) if dominated else np.full(shares.size, 1 / shares.size)
    weighted = replace(terms, weights=weights, deviations=terms.deviations * (terms.weights / weights))
    return weighted, min(map(effective_degrees, shares)) if dominated else count - 1


SHARED_MODEL = 1 / 3
"""Times test rows / training rows: a lucky training set helps all the rows that it predicts."""
MUTUAL_TRAINING = 0.3
"""In cross-validation two rows each help to predict the other, so their losses move together."""
REPEATED = 0.2
"""Times 1 − 1 / repeats: repeats average away some of a row's own noise, but not what rows share."""

TIME_BLOCKS = 10
"""Rows near in time are alike, so in time order the unit is a long block."""


class PairedRows:
    """Protocol 2's test: a paired t-test on the rows (Bayle et al. 2020), widened for the part that training plays."""

    allows_for_doubts = False

    def __init__(self, problem: Problem, folds: Folds) -> None:
        if folds.forward:
            self._units = Units(folds, "block", _blocks_of_time(problem, folds))
        elif problem.groups is not None:
            self._units = Units(folds, "group", problem.groups)
        else:
            self._units = Units(folds, "row", np.arange(problem.n_rows))
        self._degrees = effective_degrees(self._units.weights)
        self._variance_factor = _variance_factor(folds)

    def estimate(self, pooled: Pooled) -> Estimate:
        terms = self._units.terms(pooled, self._variance_factor)
        degrees = min(self._degrees, pooled.effective_rows - 1)
        return estimate_from(
            pooled.value, terms, degrees, len(self._units), f"corrected t-test on paired {terms.unit}s"
        )


class FairPairedRows(PairedRows):
    """Protocol 3's test. It is protocol 2's, but gives no verdict that one of `fairness.doubts` would overturn."""

    allows_for_doubts = True


def _variance_factor(folds: Folds) -> float:
    """1.67 for ten folds, and 1.17 for one split with a third of the rows tested."""
    tested, trained = fold_sizes(folds)
    test_to_training = np.count_nonzero(folds.tested.any(axis=0)) * np.average(1 / trained, weights=tested)
    mutual = tested.size > 1 and not folds.forward
    return float(1 + SHARED_MODEL * test_to_training + MUTUAL_TRAINING * mutual + REPEATED * (1 - 1 / folds.n_repeats))


def _blocks_of_time(problem: Problem, folds: Folds) -> Ints:
    """Of about equal numbers of test rows. Equal times stay together."""
    times = folds.fold_of[0] if problem.times is None else problem.times
    of_tested = np.sort(times[folds.tested[0]])
    return np.asarray(of_tested.searchsorted(times) * TIME_BLOCKS // len(of_tested))


class SignificanceTest(Protocol):
    allows_for_doubts: bool

    def estimate(self, pooled: Pooled) -> Estimate: ...


TESTS: dict[str, Callable[[Problem, Folds], SignificanceTest]] = {
    "corrected_t": CorrectedT,
    "paired_rows": PairedRows,
    "fair_paired_rows": FairPairedRows,
}


def verdict_test(name: str, problem: Problem, folds: Folds) -> SignificanceTest:
    """The test that gives verdicts on these folds.

    On a single split, protocol 1's sees nothing of the luck of the training rows, and calls equal learners different
    up to twice too often. Protocol 2's stands in for it there.
    """
    test = TESTS[name]
    return (PairedRows if test is CorrectedT and len(folds.splits()) == 1 else test)(problem, folds)
