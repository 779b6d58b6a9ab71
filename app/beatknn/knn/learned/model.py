"""The fitted k-NN: what was learned, together with the training rows that vote."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from types import UnionType
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

import numpy as np

from beatknn.errors import InputError
from beatknn.knn import search
from beatknn.knn.learned import guards
from beatknn.knn.learned.additive import Rows, centred_effects
from beatknn.knn.learned.derived import CROSS, FORMULAS, LEVELS_APART
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.training import Learned
from beatknn.knn.learned.votes import NO_BALLOTS, TrainingTargets, distances_to, vote
from beatknn.knn.models import Answer, Explanation, FeatureSummary
from beatknn.problem import Floats, Ints, Problem
from beatknn.staged import Arrays, Tick, no_tick

_CELLS_AT_ONCE = 8_000_000
_SMALLEST_CHANCE = 1e-12


class MemberNeighbours(NamedTuple):
    """One member's neighbours for one query."""

    share: float
    adjustment: float
    neighbours: Array
    weights: Array


class MergedNeighbours(NamedTuple):
    neighbours: Ints
    weights: Floats
    adjusted: Floats
    """For each neighbour, the share of the trend's difference that is added to its label."""
    prior_weight: float
    prior_adjusted: float


class _Votes(NamedTuple):
    """The members' votes for some queries. Neighbours are positions in rank order."""

    queries: Rows
    neighbours: list[Array]
    weights: list[Array]
    first_distances: Floats
    copy_shares: Floats
    """(queries,) The say of the training rows that equal each query, beside that of the members."""
    predictions: Floats


