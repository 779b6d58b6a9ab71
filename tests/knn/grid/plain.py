"""The three reductions straight from their definitions, on a full distance matrix."""

import numpy as np


def nearest_kept(distances, row, kept, k, groups):
    others = np.flatnonzero(kept & (groups != groups[row]))
    return others[np.argsort(distances[row, others], kind="stable")[:k]].tolist()


def vote(y, neighbours):
    labels = [y[other] for other in neighbours]
    return max(labels, key=labels.count, default=None)


def edit(distances, y, groups):
    everyone = np.ones(len(y), bool)
    return np.array([vote(y, nearest_kept(distances, row, everyone, 3, groups)) == y[row] for row in range(len(y))])


def condense(distances, y, groups):
    kept, grew = np.arange(len(y)) == 0, True
    while grew:
        grew = False
        for row in np.flatnonzero(~kept):
            if y[np.where(kept, distances[row], np.inf).argmin()] != y[row]:
                kept[row] = grew = True
    return kept


def drop3(distances, y, groups):
    kept = edit(distances, y, groups)
    to_enemy = np.where(kept & (y[:, None] != y), distances, np.inf).min(axis=1)
    lists = [nearest_kept(distances, row, kept, 3, groups) for row in range(len(y))]
    for offered in sorted(np.flatnonzero(kept), key=lambda row: -to_enemy[row]):
        rest = kept & (np.arange(len(y)) != offered)
        without = {
            row: nearest_kept(distances, row, rest, 3, groups) for row, near in enumerate(lists) if offered in near
        }
        right_with = sum(vote(y, lists[row]) == y[row] for row in without)
        if rest.any() and sum(vote(y, near) == y[row] for row, near in without.items()) >= right_with:
            kept, lists = rest, [without.get(row, near) for row, near in enumerate(lists)]
    return kept
