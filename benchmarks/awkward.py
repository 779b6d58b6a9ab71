"""The gold standard on tables that tempt a k-NN into silly answers, beside guessing and a plain k-NN.

Each figure is a loss on new rows over that of guessing: the class shares, the mean or, under MAE, the median. The
pooled figure divides the sums over the seeds. The plain k-NN takes 15 neighbours on z-scores.
"""

from dataclasses import replace

import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from beatknn.knn.protocols import NEWEST, PROTOCOLS
from beatknn.problem import Problem
from benchmarks.common import parser_for, row, table
from tests.knn.learned.awkward_tables import AWKWARD, awkward_table, guess, loss

K = 15


def gold_standard(protocol, metric, training, new):
    times = None if new.times is None else np.r_[training.times, new.times]
    both = Problem(np.r_[training.X, new.X], new.nominal, np.r_[training.y, new.y], new.n_classes)
    tested = np.arange(both.n_rows) >= training.n_rows
    values, confidences = protocol.predict_split(replace(both, times=times), tested, metric=metric)
    return values if confidences is None else confidences[:, 1]


def plain(metric, training, new):
    scale = training.X.std(axis=0).clip(min=1e-9)
    labels = training.y[NearestNeighbors(n_neighbors=K).fit(training.X / scale).kneighbors(new.X / scale)[1]]
    if metric == "log_loss":
        return (labels.sum(axis=1) + 0.5) / (K + 1)
    return np.median(labels, axis=1) if metric == "mae" else labels.mean(axis=1)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--protocol", type=int, choices=PROTOCOLS, default=NEWEST.number)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", default="", help="The tables with this in their name.")
    arguments = parser.parse_args()
    threadpool_limits(1)
    table("Table", "Metric", "Gold standard", "Its worst seed", "Plain k-NN", "Its worst seed")
    for make, metric in AWKWARD:
        if arguments.only in make.__name__:
            losses = []
            for seed in range(arguments.seeds):
                training, new = awkward_table(make, metric, seed)
                ours = gold_standard(PROTOCOLS[arguments.protocol], metric, training, new)
                each = (ours, plain(metric, training, new), guess(metric, training))
                losses.append([loss(metric, new, predicted) for predicted in each])
            *methods, guessing = np.transpose(losses)
            figures = (figure for each in methods for figure in (each.sum() / guessing.sum(), max(each / guessing)))
            row(make.__name__.replace("_", " "), metric, *(f"{figure:.2f}" for figure in figures))


if __name__ == "__main__":
    main()
