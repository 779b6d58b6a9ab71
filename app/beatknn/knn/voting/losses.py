"""Sums the losses of every k, for four votes at once: the votes lie along the vector lanes.

The cost of a row is its neighbours', whatever the number of classes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.search import Neighbours
from beatknn.knn.simd.compiling import bare_kernel
from beatknn.knn.simd.vectors import F64, Memory, Value, Variable, aligned, constant, loop, vectorised, when
from beatknn.knn.voting.predictor import Electorate
from beatknn.knn.voting.votes import LANES, TIE, Vote, weigh_list
from beatknn.problem import Bools, Floats, Ints

WIDTH = 4
_UNSEEN = 1e9


class Tally(NamedTuple):
    codes: Ints
    """Of up to WIDTH votes."""
    priors: Floats
    """(views, classes, WIDTH) What a neighbour's weight is multiplied by."""
    sums: Floats
    """(views, leave-one-out | test, k, WIDTH)"""
    by_vote: Floats
    """(WIDTH, k and some spare) One row's weights. This and the rest are scratch."""
    weights: Floats
    """(k and some spare, WIDTH)"""
    labels: Ints
    votes: Floats
    """(classes and one spare, WIDTH) All 0 between rows."""
    first: Floats
    """(classes,) Each class's nearest neighbour."""

    @classmethod
    def empty(cls, votes: Sequence[Vote], k: int, voters: Sequence[Electorate]) -> "Tally":
        n_classes, padded = voters[0].n_classes, k + -k % LANES
        priors, by_vote = np.ones((len(voters), n_classes, WIDTH)), aligned((WIDTH, padded), np.float64)
        by_vote[:] = 1
        for lane, vote in enumerate(votes):
            if vote.balanced:
                priors[:, :, lane] = [electorate.class_weights for electorate in voters]
        return cls(
            codes=np.array([vote.code for vote in votes]),
            priors=priors,
            sums=aligned((len(voters), 2, k, WIDTH), np.float64),
            by_vote=by_vote,
            weights=aligned((padded, WIDTH), np.float64),
            labels=np.zeros(k, np.int64),
            votes=aligned((n_classes + 1, WIDTH), np.float64),
            first=np.full(n_classes, _UNSEEN),
        )


class Rows(NamedTuple):
    """The rows whose lists are counted."""

    positions: Ints
    """Of a block's rows in the arrays below."""
    truths: Floats
    train: Bools
    """(views, rows)"""
    weights: Floats
    """(views, rows)"""


def _zeros() -> Variable:
    return Variable(constant(F64, 0, WIDTH))


def _add_to(sums: Memory, j: Value, loss: Value, row_weight: Value) -> None:
    sums.store(j * WIDTH, loss.times_plus(row_weight, sums.load(j * WIDTH, WIDTH)))


@vectorised()
def _interleave(by_vote: Memory, weights: Memory) -> None:
    length, both = by_vote.shape[1], range(2 * LANES)
    for at in loop(0, length, LANES):
        a, b, c, d = (by_vote.load(length * lane + at, LANES) for lane in range(WIDTH))
        order = [lane * LANES + j for j in range(LANES) for lane in range(WIDTH)]
        weights.store(at * WIDTH, a.shuffle(both, b).shuffle(order, c.shuffle(both, d)))


def _weight(tally: Any, view: Value, j: Value, label: Value) -> Value:
    weight: Value = tally.weights.load(j * WIDTH, WIDTH)
    prior: Value = tally.priors.row(view).load(label * WIDTH, WIDTH)
    return weight * prior


def _own_votes(tally: Any, view: Value, start: Value, truth: Value) -> Variable:
    own = _zeros()
    for j in loop(0, start):
        own.value += _weight(tally, view, j, truth)
    return own


@vectorised()
def _add_brier_scores(tally: Any, view: Value, start: Value, truth: Value, row_weight: Value) -> None:
    """With the other classes' votes v and their sum s, the score is (Σv² + s²) / (all votes)²."""
    n_classes, sums = tally.first.shape[0], tally.sums.row(view)
    total, others, squares = _own_votes(tally, view, start, truth), _zeros(), _zeros()
    for binary in (True, False):
        with when(n_classes.equals(2) if binary else n_classes.differs(2)):
            for j in loop(start, tally.sums.shape[2]):
                label = tally.labels.load(j)
                weight = _weight(tally, view, j, label)
                against = weight * label.differs(truth).as_number()
                total.value += weight
                others.value += against
                if binary:
                    squares.value = others.value * others.value
                else:
                    before = tally.votes.load(label * WIDTH, WIDTH)
                    # The row's own class writes to the spare place, so that no later load waits for it.
                    tally.votes.store(label.differs(truth).choose(label, n_classes) * WIDTH, before + against)
                    squares.value = against.times_plus(before + before + against, squares.value)
                loss = others.value.times_plus(others.value, squares.value) / (total.value * total.value)
                _add_to(sums, j, loss, row_weight)


