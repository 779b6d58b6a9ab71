"""The estimators' fit and predict on one thread, against default CatBoost; and the time to predict one row.

With `--release`, an earlier beatknn is timed too. Give the Python of an environment that has it installed:

    git worktree add ../release 6e50776 && python -m venv ../release/.venv
    ../release/.venv/bin/pip install ../release

That Python runs this file, so it imports nothing from the other benchmarks.
"""

import argparse
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from beatknn import TunedKNNClassifier, TunedKNNRegressor

TABLES = ("credit-g", "concrete_compressive_strength", "churn", "wine_quality", "Bank_Customer_Churn", "houses")
ROWS_OF_MODEL = 10_000


def read(folder, name):
    """The features, the target, which rows are in the first fold, and whether the target has classes."""
    kinds = pd.read_csv(folder / "SOURCES.tsv", sep="\t", quoting=3, index_col="name")["kind"]
    X = pd.read_csv(folder / f"{name}.csv.gz", na_values=["?", ""], keep_default_na=False)
    y, tested = X.pop("target"), X.pop("fold") == 0
    return X, y, tested, kinds[name] != "regression"


def ours(X, has_classes):
    return TunedKNNClassifier(n_jobs=1) if has_classes else TunedKNNRegressor(n_jobs=1)


def catboost(X, has_classes):
    from catboost import CatBoostClassifier, CatBoostRegressor

    nominal = X.select_dtypes(exclude="number").columns.tolist()
    kind = CatBoostClassifier if has_classes else CatBoostRegressor
    return kind(cat_features=nominal, thread_count=1, verbose=False, allow_writing_files=False)


def fit_and_predict_seconds(make, X, y, tested, has_classes):
    """Processor seconds, after a small fit that loads the libraries and kernels."""
    few = X.sample(150, random_state=0).index
    make(X, has_classes).fit(X.loc[few], y[few]).predict(X.loc[few])
    start = time.process_time()
    make(X, has_classes).fit(X[~tested], y[~tested]).predict(X[tested])
    return time.process_time() - start


def compare(folder, release):
    peers = ["CatBoost", *(["The release"] if release else [])]
    print(
        f"| Table | beatknn | {' | '.join(f'{peer} | Ratio' for peer in peers)} |\n|{' --- |' * (2 + 2 * len(peers))}"
    )
    ratios = []
    for name in TABLES:
        own, *theirs = (fit_and_predict_seconds(make, *read(folder, name)) for make in (ours, catboost))
        if release:
            theirs.append(float(subprocess.check_output([release, "-I", __file__, "--data", folder, "--time", name])))
        ratios.append(np.divide(theirs, own))
        print(f"| {name} | {own:.2f} s |", *(f"{each:.2f} s | {each / own:.1f} |" for each in theirs), flush=True)
    print("| Geometric mean | |", *(f"| {ratio:.1f} |" for ratio in np.exp(np.log(ratios).mean(axis=0))))


def one_row(folder):
    print(f"\n| One row, on a model of {ROWS_OF_MODEL:,} rows | Median |\n| --- | --- |")
    for name in ("Bank_Customer_Churn", "houses"):
        X, y, _, has_classes = read(folder, name)
        X = X.sample(ROWS_OF_MODEL, random_state=0)
        model, times = ours(X, has_classes).fit(X, y[X.index]), []
        for row in (X.iloc[[at]] for at in range(200)):
            start = time.process_time()
            model.predict(row)
            times.append(time.process_time() - start)
        print(f"| {name}, as a frame | {1000 * np.median(times):.2f} ms |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/tabarena"), help="TabArena's tables.")
    parser.add_argument("--release", type=Path, help="A Python that has an earlier beatknn installed.")
    parser.add_argument("--time", choices=TABLES, help="Print only the estimator's seconds on this table.")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if arguments.time:
            print(fit_and_predict_seconds(ours, *read(arguments.data, arguments.time)))
        else:
            compare(arguments.data, arguments.release)
            one_row(arguments.data)
