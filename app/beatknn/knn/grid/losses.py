"""Sums the losses of every k from one list of neighbours, for four votes at once in one vector.

The time for a row grows with its neighbours, not with the number of classes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beatknn.knn.grid.votes import ADAPTIVE_REACH, LANES, TIE, Predictor, Vote, weigh_list
from beatknn.knn.search import NO_KEY, Lists, read_keys
from beatknn.knn.search.vectors import (
    F64,
    Memory,
    Value,
    Variable,
    aligned,
    bare_kernel,
    constant,
    loop,
    transpose,
    vectorised,
    when,
)
from beatknn.problem import Bools, Floats, Ints

VOTES_AT_ONCE = 4
_UNSEEN = 1e9
_STEP = 4
"""The neighbours that are read from a list at a time."""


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
    neighbours: Ints
    """One list's rows. This and the rest are scratch."""
    distances: Floats
    by_vote: Floats
    """(VOTES_AT_ONCE, k and some spare) The list's weights."""
    weights: Floats
    """(k and some spare, VOTES_AT_ONCE)"""
    is_other: Floats
    """(classes,) 0 for the row's own class, and 1 for the others. To compare labels would cost a branch."""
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
            neighbours=aligned((padded + ADAPTIVE_REACH + _STEP,), np.int64),
            distances=aligned((padded + ADAPTIVE_REACH + _STEP,), np.float64),
            by_vote=by_vote,
            weights=aligned((padded, VOTES_AT_ONCE), np.float64),
            is_other=np.ones(n_classes),
            votes=aligned((n_classes + 1, VOTES_AT_ONCE), np.float64),
            first=np.full(n_classes, _UNSEEN),
        )


class ScoredRows(NamedTuple):
    """A block of validation rows, whose losses are summed."""

    positions: Ints
    """Of the block's rows in the arrays below."""
    truths: Floats
    train: Bools
    """(rows, splits)"""
    weights: Floats
    """(rows, splits)"""
    left_out: Bools
    """(rows, splits) Out: set where the search has left a list empty, so that nothing was added."""
    squared_distances: bool
    """Whether the votes take the squares of the lists' distances."""


def _zeros() -> Variable:
    return Variable(constant(F64, 0, VOTES_AT_ONCE))


def _add_to(sums: Memory, j: Value, loss: Value, row_weight: Value) -> None:
    sums.store(j * VOTES_AT_ONCE, loss.times_plus(row_weight, sums.load(j * VOTES_AT_ONCE, VOTES_AT_ONCE)))


@vectorised()
def _prefetch_list(found: Any, at: Value, split: Value) -> None:
    """The lists of a block of rows outgrow the cache, so reading one would wait for memory."""
    keys = found.keys.row(at) + split * found.keys.shape[2]
    for place in loop(0, found.k, 2 * _STEP):
        keys.prefetch(place)


@vectorised()
def _read_list(keys: Memory, length: Value, squared: Value, totals: Any) -> None:
    """A list that has run out is filled up with its first row, at an infinite distance."""
    first = read_keys(keys, length.like(0), 0)[0]
    for at in loop(0, length, _STEP):
        rows, distances = read_keys(keys, at, _STEP)
        totals.neighbours.store(at, (rows >= 0).choose(rows, first))
        totals.distances.store(at, squared.choose(distances * distances, distances))


@vectorised()
def _interleave(by_vote: Memory, k: Value, weights: Memory) -> None:
    for at in loop(0, k, VOTES_AT_ONCE):
        square = [by_vote.row(at.like(position)).load(at, VOTES_AT_ONCE) for position in range(VOTES_AT_ONCE)]
        transpose(square)
        for j, vector in enumerate(square):
            weights.store((at + j) * VOTES_AT_ONCE, vector)


@vectorised()
def _apply_priors(totals: Any, labels: Memory, split: Value) -> None:
    for j in loop(0, totals.sums.shape[2]):
        prior = totals.priors.row(split).load(_label(totals, labels, j) * VOTES_AT_ONCE, VOTES_AT_ONCE)
        totals.weights.store(j * VOTES_AT_ONCE, _weight(totals, j) * prior)


def _label(totals: Any, labels: Memory, j: Value) -> Value:
    return labels.load(totals.neighbours.load(j))


def _weight(totals: Any, j: Value) -> Value:
    weight: Value = totals.weights.load(j * VOTES_AT_ONCE, VOTES_AT_ONCE)
    return weight


def _own_votes(totals: Any, start: Value) -> Variable:
    own = _zeros()
    for j in loop(0, start):
        own.value += _weight(totals, j)
    return own


