"""Out-of-fold predictions of the learned k-NN, in two stages of shards.

1. Learn: each training fold, and last the whole table, gives a model.
2. Predict: each fold's model predicts its test rows.

A model sees its training rows alone, and a row's prediction does not depend on its batch. So neither the size of the
shards nor the number of workers can move a result.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beatknn.knn.grid import plan
from beatknn.knn.grid.tuning import MAX_CONFIDENCES
from beatknn.knn.learned import storage
from beatknn.knn.learned.costs import LearningCosts, model_bytes
from beatknn.knn.learned.model import LearnedKNN
from beatknn.knn.learned.recipes import PROTOCOL_3, Recipe
from beatknn.knn.learned.training import Learned, learn
from beatknn.knn.order import with_columns
from beatknn.metrics import MetricName, get_metric
from beatknn.problem import Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick, no_tick, part_ticks

__all__ = ["LearnedResult", "Learning", "warm_up"]

_LEARN, _PREDICT = range(2)
_MOST_CELLS_IN_A_PIECE = 8_000_000


@dataclass(frozen=True, eq=False)
class LearnedResult:
    predictions: Predictions
    additive: Predictions
    """The out-of-fold predictions of the additive model alone."""
    model: LearnedKNN | None
    """Fitted on all rows, if `refit`."""
    notes: list[str]
    seconds: tuple[float, float] | None = None
    """Core-seconds to fit one fold, and to predict its test rows: each the mean over the folds."""


class _Piece(NamedTuple):
    split: int
    rows: range
    """Positions among the split's test rows. Empty in the first stage."""
    seconds: float


