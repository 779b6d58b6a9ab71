"""The fast code against plain float64 code that follows the formulas, and against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from beatknn.knn.learned import additive as penalised
from beatknn.knn.learned.kriging import SMALLEST_NUGGET
from beatknn.knn.learned.recipes import PROTOCOL_2, PROTOCOL_3
from beatknn.knn.learned.votes import SOFTENING
from tests.knn.learned.learning import fit, sample_of
from tests.knn.problems import messy, smooth


def extended(coding, X):
    formulas = [np.divide, np.subtract, np.multiply, np.add, lambda a, _: a, lambda a, b: a * 2**24 + b]
    derived = zip(coding.derived.formulas, coding.derived.columns, strict=True)
    return np.column_stack([X, *(formulas[formula](*X[:, columns].T) for formula, columns in derived)])


def curve_at(coding, feature, values, X):
    column = extended(coding, X)[:, coding.columns[feature]]
    if feature >= coding.n_numeric:
        table = dict(zip(coding.levels_of(feature), values, strict=False))
        return np.array([table.get(code, values[-1]) for code in column])
    knots = coding.knots[feature, : coding.n_knots[feature]] * coding.units[feature]
    return np.where(np.isnan(column), values[-1], np.interp(column, knots, values[: len(knots)]))


def plain_scores(learned, X):
    coding, trend, start = learned.coding, learned.trend, 0
    scores = trend.intercept + sum(
        np.column_stack([curve_at(coding, feature, each, X) for each in trend.effects[coding.slots_of(feature)].T])
        for feature in range(coding.n_features)
    )
    for *features, output in trend.pairs.pairs:
        sizes = trend.pairs.sizes[features]
        table, start = trend.pairs.values[start : start + sizes.prod()].reshape(sizes), start + sizes.prod()
        places = (curve_at(coding, each, np.arange(np.diff(coding.starts)[each]), X) for each in features)
        scores[:, output] += table[tuple(np.ceil(list(places)).clip(max=sizes[:, None] - 1).astype(int))]
    return scores


def plain_points(learned, space, X):
    tables = np.split(space.curves.values, np.cumsum(space.curves.sizes)[:-1])
    points = np.column_stack([curve_at(learned.coding, *each, X) for each in zip(space.curves.features, tables)])  # noqa: B905
    points[:, : len(space.mixing)] = points[:, : len(space.mixing)] @ space.mixing
    return np.c_[points, plain_scores(learned, X) @ learned.trend.projection * space.sum_weights]


def plain_weights(member, query, points, expected):
    noise = ((1.002 - expected @ expected) / 0.28) ** -member.caution if len(expected) > 1 else 1

    def distances(these, those):
        return (
            np.sqrt(cdist(these, those, "sqeuclidean") + SOFTENING)
            if member.p == 2
            else cdist(these, those, "cityblock")
        )

    near = distances([query], points)[0]
    if "kriging" not in member.weighting:
        return np.exp(near.min() - near) / (np.exp(near.min() - near).sum() + noise * np.exp(member.shape[0]))

    def covariance(d):
        return (1 + (member.p == 2) * expit(member.shape[2]) * d) * np.exp(-d) + np.exp(member.shape[1])

    nugget = (noise * np.exp(member.shape[0]) + SMALLEST_NUGGET) * np.eye(len(points))
    return np.linalg.solve(covariance(distances(points, points)) + nugget, covariance(near))


def plain_prediction(model, X):
    learned, problem = model.learned, model.problem
    y = learned.target.encode(problem.y)[:, None]
    y = y == np.arange(problem.n_classes) if problem.n_classes else y
    ours, theirs = (learned.trend.from_scores(plain_scores(learned, rows)) for rows in (X, problem.X))
    total = learned.trend_share * ours
    for member, share in zip(learned.members, learned.member_shares, strict=True):
        points, gamma = plain_points(learned, member.space, problem.X), member.adjustment
        for row, query in enumerate(plain_points(learned, member.space, X)):
            near = np.argsort(np.linalg.norm(points - query, member.p, axis=1))[: member.k]
            weights = plain_weights(member, query, points[near], ours[row])
            vote = weights @ (y[near] + gamma * (ours[row] - theirs[near]))
            vote += (1 - weights.sum()) * (gamma * ours[row] + (1 - gamma) * y.mean(axis=0))
            if problem.n_classes:
                floor, power = np.exp(member.link)
                vote = ((vote + np.sqrt(vote**2 + 4 * floor**2)) / 2) ** power
                vote /= vote.sum()
            total[row] += share * vote
    if problem.n_classes:
        total = total**learned.sharpness / (total**learned.sharpness).sum(axis=1, keepdims=True)
    return learned.target.decode(total)


@pytest.mark.parametrize(("n_classes", "recipe"), [(0, PROTOCOL_3), (2, PROTOCOL_3), (3, PROTOCOL_3), (2, PROTOCOL_2)])
def test_predictions_follow_the_formulas(n_classes, recipe):
    problem, random = messy(660, n_classes), np.random.default_rng(0)
    problem = replace(problem, X=problem.X + ~problem.nominal * random.random(problem.X.shape))
    model = fit(problem.take(np.arange(630)), recipe=recipe)
    assert bool(len(model.learned.trend.pairs.pairs)) == recipe.pairs
    X = problem.X[630:].clip(np.nanmin(model.problem.X, axis=0), np.nanmax(model.problem.X, axis=0))
    X[0, 3] = 99
    answer = model.predict(X)
    found = answer.confidences if n_classes else answer.values[:, None]
    np.testing.assert_allclose(found, plain_prediction(model, X), atol=5e-4)


@pytest.fixture
def fixed_penalties(monkeypatch):
    monkeypatch.setattr(penalised, "_next_penalties", lambda design, *_: np.r_[1e-3, np.full(4, 2.0)])


@pytest.mark.usefixtures("fixed_penalties")
@pytest.mark.parametrize("units", ["rows", "groups", "times"])
def test_held_out_ridge_scores_are_those_of_fits_without_the_rows(units):
    problem, codes = smooth(32, n_classes=0), np.arange(32) % 8
    sample = sample_of(problem if units == "rows" else replace(problem, **{units: codes}))
    X, y = np.c_[np.ones(32), problem.X], problem.y[:, None]
    design = penalised.PenalisedDesign(X, np.zeros(4, int), np.zeros(1, int), np.eye(5)[:, 1:])
    coefficients, held_out, shifts, _ = penalised.fit_ridge(design, y, sample, lambda: None)
    for row in range(32):
        kept = {"rows": np.arange(32) != row, "groups": codes != codes[row], "times": codes < codes[row]}[units]
        refitted = np.linalg.solve(X[kept].T @ X[kept] + np.diag([1e-3, 2, 2, 2, 2]), X[kept].T @ y[kept])
        np.testing.assert_allclose(held_out[row], X[row] @ refitted, atol=1e-6)
        np.testing.assert_allclose(shifts[row], (X[row, :, None] * (refitted - coefficients))[1:], atol=1e-5)


@pytest.mark.usefixtures("fixed_penalties")
def test_the_evidence_of_ridge_is_the_likelihood_of_its_gaussian_process():
    problem = smooth(32, n_classes=0)
    X, y = np.c_[np.ones(32), problem.X], problem.y
    design = penalised.PenalisedDesign(X, np.zeros(4, int), np.zeros(1, int), np.eye(5)[:, 1:])
    evidence = penalised.fit_ridge(design, y[:, None], sample_of(problem), lambda: None).evidence
    covariance = np.eye(32) + X / [1e-3, 2, 2, 2, 2] @ X.T
    plain = -(32 * np.log(y @ np.linalg.solve(covariance, y)) + np.linalg.slogdet(covariance)[1]) / 2
    assert evidence[0] == pytest.approx(plain)


@pytest.mark.usefixtures("fixed_penalties")
def test_the_logistic_fit_is_scikit_learn_s():
    problem = smooth(200, n_classes=2)
    design = penalised.PenalisedDesign(
        np.c_[np.ones(200), problem.X], np.zeros(4, int), np.zeros(1, int), np.eye(5)[:, 1:]
    )
    found = penalised.fit_logistic(design, problem.y, sample_of(problem), lambda: None).coefficients[:, 0]
    peer = LogisticRegression(C=0.5, tol=1e-8).fit(problem.X, problem.y)
    np.testing.assert_allclose(found, np.r_[peer.intercept_, peer.coef_[0]], atol=2e-3)
