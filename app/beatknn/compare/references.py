"""Well-known methods that the service runs on every dataset's folds, as rivals for k-NN and for users' methods.

To add one, write a function that fits it, and give it a line in the catalogue below. The libraries are imported on
use, since the web process needs only the methods' names.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from math import log2, prod
from typing import Any

import numpy as np
from scipy.special import softmax

from beatknn.knn.order import by_frequency
from beatknn.metrics import Metric
from beatknn.problem import Floats, Ints, Problem, Task

CALIBRATION_FOLDS = 3
PATIENCE = 20
"""Boosting stops after this many rounds that did not lower the validation loss."""
TREES, TREES_IN_A_TRIAL = 200, 40
_FARTHEST = 1e6
"""In standard deviations. Trees work in float32, which a wild test value would overflow."""


@dataclass(frozen=True, eq=False)
class Design:
    """Rows as a method sees them: standardised numbers, and nominal features as codes."""

    numeric: Floats
    codes: Ints
    """(rows, nominal features), each below its `levels`."""
    levels: Ints

    def __len__(self) -> int:
        return len(self.numeric)

    @property
    def width(self) -> int:
        return int(self.numeric.shape[1] + self.levels.sum())

    @property
    def nominal_columns(self) -> list[int]:
        """Their positions in `with_codes()`."""
        return [self.numeric.shape[1] + place for place in range(len(self.levels))]

    def one_hot(self) -> Floats:
        one_hot = np.zeros((len(self), self.levels.sum()))
        np.put_along_axis(one_hot, self.codes + np.cumsum(self.levels) - self.levels, 1.0, axis=1)
        return np.hstack([self.numeric, one_hot])

    def with_codes(self) -> Floats:
        return np.hstack([self.numeric, self.codes])


class Encoder:
    """Makes designs from what it learned of the training rows. Features that are constant there are left out.

    A nominal feature's `most_levels` most frequent values get a code each, and the others share one. A missing number
    becomes the median, unless `keeps_gaps`.
    """

    def __init__(self, train: Problem, most_levels: int, keeps_gaps: bool) -> None:
        lowest, highest = np.fmin.reduce(train.X, axis=0), np.fmax.reduce(train.X, axis=0)
        varies = (highest > lowest) | (keeps_gaps & (highest == lowest) & np.isnan(train.X).any(axis=0))
        self._numeric, self._nominal, self._keeps_gaps = varies & ~train.nominal, varies & train.nominal, keeps_gaps
        numbers = train.X[:, self._numeric]
        self._medians = np.nanmedian(numbers, axis=0) if np.isnan(numbers).any() else np.median(numbers, axis=0)
        self._centre, spread = centre_and_spread(np.where(np.isnan(numbers), self._medians, numbers))
        self._spread = np.where(spread > 0, spread, 1.0)
        self._kept = [by_frequency(column)[:most_levels] for column in train.X[:, self._nominal].T.astype(np.int64)]

    def design(self, X: Floats) -> Design:
        numbers, codes = X[:, self._numeric], X[:, self._nominal].astype(np.int64)
        if not self._keeps_gaps:
            numbers = np.where(np.isnan(numbers), self._medians, numbers)
        for column, kept in zip(codes.T, self._kept, strict=True):
            recoded = np.full(max(column.max(), kept.max()) + 1, len(kept))
            recoded[kept] = np.arange(len(kept))
            column[:] = recoded[column]
        levels = np.array([len(kept) + 1 for kept in self._kept], np.int64)
        return Design(np.clip((numbers - self._centre) / self._spread, -_FARTHEST, _FARTHEST), codes, levels)


def centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Means and standard deviations down the first axis, safe from overflow in the squares."""
    size = np.maximum(np.abs(values).max(axis=0), np.finfo(np.float64).tiny)
    return (values / size).mean(axis=0) * size, (values / size).std(axis=0) * size


@dataclass(frozen=True, eq=False)
class Training:
    """What a method is given."""

    X: Design
    y: Floats
    """Class codes from 0 with none absent, or the standardised target."""
    metric: Metric
    seed: int
    validation: tuple[Design, Floats] | None = None
    """In a trial of the tuning: the held-out training rows, with their targets."""

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1 if self.metric.task == "classification" else 0

    def objective(self, two_classes: str, more_classes: str, squared: str, absolute: str) -> str:
        """Picks a library's name for the loss that suits the metric."""
        if self.n_classes:
            return two_classes if self.n_classes == 2 else more_classes
        return absolute if self.metric.loss == "absolute" else squared


Model = Callable[[Design], Floats]
"""A fitted method. It gives class probabilities (rows, classes), or classes or numbers (rows,)."""