class Learning:
    """Learn a k-NN inside each training fold, and predict the test folds. Run it with `staged.run_here`.

    `columns` is the order in which the columns are read; the final model takes rows as `problem` has them.
    `shard_seconds` is the estimated time of a shard, and has no effect on the result. Without `refit`, no
    model is fitted on all rows.
    """

    def __init__(
        self,
        problem: Problem,
        folds: Folds,
        *,
        recipe: Recipe,
        metric: MetricName,
        seed: int = 0,
        columns: Ints | None = None,
        shard_seconds: float | None = None,
        refit: bool = True,
    ) -> None:
        self._problem, self._folds, self._seed, self._columns = problem, folds, seed, columns
        self._metric, self._splits = get_metric(metric, problem.task), folds.splits()
        self._recipe, self._refit = recipe, refit
        self._confident = folds.fold_of.size * problem.n_classes <= MAX_CONFIDENCES
        costs = LearningCosts.of(problem, recipe)
        sizes = [int(folds.train_mask(*split).sum()) for split in self._splits]
        fitted = [*sizes, problem.n_rows] if refit else sizes
        fits = [_Piece(split, range(0), costs.fit(size)) for split, size in enumerate(fitted)]
        predictions = [piece for split, size in enumerate(sizes) for piece in self._plan_prediction(costs, split, size)]
        self._shards = [plan.pack(pieces, shard_seconds) for pieces in (fits, predictions)]
        self._shard_of = {piece.split: index for index, shard in enumerate(self._shards[_LEARN]) for piece in shard}

    @property
    def stages(self) -> list[list[float]]:
        return [[sum(piece.seconds for piece in shard) for shard in stage] for stage in self._shards]

    @property
    def output_bytes(self) -> int:
        predictions = 2 * 8 * int(self._folds.tested.sum()) * (1 + self._problem.n_classes * self._confident)
        return len(self._shard_of) * model_bytes(self._problem, self._recipe) + predictions

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        pieces, output = self._shards[stage][index], Arrays()
        for piece, piece_tick in zip(pieces, part_ticks([piece.seconds for piece in pieces], tick), strict=True):
            started = time.thread_time()
            output |= self._learn(piece, piece_tick) if stage == _LEARN else self._predict(piece, outputs, piece_tick)
            output[f"seconds.{_name(piece)}"] = np.array(time.thread_time() - started)
        return output

    def finish(self, outputs: Outputs) -> LearnedResult:
        shape, n_classes = (2, *self._folds.fold_of.shape), self._problem.n_classes * self._confident
        values, confidences = np.full(shape, np.nan), np.full((*shape, n_classes), np.nan)
        seconds = np.zeros((len(self._splits), 2))
        for index, pieces in enumerate(self._shards[_PREDICT]):
            output = outputs(_PREDICT, index)
            for piece in pieces:
                # Shards that ran before an upgrade have no times.
                seconds[piece.split, 0] = output.get(f"fit_seconds.{piece.split}", np.nan)
                seconds[piece.split, 1] += output.get(f"seconds.{_name(piece)}", np.nan)
                repeat, rows, name = self._splits[piece.split][0], self._test_rows(piece), _name(piece)
                values[:, repeat, rows], confidences[:, repeat, rows] = output[name], output[f"{name}.confidences"]
        knn, additive = (Predictions(v, c if n_classes else None) for v, c in zip(values, confidences, strict=True))
        model = LearnedKNN(self._learned(len(self._splits), outputs), self._problem) if self._refit else None
        notes = [] if self._confident else [f"Confidences are left out: there would be more than {MAX_CONFIDENCES:,}."]
        means = None if np.isnan(seconds).any() else tuple(seconds.mean(axis=0).tolist())
        return LearnedResult(knn, additive, model, notes, means)

    def fit_model(self, split: int | None = None) -> LearnedKNN:
        """One model alone: that of a split's training rows or, by default, that of all rows, as `finish` gives it."""
        split = len(self._splits) if split is None else split
        arrays = self._learn(_Piece(split, range(0), 0.0), no_tick)
        return LearnedKNN(storage.from_arrays(Learned, arrays, str(split)), self._training(split))

    def _plan_prediction(self, costs: LearningCosts, split: int, n_training: int) -> list[_Piece]:
        size = int(self._folds.test_mask(*self._splits[split]).sum())
        by_time = costs.predict(n_training, size) / plan.PIECE_SECONDS
        count = min(size, math.ceil(max(by_time, size * self._problem.n_classes / _MOST_CELLS_IN_A_PIECE)))
        parts = [range(size * part // count, size * (part + 1) // count) for part in range(count)]
        return [_Piece(split, rows, costs.predict(n_training, len(rows))) for rows in parts]

    def _training(self, split: int) -> Problem:
        whole = split == len(self._splits)
        return self._problem if whole else self._problem.take(self._folds.train_mask(*self._splits[split]))

    def _test_rows(self, piece: _Piece) -> Ints:
        return np.flatnonzero(self._folds.test_mask(*self._splits[piece.split]))[piece.rows.start : piece.rows.stop]

    def _learned(self, split: int, outputs: Outputs) -> Learned:
        return storage.from_arrays(Learned, outputs(_LEARN, self._shard_of[split]), str(split))

    def _learn(self, piece: _Piece, tick: Tick) -> Arrays:
        learned = learn(
            with_columns(self._training(piece.split), self._columns), self._metric, self._recipe, self._seed, tick
        )
        return storage.to_arrays(learned.in_file_columns(self._columns), str(piece.split))

    def _predict(self, piece: _Piece, outputs: Outputs, tick: Tick) -> Arrays:
        fitted = outputs(_LEARN, self._shard_of[piece.split])
        model = LearnedKNN(storage.from_arrays(Learned, fitted, str(piece.split)), self._training(piece.split))
        X = self._problem.X[self._test_rows(piece)]
        answer, (values, chances) = model.predict(X, tick), model.predict_additive(X)
        both = np.zeros((2, len(X), 0))
        if self._confident and answer.confidences is not None:
            both = np.stack([answer.confidences, chances])
        return {
            _name(piece): np.stack([answer.values, values]),
            f"{_name(piece)}.confidences": both,
            # Passed on, so that `finish` need not load every fold's model for it.
            f"fit_seconds.{piece.split}": fitted.get(f"seconds.{piece.split}.0", np.array(np.nan)),
        }


def _name(piece: _Piece) -> str:
    return f"{piece.split}.{piece.rows.start}"


def warm_up() -> None:
    """Compile or load every kernel."""
    X = np.random.default_rng(0).integers(0, 4, (220, 2)).astype(np.float64)
    problem, metric = Problem(X, np.zeros(2, bool), (X[:, 0] == X[:, 1]) * 1.0, 2), get_metric("accuracy")
    LearnedKNN(learn(problem, metric, PROTOCOL_3, 0), problem).predict(X[:2])
