"""The trials of the verdict's simulation: samples of real data, and learners whose true order is known.

A trial draws rows from a real table, with replacement. Each learner is then cross-validated several times, on the
features plus fresh noise. Versions with equal noise are equally good, so calling one of them better is a false
positive. Versions with more noise are worse, and finding that is the test's power.
"""

import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from beatknn.problem import NEVER_TESTED, Folds, Predictions, Problem
from benchmarks.verdict_learners import LEARNERS, fit_and_predict

EQUAL_VERSIONS = 6
NOISE = 0.4
"""In standard deviations of each feature."""
ADDED_VARIANCES = (0.6, 1.6)
"""Of the two worse versions at 300 test rows. They shrink with more rows, to keep the power off 100%."""


@dataclass(frozen=True)
class Design:
    data: str
    rows: int
    layout: str
    trials: int
    features: int = 10
    """At most so many, those most related to the target. The large designs take fewer, to save time."""

    def __str__(self):
        return f"{self.data}, {self.rows:,} rows, {self.layout}"


DESIGNS = [
    Design("magic", 100, "10 folds", 250),
    Design("magic", 300, "10 folds", 200),
    Design("magic", 1000, "10 folds", 100, 5),
    Design("magic", 5000, "10 folds", 50, 4),
    Design("magic at 8%", 300, "10 folds", 150, 5),
    Design("magic at 8%", 1000, "10 folds", 80, 5),
    Design("satimage", 300, "10 folds", 120, 5),
    Design("abalone", 100, "10 folds", 200),
    Design("abalone", 300, "10 folds", 150, 4),
    Design("abalone", 1000, "10 folds", 80, 4),
    Design("abalone", 5000, "10 folds", 40, 3),
    Design("magic", 300, "3 × 10 folds", 80, 5),
    Design("abalone", 300, "3 × 10 folds", 60, 4),
    Design("magic", 300, "5 × 2 folds", 120, 5),
    Design("magic", 300, "one split", 300, 5),
    Design("magic", 3000, "one split", 120, 5),
    Design("abalone", 1000, "one split", 200, 4),
    Design("magic", 1000, "a fold of 90%", 80, 4),
    Design("magic", 300, "even groups", 150, 5),
    Design("magic", 300, "uneven groups", 150, 5),
    Design("abalone", 300, "uneven groups", 120, 4),
    Design("magic", 1000, "a group of 90%", 80, 4),
    Design("magic", 1000, "one split of uneven groups", 200, 5),
    Design("magic", 330, "time order", 150, 5),
    Design("abalone", 1100, "time order", 80, 4),
]


@cache
def population(folder, data, features):
    """Standardised features and the target, sorted so that rows near each other are alike."""
    frame = pd.read_csv(next(folder.glob(f"*/{data.split()[0]}.csv")))
    X, target = frame.iloc[:, :-1].select_dtypes("number").to_numpy(float), frame.iloc[:, -1]
    n_classes = 0 if data == "abalone" else target.nunique()
    y = (pd.factorize(target, sort=True)[0] if n_classes else target.to_numpy()).astype(float)
    if data.endswith("8%"):
        kept = (y == 0) | (np.cumsum(y) <= np.count_nonzero(y == 0) * 8 / 92)
        X, y = X[kept], y[kept]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    X = X[:, np.argsort(-np.abs(X.T @ y))[:features]]
    order = np.argsort(X[:, 0], kind="stable")
    return X[order], y[order], n_classes


