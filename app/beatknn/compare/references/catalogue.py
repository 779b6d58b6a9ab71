"""The reference methods: their names, what is tuned, and what they cost.

scikit-learn is imported on use, since the web process needs only the catalogue.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import log2
from typing import Any

import numpy as np
from scipy.special import softmax

from beatknn.metrics import Metric
from beatknn.problem import Floats, Ints, Problem, Task

# Silence warnings on one thread. `warnings.catch_warnings` would swap every thread's filters.

FILTERS_IN_USE = threading.RLock()
"""Held around code that clears and rebuilds the process's filters, as scikit-learn's ensembles do."""

_thread = threading.local()


class _MatchesOnQuietThreads(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return bool(getattr(_thread, "quiet", False))


class _AnyWarningHere(Warning, metaclass=_MatchesOnQuietThreads):
    """As a filter's category: every warning of a thread within `quiet`, and no other."""


@contextmanager
def quiet() -> Iterator[None]:
    if not any(entry[2] is _AnyWarningHere for entry in warnings.filters):
        warnings.simplefilter("ignore", _AnyWarningHere)
    _thread.quiet = True
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _thread.quiet = False


# The matrix that reference methods see: imputed, standardised and one-hot, fitted on training rows.

MAX_LEVELS = 32
"""A nominal feature's most frequent values get a column each; the others share one."""

_FARTHEST = 1e6
"""In standard deviations. Trees work in float32, which a wild test value would overflow."""


@dataclass(frozen=True, eq=False)
class Design:
    numeric: Floats
    codes: Ints
    """(rows, nominal features), each below its `levels`."""
    levels: Ints

    def __len__(self) -> int:
        return len(self.numeric)

    @property
    def width(self) -> int:
        return int(self.numeric.shape[1] + self.levels.sum())

    def matrix(self) -> Floats:
        one_hot = np.zeros((len(self), self.levels.sum()))
        np.put_along_axis(one_hot, self.codes + np.cumsum(self.levels) - self.levels, 1.0, axis=1)
        return np.hstack([self.numeric, one_hot])


def design_width(problem: Problem) -> int:
    """An upper bound on `Design.width`."""
    levels = np.minimum(problem.X[:, problem.nominal].max(axis=0) + 1, MAX_LEVELS) + 1
    return int(np.count_nonzero(~problem.nominal) + levels.sum())


def designs(train: Problem, test_X: Floats) -> tuple[Design, Design]:
    """The training and the test rows. Features that are constant in training are left out."""
    X, n = np.vstack([train.X, test_X]), train.n_rows
    varies = np.fmax.reduce(train.X, axis=0) > np.fmin.reduce(train.X, axis=0)
    numeric = X[:, varies & ~train.nominal]
    if np.isnan(numeric).any():
        numeric = np.where(np.isnan(numeric), np.nanmedian(numeric[:n], axis=0), numeric)
    centre, spread = centre_and_spread(numeric[:n])
    numeric = np.clip((numeric - centre) / spread, -_FARTHEST, _FARTHEST)
    codes = X[:, varies & train.nominal].astype(np.int64)
    levels = np.zeros(codes.shape[1], dtype=np.int64)
    for feature, column in enumerate(codes.T):
        codes[:, feature], levels[feature] = _by_frequency(column, n)
    return Design(numeric[:n], codes[:n], levels), Design(numeric[n:], codes[n:], levels)


def centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Means and standard deviations down the first axis, safe from overflow in the squares."""
    size = np.maximum(np.abs(values).max(axis=0), np.finfo(np.float64).tiny)
    return (values / size).mean(axis=0) * size, (values / size).std(axis=0) * size


def _by_frequency(column: Ints, n_train: int) -> tuple[Ints, int]:
    """Recode by frequency in training, then by first appearance, so that spelling has no effect."""
    seen, first, counts = np.unique(column[:n_train], return_index=True, return_counts=True)
    kept = seen[np.lexsort((first, -counts))[:MAX_LEVELS]]
    recoded = np.full(column.max() + 1, len(kept))
    recoded[kept] = np.arange(len(kept))
    return recoded[column], len(kept) + 1


# One function a reference method: fit on the training design, and answer for the test design.

CALIBRATION_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """What a method is given. It answers with class probabilities (rows, classes) or values (rows,)."""

    train: Design
    y: Floats
    """Class codes from 0 with none absent, or the standardised target."""
    test: Design
    metric: Metric
    seed: int

    @property
    def classifies(self) -> bool:
        return self.metric.task == "classification"


def _answer(fit: Fit, classifier: Any, regressor: Any, **options: Any) -> Floats:
    model = (classifier if fit.classifies else regressor)(**options).fit(fit.train.matrix(), fit.y)
    predict = getattr(model, "predict_proba", model.predict)
    return np.asarray(predict(fit.test.matrix()), dtype=np.float64)


def constant(fit: Fit) -> Floats:
    if fit.classifies:
        return np.tile(np.bincount(fit.y.astype(np.int64)) / len(fit.y), (len(fit.test), 1))
    return np.full(len(fit.test), np.median(fit.y) if fit.metric.loss == "absolute" else np.mean(fit.y))


def nearest_neighbour(fit: Fit) -> Floats:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(fit.train.matrix())
    return np.asarray(fit.y[search.kneighbors(fit.test.matrix(), return_distance=False)[:, 0]])


def naive_bayes(fit: Fit) -> Floats:
    from sklearn.naive_bayes import CategoricalNB, GaussianNB

    log_prior = np.log(constant(fit))
    joint = log_prior.copy()
    for model, train, test in (
        (GaussianNB(), fit.train.numeric, fit.test.numeric),
        (CategoricalNB(min_categories=fit.train.levels), fit.train.codes, fit.test.codes),
    ):
        if train.shape[1]:
            joint += model.fit(train, fit.y).predict_joint_log_proba(test) - log_prior
    return np.asarray(softmax(joint, axis=1))


def lda(fit: Fit) -> Floats:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    matrix, first_of_class = fit.train.matrix(), np.unique(fit.y, return_index=True)[1]
    if np.array_equal(matrix, matrix[first_of_class[fit.y.astype(np.int64)]]):
        # No spread within any class leaves no covariance: the nearest class mean is the limit.
        return np.eye(len(first_of_class))[nearest_neighbour(fit).astype(np.int64)]
    return _answer(fit, LinearDiscriminantAnalysis, None)


def decision_tree(fit: Fit, leaf: int) -> Floats:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    return _answer(fit, DecisionTreeClassifier, DecisionTreeRegressor, min_samples_leaf=leaf, random_state=fit.seed)


def svm(fit: Fit, C: float, gamma: float) -> Floats:
    """`gamma` multiplies scikit-learn's "scale" width."""
    from sklearn.svm import SVC, SVR

    options: dict[str, Any] = {"C": C, "gamma": gamma / (fit.train.width * fit.train.matrix().var())}
    if fit.metric.needs_confidences:
        return _answer(fit, _calibrated, None, estimator=SVC(**options), y=fit.y)
    if balance := fit.metric.class_balance:
        sizes = np.bincount(fit.y.astype(np.int64))
        options["class_weight"] = dict(enumerate((len(fit.y) / (len(sizes) * sizes)) ** balance))
    return _answer(fit, SVC, SVR, **options)


def _calibrated(estimator: Any, y: Floats) -> Any:
    """Platt's scaling, which gives an SVM probabilities. A class of one row cannot be held out for it."""
    from sklearn.calibration import CalibratedClassifierCV

    smallest, every_row = int(np.bincount(y.astype(np.int64)).min()), np.arange(len(y))
    if smallest < 2:
        return CalibratedClassifierCV(estimator, cv=[(every_row, every_row)], ensemble=True)
    return CalibratedClassifierCV(estimator, cv=min(smallest, CALIBRATION_FOLDS), ensemble=False)


def mlp(fit: Fit) -> Floats:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    return _answer(fit, MLPClassifier, MLPRegressor, random_state=fit.seed)


