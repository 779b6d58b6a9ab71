"""How much say each member gets, from its leave-one-out predictions of training rows."""

from dataclasses import replace

import numpy as np

from beatknn.knn.learned.members.member import Member
from beatknn.knn.learned.members.objective import LeaveOneOutLoss
from beatknn.knn.learned.members.space import Parameters
from beatknn.knn.learned.voting import votes
from beatknn.problem import Floats, Ints

MOST_ROWS = 1500
_EVEN_PULL = 5.0
"""Each member counts as having been best on this many rows. Its loss is on rows that it learned from, so flattered."""
_NEWTON_STEPS = 15
_MEDIAN_SHARES = (0.0, 0.5, 1.0)


def blend(trained: list[tuple[LeaveOneOutLoss, Parameters]]) -> tuple[list[Member], Floats]:
    """The members and their shares. Under absolute error, each also gets its best share of the weighted median."""
    members = [loss.member(parameters) for loss, parameters in trained]
    layout, power = trained[0][0].layout, trained[0][0].power
    rows = layout.sample.predictable(len(layout.query_values))[:MOST_ROWS]
    if not len(rows) or (len(members) == 1 and power != 1):
        return members, np.full(len(members), 1 / len(members))
    outcomes = []
    for index, member in enumerate(members):
        variants = [replace(member, median_share=share) for share in (_MEDIAN_SHARES if power == 1 else (0.0,))]
        found = _outcomes(*trained[index], variants, rows)
        best = int(np.abs(found).mean(axis=1).argmin())
        members[index] = variants[best]
        outcomes.append(found[best])
    return members, _shares(np.column_stack(outcomes), None if layout.sample.n_classes else power)


def _outcomes(loss: LeaveOneOutLoss, parameters: Parameters, variants: list[Member], rows: Ints) -> Floats:
    """(variants, rows) The probability of each row's own class, or its error."""
    layout, sample, member = loss.layout, loss.layout.sample, variants[0]
    queries, references, _ = loss.place(parameters, rows, np.arange(sample.n_rows))
    neighbours = sample.neighbours(references, queries, rows, min(loss.recipe.k, member.k), member.p)
    expected = layout.held_out.expected[rows]
    found = np.array([each.vote(layout.targets, references, queries, neighbours, expected)[1] for each in variants])
    return found[:, np.arange(len(rows)), sample.labels[rows]] if sample.n_classes else found[..., 0] - sample.y[rows]


def _shares(outcomes: Floats, power: float | None) -> Floats:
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
        hessian = outcomes.T * curvatures @ outcomes + np.diag(_EVEN_PULL / shares**2)
        free, across = np.linalg.solve(hessian, np.c_[_EVEN_PULL / shares - slopes @ outcomes, np.ones(n_members)]).T
        step = free - across * free.sum() / across.sum()  # the shares still add up to 1
        shares += step / max(1.0, 2 * float((-step / shares).max()))  # and none falls by more than half
    return shares
