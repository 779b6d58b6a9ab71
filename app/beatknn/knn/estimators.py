"""The tuned k-NN as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_X_y, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from beatknn.errors import InputError
from beatknn.knn.folds import make_folds
from beatknn.knn.frames import FrameCoding
from beatknn.knn.grid import Grid
from beatknn.knn.model import Answer, FittedKNN
from beatknn.knn.tuning.nested_cv import Tuning
from beatknn.problem import Floats, Ints, Metric, Problem
from beatknn.staged import run_here

__all__ = ["TunedKNNClassifier", "TunedKNNRegressor"]

_MIN_ROWS = 3
_NUMBERS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
_SCORERS = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
}


class _TunedKNN(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        grid: Mapping[str, Sequence[Any]] | None,
        metric: Metric,
        folds: int,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self.grid, self.metric, self.folds, self.seed, self.n_jobs = grid, metric, folds, seed, n_jobs

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose the settings and keep the rows. Rows that share a value of `groups` stay together."""
        validate_data(self, X, y, skip_check_array=True)
        coding = FrameCoding.of(X) if isinstance(X, pd.DataFrame) else None
        X = coding.encode(X) if coding else X
        X, y = check_X_y(X, y, copy=True, ensure_min_samples=_MIN_ROWS, estimator=self, **_NUMBERS)
        nominal = coding.nominal if coding else np.zeros(X.shape[1], bool)
        problem = Problem(X, nominal, *self._code_target(y), _group_codes(groups, y))

        units = problem.n_rows if problem.groups is None else max(int(problem.groups.max()) + 1, 2)
        seed = int(self.seed)
        folds, notes = make_folds(problem, folds=min(self.folds, units), seed=seed, classes=self._labels())
        grid = None if self.grid is None else Grid.from_dict(self.grid)
        tuning = Tuning(problem, folds, metric=self.metric, seed=seed, grid=grid)
        result = run_here(tuning, effective_n_jobs(self.n_jobs))

        self.settings_ = result.settings.as_dict()
        self.description_ = result.settings.describe()
        self.nested_score_ = float(_SCORERS[self.metric](problem.y, result.predictions.values[0]))
        self.notes_ = notes + result.notes
        self._coding, self._model = coding, FittedKNN(problem, result.settings, seed=seed)
        return self

    def kneighbors(self, X: Any) -> tuple[Floats, NDArray[np.int32]]:
        """The distances to each row's k nearest training rows, and their positions in `fit`'s X."""
        answer = self._answer(X)
        return answer.distances, answer.neighbours

    def _answer(self, X: Any) -> Answer:
        check_is_fitted(self, "settings_")
        if self._coding and (isinstance(X, pd.DataFrame) or self._coding.nominal.any()):
            validate_data(self, X, reset=False, skip_check_array=True)
            X = check_array(self._coding.encode(pd.DataFrame(X)), estimator=self, **_NUMBERS)
        else:
            X = validate_data(self, X, reset=False, **_NUMBERS)
        return self._model.predict(X)

    def _code_target(self, y: NDArray[Any]) -> tuple[Floats, int]:
        """The target as numbers, and the number of classes."""
        return check_array(y, dtype=np.float64, ensure_2d=False, copy=True, input_name="y"), 0

    def _labels(self) -> list[str] | None:
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _group_codes(groups: Any, y: NDArray[Any]) -> Ints | None:
    if groups is None:
        return None
    check_consistent_length(groups, y)
    codes = pd.factorize(column_or_1d(groups), sort=True)[0]
    if (codes < 0).any():
        raise InputError("`groups` has missing values. Give every row a group.")
    return np.asarray(codes, np.int64)


class TunedKNNClassifier(ClassifierMixin, _TunedKNN):  # type: ignore[misc]
    """k-NN that chooses its k, distance, scaling, feature weights and vote when it is fitted.

    Parameters
    ----------
    grid : dict of lists, optional
        The settings to choose from, as `{"k": [1, 5], "p": [1, 2]}`. By default, the baseline's.
    metric : "accuracy" or "balanced_accuracy"
    folds : int
        For `nested_score_`; lowered if there are fewer rows or groups.
    seed : int
        Deals the folds and breaks distance ties.
    n_jobs : int, optional
        Threads while fitting; -1 is one a core.

    Attributes
    ----------
    settings_, description_ : the choice, as a dict and in words
    nested_score_ : the metric over out-of-fold predictions, with the choice made anew in each fold
    notes_ : remarks on the data, such as a class with fewer rows than folds
    """

    def __init__(
        self,
        grid: Mapping[str, Sequence[Any]] | None = None,
        *,
        metric: Metric = "accuracy",
        folds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(grid, metric, folds, seed, n_jobs)

    def predict(self, X: Any) -> NDArray[Any]:
        codes = self._answer(X).values.astype(np.int64)
        return np.asarray(self.classes_[codes])

    def predict_proba(self, X: Any) -> Floats:
        """Shares of the vote, in the order of `classes_`."""
        answer = self._answer(X)
        shares, winners = answer.confidences, answer.values.astype(np.int64)
        assert shares is not None
        # A tie goes to the nearest neighbour's class. One last bit makes argmax agree with `predict`.
        tied = np.flatnonzero(shares.argmax(axis=1) != winners)
        shares[tied, winners[tied]] = np.nextafter(shares[tied].max(axis=1), 1)
        return shares

    def _code_target(self, y: NDArray[Any]) -> tuple[Floats, int]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes.astype(np.float64), len(self.classes_)

    def _labels(self) -> list[str]:
        return [str(label) for label in self.classes_]


class TunedKNNRegressor(RegressorMixin, _TunedKNN):  # type: ignore[misc]
    """`TunedKNNClassifier` for a numeric target. `metric` is "rmse" or "mae"."""

    def __init__(
        self,
        grid: Mapping[str, Sequence[Any]] | None = None,
        *,
        metric: Metric = "rmse",
        folds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(grid, metric, folds, seed, n_jobs)

    def predict(self, X: Any) -> Floats:
        return self._answer(X).values
