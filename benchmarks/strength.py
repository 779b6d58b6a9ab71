"""The gold standard against CatBoost, protocol 1 and plain k-NN, on the same folds.

Times are processor seconds, one thread each, so the datasets can run side by side. The parts:

  modern   error and time over default CatBoost's
  classic  accuracy beside protocol 1's and plain 5-NN's
  vectors  accuracy beside cosine k-NN's, on vectors of uneven length
  time     processor time over protocol 1's
  parts    what each part of the learned k-NN gains
  chance   accuracy on random labels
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
from beatknn.knn.grid import tuning
from beatknn.knn.learned import cross_validation
from beatknn.knn.protocols import NEWEST, PROTOCOLS
from beatknn.metrics import METRICS, TestRows, default_metric
from beatknn.staged import available_cores, run_here
from benchmarks import strength_peers
from benchmarks.common import clusters, in_new_process, parser_for, peak_gigabytes, row, table
from benchmarks.strength_data import modern_sets, numeric_problem, other_sets, real_sets, vectors
from benchmarks.strength_parts import predictions_without_each_part

SMALL_ROWS = 1100
"""On smaller sets one draw of the folds moves a score by a point, so several are averaged."""


def prepare():
    threadpool_limits(1)
    tuning.warm_up()
    cross_validation.warm_up()


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def baseline(problem, folds, metric=None, seed=0, protocol=NEWEST):
    metric = metric or default_metric(problem.task)
    return run_here(protocol.baseline(problem, folds, metric=metric.name, seed=seed), threads=1)


def learned_alone(problem, folds, seed=0):
    """The gold standard's predictions, without the time of the classic grid."""
    work = cross_validation.Learning(NEWEST.arrange(problem, folds), folds, metric="accuracy", seed=seed)
    return run_here(work, threads=1).predictions


def accuracy(problem, folds, predictions):
    return 100 * pooled_score(problem, folds, predictions, "accuracy")


def modern_metric(problem):
    """As in TabArena."""
    return METRICS["auc" if problem.n_classes == 2 else "log_loss" if problem.n_classes else "rmse"]


def modern_error(problem, folds, predictions):
    """AUC is averaged over the folds; the others are pooled."""
    metric = modern_metric(problem)
    if problem.n_classes != 2:
        return pooled_score(problem, folds, predictions, metric.name)
    tests = [folds.test_mask(*split) for split in folds.splits()]
    rows = [TestRows(problem.y[t], predictions.values[0, t], predictions.confidences[0, t]) for t in tests]
    return np.mean([metric.error(metric.score(each)) for each in rows])


def one_modern_set(problem, folds, with_catboost):
    result, seconds = timed(baseline, problem, folds, modern_metric(problem))
    ours = (result.predictions, result.companions[1].predictions, result.grid.predictions)
    errors = [modern_error(problem, folds, each) for each in ours]
    if not with_catboost:
        return *errors, np.nan, seconds, np.nan
    theirs, their_seconds = timed(strength_peers.catboost, problem, folds)
    return *errors, modern_error(problem, folds, theirs), seconds, their_seconds


def modern(pool, arguments):
    names, problems, folds = zip(*modern_sets(arguments.modern), strict=True)
    stored = pd.read_csv(arguments.modern / "peers.tsv", sep="\t", index_col="name").catboost
    figures = pool.map(partial(one_modern_set, with_catboost=arguments.catboost), problems, folds)
    table("Error over CatBoost's", "Gold standard", "Additive alone", "Classic k-NN", "Seconds", "CatBoost's seconds")
    ratios, times = [], []
    for name, (*errors, theirs, seconds, their_seconds) in zip(names, figures, strict=True):
        ratios.append(np.divide(errors, np.fmin(theirs, stored[name])))  # the better of its two runs
        times.append((seconds, their_seconds))
        row(name, *(f"{ratio:.3f}" for ratio in ratios[-1]), f"{seconds:.1f}", f"{their_seconds:.1f}")
    totals = (f"{total:.0f} in all" for total in np.sum(times, axis=0))
    row("Geometric mean", *(f"{each:.3f}" for each in gmean(ratios)), *totals)
    row("Median", *(f"{each:.3f}" for each in np.median(ratios, axis=0)), "", "")
    row("Worst", *(f"{each:.3f}" for each in np.max(ratios, axis=0)), "", "")
    row("Sets won", *np.less(ratios, 1).sum(axis=0), "", "")


