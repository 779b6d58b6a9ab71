"""How often the newest protocol calls equal learners different, and how often it finds a true difference.

    python -m benchmarks.verdict [--seed 1] [--only undeclared] [--cells]

A trial draws rows from a real table, with replacement. Each learner is then cross-validated several times, on the
features plus fresh noise. Versions with equal noise are equally good, so calling one of them better is a false
verdict. A version with more noise is worse, and finding that is the test's power.

A cell is one design, learner and metric. Every pair of a trial's equal versions is tested, so a rate's standard error
is taken over trials. False verdicts are counted before the checks of `compare/fairness.py`, which can only remove some.
The test's variance factor was chosen on seed 0.
"""

import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations, product
from multiprocessing import get_context

import numpy as np
import pandas as pd

from beatknn.compare.paired import can_test, compare
from beatknn.compare.significance import ALPHA, pool, verdict_test
from beatknn.errors import UndefinedMetricError
from beatknn.ingest import ReadOptions, read_dataset
from beatknn.knn.protocols import NEWEST
from beatknn.metrics import metrics_for
from beatknn.problem import NEVER_TESTED, Predictions, Problem
from beatknn.staged import available_cores
from benchmarks.common import parser_for, real_file, row, table
from benchmarks.verdict_learners import LEARNERS, fit_and_predict

EQUAL_VERSIONS = 6
NOISE = 0.4
"""In standard deviations of each feature."""
ADDED_VARIANCE = 1.6
"""Of the worse version at 300 test rows. It shrinks with more rows, to keep the power off 100%."""
MOST_FALSE_VERDICTS = 0.06


@dataclass(frozen=True)
class Design:
    data: str
    rows: int
    layout: str
    trials: int
    features: int = 5
    """At most so many, those most related to the target."""

    @property
    def shared(self):
        """How much of the noise's variance the rows of a cluster share."""
        return 0.95 if "near-copies" in self.layout else 0.5

    def __str__(self):
        return f"{self.data}, {self.rows:,} rows, {self.layout}"


DESIGNS = [
    Design("magic", 100, "10 folds", 100),
    Design("magic", 300, "10 folds", 100),
    Design("magic at 8%", 300, "10 folds", 80),
    Design("satimage", 300, "10 folds", 60),
    Design("abalone", 1000, "10 folds", 60, 4),
    Design("abalone", 300, "3 × 10 folds", 60, 4),
    Design("magic", 300, "one split", 200),
    Design("magic", 1000, "one split of uneven groups", 120),
    Design("magic", 1000, "a fold of 90%", 120, 4),
    Design("magic", 330, "time order", 80),
    Design("magic", 300, "uneven groups", 80),
    Design("magic", 300, "undeclared even groups", 200),
    Design("magic", 300, "undeclared uneven groups", 200),
    Design("abalone", 300, "undeclared uneven groups", 200, 4),
    Design("magic", 300, "undeclared uneven groups, split=rows", 80),
    Design("magic", 300, "undeclared uneven groups of near-copies", 150),
    Design("magic", 300, "undeclared uneven groups of near-copies, split=rows", 40),
]


