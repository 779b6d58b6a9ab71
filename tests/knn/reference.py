"""The protocol in plain float64 loops, sharing no code with the engine but the row rank and the folds."""

import math

import numpy as np
from scipy import linalg, stats
from sklearn.covariance import ledoit_wolf
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import normalize

from beatknn.knn.folds import row_rank


def class_shares(labels, n_classes):
    return np.array([np.mean(labels == c) for c in range(n_classes)])


def correlation_ratio(values, codes):
    between = sum(np.sum(codes == c) * (values[codes == c].mean() - values.mean()) ** 2 for c in set(codes))
    return math.sqrt(between / np.sum((values - values.mean()) ** 2))


def correlation(column, nominal, y, n_classes):
    if len(set(column)) == 1:
        return 0.0
    if nominal and n_classes:
        return stats.contingency.association(stats.contingency.crosstab(column, y).count, method="cramer")
    if nominal:
        return correlation_ratio(y, column)
    return correlation_ratio(column, y) if n_classes > 2 else abs(np.corrcoef(column, y)[0, 1])


def posteriors(X, nominal, y, train, n_classes, weights):
    logs = np.tile(np.log(class_shares(y[train], n_classes)), (len(X), 1))
    for j, c in np.ndindex(X.shape[1], n_classes):
        own = X[train & (y == c), j]
        if nominal[j]:
            seen = set(X[train, j])
            chance = [(np.sum(own == v) + 1) / (len(own) + len(seen)) if v in seen else 1 for v in X[:, j]]
            logs[:, c] += weights[j] * np.log(chance)
        else:
            spread = math.sqrt(own.var() + 0.01 * X[train, j].var())
            logs[:, c] += weights[j] * stats.norm.logpdf(X[:, j], own.mean(), spread)
    return np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True)


def cosine_matrix(X, nominal, train, scaling, weights):
    blocks = []
    for j, column in enumerate(X.T):
        origin = {"minmax": column[train].min(), "zscore": column[train].mean()}.get(scaling, 0)
        block = column[:, None] == np.unique(column[train]) if nominal[j] else column[:, None] - origin
        blocks.append(block * weights[j])
    rows = np.hstack(blocks)
    # 1 - cos loses the digits that the ties are compared at, so it is only the check of this form.
    matrix = np.sum((normalize(rows)[:, None] - normalize(rows)) ** 2, axis=2) / 2
    np.testing.assert_allclose(matrix, cosine_distances(rows), atol=1e-12)
    return matrix


def value_coordinates(X, nominal, y, train, n_classes):
    """Each nominal value as its class shares, or its mean standardised target; and each coordinate's feature."""
    targets = np.eye(n_classes)[y.astype(int)] if n_classes else ((y - y[train].mean()) / y[train].std())[:, None]
    blocks = []
    for j, column in enumerate(X.T):
        rows = [train & (column == v) if np.sum(column[train] == v) >= 5 else train for v in column]
        blocks.append(np.array([targets[these].mean(axis=0) for these in rows]) if nominal[j] else column[:, None])
    return np.hstack(blocks), [j for j, block in enumerate(blocks) for _ in block.T]


