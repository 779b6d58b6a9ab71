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
    """Whether equal rows, wild targets, impossible values and shifts over time get the care of `guards`."""


_MEMBERS_BY_ROWS = ((100, 2), (800, 3), (30_000, 4), (200_000, 3), (math.inf, 1))
_CELLS_IN_ALL_MEMBERS = 6_000_000


def _brief_members(n_rows: int, n_features: int, has_classes: bool) -> list[MemberRecipe]:
    """Members differ in distance, vote and start, so that their errors partly cancel. The first is the strongest."""
    small = n_rows < 1000
    if n_features > MOST_CURVED_FEATURES:
        # Only Euclidean distance can be searched by matrix products.
        start = Start(relevance=0.0, freedom=0.3)
        wide = [
            MemberRecipe("euclidean kriging", 31, 63, True, start),
            MemberRecipe("euclidean", 64, 128, False, start),
        ]
        return [member._replace(rounds=2, steps=10, batch=128) for member in wide]
    start = Start(freedom=0.7 if small else 1.0)
    members = [
        MemberRecipe("euclidean kriging", 31, 63, True, start._replace(mapped=True)),
        MemberRecipe("manhattan", 64, 96, False, start),
        MemberRecipe("manhattan kriging", 31, 63, True, start),
        MemberRecipe("euclidean kriging", 31, 63, False, start._replace(relevance=0.25)),
    ]
    n_members = next(count for most_rows, count in _MEMBERS_BY_ROWS if n_rows < most_rows)
    n_members = min(n_members, max(_CELLS_IN_ALL_MEMBERS // (n_rows * n_features), 1))
    rounds = 1 if n_rows < 100 else 3 if small else 4
    # Few steps also keep a small table from being overfitted.
    steps = min(max(round(0.2 * math.sqrt(n_rows)), 8), 18)
    return [member._replace(rounds=rounds, steps=steps, batch=128 if small else 192) for member in members[:n_members]]


def _members_by_task(n_rows: int, n_features: int, has_classes: bool) -> list[MemberRecipe]:
    """Labels are noisy, so classes get many neighbours. Numbers say more, so they repay longer learning."""
    members = _brief_members(n_rows, n_features, has_classes)
    if n_features > MOST_CURVED_FEATURES:
        return members
    if n_rows < 900:  # the trend's time is saved here
        members = [member._replace(rounds=min(member.rounds, 2), steps=9) for member in members[:3]]
    if has_classes:
        k, final_k = (64, 160) if n_rows < 1000 else (96, 320)
        kriging = {"caution": 0.5, "final_k": 63 if n_rows < 1000 else 95}
        changes = [
            kriging,
            {"adjusted": True, "caution": 0.5, "k": k, "final_k": final_k},
            kriging,
            {"weighting": "euclidean", "k": k, "final_k": final_k},
        ]
        members = [member._replace(**change) for member, change in zip(members, changes, strict=False)]
    elif n_rows >= 1000:
        longer = {"rounds": 5, "steps": members[0].steps * 3 // 2, "rate": 0.2}
        members = [member._replace(**longer) if "kriging" in member.weighting else member for member in members]
        members[3:] = [each._replace(start=each.start._replace(maps_all=True, mixing=1.0)) for each in members[3:]]
    return members


PROTOCOL_2 = Recipe(_brief_members)
PROTOCOL_3 = Recipe(_members_by_task, derives=True, pairs=True, guarded=True)
