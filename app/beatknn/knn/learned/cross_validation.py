"""Out-of-fold predictions of the learned k-NN, in two stages of shards.

1. Learn: each training fold, and last the whole table, gives a model.
2. Predict: each fold's model predicts its test rows.

A model sees its training rows alone, and a row's prediction does not depend on its batch. So neither the size of the
shards nor the number of workers can move a result.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beatknn.knn.grid import plan
from beatknn.knn.grid.tuning import MAX_CONFIDENCES
from beatknn.knn.learned import pairs
from beatknn.knn.learned.additive import MOST_COLUMNS, MOST_LOGISTIC_CLASSES, MOST_ROWS
from beatknn.knn.learned.encoding import MOST_CURVED_FEATURES, MOST_KNOTS, MOST_LEVELS
from beatknn.knn.learned.kriging import Kriging
from beatknn.knn.learned.members import EARLY_REFERENCES, WEIGHTINGS
from beatknn.knn.learned.model import LearnedKNN, from_arrays, to_arrays
from beatknn.knn.learned.recipes import PROTOCOL_3, MemberRecipe, Recipe
from beatknn.knn.learned.space import MOST_CELLS, MOST_LEVEL_COORDINATES
from beatknn.knn.learned.training import BLENDING_ROWS, FEWEST_ROWS, MOST_BOOSTED_ROWS, SCREENING_ROWS, Learned, learn
from beatknn.knn.order import with_columns
from beatknn.knn.search import search_seconds
from beatknn.metrics import MetricName, get_metric
from beatknn.problem import Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick, no_tick, part_ticks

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

    `columns` gives the order in which the columns are read; the final model takes rows as `problem` has them.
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
        columns: Callable[[], Ints | None] = lambda: None,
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
        return LearnedKNN(from_arrays(Learned, arrays, str(split)), self._training(split))

    def _plan_prediction(self, costs: "LearningCosts", split: int, n_training: int) -> list[_Piece]:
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
        return from_arrays(Learned, outputs(_LEARN, self._shard_of[split]), str(split))

    def _learn(self, piece: _Piece, tick: Tick) -> Arrays:
        columns = self._columns()
        training = with_columns(self._training(piece.split), columns)
        learned = learn(training, self._metric, self._recipe, self._seed, tick)
        return to_arrays(learned.in_file_columns(columns), str(piece.split))

    def _predict(self, piece: _Piece, outputs: Outputs, tick: Tick) -> Arrays:
        fitted = outputs(_LEARN, self._shard_of[piece.split])
        model = LearnedKNN(from_arrays(Learned, fitted, str(piece.split)), self._training(piece.split))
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


# Estimated core-seconds, from the table's shape alone. They plan the shards, and have no effect on any result.


_STEP_SECONDS = 4e-4
"""What one Adam step costs on any table, in calls of numpy."""


def model_bytes(problem: Problem, recipe: Recipe) -> int:
    """About the size of what one fit learns. With many classes, the additive model's effects are most of it."""
    n_numeric = int(np.count_nonzero(~problem.nominal))
    levels = (problem.X.max(axis=0)[problem.nominal] + 2).clip(max=MOST_LEVELS)
    slots = n_numeric * (1 + (MOST_KNOTS if n_numeric <= MOST_CURVED_FEATURES else 2))
    curves = 3 * slots + int(levels @ (levels.clip(max=MOST_LEVEL_COORDINATES) + 2))
    effects = (slots + int(levels.sum())) * (3 + max(problem.n_classes, 1))
    costs = LearningCosts.of(problem, recipe)
    cells = (slots + int(levels.clip(max=MOST_KNOTS).sum())) ** 2 // 2 * costs.n_outputs
    tables = effects + min(cells, pairs.MOST_CELLS) // 2 if costs.has_pairs(problem.n_rows) else 0
    return 8 * (problem.n_rows + effects + tables + len(costs.members(problem.n_rows)) * curves)


