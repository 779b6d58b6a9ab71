"""A baseline: a fitted k-NN with its out-of-fold predictions, and the scores of a grid of settings beside it.

`GridBaseline` and `LearnedBaseline` compute one. This is the only file that tells the two kinds of model apart.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.settings import Setting
from beatknn.knn.grid.tuning import Tuning, TuningResult
from beatknn.knn.learned.cross_validation import LearnedResult, LearningCosts
from beatknn.knn.learned.model import LearnedKNN
from beatknn.knn.learned.recipes import PROTOCOL_3
from beatknn.knn.models import Model
from beatknn.knn.search import search_seconds
from beatknn.problem import NEVER_TESTED, Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, SizedStaged, Tick

CLASSIC = "Classic k-NN"
ADDITIVE = "Additive model"
ENSEMBLE = "k-NN ensemble"

_FEW_GROUPED = 0.05

_First = TypeVar("_First")
_Second = TypeVar("_Second")


class Companion(NamedTuple):
    """A method that is computed along with the baseline, and stands beside it on the board."""

    method: str
    source: str
    predictions: Predictions
    is_reference: bool = False
    """It is left out where the reference methods are."""


class Ensemble(NamedTuple):
    """An average of k-NNs. The members are those of the fit on all rows, heaviest first."""

    members: list[Setting]
    weights: list[float]
    predictions: Predictions


@dataclass(frozen=True, eq=False)
class Baseline:
    model: Model
    """Fitted on all rows."""
    predictions: Predictions
    """Out of fold: each comes from the same kind of model, fitted on one training fold."""
    grid: TuningResult
    """The score of each setting of a grid, and what each fold chose from it."""
    ensemble: Ensemble | None
    companions: list[Companion]
    notes: list[str]
    by_rows: tuple[Folds, Predictions] | None = None
    """On folds dealt by rows, if the real ones follow subjects, a series or copies that were found."""
    seconds: tuple[float, float] | None = None
    """Core-seconds to fit one fold, and to predict it. A grid has none, as its folds share their work."""


class GridBaseline:
    """The best setting of a grid. `fit` fits a setting on all rows."""

    def __init__(self, tuning: Tuning, fit: Callable[[Setting], Model]) -> None:
        self._tuning, self._fit = tuning, fit

    @property
    def stages(self) -> Sequence[Sequence[float]]:
        return self._tuning.stages

    @property
    def output_bytes(self) -> int:
        return self._tuning.output_bytes

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        return self._tuning.run_shard(stage, index, outputs, tick)

    def finish(self, outputs: Outputs) -> Baseline:
        grid, ensemble, companions = self._tuning.finish(outputs), None, []
        if grid.ensemble:
            ensemble = Ensemble(grid.ensemble_members, grid.ensemble_weights, grid.ensemble)
            source = "Tuned. An average of k-NNs picked inside each training fold."
            companions.append(Companion(ENSEMBLE, source, grid.ensemble))
        return Baseline(self._fit(grid.settings), grid.predictions, grid, ensemble, companions, grid.notes)


class _SideBySide(Generic[_First, _Second]):
    """Two computations as one. In each stage, the second one's shards come last."""

    def __init__(self, first: SizedStaged[_First], second: SizedStaged[_Second]) -> None:
        self._first, self._second = first, second

    @property
    def stages(self) -> Sequence[Sequence[float]]:
        both = zip_longest(self._first_stages, self._second.stages, fillvalue=())
        return [[*first, *second] for first, second in both]

    @property
    def output_bytes(self) -> int:
        return self._first.output_bytes + self._second.output_bytes

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        if index < self._n_first(stage):
            return self._first.run_shard(stage, index, outputs, tick)
        return self._second.run_shard(stage, index - self._n_first(stage), self._of_second(outputs), tick)

    def _finish_both(self, outputs: Outputs) -> tuple[_First, _Second]:
        return self._first.finish(outputs), self._second.finish(self._of_second(outputs))

    @cached_property
    def _first_stages(self) -> Sequence[Sequence[float]]:
        return self._first.stages

    def _n_first(self, stage: int) -> int:
        return len(self._first_stages[stage]) if stage < len(self._first_stages) else 0

    def _of_second(self, outputs: Outputs) -> Outputs:
        return lambda stage, index: outputs(stage, self._n_first(stage) + index)