class LearnedKNN:
    """Predicts by a weighted vote of training rows. A row's prediction does not depend on the others sent with it."""

    def __init__(self, learned: Learned, problem: Problem) -> None:
        """`problem` is the table that was learned from."""
        if problem.X.shape != (len(learned.order), learned.coding.n_table_columns):
            raise ValueError("The model was learned from another table.")
        self.learned, self.problem = learned, problem

    def to_arrays(self) -> Arrays:
        """All but the training table."""
        return to_arrays(self.learned)

    @classmethod
    def from_arrays(cls, arrays: Arrays, problem: Problem) -> "LearnedKNN":
        return cls(from_arrays(Learned, arrays), problem)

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
            (*self._decode(votes.predictions), self.learned.order[votes.neighbours[0]], votes.first_distances)
            for votes in self._votes(X, tick)
        ]
        values, confidences, neighbours, distances = (np.concatenate(each) for each in zip(*parts, strict=True))
        return Answer(values, confidences if self.problem.n_classes else None, neighbours.astype(np.int32), distances)

    def neighbours(self, X: Floats, k: int, apart: tuple[Ints, Ints] | None = None) -> search.Neighbours:
        """In the space of the first member. See `Model.neighbours`."""
        learned, first = self.learned, self.learned.members[0]
        placed = first.space.place(learned.coding, learned.trend.rows(learned.coding.locate(self._checked(X))))
        ours, theirs = (apart[0][learned.order], apart[1]) if apart else (None, None)
        points = self._points[0][learned.cells] if learned.n_copies else self._points[0]
        found = search.nearest(points, placed, k, first.p, reference_groups=ours, query_groups=theirs)
        positions = np.where(found.indices >= 0, learned.order[found.indices], -1)
        return search.Neighbours(positions.astype(np.int32), found.distances)

    def predict_additive(self, X: Floats) -> tuple[Floats, Floats]:
        """The additive model's own predictions, and its probabilities, of which regression has no columns."""
        return self._decode(self.learned.additive.predict(self.learned.coding.locate(self._checked(X))))

    def explain(self, X: Floats) -> list[Explanation]:
        return [each for votes in self._votes(X, no_tick) for each in self._explanations(votes)]

    def _checked(self, X: Floats) -> Floats:
        if np.ndim(X) != 2 or X.shape[1] != self.problem.n_features:
            raise InputError(f"Rows to predict need {self.problem.n_features} features, as in training.")
        return np.asarray(X, np.float64)

    @property
    def _searched(self) -> Ints:
        return self.learned.order[: len(self.learned.order) - self.learned.n_copies]

    @cached_property
    def _indexes(self) -> list[search.PointIndex]:
        members = zip(self.learned.members, self._points, strict=True)
        return [search.PointIndex(points, each.k, each.p) for each, points in members]

    @cached_property
    def _cell_sizes(self) -> Ints:
        return np.bincount(self.learned.cells)

    @cached_property
    def _references(self) -> Rows:
        return self.learned.trend.rows(self.learned.coding.locate(self.problem.X).take(self._searched))

    @cached_property
    def _points(self) -> list[Array]:
        return [member.space.place(self.learned.coding, self._references) for member in self.learned.members]

    @cached_property
    def _labels(self) -> Floats:
        """What each row, in rank order, votes for."""
        return self.problem.y[self.learned.order] if self.learned.tamed is None else self.learned.tamed

    @cached_property
    def _targets(self) -> TrainingTargets:
        learned, n_rows, ballots = self.learned, len(self._searched), NO_BALLOTS
        y, n_classes = learned.target.encode(self._labels), len(learned.target.classes)
        prior = np.bincount(y[:n_rows].astype(np.int64), minlength=n_classes) / n_rows if n_classes else np.zeros(1)
        if len(learned.cells):
            y, ballots = guards.cell_labels(learned.cells, y, n_classes, learned.by_median)
        return TrainingTargets(y[:n_rows], n_classes, prior, self._references.expected, ballots)

    def _votes(self, X: Floats, tick: Tick) -> Iterator[_Votes]:
        X, learned, targets = self._checked(X), self.learned, self._targets
        step = max(1, _CELLS_AT_ONCE // max(self.problem.n_classes, self._points[0].shape[1], 256))
        for start in range(0, max(len(X), 1), step):
            queries = learned.trend.rows(learned.coding.locate(X[start : start + step]))
            expected, found, weights = queries.expected, [], []
            predictions = np.full((len(expected), len(targets.prior)), learned.guess_share * targets.prior)
            members = zip(learned.members, learned.member_shares, self._points, self._indexes, strict=True)
            for member, share, points, index in members:
                placed = member.space.place(learned.coding, queries)
                found.append(index.nearest(placed))
                weights.append(member.weigh(points, placed, found[-1].indices, expected))
                predictions += share * member.vote(targets, found[-1].indices, weights[-1], expected)
                tick((start + len(placed) * len(found) / len(learned.members)) / max(len(X), 1))
            if learned.trend_share:
                predictions += learned.trend_share * expected
            if learned.sharpness != 1:
                predictions **= learned.sharpness
                predictions /= predictions.sum(axis=1, keepdims=True)
            nearest, distances, copy_shares = (
                found[0].indices[:, :1].copy(),
                found[0].distances,
                np.zeros(len(expected)),
            )
            if learned.n_copies:
                masses = learned.copy_say * self._cell_sizes[nearest[:, 0]] * (distances[:, 0] == 0)
                copy_shares = np.minimum(masses / (1 + masses), learned.copy_chance)
                own = vote(targets, nearest, np.ones(nearest.shape, np.float32), expected, 0.0)[0]
                predictions += copy_shares[:, None] * (own - predictions)
            yield _Votes(queries, [each.indices for each in found], weights, distances, copy_shares, predictions)

    def _decode(self, predictions: Floats) -> tuple[Floats, Floats]:
        target = self.learned.target
        if not target.n_classes:
            return target.decode(predictions)[:, 0].clip(target.lowest, target.highest), predictions[:, :0]
        winners = target.classes[(predictions * self.learned.class_weights).argmax(axis=1)]
        return winners.astype(np.float64), target.decode(
            predictions + _SMALLEST_CHANCE * (1 / predictions.shape[1] - predictions)
        )

    def _explanations(self, votes: _Votes) -> Iterator[Explanation]:
        learned, target, targets = self.learned, self.learned.target, self._targets
        first = learned.members[0]
        placed = first.space.place(learned.coding, votes.queries)
        values, chances = self._decode(votes.predictions)
        calibrated = target.n_classes or learned.by_median or any(each.median_share for each in learned.members)
        for row, expected in enumerate(votes.queries.expected):
            merged = self._merged(votes, row)
            searched = learned.cells[merged.neighbours] if learned.n_copies else merged.neighbours
            rows = learned.order[merged.neighbours]
            differences, prior = np.zeros((len(rows), len(targets.prior))), targets.prior
            if len(expected):
                differences = merged.adjusted[:, None] * (expected - targets.expected[searched])
                prior = prior + merged.prior_adjusted * (expected - prior)
            found, labels = searched[None].astype(np.int32), self.problem.y[rows]
            prediction = chances[row] if target.n_classes else values[row : row + 1]
            explanation = Explanation(
                neighbours=rows,
                distances=distances_to(placed[row : row + 1], self._points[0], found, first.p)[0].astype(np.float64),
                weights=merged.weights,
                labels=labels,
                adjustments=target.decode_differences(differences)
                + (self._labels[merged.neighbours] - labels)[:, None],
                prior_weight=float(merged.prior_weight),
                prior=(target.decode_differences if target.n_classes else target.decode)(prior[None])[0],
                calibration=np.zeros_like(prediction),
                prediction=prediction,
                has_classes=bool(target.n_classes),
            )
            if calibrated or values[row] in (target.lowest, target.highest):
                total = explanation.contributions.sum(axis=0) + explanation.prior_weight * explanation.prior
                explanation = replace(explanation, calibration=prediction - total)
            yield explanation

    def _merged(self, votes: _Votes, row: int) -> MergedNeighbours:
        """Every training row with a say in one query's prediction."""
        learned, copy_share, nobody = self.learned, votes.copy_shares[row], np.zeros(0, np.int64)
        members = zip(learned.member_shares, learned.members, votes.neighbours, votes.weights, strict=True)
        lists = [MemberNeighbours(share, each.adjustment, found[row], w[row]) for share, each, found, w in members]
        lists.append(MemberNeighbours(learned.trend_share, 1.0, nobody, nobody))
        lists.append(MemberNeighbours(learned.guess_share, 0.0, nobody, nobody))
        lists = [each._replace(share=each.share * (1 - copy_share)) for each in lists]
        lists.append(MemberNeighbours(copy_share, 0.0, votes.neighbours[0][row, :1], np.ones(1)))
        return merge(lists, learned.cells)

    def __getstate__(self) -> dict[str, object]:
        """A pickle leaves out the coordinates, which follow from the rest."""
        return {"learned": self.learned, "problem": self.problem}


# One prediction, taken apart into the training rows that made it.


def merge(lists: Sequence[MemberNeighbours], cells: Ints) -> MergedNeighbours:
    """Adds up each row's weights over the members. The prior is treated as one more row.

    With `cells`, all rows of a cell share equally in the weight of those that were found.
    """
    rows = np.concatenate([np.r_[-1, cells[own.neighbours] if len(cells) else own.neighbours] for own in lists])
    parts = [own.share * np.r_[1 - own.weights.sum(dtype=np.float64), own.weights] for own in lists]
    rows, which = np.unique(rows, return_inverse=True)
    adjusted_parts = [own.adjustment * part for own, part in zip(lists, parts, strict=True)]
    weights, adjusted = (np.bincount(which, np.concatenate(each)).astype(float) for each in (parts, adjusted_parts))
    adjusted /= np.where(weights != 0, weights, 1)
    if len(cells):
        voters = np.flatnonzero(np.isin(cells, rows))
        which = np.r_[0, np.searchsorted(rows, cells[voters])]
        rows, weights, adjusted = np.r_[-1, voters], (weights / np.bincount(which))[which], adjusted[which]
    order = 1 + np.argsort(-np.abs(weights[1:]), kind="stable")
    return MergedNeighbours(rows[order].astype(np.int64), weights[order], adjusted[order], weights[0], adjusted[0])


# What was learned, for a person to read: a sentence, and each feature's importance and curves.


def describe(learned: Learned) -> str:
    n_votes, most = len(learned.members), max(member.k for member in learned.members)
    votes = f"the average of {n_votes} weighted votes, each" if n_votes > 1 else "a weighted vote"
    rows = ", on unit-length rows" if learned.coding.unit_length else ""
    return f"k-NN in a learned space{rows}: {votes} of up to {most} neighbours"


def summarise_features(learned: Learned) -> list[FeatureSummary]:
    coding, first = learned.coding, learned.members[0].space.curves
    effects = centred_effects(learned.additive.effects, coding.starts, learned.slot_shares)
    importances = _importances(learned, effects)
    positions = first.values[: coding.starts[coding.n_numeric]]
    summaries = []
    for feature in np.argsort(-importances, kind="stable"):
        slots, nominal = coding.slots_of(feature), feature >= coding.n_numeric
        if nominal:
            values = coding.levels_of(feature)
        else:
            values = coding.knots[feature, : coding.n_knots[feature]] * coding.units[feature]
        sources, formula = (int(coding.columns[feature]),), "{}"
        if (place := sources[0] - coding.n_table_columns) >= 0:
            sources, formula = tuple(coding.derived.columns[place].tolist()), FORMULAS[coding.derived.formulas[place]]
            values = np.column_stack(np.divmod(values, LEVELS_APART)) if formula == FORMULAS[CROSS] else values
        summaries.append(
            FeatureSummary(
                columns=sources,
                formula=formula,
                nominal=bool(nominal),
                importance=float(importances[feature]),
                values=values,
                effects=_by_output(learned, effects[slots][: len(values)]),
                positions=None if nominal else positions[slots][: len(values)],
            )
        )
    return summaries


def _by_output(learned: Learned, effects: Floats) -> Floats:
    two_classes = len(learned.target.classes) == 2
    return learned.target.decode_differences(np.c_[-effects, effects] if two_classes else effects)


def _importances(learned: Learned, effects: Floats) -> Floats:
    """The variance of each feature's coordinates, with its effect's part in the sums, averaged over the members."""
    coding, shares, total = learned.coding, learned.slot_shares, np.zeros(learned.coding.n_features)
    for member, share in zip(learned.members, learned.member_shares, strict=True):
        space = member.space
        variances = space.curves.variances(coding, shares)
        variances[: len(space.mixing)] *= np.square(space.mixing).sum(axis=1)
        in_sums = shares * np.square(effects @ learned.trend.projection * space.sum_weights).sum(axis=1)
        own = np.bincount(space.curves.features, variances, len(total)) + np.add.reduceat(in_sums, coding.starts[:-1])
        total += share * own / (own.sum() or 1.0)
    return total / total.sum() if total.any() else np.full(len(total), 1 / len(total))


# Dataclasses as named arrays and back, so that a model is stored without pickle.


Stored = TypeVar("Stored")


def to_arrays(value: Any, name: str = "model") -> Arrays:
    """`value` is an array, a number, a string, or a dataclass or a list of such values. None is left out."""
    if value is None:
        return {}
    if is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, list):
        parts = {"length": len(value), **{str(index): each for index, each in enumerate(value)}}
    else:
        return {name: np.asarray(value)}
    return {key: array for part, each in parts.items() for key, array in to_arrays(each, f"{name}.{part}").items()}


def from_arrays(kind: type[Stored], arrays: Arrays, name: str = "model") -> Stored:
    """A field that the arrays lack gets its default, so that what an earlier release stored can be read."""
    names = {key[:at] for key in arrays for at, letter in enumerate(f"{key}.") if letter == "."}

    def read(kind: Any, name: str) -> Any:
        if isinstance(kind, UnionType):
            return read(get_args(kind)[0], name)
        if isinstance(kind, type) and is_dataclass(kind):
            given = (field for field in fields(kind) if f"{name}.{field.name}" in names)
            return kind(**{field.name: read(field.type, f"{name}.{field.name}") for field in given})
        if get_origin(kind) is list:
            return [read(get_args(kind)[0], f"{name}.{index}") for index in range(int(arrays[f"{name}.length"]))]
        return arrays[name].item() if arrays[name].ndim == 0 else np.array(arrays[name], order="C")

    stored: Stored = read(kind, name)
    return stored
