"""Recomputes a beatknn report from its archive, offline. It needs only numpy and scipy.

Unzip the archive and run `python recompute.py`. It prints the table and the tests, and exits with 1 if a figure
differs from report.json's.

The scores, the mean ranks and Wilcoxon's tests are computed from the predictions. The p-values on each
dataset, and of the mean gains, are computed from those scores and the standard errors in report.json.

datasets/N.npz belongs to row N of the table, from 0. A dataset that is sealed, or that you may no longer read, has no
file, and keeps its reported scores.

    row_id, target   (rows,) A class is a position in `classes`.
    fold             (repeats, rows) The fold in which a row is tested, or -1 if it never is.
    group            (rows,) If rows are kept together.
    positive         The class that average precision is about, if it is about one.
    prediction_M     (repeats, rows) Of the method in column M of the table, from 0.
    confidence_M     (repeats, rows, classes) If a score needs them.
    prediction_M_S   The same of its further seeds, from S = 1, and likewise confidence_M_S.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

Array = Any
Json = dict[str, Any]


def auc_of_class(confidence: Array, member: Array) -> float:
    inside, outside = member.sum(), (~member).sum()
    return float((stats.rankdata(confidence)[member].sum() - inside * (inside + 1) / 2) / (inside * outside))


def average_precision_of_class(confidence: Array, member: Array) -> float:
    called = stats.rankdata(-confidence, "max")[member]
    return float(np.mean(stats.rankdata(-confidence[member], "max") / called))


def over_classes(of_class: Callable[[Array, Array], float], y: Array, confidence: Array, only: int | None) -> float:
    classes = np.unique(y).astype(int) if only is None else [only]
    return float(np.mean([of_class(confidence[:, code], y == code) for code in classes]))


def weighted_auc(y: Array, confidence: Array) -> float:
    if confidence.shape[1] == 2:
        return auc_of_class(confidence[:, 1], y == 1)
    return float(sum(np.mean(y == code) * auc_of_class(confidence[:, int(code)], y == code) for code in np.unique(y)))


def macro_f1(y: Array, predicted: Array) -> float:
    counts = [(((y == c) & (predicted == c)).sum(), (y == c).sum() + (predicted == c).sum()) for c in {*y, *predicted}]
    return float(np.mean([2 * right / mentions for right, mentions in counts]))


def brier(y: Array, confidence: Array) -> float:
    errors = confidence - (y[:, None] == np.arange(confidence.shape[1]))
    return float((errors**2).sum(axis=1).mean() / (2 if confidence.shape[1] == 2 else 1))


def log_loss(y: Array, confidence: Array) -> float:
    tiny = np.finfo(float).eps
    return float(-np.log(np.clip(confidence[np.arange(len(y)), y.astype(int)], tiny, 1 - tiny)).mean())


# Each takes the targets, the predictions, the confidences and the positive class.
SCORES: dict[str, Callable[[Array, Array, Array, int | None], float]] = {
    "accuracy": lambda y, p, c, k: np.mean(y == p),
    "balanced_accuracy": lambda y, p, c, k: float(np.mean([np.mean(p[y == code] == code) for code in np.unique(y)])),
    "macro_f1": lambda y, p, c, k: macro_f1(y, p),
    "auc": lambda y, p, c, k: over_classes(auc_of_class, y, c, 1 if c.shape[1] == 2 else None),
    "weighted_auc": lambda y, p, c, k: weighted_auc(y, c),
    "average_precision": lambda y, p, c, k: over_classes(average_precision_of_class, y, c, k),
}
ERRORS: dict[str, Callable[[Array, Array, Array, int | None], float]] = {
    "log_loss": lambda y, p, c, k: log_loss(y, c),
    "brier": lambda y, p, c, k: brier(y, c),
    "rmse": lambda y, p, c, k: np.hypot.reduce(np.abs(y - p)) / np.sqrt(len(y)),
    "mae": lambda y, p, c, k: np.abs(y - p).mean(),
}


def formula_of(metric: str) -> tuple[Callable[[Array, Array, Array, int | None], float], bool]:
    """A metric's formula, and whether it is an error. One that is not written out above is taken from beatknn."""
    if formula := (SCORES | ERRORS).get(metric):
        return formula, metric in ERRORS
    from beatknn.metrics import METRICS, TestRows

    return lambda *columns: METRICS[metric].score(TestRows(*columns)), METRICS[metric].relative