def discriminant_coordinates(X, y, train, n_classes):
    Z, d = (X - X[train].mean(axis=0)) / X[train].std(axis=0), X.shape[1]
    edges = [np.sort(y[train])[i * train.sum() // 8] for i in range(1, 8)]
    strata = y[train] if n_classes else np.array([sum(value > edge for edge in edges) for value in y[train]])
    means = np.array([Z[train][strata == stratum].mean(axis=0) for stratum in strata])
    whiten = np.linalg.inv(linalg.sqrtm(ledoit_wolf(Z[train] - means)[0] + 1e-6 * np.eye(d)))
    between = whiten @ np.cov(means.T, bias=True) @ whiten
    return Z @ linalg.sqrtm(whiten @ (np.eye(d) + 4 * d * between / np.trace(between)) @ whiten)


def nca_map(X, train):
    """Three rounds of eight Adam steps. Gradients come from the loss itself, by complex steps, not from a formula."""
    n, d = X.shape
    y = train.y if train.n_classes else (train.y - train.y.mean()) / train.y.std()
    allowed = np.array([may_predict(train, row) for row in range(n)])
    counts = allowed.sum(axis=1)
    k = min(32, counts.min() if train.times is None else (counts.max() + 1) // 2)
    anchors = np.flatnonzero(counts >= k)

    def loss(matrix, candidates, sharpness):
        picks = np.exp(-sharpness * np.sum(((X[anchors, None] - X[candidates]) @ matrix) ** 2, axis=2))
        picks /= picks.sum(axis=1, keepdims=True)
        if train.n_classes:
            return -np.mean(np.log(np.sum(picks * (y[candidates] == y[anchors, None]), axis=1) + 0.1))
        return np.log(np.mean((np.sum(picks * y[candidates], axis=1) - y[anchors]) ** 2)) / 2

    matrix, mean, square, sharpness = np.eye(d), 0, 0, None
    for step in range(1, 25):
        if step % 8 == 1:
            distances = rounded(np.linalg.norm((X[:, None] - X) @ matrix, axis=2))
            distances = np.where(allowed, distances, np.inf)[anchors]
            candidates = np.argsort(distances, axis=1, kind="stable")[:, :k]
            gaps = np.ptp(np.take_along_axis(distances, candidates, 1) ** 2, axis=1)
            sharpness = sharpness or 3 / np.median(gaps[gaps > 0])
        nudges = 1e-30j * np.eye(d * d).reshape(-1, d, d)
        gradient = np.reshape([loss(matrix + nudge, candidates, sharpness).imag * 1e30 for nudge in nudges], (d, d))
        gradient += 3 / n * (matrix - np.eye(d) * np.trace(matrix) / d)
        mean, square = 0.7 * mean + 0.3 * gradient, 0.9 * square + 0.1 * np.sum(gradient**2) / d
        matrix = matrix - 0.06 * mean / (1 - 0.7**step) / (math.sqrt(square / (1 - 0.9**step)) + 1e-8)
    return linalg.sqrtm(matrix @ matrix.T)


def distance_matrix(problem, train, setting, rank=None):
    X, y, nominal, n_classes = problem.X.copy(), problem.y, problem.nominal, problem.n_classes
    scale, weights = np.ones(X.shape[1]), np.ones(X.shape[1])
    for j, column in enumerate(X.T):
        column[np.isnan(column)] = np.nanmedian(column[train])
        if not nominal[j] and setting.scaling == "rank":
            column[:] = [np.mean(column[train] < v) + np.mean(column[train] == v) / 2 for v in column]
        if not nominal[j] and setting.scaling != "none":
            spread = {"minmax": np.ptp(column[train]), "zscore": column[train].std(), "rank": 1}
            scale[j] = 1 / spread[setting.scaling] if np.ptp(column[train]) else 0
        if setting.feature_weights == "correlation":
            weights[j] = correlation(column[train], nominal[j], y[train], n_classes)
    if setting.distance == "mrm":
        chances = posteriors(X, nominal, y, train, n_classes, weights)
        return chances @ (1 - chances).T
    if setting.distance == "mahalanobis":
        Z = (X[:, ~nominal] - X[train][:, ~nominal].mean(axis=0)) / X[train][:, ~nominal].std(axis=0)
        residuals = np.array([z - Z[train & (y == c)].mean(axis=0) for z, c in zip(Z, y, strict=True)])
        values, vectors = np.linalg.eigh(ledoit_wolf(residuals[train])[0] + 1e-6 * np.eye(Z.shape[1]))
        X[:, ~nominal], scale[:] = Z @ vectors @ np.diag(values**-0.5) @ vectors.T, 1
    if setting.distance == "cosine":
        return cosine_matrix(X, nominal, train, setting.scaling, scale * weights)
    if setting.distance in ("discriminant", "nca"):
        X, source = value_coordinates(X, nominal, y, train, n_classes)
        if setting.distance == "nca":
            X = (X - X[train].mean(axis=0)) * (scale * weights)[source]
            order = np.flatnonzero(train)[np.argsort(rank[train])]
            X = X @ nca_map(X[order], problem.take(order))
        else:
            X = discriminant_coordinates(X, y, train, n_classes) * weights[source]
        return np.linalg.norm(X[:, None] - X, ord=setting.p, axis=2)
    deltas = []
    for j, column in enumerate(X.T):
        if nominal[j] and setting.distance == "vdm":
            rows = [train & (column == v) if np.sum(column[train] == v) >= 5 else train for v in column]
            shares = np.array([class_shares(y[these], n_classes) for these in rows])
            deltas += [weights[j] * abs(share[:, None] - share) for share in shares.T]
        else:
            delta = column[:, None] != column if nominal[j] else abs(column[:, None] - column)
            deltas.append(scale[j] * weights[j] * delta)
    return np.linalg.norm(deltas, ord=setting.p, axis=0)


def rounded(distances):
    mantissas, exponents = np.frexp(distances)
    return np.ldexp(np.floor(mantissas * 2**28 + 0.5), exponents - 28)


def may_predict(problem, row):
    if problem.times is not None:
        return problem.times < problem.times[row]
    groups = np.arange(problem.n_rows) if problem.groups is None else problem.groups
    return groups != groups[row]


def neighbour_lists(problem, train, setting, rank):
    lists = []
    for row, distances in enumerate(rounded(distance_matrix(problem, train, setting, rank))):
        others = np.flatnonzero(train & may_predict(problem, row))
        others = others[np.lexsort((rank[others], distances[others]))]
        lists.append((others, distances[others]))
    return lists


def vote(problem, train, setting, others, distances):
    """The prediction and the class shares."""
    if not len(others):
        return np.nan, np.full(problem.n_classes, np.nan) if problem.n_classes else None
    d, y = distances[: setting.k], problem.y[others[: setting.k]]
    if setting.vote == "uniform":
        weights = np.ones(len(d))
    elif setting.vote == "inverse":
        weights = d[0] / d if d[0] else 1.0 * (d == 0)
    elif setting.vote == "exponential":
        weights = 2 ** (-0.2 * (d - d[0]))
    else:
        sharpness = {"adaptive": 4, "balanced": 4, "sharp": 10}[setting.vote]
        weights = np.exp(-sharpness * (d - d[0]) / (distances[:50][-1] - d[0] or 1))
    if setting.vote == "balanced":
        weights /= [np.sum(problem.y[train] == label) for label in y]
    if not problem.n_classes:
        return np.average(y, weights=weights), None
    votes = np.bincount(y.astype(int), weights, problem.n_classes)
    return next(label for label in y if votes[int(label)] >= votes.max() * (1 - 1e-12)), votes / votes.sum()


def average(losses, y, metric):
    if metric == "balanced_accuracy":
        return np.mean([losses[y == label].mean() for label in set(y)])
    return losses.mean()


def score(values, y, metric):
    """Pooled within a repeat, then averaged."""
    scores = []
    for repeat in values:
        predicted, truth = repeat[~np.isnan(repeat)], y[~np.isnan(repeat)]
        if metric == "rmse":
            scores.append(math.sqrt(np.mean((predicted - truth) ** 2)))
        else:
            scores.append(average(abs(predicted - truth) if metric == "mae" else predicted == truth, truth, metric))
    return np.mean(scores)


def evaluate(problem, train, settings, metric, rank):
    """Every setting's outcome on every row, and the index of the best by leave-one-out."""
    lists, outcomes, losses = {}, [], []
    for setting in settings:
        if (key := (setting.space, setting.p)) not in lists:
            lists[key] = neighbour_lists(problem, train, setting, rank)
        values, shares = map(np.array, zip(*[vote(problem, train, setting, *of) for of in lists[key]], strict=True))
        if problem.n_classes:
            loss = np.sum((shares - np.eye(problem.n_classes)[problem.labels]) ** 2, axis=1)
        else:
            loss = abs(values - problem.y) ** (2 if metric == "rmse" else 1)
        outcomes.append((values, shares))
        counted = train & ~np.isnan(values)
        losses.append(average(loss[counted], problem.y[counted], metric))
    return outcomes, next(i for i, loss in enumerate(losses) if loss <= min(losses) * (1 + 1e-9))


def tune(problem, folds, settings, metric, seed=0):
    """The choices (each split's, then that on all rows), nested predictions, confidences and grid scores."""
    rank, choices = row_rank(problem, seed, folds), []
    values = np.full((len(settings), *folds.fold_of.shape), np.nan)
    nested = np.full(folds.fold_of.shape, np.nan)
    confidences = np.full((*nested.shape, problem.n_classes), np.nan)
    for repeat, fold in folds.splits():
        test = folds.test_mask(repeat, fold)
        outcomes, best = evaluate(problem, folds.train_mask(repeat, fold), settings, metric, rank)
        values[:, repeat, test] = [outcome[0][test] for outcome in outcomes]
        nested[repeat, test] = outcomes[best][0][test]
        if problem.n_classes:
            confidences[repeat, test] = outcomes[best][1][test]
        choices.append(settings[best])
    choices.append(settings[evaluate(problem, np.ones(problem.n_rows, bool), settings, metric, rank)[1]])
    return choices, nested, confidences, [score(each, problem.y, metric) for each in values]