def one_classic_set(problem, seeds):
    scores = []
    for seed in seeds[: None if problem.n_rows <= SMALL_ROWS else 1]:
        folds = NEWEST.make_folds(problem, seed=seed)[0]
        first = baseline(problem, folds, seed=seed, protocol=PROTOCOLS[1]).predictions
        each = (learned_alone(problem, folds, seed), first, strength_peers.five_nearest(problem, folds))
        scores.append([accuracy(problem, folds, predictions) for predictions in each])
    return np.mean(scores, axis=0)


def classic_sets(arguments):
    sets = dict(real_sets(arguments.data)) | {"breast_cancer": dict(other_sets())["breast_cancer"]}
    return {name: each for name, each in sorted(sets.items()) if each.n_classes and each.n_rows <= arguments.most_rows}


def classic(pool, arguments):
    sets, scores = classic_sets(arguments), []
    table("Accuracy, %", "Gold standard", "Protocol 1", "5-NN on z-scores")
    for name, each in zip(sets, pool.map(partial(one_classic_set, seeds=arguments.seeds), sets.values()), strict=True):
        scores.append(each)
        row(name, *(f"{score:.2f}" for score in each))
    row("Mean", *(f"{score:.2f}" for score in np.mean(scores, axis=0)))
    row("Least lead over 5-NN", *(f"{min(s[at] - s[2] for s in scores):+.2f}" for at in range(2)), "")


def one_vector_set(shape):
    problem = vectors(*shape)
    folds = NEWEST.make_folds(problem, folds=5)[0]
    return [accuracy(problem, folds, method(problem, folds)) for method in (learned_alone, strength_peers.tuned_cosine)]


def uneven_vectors(pool, _arguments):
    shapes = [(600, 384), (600, 768), (2000, 384), (2000, 768)]
    table("Accuracy, %", "Gold standard", "Cosine k-NN, k tuned")
    for (rows, width), scores in zip(shapes, pool.map(one_vector_set, shapes), strict=True):
        row(f"{rows:,} × {width}", *(f"{score:.1f}" for score in scores))


def seconds_and_memory(problem, number):
    prepare()
    folds = PROTOCOLS[number].make_folds(problem)[0]
    return timed(baseline, problem, folds, None, 0, PROTOCOLS[number])[1], peak_gigabytes()


def against_first_protocol(_pool, arguments):
    real = dict(real_sets(arguments.data))
    sets = {"pima": real["pima"], "phoneme": real["phoneme"], "100,000 × 20": numeric_problem(*clusters(100_000, 20))}
    table("Processor time", "Seconds", "Protocol 1's", "Ratio", "Peak memory")
    for name, problem in sets.items():
        if problem.n_rows <= arguments.most_rows:
            (ours, memory), (first, _) = (in_new_process(seconds_and_memory, problem, n) for n in (NEWEST.number, 1))
            row(name, f"{ours:.1f}", f"{first:.1f}", f"{ours / first:.2f}", f"{memory:.2f} GB")


def parts_of_one_set(problem, folds):
    found = predictions_without_each_part(NEWEST.arrange(problem, folds), folds, modern_metric(problem))
    return {name: np.array([modern_error(problem, folds, each), seconds]) for name, (each, seconds) in found.items()}


def parts(pool, arguments):
    _, problems, folds = zip(*modern_sets(arguments.modern), strict=True)
    found = list(pool.map(parts_of_one_set, problems, folds))
    table("Over the gold standard's", "Error, geometric mean", "Time")
    for name in found[0]:
        error, seconds = gmean([each[name] / each["Everything"] for each in found if name in each])
        row(name, f"{error:.3f}", "" if np.isnan(seconds) else f"{seconds:.2f}")


def with_random_labels(problem, seed):
    shuffled = replace(problem, y=np.random.default_rng(seed).permutation(np.arange(problem.n_rows) % 2.0), n_classes=2)
    folds = NEWEST.make_folds(shuffled, folds=3, seed=seed)[0]
    predictions = learned_alone(shuffled, folds, seed)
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
    "time": against_first_protocol,
    "parts": parts,
    "chance": chance,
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
