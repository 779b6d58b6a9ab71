"""The DROP rule: drop a row if at least as many of its associates are classified rightly without it.

A row's associates are all rows, dropped ones too, that have it among their k nearest kept rows. Each
row holds a long list of candidates, so a drop seldom needs a search: the kernel runs until some list
is used up, and all the short lists are then filled again at once.
"""

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import kernel
from beatknn.knn.model import FittedKNN
from beatknn.problem import Bools, Ints

DEPTH = 64


def drop(model: FittedKNN, kept: Bools, order: Ints, k: int) -> Bools:
    """Offer each row of `order` in turn. At least one row stays."""
    problem, kept = model.problem, kept.copy()
    labels = problem.labels
    groups = np.arange(problem.n_rows) if problem.groups is None else problem.groups
    candidates = np.empty((problem.n_rows, DEPTH), np.int32)
    short, done = np.arange(problem.n_rows), 0
    while done < len(order):
        candidates[short] = _candidates(model.restricted_to(kept), short, groups, kept)
        done = _drop_while_lists_last(order, done, kept, candidates, labels, k)
        short = _short_lists(kept, candidates, max(DEPTH // 2, k + 1))
    return kept


def _candidates(model: FittedKNN, rows: Ints, groups: Ints, kept: Bools) -> NDArray[np.int32]:
    """The nearest references outside each row's group. -1 pads a list that holds them all."""
    if len(rows) == model.problem.n_rows:
        return model.own_neighbours(DEPTH).indices
    own = np.bincount(groups[kept], minlength=groups.max() + 1)[groups[rows]].max(initial=0)
    found = model.neighbours(model.problem.X[rows], DEPTH + int(own)).indices
    found = np.where(groups[found] == groups[rows, None], -1, found)
    return np.take_along_axis(found, np.argsort(found < 0, axis=1, kind="stable")[:, :DEPTH], axis=1)


@kernel()
def _short_lists(kept: Bools, candidates: NDArray[np.int32], enough: int) -> Ints:
    short = np.zeros(len(candidates), np.bool_)
    for row in range(len(candidates)):
        if candidates[row, -1] >= 0:
            left = 0
            for other in candidates[row]:
                left += kept[other]
                if left == enough:
                    break
            short[row] = left < enough
    return np.flatnonzero(short)


@kernel()
def _is_right(near: NDArray[np.int32], without: int, labels: Ints, label: int, k: int) -> bool:
    """Whether the first k of `near`, less one row, vote for `label`. A tie goes to the nearest."""
    end = k + 1 if without >= 0 else k
    winner, most = -1, 0
    for at in range(end):
        if near[at] >= 0 and near[at] != without:
            votes = 0
            for other in near[:end]:
                votes += other >= 0 and other != without and labels[other] == labels[near[at]]
            if votes > most:
                winner, most = labels[near[at]], votes
    return winner == label


@kernel()
def _next_kept(candidates: NDArray[np.int32], cursors: Ints, row: int, kept: Bools) -> int:
    while cursors[row] < candidates.shape[1]:
        other = candidates[row, cursors[row]]
        cursors[row] += 1
        if other < 0 or kept[other]:
            return int(other)
    return -1


@kernel()
def _drop_while_lists_last(
    order: Ints, start: int, kept: Bools, candidates: NDArray[np.int32], labels: Ints, k: int
) -> int:
    """Returns how many of `order` are decided."""
    n, width = len(kept), k + 1
    near, cursors = np.empty((n, width), np.int32), np.zeros(n, np.int64)
    # Linked lists of the rows that have a given row in `near`. Link i belongs to row i // width.
    first, following = np.full(n, -1), np.full(n * width, -1)
    for link in range(n * width):
        other = _next_kept(candidates, cursors, link // width, kept)
        near[link // width, link % width] = other
        if other >= 0:
            following[link], first[other] = first[other], link

    left = kept.sum()
    for position in range(start, len(order)):
        offered, gain = order[position], 0
        link = first[offered]
        while link >= 0:
            row = link // width
            gain += int(_is_right(near[row], offered, labels, labels[row], k))
            gain -= int(_is_right(near[row], -1, labels, labels[row], k))
            link = following[link]
        if gain < 0 or left == 1:
            continue

        kept[offered], left, used_up = False, left - 1, False
        link = first[offered]
        while link >= 0:
            row, after, passed = link // width, following[link], False
            for at in range(k):
                passed |= near[row, at] == offered
                near[row, at] = near[row, at + passed]
            other = near[row, k] = _next_kept(candidates, cursors, row, kept)
            if other >= 0:
                following[link], first[other] = first[other], link
            else:
                used_up |= candidates[row, -1] >= 0
            link = after
        if used_up:
            return position + 1
    return len(order)
