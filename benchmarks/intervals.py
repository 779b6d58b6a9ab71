"""The share of new rows that 90% prediction intervals cover, from about 600 training rows of real tables.

The new rows are other rows, the rows of other subjects, or the next stretch of a series.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from beatknn import TunedKNNRegressor
from benchmarks.common import parser_for, row, table

TRAINING_ROWS, MOST_NEW_ROWS = 600, 2000
INDEPENDENT = ("ames", "deliveries", "airfoil", "diamonds", "insurance", "wine_white", "compactiv")
SUBJECTS = {"airfare": "id", "dietox": "Pig", "gapminder": "country", "guns": "state", "mathachieve": "School"}
SERIES = ("births", "chicago", "economics")


def covered(frame, train, new, **rows_belong):
    """For each new row, whether its interval holds its target, which is the frame's last column."""
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    model = TunedKNNRegressor().fit(X.iloc[train], y[train], **rows_belong)
    with warnings.catch_warnings(action="ignore"):  # of categories that the few training rows lack
        lower, upper = model.predict_interval(X.iloc[new]).T
    return (lower <= y[new]) & (y[new] <= upper)


def of_rows(frame, random):
    rows = random.permutation(len(frame))
    return covered(frame, rows[:TRAINING_ROWS], rows[TRAINING_ROWS:][:MOST_NEW_ROWS])


def of_subjects(frame, subjects, random):
    ranks = random.permutation(subjects.max() + 1)[subjects]
    trains = ranks <= np.sort(ranks)[TRAINING_ROWS]
    new = random.permutation(np.flatnonzero(~trains))[:MOST_NEW_ROWS]
    return covered(frame, np.flatnonzero(trains), new, groups=subjects[trains])


def of_series(frame, share):
    """The new rows follow the first `share` of the series, and are as many as a fold tests."""
    end = int(share * len(frame))
    train = np.arange(max(end - TRAINING_ROWS, 0), end)
    return covered(frame, train, np.arange(end, end + len(train) // 11), times=train)


def report(new_rows, name, trials):
    shares = [np.mean(trial) for trial in trials]
    row(new_rows, name, f"{np.mean(shares):.1%}", f"{min(shares):.0%} to {max(shares):.0%}")
    return np.mean(shares)


def main(folder, n_trials):
    random, means = np.random.default_rng(0), {"other rows": [], "other subjects": [], "later rows": []}
    table("New rows", "Table", "Covered", "In single trials")
    for name in INDEPENDENT:
        frame = pd.read_csv(folder / f"modern/{name}.csv.gz", na_values="?").drop(columns="fold")
        means["other rows"].append(report("other rows", name, [of_rows(frame, random) for _ in range(n_trials)]))
    for name, column in SUBJECTS.items():
        frame = pd.read_csv(folder / f"dependent/{name}.csv")
        subjects = pd.factorize(frame.pop(column))[0]
        trials = [of_subjects(frame, subjects, random) for _ in range(n_trials)]
        means["other subjects"].append(report("other subjects", name, trials))
    for name in SERIES:
        frame = pd.read_csv(folder / f"dependent/{name}.csv", parse_dates=["date"]).sort_values("date")
        trials = [of_series(frame.drop(columns="date"), share) for share in np.linspace(0.5, 0.9, 2 * n_trials)]
        means["later rows"].append(report("later rows", name, trials))
    for new_rows, shares in means.items():
        row(new_rows, "Mean", f"{np.mean(shares):.1%}", "")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.set_defaults(data=Path("../shared"))
    parser.add_argument("--trials", type=int, default=2, help="For each table. A series gets twice as many.")
    arguments = parser.parse_args()
    main(arguments.data, arguments.trials)