@vectorised()
def _add_mistakes(tally: Any, view: Value, start: Value, truth: Value, row_weight: Value) -> None:
    """Of tied classes, the one with the nearest neighbour wins."""
    k = tally.sums.shape[2]
    sums = tally.sums.row(view) + k * WIDTH
    lead, leaders_first, wrong = _own_votes(tally, view, start, truth), _zeros(), _zeros()
    tally.votes.store(truth * WIDTH, lead.value)
    tally.first.store(truth, (start > 0).choose(constant(F64, 0), _UNSEEN))
    for j in loop(start, k):
        label = tally.labels.load(j)
        first = tally.first.load(label).min(j)
        votes = tally.votes.load(label * WIDTH, WIDTH) + _weight(tally, view, j, label)
        tally.first.store(label, first)
        tally.votes.store(label * WIDTH, votes)
        tied = (votes * (1 + TIE) >= lead.value) & (leaders_first.value >= first)
        leads = tied | (votes > lead.value * (1 + TIE))
        lead.value = leads.choose(votes, lead.value)
        leaders_first.value = leads.choose(votes.like(first), leaders_first.value)
        wrong.value = leads.choose(votes.like(label.differs(truth).as_number()), wrong.value)
        _add_to(sums, j, wrong.value, row_weight)


@vectorised()
def _forget_class(tally: Any, label: Value) -> None:
    tally.votes.store(label * WIDTH, constant(F64, 0, WIDTH))
    tally.first.store(label, constant(F64, _UNSEEN))


@vectorised()
def _add_errors(
    weights: Memory, indices: Memory, y: Memory, truth: Value, row_weight: Value, squared: Value, sums: Memory
) -> None:
    total, offset = _zeros(), _zeros()
    for j in loop(0, sums.shape[0]):
        weight = weights.load(j * WIDTH, WIDTH)
        total.value += weight
        offset.value = weight.times_plus(y.load(indices.load(j)) - truth, offset.value)
        error = offset.value / total.value
        _add_to(sums, j, squared.choose(error * error, abs(error)), row_weight)


@bare_kernel
def add_class_losses(tally: Tally, found: Neighbours, rows: Rows, labels: Ints) -> None:
    """Training rows add their Brier scores, and test rows their mistakes."""
    k, n_classes = len(tally.labels), len(tally.first)
    for view in range(len(tally.sums)):
        for i, row in enumerate(rows.positions):
            truth, indices = np.int64(rows.truths[row]), found.indices[view, i]
            # Nothing is lost before the first neighbour of another class.
            start = 0
            while start < k and labels[np.uint32(indices[start])] == truth:
                start += 1
            if start == k:
                continue
            for j in range(np.uint64(start), np.uint64(k)):
                tally.labels[j] = labels[np.uint32(indices[j])]
            for lane, code in enumerate(tally.codes):
                weigh_list(code, found.distances[view, i], k, tally.by_vote[lane])
            _interleave(tally.by_vote, tally.weights)
            if rows.train[view, row]:
                _add_brier_scores(tally, view, start, truth, rows.weights[view, row])
            else:
                _add_mistakes(tally, view, start, truth, rows.weights[view, row])
            if n_classes <= k:
                for label in range(n_classes):
                    _forget_class(tally, label)
            else:
                _forget_class(tally, truth)
                for j in range(start, k):
                    _forget_class(tally, tally.labels[j])


@bare_kernel
def add_mean_losses(tally: Tally, found: Neighbours, rows: Rows, y: Floats, squared: bool) -> None:
    for view in range(len(tally.sums)):
        for i, row in enumerate(rows.positions):
            for lane, code in enumerate(tally.codes):
                weigh_list(code, found.distances[view, i], len(tally.labels), tally.by_vote[lane])
            _interleave(tally.by_vote, tally.weights)
            sums = tally.sums[view, 0 if rows.train[view, row] else 1]
            indices, row_weight = found.indices[view, i], rows.weights[view, row]
            _add_errors(tally.weights, indices, y, rows.truths[row], row_weight, squared, sums)
