"""The gold standard against CatBoost, protocol 2 and plain k-NN, on the same folds.

Times are processor seconds, one thread each, so the datasets can run side by side. The parts:

  modern   error and time over default CatBoost's
  classic  accuracy beside protocol 2's and plain 5-NN's
  vectors  accuracy beside cosine k-NN's, on vectors of uneven length
  chance   accuracy on random labels
  costs    measured time over the estimate that plans a job, on many shapes of table
"""

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean, sem
from threadpoolctl import threadpool_limits

from beatknn.compare.scores import pooled_score
from beatknn.knn.learned import cross_validation
from beatknn.knn.protocols import NEWEST, PROTOCOLS
from beatknn.metrics import TestRows, default_metric
from beatknn.problem import NEVER_TESTED, Folds, Predictions, Problem
from beatknn.staged import available_cores
from benchmarks import strength_peers
from benchmarks.common import parser_for, row, table
from benchmarks.strength_data import modern_metric, modern_sets, other_sets, real_sets, vectors

SMALL_ROWS = 1100
"""On smaller sets one draw of the folds moves a score by a point, so several are averaged."""


def prepare():
    threadpool_limits(1)
    cross_validation.warm_up()


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def gold_standard(problem, folds, metric="accuracy", seed=0, protocol=NEWEST):
    """Its out-of-fold predictions, with no model on all rows and no classic grid."""
    arranged, shape = protocol.arrange(problem, folds), (1, problem.n_rows)
    values, confidences = np.zeros(shape), np.zeros((*shape, problem.n_classes))
    for tested in (folds.test_mask(*split) for split in folds.splits()):
        values[0, tested], chances = protocol.predict_split(arranged, tested, metric=metric, seed=seed)
        confidences[0, tested] = 0 if chances is None else chances
    return Predictions(values, confidences if problem.n_classes else None)


def accuracy(problem, folds, predictions):
    return 100 * pooled_score(problem, folds, predictions, "accuracy")


def modern_error(problem, folds, predictions):
    """AUC is averaged over the folds; the others are pooled."""
    metric = modern_metric(problem)
    if problem.n_classes != 2:
        return pooled_score(problem, folds, predictions, metric.name)
    tests = [folds.test_mask(*split) for split in folds.splits()]
    rows = [TestRows(problem.y[t], predictions.values[0, t], predictions.confidences[0, t]) for t in tests]
    return np.mean([metric.error(metric.score(each)) for each in rows])


def one_modern_set(problem, folds, with_catboost):
    ours, seconds = timed(gold_standard, problem, folds, modern_metric(problem).name)
    if not with_catboost:
        return modern_error(problem, folds, ours), np.nan, seconds, np.nan
    theirs, their_seconds = timed(strength_peers.catboost, problem, folds)
    return modern_error(problem, folds, ours), modern_error(problem, folds, theirs), seconds, their_seconds


def modern(pool, arguments):
    names, problems, folds = zip(*modern_sets(arguments.modern), strict=True)
    stored = pd.read_csv(arguments.modern / "peers.tsv", sep="\t", index_col="name").catboost
    figures = pool.map(partial(one_modern_set, with_catboost=arguments.catboost), problems, folds)
    table("Table", "Error over CatBoost's", "Seconds", "CatBoost's seconds")
    ratios, times = [], []
    for name, (ours, theirs, seconds, their_seconds) in zip(names, figures, strict=True):
        ratios.append(ours / np.fmin(theirs, stored[name]))  # the better of its two runs
        times.append((seconds, their_seconds))
        row(name, f"{ratios[-1]:.3f}", f"{seconds:.1f}", f"{their_seconds:.1f}")
    row("Geometric mean", f"{gmean(ratios):.3f}", *(f"{total:.0f} in all" for total in np.sum(times, axis=0)))
    row("Median", f"{np.median(ratios):.3f}", "", "")
    row("Tables won", np.less(ratios, 1).sum(), "", "")


def one_classic_set(problem, seeds):
    scores = []
    for seed in seeds[: None if problem.n_rows <= SMALL_ROWS else 1]:
        folds = NEWEST.make_folds(problem, seed=seed)[0]
        each = [gold_standard(problem, folds, seed=seed, protocol=protocol) for protocol in (NEWEST, PROTOCOLS[2])]
        each.append(strength_peers.five_nearest(problem, folds))
        scores.append([accuracy(problem, folds, predictions) for predictions in each])
    return np.mean(scores, axis=0)


def classic_sets(arguments):
    sets = dict(real_sets(arguments.data)) | {"breast_cancer": dict(other_sets())["breast_cancer"]}
    return {name: each for name, each in sorted(sets.items()) if each.n_classes and each.n_rows <= arguments.most_rows}


