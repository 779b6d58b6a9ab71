"""The reference methods: their names, what is tuned, and what they cost."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from math import log2, prod
from typing import Any

import numpy as np

from beatknn.compare.references import models
from beatknn.compare.references.models import CALIBRATION_FOLDS, TREES, TREES_IN_A_TRIAL
from beatknn.problem import Task

INNER_FOLDS = 3
HOLD_OUT_FROM = 1000
"""From this many training rows, a random search validates on one of the inner folds alone."""
MOST_ROUNDS = 1000


@dataclass(frozen=True)
class Size:
    n: int
    """Training rows."""
    m: int
    """Test rows."""
    d: int
    """Columns of the design."""
    c: int
    """Classes; 0 for regression."""
    confidences: bool = False
    """Whether the metric needs them, which costs an SVM more fits."""
    trial: bool = False
    """Whether the fit is a trial of the tuning."""


@dataclass(frozen=True, eq=False)
class Reference:
    what: str
    fit: Callable[..., models.Model] = field(repr=False)
    seconds: Callable[[Size], float] = field(repr=False)
    """Core-seconds of one fit and its predictions, erring high."""
    space: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values to try for each of `fit`'s options. The first ones are always tried, and win a tie."""
    random_trials: int | None = None
    """So many combinations are drawn at random. None tries them all."""
    boosts: bool = False
    """Whether `fit` takes `rounds`, stops early, and handles nominal features and missing numbers in its own way."""
    most_levels: int = 32
    package: str = "sklearn"

    @property
    def trials(self) -> int:
        return self.random_trials or prod(map(len, self.space.values()))

    @property
    def tuning_rows(self) -> int:
        """Trials see at most this many of the training rows."""
        return 10_000 if self.boosts else 2000

    def library(self) -> str:
        """Its name and version. This imports it."""
        name = "scikit-learn" if self.package == "sklearn" else self.package
        return f"{name} {import_module(self.package).__version__}"

    def holds_out(self, n_rows: int) -> bool:
        return self.random_trials is not None and n_rows >= HOLD_OUT_FROM

    def candidates(self, seed: int) -> list[dict[str, Any]]:
        every = [dict(zip(self.space, values, strict=True)) for values in product(*self.space.values())]
        if self.random_trials is None:
            return every
        drawn = np.random.RandomState(seed).permutation(len(every) - 1)[: self.random_trials - 1]
        return [every[0], *(every[1 + place] for place in drawn)]

    def describe(self) -> str:
        """What ran, and what was tuned, over what and with how many trials. Boards and reports quote it."""
        if not self.space:
            return f"Defaults. Not tuned. {self.what}."
        values = "; ".join(f"{name} {', '.join(f'{one:g}' for one in sorted(of))}" for name, of in self.space.items())
        how = f"{INNER_FOLDS}-fold cross-validation on at most {self.tuning_rows:,} of its rows"
        if self.random_trials:
            how += f", or from {HOLD_OUT_FROM:,} rows by one of those folds"
        trials = f"{self.trials} trials{' drawn at random' if self.random_trials else ''}"
        stopping = f" Early stopping chose up to {MOST_ROUNDS:,} rounds." if self.boosts else ""
        return f"Tuned. {self.what}. In each training fold, {trials} were compared by {how}, over: {values}.{stopping}"

    def describe_briefly(self) -> str:
        """The same without the values, for the notes below a table."""
        if not self.space:
            return "Not tuned."
        return f"Tuned in {self.trials} trials over {', '.join(self.space)}{', with early stopping' * self.boosts}."


def _tree_seconds(s: Size) -> float:
    return 2e-3 + s.n * log2(s.n + 1) * (2e-7 + 4e-8 * s.d) * (1 + s.c / 100)


def _forest_seconds(s: Size) -> float:
    features_tried = s.d**0.5 / s.d if s.c else 1.0
    return 0.2 + 100 * s.n * (log2(s.n + 1) * (2e-7 + 2.5e-8 * s.d * features_tried)) * (1 + s.c / 100)


def _boosting_seconds(s: Size) -> float:
    leaves = min(31, s.n / 20 + 1)
    return 0.05 + 100 * (s.c if s.c > 2 else 1) * (leaves * (5e-5 + 4e-6 * s.d) + s.n * (1e-7 + 6e-9 * s.d))


def _svm_seconds(s: Size) -> float:
    once = 2e-3 + s.n * (s.n + s.m) * (3.5e-8 + 8e-10 * s.d) * (1 if s.c else 3) + 1e-5 * s.c**2
    return CALIBRATION_FOLDS * (once + 2e-3 * s.c) if s.confidences else once


def _mlp_seconds(s: Size) -> float:
    return 200 * (5e-4 + s.n * (3e-6 + 4e-8 * (s.d + s.c)))


def _linear_seconds(s: Size) -> float:
    if not s.c:
        return 2e-3 + 1e-9 * s.n * s.d * (20 + min(s.n, s.d) / 5)
    outputs = s.c if s.c > 2 else 1
    return 0.01 + 150 * s.n * (1e-9 * s.d + outputs * (3e-8 + 2e-10 * s.d))


