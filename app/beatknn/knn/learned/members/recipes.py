"""Which members are learned, and for how long. Only the table's shape decides, and the rule is part of protocol 2."""

import math
from typing import NamedTuple

from beatknn.knn.learned.encoding.coding import MOST_CURVED_FEATURES
from beatknn.knn.learned.members.space import Start

_MEMBERS_BY_ROWS = ((100, 2), (800, 3), (30_000, 4), (200_000, 3), (math.inf, 1))
_CELLS_IN_ALL_MEMBERS = 6_000_000


class Recipe(NamedTuple):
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


def recipes_for(n_rows: int, n_features: int) -> list[Recipe]:
    """Members differ in distance, vote and start, so that their errors partly cancel. The first is the strongest."""
    small = n_rows < 1000
    if n_features > MOST_CURVED_FEATURES:
        # Only Euclidean distance can be searched by matrix products.
        start = Start(relevance=0.0, freedom=0.3)
        recipes = [Recipe("euclidean kriging", 31, 63, True, start), Recipe("euclidean", 64, 128, False, start)]
        return [recipe._replace(rounds=2, steps=10, batch=128) for recipe in recipes]
    start = Start(freedom=0.7 if small else 1.0)
    recipes = [
        Recipe("euclidean kriging", 31, 63, True, start._replace(mapped=True)),
        Recipe("manhattan", 64, 96, False, start),
        Recipe("manhattan kriging", 31, 63, True, start),
        Recipe("euclidean kriging", 31, 63, False, start._replace(relevance=0.25)),
    ]
    n_members = next(count for most_rows, count in _MEMBERS_BY_ROWS if n_rows < most_rows)
    n_members = min(n_members, max(_CELLS_IN_ALL_MEMBERS // (n_rows * n_features), 1))
    rounds = 1 if n_rows < 100 else 3 if small else 4
    # Few steps also keep a small table from being overfitted.
    steps = min(max(round(0.2 * math.sqrt(n_rows)), 8), 18)
    return [recipe._replace(rounds=rounds, steps=steps, batch=128 if small else 192) for recipe in recipes[:n_members]]
