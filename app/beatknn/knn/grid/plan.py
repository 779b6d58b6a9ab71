"""Tuning cut into pieces, and the pieces packed into shards.

They size shards, quotas and progress bars, and may be recalibrated: no choice or prediction depends on them.

The pieces follow from the data's shape and are added up in a fixed order. Shards only pack them, so neither
their size nor the number of workers can move a result, even in its last bit. Other cost estimates would cut other
pieces, and so add the same losses in another order; choices allow for that much rounding.
"""

import itertools
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from beatknn.knn.grid import feature_weights
from beatknn.knn.grid.feature_weights import FEATURE_WEIGHTS
from beatknn.knn.grid.scalings import SCALINGS
from beatknn.knn.grid.settings import Grid, Setting
from beatknn.knn.grid.spaces import DISTANCES, Space
from beatknn.knn.grid.votes import VOTES
from beatknn.knn.search import search_seconds
from beatknn.problem import Problem
from beatknn.staged import Arrays, in_batches

# A grid regrouped by neighbour search, the slow step: one search serves every k and vote of a space and a p.


@dataclass(frozen=True)
class Search:
    """One space and p, with all the votes and k that are read from its lists of neighbours."""

    space: Space
    p: float
    votes: tuple[tuple[str, tuple[int, ...]], ...]
    """Each vote with its ascending k."""

    @property
    def size(self) -> int:
        return sum(len(ks) for _, ks in self.votes)

    @property
    def n_neighbours(self) -> int:
        return max(max(ks[-1], VOTES[vote].reach) for vote, ks in self.votes)

    def setting(self, index: int) -> Setting:
        distance, scaling, weights = self.space
        for vote, ks in self.votes:
            if index < len(ks):
                return Setting(ks[index], self.p, vote, scaling, weights, distance)
            index -= len(ks)
        raise IndexError("This search has no such setting.")


class GridSettings(Sequence[Setting]):
    """The settings of some searches, one after another. A large grid has too many to make an object of each."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self.starts = [0, *itertools.accumulate(search.size for search in searches)]
        """The position of each search's first setting, and last their number."""

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, index: int) -> Setting:  # type: ignore[override]
        index = range(len(self))[index]
        which = bisect_right(self.starts, index) - 1
        return self._searches[which].setting(index - self.starts[which])

    def columns(self) -> Arrays:
        """For each field of `Setting`, its value in each of the settings."""
        runs = [(search, vote, ks) for search in self._searches for vote, ks in search.votes]
        shared = [{"p": search.p, "vote": vote, **search.space._asdict()} for search, vote, _ in runs]
        lengths = [len(ks) for *_, ks in runs]
        columns = {key: np.repeat([each[key] for each in shared], lengths) for key in shared[0]}
        columns["k"] = np.concatenate([ks for *_, ks in runs])
        return {key: columns[key] for key in vars(Setting())}


def searches_of(grids: Sequence[Grid], largest_k: int) -> list[Search]:
    """The union of the grids, without any k above `largest_k`. One grid keeps the order of its settings."""
    found: dict[Space, dict[float, dict[str, tuple[int, ...]]]] = {}
    for grid in grids:
        ks = tuple(k for k in grid.k if k <= largest_k)
        axes = grid.distance, grid.scaling, grid.feature_weights, grid.p, grid.vote
        for distance, scaling, weights, p, vote in itertools.product(*axes) if ks else ():
            votes = found.setdefault(Space(distance, scaling, weights), {}).setdefault(p, {})
            votes[vote] = tuple(sorted({*votes[vote], *ks})) if vote in votes else ks
    return [Search(space, p, tuple(votes.items())) for space, powers in found.items() for p, votes in powers.items()]


# Estimates of core-seconds, from the data's shape alone, so that every machine plans alike.

_IN_TIME_ORDER = 4.0
"""Early folds train on few of the rows, so they share little of the later folds' candidates."""


