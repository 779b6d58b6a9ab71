"""Sums the losses of every k from one list of neighbours, for four votes at once in one vector.

The time for a row grows with its neighbours, not with the number of classes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.grid.votes import LANES, TIE, Predictor, Vote, weigh_list
from beatknn.knn.search import Neighbours, prefetch_list
from beatknn.knn.search.vectors import (
    F64,
    Memory,
    Value,
    Variable,
    aligned,
    bare_kernel,
    constant,
    loop,
    vectorised,
    when,
)
from beatknn.problem import Bools, Floats, Ints

VOTES_AT_ONCE = 4
_UNSEEN = 1e9


class LossSums(NamedTuple):
    """The running sums of a few votes, and the memory that the kernels work in."""

    codes: Ints
    """The `Vote.code` of each vote."""
    priors: Floats
    """(splits, classes, VOTES_AT_ONCE) What a neighbour's weight is multiplied by."""
    balanced: bool
    """Whether any prior is not 1."""
    sums: Floats
    """(splits, leave-one-out | test, k, VOTES_AT_ONCE)"""
    by_vote: Floats
    """(VOTES_AT_ONCE, k and some spare) One row's weights. This and the rest are scratch."""
    weights: Floats
    """(k and some spare, VOTES_AT_ONCE)"""
    labels: Ints
    votes: Floats
    """(classes and one spare, VOTES_AT_ONCE) All 0 between rows."""
    first: Floats
    """(classes,) Each class's nearest neighbour."""

    @classmethod
    def empty(cls, votes: Sequence[Vote], k: int, predictors: Sequence[Predictor]) -> "LossSums":
        n_classes, padded = predictors[0].n_classes, k + -k % LANES
        priors, by_vote = (
            np.ones((len(predictors), n_classes, VOTES_AT_ONCE)),
            aligned((VOTES_AT_ONCE, padded), np.float64),
        )
        by_vote[:] = 1
        for position, vote in enumerate(votes):
            if vote.balanced:
                priors[:, :, position] = [predictor.class_weights for predictor in predictors]
        return cls(
            codes=np.array([vote.code for vote in votes]),
            priors=priors,
            balanced=any(vote.balanced for vote in votes),
            sums=aligned((len(predictors), 2, k, VOTES_AT_ONCE), np.float64),
            by_vote=by_vote,
            weights=aligned((padded, VOTES_AT_ONCE), np.float64),
            labels=np.zeros(k, np.int64),
            votes=aligned((n_classes + 1, VOTES_AT_ONCE), np.float64),
            first=np.full(n_classes, _UNSEEN),
        )


class ScoredRows(NamedTuple):
    """A block of validation rows, whose losses are summed."""

    truths: Floats
    train: Bools
    """(rows, splits)"""
    weights: Floats
    """(rows, splits)"""
    short_lists: bool
    """Whether a row may have fewer than k neighbours. Its list is then filled up at an infinite distance."""


def _zeros() -> Variable:
    return Variable(constant(F64, 0, VOTES_AT_ONCE))


def _add_to(sums: Memory, j: Value, loss: Value, row_weight: Value) -> None:
    sums.store(j * VOTES_AT_ONCE, loss.times_plus(row_weight, sums.load(j * VOTES_AT_ONCE, VOTES_AT_ONCE)))


@vectorised()
def _interleave(by_vote: Memory, weights: Memory) -> None:
    length, both = by_vote.shape[1], range(2 * LANES)
    for at in loop(0, length, LANES):
        a, b, c, d = (by_vote.load(length * position + at, LANES) for position in range(VOTES_AT_ONCE))
        order = [position * LANES + j for j in range(LANES) for position in range(VOTES_AT_ONCE)]
        weights.store(at * VOTES_AT_ONCE, a.shuffle(both, b).shuffle(order, c.shuffle(both, d)))


@vectorised()
def _apply_priors(totals: Any, split: Value) -> None:
    for j in loop(0, totals.labels.shape[0]):
        prior = totals.priors.row(split).load(totals.labels.load(j) * VOTES_AT_ONCE, VOTES_AT_ONCE)
        totals.weights.store(j * VOTES_AT_ONCE, _weight(totals, j) * prior)


@vectorised("int64")
def _read_labels(indices: Memory, all_labels: Memory, truth: Value, labels: Memory) -> Value:
    """Returns the place of the first neighbour of another class, or k."""
    k = labels.shape[0]
    first = Variable(k)
    for step in loop(1, k + 1):
        label = all_labels.load(indices.load(k - step))
        labels.store(k - step, label)
        first.value = label.differs(truth).choose(k - step, first.value)
    return first.value


def _weight(totals: Any, j: Value) -> Value:
    weight: Value = totals.weights.load(j * VOTES_AT_ONCE, VOTES_AT_ONCE)
    return weight


def _own_votes(totals: Any, start: Value) -> Variable:
    own = _zeros()
    for j in loop(0, start):
        own.value += _weight(totals, j)
    return own


@vectorised()
def _add_brier_scores(totals: Any, split: Value, part: Value, start: Value, truth: Value, row_weight: Value) -> None:
    """With the other classes' votes v and their sum s, the score is (Σv² + s²) / (all votes)²."""
    n_classes, sums = totals.first.shape[0], totals.sums.row(split) + part * totals.sums.shape[2] * VOTES_AT_ONCE
    total, others, squares = _own_votes(totals, start), _zeros(), _zeros()
    for binary in (True, False):
        with when(n_classes.equals(2) if binary else n_classes.differs(2)):
            for j in loop(start, totals.sums.shape[2]):
                label = totals.labels.load(j)
                weight = _weight(totals, j)
                against = weight * label.differs(truth).as_number()
                total.value += weight
                others.value += against
                if binary:
                    squares.value = others.value * others.value
                else:
                    before = totals.votes.load(label * VOTES_AT_ONCE, VOTES_AT_ONCE)
                    # The row's own class writes to the spare place, so that no later load waits for it.
                    totals.votes.store(label.differs(truth).choose(label, n_classes) * VOTES_AT_ONCE, before + against)
                    squares.value = against.times_plus(before + before + against, squares.value)
                loss = others.value.times_plus(others.value, squares.value) / (total.value * total.value)
                _add_to(sums, j, loss, row_weight)