@dataclass(frozen=True)
class Boosted:
    """A `Model` that also knows its validation loss after each round."""

    predict: Model
    losses: Sequence[float]

    def __call__(self, X: Design) -> Floats:
        return self.predict(X)


def _fitted(training: Training, classifier: Any, regressor: Any, **options: Any) -> Model:
    model = (classifier if training.n_classes else regressor)(**options).fit(training.X.one_hot(), training.y)
    predict = getattr(model, "predict_proba", model.predict)
    return lambda X: np.asarray(predict(X.one_hot()), dtype=np.float64)


def constant(training: Training) -> Model:
    y = training.y
    if training.n_classes:
        return lambda X: np.tile(np.bincount(y.astype(np.int64)) / len(y), (len(X), 1))
    return lambda X: np.full(len(X), np.median(y) if training.metric.loss == "absolute" else np.mean(y))


def nearest_neighbour(training: Training) -> Model:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(training.X.one_hot())
    return lambda X: np.asarray(training.y[search.kneighbors(X.one_hot(), return_distance=False)[:, 0]])


def naive_bayes(training: Training) -> Model:
    from sklearn.naive_bayes import CategoricalNB, GaussianNB

    kinds = {"numeric": GaussianNB(), "codes": CategoricalNB(min_categories=training.X.levels)}
    parts = {kind: getattr(training.X, kind) for kind in kinds}
    fitted = {kind: kinds[kind].fit(columns, training.y) for kind, columns in parts.items() if columns.shape[1]}

    def predict(X: Design) -> Floats:
        log_prior = np.log(constant(training)(X))
        evidence = sum(model.predict_joint_log_proba(getattr(X, kind)) - log_prior for kind, model in fitted.items())
        return np.asarray(softmax(log_prior + evidence, axis=1))

    return predict


def lda(training: Training) -> Model:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    matrix, first_of_class = training.X.one_hot(), np.unique(training.y, return_index=True)[1]
    if np.array_equal(matrix, matrix[first_of_class[training.y.astype(np.int64)]]):
        # No spread within any class leaves no covariance: the nearest class mean is the limit.
        nearest = nearest_neighbour(training)
        return lambda X: np.eye(training.n_classes)[nearest(X).astype(np.int64)]
    return _fitted(training, LinearDiscriminantAnalysis, None)


def linear_model(training: Training, penalty: float) -> Model:
    from sklearn.linear_model import LogisticRegression, Ridge

    options = {"C": 1 / penalty, "max_iter": 300} if training.n_classes else {"alpha": penalty}
    return _fitted(training, LogisticRegression, Ridge, **options)


def svm(training: Training, C: float, gamma_factor: float) -> Model:
    """`gamma_factor` multiplies scikit-learn's "scale" width."""
    from sklearn.svm import SVC, SVR

    y = training.y
    options: dict[str, Any] = {"C": C, "gamma": gamma_factor / (training.X.width * training.X.one_hot().var())}
    if training.metric.needs_confidences:
        return _fitted(training, _calibrated, None, estimator=SVC(**options), y=y)
    if balance := training.metric.class_balance:
        sizes = np.bincount(y.astype(np.int64))
        options["class_weight"] = dict(enumerate((len(y) / (len(sizes) * sizes)) ** balance))
    return _fitted(training, SVC, SVR, **options)


def _calibrated(estimator: Any, y: Floats) -> Any:
    """Platt's scaling, which gives an SVM probabilities. A class of one row cannot be held out for it."""
    from sklearn.calibration import CalibratedClassifierCV

    smallest, every_row = int(np.bincount(y.astype(np.int64)).min()), np.arange(len(y))
    if smallest < 2:
        return CalibratedClassifierCV(estimator, cv=[(every_row, every_row)], ensemble=True)
    return CalibratedClassifierCV(estimator, cv=min(smallest, CALIBRATION_FOLDS), ensemble=False)


def mlp(training: Training) -> Model:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    return _fitted(training, MLPClassifier, MLPRegressor, random_state=training.seed)


def decision_tree(training: Training, **options: Any) -> Model:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    return _fitted(training, DecisionTreeClassifier, DecisionTreeRegressor, random_state=training.seed, **options)


def random_forest(training: Training, **options: Any) -> Model:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    with _FILTERS_IN_USE:
        return _fitted(training, RandomForestClassifier, RandomForestRegressor, random_state=training.seed, **options)


def tuned_forest(training: Training, **options: Any) -> Model:
    return random_forest(training, n_estimators=TREES_IN_A_TRIAL if training.validation else TREES, **options)


