"""How much say each member gets, from its leave-one-out predictions of training rows."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from beatknn.knn.learned import votes
from beatknn.knn.learned.member import Member
from beatknn.knn.learned.objective import LeaveOneOutLoss
from beatknn.knn.learned.space import Parameters
from beatknn.problem import Floats, Ints

MOST_ROWS = 1500
_EVEN_PULL = 5.0
"""Each member counts as having been best on this many rows. Its loss is on rows that it learned from, so flattered."""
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
    found = np.array([each.vote(layout.voters, references, queries, neighbours, expected)[1] for each in variants])
    return found[:, np.arange(len(rows)), sample.labels[rows]] if sample.n_classes else found[..., 0] - sample.y[rows]


def _shares(outcomes: Floats, power: float | None) -> Floats:
    """The likeliest shares under a Dirichlet prior. `power` is None for probabilities."""
    n_rows, n_members = outcomes.shape

    def objective(logits: Floats) -> tuple[float, Floats]:
        shares = softmax(logits)
        mixed = outcomes @ shares
        if power is None:
            loss, slopes = -np.log(mixed).mean(), -1 / mixed / n_rows
        else:
            loss, slopes, _ = votes.error_loss(mixed, power)
        by_log_share = n_rows * (slopes @ outcomes) * shares - _EVEN_PULL
        return n_rows * loss - _EVEN_PULL * log_softmax(logits).sum(), by_log_share - shares * by_log_share.sum()

    return np.asarray(softmax(minimize(objective, np.zeros(n_members), jac=True, method="L-BFGS-B").x))
