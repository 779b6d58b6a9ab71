"""Four plain learners, from stable to unstable, written to make a million fits affordable.

`targets` has a column for each class, or one for a number. Each learner answers in the same form for the test rows.
"""

import numpy as np
from numba import njit

LEARNERS = ("linear", "15-NN", "1-NN", "tree")


@njit(cache=True)
def fit_and_predict(X, targets, test):
    """(learners, test rows, columns)"""
    nearest = _nearest(X, test, 15)
    answers = np.zeros((4, len(test), targets.shape[1]))
    answers[0] = _linear(X, targets, test)
    for rank in range(15):
        answers[1] += targets[nearest[:, rank]]
    answers[1] /= 15
    answers[2] = targets[nearest[:, 0]]
    answers[3] = _tree(X, targets, test)
    return answers


@njit(cache=True)
def _linear(X, targets, test):
    """Least squares, or linear discriminant analysis."""
    ridge = 1e-3 * np.eye(X.shape[1])
    if targets.shape[1] == 1:
        centre = X.sum(axis=0) / len(X)
        centred = X - centre
        return targets.mean() + (test - centre) @ np.linalg.solve(centred.T @ centred + ridge, centred.T @ targets)
    sizes = targets.sum(axis=0) + 1e-3
    means = X.T @ targets / sizes
    within = X - targets @ means.T
    slopes = np.linalg.solve(within.T @ within / len(X) + ridge, means)
    odds = np.exp(test @ slopes - (means * slopes).sum(axis=0) / 2) * sizes
    return odds / odds.sum(axis=1).reshape(-1, 1)


@njit(cache=True)
def _nearest(X, test, k):
    found, columns = np.zeros((len(test), k), np.int64), X.T.copy()
    distances, best = np.empty(len(X)), np.empty(k)
    for query in range(len(test)):
        distances[:], best[:] = 0, np.inf
        for feature in range(X.shape[1]):
            value = test[query, feature]
            for row in range(len(X)):
                distances[row] += (columns[feature, row] - value) ** 2
        for row in range(len(X)):
            if distances[row] < best[k - 1]:
                place = k - 1
                while place and best[place - 1] > distances[row]:
                    best[place], found[query, place] = best[place - 1], found[query, place - 1]
                    place -= 1
                best[place], found[query, place] = distances[row], row
    return found


@njit(cache=True)
def _tree(X, targets, test):
    """An unpruned CART, grown only where a test row goes. On class indicators, least squares is Gini's rule."""
    answers, by_feature = np.empty((len(test), targets.shape[1])), np.empty((X.shape[1], len(X)), np.int64)
    for feature in range(X.shape[1]):
        by_feature[feature] = np.argsort(X[:, feature])
    nodes = [(by_feature, np.arange(len(test)))]
    while nodes:
        rows, queries = nodes.pop()
        feature, size = _best_split(targets, rows)
        if not size:
            answers[queries] = targets[rows[0, 0]]
            continue
        cut = (X[rows[feature, size - 1], feature] + X[rows[feature, size], feature]) / 2
        left, right = np.empty((len(rows), size), np.int64), np.empty((len(rows), rows.shape[1] - size), np.int64)
        for line in range(len(rows)):
            placed = 0
            for place, row in enumerate(rows[line]):
                if X[row, feature] < cut:
                    left[line, placed], placed = row, placed + 1
                else:
                    right[line, place - placed] = row
        goes_left = test[queries, feature] < cut
        if goes_left.any():
            nodes.append((left, queries[goes_left]))
        if not goes_left.all():
            nodes.append((right, queries[~goes_left]))
    return answers


@njit(cache=True)
def _best_split(targets, rows):
    """The feature, and how many rows go left: 0 if the node is pure. `rows` is sorted by each feature in turn."""
    count, total = rows.shape[1], np.zeros(targets.shape[1])
    for row in rows[0]:
        for column in range(len(total)):
            total[column] += targets[row, column]
    fits = np.zeros((len(rows), count))
    fits[0, 0] = np.sum(total**2) / count * (1 + 1e-12)
    for feature in range(len(rows)):
        for column in range(len(total)):
            left = 0.0
            for size in range(1, count):
                left += targets[rows[feature, size - 1], column]
                fits[feature, size] += left**2 / size + (total[column] - left) ** 2 / (count - size)
    return divmod(fits.argmax(), count)