def score(arrays: Json, column: str, metric: str) -> float:
    """The metric over each repeat's pooled test rows, averaged over the repeats."""
    positive = int(arrays["positive"]) if "positive" in arrays else None
    confidences, by_repeat = arrays.get(f"confidence_{column}"), []
    for repeat, tested in enumerate(arrays["fold"] >= 0):
        confidence = None if confidences is None else confidences[repeat, tested].astype(float)
        predicted = arrays[f"prediction_{column}"][repeat, tested]
        by_repeat.append(formula_of(metric)[0](arrays["target"][tested], predicted, confidence, positive))
    return float(np.mean(by_repeat))


def table_of(folder: Path, report: Json, reported: Array, metrics: list[str]) -> Array:
    """Each score is the mean over its seeds. One that the report lacks is NaN."""
    scores = reported.copy()
    for row, metric in enumerate(metrics):
        if (path := folder / "datasets" / f"{row}.npz").exists():
            with np.load(path) as file:
                arrays = dict(file)
            for column in np.flatnonzero(~np.isnan(reported[row])):
                seeds = [f"{column}", *(f"{column}_{seed}" for seed in range(1, report["seeds"][row][column]))]
                scores[row, column] = np.mean([score(arrays, seed, metric) for seed in seeds])
    return scores


def by_table(values: Array, tables: list[int]) -> Array:
    """A row a table: the mean over its copies, NaN left out."""
    copies = [np.ma.masked_invalid(values[np.array(tables) == table]) for table in sorted(set(tables))]
    return np.array([np.ma.filled(rows.mean(axis=0), np.nan) for rows in copies])


def gains_of(scores: Array, metric: str) -> Array:
    """Over k-NN, which is last: the difference, or the share of its error that is removed."""
    if not formula_of(metric)[1]:
        return scores - scores[-1]
    return np.maximum(1 - scores / scores[-1], -1e6) if scores[-1] else -1e6 * np.sign(scores)


def wilcoxon(leads: Array) -> float:
    """Zeros are left out. Exact up to 50 other values, with ties too, which scipy's own test is not."""
    leads = leads[np.abs(leads) > 0]
    if len(leads) > 50:
        return float(stats.wilcoxon(leads, correction=False).pvalue)
    ranks, ways = stats.rankdata(np.abs(leads)), Counter({0.0: 1})
    for rank in ranks:
        ways = Counter({s + rank: n for s, n in ways.items()}) + Counter({s - rank: n for s, n in ways.items()})
    return float(sum(n for s, n in ways.items() if abs(s) >= abs(np.sign(leads) @ ranks)) / 2 ** len(leads))


def holm(p_values: list[float]) -> list[float]:
    ascending = sorted(p_values)
    return [min(1, max(q * (len(ascending) - i) for i, q in enumerate(ascending) if q <= p)) for p in p_values]


def t_test(value: float, error: float, degrees: float) -> float:
    return float(2 * stats.t.sf(abs(value) / error, degrees)) if error else float(value == 0)


def mean_gain_and_p(pair: Json, leads: Array, units: Array, tables: list[int]) -> tuple[float, float]:
    """The mean gain and its p-value, by Welch and Satterthwaite. `leads` has a value a table."""
    tests = [test or {"standard_error": np.nan, "degrees_of_freedom": np.nan} for test in pair["by_dataset"]]
    errors, degrees = np.array([(test["standard_error"], test["degrees_of_freedom"] or 1e9) for test in tests]).T
    figures = by_table(np.column_stack([errors / units, degrees]), tables)
    leads, (errors, degrees) = leads[~np.isnan(figures[:, 0])], figures[~np.isnan(figures[:, 0])].T
    pooled_degrees = (errors**2).sum() ** 2 / (errors**4 / degrees).sum() if errors.any() else 1
    return leads.mean(), t_test(leads.mean(), np.sqrt((errors**2).sum()) / len(leads), pooled_degrees)


