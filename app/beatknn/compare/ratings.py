"""Ratings on the Elo scale, from who scores higher on each table. A method need not have every table.

The strengths are a Bradley-Terry fit: a method with strength s beats one with strength t with probability
expit(s - t). The baseline plays like any other method, and a rating is the distance from its strength. Three things
keep a rating from being bought:

- All of a method's games on one table weigh as one game, however many opponents it has there.
- Every method starts with one win and one loss against an average one, of strength 0. So a few wins give a modest
  rating, and winning everything gives a finite one. Were those games against the baseline, they would outnumber its
  real ones, and draw it to the middle of any long list.
- A lead over the baseline counts only as far as it would survive losing on every table that the method lacks.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit, ndtri

from beatknn.compare.significance import ALPHA
from beatknn.problem import Floats

BASELINE_RATING = 1000.0
MOST_OPPONENTS = 30
"""Only the methods with the most tables serve as opponents, so the cost grows linearly with the number of methods."""

_ELO_PER_STRENGTH = 400 / np.log(10)
_PRIOR_GAMES = 2.0
_IMMOVABLE = 1e15
_SURVIVING_LEAD = 0.1
"""A lead that would not survive still keeps up to 39 points, so that methods with few tables sort by their results."""


@dataclass(frozen=True, eq=False)
class Ratings:
    """Each array has one value a method."""

    rating: Floats
    low: Floats
    """The 95% interval's ends, for tables like these. `high` supposes that the missing tables would go as well."""
    high: Floats


def rate(gains: Floats, weights: Floats | None = None) -> Ratings:
    """`gains` has a row a method, a column a table, and NaN where there is no result. The baseline's gain is 0.

    `weights` says how much each table counts, relative to the others.
    """
    weights = np.ones(gains.shape[1]) if weights is None else weights / weights.mean()
    games = _Games(np.vstack([np.zeros(gains.shape[1]), gains]), weights)
    strengths = games.fit()
    half_width = ndtri(1 - ALPHA / 2) * games.standard_errors(strengths)[1:]
    leads, if_lost = (each[1:] - strengths[0] for each in (strengths, games.if_missing_tables_were_lost(strengths)))
    return Ratings(
        rating=_on_elo_scale(_kept(leads, if_lost)),
        low=_on_elo_scale(_kept(leads - half_width, if_lost - half_width)),
        high=_on_elo_scale(leads + half_width),
    )


def in_order_of(ratings: Ratings, mean_ranks: Mapping[int, float]) -> Ratings:
    """Keeps the ratings of the methods that have every table in the order of their mean ranks.

    Among themselves they are in that order already, but games against methods with fewer tables can reverse two that
    are close. Such methods share their mean rating. `mean_ranks` is by position; the baseline follows the last method.
    """
    rating = np.append(ratings.rating, BASELINE_RATING)
    best_first = np.array(sorted(mean_ranks, key=lambda method: (mean_ranks[method], -rating[method])))
    weights = np.where(best_first == len(ratings.rating), _IMMOVABLE, 1.0)
    rating[best_first] = isotonic_regression(rating[best_first], weights=weights, increasing=False).x.round(6)
    return Ratings(rating[:-1], np.minimum(ratings.low, rating[:-1]), np.maximum(ratings.high, rating[:-1]))


def _on_elo_scale(leads: Floats) -> Floats:
    return np.asarray(BASELINE_RATING + _ELO_PER_STRENGTH * leads).round(6)


def _kept(leads: Floats, if_lost: Floats) -> Floats:
    """A method may have left out the tables on which it loses, so they count as losses against its lead."""
    most = np.maximum(if_lost, logit(0.5 + _SURVIVING_LEAD * expit(if_lost)))
    return np.asarray(np.minimum(leads, most))


