"""The tuned k-NN as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_X_y, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from beatknn.errors import InputError
from beatknn.knn import old_pickles
from beatknn.knn.frames import FrameCoding
from beatknn.knn.grid.settings import Grid
from beatknn.knn.learned.model import LearnedKNN
from beatknn.knn.models import Answer, Explanation
from beatknn.knn.protocols import protocol_numbered
from beatknn.metrics import Metric, MetricName, TestRows, get_metric
from beatknn.problem import Floats, Ints, Predictions, Problem
from beatknn.staged import run_here

# Explanations as one DataFrame, for the estimators.


def explanation_frame(explanations: Sequence[Explanation], outputs: Ints, classes: NDArray[Any] | None) -> pd.DataFrame:
    """One line a term. `outputs` is, for each row, the class whose probability is explained; 0 in regression."""
    lines: list[tuple[Any, ...]] = []
    for row, (each, output) in enumerate(zip(explanations, outputs, strict=True)):
        labels = each.labels if classes is None else classes[each.labels.astype(np.int64)]
        columns = (each.neighbours, each.distances, each.weights, labels, each.adjustments[:, output])
        lines += [(row, "neighbour", *cells) for cells in zip(*columns, each.contributions[:, output], strict=True)]
        lines.append((row, "prior", None, None, each.prior_weight, None, None, each.prior_weight * each.prior[output]))
        if classes is not None or each.calibration[output]:
            lines.append((row, "calibration", None, None, None, None, None, each.calibration[output]))
    types = {"row": int, "term": str, "neighbour": "Int64", "distance": float, "weight": float}
    types |= {"label": float if classes is None else object, "adjustment": float, "contribution": float}
    return pd.DataFrame(lines, columns=list(types), dtype=object).astype(types)


# The tuned k-NN as scikit-learn estimators.

_MIN_ROWS = 3
_NUMBERS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class _TunedKNN(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        grid: Mapping[str, Sequence[Any]] | None,
        metric: MetricName,
        folds: int,
        seed: int,
        n_jobs: int | None,
        protocol: int | None,
    ) -> None:
        self.grid, self.metric, self.folds, self.seed, self.n_jobs = grid, metric, folds, seed, n_jobs
        self.protocol = protocol

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Tune k-NN and keep the rows. Rows that share a value of `groups` stay together."""
        validate_data(self, X, y, skip_check_array=True)
        coding = FrameCoding.of(X) if isinstance(X, pd.DataFrame) else None
        X = coding.encode(X) if coding else X
        X, y = check_X_y(X, y, copy=True, ensure_min_samples=_MIN_ROWS, estimator=self, **_NUMBERS)
        nominal = coding.nominal if coding else np.zeros(X.shape[1], bool)
        problem = Problem(X, nominal, *self._code_target(y), _group_codes(groups, y))

        units = problem.n_rows if problem.groups is None else max(int(problem.groups.max()) + 1, 2)
        seed = int(self.seed)
        protocol, metric = protocol_numbered(self.protocol), get_metric(self.metric, problem.task)
        folds, notes = protocol.make_folds(problem, folds=min(self.folds, units), seed=seed, classes=self._labels())
        threads = effective_n_jobs(self.n_jobs)
        if self.grid is None:
            result = run_here(protocol.baseline(problem, folds, metric=metric.name, seed=seed), threads)
        else:
            grid = Grid.from_dict(self.grid)
            result = run_here(protocol.grid_baseline(problem, folds, metric=metric.name, seed=seed, grid=grid), threads)

        self.settings_, self.description_ = result.grid.settings.as_dict(), result.model.describe()
        self.nested_score_ = _nested_score(problem, result.predictions, metric)
        self.notes_, self._coding, self._model = notes + result.notes, coding, result.model
        return self

    def kneighbors(self, X: Any) -> tuple[Floats, NDArray[np.int32]]:
        """The distances to each row's `settings_["k"]` nearest training rows, and their positions in `fit`'s X."""
        answer, k = self._answer(X), self.settings_["k"]
        return answer.distances[:, :k], answer.neighbours[:, :k]

    def explain(self, X: Any) -> pd.DataFrame:
        """Each row's prediction as a sum of terms, one a line.

        Returns
        -------
        DataFrame
            `row` is the position in X. `term` is "neighbour", heaviest first, then "prior" and any
            "calibration". A neighbour has its position in `fit`'s X (`neighbour`), its `distance`, `weight`, `label`
            and `adjustment`. A row's values of `contribution` add up to its prediction or, with classes, to the
            probability of its predicted class.
        """
        check_is_fitted(self, "settings_")
        if not isinstance(self._model, LearnedKNN):
            raise InputError("Only the learned k-NN has `explain`. Fit with no `grid` and the default `protocol`.")
        rows, classes = self._encode(X), getattr(self, "classes_", None)
        outputs = np.zeros(len(rows)) if classes is None else self._model.predict(rows).values
        return explanation_frame(self._model.explain(rows), outputs.astype(np.int64), classes)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the learned space. They add up to 1."""
        if not isinstance(getattr(self, "_model", None), LearnedKNN):
            raise AttributeError("Only a fitted, learned k-NN has `feature_importances_`.")
        assert isinstance(self._model, LearnedKNN)
        return np.array([each.importance for each in sorted(self._model.features(), key=lambda each: each.column)])

    def _answer(self, X: Any) -> Answer:
        check_is_fitted(self, "settings_")
        return self._model.predict(self._encode(X))

    def _encode(self, X: Any) -> Floats:
        if self._coding and (isinstance(X, pd.DataFrame) or self._coding.nominal.any()):
            validate_data(self, X, reset=False, skip_check_array=True)
            return np.asarray(check_array(self._coding.encode(pd.DataFrame(X)), estimator=self, **_NUMBERS))
        return np.asarray(validate_data(self, X, reset=False, **_NUMBERS))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An estimator that was pickled before there was a choice of protocol keeps the first."""
        super().__setstate__({"protocol": 1, **state})

    def _code_target(self, y: NDArray[Any]) -> tuple[Floats, int]:
        """The target as numbers, and the number of classes."""
        return check_array(y, dtype=np.float64, ensure_2d=False, copy=True, input_name="y"), 0

    def _labels(self) -> list[str] | None:
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _nested_score(problem: Problem, predictions: Predictions, metric: Metric) -> float:
    confidences = None if predictions.confidences is None else predictions.confidences[0]
    return metric.score(TestRows(problem.y, predictions.values[0], confidences, problem.positive_class))


