"""Nested cross-validation of k-NN over a grid, in three stages of shards.

A *split* is one fold's training and test rows. One more split, the last, trains on all rows and tests none.

1. Validate: each search scores all its k and votes in every split, by leave-one-out and on the test rows.
2. Select: each split takes the setting with the best leave-one-out loss, and picks its ensemble.
3. Predict: each split's choice predicts its test rows.

Test losses serve only `grid_scores`; nothing is chosen by them but `best_of_grid`.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.knn import search
from beatknn.knn.folds import make_folds, n_possible_neighbours
from beatknn.knn.grid import plan
from beatknn.knn.grid import validation as ensemble
from beatknn.knn.grid.default_grid import MOST_MEMBERS, default_grids, default_sample
from beatknn.knn.grid.plan import Costs, GridSettings, searches_of
from beatknn.knn.grid.settings import Grid, Setting
from beatknn.knn.grid.validation import (
    FittedSplits,
    Objective,
    Selector,
    TuningData,
    first_best,
    predict,
    tuning_times,
    validate,
)
from beatknn.knn.grid.votes import check_vote
from beatknn.knn.order import with_columns
from beatknn.metrics import MetricName, default_metric, get_metric
from beatknn.problem import MAX_CONFIDENCES, Floats, Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick, part_ticks, run_here

__all__ = ["MAX_CONFIDENCES", "MAX_LOSSES", "MIN_SAMPLE", "PROTOCOL", "Tuning", "TuningResult", "warm_up"]

PROTOCOL = 1
"""The protocol whose baseline `Tuning` is when it is given no grid."""
MIN_SAMPLE = 10
MAX_LOSSES = 10_000_000
"""Settings × folds × repeats."""

_VALIDATE, _SELECT, _PREDICT = range(3)


@dataclass(frozen=True, eq=False)
class TuningResult:
    """What was chosen, the out-of-fold predictions, and the score of every setting."""

    settings: Setting
    """The choice made on all rows."""
    fold_settings: list[Setting]
    """The choice made inside each of `Folds.splits()`."""
    predictions: Predictions
    ensemble: Predictions | None
    ensemble_members: list[Setting]
    """The members of the ensemble that is picked on all rows, heaviest first."""
    ensemble_weights: list[float]
    grid_settings: GridSettings
    grid_scores: Floats
    """The cross-validated score of each of `grid_settings`, in `grid_metric`."""
    best_of_grid: int
    """The position of the best of `grid_scores`. Its score is optimistic."""
    sample: int | None
    """The number of rows that settings were chosen on, if not all."""
    notes: list[str]
    grid_metric: MetricName | None = None
    """The metric of `grid_scores`. See `objective.grid_metric`."""


class Tuning:
    """Tune k-NN inside each training fold, and predict the test folds. Run it with `staged.run_here`.

    Parameters
    ----------
    problem : Problem
    folds : Folds
    metric : str
    seed : int
        Decides between neighbours at equal distances, and draws the sample.
    grid : Grid or list of Grid, optional
        The settings to choose from. Without it, this is protocol 1's baseline, with its ensemble.
    sample : int, optional
        Choose settings on this many rows. The predictions still cover every test row.
    columns : callable, optional
        Gives the order in which the columns are read, if not the problem's own. Planning does not call it.
    shard_seconds : float, optional
        The estimated core-seconds of a shard. It has no effect on the result.

    Examples
    --------
    >>> X = np.r_[np.arange(10.0), np.arange(100.0, 110.0)][:, None]
    >>> problem = Problem(X, np.array([False]), np.repeat([0.0, 1.0], 10), n_classes=2)
    >>> folds, notes = make_folds(problem, folds=2)
    >>> result = run_here(Tuning(problem, folds, metric="accuracy", grid=Grid(k=(3, 9))))
    >>> result.settings.describe()
    '3-NN with equal votes, Euclidean distance, no scaling'
    """

    def __init__(
        self,
        problem: Problem,
        folds: Folds,
        *,
        metric: MetricName,
        seed: int = 0,
        grid: Grid | Sequence[Grid] | None = None,
        sample: int | None = None,
        columns: Callable[[], Ints | None] = lambda: None,
        shard_seconds: float | None = None,
    ) -> None:
        get_metric(metric, problem.task)  # refuses one of the other task
        if sample is not None and sample < MIN_SAMPLE:
            raise InputError(f"`sample` is {sample}; it must be at least {MIN_SAMPLE} rows.")
        if problem.times is not None and not folds.forward:
            raise InputError("Rows with times need folds in time order. Make them with `make_folds`.")
        self._problem, self._folds, self._objective, self._seed = problem, folds, Objective.of(metric), seed
        self._costs, self._notes, self._most_members = Costs.of(problem), list[str](), 0
        self._columns, self._times = columns, tuning_times(problem, folds)
        if grid is None:
            grid = default_grids(problem, metric)
            sample, self._most_members = sample or default_sample(problem, grid), MOST_MEMBERS
        self._test_sizes = [
            int(size) for of in folds.fold_of for size in np.bincount(of + 1, minlength=folds.n_folds + 1)[1:]
        ]
        self._n_splits = len(self._test_sizes) + 1
        self._set_searches([grid] if isinstance(grid, Grid) else grid)
        self._set_sample(sample)
        self._confident = folds.fold_of.size * problem.n_classes <= MAX_CONFIDENCES
        if not self._confident:
            self._notes.append(f"Confidences are left out: there would be more than {MAX_CONFIDENCES:,}.")
        rows, together = self._n_validated, bool(self._most_members)
        pieces = plan.plan_validation(self.searches, self._costs, rows, self._n_splits, together)
        self.validations = plan.pack(pieces, shard_seconds)
        self._predictions = plan.pack(self._plan_prediction(), shard_seconds)
        self._lock, self._made_data = Lock(), list[TuningData]()

    @property
    def stages(self) -> list[list[float]]:
        ordering = self._costs.ordering()
        return [
            [ordering + sum(piece.seconds for piece in shard) for shard in self.validations],
            [self._n_splits * (3e-4 + self.grid_size * 2e-8)],
            [ordering + sum(piece.seconds for piece in shard) for shard in self._predictions],
        ]

    @property
    def output_bytes(self) -> int:
        sketch, pieces = ensemble.SKETCH_SIZE * bool(self._most_members), itertools.chain(*self.validations)
        losses = sum(len(piece.splits) * (2 * self.searches[piece.search].size + sketch) for piece in pieces)
        for_a_row = 1 + (1 + bool(self._most_members)) * (1 + self._problem.n_classes * self._confident)
        return 8 * (losses + self.grid_size + sum(self._test_sizes) * for_a_row)

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        if stage == _VALIDATE:
            return self._validate(self.validations[index], tick)
        if stage == _SELECT:
            return self._select(outputs)
        picks, pieces = outputs(_SELECT, 0)["picks"], self._predictions[index]
        parts = []
        for piece, piece_tick in zip(pieces, part_ticks([piece.seconds for piece in pieces], tick), strict=True):
            settings = [self.grid_settings[pick] for pick in picks[piece.split]]
            parts.append(predict(self._data(), piece, settings, self._confident, piece_tick))
        return {key: np.concatenate([part[key] for part in parts], axis=int(key != "rows")) for key in parts[0]}

    def finish(self, outputs: Outputs) -> TuningResult:
        selected = outputs(_SELECT, 0)
        chosen = [self.grid_settings[picks[0]] for picks in selected["picks"]]
        members = Counter(selected["picks"][-1].tolist()).most_common() if self._most_members else []
        predictions = self._gather_predictions(outputs)
        return TuningResult(
            settings=chosen[-1],
            fold_settings=chosen[:-1],
            predictions=predictions[0],
            ensemble=predictions[1] if members else None,
            ensemble_members=[self.grid_settings[index] for index, _ in members],
            ensemble_weights=[count / ensemble.PICKS for _, count in members],
            grid_settings=self.grid_settings,
            grid_scores=selected["scores"],
            best_of_grid=int(selected["best"][0]),
            sample=self.sample,
            notes=list(self._notes),
            grid_metric=self._objective.grid_metric,
        )

    def losses(self, outputs: Outputs) -> tuple[Floats, Floats]:
        """The first stage's outputs added up: see `validate` for the losses and the sketches."""
        losses = np.zeros((self._n_splits, 2, self.grid_size))
        size = ensemble.SKETCH_SIZE if self._most_members else 0
        sketches = np.zeros((self._n_splits, len(self.searches), size))
        for index, pieces in enumerate(self.validations):
            output, at, row = outputs(_VALIDATE, index), 0, 0
            for piece in pieces:
                splits = slice(piece.splits.start, piece.splits.stop)
                part = losses[splits, :, self._starts[piece.search] : self._starts[piece.search + 1]]
                part += output["losses"][at : at + part.size].reshape(part.shape)
                sketches[splits, piece.search] = output["sketches"][row : row + len(piece.splits)]
                at, row = at + part.size, row + len(piece.splits)
        return losses, sketches

    def _largest_k(self) -> int:
        """The neighbours that every training fold offers to each of its rows or, in time order, to its latest."""
        no_features = replace(self._problem, X=self._problem.X[:, :0], times=self._times)
        offered = (n_possible_neighbours(no_features.take(self._folds.train_mask(*s))) for s in self._folds.splits())
        return min(int(counts.min() if self._times is None else counts.max()) for counts in offered)

    def _set_searches(self, grids: Sequence[Grid]) -> None:
        largest_k = self._largest_k()
        self.searches = searches_of(grids, largest_k)
        self.grid_settings = GridSettings(self.searches)
        self.grid_size, self._starts = len(self.grid_settings), self.grid_settings.starts
        reason = f"the smallest training fold offers a row only {largest_k:,} neighbours"
        if not self.searches:
            raise InputError(f"Every `k` of the grid is too large: {reason}. Give a smaller `k`.")
        if max(grid.k[-1] for grid in grids) > largest_k:
            self._notes.append(f"Values of k above {largest_k:,} are left out: {reason}.")
        for each in self.searches:
            each.space.check(self._problem)
            for vote, _ in each.votes:
                check_vote(vote, each.space, self._problem)
        if self.grid_size * len(self._test_sizes) > MAX_LOSSES:
            raise TooLargeError(
                f"{self.grid_size:,} settings × {len(self._test_sizes):,} splits is above the limit of "
                f"{MAX_LOSSES:,}. Give a smaller grid, or fewer folds or repeats."
            )

    def _set_sample(self, sample: int | None) -> None:
        # Every fold needs a row in the sample, and so does the training part of a single split.
        sample = sample and max(sample, self._n_splits)
        # In time order the earliest rows have nothing to be predicted from.
        usable = self._problem.n_rows if self._times is None else int(np.sum(self._times > self._times.min()))
        self.sample = sample if sample and sample < usable else None
        self._n_validated = self.sample or usable
        if self.sample:
            self._notes.append(
                f"Settings were chosen, and the grid scored, on a seeded sample of {self.sample:,} of the "
                f"{self._problem.n_rows:,} rows, each against all training rows. "
                "The score and the predictions cover every test row."
            )

    def _plan_prediction(self) -> list[plan.PredictionPiece]:
        """Which settings will win is not known yet, so each is given the mean cost of the searches."""
        members, n_rows = max(self._most_members, 1) / len(self.searches), self._problem.n_rows
        fit = sum(self._costs.fit(each.space) for each in self.searches)
        search_all = sum(self._costs.neighbours(each, n_rows, 1) for each in self.searches)
        return plan.plan_prediction(self._test_sizes, members * fit, members * search_all / n_rows)

    def _data(self) -> TuningData:
        with self._lock:
            if not self._made_data:
                arranged = with_columns(self._problem, self._columns())
                self._made_data.append(TuningData(arranged, self._folds, self._objective, self._seed, self.sample))
        return self._made_data[0]

    def _validate(self, pieces: Sequence[plan.ValidationPiece], tick: Tick) -> Arrays:
        data, parts = self._data(), []
        fitted: FittedSplits | None = None
        for piece, piece_tick in zip(pieces, part_ticks([piece.seconds for piece in pieces], tick), strict=True):
            each = self.searches[piece.search]
            if not fitted or (fitted.space, fitted.splits) != (each.space, piece.splits):
                fitted = None  # freed before the next is made
                fitted = FittedSplits(data, each.space, piece.splits, piece_tick)
            parts.append(validate(data, each, piece, fitted, bool(self._most_members), piece_tick))
        return {
            "losses": np.concatenate([losses.ravel() for losses, _ in parts]),
            "sketches": np.concatenate([sketches for _, sketches in parts]),
        }

    def _select(self, outputs: Outputs) -> Arrays:
        losses, sketches = self.losses(outputs)
        selector = Selector(self._problem, self.searches, self._objective, self._n_validated)
        picks = [selector.picks(*split, self._most_members) for split in zip(losses[:, 0], sketches, strict=True)]
        by_repeat = losses[:-1, 1].reshape(self._folds.n_repeats, -1, self.grid_size).sum(axis=1)
        errors = (np.sqrt(by_repeat) if self._objective.squared else by_repeat).mean(axis=0)
        scores = self._objective.grid_scores(errors, self._problem)
        return {"picks": np.array(picks), "scores": scores, "best": np.array([first_best(errors)])}

    def _gather_predictions(self, outputs: Outputs) -> list[Predictions]:
        shape, splits = (1 + bool(self._most_members), *self._folds.fold_of.shape), self._folds.splits()
        n_classes = self._problem.n_classes if self._confident else 0
        values, confidences = np.full(shape, np.nan), np.full((*shape, n_classes), np.nan)
        for index, pieces in enumerate(self._predictions):
            output = outputs(_PREDICT, index)
            repeats = np.repeat([splits[piece.split][0] for piece in pieces], [len(p.rows) for p in pieces])
            values[:, repeats, output["rows"]] = output["values"]
            confidences[:, repeats, output["rows"]] = output["confidences"]
        return [Predictions(v, c if n_classes else None) for v, c in zip(values, confidences, strict=True)]


def warm_up() -> None:
    """Compile or load every kernel, the search's too."""
    search.warm_up()
    X = np.arange(24.0).reshape(12, 2) % 5
    for n_classes, vote in ((2, "uniform"), (0, "linear")):
        problem = Problem(X, np.zeros(2, bool), np.arange(12.0) % 2, n_classes)
        folds, metric = make_folds(problem, folds=2)[0], default_metric(problem.task).name
        for grid in (None, Grid(k=(3,), vote=(vote,), distance=("nca",))):
            run_here(Tuning(problem, folds, metric=metric, grid=grid), threads=1)
