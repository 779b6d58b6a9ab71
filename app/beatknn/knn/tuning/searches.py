"""A grid regrouped by neighbour search, the slow step: one search serves every k and vote of a space and a p."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from beatknn.knn.grid import Grid, Setting
from beatknn.knn.spaces.space import Space
from beatknn.knn.voting.votes import VOTES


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

    def settings(self) -> list[Setting]:
        distance, scaling, weights = self.space
        return [Setting(k, self.p, vote, scaling, weights, distance) for vote, ks in self.votes for k in ks]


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
