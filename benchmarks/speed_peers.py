"""What people run today to tune k-NN on the benchmark's grid, timed on all cores.

The grid is k 1-50 × the given powers × 3 votes × 3 scalings × 2 feature weightings. `y` holds class codes from
0, and `fold_of` each row's test fold.
"""

import itertools
import time
import warnings

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import GridSearchCV, ParameterGrid, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import Pipeline

K = 50
VOTES = ("uniform", "inverse", "exponential")
SCALINGS = ("none", "minmax", "zscore")
WEIGHTINGS = ("none", "correlation")


class Weighted(TransformerMixin, BaseEstimator):
    """Multiplies each feature by its scale and its weight."""

    def __init__(self, scaling="none", weighting="none"):
        self.scaling, self.weighting = scaling, weighting

    def fit(self, X, y):
        deviation = X.std(axis=0)
        spread = {"none": np.ones(X.shape[1]), "minmax": np.ptp(X, axis=0), "zscore": deviation}[self.scaling]
        self.factors_ = _divide(1.0, spread)
        if self.weighting == "correlation":
            # The correlation ratio, which for two classes is the absolute Pearson correlation.
            members = y[:, None] == np.unique(y)
            sizes = members.sum(axis=0)
            offsets = members.T @ X / sizes[:, None] - X.mean(axis=0)
            self.factors_ *= _divide(np.sqrt(sizes @ offsets**2 / len(X)), deviation)
        return self

    def transform(self, X):
        return X * self.factors_


def _divide(numerator, denominator):
    return np.divide(numerator, denominator, out=np.zeros(len(denominator)), where=denominator > 0)


def _metric(p):
    """By name where there is one: scikit-learn's general Minkowski code is far slower."""
    named = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
    return {"metric": named[p]} if p in named else {"metric": "minkowski", "p": p}


def _exponential(distances):
    return np.exp2(-0.2 * (distances - distances[:, :1]))


def _weights(vote, distances):
    if vote == "uniform":
        return np.ones_like(distances)
    if vote == "exponential":
        return _exponential(distances)
    with np.errstate(divide="ignore"):
        return np.where(distances[:, :1] == 0, distances == 0, 1 / distances)


def _for_every_k(labels, weights, truths, n_classes):
    """The Brier score and the accuracy at each k. One running tally, so the classes cost no extra pass."""
    n, rows = len(labels), np.arange(len(labels))
    tally, cells = np.zeros(n * n_classes), np.ascontiguousarray(labels.T) + rows * n_classes
    own_cell, squares, total = truths + rows * n_classes, np.zeros(n), np.zeros(n)
    leader, lead = cells[0].copy(), np.zeros(n)
    brier, accuracy = np.empty(K), np.empty(K)
    for k, (cell, weight) in enumerate(zip(cells, np.ascontiguousarray(weights.T), strict=True)):
        before = tally[cell]
        after = tally[cell] = before + weight
        squares += weight * (before + after)
        total += weight
        np.copyto(leader, cell, where=after > lead)
        np.maximum(lead, after, out=lead)
        brier[k] = np.mean((squares / total - 2 * tally[own_cell]) / total) + 1
        accuracy[k] = np.count_nonzero(leader == own_cell) / n
    return brier, accuracy


def expert_fold(X, y, test, powers):
    """(settings, 2): each setting's leave-one-out Brier score on the training rows, and its test accuracy."""
    train, n_classes, results = ~test, y.max() + 1, []
    for scaling, weighting in itertools.product(SCALINGS, WEIGHTINGS):
        points = Weighted(scaling, weighting).fit(X[train], y[train]).transform(X)
        for p in powers:
            search = NearestNeighbors(n_neighbors=K, n_jobs=-1, **_metric(p)).fit(points[train])
            own, tested = search.kneighbors(), search.kneighbors(points[test])
            own_labels, tested_labels = y[train][own[1]], y[train][tested[1]]
            for vote in VOTES:
                brier, _ = _for_every_k(own_labels, _weights(vote, own[0]), y[train], n_classes)
                _, accuracy = _for_every_k(tested_labels, _weights(vote, tested[0]), y[test], n_classes)
                results.append(np.column_stack([brier, accuracy]))
    return np.concatenate(results)


def expert_script_seconds(X, y, fold_of, powers, fold) -> float:
    """One search for each fold, space and p serves every k and vote.

    Only this fold runs, and its time is scaled up to all: label the figure as scaled.
    """
    start = time.perf_counter()
    expert_fold(X, np.asarray(y, int), fold_of == fold, powers)
    return (time.perf_counter() - start) * len(np.unique(fold_of))


def grid_search_seconds(X, y, fold_of, powers, sampled_settings, seed=0) -> float:
    """GridSearchCV, not nested, on a seeded sample of the settings and scaled up: label the figure as scaled.

    The sample takes each p in turn, since p decides the time; make its size a multiple of their number.
    Starting the worker processes is not counted, as it would be scaled up too.
    """
    y, rng = np.asarray(y, int), np.random.default_rng(seed)
    axes = {
        "space__scaling": SCALINGS,
        "space__weighting": WEIGHTINGS,
        "knn__n_neighbors": range(1, K + 1),
        "knn__weights": ("uniform", "distance", _exponential),
    }
    others = ParameterGrid(axes)
    sample = [
        {
            **others[int(rng.integers(len(others)))],
            **{f"knn__{key}": value for key, value in _metric(p).items()},
        }
        for p in itertools.islice(itertools.cycle(powers), sampled_settings)
    ]
    pipeline = Pipeline([("space", Weighted()), ("knn", KNeighborsClassifier())])

    def seconds(settings, rows):
        grid = [{key: [value] for key, value in setting.items()} for setting in settings]
        folds = PredefinedSplit(fold_of[rows])
        search = GridSearchCV(pipeline, grid, cv=folds, n_jobs=-1, refit=False, error_score="raise")
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):  # that p below 1 is no metric
            search.fit(X[rows], y[rows])
        return time.perf_counter() - start

    seconds(sample[: len(powers)], rng.permutation(len(X))[: 10 * K])
    return seconds(sample, slice(None)) * len(others) * len(powers) / len(sample)
