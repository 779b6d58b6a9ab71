"""What each protocol learns, and for how long. Only the table's shape decides.

Every number here shapes stored results. Once a recipe is released, a change needs a new one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from beatknn.knn.learned.encoding import MOST_CURVED_FEATURES
from beatknn.knn.learned.space import Start


class MemberRecipe(NamedTuple):
    weighting: str
    k: int
    """The neighbours of a row while learning."""
    final_k: int
    """The neighbours of a row when predicting."""
    adjusted: bool
    start: Start
    rounds: int = 4
    """Neighbours are searched for anew in each round."""
    steps: int = 12
    batch: int = 192
    rate: float = 0.25
    caution: float | None = None
    """Where `Member.caution` starts. With None it stays 0."""


class Recipe(NamedTuple):
    members: Callable[[int, int, bool], list[MemberRecipe]]
    """From the numbers of rows and of features, and whether the target has classes."""
    derives: bool = False
    """Whether features such as debt / assets are looked for."""
    pairs: bool = False
    """Whether the trend has pair effects, beside the additive model."""
    guarded: bool = False
    """Whether equal rows, wild targets, impossible values and shifts over time get care: see `guards`, `periods`."""


_MEMBERS_BY_ROWS = ((100, 2), (800, 3), (30_000, 4), (200_000, 3), (math.inf, 1))
_CELLS_IN_ALL_MEMBERS = 6_000_000


def _four_members(n_rows: int) -> list[MemberRecipe]:
    """Members differ in distance, vote and start, so that their errors partly cancel. The first is the strongest."""
    small = n_rows < 1000
    start = Start(freedom=0.7 if small else 1.0)
    members = [
        MemberRecipe("euclidean kriging", 31, 63, True, start._replace(mapped=True)),
        MemberRecipe("manhattan", 64, 96, False, start),
        MemberRecipe("manhattan kriging", 31, 63, True, start),
        MemberRecipe("euclidean kriging", 31, 63, False, start._replace(relevance=0.25)),
    ]
    rounds = 1 if n_rows < 100 else 3 if small else 4
    # Few steps also keep a small table from being overfitted.
    steps = min(max(round(0.2 * math.sqrt(n_rows)), 8), 18)
    return [member._replace(rounds=rounds, steps=steps, batch=128 if small else 192) for member in members]


def _brief_members(n_rows: int, n_features: int, has_classes: bool) -> list[MemberRecipe]:
    """Fewer where the table is tiny or large."""
    if n_features > MOST_CURVED_FEATURES:
        # Only Euclidean distance can be searched by matrix products.
        start = Start(relevance=0.0, freedom=0.3)
        wide = [
            MemberRecipe("euclidean kriging", 31, 63, True, start),
            MemberRecipe("euclidean", 64, 128, False, start),
        ]
        return [member._replace(rounds=2, steps=10, batch=128) for member in wide]
    n_members = next(count for most_rows, count in _MEMBERS_BY_ROWS if n_rows < most_rows)
    return _four_members(n_rows)[: min(n_members, max(_CELLS_IN_ALL_MEMBERS // (n_rows * n_features), 1))]


def _members_by_task(n_rows: int, n_features: int, has_classes: bool) -> list[MemberRecipe]:
    """As many members as `_brief_members`, suited to the target.

    More members, or longer learning for classes, would gain little and cost several times as much.
    """
    brief = _brief_members(n_rows, n_features, has_classes)
    if n_features > MOST_CURVED_FEATURES:
        return brief
    members, n_members = _four_members(n_rows), len(brief)
    if n_rows < 900:  # this saves the time that the trend takes
        members, n_members = [each._replace(rounds=min(each.rounds, 2), steps=9) for each in members], min(n_members, 3)
    if n_rows < 200:  # so few rows repay no third member, and with classes no second round
        members, n_members = [each._replace(rounds=1) if has_classes else each for each in members], min(n_members, 2)
    mapped, plain, manhattan, last = members
    if has_classes and n_rows < 1000:
        members = [mapped._replace(caution=0.5), plain._replace(final_k=160), manhattan]
        members.append(last._replace(weighting="euclidean", k=64, final_k=160))
    elif has_classes:
        # A class says little, so many neighbours must vote.
        members = [
            mapped._replace(final_k=95, caution=0.5),
            plain._replace(k=96, final_k=320, adjusted=True, caution=0.5),
            last._replace(weighting="euclidean", k=96, final_k=320),
            manhattan._replace(final_k=95),
        ]
    elif n_rows >= 1000:
        # A number says more than a class, and so repays more steps, each on fewer rows.
        krigings = mapped, manhattan, last._replace(start=last.start._replace(maps_all=True, mixing=1.0))
        members = [*(each._replace(steps=each.steps * 15 // 8, rate=0.2) for each in krigings), plain]
        members = [each._replace(batch=96) for each in members]
    return members[:n_members]


PROTOCOL_2 = Recipe(_brief_members)
PROTOCOL_3 = Recipe(_members_by_task, derives=True, pairs=True, guarded=True)
