"""One k-NN with fixed settings, fitted on a table."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np

from beatknn.errors import InputError
from beatknn.jit import for_kernels
from beatknn.knn.grid.settings import Setting
from beatknn.knn.grid.votes import VOTES, Predictor, check_vote
from beatknn.knn.models import Answer
from beatknn.knn.order import row_rank, with_columns
from beatknn.knn.search import FoldView, Neighbours, nearest
from beatknn.problem import Bools, Floats, Ints, Problem

_MAX_EMBEDDED_VALUES = 100


class FittedKNN:
    """k-NN with one fixed setting, fitted on all rows of a problem.

    Parameters
    ----------
    problem : Problem
    setting : Setting
    seed : int
        Of the row rank, which decides between neighbours at equal distances.
    rank : array of shape (rows,), optional
        An order of the rows to use in place of the row rank.
    columns : array of shape (features,), optional
        The order in which to read the columns. `Protocol.fit` gives it. Rows to predict keep the problem's order.

    Examples
    --------
    >>> X, y = np.array([[0.0], [1.0], [9.0], [10.0]]), np.array([0.0, 0.0, 1.0, 1.0])
    >>> model = FittedKNN(Problem(X, np.array([False]), y, n_classes=2), Setting(k=2))
    >>> answer = model.predict(np.array([[8.0]]))
    >>> answer.values, answer.neighbours.tolist()
    (array([1.]), [[2, 3]])
    """

    def __init__(
        self,
        problem: Problem,
        setting: Setting,
        *,
        seed: int = 0,
        rank: Ints | None = None,
        columns: Ints | None = None,
    ) -> None:
        setting.space.check(problem)
        check_vote(setting.vote, setting.space, problem)
        self.problem, self.setting = problem, setting
        arranged = with_columns(problem, columns)
        # The positions of the rows that may be neighbours, in row-rank order.
        self._references = np.argsort(row_rank(arranged, seed) if rank is None else rank)
        self._space = setting.space.fit(arranged.take(self._references))
        if columns is not None:
            self._space = replace(self._space, steps=[partial(np.take, indices=columns, axis=1), *self._space.steps])
        self._view = self._space.fold_view(for_kernels(problem.X), np.ones(problem.n_rows, bool))
        self._points = self._view.values[self._references]

    @property
    def n_neighbours(self) -> int:
        """How many neighbours `vote` needs: k, or more if the vote measures the neighbourhood's width."""
        return max(self.setting.k, VOTES[self.setting.vote].reach)

    def predict(self, X: Floats) -> Answer:
        """Predict rows that have the columns of the fitted problem."""
        return self.vote(self.neighbours(X, self.n_neighbours), X)

    def restricted_to(self, rows: Ints | Bools) -> "FittedKNN":
        """The same fitted space with only these rows as references. Row positions keep their meaning."""
        kept = np.zeros(self.problem.n_rows, bool)
        kept[rows] = True
        model = copy.copy(self)
        model._references = self._references[kept[self._references]]
        if not len(model._references):
            raise InputError("k-NN needs at least one reference row.")
        model._points = self._view.values[model._references]
        return model

    def neighbours(self, X: Floats, k: int) -> Neighbours:
        """The k nearest references of each row, as positions in the fitted problem."""
        return self._search(self._queries(X), k)

    def own_neighbours(self, k: int) -> Neighbours:
        """For every row of the problem, its nearest references without itself and its group."""
        groups = np.arange(self.problem.n_rows) if self.problem.groups is None else self.problem.groups
        return self._search(self._queries(self.problem.X), k, groups)

    def vote(self, neighbours: Neighbours, X: Floats) -> Answer:
        """The answer from lists of `n_neighbours` row positions, which may be padded with -1."""
        references = np.zeros(self.problem.n_rows, bool)
        references[self._references] = True
        view = FoldView(self._view.values, self._view.weights, self._view.nominal, references)
        predictor = Predictor(view, np.array(self.problem.y, float), self._labels, self.problem.n_classes)
        vote, k = VOTES[self.setting.vote], min(self.setting.k, len(self._references))
        outcome = predictor.predict(vote, neighbours, k, self._queries(X) if vote.linear else X)
        return Answer(*outcome, neighbours.indices[:, :k], neighbours.distances[:, :k])

    def embed(self, X: Floats) -> Floats | None:
        """Coordinates to search by plain Minkowski distance, at the space's `search_power`; None if there are none."""
        embedding = self._space.embedding
        if embedding.query_transform:
            return None
        numeric, values = ~embedding.nominal, self._queries(X)
        # Without the origin, weighting would round away the differences in a column with a large offset.
        blocks = [(values[:, numeric] - self._view.values[0, numeric]) * embedding.weights[numeric]]
        for column in np.flatnonzero(embedding.nominal):
            known = np.unique(self._view.values[:, column])
            if len(known) > _MAX_EMBEDDED_VALUES:
                return None
            is_value = values[:, column, None] == known
            corners = np.c_[is_value, ~is_value.any(axis=1)]
            blocks.append(corners * embedding.weights[column] * 0.5 ** (1 / self.setting.p))
        return np.hstack(blocks)

    @property
    def _labels(self) -> Ints:
        return self.problem.labels if self.problem.n_classes else np.zeros(0, np.int64)

    def _queries(self, X: Floats) -> Floats:
        if np.ndim(X) != 2 or X.shape[1] != self.problem.n_features:
            raise InputError(f"ScoredRows to predict need {self.problem.n_features} features, as in training.")
        return self._space.queries(for_kernels(X))

    def _search(self, queries: Floats, k: int, groups: Ints | None = None) -> Neighbours:
        found = nearest(
            self._points,
            queries,
            k,
            self.setting.space.search_power(self.setting.p),
            weights=self._view.weights,
            nominal=self._view.nominal,
            reference_groups=None if groups is None else groups[self._references],
            query_groups=groups,
        )
        positions = np.where(found.indices >= 0, self._references[found.indices], -1).astype(np.int32)
        return self.setting.space.true_distances(Neighbours(positions, found.distances))
