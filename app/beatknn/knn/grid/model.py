"""One k-NN with fixed settings, fitted on a table."""

import copy
import json
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from beatknn.errors import InputError
from beatknn.jit import for_kernels
from beatknn.knn.grid.settings import Setting
from beatknn.knn.grid.spaces import FittedSpace
from beatknn.knn.grid.votes import VOTES, Predictor, check_vote
from beatknn.knn.models import Answer, Explanation, FeatureSummary
from beatknn.knn.order import row_rank, with_columns
from beatknn.knn.search import FoldView, Index, Neighbours
from beatknn.problem import Bools, Floats, Ints, Problem
from beatknn.staged import Arrays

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

    _latest_index: tuple[int, Index] | None = None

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
        self.problem, self.setting, self._columns = problem, setting, columns
        # The positions of the rows that may be neighbours, in row-rank order.
        self._references = np.argsort(row_rank(with_columns(problem, columns), seed) if rank is None else rank)

    def to_arrays(self) -> Arrays:
        """The setting, and the order of rows and columns. The space follows from these and the training table."""
        arrays = {"setting": np.array(json.dumps(self.setting.as_dict())), "rank": np.argsort(self._references)}
        return arrays if self._columns is None else arrays | {"columns": self._columns}

    @classmethod
    def from_arrays(cls, arrays: Arrays, problem: Problem) -> "FittedKNN":
        setting = Setting.from_dict(json.loads(arrays["setting"].item()))
        return cls(problem, setting, rank=arrays["rank"], columns=arrays.get("columns"))

    def __getstate__(self) -> dict[str, object]:
        """An index holds addresses of this process."""
        return {**vars(self), "_latest_index": None}

    def describe(self) -> str:
        return self.setting.describe()

    def features(self) -> list[FeatureSummary]:
        """None: a setting learns no curves."""
        return []

    @property
    def n_neighbours(self) -> int:
        return min(self.setting.k, len(self._references))

    @property
    def reach(self) -> int:
        """How many neighbours `vote` needs: k, or more if the vote measures the neighbourhood's width."""
        return max(self.setting.k, VOTES[self.setting.vote].reach)

    def predict(self, X: Floats) -> Answer:
        """Predict rows that have the columns of the fitted problem."""
        return self.vote(self.neighbours(X, self.reach), X)

    def explain(self, X: Floats) -> list[Explanation]:
        """No label is adjusted, and there is no prior. What a linear vote adds to the mean is its calibration."""
        found, n_classes = self.neighbours(X, self.reach), self.problem.n_classes
        answer = self.vote(found, X)
        weights = self._predictor().weights(VOTES[self.setting.vote], found, self.n_neighbours)
        weights /= weights.sum(axis=1, keepdims=True)
        predictions = answer.values[:, None] if answer.confidences is None else answer.confidences
        zeros, explanations = np.zeros(predictions.shape[1]), []
        for rows, distances, own, prediction in zip(*answer[2:], weights, predictions, strict=True):
            heaviest = np.argsort(-own, kind="stable")
            labels = self.problem.y[rows[heaviest]]
            rest = prediction - own[heaviest] @ labels if VOTES[self.setting.vote].linear else zeros
            explanations.append(
                Explanation(
                    neighbours=rows[heaviest].astype(np.int64),
                    distances=distances[heaviest],
                    weights=own[heaviest],
                    labels=labels,
                    adjustments=np.zeros((len(rows), len(zeros))),
                    prior_weight=0.0,
                    prior=zeros,
                    calibration=rest,
                    prediction=prediction,
                    has_classes=bool(n_classes),
                )
            )
        return explanations

    def restricted_to(self, rows: Ints | Bools) -> "FittedKNN":
        """The same fitted space with only these rows as references. Row positions keep their meaning."""
        kept = np.zeros(self.problem.n_rows, bool)
        kept[rows] = True
        coordinates = self._view.values  # fitted before the copy, on all rows
        model = copy.copy(self)
        model._references = self._references[kept[self._references]]
        if not len(model._references):
            raise InputError("k-NN needs at least one reference row.")
        model._points, model._latest_index = coordinates[model._references], None
        return model

    def neighbours(self, X: Floats, k: int, apart: tuple[Ints, Ints] | None = None) -> Neighbours:
        """Each row's k nearest references. See `Model.neighbours`."""
        if apart:
            found = self._index(k, apart[0][self._references]).nearest(self._queries(X), apart[1])
        else:
            latest = self._latest_index
            if latest is None or latest[0] != k:
                latest = self._latest_index = k, self._index(k)
            found = latest[1].nearest(self._queries(X))
        positions = np.where(found.indices >= 0, self._references[found.indices], -1).astype(np.int32)
        return self.setting.space.true_distances(Neighbours(positions, found.distances))

    def own_neighbours(self, k: int) -> Neighbours:
        """For every row of the problem, its nearest references without itself and its group."""
        groups = np.arange(self.problem.n_rows) if self.problem.groups is None else self.problem.groups
        return self.neighbours(self.problem.X, k, (groups, groups))

    def vote(self, neighbours: Neighbours, X: Floats) -> Answer:
        """The answer from lists of `reach` row positions, which may be padded with -1."""
        vote, k = VOTES[self.setting.vote], self.n_neighbours
        outcome = self._predictor().predict(vote, neighbours, k, self._queries(X) if vote.linear else X)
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

    @cached_property
    def _space(self) -> FittedSpace:
        """Fitted on first use: a model that is only stored never needs it."""
        space = self.setting.space.fit(with_columns(self.problem, self._columns).take(self._references))
        if self._columns is None:
            return space
        return replace(space, steps=[partial(np.take, indices=self._columns, axis=1), *space.steps])

    @cached_property
    def _view(self) -> FoldView:
        return self._space.fold_view(for_kernels(self.problem.X), np.ones(self.problem.n_rows, bool))

    @cached_property
    def _points(self) -> Floats:
        return self._view.values[self._references]

    def _index(self, k: int, groups: Ints | None = None) -> Index:
        view, p = self._view, self.setting.space.search_power(self.setting.p)
        return Index(self._points, k, p, weights=view.weights, nominal=view.nominal, groups=groups)

    def _predictor(self) -> Predictor:
        problem, references = self.problem, np.zeros(self.problem.n_rows, bool)
        references[self._references] = True
        view = FoldView(self._view.values, self._view.weights, self._view.nominal, references)
        labels = problem.labels if problem.n_classes else np.zeros(0, np.int64)
        return Predictor(view, np.array(problem.y, float), labels, problem.n_classes)

    def _queries(self, X: Floats) -> Floats:
        if np.ndim(X) != 2 or X.shape[1] != self.problem.n_features:
            raise InputError(f"Rows to predict need {self.problem.n_features} features, as in training.")
        return self._space.queries(for_kernels(X))