@vectorised()
def _add_mistakes(totals: Any, split: Value, start: Value, truth: Value, row_weight: Value) -> None:
    """Of tied classes, the one with the nearest neighbour wins."""
    k = totals.sums.shape[2]
    sums = totals.sums.row(split) + k * VOTES_AT_ONCE
    lead, leaders_first, wrong = _own_votes(totals, start), _zeros(), _zeros()
    totals.votes.store(truth * VOTES_AT_ONCE, lead.value)
    totals.first.store(truth, (start > 0).choose(constant(F64, 0), _UNSEEN))
    for j in loop(start, k):
        label = totals.labels.load(j)
        first = totals.first.load(label).min(j)
        votes = totals.votes.load(label * VOTES_AT_ONCE, VOTES_AT_ONCE) + _weight(totals, j)
        totals.first.store(label, first)
        totals.votes.store(label * VOTES_AT_ONCE, votes)
        tied = (votes * (1 + TIE) >= lead.value) & (leaders_first.value >= first)
        leads = tied | (votes > lead.value * (1 + TIE))
        lead.value = leads.choose(votes, lead.value)
        leaders_first.value = leads.choose(votes.like(first), leaders_first.value)
        wrong.value = leads.choose(votes.like(label.differs(truth).as_number()), wrong.value)
        _add_to(sums, j, wrong.value, row_weight)
    totals.first.store(truth, constant(F64, _UNSEEN))
    for j in loop(start, k):
        totals.first.store(totals.labels.load(j), constant(F64, _UNSEEN))


@vectorised()
def _forget_votes(totals: Any, start: Value, truth: Value) -> None:
    """Of all classes or of those in the list, whichever is quicker."""
    n_classes, k = totals.first.shape[0], totals.labels.shape[0]
    with when(n_classes <= k):
        for at in loop(0, n_classes * VOTES_AT_ONCE, 2 * VOTES_AT_ONCE):
            totals.votes.store(at, constant(F64, 0, 2 * VOTES_AT_ONCE))
    with when(n_classes > k):
        totals.votes.store(truth * VOTES_AT_ONCE, constant(F64, 0, VOTES_AT_ONCE))
        for j in loop(start, k):
            totals.votes.store(totals.labels.load(j) * VOTES_AT_ONCE, constant(F64, 0, VOTES_AT_ONCE))


@vectorised()
def _add_errors(
    weights: Memory, indices: Memory, y: Memory, truth: Value, row_weight: Value, squared: Value, sums: Memory
) -> None:
    total, offset = _zeros(), _zeros()
    for j in loop(0, sums.shape[0]):
        weight = weights.load(j * VOTES_AT_ONCE, VOTES_AT_ONCE)
        total.value += weight
        offset.value = weight.times_plus(y.load(indices.load(j)) - truth, offset.value)
        error = offset.value / total.value
        _add_to(sums, j, squared.choose(error * error, abs(error)), row_weight)


@bare_kernel
def _weigh(totals: LossSums, distances: Floats, short_lists: bool) -> None:
    """Fills `totals.weights` for one list."""
    k = len(totals.labels)
    for position, code in enumerate(totals.codes):
        weigh_list(code, distances, k, totals.by_vote[position])
    while short_lists and k > 1 and distances[k - 1] == np.inf:
        k -= 1
        for position in range(len(totals.codes)):
            totals.by_vote[position, k] = 0.0
    _interleave(totals.by_vote, totals.weights)


# One row's lists are taken together, since they are alike and the processor then foresees their branches.


@bare_kernel
def add_class_losses(totals: LossSums, found: Neighbours, rows: ScoredRows, labels: Ints, test_brier: bool) -> None:
    """Training rows add their Brier scores. Test rows add their mistakes, or Brier scores with `test_brier`."""
    for row in range(len(rows.truths)):
        truth = np.int64(rows.truths[row])
        for split in range(len(totals.sums)):
            prefetch_list(found, split, row + 1)
            # Nothing is lost before the first neighbour of another class.
            start = _read_labels(found.indices[split, row], labels, truth, totals.labels)
            if start == len(totals.labels):
                continue
            _weigh(totals, found.distances[split, row], rows.short_lists)
            if totals.balanced:
                _apply_priors(totals, split)
            trains, row_weight = rows.train[row, split], rows.weights[row, split]
            if trains or test_brier:
                _add_brier_scores(totals, split, 0 if trains else 1, start, truth, row_weight)
            else:
                _add_mistakes(totals, split, start, truth, row_weight)
            _forget_votes(totals, start, truth)


@bare_kernel
def add_mean_losses(totals: LossSums, found: Neighbours, rows: ScoredRows, y: Floats, squared: bool) -> None:
    """Every row adds the squared or absolute error of its neighbours' weighted mean."""
    for row, truth in enumerate(rows.truths):
        for split in range(len(totals.sums)):
            prefetch_list(found, split, row + 1)
            _weigh(totals, found.distances[split, row], rows.short_lists)
            sums = totals.sums[split, 0 if rows.train[row, split] else 1]
            _add_errors(totals.weights, found.indices[split, row], y, truth, rows.weights[row, split], squared, sums)