@cache
def population(folder, data, features):
    """Standardised features and the target, sorted so that rows near each other are alike."""
    frame = pd.read_csv(real_file(folder, data.split()[0]))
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
    if "uneven groups" in design.layout:
        shares = random.lognormal(size=design.rows // 10)
        return np.sort(
            np.r_[rows[: len(shares)], random.choice(len(shares), design.rows - len(shares), p=shares / shares.sum())]
        )
    return rows // 5 if "groups" in design.layout else rows


def _sample(folder, design, random):
    """The problem, with the groups or times that the service knows of, and the true clusters."""
    X, y, n_classes = population(folder, design.data, design.features)
    clusters = _clusters(design, random)
    # A cluster's rows come from one fifth of the sorted table.
    starts = random.integers(len(y), size=clusters.max() + 1)
    drawn = (starts[clusters] + random.integers(len(y) // 5, size=design.rows)) % len(y)
    if "near-copies" in design.layout:
        drawn = starts[clusters]
    problem = Problem(X[drawn], np.zeros(X.shape[1], bool), y[drawn], n_classes)
    if design.layout == "time order":
        return replace(problem, times=np.arange(design.rows)), clusters
    if "undeclared" in design.layout:
        return _as_read(design, problem, clusters, random), clusters
    return replace(problem, groups=clusters if "groups" in design.layout else None), clusters


def _as_read(design, problem, clusters, random):
    """With the groups or times that the reader finds in a file of subjects and visits, whose names give no hint."""
    subject = random.permutation(clusters.max() + 1)[clusters]
    visit = np.arange(problem.n_rows) - np.searchsorted(clusters, clusters)
    columns = [subject, visit, *_noisy(design, problem, clusters, NOISE**2, random).round(4).T, problem.y]
    file = pd.DataFrame({f"v{at}": column for at, column in enumerate(columns)}).to_csv(index=False)
    split = "rows" if "split=rows" in design.layout else "auto"
    read = read_dataset(file.encode(), ReadOptions(task=problem.task, split=split)).problem
    return replace(problem, groups=read.groups, times=read.times)


def _folds(design, problem, clusters, seed):
    if design.layout == "a fold of 90%":
        rows = np.arange(design.rows)
        return NEWEST.make_folds(problem, given=np.where(rows < design.rows // 10, 1 + rows % 9, 0))[0]
    if design.layout.startswith("one split"):
        return NEWEST.make_folds(problem, given=np.where(clusters % 3, NEVER_TESTED, 0))[0]
    return NEWEST.make_folds(problem, repeats=3 if design.layout.startswith("3 ×") else 1, seed=seed)[0]


def _noisy(design, problem, clusters, variance, random):
    own, shared = random.normal(size=(2, *problem.X.shape))
    return problem.X + (own * (1 - design.shared) ** 0.5 + shared[clusters] * design.shared**0.5) * variance**0.5


def _cross_validate(X, problem, folds):
    """Each learner's predictions."""
    targets = np.eye(problem.n_classes)[problem.labels] if problem.n_classes else problem.y[:, None].copy()
    answers = np.full((len(LEARNERS), *folds.fold_of.shape, targets.shape[1]), np.nan)
    for repeat, fold in folds.splits():
        train, test = folds.train_mask(repeat, fold), folds.test_mask(repeat, fold)
        answers[:, repeat, test] = fit_and_predict(X[train], targets[train], X[test])
    if problem.n_classes:
        return [Predictions(one.argmax(axis=2).astype(float), one) for one in answers]
    return [Predictions(one[..., 0]) for one in answers]


def _rejects(test, ours, theirs):
    found = test.estimate(ours.minus(theirs))
    return can_test(found) and found.p_value() < ALPHA


def trial(folder, design, seed, number):
    """False verdicts by learner and metric, the power on the first metric, and whether groups were used."""
    random = np.random.default_rng([seed, zlib.crc32(str(design).encode()), number])
    problem, clusters = _sample(folder, design, random)
    folds = _folds(design, problem, clusters, number)
    added = ADDED_VARIANCE * (300 / np.count_nonzero(folds.tested[0])) ** 0.5
    *equal, worse = (
        _cross_validate(_noisy(design, problem, clusters, NOISE**2 + more, random), problem, folds)
        for more in [0] * EQUAL_VERSIONS + [added]
    )
    metrics, test = metrics_for(problem.task), verdict_test(NEWEST.test, problem, folds)
    false = {}
    for (place, learner), metric in product(enumerate(LEARNERS), metrics):
        try:
            scores = [pool(problem, folds, version[place], metric) for version in equal]
        except UndefinedMetricError:
            continue
        false[learner, metric.name] = np.mean([_rejects(test, *pair) for pair in combinations(scores, 2)])
    found = [compare(problem, folds, *pair, metrics[0].name).verdict for pair in zip(equal[0], worse, strict=True)]
    return false, found.count("better") / len(found), problem.groups is not None


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="*", default=[""], help="Designs with one of these in their name.")
    parser.add_argument("--cells", action="store_true", help="Also print every cell.")
    asked, cells = parser.parse_args(), []
    table("Design", "Trials", "Groups found", "False verdicts: mean", "worst cell", "cells above 6%", "Power")
    with ProcessPoolExecutor(available_cores(), mp_context=get_context("spawn")) as workers:
        for design in (design for design in DESIGNS if any(part in str(design) for part in asked.only)):
            done = workers.map(partial(trial, asked.data, design, asked.seed), range(design.trials))
            false, power, grouped = zip(*done, strict=True)
            rates, errors = pd.DataFrame(false).mean(), pd.DataFrame(false).sem()
            row(
                design,
                design.trials,
                f"{np.mean(grouped):.0%}" if "undeclared" in design.layout else "",
                f"{rates.mean():.1%}",
                f"{100 * rates.max():.1f} ± {errors[rates.idxmax()]:.1%}",
                f"{np.count_nonzero(rates > MOST_FALSE_VERDICTS)} of {len(rates)}",
                f"{np.mean(power):.0%}",
            )
            cells += [(design, *cell, f"{rate:.1%}") for cell, rate in rates.items()]
    if asked.cells:
        table("Design", "Learner", "Metric", "False verdicts")
        for cell in cells:
            row(*cell)


if __name__ == "__main__":
    main()