class LearnedBaseline(_SideBySide[LearnedResult, TuningResult]):
    """The learned k-NN, with the classic grid tuned beside it."""

    def finish(self, outputs: Outputs) -> Baseline:
        learned, grid = self._finish_both(outputs)
        assert learned.model is not None
        classic = f"Tuned. Kordos's grid of {len(grid.grid_settings):,} settings of k, p and weighting, in each fold."
        additive = "Tuned. A curve for each feature, as tuned k-NN uses it, but with no neighbours."
        companions = [
            Companion(CLASSIC, classic, grid.predictions),
            Companion(ADDITIVE, additive, learned.additive, is_reference=True),
        ]
        notes = [*learned.notes, *(f"{CLASSIC}: {note}" for note in grid.notes)]
        ensemble = _as_ensemble(learned.model, learned.predictions)
        return Baseline(learned.model, learned.predictions, grid, ensemble, companions, notes, seconds=learned.seconds)


class WithScoreByRows(_SideBySide[Baseline, LearnedResult | TuningResult]):
    """A baseline on `folds`, with the same k-NN cross-validated beside it on the folds `by_rows`.

    That takes as long again. So where only a few rows are in groups, such as some copies, only they are predicted
    again, in two folds. How the other rows are dealt is a matter of chance, and they keep their predictions.
    """

    def __init__(
        self,
        baseline: SizedStaged[Baseline],
        groups: Ints | None,
        folds: Folds,
        by_rows: Folds,
        cross_validate: Callable[[Folds], SizedStaged[LearnedResult | TuningResult]],
    ) -> None:
        few = None if groups is None or folds.forward else _few_groups_dealt_apart(groups, by_rows)
        self._again, self._scored = few or by_rows, Folds(folds.fold_of[:1]) if few else by_rows
        super().__init__(baseline, cross_validate(self._again))

    def finish(self, outputs: Outputs) -> Baseline:
        baseline, result = self._finish_both(outputs)
        own, new, again = baseline.predictions, result.predictions, self._again.tested
        if not again.all():
            confidences = None
            if own.confidences is not None and new.confidences is not None:
                confidences = np.where(again[:, :, None], new.confidences, own.confidences[:1])
            new = Predictions(np.where(again, new.values, own.values[:1]), confidences)
        return replace(baseline, by_rows=(self._scored, new))


def _few_groups_dealt_apart(groups: Ints, by_rows: Folds) -> Folds | None:
    """Two folds that test only the rows that share a group, parted where `by_rows` parts them. None for many."""
    grouped = np.bincount(groups)[groups] > 1
    if not 0 < grouped.mean() <= _FEW_GROUPED:
        return None
    firsts = groups * by_rows.n_folds
    places = np.unique(firsts + by_rows.fold_of[0])
    turns = places.searchsorted(firsts + by_rows.fold_of[0]) - places.searchsorted(firsts)
    return Folds(np.where(grouped, turns % 2, NEVER_TESTED)[None])


def _as_ensemble(model: LearnedKNN, predictions: Predictions) -> Ensemble:
    """The learned k-NN is itself an average of votes."""
    learned = model.learned
    total = 1 - learned.trend_share - learned.guess_share
    among_members = learned.member_shares / total if total > 1e-9 else [1 / len(learned.members)] * len(learned.members)
    shares = sorted(zip(among_members, learned.members, strict=True), key=lambda pair: -pair[0])
    members = [Setting(each.k, each.p, each.weighting, "learned", "learned") for _, each in shares]
    return Ensemble(members, [float(share) for share, _ in shares], predictions)


def model_from_arrays(arrays: Arrays, problem: Problem) -> Model:
    """The model that gave `Model.to_arrays`. `problem` is the table that it was fitted on."""
    return (FittedKNN if "setting" in arrays else LearnedKNN).from_arrays(arrays, problem)


def predict_seconds(model: Model, n_rows: int) -> float:
    """The estimated core-seconds of predicting this many rows."""
    problem = model.problem
    if isinstance(model, FittedKNN):
        return search_seconds(problem.n_rows, n_rows, problem.n_features, model.setting.p)
    return LearningCosts.of(problem, PROTOCOL_3).predict(problem.n_rows, n_rows)
