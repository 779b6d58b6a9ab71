"""Small invented tables, and what each protocol makes of them. `record.py` runs these against a release."""

import dataclasses

import numpy as np
import pandas as pd

from beatknn.compare.paired import compare
from beatknn.knn.grid.trade_off import SpeedTradeOff
from beatknn.knn.protocols import PROTOCOLS
from beatknn.problem import Folds, Predictions, Problem
from beatknn.staged import run_here
from tests.site import ok, to_csv

CASES = {
    "numeric": {"rows": 240, "kinds": "nn", "classes": 3, "metric": "accuracy"},
    "nominal": {"rows": 90, "kinds": "cccc", "classes": 2, "metric": "accuracy", "seed": 7},
    "missing": {"rows": 90, "kinds": "nmic", "classes": 3, "metric": "balanced_accuracy"},
    "groups": {"rows": 90, "kinds": "nnc", "classes": 2, "metric": "accuracy", "grouped": True},
    "repeats": {"rows": 70, "kinds": "nic", "classes": 0, "metric": "rmse", "repeats": 2},
    "one split": {"rows": 200, "kinds": "nm", "classes": 0, "metric": "mae", "given": "split"},
    "given folds": {"rows": 80, "kinds": "iin", "classes": 2, "metric": "balanced_accuracy", "given": "folds"},
}
"""Kinds of column: n a number, i a small integer, m a number that may be missing, c nominal."""

LEARNED_CASES = CASES | {
    "many rows": {"rows": 1700, "kinds": "nmicn", "classes": 2, "metric": "accuracy", "given": "split"},
    "many rows, regression": {"rows": 1700, "kinds": "nnic", "classes": 0, "metric": "rmse", "given": "split"},
}
"""The learned k-NN has more members on larger tables."""

VERDICT_FIELDS = (
    *("score", "baseline_score", "difference", "interval", "p_value", "verdict", "margin", "not_worse"),
    *("probabilities", "fold_differences", "test"),
)
RESULT_FIELDS = (
    *("protocol", "metric", "score", "interval", "fold_scores", "settings", "fold_settings", "best_of_grid"),
    *("grid_size", "sample", "ensemble"),
)


def table(rows, kinds, classes, **_):
    """X, the nominal columns, y, and a rival method's predictions. RandomState's numbers never change."""
    random = np.random.RandomState(rows + len(kinds))
    hidden = random.normal(size=(rows, len(kinds)))
    signal = hidden[:, 0] + hidden[:, 1] ** 2 / 2 + hidden[:, -1] / 2
    y, rival = (np.round(signal + random.normal(size=rows) * noise, 3) for noise in (0.5, 0.2))
    if classes:
        y, rival = (np.searchsorted([0.0, 1.2][: classes - 1], values).astype(float) for values in (y, rival))
    X = np.round(hidden * 3.0 ** np.arange(len(kinds)), 3)
    for column, kind in enumerate(kinds):
        if kind in "ic":
            X[:, column] = np.searchsorted([-0.8, 0, 0.8], hidden[:, column])
        if kind == "m":
            X[random.uniform(size=rows) < 0.15, column] = np.nan
    return X, np.array([kind == "c" for kind in kinds]), y, rival


def _groups(case):
    return np.arange(case["rows"]) ** 2 // 40 % 23 if case.get("grouped") else None