def default_boosting(training: Training) -> Model:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    # Its own early stopping would split groups, and fails on a class of one row.
    classes = HistGradientBoostingClassifier, HistGradientBoostingRegressor
    with _FILTERS_IN_USE:
        return _fitted(training, *classes, early_stopping=False, random_state=training.seed)


def histogram_boosting(training: Training, rounds: int, **options: Any) -> Boosted:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    held = (
        {"X_val": training.validation[0].with_codes(), "y_val": training.validation[1]} if training.validation else {}
    )
    model = (HistGradientBoostingClassifier if training.n_classes else HistGradientBoostingRegressor)(
        loss=training.objective("log_loss", "log_loss", "squared_error", "absolute_error"),
        max_iter=rounds,
        categorical_features=training.X.nominal_columns or None,
        early_stopping=bool(held),
        n_iter_no_change=PATIENCE,
        tol=1e-4,
        random_state=training.seed,
        **options,
    )
    with _FILTERS_IN_USE:
        model.fit(training.X.with_codes(), training.y, **held)
    predict = getattr(model, "predict_proba", model.predict)
    return Boosted(lambda X: np.asarray(predict(X.with_codes())), list(-model.validation_score_[1:]))


def lightgbm(training: Training, rounds: int, **options: Any) -> Boosted:
    import lightgbm as lgb

    def rows(X: Design, y: Floats) -> Any:
        return lgb.Dataset(X.with_codes(), y, categorical_feature=X.nominal_columns)

    options |= {"objective": training.objective("binary", "multiclass", "l2", "l1"), "seed": training.seed % 2**31}
    options |= {"num_class": training.n_classes} if training.n_classes > 2 else {}
    options |= {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbose": -1}
    held, history = [rows(*training.validation)] if training.validation else [], dict[str, Any]()
    watching = [lgb.early_stopping(PATIENCE, verbose=False), lgb.record_evaluation(history)] if held else []
    booster = lgb.train(options, rows(training.X, training.y), rounds, held, callbacks=watching)
    return Boosted(lambda X: _for_each_class(training, booster.predict(X.with_codes(), num_threads=1)), _only(history))


def xgboost(training: Training, rounds: int, **options: Any) -> Boosted:
    import xgboost as xgb

    def rows(X: Design, y: Floats | None = None) -> Any:
        kinds = ["q"] * X.numeric.shape[1] + ["c"] * len(X.levels)
        return xgb.DMatrix(X.with_codes(), y, feature_types=kinds, enable_categorical=True, nthread=1)

    objective = training.objective("binary:logistic", "multi:softprob", "reg:squarederror", "reg:absoluteerror")
    options |= {"objective": objective, "seed": training.seed, "nthread": 1, "verbosity": 0}
    options |= {"num_class": training.n_classes} if training.n_classes > 2 else {}
    held, history = [(rows(*training.validation), "held")] if training.validation else [], dict[str, Any]()
    watching = {"evals": held, "evals_result": history, "early_stopping_rounds": PATIENCE} if held else {}
    booster = xgb.train(options, rows(training.X, training.y), rounds, verbose_eval=False, **watching)
    return Boosted(lambda X: _for_each_class(training, booster.predict(rows(X))), _only(history))


def catboost(training: Training, rounds: int, **options: Any) -> Boosted:
    import catboost as cb
    import pandas as pd

    def rows(X: Design, y: Floats | None = None) -> Any:
        frame = pd.concat([pd.DataFrame(X.numeric), pd.DataFrame(X.codes)], axis=1, ignore_index=True)
        return cb.Pool(frame, y, cat_features=X.nominal_columns, thread_count=1)

    options |= {"loss_function": training.objective("Logloss", "MultiClass", "RMSE", "MAE"), "iterations": rounds}
    model = cb.CatBoost({"random_seed": training.seed, "thread_count": 1, "allow_writing_files": False, **options})
    held = rows(*training.validation) if training.validation else None
    model.fit(rows(training.X, training.y), eval_set=held, early_stopping_rounds=PATIENCE, silent=True)
    history = {part: losses for part, losses in model.get_evals_result().items() if part != "learn"}
    kind = "Probability" if training.n_classes else "RawFormulaVal"
    return Boosted(lambda X: np.asarray(model.predict(rows(X), kind, thread_count=1)), _only(history))


def _for_each_class(training: Training, found: Any) -> Floats:
    """With two classes, these libraries give only the second one's probability."""
    values = np.asarray(found, np.float64)
    return np.column_stack([1 - values, values]) if training.n_classes == 2 else values


def _only(history: dict[str, dict[str, list[float]]]) -> list[float]:
    """The one list of losses in a library's record by data set and metric, or an empty one."""
    return [loss for by_metric in history.values() for losses in by_metric.values() for loss in losses]


_FILTERS_IN_USE = threading.RLock()
"""Held around code that clears and rebuilds the process's filters, as scikit-learn's ensembles do."""

_thread = threading.local()


class _MatchesOnQuietThreads(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return bool(getattr(_thread, "quiet", False))


class _AnyWarningHere(Warning, metaclass=_MatchesOnQuietThreads):
    """As a filter's category: every warning of a thread within `quiet`, and no other."""


@contextmanager
def quiet() -> Iterator[None]:
    """Silences warnings on this thread. `warnings.catch_warnings` would swap every thread's filters."""
    if not any(entry[2] is _AnyWarningHere for entry in warnings.filters):
        warnings.simplefilter("ignore", _AnyWarningHere)
    _thread.quiet = True
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _thread.quiet = False


# The catalogue: each method's name, what is tuned, and what it costs.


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
    fit: Callable[..., Model] = field(repr=False)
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
        stopping = ", with early stopping" if self.boosts else ""
        return f"Tuned in {self.trials} trials over {', '.join(self.space)}{stopping}."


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


def _booster(name: str, package: str, fit: Callable[..., Model], slowness: float, **space: Any) -> Reference:
    """`slowness` is its time as a multiple of scikit-learn's."""

    def seconds(s: Size) -> float:
        return slowness * _boosting_seconds(s) * (0.7 if s.trial else 1.5)

    levels = 254 if package == "sklearn" else 100_000
    return Reference(name, fit, seconds, space, random_trials=8, boosts=True, most_levels=levels, package=package)


_RATES, _SHARES = (0.1, 0.05), (1.0, 0.6, 0.3)

_BOTH_TASKS = {
    "1-NN": Reference(
        "The nearest row by Euclidean distance on standardised features",
        nearest_neighbour,
        lambda s: 2e-3 + s.n * s.m * (5e-9 + 1.5e-10 * s.d),
    ),
    "Decision tree": Reference("CART", decision_tree, _tree_seconds, {"min_samples_leaf": (1, 3, 10, 30)}),
    "Linear model": Reference(
        "Logistic or ridge regression with an L2 penalty",
        linear_model,
        _linear_seconds,
        {"penalty": (1, 10, 0.1, 100, 0.01)},
    ),
    "SVM": Reference(
        "A support vector machine with a Gaussian kernel",
        svm,
        _svm_seconds,
        {"C": (1, 10, 100), "gamma_factor": (1, 0.2, 4)},
    ),
    "Random forest": Reference("100 trees, with the library's defaults", random_forest, _forest_seconds),
    "Gradient boosting": Reference(
        "100 rounds of histogram boosting, with the library's defaults and no early stopping",
        default_boosting,
        _boosting_seconds,
    ),
    "MLP": Reference("One hidden layer of 100 units, with the library's defaults", mlp, _mlp_seconds),
    "Tuned random forest": Reference(
        f"A random forest of {TREES} trees",
        tuned_forest,
        _tuned_forest_seconds,
        {"max_features": (0.33, 0.15, 0.6), "min_samples_leaf": (1, 2, 5)},
        random_trials=6,
    ),
    "Tuned gradient boosting": _booster(
        "Histogram gradient boosting",
        "sklearn",
        histogram_boosting,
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
        lightgbm,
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
        xgboost,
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
        catboost,
        2.0,
        learning_rate=(0.1, 0.2),
        depth=(6, 3, 4, 5),
        l2_leaf_reg=(3, 1, 10),
    ),
}

REFERENCES: dict[Task, dict[str, Reference]] = {
    "classification": {
        "Majority class": Reference("Always the training fold's most frequent class", constant, lambda s: 0.0),
        "Naive Bayes": Reference(
            "Gaussian for numbers and categorical for nominal features, with the library's defaults",
            naive_bayes,
            lambda s: 5e-3 + 2e-8 * (s.d + s.c) * s.n + 2e-8 * s.m * s.d * s.c,
        ),
        "LDA": Reference(
            "Linear discriminant analysis, with the library's defaults",
            lda,
            lambda s: 5e-3 + s.n * s.d * (6e-8 + 1e-9 * min(s.n, s.d)) + 5e-9 * s.n * s.c,
        ),
        **_BOTH_TASKS,
    },
    "regression": {
        "Average target": Reference(
            "Always the training fold's mean, or its median under MAE", constant, lambda s: 0.0
        ),
        **_BOTH_TASKS,
    },
}
"""By their names on the boards. A method has one name in both tasks, and a name never comes to mean another method."""


def installed_references(task: Task) -> list[str]:
    return [name for name, reference in REFERENCES[task].items() if find_spec(reference.package)]