def classic(pool, arguments):
    sets, scores = classic_sets(arguments), []
    table("Accuracy, %", "Gold standard", "Protocol 2", "5-NN on z-scores")
    for name, each in zip(sets, pool.map(partial(one_classic_set, seeds=arguments.seeds), sets.values()), strict=True):
        scores.append(each)
        row(name, *(f"{score:.2f}" for score in each))
    row("Mean", *(f"{score:.2f}" for score in np.mean(scores, axis=0)))
    row("Least lead over 5-NN", *(f"{min(s[at] - s[2] for s in scores):+.2f}" for at in range(2)), "")


def one_vector_set(shape):
    problem = vectors(*shape)
    folds = NEWEST.make_folds(problem, folds=5)[0]
    return [accuracy(problem, folds, method(problem, folds)) for method in (gold_standard, strength_peers.tuned_cosine)]


def uneven_vectors(pool, _arguments):
    shapes = [(600, 384), (600, 768), (2000, 384), (2000, 768)]
    table("Accuracy, %", "Gold standard", "Cosine k-NN, k tuned")
    for (rows, width), scores in zip(shapes, pool.map(one_vector_set, shapes), strict=True):
        row(f"{rows:,} × {width}", *(f"{score:.1f}" for score in scores))


SHAPES = [
    *((rows, 20, 0, 0, 2) for rows in (150, 1000, 5000, 30_000)),
    *((rows, 8, 0, 0, 0) for rows in (500, 5000)),
    (2000, 10, 0, 0, 8),
    (2000, 10, 0, 0, 100),
    (1500, 150, 0, 0, 2),
    (1500, 768, 0, 0, 10),
    (1500, 0, 60, 4, 3),
    (1500, 0, 370, 2, 0),
    (3000, 0, 370, 2, 2),
    (2000, 0, 370, 3, 4),
    (1000, 0, 370, 12, 2),
    (5000, 4, 6, 500, 2),
]
"""Rows, numeric columns, nominal columns, their levels, and classes."""


def measured_over_estimated(shape, protocol):
    n_rows, n_numeric, n_nominal, n_levels, n_classes = shape
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=(n_rows, n_numeric)), random.integers(0, n_levels or 1, (n_rows, n_nominal))]
    y = X[:, :8] @ np.linspace(1, 0.1, 8) / X[:, 0].std() + np.sign(X[:, 1] - X[:, 2]) + random.normal(size=n_rows)
    y = np.argsort(np.argsort(y)) * n_classes // n_rows if n_classes else y
    problem = Problem(X, np.arange(X.shape[1]) >= n_numeric, y * 1.0, n_classes)
    tested, metric = np.arange(n_rows) % 10 == 0, default_metric(problem.task).name
    work = protocol.cross_validate(
        problem, Folds(np.where(tested, 0, NEVER_TESTED)[None]), metric=metric, shard_seconds=1e-9
    )
    model, fitting = timed(work.fit_model, 0)
    measured = np.array([fitting, timed(model.predict, X[tested])[1]])
    return measured.sum(), measured / [work.stages[0][0], sum(work.stages[1])]


def costs(pool, arguments):
    table("Rows, numbers, nominals, levels, classes", "Protocol", "Seconds", "Fit over estimate", "Predicting")
    for shape in (shape for shape in SHAPES if shape[0] <= arguments.most_rows):
        for number in (2, 3):
            seconds, ratios = pool.submit(measured_over_estimated, shape, PROTOCOLS[number]).result()
            row(shape, number, f"{seconds:.2f}", *(f"{ratio:.2f}" for ratio in ratios))


def with_random_labels(problem, seed):
    shuffled = replace(problem, y=np.random.default_rng(seed).permutation(np.arange(problem.n_rows) % 2.0), n_classes=2)
    folds = NEWEST.make_folds(shuffled, folds=3, seed=seed)[0]
    predictions = gold_standard(shuffled, folds, seed=seed)
    return accuracy(shuffled, folds, predictions), pooled_score(shuffled, folds, predictions, "log_loss")


def chance(pool, arguments):
    small = [each for each in classic_sets(arguments).values() if each.n_rows <= SMALL_ROWS]
    trials = np.array([each for s in arguments.seeds for each in pool.map(partial(with_random_labels, seed=s), small)])
    table(f"Random labels on {len(small)} sets", "Accuracy, %", "Log loss (chance 0.693)")
    row("Mean ± standard error", *(f"{each.mean():.3g} ± {sem(each):.1g}" for each in trials.T))


PARTS = {
    "modern": modern,
    "classic": classic,
    "vectors": uneven_vectors,
    "chance": chance,
    "costs": costs,
}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--modern", type=Path, default=Path("../shared/modern"), help="The tables, with peers.tsv.")
    parser.add_argument("--catboost", action="store_true", help="Run and time CatBoost. Else its errors are read.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 10, 20, 30, 40], help="For the small classic sets.")
    parser.add_argument("--most-rows", type=int, default=100_000, help="Leave out larger sets.")
    parser.add_argument("--processes", type=int, default=available_cores())
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.processes, get_context("spawn"), prepare) as pool:
        for name in arguments.parts:
            PARTS[name](pool, arguments)


if __name__ == "__main__":
    main()
