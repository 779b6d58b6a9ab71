"""Hart's condensing, row by row as he defines it, without a search for each row.

Every waiting row remembers its nearest kept row. A run of rows is halved: once the first half is
decided, the second is searched against only the rows that the first half added.
"""

import numpy as np

from beatknn.knn.model import FittedKNN
from beatknn.problem import Bools, Floats, Ints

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