def _given(case):
    rows = np.arange(case["rows"])
    return {"split": np.where(rows % 4, -1, 0), "folds": rows // 3 % 4}.get(case.get("given"))


def _on_folds(case, protocol):
    """The problem, the protocol's folds, and the rival's predictions."""
    X, nominal, y, rival = table(**case)
    problem = Problem(X, nominal, y, case["classes"], _groups(case))
    options = {"repeats": case.get("repeats", 1), "seed": case.get("seed", 0), "given": _given(case)}
    folds, _ = protocol.make_folds(problem, folds=3, **options)
    return problem, folds, Predictions(np.where(folds.tested, rival, np.nan))


def baseline_through_python(case, number):
    protocol, metric = PROTOCOLS[number], case["metric"]
    problem, folds, method = _on_folds(case, protocol)
    result = run_here(protocol.baseline(problem, folds, metric=metric, seed=case.get("seed", 0)), 1)
    comparison = dataclasses.asdict(compare(problem, folds, method, result.predictions, metric, test=protocol.test))
    return {
        "folds": folds.fold_of,
        "predictions": vars(result.predictions),
        "comparison": {field: comparison[field] for field in VERDICT_FIELDS},
    }


def grid_through_python(case):
    """Protocol 1's default grid, with the ensemble and the reductions."""
    protocol, metric, seed = PROTOCOLS[1], case["metric"], case.get("seed", 0)
    problem, folds, method = _on_folds(case, protocol)
    result = run_here(protocol.tune_grid(problem, folds, metric=metric, grid=None, seed=seed), 1)
    comparison = dataclasses.asdict(compare(problem, folds, method, result.predictions, metric, test=protocol.test))
    reduce = ["enn", "cnn", "drop3"] if case["classes"] else []
    reductions = SpeedTradeOff(problem, folds, result.fold_settings, result.settings, reduce=reduce, seed=seed)
    return {
        "folds": folds.fold_of,
        "settings": [setting.as_dict() for setting in (result.settings, *result.fold_settings)],
        "settings_in_words": result.settings.describe(),
        "predictions": vars(result.predictions),
        "ensemble": vars(result.ensemble),
        "ensemble_members": [setting.as_dict() for setting in result.ensemble_members],
        "ensemble_weights": result.ensemble_weights,
        "grid_scores": result.grid_scores[::97],
        "best_of_grid": result.best_of_grid,
        "comparison": {field: comparison[field] for field in VERDICT_FIELDS},
        "fitted": protocol.fit(problem, result.settings, seed=seed).predict(problem.X[:5])._asdict(),
        "reductions": {v.name: [v.kept_share, v.kept_rows, v.predictions.values] for v in run_here(reductions, 1)},
    }


def through_api(site, case, **options):
    X, nominal, y, rival = table(**case)
    spell = (lambda value: f"class {value:.0f}") if case["classes"] else float
    columns = {
        f"x{at}": [f"v{value:.0f}" if nominal[at] else "" if np.isnan(value) else value for value in column.tolist()]
        for at, column in enumerate(X.T)
    }
    options |= {"metric": case["metric"], "seed": case.get("seed", 0), "target": "target"}
    if (groups := _groups(case)) is not None:
        columns["patient"], options["group_column"] = [f"p{group}" for group in groups], "patient"
    if (given := _given(case)) is None:
        options |= {"folds": 3, "repeats": case.get("repeats", 1)}
    else:
        columns["part"] = np.where(given, "train", "test") if given.min() < 0 else given
        options["fold_column"] = "part"
    columns["target"] = [spell(value) for value in y]
    dataset = site.api.upload(to_csv([list(columns), *zip(*columns.values(), strict=True)]), **options)
    site.work()
    folds = ok(site.api.get(f"datasets/{dataset['id']}/folds.csv"))
    rows = [(row["row_id"], row["repeat"], spell(rival[int(row["row_id"])])) for row in folds]
    sent = ok(site.api.send_predictions(dataset["id"], "rival", to_csv([("row_id", "repeat", "prediction"), *rows])))
    submission = ok(site.api.get(f"submissions/{sent['id']}"))
    run = f"runs/{submission['baseline_run_id']}"
    result, predictions = ok(site.api.get(run))["result"], ok(site.api.get(f"{run}/predictions.csv"))
    return {
        "folds": {name: [int(row[name]) for row in folds] for name in ("row_id", "repeat", "fold")},
        "result": {field: result[field] for field in RESULT_FIELDS},
        "predictions": {name: [_number_or_text(row[name]) for row in predictions] for name in predictions[0]},
        "submission": {field: submission[field] for field in VERDICT_FIELDS},
    }


def _number_or_text(cell):
    return cell if cell.startswith("class") else float(cell)


def sample_sizes():
    """The baseline's sample for tables of many shapes. Only the plan is made: nothing is tuned."""
    sizes = {}
    for rows, features in [(8000, 1500), (20_000, 20), (25_000, 150), (300_000, 12), (300_000, 30), (900_000, 20)]:
        for classes, metric in [(2, "accuracy"), (26, "balanced_accuracy"), (0, "rmse")]:
            for nominal in (0, features // 4):
                X, index = np.broadcast_to(0.0, (rows, features)), np.arange(rows)
                problem = Problem(X, np.arange(features) < nominal, index % (classes or 9.0), classes)
                tuning = PROTOCOLS[1].tune_grid(problem, Folds(index[None] % 2), metric=metric, grid=None)
                sizes[f"{rows} x {features}, {nominal} nominal, {metric}"] = [tuning.sample, tuning.grid_size]
    return sizes


def estimator_data(classes, frame):
    X, _, y, _ = table(50, "nmic" if frame else "nmi", classes)
    if frame:
        X = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "d": [f"v{value:.0f}" for value in X[:, 3]]})
    return X[:40], y[:40], X[40:]


def estimator_answers(estimator, X):
    shares = estimator.predict_proba(X) if hasattr(estimator, "predict_proba") else None
    return [estimator.predict(X), shares, *estimator.kneighbors(X), estimator.settings_, estimator.nested_score_]


def learned_answers(estimator, X):
    shares = estimator.predict_proba(X) if hasattr(estimator, "predict_proba") else None
    terms = estimator.explain(X[:2])["contribution"].to_numpy()
    scores = [estimator.settings_, estimator.nested_score_, estimator.description_]
    return [estimator.predict(X), shares, terms, estimator.feature_importances_, *scores]


def plain(value):
    """As JSON holds it, with None for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value != value else value