def random_forest(fit: Fit) -> Floats:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    with FILTERS_IN_USE:
        return _answer(fit, RandomForestClassifier, RandomForestRegressor, random_state=fit.seed)


def gradient_boosting(fit: Fit) -> Floats:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    # Early stopping would split groups, and fails on a class of one row.
    classes = HistGradientBoostingClassifier, HistGradientBoostingRegressor
    with FILTERS_IN_USE:
        return _answer(fit, *classes, early_stopping=False, random_state=fit.seed)


def linear_model(fit: Fit, penalty: float) -> Floats:
    from sklearn.linear_model import LogisticRegression, Ridge

    options = {"C": 1 / penalty, "max_iter": 300} if fit.classifies else {"alpha": penalty}
    return _answer(fit, LogisticRegression, Ridge, **options)


# The reference methods: their names, what is tuned, and what they cost.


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


@dataclass(frozen=True, eq=False)
class Reference:
    description: str
    model: Callable[..., Floats] = field(repr=False)
    seconds: Callable[[Size], float] = field(repr=False)
    """Core-seconds of one fit and its predictions, erring high."""
    candidates: tuple[dict[str, float], ...] = ({},)
    """Options of `model` to choose from within the training fold; a tie goes to the earlier."""

    @property
    def tuned(self) -> bool:
        return len(self.candidates) > 1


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


_DEFAULTS = "scikit-learn's defaults"
_TUNED = "tuned by 3-fold cross-validation within each training fold"

_BOTH_TASKS = {
    "1-NN": Reference(
        "The nearest row by Euclidean distance on standardised features; nothing is tuned.",
        nearest_neighbour,
        lambda s: 2e-3 + s.n * s.m * (5e-9 + 1.5e-10 * s.d),
    ),
    "Decision tree": Reference(
        f"CART, with the smallest leaf (1 to 30 rows) {_TUNED}.",
        decision_tree,
        _tree_seconds,
        tuple({"leaf": leaf} for leaf in (1, 3, 10, 30)),
    ),
    "Linear model": Reference(
        f"Logistic or ridge regression, with the L2 penalty (0.01 to 100) {_TUNED}.",
        linear_model,
        _linear_seconds,
        tuple({"penalty": penalty} for penalty in (1, 10, 0.1, 100, 0.01)),
    ),
    "SVM": Reference(
        f"A support vector machine with a Gaussian kernel, with C (1 to 100) and the width {_TUNED}.",
        svm,
        _svm_seconds,
        tuple({"C": C, "gamma": gamma} for C in (1, 10, 100) for gamma in (1, 0.2, 4)),
    ),
    "Random forest": Reference(f"100 trees, with {_DEFAULTS}.", random_forest, _forest_seconds),
    "Gradient boosting": Reference(
        f"100 rounds of histogram boosting, with {_DEFAULTS} and no early stopping.",
        gradient_boosting,
        _boosting_seconds,
    ),
    "MLP": Reference(f"One hidden layer of 100 units, with {_DEFAULTS}.", mlp, _mlp_seconds),
}

# The keys are the names on the leaderboard. A method has one name in both tasks.
REFERENCES: dict[Task, dict[str, Reference]] = {
    "classification": {
        "Majority class": Reference("Always the training fold's most frequent class.", constant, lambda s: 0.0),
        "Naive Bayes": Reference(
            f"Gaussian for numbers and categorical for nominal features, with {_DEFAULTS}.",
            naive_bayes,
            lambda s: 5e-3 + 2e-8 * (s.d + s.c) * s.n + 2e-8 * s.m * s.d * s.c,
        ),
        "LDA": Reference(
            f"Linear discriminant analysis, with {_DEFAULTS}.",
            lda,
            lambda s: 5e-3 + s.n * s.d * (6e-8 + 1e-9 * min(s.n, s.d)) + 5e-9 * s.n * s.c,
        ),
        **_BOTH_TASKS,
    },
    "regression": {
        "Average target": Reference(
            "Always the training fold's mean, or its median under MAE.", constant, lambda s: 0.0
        ),
        **_BOTH_TASKS,
    },
}
