"""The data as tuning sees it: rows in rank order, with one view a split and a last one of all rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from beatknn.jit import for_kernels
from beatknn.knn.order import row_rank
from beatknn.knn.search import FoldSearch, Neighbours
from beatknn.knn.spaces.space import Space
from beatknn.knn.voting.predictor import Electorate
from beatknn.problem import Bools, Floats, Folds, Ints, Metric, Problem

Pulse = Callable[[float], None]
"""Hears the share of a piece that is done."""

_BLOCK_ENTRIES = 1_100_000
_BLOCK_SECONDS = 0.5


def target_unit(problem: Problem) -> float:
    """A power of two: dividing by it changes no digit, and keeps squared errors in range."""
    return 1.0 if problem.n_classes else float(np.ldexp(0.5, np.frexp(np.abs(problem.y).max())[1]))


class Study:
    def __init__(self, problem: Problem, folds: Folds, metric: Metric, seed: int, sample: int | None) -> None:
        self.order = np.argsort(row_rank(problem, seed, folds))
        ranked = problem.take(self.order)
        self.unit = target_unit(problem)
        self.problem = replace(ranked, X=for_kernels(ranked.X), y=ranked.y / self.unit)
        self.labels = self.problem.labels
        self.folds = Folds(folds.fold_of[:, self.order])
        self.splits = folds.splits()
        self.metric = metric
        self.validation_rows = self._validation_rows(sample)

    def train_mask(self, view: int) -> Bools:
        if view == len(self.splits):
            return np.ones(self.problem.n_rows, bool)
        return ~self.folds.test_mask(*self.splits[view])

    def electorate(self, space: Space, view: int) -> Electorate:
        train = self.train_mask(view)
        fold_view = space.fit(self.problem.take(train)).view(self.problem.X, train)
        return Electorate(fold_view, self.problem.y, self.labels, self.problem.n_classes)

    def row_weights(self, view: int) -> Floats:
        """Of the validation rows. They sum to 1 over the view's training rows, and over a repeat's tests."""
        rows = self.validation_rows
        train = self.train_mask(view)[rows]
        weights = self._weights(train)
        if view < len(self.splits):
            weights[~train] = self._weights(self.folds.fold_of[self.splits[view][0], rows] >= 0)[~train]
        return weights

    def neighbour_blocks(
        self, voters: list[Electorate], space: Space, p: float, k: int, rows: Ints, seconds: float, last: int = 0
    ) -> Iterator[tuple[Ints, Neighbours]]:
        """Positions in `rows`, and their lists in each view, which the next block overwrites.

        The first `last` rows come last, as one block.
        """
        search = FoldSearch([v.view for v in voters], k, space.search_power(p), self.problem.groups)
        size = max(16, int(min(_BLOCK_ENTRIES / (len(voters) * k), len(rows) * _BLOCK_SECONDS / seconds)))
        for positions, found in search.blocks(rows[last:], size):
            yield last + positions, space.true_distances(found)
        for positions, found in search.blocks(rows[:last], max(last, 1)):
            yield positions, space.true_distances(found)

    def _weights(self, counted: Bools) -> Floats:
        if self.metric != "balanced_accuracy":
            return np.full(len(counted), 1 / np.count_nonzero(counted))
        labels = self.labels[self.validation_rows]
        sizes = np.bincount(labels[counted], minlength=self.problem.n_classes)
        return np.asarray(1 / (np.maximum(sizes, 1)[labels] * np.count_nonzero(sizes)))

    def _validation_rows(self, sample: int | None) -> Ints:
        """The first rows in rank order, which is shuffled, but at least one of every fold."""
        if sample is None:
            return np.arange(self.problem.n_rows)
        priority = np.ones(self.problem.n_rows, np.int8)
        for fold_of in self.folds.fold_of[::-1]:
            priority[np.unique(fold_of, return_index=True)[1]] = 0
        return np.sort(np.argsort(priority, kind="stable")[:sample])
