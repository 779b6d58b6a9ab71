"""The protocols: each fixes how folds are made, what the gold standard is, and which test gives the verdict.

A stored result names its protocol and never changes, so a protocol never changes once it is released. A stronger
baseline or a better test is a new record here. No other code asks for a protocol's number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from beatknn.errors import InputError
from beatknn.knn.baseline import Baseline, GridBaseline, LearnedBaseline
from beatknn.knn.folds import make_folds
from beatknn.knn.grid.default_grid import default_sample
from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.settings import FIRST_GRID, Grid, Setting
from beatknn.knn.grid.tuning import Tuning
from beatknn.knn.learned.cross_validation import Learning
from beatknn.knn.learned.recipes import PROTOCOL_2, PROTOCOL_3
from beatknn.knn.order import content_order, content_order_by_names, file_order, with_columns
from beatknn.metrics import MetricName
from beatknn.problem import NEVER_TESTED, Bools, Floats, Folds, Ints, Problem
from beatknn.staged import SizedStaged, run_here

_CLASSIC_WORK = 40
"""Sets the sample of the classic grid; see `default_sample`. Stored results rest on it."""


@dataclass(frozen=True)
class Protocol:
    """One protocol. Its methods take a problem with the columns as the file has them.

    Examples
    --------
    >>> X = np.r_[np.arange(10.0), np.arange(100.0, 110.0)][:, None]
    >>> problem = Problem(X, np.array([False]), np.repeat([0.0, 1.0], 10), n_classes=2)
    >>> protocol = PROTOCOLS[1]
    >>> folds, notes = protocol.make_folds(problem, folds=2)
    >>> result = run_here(protocol.baseline(problem, folds, metric="accuracy"))
    >>> result.model.predict(np.array([[104.5]])).values
    array([1.])
    """

    number: int
    column_order: Callable[[Problem, Floats | Ints], Ints | None]
    """The order in which the columns are read, from the problem and a last resort for ties."""
    suits_classes: bool
    """Whether the folds, and the default metric, adapt to the classes and groups: see `compare/fairness.py`."""
    gold_standard: Callable[..., Tuning | Learning]
    """It takes the problem, the folds, and the keywords `metric`, `seed`, `columns` and `shard_seconds`."""
    test: str
    """The key of the verdict's test in the registry of `beatknn.compare`."""
    words: str
    """What the gold standard is, as sentences for a paper's methods paragraph."""
    follows_data: bool = False
    """Whether the reader acts on the subjects, series, copies, identifiers and gap codes that it finds."""

    def arrange(self, problem: Problem, folds: Folds) -> Problem:
        """The problem with its columns in this protocol's order, for anything that is fitted inside the folds."""
        return with_columns(problem, self._columns_inside_folds(problem, folds)())

    def make_folds(self, problem: Problem, **options: Any) -> tuple[Folds, list[str]]:
        """The folds, and notes for the user. See `folds.make_folds` for the options."""
        return make_folds(problem, column_order=self.column_order, adapt=self.suits_classes, **options)

    def cross_validate(
        self, problem: Problem, folds: Folds, *, metric: MetricName, **options: Any
    ) -> Tuning | Learning:
        """The gold standard alone. Its result has `predictions`. The options are `seed` and `shard_seconds`."""
        columns = self._columns_inside_folds(problem, folds)
        return self.gold_standard(problem, folds, metric=metric, columns=columns, **options)

    def predict_split(
        self, problem: Problem, tested: Bools, *, metric: MetricName, seed: int = 0
    ) -> tuple[Floats, Floats | None]:
        """The gold standard's predictions and confidences for the tested rows, when it is fitted on the others.

        It runs on one thread, and takes a problem that has been through `arrange`.
        """
        split = Folds(np.where(tested, 0, NEVER_TESTED)[None], forward=problem.times is not None)
        work = self.gold_standard(problem, split, metric=metric, seed=seed)
        if isinstance(work, Tuning):
            found = run_here(work, threads=1).predictions
            return found.values[0, tested], None if found.confidences is None else found.confidences[0, tested]
        return work.fit_model(split=0).predict(problem.X[tested])[:2]

    def baseline(
        self, problem: Problem, folds: Folds, *, metric: MetricName, seed: int = 0, shard_seconds: float | None = None
    ) -> SizedStaged[Baseline]:
        """The gold standard on these folds, with all that stands beside it."""
        columns = self._columns_inside_folds(problem, folds)
        options: dict[str, Any] = {"metric": metric, "seed": seed, "columns": columns, "shard_seconds": shard_seconds}
        work = self.gold_standard(problem, folds, **options)
        if isinstance(work, Tuning):
            return GridBaseline(work, partial(self.fit, problem, seed=seed))
        return LearnedBaseline(work, _classic_grid(problem, folds, **options))

    def tune_classic(self, problem: Problem, folds: Folds, **options: Any) -> Tuning:
        """Classic k-NN alone, as it stands beside the learned k-NN. The options are `metric` and `seed`."""
        return _classic_grid(problem, folds, columns=self._columns_inside_folds(problem, folds), **options)

    def grid_baseline(self, problem: Problem, folds: Folds, *, seed: int = 0, **options: Any) -> SizedStaged[Baseline]:
        """`tune_grid`, with its choice fitted on all rows."""
        return GridBaseline(self.tune_grid(problem, folds, seed=seed, **options), partial(self.fit, problem, seed=seed))

    def tune_grid(
        self, problem: Problem, folds: Folds, *, metric: MetricName, grid: Grid | Sequence[Grid] | None, **options: Any
    ) -> Tuning:
        """A user's grid on these folds; None is the default grid. See `Tuning` for the options."""
        columns = self._columns_inside_folds(problem, folds)
        return Tuning(problem, folds, metric=metric, grid=grid, columns=columns, **options)

    def fit(self, problem: Problem, setting: Setting, *, seed: int = 0) -> FittedKNN:
        """k-NN with one setting, fitted on all rows. It predicts rows with the problem's own order of columns."""
        return FittedKNN(problem, setting, seed=seed, columns=self.column_order(problem, problem.y))

    def _columns_inside_folds(self, problem: Problem, folds: Folds) -> Callable[[], Ints | None]:
        """The folds break ties here, not the target, so that no test label can reach a fit.

        It sorts every column, so it waits until a shard asks: a request that only plans the work need not.
        """
        return cache(partial(self.column_order, problem, folds.fold_of[0]))


