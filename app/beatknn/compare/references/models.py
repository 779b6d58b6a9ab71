"""What the reference methods see, and one function for each that fits it.

The libraries are imported on use, since the web process needs only the methods' names.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from beatknn.knn.order import by_frequency
from beatknn.metrics import Metric
from beatknn.problem import Floats, Ints, Problem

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
