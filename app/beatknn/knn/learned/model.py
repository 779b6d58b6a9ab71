"""The fitted k-NN: what was learned, together with the training rows that vote."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beatknn.errors import InputError
from beatknn.knn import search
from beatknn.knn.learned import storage
from beatknn.knn.learned.additive import Rows
from beatknn.knn.learned.explanation import (
    MemberNeighbours,
    describe,
    merge,
    summarise_features,
)
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.training import Learned
from beatknn.knn.learned.votes import TrainingTargets, distances_to
from beatknn.knn.models import Answer, Explanation, FeatureSummary
from beatknn.problem import Floats, Ints, Problem
from beatknn.staged import Arrays, Tick, no_tick

_CELLS_AT_ONCE = 8_000_000
_SMALLEST_CHANCE = 1e-12


class _Votes(NamedTuple):
    """The members' votes for some queries. Neighbours are positions in rank order."""

    queries: Rows
    neighbours: list[Array]
    weights: list[Array]
    first_distances: Floats
    predictions: Floats


class LearnedKNN:
    """Predicts by a weighted vote of training rows. A row's prediction does not depend on the others sent with it."""

    def __init__(self, learned: Learned, problem: Problem) -> None:
        """`problem` is the table that was learned from."""
        if problem.X.shape != (len(learned.order), learned.coding.n_features):
            raise ValueError("The model was learned from another table.")
        self.learned, self.problem = learned, problem

    def to_arrays(self) -> Arrays:
        """All but the training table."""
        return storage.to_arrays(self.learned)

    @classmethod
    def from_arrays(cls, arrays: Arrays, problem: Problem) -> "LearnedKNN":
        return cls(storage.from_arrays(Learned, arrays), problem)

    @property
    def n_neighbours(self) -> int:
        """How many neighbours `predict` lists."""
        return self.learned.members[0].k

    def describe(self) -> str:
        return describe(self.learned)

    def features(self) -> list[FeatureSummary]:
        """Each feature's importance and curves, the most important first."""
        return summarise_features(self.learned)

    def predict(self, X: Floats, tick: Tick = no_tick) -> Answer:
        """The neighbours in the answer are those of the first member. `explain` lists all that had a say."""
        parts = [
            (*self._decide(votes.predictions), self.learned.order[votes.neighbours[0]], votes.first_distances)
            for votes in self._votes(X, tick)
        ]
        values, confidences, neighbours, distances = (np.concatenate(each) for each in zip(*parts, strict=True))
        return Answer(values, confidences if self.problem.n_classes else None, neighbours.astype(np.int32), distances)

    def neighbours(self, X: Floats, k: int, apart: tuple[Ints, Ints] | None = None) -> search.Neighbours:
        """In the space of the first member. See `Model.neighbours`."""
        learned, first = self.learned, self.learned.members[0]
        placed = first.space.place(learned.coding, learned.additive.rows(learned.coding.locate(self._checked(X))))
        ours, theirs = (apart[0][learned.order], apart[1]) if apart else (None, None)
        found = search.nearest(self._points[0], placed, k, first.p, reference_groups=ours, query_groups=theirs)
        positions = np.where(found.indices >= 0, learned.order[found.indices], -1)
        return search.Neighbours(positions.astype(np.int32), found.distances)

    def predict_additive(self, X: Floats) -> tuple[Floats, Floats]:
        """The additive model's own predictions, and its probabilities, of which regression has no columns."""
        return self._decide(self.learned.additive.predict(self.learned.coding.locate(self._checked(X))))

    def explain(self, X: Floats) -> list[Explanation]:
        return [each for votes in self._votes(X, no_tick) for each in self._explanations(votes)]

    def _checked(self, X: Floats) -> Floats:
        if np.ndim(X) != 2 or X.shape[1] != self.problem.n_features:
            raise InputError(f"Rows to predict need {self.problem.n_features} features, as in training.")
        return np.asarray(X, np.float64)

    @cached_property
    def _references(self) -> Rows:
        return self.learned.additive.rows(self.learned.coding.locate(self.problem.X).take(self.learned.order))

    @cached_property
    def _points(self) -> list[Array]:
        return [member.space.place(self.learned.coding, self._references) for member in self.learned.members]

    @cached_property
    def _targets(self) -> TrainingTargets:
        y, n_classes = self.learned.target.encode(self.problem.y[self.learned.order]), len(self.learned.target.classes)
        prior = np.bincount(y.astype(np.int64)) / len(y) if n_classes else np.zeros(1)
        return TrainingTargets(y, n_classes, prior, self._references.expected)

    def _votes(self, X: Floats, tick: Tick) -> Iterator[_Votes]:
        X, learned = self._checked(X), self.learned
        step = max(1, _CELLS_AT_ONCE // max(self.problem.n_classes, self._points[0].shape[1], 256))
        for start in range(0, max(len(X), 1), step):
            queries = learned.additive.rows(learned.coding.locate(X[start : start + step]))
            predictions, found, weights = np.zeros((len(queries.sums), len(self._targets.prior))), [], []
            for member, share, points in zip(learned.members, learned.member_shares, self._points, strict=True):
                placed = member.space.place(learned.coding, queries)
                found.append(search.nearest(points, placed, member.k, member.p))
                vote = member.vote(self._targets, points, placed, found[-1].indices, queries.expected)
                predictions += share * vote.predictions
                weights.append(vote.weights)
                tick((start + len(placed) * len(found) / len(learned.members)) / max(len(X), 1))
            yield _Votes(queries, [each.indices for each in found], weights, found[0].distances, predictions)

    def _decide(self, predictions: Floats) -> tuple[Floats, Floats]:
        target = self.learned.target
        if not target.n_classes:
            return target.decode(predictions)[:, 0], predictions[:, :0]
        winners = target.classes[(predictions * self.learned.class_weights).argmax(axis=1)]
        return winners.astype(np.float64), target.decode(
            predictions + _SMALLEST_CHANCE * (1 / predictions.shape[1] - predictions)
        )

    def _explanations(self, votes: _Votes) -> Iterator[Explanation]:
        learned, target, targets = self.learned, self.learned.target, self._targets
        first = learned.members[0]
        placed = first.space.place(learned.coding, votes.queries)
        values, chances = self._decide(votes.predictions)
        calibrated = target.n_classes or any(each.median_share for each in learned.members)
        members = list(zip(learned.member_shares, learned.members, votes.neighbours, votes.weights, strict=True))
        for row, expected in enumerate(votes.queries.expected):
            merged = merge(
                [MemberNeighbours(share, each.adjustment, found[row], w[row]) for share, each, found, w in members]
            )
            rows = learned.order[merged.neighbours]
            differences, prior = np.zeros((len(rows), len(targets.prior))), targets.prior
            if len(expected):
                differences = merged.adjusted[:, None] * (expected - targets.expected[merged.neighbours])
                prior = prior + merged.prior_adjusted * (expected - prior)
            found = merged.neighbours[None].astype(np.int32)
            prediction = chances[row] if target.n_classes else values[row : row + 1]
            vote = Explanation(
                neighbours=rows,
                distances=distances_to(placed[row : row + 1], self._points[0], found, first.p)[0].astype(np.float64),
                weights=merged.weights,
                labels=self.problem.y[rows],
                adjustments=target.decode_differences(differences),
                prior_weight=float(merged.prior_weight),
                prior=(target.decode_differences if target.n_classes else target.decode)(prior[None])[0],
                calibration=np.zeros_like(prediction),
                prediction=prediction,
                has_classes=bool(target.n_classes),
            )
            total = vote.contributions.sum(axis=0) + vote.prior_weight * vote.prior
            yield replace(vote, calibration=prediction - total) if calibrated else vote

    def __getstate__(self) -> dict[str, object]:
        """A pickle leaves out the coordinates, which follow from the rest."""
        return {"learned": self.learned, "problem": self.problem}