@dataclass(frozen=True)
class LearningCosts:
    n_features: int
    n_numeric: int
    n_coordinates: int
    fewest_columns: int
    """Of the additive model, which gives every feature some, whatever its budget."""
    most_columns: int
    n_classes: int
    recipe: Recipe

    @classmethod
    def of(cls, problem: Problem, recipe: Recipe) -> "LearningCosts":
        n_numeric = int(np.count_nonzero(~problem.nominal))
        curved = n_numeric * (n_numeric <= MOST_CURVED_FEATURES)
        levels = problem.X[:: problem.n_rows // 1000 + 1, problem.nominal].max(axis=0) + 1
        one_hot = np.where(levels > 2, levels.clip(max=MOST_LEVEL_COORDINATES), 1)
        effects = (curved + np.count_nonzero(levels > 2)) * (1 + (problem.n_classes > 2))
        extra = min(int(one_hot.sum() + effects), max(MOST_CELLS // problem.n_rows - n_numeric, len(levels)))
        return cls(
            n_features=problem.n_features,
            n_numeric=n_numeric,
            n_coordinates=n_numeric + extra + min(max(problem.n_classes, 1), 32),
            fewest_columns=n_numeric + curved + min(int(levels.sum()), 4 * len(levels)),
            most_columns=n_numeric + 17 * curved + int(levels.sum()),
            n_classes=problem.n_classes,
            recipe=recipe,
        )

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def members(self, n_rows: int) -> list[MemberRecipe]:
        return self.recipe.members(n_rows, self.n_features, self.n_classes > 0)

    def has_pairs(self, n_rows: int) -> bool:
        logistic_or_numbers = self._is_logistic or (not self.n_classes and self.n_numeric <= MOST_CURVED_FEATURES)
        return self.recipe.pairs and logistic_or_numbers and n_rows >= FEWEST_ROWS * self.n_outputs

    def fit(self, n_rows: int) -> float:
        seconds = 0.004 + self.n_features * 3e-5 + n_rows * (5e-7 + self.n_features * 2e-7) + self._trend(n_rows)
        for member in self.members(n_rows):
            batch, size = min(member.batch, n_rows), min(member.batch * member.steps, n_rows)
            k = min(member.k, n_rows)
            placing = min(n_rows, batch * k) * self.n_coordinates * 2.5e-9 * (1 + member.start.maps_all)
            step = _STEP_SECONDS + placing + 3 * batch * self._vote(member, k)
            seconds += member.rounds * member.steps * step + self._search(n_rows, size)
            checked = min(n_rows, BLENDING_ROWS)
            seconds += self._search(n_rows, checked) + checked * self._vote(member, k)
            seconds += (member.rounds - 1) * self._search(min(n_rows, EARLY_REFERENCES), size)
        return seconds

    def predict(self, n_rows: int, n_queries: int) -> float:
        seconds = 0.002 + (n_rows + n_queries) * self.n_features * (5e-8 + 5e-8 * self.has_pairs(n_rows))
        for member in self.members(n_rows):
            k = min(member.final_k, n_rows)
            seconds += self._search(n_rows, n_queries) + n_queries * (self._vote(member, k) + k * 1e-7)
        return seconds

    @property
    def _is_logistic(self) -> bool:
        narrow = self.n_numeric <= MOST_CURVED_FEATURES and self.fewest_columns <= MOST_COLUMNS
        return 0 < self.n_classes <= MOST_LOGISTIC_CLASSES and narrow

    def _trend(self, n_rows: int) -> float:
        """Boosting stops early, after some hundred steps a set. Derived features make for a second additive model."""
        if not self.has_pairs(n_rows):
            return self._additive(n_rows)
        screening = min(2 * self.n_numeric**2, 2 * n_rows) * min(n_rows, SCREENING_ROWS)
        steps = self.n_outputs * (1000 if n_rows < 1000 else 2500) + 5 * min(self.n_features**2 / 2, n_rows / 2, 1000)
        boosting = steps * (3e-5 + min(n_rows, MOST_BOOSTED_ROWS) * 6e-9)
        return 1.5 * self._additive(n_rows) + min(screening, 3e7) * 1e-8 + boosting

    def _additive(self, n_rows: int) -> float:
        """Each round of a logistic fit forms and factors its matrix anew. Ridge forms it once."""
        rows, fits = min(n_rows, MOST_ROWS), self.n_outputs if self._is_logistic else 0.25
        columns = min(self.most_columns, max(min(math.sqrt(1e9 / (rows * fits)), 2 * rows, 600), self.fewest_columns))
        rows, rotating = min(rows, MOST_COLUMNS) if columns > MOST_COLUMNS else rows, 0.0
        if columns > max(rows, 600):
            rotating, columns = rows**2 * (rows * 2e-10 + columns * 1e-10), rows
        return rotating + 0.003 * fits + columns**2 * (rows * fits * 5e-10 + columns * max(fits, 1) * 4e-10)

    def _search(self, n_rows: int, n_queries: int) -> float:
        # Learning shrinks most coordinates, so the tree prunes as if there were far fewer.
        effective = min(self.n_features, self.n_coordinates)
        return search_seconds(n_rows, n_queries, effective, 2.0) * (1 + self.n_coordinates / max(effective, 1)) / 2

    def _vote(self, member: MemberRecipe, k: int) -> float:
        kriging = isinstance(WEIGHTINGS[member.weighting], Kriging) * k * k * (7e-10 + self.n_coordinates * 2e-11)
        return (
            kriging + k * (1e-8 + self.n_coordinates * 1.5e-10 + min(self.n_classes, 32) * 2e-9) + self.n_classes * 3e-8
        )
