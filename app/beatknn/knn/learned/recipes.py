"""Which members are learned, and for how long. Only the table's shape decides, and the rule is part of protocol 2."""

from typing import NamedTuple

from beatknn.knn.learned.space import Start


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
    recipes = [
        Recipe("euclidean kriging", 31, 63, True, Start(mapped=True)),
        Recipe("manhattan", 96, 96, False, Start()),
        Recipe("euclidean", 64, 64, True, Start()),
    ]
    if n_rows < 100:
        recipes = [recipe._replace(rounds=1) for recipe in recipes[:2]]
    return recipes[:1] if n_rows > 200_000 else recipes