def _group_codes(groups: Any, y: NDArray[Any]) -> Ints | None:
    if groups is None:
        return None
    check_consistent_length(groups, y)
    codes = pd.factorize(column_or_1d(groups), sort=True)[0]
    if (codes < 0).any():
        raise InputError("`groups` has missing values. Give every row a group.")
    return np.asarray(codes, np.int64)


class TunedKNNClassifier(ClassifierMixin, _TunedKNN):  # type: ignore[misc]
    """k-NN that learns its space and its vote when it is fitted, or chooses them from a grid.

    Parameters
    ----------
    grid : dict of lists, optional
        Settings to choose from, as `{"k": [1, 5], "p": [1, 2]}`. Without it, this is the protocol's gold standard.
    metric : str
        Any classification metric of `beatknn.metrics.METRICS`. Under "balanced_accuracy" and "macro_f1" the learned
        k-NN favours rare classes, so `predict` need not give the likeliest class.
    folds : int
        For `nested_score_`; lowered if there are fewer rows or groups.
    seed : int
        Deals the folds and breaks distance ties.
    n_jobs : int, optional
        Threads while fitting; -1 is one a core.
    protocol : int, optional
        By default the newest, whose gold standard is the learned k-NN. Protocol 1 picks one setting of a wide grid.

    Attributes
    ----------
    description_ : the model that predicts, in words
    settings_ : the best setting of the grid, as a dict; beside the learned k-NN, that of the classic grid
    nested_score_ : the metric over out-of-fold predictions, with everything tuned anew in each fold
    feature_importances_ : each column's share of the learned space
    notes_ : remarks on the data, such as a class with fewer rows than folds
    """

    def __init__(
        self,
        grid: Mapping[str, Sequence[Any]] | None = None,
        *,
        metric: MetricName = "accuracy",
        folds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
        protocol: int | None = None,
    ) -> None:
        super().__init__(grid, metric, folds, seed, n_jobs, protocol)

    def predict(self, X: Any) -> NDArray[Any]:
        codes = self._answer(X).values.astype(np.int64)
        return np.asarray(self.classes_[codes])

    def predict_proba(self, X: Any) -> Floats:
        """In the order of `classes_`: calibrated probabilities or, from a grid, shares of the vote."""
        answer = self._answer(X)
        shares, winners = answer.confidences, answer.values.astype(np.int64)
        assert shares is not None
        # Where classes are tied, one last bit makes argmax agree with `predict`.
        close = np.isclose(shares[np.arange(len(shares)), winners], shares.max(axis=1), rtol=1e-6, atol=0)
        tied = np.flatnonzero(close & (shares.argmax(axis=1) != winners))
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
        metric: MetricName = "rmse",
        folds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
        protocol: int | None = None,
    ) -> None:
        super().__init__(grid, metric, folds, seed, n_jobs, protocol)

    def predict(self, X: Any) -> Floats:
        return self._answer(X).values


old_pickles.register()
