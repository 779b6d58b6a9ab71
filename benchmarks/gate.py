"""How often the gate for a suite is right under `require=no_regression`. Neither rate depends on the machine's load.

A learner runs on six tables with several seeds. One or three of them are sent as the main branch, and another as a new
commit. The two differ in nothing but the seed, so the gate should pass. Then one table is broken, by giving a
quarter of its rows the prediction of a random other row, and the gate should fail and name that table.
"""

import io
import tempfile
import warnings
from contextlib import closing

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from benchmarks.common import parser_for, row, table
from tests.site import Site, ok

BROKEN_SHARE = 0.25
SEEDS_OF_MAIN = (1, 3)
FAST_NETWORK = {"hidden_layer_sizes": (16,), "max_iter": 30, "learning_rate_init": 0.01}
LEARNERS = {
    "A forest of 10 trees": (RandomForestClassifier, RandomForestRegressor, {"n_estimators": 10}),
    "A small network, stopped early": (MLPClassifier, MLPRegressor, FAST_NETWORK),
    "One random tree": (ExtraTreeClassifier, ExtraTreeRegressor, {}),
}


def tables():
    digits, digit = datasets.load_digits(return_X_y=True)
    return {
        "breast cancer": (*datasets.load_breast_cancer(return_X_y=True), "classification"),
        "wine": (*datasets.load_wine(return_X_y=True), "classification"),
        "digits": (digits[:600, ::2], digit[:600], "classification"),
        "moons": (*datasets.make_moons(600, noise=0.25, random_state=0), "classification"),
        "diabetes": (*datasets.load_diabetes(return_X_y=True), "regression"),
        "Friedman 1": (*datasets.make_friedman1(600, noise=1, random_state=0), "regression"),
    }


def upload(api, name, X, y, task):
    """The dataset's id, and each row's fold."""
    content = pd.DataFrame(X).add_prefix("x").assign(target=y).to_csv(index=False).encode()
    dataset_id = api.upload(content, name=name, task=task, folds=5, suite="all")["id"]
    return dataset_id, pd.read_csv(io.BytesIO(api.get(f"datasets/{dataset_id}/folds.csv").content)).sort_values(
        "row_id"
    )["fold"]


def predict(learner, seed, X, y, task, folds):
    classifier, regressor, settings = LEARNERS[learner]
    model = make_pipeline(
        StandardScaler(), (regressor if task == "regression" else classifier)(**settings, random_state=seed)
    )
    centre, scale = (y.mean(), y.std()) if task == "regression" else (0, 1)
    target = (y - centre) / scale if task == "regression" else y
    return centre + scale * cross_val_predict(model, X, target, cv=PredefinedSplit(folds))


def rates(api, learner, data, uploaded, seeds):
    """For each number of seeds that the main branch ran with, the two rates. The new commit always has one seed."""

    def send(commit, seed, by_table):
        for name, predicted in by_table.items():
            content = pd.DataFrame({"prediction": predicted}).rename_axis("row_id").to_csv().encode()
            ok(api.send_predictions(uploaded[name][0], learner, content, commit=commit, seed=seed))

    def gate(commit, main):
        asked = {"method": learner, "suite": "all", "commit": commit, "against_commit": str(main)}
        return api.get("comparison/gate", params=asked | {"require": "no_regression"}).json()

    runs = [{name: predict(learner, seed, *data[name], uploaded[name][1]) for name in data} for seed in range(seeds)]
    random = np.random.default_rng(0)
    for name, predicted in runs[0].items():
        is_broken = random.random(len(predicted)) < BROKEN_SHARE
        send(f"{name} broken", 0, runs[0] | {name: np.where(is_broken, random.permutation(predicted), predicted)})
    for count in SEEDS_OF_MAIN:
        mains = [[(first + more) % seeds for more in range(count)] for first in range(seeds)]
        for main in mains:
            for seed in main:
                send(str(main), seed, runs[seed])
        passed = [gate(str([seed]), main)["passed"] for main in mains for seed in range(seeds) if seed not in main]
        named = [
            name in gate(f"{name} broken", main)["regressions"] for main in mains if 0 not in main for name in data
        ]
        yield count, *(f"{sum(outcomes)} of {len(outcomes)} ({np.mean(outcomes):.0%})" for outcomes in (passed, named))


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=8, help="From 4. The trials grow as its square.")
    seeds, data = parser.parse_args().seeds, tables()
    warnings.filterwarnings("ignore", message="Stochastic Optimizer")
    with tempfile.TemporaryDirectory() as folder, closing(Site(f"sqlite:///{folder}/gate.sqlite3")) as site:
        uploaded = {name: upload(site.api, name, *parts) for name, parts in data.items()}
        site.work()
        table("Learner", "Seeds of main", "Another seed passes", "One broken table fails, by name")
        for learner in LEARNERS:
            for figures in rates(site.api, learner, data, uploaded, seeds):
                row(learner, *figures)