class _Games:
    """Every method's games against the opponents. Row 0 is the baseline, which is also the first opponent."""

    def __init__(self, gains: Floats, weights: Floats) -> None:
        present = ~np.isnan(gains)
        self.opponents = np.argsort(-present.sum(axis=1), kind="stable")[:MOST_OPPONENTS]
        self.opponent_present = present[self.opponents].astype(np.float64)
        # Both are (methods, tables). An opponent's draw with itself is among them: it cancels in every equation.
        self.game_weight = present * (weights / np.maximum(self.opponent_present.sum(axis=0) - 1, 1))
        points = np.zeros(gains.shape, np.int8)
        for opponent in gains[self.opponents]:
            points += gains > opponent
            points += gains >= opponent
        self.won = self.game_weight * points / 2
        self.played = self.game_weight @ self.opponent_present.T
        """(methods, opponents), like the next."""
        self.missed = (~present * (weights / self.opponent_present.sum(axis=0))) @ self.opponent_present.T

    def fit(self) -> Floats:
        """Newton's method. The steps are capped, since the likelihood is nearly flat far from its peak."""
        strengths, won = np.zeros(len(self.won)), self.won.sum(axis=1)
        for _ in range(100):
            surplus = won - (self.played * self._chances(strengths)).sum(axis=1)
            surplus += _PRIOR_GAMES * (0.5 - expit(strengths))
            step = self._response(strengths, surplus[:, None])[:, 0]
            strengths += step / max(1.0, np.abs(step).max())
            if np.abs(step).max() < 1e-10:
                break
        return strengths

    def if_missing_tables_were_lost(self, strengths: Floats) -> Floats:
        """Each method's strength had it alone come last on those tables, found by bisection. An opponent there counts
        as no stronger than the baseline, since losing to a strong one would cost little."""
        if not self.missed.any():
            return strengths
        rivals, own_games = strengths[self.opponents], np.zeros(len(strengths))
        played, diagonal = self.played.copy(), (self.opponents, np.arange(len(self.opponents)))
        own_games[self.opponents], played[diagonal] = played[diagonal], 0
        won = self.won.sum(axis=1) + (_PRIOR_GAMES - own_games) / 2
        low, high = strengths - 30, strengths
        for _ in range(45):
            middle = (low + high) / 2
            expected = (played * expit(middle[:, None] - rivals)).sum(axis=1) + _PRIOR_GAMES * expit(middle)
            expected += (self.missed * expit(middle[:, None] - np.minimum(rivals, strengths[0]))).sum(axis=1)
            low, high = np.where(expected < won, middle, low), np.where(expected < won, high, middle)
        return high

    def standard_errors(self, strengths: Floats) -> Floats:
        """Of each lead over the baseline: the sandwich estimate, with the table as the unit. The prior's games add to
        it, as an unbeaten method's tables show no spread at all."""
        surplus = self.won - self.game_weight * (self._chances(strengths) @ self.opponent_present)
        moves = self._response(strengths, surplus)
        from_tables = ((moves - moves[0]) ** 2).sum(axis=1)
        return np.asarray(np.sqrt(from_tables + _PRIOR_GAMES / 4 / self._information(strengths)[1] ** 2))

    def _chances(self, strengths: Floats) -> Floats:
        return np.asarray(expit(strengths[:, None] - strengths[self.opponents]))

    def _information(self, strengths: Floats) -> tuple[Floats, Floats]:
        """Of each method's games with each opponent, and of all its games."""
        chances = self._chances(strengths)
        shared = self.played * chances * (1 - chances)
        shared[self.opponents, np.arange(len(self.opponents))] = 0
        return shared, shared.sum(axis=1) + _PRIOR_GAMES * expit(strengths) * expit(-strengths)

    def _response(self, strengths: Floats, surplus: Floats) -> Floats:
        """How far the strengths move for each column of surplus wins."""
        shared, own = self._information(strengths)
        rivals = self.opponents
        of_rivals = np.linalg.solve(np.diag(own[rivals]) - shared[rivals], surplus[rivals])
        return np.asarray((surplus + shared @ of_rivals) / own[:, None])