def check_table(folder: Path, report: Json, part: Json, metrics: list[str]) -> list[str]:
    """Prints the scores and tests of `part`, the report or its proper scores. Returns what differs."""
    methods, datasets, pairs = report["methods"], report["datasets"], part["pairs"]
    wrong = []

    def check(what: str, computed: Any, reported: Any) -> None:
        if not np.allclose(computed, np.array(reported, float), rtol=1e-6, atol=1e-9, equal_nan=True):
            wrong.append(f"{what}: {computed}, where the report has {reported}")

    scores = table_of(folder, report, np.array(part["scores"], float), metrics)
    print("dataset", "metric", *methods, sep="\t")
    for row, dataset in enumerate(datasets):
        unchecked = " (as reported: its rows are not here)" if not (folder / "datasets" / f"{row}.npz").exists() else ""
        print(dataset["name"], metrics[row] + unchecked, *scores[row], sep="\t")
        check(f"Scores on {dataset['name']}", scores[row], part["scores"][row])
    gains = np.array([gains_of(row, metric) for metric, row in zip(metrics, scores, strict=True)])
    tables = [dataset["table"] for dataset in datasets]
    table_gains = by_table(gains, tables)
    ranked = table_gains if report["copies_count_once"] else gains
    if "mean_ranks" in part:
        mean_ranks, complete = np.full(len(methods), np.nan), ~np.isnan(ranked).any(axis=0)
        mean_ranks[complete] = stats.rankdata(-ranked[:, complete].round(10), axis=1).mean(axis=0)
        print("mean rank", "", *mean_ranks, sep="\t")
        check("Mean ranks", mean_ranks, part["mean_ranks"])

    print("\na", "b", "mean gain", "its p", "Wilcoxon's p", sep="\t")
    units = np.array([row[-1] if formula_of(metric)[1] else 1 for metric, row in zip(metrics, scores, strict=True)])
    of_means, of_ranks = [], []
    for pair in pairs:
        a, b = methods.index(pair["a"]), methods.index(pair["b"])
        for dataset, metric, row, test in zip(datasets, metrics, scores, pair["by_dataset"], strict=True):
            if test and test["standard_error"] and not dataset["sealed"]:
                p_value = t_test(row[a] - row[b], test["standard_error"], test["degrees_of_freedom"])
                check(f"{pair['a']} against {pair['b']} by {metric} on {dataset['name']}", p_value, test["p_value"])
        leads = (table_gains[:, a] - table_gains[:, b]).round(10)
        mean, p_value = mean_gain_and_p(pair, leads, units, tables) if pair["on_these_datasets"] else (np.nan, 1.0)
        of_means.append(p_value)
        of_ranks.append(wilcoxon((ranked[:, a] - ranked[:, b]).round(10)))
        print(pair["a"], pair["b"], mean, p_value, of_ranks[-1], sep="\t")
    print()
    check("Wilcoxon's tests after Holm", holm(of_ranks), [pair["p_holm"] for pair in pairs])
    reported_means = [(pair["on_these_datasets"] or {"p_holm": 1})["p_holm"] for pair in pairs]
    check("The mean gains' tests after Holm", holm(of_means), reported_means)
    return wrong


def main(folder: Path) -> int:
    report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    wrong = check_table(folder, report, report, [dataset["metric"] for dataset in report["datasets"]])
    if proper := report["proper"]:
        wrong += check_table(folder, report, proper, [proper["metric"]] * len(report["datasets"]))
    print(*(wrong or ["Every figure agrees with the report."]), sep="\n")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent))