def _clusters(design, random):
    """Which rows are alike and share their noise: groups, or runs of time that the test is not told of."""
    rows = np.arange(design.rows)
    if design.layout == "time order":
        return np.cumsum(random.random(design.rows) < 0.2)
    if design.layout == "a group of 90%":
        return np.maximum((rows - design.rows * 9 // 10) // 5 + 1, 0)
    if "uneven groups" in design.layout:
        shares = random.lognormal(size=design.rows // 10)
        return np.sort(
            np.r_[rows[: len(shares)], random.choice(len(shares), design.rows - len(shares), p=shares / shares.sum())]
        )
    return rows // 5 if "groups" in design.layout else rows


def _folds(design, y, clusters, random):
    rows, layout = np.arange(design.rows), design.layout
    if layout == "time order":
        return Folds((rows * 11 // design.rows - 1)[None], forward=True)
    if layout == "a fold of 90%":
        return Folds(np.where(rows < design.rows // 10, 1 + rows % 9, 0)[None])
    if layout.startswith("one split"):
        return Folds(np.where(clusters % 3, NEVER_TESTED, 0)[None])
    if "group" in layout:
        sizes, loads = np.bincount(clusters), np.zeros(10)
        fold_of = np.empty(len(sizes), np.int64)
        for group in np.argsort(-sizes, kind="stable"):
            fold_of[group] = loads.argmin()
            loads[fold_of[group]] += sizes[group]
        return Folds(fold_of[clusters][None])
    *_, repeats, n_folds = [1, *(int(word) for word in layout.split() if word.isdigit())]
    stratified = (np.lexsort((random.random(design.rows), y)).argsort() for _ in range(repeats))
    return Folds(np.stack(list(stratified)) % n_folds)


def _sample(folder, design, random):
    X, y, n_classes = population(folder, design.data, design.features)
    clusters = _clusters(design, random)
    # A cluster's rows come from one fifth of the sorted table.
    starts = random.integers(len(y), size=clusters.max() + 1)
    drawn = (starts[clusters] + random.integers(len(y) // 5, size=design.rows)) % len(y)
    groups = clusters if "group" in design.layout else None
    times = np.arange(design.rows) if design.layout == "time order" else None
    problem = Problem(X[drawn], np.zeros(X.shape[1], bool), y[drawn], n_classes, groups, times)
    return problem, _folds(design, problem.y * bool(n_classes), clusters, random), clusters


def _cross_validate(X, problem, folds):
    """(learners, repeats, rows, classes or 1): probabilities, or predicted numbers."""
    targets = np.eye(problem.n_classes)[problem.labels] if problem.n_classes else problem.y[:, None].copy()
    answers = np.full((len(LEARNERS), *folds.fold_of.shape, targets.shape[1]), np.nan, np.float32)
    for repeat, fold in folds.splits():
        train, test = folds.train_mask(repeat, fold), folds.test_mask(repeat, fold)
        answers[:, repeat, test] = fit_and_predict(X[train], targets[train], X[test])
    return answers


def _versions(problem, folds, clusters, random):
    shrink = (300 / np.count_nonzero(folds.tested[0])) ** 0.5
    variances = NOISE**2 + np.r_[np.zeros(EQUAL_VERSIONS), ADDED_VARIANCES] * shrink
    for variance in variances:
        own, shared = random.normal(size=(2, *problem.X.shape))
        yield _cross_validate(problem.X + (own + shared[clusters]) * (variance / 2) ** 0.5, problem, folds)


def trials(folder, design, seed=0, kept=None):
    """Each trial's problem, folds, and `Predictions` by learner and version. `kept` is a folder that saves the fits."""
    key = zlib.crc32(repr(design).encode())
    file = kept and kept / f"{key}-{seed}.npy"
    saved, answers = np.load(file) if file and file.exists() else None, []
    for trial in range(design.trials):
        random = np.random.default_rng([seed, key, trial])
        problem, folds, clusters = _sample(folder, design, random)
        answers.append(
            np.stack(list(_versions(problem, folds, clusters, random)), 1) if saved is None else saved[trial]
        )
        yield problem, folds, [[_predictions(one, problem) for one in versions] for versions in answers[-1]]
    if file and saved is None:
        kept.mkdir(parents=True, exist_ok=True)
        np.save(file, answers)


def _predictions(answers, problem):
    answers = answers.astype(float)
    return (
        Predictions(answers.argmax(axis=2).astype(float), answers)
        if problem.n_classes
        else Predictions(answers[..., 0])
    )
