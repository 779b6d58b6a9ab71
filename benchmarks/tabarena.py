"""The gold standard on TabArena's tables, rated among the methods whose errors TabArena has published.

Each table goes through the service's reader, and is tested on one fold. Only fold 0 has published errors. Make choices
on another fold, and compare two runs' errors there.

The folder has SOURCES.tsv, published.tsv, and a NAME.csv.gz for each table, with the columns `fold` and `target`.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from beatknn.knn.learned.cross_validation import warm_up
from beatknn.knn.protocols import NEWEST, PROTOCOLS
from beatknn.metrics import TestRows
from benchmarks.common import parser_for, row, table
from benchmarks.strength_data import modern_metric, modern_sets

OURS, CATBOOST, ANCHOR = "Tuned k-NN", "CAT (default)", "RF (default)"
RESAMPLES = 500


def error_and_seconds(problem, folds, fold, protocol):
    """1 − AUC for two classes, log loss for more, and RMSE. The time is that of one fit and its predictions."""
    metric, tested, start = modern_metric(problem), folds.test_mask(0, fold), time.process_time()
    values, confidences = protocol.predict_split(protocol.arrange(problem, folds), tested, metric=metric.name)
    return metric.error(metric.score(TestRows(problem.y[tested], values, confidences))), time.process_time() - start


def ratings(errors, weights=None):
    """Bradley-Terry strengths on the Elo scale, from who has less error on each table. `errors` is tables × methods."""
    signs = np.sign(errors.to_numpy()[:, None, :] - errors.to_numpy()[:, :, None])
    won = np.average((1 + signs) / 2, axis=0, weights=weights).sum(axis=1)
    strengths = np.ones(len(won))
    for _ in range(300):
        strengths = won / (1 / (strengths[:, None] + strengths)).sum(axis=1)
    elo = pd.Series(400 * np.log10(strengths), errors.columns)
    return elo - elo[ANCHOR] + 1000


def print_board(errors):
    elo, random = ratings(errors).sort_values(ascending=False), np.random.default_rng(0)
    draws = random.multinomial(len(errors), np.full(len(errors), 1 / len(errors)), RESAMPLES)
    low, high = pd.concat([ratings(errors, each) for each in draws], axis=1).quantile([0.025, 0.975], axis=1).to_numpy()
    intervals = {name: f"{a:.0f} to {b:.0f}" for name, a, b in zip(errors.columns, low, high, strict=True)}
    table(f"Place of {len(elo)}", "Method", "Elo", "95% interval, over the tables")
    for place, (name, rating) in enumerate(elo.items(), 1):
        if rating >= elo[OURS] or name.startswith(("CAT ", "GBM ", "XGB ", "KNN ", "MNCA", "REALMLP", ANCHOR)):
            row(place, name, f"{rating:.0f}", intervals[name])


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tables", type=Path, default=Path("../shared/tabarena"))
    parser.add_argument("--protocol", type=int, choices=PROTOCOLS, default=NEWEST.number)
    parser.add_argument("--fold", type=int, default=0)
    parser.add_argument("--most-rows", type=int, default=10**9, help="Leave out larger tables.")
    arguments = parser.parse_args()
    threadpool_limits(1)
    warm_up()
    published = pd.read_csv(arguments.tables / "published.tsv", sep="\t")
    published = published.pivot(index="name", columns="method", values="error").dropna(axis=1)
    table("Table", "Rows", "Error", "Over default CatBoost's", "Share of methods beaten", "Core-seconds")
    found = {}
    for name, problem, folds in modern_sets(arguments.tables, arguments.protocol):
        if problem.n_rows <= arguments.most_rows:
            found[name] = error, seconds = error_and_seconds(
                problem, folds, arguments.fold, PROTOCOLS[arguments.protocol]
            )
            peers = published.loc[name]
            beside = ("", "") if arguments.fold else (f"{error / peers[CATBOOST]:.3f}", f"{(peers > error).mean():.0%}")
            row(name, f"{problem.n_rows:,}", f"{error:.5g}", *beside, f"{seconds:.1f}")
    ours, seconds = np.transpose(list(found.values()))
    errors = published.loc[list(found)].assign(**{OURS: ours})
    ratio = "" if arguments.fold else f"{gmean(ours / errors[CATBOOST]):.3f}"
    row("Geometric mean", "", f"{gmean(ours):.5g}", ratio, "", f"{seconds.sum():.0f} in all")
    if arguments.fold == 0:
        print_board(errors)


if __name__ == "__main__":
    main()