def _classic_grid(problem: Problem, folds: Folds, **options: Any) -> Tuning:
    sample = default_sample(problem, [FIRST_GRID], _CLASSIC_WORK)
    return Tuning(problem, folds, grid=FIRST_GRID, sample=sample, **options)


_GRID_WORDS = (
    "Within each training fold, k, the distance, the scaling, the feature weights and the vote were chosen from a "
    "grid by leave-one-out cross-validation, and the chosen k-NN predicted the test fold."
)
_LEARNED_WORDS = (
    "Within each training fold, an additive model was fitted, and a curve and a weight for each feature and a linear "
    "map were learned by minimising k-NN's leave-one-out loss. Each test row was predicted by the average of several "
    "weighted votes of its nearest training rows in such spaces, with the neighbours' labels adjusted by the additive "
    "model."
)
_TREND_WORDS = (
    "Within each training fold, ratios, differences, products, sums and crosses of two features were added where they "
    "explained an additive model's residuals, and that model was extended by boosted effects of pairs of features. A "
    "curve and a weight for each feature and a linear map were learned by minimising k-NN's leave-one-out loss. Each "
    "test row was predicted by the average of several weighted votes of its nearest training rows in such spaces. The "
    "neighbours' labels were adjusted by the extended model, which also served as the votes' prior."
)

PROTOCOLS = {
    protocol.number: protocol
    for protocol in (
        Protocol(1, file_order, False, Tuning, "corrected_t", _GRID_WORDS),
        Protocol(2, content_order_by_names, False, partial(Learning, recipe=PROTOCOL_2), "paired_rows", _LEARNED_WORDS),
        Protocol(
            3,
            content_order,
            True,
            partial(Learning, recipe=PROTOCOL_3),
            "fair_paired_rows",
            _TREND_WORDS,
            follows_data=True,
        ),
    )
}
NEWEST = PROTOCOLS[max(PROTOCOLS)]


def protocol_numbered(number: int | None) -> Protocol:
    """The protocol with this number, or the newest for None."""
    if number is not None and number not in PROTOCOLS:
        raise InputError(f"`protocol` cannot be {number!r}. Use: {', '.join(map(str, PROTOCOLS))}.")
    return NEWEST if number is None else PROTOCOLS[number]
