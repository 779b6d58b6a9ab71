"""Reference vector selection: which training rows a classifier can do without.

Every waiting row remembers its nearest kept row. A run of rows is halved: once the first half is
decided, the second is searched against only the rows that the first half added.

A row's associates are all rows, dropped ones too, that have it among their k nearest kept rows. Each
row holds a long list of candidates, so a drop seldom needs a search: the kernel runs until some list
is used up, and all the short lists are then filled again at once.

Each method takes a k-NN fitted on rows that stand in row-rank order, measures in its space, and
returns the rows to keep.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import kernel
from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.settings import Setting
from beatknn.problem import Bools, Floats, Ints

# Hart's condensing, row by row as he defines it, without a search for each row.

_PAIRWISE = 192
"""Up to this many rows, all their distances cost less than halving again."""


def condense(model: FittedKNN) -> Bools:
    """From the first row on, add each row that 1-NN on the kept rows gets wrong, until none is."""
    n_rows = model.problem.n_rows
    store, kept, added = _Store(model), np.zeros(n_rows, bool), np.zeros(1, np.int64)
    while len(added):
        kept[added] = True
        waiting = np.flatnonzero(~kept)
        store.meet(model, added, waiting)
        added = store.absorb(model, waiting)
    return kept


class _Store:
    def __init__(self, model: FittedKNN) -> None:
        self._X, self._y = model.problem.X, model.problem.y
        self._nearest, self._distance = np.zeros(len(self._y), np.int64), np.full(len(self._y), np.inf)

    def meet(self, model: FittedKNN, added: Ints, rows: Ints) -> None:
        if len(added) and len(rows):
            found = model.restricted_to(added).neighbours(self._X[rows], 1)
            self._offer(rows, found.indices[:, 0].astype(np.int64), found.distances[:, 0])

    def absorb(self, model: FittedKNN, rows: Ints) -> Ints:
        """One pass over `rows`; returns those that it adds."""
        wrong = self._y[self._nearest[rows]] != self._y[rows]
        if not wrong.any():
            return rows[:0]
        rows = rows[wrong.argmax() :]
        model = model.restricted_to(rows)
        if len(rows) <= _PAIRWISE:
            return self._absorb_pairwise(model, rows)
        first, second = np.array_split(rows, 2)
        added = self.absorb(model, first)
        self.meet(model, added, second)
        return np.concatenate([added, self.absorb(model, second)])

    def _absorb_pairwise(self, model: FittedKNN, rows: Ints) -> Ints:
        found = model.neighbours(self._X[rows], len(rows))
        between = np.take_along_axis(found.distances, found.indices.argsort(axis=1), axis=1)
        added = []
        for at, row in enumerate(rows.tolist()):
            if self._y[self._nearest[row]] != self._y[row]:
                added.append(row)
                self._offer(rows, row, between[:, at])
        return np.array(added, np.int64)

    def _offer(self, rows: Ints, others: Ints | int, distances: Floats) -> None:
        """Ties go to the lower row."""
        nearest, distance = self._nearest[rows], self._distance[rows]
        closer = (distances < distance) | ((distances == distance) & (others < nearest))
        self._nearest[rows] = np.where(closer, others, nearest)
        self._distance[rows] = np.minimum(distances, distance)


# The DROP rule: drop a row if at least as many of its associates are classified rightly without it.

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


# Reference vector selection: which training rows a classifier can do without.

EDITING_K = 3
"""The k of Wilson's editing and of DROP3."""


@dataclass(frozen=True)
class Reduction:
    title: str
    select: Callable[[FittedKNN], Bools]
    seconds: Callable[[int, float], float]
    """From the number of rows, and the time to search them all against each other."""
    k: int | None = None
    """The k that the kept rows are chosen for. A tuned k of 30 would reach across a set thinned tenfold."""

    def setting(self, tuned: Setting) -> Setting:
        return tuned if self.k is None else replace(tuned, k=self.k, vote="uniform")


def with_references(model: FittedKNN, kept: Bools, setting: Setting) -> FittedKNN:
    """The same fitted space with fewer references, and perhaps another k and vote."""
    reduced = model.restricted_to(kept)
    reduced.setting = setting
    return reduced


def edit(model: FittedKNN) -> Bools:
    """Wilson: keep the rows that their three nearest other rows classify rightly; all, if none is."""
    problem = model.problem
    editor = with_references(model, np.ones(problem.n_rows, bool), replace(model.setting, k=EDITING_K, vote="uniform"))
    kept = np.asarray(editor.vote(editor.own_neighbours(EDITING_K), problem.X).values == problem.y)
    return kept if kept.any() else ~kept


def drop3(model: FittedKNN) -> Bools:
    """Wilson and Martinez: edit, then try to drop each row, those furthest from another class first."""
    kept = edit(model)
    rows = np.flatnonzero(kept)
    return drop(model, kept, rows[np.argsort(-_enemy_distances(model, kept)[rows], kind="stable")], EDITING_K)


def _enemy_distances(model: FittedKNN, kept: Bools) -> Floats:
    """For each kept row, the distance to its nearest enemy: the nearest kept row of another class."""
    problem = model.problem
    distances = np.full(problem.n_rows, np.inf)
    for label in np.unique(problem.y[kept]):
        same_class, enemies = kept & (problem.y == label), kept & (problem.y != label)
        if enemies.any():
            distances[same_class] = model.restricted_to(enemies).neighbours(problem.X[same_class], 1).distances[:, 0]
    return distances


REDUCTIONS = {
    "enn": Reduction("Wilson's editing", edit, lambda n, scan: scan),
    "cnn": Reduction("Hart's condensing", condense, lambda n, scan: 3 * scan + 5e-5 * n, k=1),
    "drop3": Reduction("DROP3", drop3, lambda n, scan: 3 * scan + 2.5e-7 * n**1.5, k=EDITING_K),
}