@vectorised()
def _add_brier_scores(
    totals: Any, labels: Memory, split: Value, part: Value, start: Value, truth: Value, row_weight: Value
) -> None:
    """With the other classes' votes v and their sum s, the score is (Σv² + s²) / (all votes)²."""
    n_classes, sums = totals.first.shape[0], totals.sums.row(split) + part * totals.sums.shape[2] * VOTES_AT_ONCE
    total, others, squares = _own_votes(totals, start), _zeros(), _zeros()
    for binary in (True, False):
        with when(n_classes.equals(2) if binary else n_classes.differs(2)):
            for j in loop(start, totals.sums.shape[2]):
                label = _label(totals, labels, j)
                weight = _weight(totals, j)
                against = weight * totals.is_other.load(label)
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
def _add_mistakes(totals: Any, labels: Memory, split: Value, start: Value, truth: Value, row_weight: Value) -> None:
    """Of tied classes, the one with the nearest neighbour wins."""
    k = totals.sums.shape[2]
    sums = totals.sums.row(split) + k * VOTES_AT_ONCE
    lead, leaders_first, wrong = _own_votes(totals, start), _zeros(), _zeros()
    totals.votes.store(truth * VOTES_AT_ONCE, lead.value)
    totals.first.store(truth, (start > 0).choose(constant(F64, 0), _UNSEEN))
    for j in loop(start, k):
        label = _label(totals, labels, j)
        first = totals.first.load(label).min(j)
        votes = totals.votes.load(label * VOTES_AT_ONCE, VOTES_AT_ONCE) + _weight(totals, j)
        totals.first.store(label, first)
        totals.votes.store(label * VOTES_AT_ONCE, votes)
        tied = (votes * (1 + TIE) >= lead.value) & (leaders_first.value >= first)
        leads = tied | (votes > lead.value * (1 + TIE))
        lead.value = leads.choose(votes, lead.value)
        leaders_first.value = leads.choose(votes.like(first), leaders_first.value)
        wrong.value = leads.choose(votes.like(totals.is_other.load(label)), wrong.value)
        _add_to(sums, j, wrong.value, row_weight)
    totals.first.store(truth, constant(F64, _UNSEEN))
    for j in loop(start, k):
        totals.first.store(_label(totals, labels, j), constant(F64, _UNSEEN))


@vectorised()
def _forget_votes(totals: Any, labels: Memory, start: Value, truth: Value) -> None:
    """Of all classes or of those in the list, whichever is quicker."""
    n_classes, k = totals.first.shape[0], totals.sums.shape[2]
    with when(n_classes <= k):
        for at in loop(0, n_classes * VOTES_AT_ONCE, 2 * VOTES_AT_ONCE):
            totals.votes.store(at, constant(F64, 0, 2 * VOTES_AT_ONCE))
    with when(n_classes > k):
        totals.votes.store(truth * VOTES_AT_ONCE, constant(F64, 0, VOTES_AT_ONCE))
        for j in loop(start, k):
            totals.votes.store(_label(totals, labels, j) * VOTES_AT_ONCE, constant(F64, 0, VOTES_AT_ONCE))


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
def _weigh(totals: LossSums, length: int) -> None:
    """Fills `totals.weights` for the list that was read."""
    k = last = totals.sums.shape[2]
    for position, code in enumerate(totals.codes):
        weigh_list(code, totals.distances, length, k, totals.by_vote[position])
    while last > 1 and totals.distances[last - 1] == np.inf:
        last -= 1
        for position in range(len(totals.codes)):
            totals.by_vote[position, last] = 0.0
    _interleave(totals.by_vote, k, totals.weights)


# One row's lists are taken together, since they are alike and the processor then foresees their branches.


@bare_kernel
def add_class_losses(totals: LossSums, found: Lists, rows: ScoredRows, labels: Ints, test_brier: bool) -> None:
    """Training rows add their Brier scores. Test rows add their mistakes, or Brier scores with `test_brier`."""
    k = totals.sums.shape[2]
    length = min(found.k, max(k, ADAPTIVE_REACH))
    for at, row in enumerate(rows.positions):
        truth = np.int64(rows.truths[row])
        totals.is_other[truth] = 0.0
        for split in range(len(totals.sums)):
            if found.keys[at, split, 0] == NO_KEY:
                rows.left_out[row, split] = True
                continue
            _prefetch_list(found, at + 1, split)
            _read_list(found.keys[at, split], length, rows.squared_distances, totals)
            # Nothing is lost before the first neighbour of another class.
            start = 0
            while start < k and labels[np.uint64(totals.neighbours[start])] == truth:
                start += 1
            if start == k:
                continue
            _weigh(totals, length)
            if totals.balanced:
                _apply_priors(totals, labels, split)
            trains, row_weight = rows.train[row, split], rows.weights[row, split]
            if trains or test_brier:
                _add_brier_scores(totals, labels, split, 0 if trains else 1, start, truth, row_weight)
            else:
                _add_mistakes(totals, labels, split, start, truth, row_weight)
            _forget_votes(totals, labels, start, truth)
        totals.is_other[truth] = 1.0


@bare_kernel
def add_mean_losses(totals: LossSums, found: Lists, rows: ScoredRows, y: Floats, squared: bool) -> None:
    """Every row adds the squared or absolute error of its neighbours' weighted mean."""
    length = min(found.k, max(totals.sums.shape[2], ADAPTIVE_REACH))
    for at, row in enumerate(rows.positions):
        truth = rows.truths[row]
        for split in range(len(totals.sums)):
            _read_list(found.keys[at, split], length, rows.squared_distances, totals)
            _weigh(totals, length)
            sums = totals.sums[split, 0 if rows.train[row, split] else 1]
            _add_errors(totals.weights, totals.neighbours, y, truth, rows.weights[row, split], squared, sums)
