"""The datasets of the strength benchmarks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets

from beatknn.ingest import ReadOptions, read_dataset
from beatknn.metrics import METRICS, Metric
from beatknn.problem import Folds, Problem

# Second versions of sources that are already there.
REPEATED_SOURCES = {"wbc_699", "credit_g"}


def real_sets(folder: Path) -> Iterator[tuple[str, Problem]]:
    for sources in sorted(folder.glob("*/SOURCES.tsv")):
        for source in pd.read_csv(sources, sep="\t", quoting=3).to_dict("records"):
            path = sources.parent / source["file"]
            if path.suffix == ".csv" and path.stem not in REPEATED_SOURCES:
                frame = pd.read_csv(path, na_values="?", keep_default_na=False)
                yield path.stem, _problem(frame, regression=source["classes"] == "regression")


def modern_sets(folder: Path, protocol: int | None = None) -> Iterator[tuple[str, Problem, Folds]]:
    """Files with the columns `fold` and `target`, read as the service reads them."""
    for name, kind in pd.read_csv(folder / "SOURCES.tsv", sep="\t", quoting=3)[["name", "kind"]].to_numpy():
        task = "regression" if kind == "regression" else "classification"
        options = ReadOptions(target="target", fold_column="fold", task=task, protocol=protocol)
        table = read_dataset((folder / f"{name}.csv.gz").read_bytes(), options)
        yield name, table.problem, Folds(np.atleast_2d(table.given_folds))


def modern_metric(problem: Problem) -> Metric:
    """As in TabArena."""
    return METRICS["auc" if problem.n_classes == 2 else "log_loss" if problem.n_classes else "rmse"]


def vectors(rows: int, width: int, classes: int = 10, seed: int = 0) -> Problem:
    """Like a sentence encoder's: a shared offset, three topics a class, a falling spectrum, and uneven lengths."""
    random = np.random.default_rng(seed)
    topics = random.integers(0, 3 * classes, rows)
    X = random.normal(size=(3 * classes, width))[topics] * 6 / np.sqrt(width) + random.normal(size=(rows, width))
    X = (X + random.normal(size=width) / 2) * np.arange(5, width + 5) ** -0.2
    X = X @ np.linalg.qr(random.normal(size=(width, width)))[0]
    return numeric_problem(X * random.lognormal(0, 0.7, (rows, 1)), topics % classes)


def other_sets() -> Iterator[tuple[str, Problem]]:
    """scikit-learn's bundled sets and seeded synthetic ones."""
    random = np.random.RandomState(0)
    yield "breast_cancer", numeric_problem(*datasets.load_breast_cancer(return_X_y=True))
    yield "digits", numeric_problem(*datasets.load_digits(return_X_y=True))
    yield "hastie", numeric_problem(*datasets.make_hastie_10_2(1000, random_state=0))
    X, y = datasets.make_classification(1500, 30, n_informative=6, n_classes=3, random_state=0)
    yield "clusters_in_noise", numeric_problem(X, y)
    X, y = datasets.make_classification(150, 300, n_informative=8, class_sep=1.5, random_state=0)
    yield "wide", numeric_problem(X, y)
    X, y = datasets.make_moons(600, noise=0.25, random_state=0)
    yield "moons_in_noise", numeric_problem(np.c_[X, random.lognormal(size=(600, 6))], y)
    X = random.randint(0, 4, (800, 12)).astype(float)
    y = ((X[:, 0] == X[:, 1]) | (X[:, 2] == 0)) ^ (random.rand(800) < 0.05)
    yield "nominal_rule", Problem(X, np.ones(12, bool), y.astype(float), 2)
    yield "diabetes", numeric_problem(*datasets.load_diabetes(return_X_y=True), regression=True)
    yield "friedman1", numeric_problem(*datasets.make_friedman1(1000, noise=1, random_state=0), True)
    yield "friedman3", numeric_problem(*datasets.make_friedman3(1000, noise=0.1, random_state=0), True)


def numeric_problem(X: Any, y: Any, regression: bool = False) -> Problem:
    classes, codes = np.unique(y, return_inverse=True)
    target = np.asarray(y if regression else codes, float)
    return Problem(np.asarray(X, float), np.zeros(X.shape[1], bool), target, 0 if regression else len(classes))


def _problem(frame: pd.DataFrame, regression: bool) -> Problem:
    *features, target = (frame[name] for name in frame)
    nominal = np.array([not pd.api.types.is_numeric_dtype(column) for column in features])
    columns = [
        pd.factorize(column, sort=True, use_na_sentinel=False)[0] if is_nominal else column
        for column, is_nominal in zip(features, nominal, strict=True)
    ]
    problem = numeric_problem(np.column_stack(columns), target.to_numpy(), regression)
    return Problem(problem.X, nominal, problem.y, problem.n_classes)
