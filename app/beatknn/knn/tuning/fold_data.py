"""The training and test rows of each fold, then of the whole dataset, in an order that the file's does not affect."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beatknn.jit import for_kernels
from beatknn.knn.leave_out import left_out_together
from beatknn.knn.order import row_rank
from beatknn.knn.search import FoldSearch, Neighbours
from beatknn.knn.spaces.space import Space
from beatknn.knn.tuning.objective import Objective, target_unit
from beatknn.knn.voting.predictor import Predictor
from beatknn.problem import Bools, Floats, Folds, Ints, Problem
from beatknn.staged import Tick

_BLOCK_ENTRIES = 1_100_000
_BLOCK_SECONDS = 0.5


def tuning_times(problem: Problem, folds: Folds) -> Ints | None:
    """The times that tuning follows: it predicts a row from earlier rows.

    If the whole first block has one time, none of its rows has an earlier one, and the first fold could not be tuned.
    Those rows are then put before all others, one after another, in the order in which they stand.
    """
    if problem.times is None:
        return None
    times, first = problem.times.copy(), folds.train_mask(0, 0)
    if not np.ptp(times[first]):
        times[first] += np.arange(-np.count_nonzero(first), 0)
    return times


class TuningData:
    """A problem with its rows in row-rank order. A split is a position in `Folds.splits()`, or the one after them."""

    def __init__(self, problem: Problem, folds: Folds, objective: Objective, seed: int, sample: int | None) -> None:
        self.order = np.argsort(row_rank(problem, seed, folds))
        self.folds = replace(folds, fold_of=folds.fold_of[:, self.order])
        self.splits = folds.splits()
        self.unit = target_unit(problem)
        ranked = problem.take(self.order)
        times = tuning_times(ranked, self.folds)
        self.problem = replace(ranked, X=for_kernels(ranked.X), y=ranked.y / self.unit, times=times)
        self.labels = self.problem.labels
        self.objective = objective
        self.validation_rows = self._validation_rows(sample)
        self._last_fitted: dict[tuple[Space, range], list[Predictor]] = {}
        self._last_weighted: dict[tuple[range, range], tuple[Bools, Floats]] = {}

    def train_mask(self, split: int) -> Bools:
        if split == len(self.splits):
            return np.ones(self.problem.n_rows, bool)
        return self.folds.train_mask(*self.splits[split])

    def test_mask(self, split: int) -> Bools:
        return self.folds.test_mask(*self.splits[split])

    def predictor(self, space: Space, split: int) -> Predictor:
        """Fit the space on the split's training rows."""
        train = self.train_mask(split)
        fold = space.fit(self.problem.take(train)).fold_view(self.problem.X, train)
        return Predictor(fold, self.problem.y, self.labels, self.problem.n_classes)

    def predictors(self, space: Space, splits: range, tick: Tick) -> list[Predictor]:
        """One for each split. The next shard often needs the same, so they are kept unless they copy the table."""
        if kept := self._last_fitted.get((space, splits)):
            return kept
        fitted, self._last_fitted = [], {}
        for split in splits:
            fitted.append(self.predictor(space, split))
            tick(0.0)
        if all(each.fold.values is self.problem.X for each in fitted):
            self._last_fitted = {(space, splits): fitted}
        return fitted

    def weighted_rows(self, splits: range, part: range) -> tuple[Bools, Floats]:
        """Of a part of the validation rows: which are each split's training rows, and the weights of their losses.

        The next search usually needs the same, so they are kept.
        """
        if kept := self._last_weighted.get((splits, part)):
            return kept
        here = slice(part.start, part.stop)
        train = np.array([self.train_mask(split)[self.validation_rows[here]] for split in splits])
        weights = np.array([self.row_weights(split)[here] for split in splits])
        self._last_weighted = {(splits, part): (train, weights)}
        return train, weights

    def row_weights(self, split: int) -> Floats:
        """The weight of each validation row's loss.

        The weights sum to 1 over the split's training rows, and over the test rows of all folds of a repeat. A row
        that the split neither trains on nor tests, a later one in time order, weighs 0.
        """
        rows = self.validation_rows
        train = self.train_mask(split)[rows]
        weights = self._weights(train) * train
        if split < len(self.splits):
            test, tested = self.test_mask(split)[rows], self.folds.fold_of[self.splits[split][0], rows] >= 0
            weights[test] = self._weights(tested)[test]
        return weights

    def neighbour_blocks(
        self, predictors: list[Predictor], space: Space, p: float, k: int, rows: Ints, seconds: float, last: int = 0
    ) -> Iterator[tuple[Ints, Neighbours]]:
        """Search `rows` block by block, and yield each block's positions in `rows` and its neighbours in each split.

        The next block overwrites those lists. `seconds`, the estimate for all rows, sizes the blocks. The first
        `last` rows come at the end, as one block.
        """
        folds, in_time = [predictor.fold for predictor in predictors], self.problem.times is not None
        search = FoldSearch(folds, k, space.search_power(p), left_out_together(self.problem), earlier_only=in_time)
        size = max(16, int(min(_BLOCK_ENTRIES / (len(folds) * k), len(rows) * _BLOCK_SECONDS / seconds)))
        for start, part, block_size in (last, rows[last:], size), (0, rows[:last], max(last, 1)):
            for positions, found in search.blocks(part, block_size):
                if in_time:
                    # Early rows have short lists, and kernels check no bounds.
                    np.copyto(found.indices, found.indices[..., :1].copy(), where=found.indices < 0)
                yield start + positions, space.true_distances(found)

    def _weights(self, counted: Bools) -> Floats:
        if not self.objective.balanced:
            return np.full(len(counted), 1 / np.count_nonzero(counted))
        labels = self.labels[self.validation_rows]
        sizes = np.bincount(labels[counted], minlength=self.problem.n_classes)
        return np.asarray(1 / (np.maximum(sizes, 1)[labels] * np.count_nonzero(sizes)))

    def _validation_rows(self, sample: int | None) -> Ints:
        """The rows whose losses choose the settings. A sample is the first in row-rank order, with one of each fold."""
        times = self.problem.times
        rows = np.arange(self.problem.n_rows) if times is None else np.flatnonzero(times > times.min())
        if sample is None:
            return rows
        priority = np.ones(len(rows), np.int8)
        for fold_of in self.folds.fold_of:
            priority[np.unique(fold_of[rows], return_index=True)[1]] = 0
        return rows[np.sort(np.argsort(priority, kind="stable")[:sample])]
