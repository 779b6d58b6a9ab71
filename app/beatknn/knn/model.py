"""One k-NN with fixed settings, fitted on a table."""

import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beatknn.errors import InputError
from beatknn.jit import for_kernels
from beatknn.knn.grid import Setting
from beatknn.knn.order import row_rank
from beatknn.knn.search import FoldView, Neighbours, nearest
from beatknn.knn.voting.predictor import Electorate, check_vote
from beatknn.knn.voting.votes import VOTES
from beatknn.problem import Bools, Floats, Ints, Problem

__all__ = ["Answer", "FittedKNN"]

_MAX_EMBEDDED_VALUES = 100


class Answer(NamedTuple):
    values: Floats
    """(rows,) Class codes or numbers."""
    confidences: Floats | None
    """(rows, classes) Shares of the vote; None in regression."""
    neighbours: NDArray[np.int32]
    """(rows, k) Row positions in the fitted problem, nearest first; fewer if it has fewer than k rows."""
    distances: Floats


class FittedKNN:
    """The setting's space, fitted on `problem`. `rank` orders the rows for ties: by default, their row rank."""

    def __init__(self, problem: Problem, setting: Setting, *, seed: int = 0, rank: Ints | None = None) -> None:
        setting.space.check(problem)
        check_vote(setting.vote, setting.space, problem)
        self.problem, self.setting = problem, setting
        # Row positions of the references, in rank order.
        self._references = np.argsort(row_rank(problem, seed) if rank is None else rank)
        self._space = setting.space.fit(problem.take(self._references))
        self._view = self._space.view(for_kernels(problem.X), np.ones(problem.n_rows, bool))
        self._points = self._view.values[self._references]

    @property
    def n_neighbours(self) -> int:
        """How many neighbours `vote` needs: k, or more if the vote measures the neighbourhood's width."""
        return max(self.setting.k, VOTES[self.setting.vote].reach)

    def predict(self, X: Floats) -> Answer:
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
        voters = Electorate(view, np.array(self.problem.y, float), self._labels, self.problem.n_classes)
        vote, k = VOTES[self.setting.vote], min(self.setting.k, len(self._references))
        outcome = voters.predict(vote, neighbours, k, self._queries(X) if vote.linear else X)
        return Answer(*outcome, neighbours.indices[:, :k], neighbours.distances[:, :k])

    def embed(self, X: Floats) -> Floats | None:
        """Coordinates in which the distance is plain Minkowski, or None if there are none."""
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
            raise InputError(f"Rows to predict need {self.problem.n_features} features, as in training.")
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
