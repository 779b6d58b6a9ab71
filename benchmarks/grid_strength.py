"""Protocol 1's grid and its ensemble against scikit-learn's default models, on the same folds.

Times are processor seconds, one thread each, so the datasets can run side by side.
"""

import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.stats import sem
from threadpoolctl import threadpool_limits

from beatknn.compare.scores import pooled_score
from beatknn.knn.folds import make_folds
from beatknn.knn.grid.default_grid import ADDITIONS
from beatknn.knn.grid.settings import FIRST_GRID
from beatknn.knn.grid.tuning import Tuning, warm_up
from beatknn.metrics import default_metric, metrics_for
from beatknn.problem import Predictions
from beatknn.staged import available_cores, run_here
from benchmarks.common import parser_for, row, table
from benchmarks.strength_data import PEERS, other_sets, peer_predictions, real_sets

OURS = ("first grid", "baseline", "ensemble")
SEEDS = (0, 10, 20, 30, 40)
"""On small sets one draw of the folds moves a score by a point. The defaults were chosen on seeds 1 to 6."""
SMALL_ROWS = 1100


class Trial:
    def __init__(self, problem, seed, metric=None):
        self.problem, self.seed, self.folds = problem, seed, make_folds(problem, seed=seed)[0]
        self.metric = metric or default_metric(problem.task).name

    def score(self, predictions):
        return pooled_score(self.problem, self.folds, predictions, self.metric) * (100 if self.problem.n_classes else 1)

    def tune(self, **options):
        """The nested score, the processor seconds, and the result."""
        start = time.process_time()
        result = run_here(Tuning(self.problem, self.folds, metric=self.metric, seed=self.seed, **options), threads=1)
        return self.score(result.predictions), time.process_time() - start, result


def against_peers(problem, seed, cache):
    trial = Trial(problem, seed)
    (first, first_seconds, _), (baseline, seconds, result) = trial.tune(grid=FIRST_GRID), trial.tune()
    peers = [trial.score(Predictions(peer_predictions(peer, problem, trial.folds, cache)[None])) for peer in PEERS]
    return [first, baseline, trial.score(result.ensemble), *peers, first_seconds, seconds]


def each_addition(problem, seed, _cache):
    """The gain over the first grid, in points or in percent of its RMSE, and the added share of its time."""
    found = {}
    for metric in [one.name for one in metrics_for(problem.task)][: 2 if problem.n_classes else 1]:
        trial = Trial(problem, seed, metric)
        first, first_seconds, _ = trial.tune(grid=FIRST_GRID)
        for name, addition in ADDITIONS.items():
            if name not in found and (grids := addition(problem, metric)):
                score, seconds, _ = trial.tune(grid=[FIRST_GRID, *grids])
                found[name] = (
                    score - first if problem.n_classes else 100 * (1 - score / first),
                    seconds / first_seconds - 1,
                )
    return found


def with_random_labels(problem, seed, _cache):
    shuffled = replace(problem, y=np.random.default_rng(seed).permutation(np.arange(problem.n_rows) % 2.0), n_classes=2)
    trial = Trial(shuffled, seed)
    score, _, result = trial.tune()
    return score, trial.score(result.ensemble), 100 * result.grid_scores[result.best_of_grid]


def with_samples(problem, seed, _cache):
    return [Trial(problem, seed).tune(sample=size)[0] for size in (None, 5000, 2000)]


def prepare():
    threadpool_limits(1)
    warm_up()


def run_all(pool, work, sets, seeds, cache=None):
    """Each set's results by seed. A large set has the first seed alone."""
    futures = {
        name: [pool.submit(work, problem, seed, cache) for seed in seeds[: None if problem.n_rows <= SMALL_ROWS else 1]]
        for name, problem in sorted(sets.items(), key=lambda entry: -entry[1].n_rows)
    }
    return {name: [future.result() for future in futures[name]] for name in sorted(sets)}


def show_scores(title, results, classification):
    table(title, *OURS, *PEERS, "time ÷ first grid's")
    means = {name: np.mean(each, axis=0) for name, each in results.items()}
    if classification:
        means["**Mean**"] = np.mean(list(means.values()), axis=0)
        means["Mean, seed 0 alone"] = np.mean([each[0] for each in results.values()], axis=0)
    for name, (*scores, first_seconds, seconds) in means.items():
        row(name, *(f"{s:.2f}" if classification else f"{s:.4g}" for s in scores), f"{seconds / first_seconds:.1f}")


def show_additions(results, sets):
    by_addition = defaultdict(lambda: defaultdict(list))
    for name, [found] in results.items():
        for addition, figures in found.items():
            by_addition[addition][sets[name].task].append(figures)
    table("Added to the first grid", "Accuracy, points (sets)", "RMSE removed, % (sets)", "Added time")
    for addition in ADDITIONS:
        by_task = [by_addition[addition][task] for task in ("classification", "regression")]
        gains = (f"{np.mean(each, axis=0)[0]:+.2f} ({len(each)})" if each else "–" for each in by_task)
        row(addition, *gains, f"{np.median([cost for each in by_task for _, cost in each]):+.0%}")


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--parts", nargs="+", default=["scores", "additions", "chance", "sample"])
    parser.add_argument("--cache", type=Path, help="A folder that keeps the peers' predictions between runs.")
    arguments = parser.parse_args()
    real, others = dict(real_sets(arguments.data)), dict(other_sets())
    with ProcessPoolExecutor(available_cores(), get_context("spawn"), prepare) as pool:
        for title, sets, seeds in (("Real sets", real, SEEDS), ("Other sets", others, SEEDS[:1])):
            if "scores" in arguments.parts:
                results = run_all(pool, against_peers, sets, seeds, arguments.cache)
                for task, metric in (("classification", "accuracy, %"), ("regression", "RMSE")):
                    of_task = {name: each for name, each in results.items() if sets[name].task == task}
                    show_scores(f"{title}: {metric}", of_task, task == "classification")
        if "additions" in arguments.parts:
            show_additions(run_all(pool, each_addition, real | others, SEEDS[:1]), real | others)
        if "chance" in arguments.parts:
            small = {name: problem for name, problem in real.items() if problem.n_rows <= SMALL_ROWS}
            scores = np.concatenate(list(run_all(pool, with_random_labels, small, range(10)).values()))
            table(f"Random labels on {len(small)} sets", *OURS[1:], "best of grid (optimistic)")
            row("Accuracy, % ± standard error", *(f"{each.mean():.1f} ± {sem(each):.1f}" for each in scores.T))
        if "sample" in arguments.parts:
            large = {name: problem for name, problem in real.items() if problem.n_rows > 10_000}
            table("Settings chosen on", "all rows", "5,000", "2,000")
            for name, [scores] in run_all(pool, with_samples, large, SEEDS).items():
                row(name, *(f"{score:.2f}" for score in scores))


if __name__ == "__main__":
    main()
