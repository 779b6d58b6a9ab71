"""How much say each member gets, from its leave-one-out predictions of training rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beatknn.knn.learned import guards, votes
from beatknn.knn.learned.additive import sharpness_for
from beatknn.knn.learned.members import LeaveOneOutLoss, Member
from beatknn.knn.learned.space import Parameters
from beatknn.problem import Floats, Ints

MOST_ROWS = 1500
_EVEN_PULL = 5.0
"""Each member counts as having been best on this many rows. Its loss is on rows that it learned from, so flattered."""
_TREND_PULL = 8.0
"""The trend's loss is not flattered. So it counts for more, unless a member is far better."""
_MOST_TREND = 0.5
_NEWTON_STEPS = 15
_MEDIAN_SHARES = (0.0, 0.5, 1.0)

Trained = tuple[LeaveOneOutLoss, Parameters]


class Blend(NamedTuple):
    """See the fields of `Learned`."""

    members: list[Member]
    member_shares: Floats
    trend_share: float = 0.0
    guess_share: float = 0.0
    sharpness: float = 1.0


def blend(trained: list[Trained], with_trend: bool, guarded: bool, least_guess_share: float) -> Blend:
    """Under absolute error, each member also gets its best share of the weighted median.

    `least_guess_share` is what periods with their own levels ask for.
    """
    members = [loss.member(parameters) for loss, parameters in trained]
    layout, power, sample = trained[0][0].layout, trained[0][0].power, trained[0][0].layout.sample
    rows = sample.predictable(len(layout.query_values))[:MOST_ROWS]
    if not len(rows) or (len(members) == 1 and power != 1 and not guarded):
        return Blend(members, np.full(len(members), 1 / len(members)))

    def outcomes(found: Floats) -> Floats:
        """The probability of each row's own class, or its error."""
        if sample.n_classes:
            return found[:, np.arange(len(rows)), sample.labels[rows]]
        return np.asarray(found[..., 0] - sample.y[rows])

    chosen = []
    for index, member in enumerate(members):
        variants = [replace(member, median_share=share) for share in (_MEDIAN_SHARES if power == 1 else (0.0,))]
        found = held_out_predictions(trained[index], variants, rows)
        best = int(np.abs(outcomes(found)).mean(axis=1).argmin())
        members[index] = variants[best]
        chosen.append(found[best])
    found = np.array([*chosen, layout.held_out.expected[rows]] if with_trend else chosen)
    pulls = np.full(len(members), _EVEN_PULL)
    if with_trend:
        losses = (-np.log(outcomes(found) + 1e-12) if sample.n_classes else np.abs(outcomes(found)) ** power).mean(
            axis=1
        )
        closeness = min((losses[:-1].min() + 1e-12) / (losses[-1] + 1e-12), 1.0)
        pulls = np.r_[pulls / 2, 0.1 + _TREND_PULL * closeness**4]
    shares = _shares(np.array(outcomes(found).T, order="C"), pulls, None if sample.n_classes else power)
    if not guarded:
        return Blend(members, shares)

    if with_trend and shares[-1] > _MOST_TREND:
        shares = np.r_[shares[:-1] / shares[:-1].sum() * (1 - _MOST_TREND), _MOST_TREND]
    mixed, guess, sharpness = np.tensordot(shares, found, 1), 0.0, 1.0
    if sample.parts is not None:
        guess = max(guards.best_guess_share(sample, rows, mixed), least_guess_share)
    elif with_trend and power == 2:  # under absolute error the mean is no safe guess
        guess = guards.guess_share_of_small_table(sample, rows, np.array([mixed, found[-1]]))
    if sample.n_classes and not guess:
        # The less skill there is, the more of it is flattery, and the less the probabilities may be sharpened.
        skill = max(1 - np.log(outcomes(mixed[None])).mean() / (sample.prior @ np.log(sample.prior) or -1.0), 0.0)
        sharpness = float(np.clip(sharpness_for(np.log(mixed), sample.labels[rows]), 0.9, 1 + 0.5 * skill**2))
    shares *= 1 - guess
    return Blend(members, shares[: len(members)], float(shares[len(members) :].sum()), guess, sharpness)


def held_out_predictions(trained: Trained, variants: list[Member], rows: Ints) -> Floats:
    """(variants, rows, outputs) Each row's prediction by the others."""
    (loss, parameters), member = trained, variants[0]
    sample, expected = loss.layout.sample, loss.layout.held_out.expected[rows]
    queries, references, _ = loss.place(parameters, rows, np.arange(sample.n_rows))
    neighbours = sample.neighbours(references, queries, rows, min(loss.recipe.k, member.k), member.p)
    weights = member.weigh(references, queries, neighbours, expected)
    listed = neighbours + loss.voters.offsets[rows, None]
    return np.array([each.vote(loss.voters.targets, listed, weights, expected) for each in variants])


def _shares(outcomes: Floats, pulls: Floats, power: float | None) -> Floats:
    """The likeliest shares under a Dirichlet prior. `power` is None for probabilities."""
    n_rows, n_members = outcomes.shape
    shares = np.full(n_members, 1 / n_members)
    for _ in range(_NEWTON_STEPS):
        mixed = outcomes @ shares
        if power is None:
            slopes, curvatures = -1 / mixed, 1 / mixed**2
        else:
            slopes = n_rows * votes.error_loss(mixed, power)[1]
            curvatures = np.divide(slopes, mixed, out=np.zeros(n_rows), where=mixed != 0)
        hessian = outcomes.T * curvatures @ outcomes + np.diag(pulls / shares**2)
        free, across = np.linalg.solve(hessian, np.c_[pulls / shares - slopes @ outcomes, np.ones(n_members)]).T
        step = free - across * free.sum() / across.sum()  # the shares still add up to 1
        shares += step / max(1.0, 2 * float((-step / shares).max()))  # and none falls by more than half
    return shares
