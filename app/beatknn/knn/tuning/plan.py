"""Tuning cut into pieces, and the pieces packed into shards.

The pieces follow from the data's shape and are added up in a fixed order. Shards only pack them, so neither
their size nor the number of workers can move a result, even in its last bit. Other cost estimates would cut other
pieces, and so add the same losses in another order; choices allow for that much rounding.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from beatknn.knn.tuning.costs import Costs
from beatknn.knn.tuning.searches import Search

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
    """Runs of adjacent pieces, of about equal cost."""
    total = sum(piece.seconds for piece in pieces)
    longest = min(_piece_seconds(total, PIECE_SECONDS), max(total / 2, _QUEUE_SECONDS))
    count = math.ceil(total / (shard_seconds or longest) - 1e-9)
    # An even number keeps two workers busy to the end.
    size = total / (count + count % 2 if count > 1 else 1)
    shards: dict[int, list[Piece]] = {}
    before = 0.0
    for piece in pieces:
        shards.setdefault(int((before + piece.seconds / 2) / size), []).append(piece)
        before += piece.seconds
    return list(shards.values())


def _piece_seconds(total: float, longest: float) -> float:
    """Few shards for small work, since each costs a trip through the queue; more as it grows."""
    return min(longest, max(_SHORTEST_SECONDS, min(total / _PIECES_A_STAGE, math.sqrt(total) / 4)))


def _cut(length: int, parts: float) -> list[range]:
    count = max(1, min(length, math.ceil(parts)))
    return [range(length * i // count, length * (i + 1) // count) for i in range(count)]