@dataclass(frozen=True)
class Costs:
    problem: Problem
    has_missing: bool

    @classmethod
    def of(cls, problem: Problem) -> "Costs":
        return cls(problem, bool(np.isnan(problem.X.min())))

    def split_bytes(self, space: Space) -> int:
        """The memory that the space takes for each further split."""
        shared = space.only_weighs and not self.has_missing
        return self.problem.n_rows * (8 if shared else 8 + 16 * space.n_columns(self.problem))

    def ordering(self) -> float:
        """Putting the rows in rank order, as each shard does."""
        return self.problem.n_rows * (3e-7 + 5e-9 * self.problem.n_features)

    def fit(self, space: Space) -> float:
        """Fitting the space on one split, and computing all rows' coordinates."""
        n, d, columns = self.problem.n_rows, self.problem.n_features, space.n_columns(self.problem)
        distance, weighting = DISTANCES[space.distance], FEATURE_WEIGHTS[space.feature_weights]
        seconds = 1e-4 + n * d * 8e-9
        if SCALINGS[space.scaling].sorts:
            seconds += d * (1e-5 + n * 6e-8)
        if weighting.supervised:
            seconds += 1e-4 + n * d * 1e-8
        if distance.matrix:
            seconds += 3e-4 + n * columns * (2e-8 + columns * 2e-10) + columns**3 * 1e-9
        if distance.from_posteriors:
            seconds += 3e-4 + n * columns * (5e-8 + d * 6e-9)
        if weighting.by_descent:
            seconds += self._learning(d)
        if distance.by_descent:
            seconds += self._learning(columns)
        return seconds

    def neighbours(self, search: Search, n_rows: int, n_splits: int) -> float:
        columns, p = search.space.n_columns(self.problem), search.space.search_power(search.p)
        if search.space.alike_across_folds:
            seconds = search_seconds(self.problem.n_rows, n_rows, columns, p, n_splits)
        else:
            seconds = n_splits * search_seconds(self.problem.n_rows, n_rows, columns, p, 1)
        if self.problem.times is not None and n_splits > 1:
            seconds *= _IN_TIME_ORDER
        return seconds * max(1.0, (search.n_neighbours / 50) ** 0.8)

    def validation(self, search: Search, n_rows: int, n_splits: int) -> float:
        """Searching and voting."""
        d = search.space.n_columns(self.problem)
        votes = sum(
            ks[-1] * (4e-9 + d * d * 1e-9) + len(ks) * (d**3 * 2e-10 + d * d * 3e-9)
            if VOTES[vote].linear
            else ks[-1] * 4e-9
            for vote, ks in search.votes
        )
        return self.neighbours(search, n_rows, n_splits) + n_splits * (1e-4 + n_rows * votes)

    def _learning(self, columns: int) -> float:
        references = min(self.problem.n_rows, feature_weights.REFERENCES)
        anchors = min(references, feature_weights.ANCHORS)
        steps = feature_weights.STEPS * (5e-5 + anchors * feature_weights.CANDIDATES * (4e-9 + columns * 5e-10))
        return feature_weights.ROUNDS * (search_seconds(references, anchors, columns, 2.0, 1) + steps)


# Tuning cut into pieces, and the pieces packed into shards.

PIECE_SECONDS = 20.0
"""The longest piece, and the longest shard of several pieces."""
_SHORTEST_SECONDS = 0.25
_QUEUE_SECONDS = 0.015
"""A shard's trip through the queue. A stage that takes longer is worth sharing between two workers."""
_PIECES_A_STAGE = 8
_MOST_SPLITS = 32
_SPLIT_BYTES = 500 * 2**20


class ValidationPiece(NamedTuple):
    """One search, scored on some validation rows in some splits."""

    search: int
    splits: range
    rows: range
    seconds: float


class PredictionPiece(NamedTuple):
    """Some of one split's test rows."""

    split: int
    rows: range
    seconds: float


class Timed(Protocol):
    @property
    def seconds(self) -> float: ...


Piece = TypeVar("Piece", bound=Timed)


def plan_validation(
    searches: Sequence[Search], costs: Costs, n_rows: int, n_splits: int, keep_rows_together: bool
) -> list[ValidationPiece]:
    """Pieces that share a space and splits are adjacent, so that a shard fits them once."""
    whole = [n_splits * costs.fit(s.space) + costs.validation(s, n_rows, n_splits) for s in searches]
    longest = _piece_seconds(sum(whole), PIECE_SECONDS)
    pieces = []
    for space, group in itertools.groupby(range(len(searches)), lambda index: searches[index].space):
        indices, fit = list(group), costs.fit(space)
        at_once = max(1, min(_MOST_SPLITS, _SPLIT_BYTES // costs.split_bytes(space)))
        limit = PIECE_SECONDS if space.alike_across_folds else longest
        heaviest = max(whole[index] for index in indices) if keep_rows_together else n_splits * fit
        for splits in _cut(n_splits, max(n_splits / at_once, heaviest / limit)):
            fitting = len(splits) * fit
            for index in indices:
                seconds = costs.validation(searches[index], n_rows, len(splits))
                # A part may land in a shard of its own, which must fit the splits again.
                parts = 1 if keep_rows_together else seconds / max(longest, min(4 * fitting, PIECE_SECONDS))
                for rows in _cut(n_rows, parts):
                    share = len(rows) / n_rows
                    pieces.append(ValidationPiece(index, splits, rows, (seconds + fitting / len(indices)) * share))
    return pieces


def plan_prediction(test_sizes: Sequence[int], fit: float, seconds_a_row: float) -> list[PredictionPiece]:
    """Cut each split's test rows into pieces. Every piece spends `fit` seconds on fitting its spaces."""
    longest = _piece_seconds(len(test_sizes) * fit + sum(test_sizes) * seconds_a_row, 2 * PIECE_SECONDS)
    return [
        PredictionPiece(split, rows, fit + len(rows) * seconds_a_row)
        for split, size in enumerate(test_sizes)
        for rows in _cut(size, size * seconds_a_row / max(longest, fit))
    ]


def pack(pieces: Sequence[Piece], shard_seconds: float | None) -> list[list[Piece]]:
    """Runs of adjacent pieces; see `in_batches`."""
    total = sum(piece.seconds for piece in pieces)
    longest = min(_piece_seconds(total, PIECE_SECONDS), max(total / 2, _QUEUE_SECONDS))
    batches = in_batches([piece.seconds for piece in pieces], shard_seconds or longest)
    return [[pieces[at] for at in batch] for batch in batches]


def _piece_seconds(total: float, longest: float) -> float:
    """Few shards for small work, since each costs a trip through the queue; more as it grows."""
    return min(longest, max(_SHORTEST_SECONDS, min(total / _PIECES_A_STAGE, math.sqrt(total) / 4)))


def _cut(length: int, parts: float) -> list[range]:
    count = max(1, min(length, math.ceil(parts)))
    return [range(length * i // count, length * (i + 1) // count) for i in range(count)]
