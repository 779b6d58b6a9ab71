"""Each protocol's baseline: the computation that every dataset gets, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from beatknn.knn.grid.default_grid import default_sample
from beatknn.knn.grid.settings import FIRST_GRID
from beatknn.knn.grid.tuning import Tuning, TuningResult
from beatknn.knn.learned.cross_validation import LearnedResult, Learning
from beatknn.problem import Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Staged, Tick

__all__ = ["Baseline", "BaselineResult", "grid_baseline", "learned_baseline"]

_CLASSIC_WORK = 40
"""Sets the sample of the classic grid; see `default_sample`. It is part of protocol 2, and never changes."""


@dataclass(frozen=True, eq=False)
class BaselineResult:
    grid: TuningResult
    """k-NN tuned over a grid. Beside a learned k-NN it is Kordos's own grid, and stands as "Classic k-NN"."""
    learned: LearnedResult | None

    @property
    def predictions(self) -> Predictions:
        """The gold standard's out-of-fold predictions."""
        return (self.learned or self.grid).predictions


class Baseline:
    """Runs a grid and, if there is one, a learned k-NN side by side. In each stage the grid's shards come last."""

    def __init__(self, tuning: Tuning, learning: Learning | None = None) -> None:
        self.tuning, self.learning = tuning, learning
        self._learning_stages = learning.stages if learning else []

    @property
    def stages(self) -> Sequence[Sequence[float]]:
        both = zip_longest(self._learning_stages, self.tuning.stages, fillvalue=())
        return [[*learning, *tuning] for learning, tuning in both]

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        if self.learning and index < self._n_learning(stage):
            return self.learning.run_shard(stage, index, outputs, tick)
        return self.tuning.run_shard(stage, index - self._n_learning(stage), self._of_tuning(outputs), tick)

    def finish(self, outputs: Outputs) -> BaselineResult:
        learned = self.learning.finish(outputs) if self.learning else None
        return BaselineResult(self.tuning.finish(self._of_tuning(outputs)), learned)

    def _n_learning(self, stage: int) -> int:
        return len(self._learning_stages[stage]) if stage < len(self._learning_stages) else 0

    def _of_tuning(self, outputs: Outputs) -> Outputs:
        return lambda stage, index: outputs(stage, self._n_learning(stage) + index)


def grid_baseline(problem: Problem, folds: Folds, columns: Ints | None, **options: Any) -> Staged[BaselineResult]:
    """The best setting of the default grid. `options` are `metric`, `seed` and `shard_seconds`."""
    return Baseline(Tuning(problem, folds, columns=columns, **options))


def learned_baseline(problem: Problem, folds: Folds, columns: Ints | None, **options: Any) -> Staged[BaselineResult]:
    """The learned k-NN, with Kordos's grid beside it."""
    sample = default_sample(problem, [FIRST_GRID], _CLASSIC_WORK)
    classic = Tuning(problem, folds, grid=FIRST_GRID, sample=sample, columns=columns, **options)
    return Baseline(classic, Learning(problem, folds, columns=columns, **options))
