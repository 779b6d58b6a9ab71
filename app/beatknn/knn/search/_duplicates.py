"""Drops the copies of a row that can be nobody's neighbour, because enough copies come before them."""

from collections.abc import Sequence

import numpy as np

from beatknn.knn.search._types import FoldView, distinct
from beatknn.problem import Bools, Floats, Ints

_SAMPLE = 1024
_FEW = 128
"""Up to this many copies, ranking them all is quicker than finding them."""


def _fingerprints(values: Floats, columns: Ints) -> Ints:
    multipliers = np.random.default_rng(0).integers(2**62, size=len(columns)) | 1
    bits = (values[:, columns] + 0.0).view(np.int64)
    return np.asarray((bits ^ (bits >> 32)) @ multipliers)


def _earlier_in_run(counted: Bools, run_starts: Bools) -> Ints:
    before: Ints = np.cumsum(counted) - counted
    return np.asarray(before - np.maximum.accumulate(np.where(run_starts, before, 0)))


def _starts(*keys: Ints) -> Bools:
    return np.asarray(np.r_[True, np.any([key[1:] != key[:-1] for key in keys], axis=0)])


def _needed_in_time(rows: Ints, train: Bools, runs: Ints, times: Ints, k: int) -> Ints:
    """A copy is needless if k copies come before it and are no later. Each pass takes those that have none left."""
    # The offset makes the running minimum start afresh in each run of copies.
    keys = np.unique(times, return_inverse=True)[1] - runs * len(rows)
    left, needed = np.flatnonzero(train), np.zeros(len(rows), bool)
    for _ in range(k):
        earliest = np.diff(np.minimum.accumulate(keys[left]), prepend=len(rows)) < 0
        needed[left[earliest]] = True
        left = left[~earliest]
    return rows[needed]


def possible_neighbours(views: Sequence[FoldView], k: int, groups: Ints, earlier_only: bool) -> Ints:
    """The training rows of any view, without needless copies."""
    rows = np.flatnonzero(np.any([view.train for view in views], axis=0))
    columns = np.flatnonzero(np.any([view.weights for view in views], axis=0))
    if len(rows) <= 2 * _FEW:
        return rows
    step = len(rows) // _SAMPLE + 1
    commonest = np.unique(_fingerprints(views[0].values[rows[::step]], columns), return_counts=True)[1].max()
    if (commonest - 1) * step < _FEW:
        return rows

    rows = rows[np.argsort(_fingerprints(views[0].values, columns)[rows], kind="stable")]
    starts = np.arange(len(rows)) == 0
    for values in distinct([view.values for view in views])[0]:
        for column in columns:
            starts |= _starts(values[rows, column])
    groups, runs = groups[rows], np.cumsum(starts)
    if earlier_only:
        return np.unique(np.concatenate([_needed_in_time(rows, view.train[rows], runs, groups, k) for view in views]))
    by_group = np.lexsort((groups, runs))
    group_starts = _starts(runs[by_group], groups[by_group])
    # A query passes over one group, which hides at most this many of the copies kept.
    hidden = min(k, np.diff(np.flatnonzero(np.r_[group_starts, True])).max())
    needed = np.zeros(len(rows), bool)
    for view in views:
        kept = view.train[rows]
        kept[by_group] &= _earlier_in_run(kept[by_group], group_starts) < k
        needed |= kept & (_earlier_in_run(kept, starts) < k + hidden)
    return np.sort(rows[needed])