def _tuned_forest_seconds(s: Size) -> float:
    per_tree = 2e-3 + s.n * log2(s.n + 1) * (1.5e-7 + 8e-9 * s.d) * (1 + s.c / 100)
    return (TREES_IN_A_TRIAL if s.trial else TREES) * per_tree


def _booster(name: str, package: str, fit: Callable[..., models.Model], slowness: float, **space: Any) -> Reference:
    """`slowness` is its time as a multiple of scikit-learn's."""

    def seconds(s: Size) -> float:
        return slowness * _boosting_seconds(s) * (0.7 if s.trial else 1.5)

    levels = 254 if package == "sklearn" else 100_000
    return Reference(name, fit, seconds, space, random_trials=8, boosts=True, most_levels=levels, package=package)


_RATES, _SHARES = (0.1, 0.05), (1.0, 0.6, 0.3)

_BOTH_TASKS = {
    "1-NN": Reference(
        "The nearest row by Euclidean distance on standardised features",
        models.nearest_neighbour,
        lambda s: 2e-3 + s.n * s.m * (5e-9 + 1.5e-10 * s.d),
    ),
    "Decision tree": Reference("CART", models.decision_tree, _tree_seconds, {"min_samples_leaf": (1, 3, 10, 30)}),
    "Linear model": Reference(
        "Logistic or ridge regression with an L2 penalty",
        models.linear_model,
        _linear_seconds,
        {"penalty": (1, 10, 0.1, 100, 0.01)},
    ),
    "SVM": Reference(
        "A support vector machine with a Gaussian kernel",
        models.svm,
        _svm_seconds,
        {"C": (1, 10, 100), "gamma_factor": (1, 0.2, 4)},
    ),
    "Random forest": Reference("100 trees, with the library's defaults", models.random_forest, _forest_seconds),
    "Gradient boosting": Reference(
        "100 rounds of histogram boosting, with the library's defaults and no early stopping",
        models.default_boosting,
        _boosting_seconds,
    ),
    "MLP": Reference("One hidden layer of 100 units, with the library's defaults", models.mlp, _mlp_seconds),
    "Tuned random forest": Reference(
        f"A random forest of {TREES} trees",
        models.tuned_forest,
        _tuned_forest_seconds,
        {"max_features": (0.33, 0.15, 0.6), "min_samples_leaf": (1, 2, 5)},
        random_trials=6,
    ),
    "Tuned gradient boosting": _booster(
        "Histogram gradient boosting",
        "sklearn",
        models.histogram_boosting,
        1.0,
        learning_rate=_RATES,
        max_leaf_nodes=(31, 3, 7, 15, 63),
        min_samples_leaf=(20, 5),
        max_features=_SHARES,
        l2_regularization=(0.0, 3.0),
    ),
    "Tuned LightGBM": _booster(
        "LightGBM",
        "lightgbm",
        models.lightgbm,
        0.4,
        learning_rate=_RATES,
        num_leaves=(31, 3, 7, 15, 63),
        min_data_in_leaf=(20, 5),
        feature_fraction=_SHARES,
        lambda_l2=(0, 3),
    ),
    "Tuned XGBoost": _booster(
        "XGBoost",
        "xgboost",
        models.xgboost,
        0.7,
        learning_rate=_RATES,
        max_depth=(6, 2, 3, 4, 8),
        subsample=(1.0, 0.7),
        colsample_bynode=_SHARES,
        reg_lambda=(1, 5),
    ),
    "Tuned CatBoost": _booster(
        "CatBoost",
        "catboost",
        models.catboost,
        2.0,
        learning_rate=(0.1, 0.2),
        depth=(6, 3, 4, 5),
        l2_leaf_reg=(3, 1, 10),
    ),
}

REFERENCES: dict[Task, dict[str, Reference]] = {
    "classification": {
        "Majority class": Reference("Always the training fold's most frequent class", models.constant, lambda s: 0.0),
        "Naive Bayes": Reference(
            "Gaussian for numbers and categorical for nominal features, with the library's defaults",
            models.naive_bayes,
            lambda s: 5e-3 + 2e-8 * (s.d + s.c) * s.n + 2e-8 * s.m * s.d * s.c,
        ),
        "LDA": Reference(
            "Linear discriminant analysis, with the library's defaults",
            models.lda,
            lambda s: 5e-3 + s.n * s.d * (6e-8 + 1e-9 * min(s.n, s.d)) + 5e-9 * s.n * s.c,
        ),
        **_BOTH_TASKS,
    },
    "regression": {
        "Average target": Reference(
            "Always the training fold's mean, or its median under MAE", models.constant, lambda s: 0.0
        ),
        **_BOTH_TASKS,
    },
}
"""By their names on the boards. A method has one name in both tasks, and a name never comes to mean another method."""


def installed_references(task: Task) -> list[str]:
    return [name for name, reference in REFERENCES[task].items() if find_spec(reference.package)]
