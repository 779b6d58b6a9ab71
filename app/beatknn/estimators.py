"""The tuned k-NN as scikit-learn estimators, and `load_model`, which gives one from a downloaded model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal, Self, TypeVar, get_args

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_X_y, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from beatknn.errors import InputError
from beatknn.knn import old_pickles
from beatknn.knn.dependence import SearchedColumn, find_dependence
from beatknn.knn.frames import ANY_UNIT, FrameCoding, as_pandas
from beatknn.knn.grid.settings import Grid
from beatknn.knn.grid.tuning import Tuning
from beatknn.knn.learned.cross_validation import Learning
from beatknn.knn.models import Answer, Explanation, column_importances
from beatknn.knn.protocols import PROTOCOLS, protocol_numbered
from beatknn.knn.tuned_model import DEFAULT_COVERAGE, TunedModel
from beatknn.metrics import MetricName, TestRows, get_metric
from beatknn.problem import Floats, Folds, Ints, Predictions, Problem
from beatknn.staged import Staged, run_here
from beatknn.table import Feature, Table

Split = Literal["auto", "rows"]
_Result = TypeVar("_Result")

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
        split: Split,
    ) -> None:
        self.grid, self.metric, self.folds, self.seed, self.n_jobs = grid, metric, folds, seed, n_jobs
        self.protocol, self.split = protocol, split

    def fit(self, X: Any, y: Any, groups: Any = None, times: Any = None) -> Self:
        """Tune k-NN and keep the rows.

        Rows that share a value of `groups` stay together. With `times`, each row is validated on earlier ones.
        Without either, the rows are validated by the subjects, series or copies that X shows: see `split`.
        """
        table, protocol = self._read_training(as_pandas(X), y, groups, times), protocol_numbered(self.protocol)
        if self.split not in get_args(Split):
            raise InputError(f"`split` cannot be {self.split!r}. Use: {', '.join(get_args(Split))}.")
        if self.split == "auto" and protocol.follows_data and groups is None and times is None:
            table = _following_its_rows(table)
        problem, seed, found = table.problem, int(self.seed), table.dependence
        facts: dict[str, Any] = {
            "protocol": protocol.number,
            "metric": get_metric(self.metric, problem.task).name,
            "folds": int(self.folds),
            "seed": seed,
            "grid": None if self.grid is None else Grid.from_dict(self.grid).as_dict(),
        }
        folds, facts["notes"] = _make_folds(table, facts)
        if found.decides_folds:
            facts["notes"].append(f"{found.explanation} `nested_score_` is on {found.scope}.")
        work = _cross_validation(problem, folds, facts)
        if isinstance(work, Learning):
            with threadpool_limits(1):
                self._adopt(TunedModel(table, work.fit_model(), facts))
        else:
            tuned = self._run(work)  # choosing from a grid validates it at no further cost
            facts |= {"notes": facts["notes"] + tuned.notes, "settings": tuned.settings.as_dict()}
            self._adopt(TunedModel(table, protocol.fit(problem, tuned.settings, seed=seed), facts, folds))
            self._record(tuned.predictions)
        return self

    def kneighbors(self, X: Any, n_neighbors: int | None = None) -> tuple[Floats, NDArray[np.int32]]:
        """The distances to each row's nearest training rows, and their positions in `fit`'s X.

        By default there are as many as vote or, of the learned k-NN, as vote in its first member.
        """
        rows, model = self._encode(X), self._tuned.model
        wanted = model.n_neighbours if n_neighbors is None else n_neighbors
        found = model.neighbours(rows, min(wanted, model.problem.n_rows))
        return found.distances, found.indices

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
        rows, model, classes = self._encode(X), self._tuned.model, getattr(self, "classes_", None)
        outputs = np.zeros(len(rows)) if classes is None else model.predict(rows).values
        return _explanation_frame(model.explain(rows), outputs.astype(np.int64), classes)

    def outside(self, X: Any) -> pd.DataFrame:
        """A frame shaped as X, true where a value is far outside the training range, or a category never seen."""
        rows = self._reader_of_rows().read(self, X)
        names = [feature.name for feature in self._tuned.table.features]
        return pd.DataFrame(self._tuned.outside(rows), getattr(X, "index", None), names)

    def __getattr__(self, name: str) -> Any:
        """`nested_score_` and `settings_`. Were they properties, scikit-learn would compute them to show the model."""
        if name not in ("nested_score_", "settings_"):
            return object.__getattribute__(self, name)
        check_is_fitted(self)
        if name[:-1] not in self._tuned.facts:
            (self._tune_classic if name == "settings_" else self._cross_validate)()
        return self._tuned.facts[name[:-1]]

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the learned space. They add up to 1."""
        check_is_fitted(self)
        if not (features := self._tuned.model.features()):
            raise AttributeError("Only the learned k-NN has `feature_importances_`.")
        return column_importances(features, self._tuned.table.problem.n_features)

    # Fitting

    def _read_training(self, X: Any, y: Any, groups: Any, times: Any) -> Table:
        validate_data(self, X, y, skip_check_array=True)
        coding = FrameCoding.of(X) if isinstance(X, pd.DataFrame) else None
        X = coding.encode(X) if coding else X
        X, y = check_X_y(X, y, copy=True, ensure_min_samples=_MIN_ROWS, estimator=self, **_NUMBERS)
        columns = tuple(feature.name for feature in coding.features) if coding else ()
        coding = coding or FrameCoding([Feature(str(at), "numeric", unit=ANY_UNIT) for at in range(X.shape[1])])
        target, classes = self._code_target(y)
        codes = _ranks(groups, "groups", y), _ranks(times, "times", y)
        problem = Problem(X, coding.nominal, target, len(classes or ()), *codes)
        return Table(problem, np.arange(len(X)), tuple(coding.features), "y", classes, columns=columns)

    def _code_target(self, y: NDArray[Any]) -> tuple[Floats, tuple[str, ...] | None]:
        """The target as numbers, and the names of the classes."""
        return check_array(y, dtype=np.float64, ensure_2d=False, copy=True, input_name="y"), None

    def _adopt(self, tuned: TunedModel) -> None:
        self._tuned: TunedModel = tuned
        self._reader: _RowReader = _RowReader(tuned)
        self.description_, self.notes_ = tuned.model.describe(), list(tuned.facts["notes"])

    def _run(self, work: Staged[_Result]) -> _Result:
        return run_here(work, effective_n_jobs(self.n_jobs))

    # What is computed later has the parameters of the fit, whatever `set_params` has done since.

    def _folds(self) -> Folds:
        tuned = self._tuned
        tuned.folds = tuned.folds or _make_folds(tuned.table, tuned.facts)[0]
        return tuned.folds

    def _tune_classic(self) -> None:
        problem, facts = self._tuned.table.problem, self._tuned.facts
        work = PROTOCOLS[facts["protocol"]].tune_classic(
            problem, self._folds(), metric=facts["metric"], seed=facts["seed"]
        )
        facts["settings"] = self._run(work).settings.as_dict()

    def _cross_validate(self) -> None:
        work: Staged[Any] = _cross_validation(self._tuned.table.problem, self._folds(), self._tuned.facts)
        self._record(self._run(work).predictions)

    def _record(self, predictions: Predictions) -> None:
        tuned, problem, tested = self._tuned, self._tuned.table.problem, self._folds().tested[0]
        values, confidences = predictions.values[0], predictions.confidences
        shares = None if confidences is None else confidences[0, tested]
        rows = TestRows(problem.y[tested], values[tested], shares, problem.positive_class)
        tuned.facts.setdefault("nested_score", get_metric(tuned.facts["metric"]).score(rows))
        tuned.out_of_fold = None if problem.n_classes else values

    # Predicting

    def _reader_of_rows(self) -> "_RowReader":
        if "_reader" not in vars(self):
            check_is_fitted(self, "_reader")
        return self._reader

    def _encode(self, X: Any) -> Floats:
        reader = self._reader_of_rows()
        return reader.warn_of_unseen(reader.read(self, X))

    def _answer(self, X: Any) -> Answer:
        rows = self._encode(X)
        return self._tuned.model.predict(rows)

    # A pickle holds the model as plain arrays, so that it names nothing of beatknn but the estimator's class.

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__getstate__().items() if name != "_reader"}
        return state | ({"_tuned": self._tuned.to_arrays()} if "_tuned" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = old_pickles.upgraded(state)
        super().__setstate__(state)
        if "_tuned" in state:
            self._adopt(TunedModel.from_arrays(state["_tuned"]))

    def __sklearn_is_fitted__(self) -> bool:
        return "_tuned" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class TunedKNNClassifier(ClassifierMixin, _TunedKNN):  # type: ignore[misc]
    """k-NN that learns its space and its vote when it is fitted, or chooses them from a grid.

    It takes arrays, and pandas or polars frames, whose text, boolean and categorical columns are nominal.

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
        Threads while cross-validating; -1 is one a core.
    protocol : int, optional
        By default the newest, whose gold standard is the learned k-NN. Protocol 1 picks one setting of a wide grid.
    split : "auto" or "rows"
        From protocol 3, "auto" looks in X for subjects, a series and copies, and says in `notes_` what it found. The
        model is then tuned, and `nested_score_` computed, for new subjects or later rows. "rows" does not look.

    Attributes
    ----------
    description_ : the model that predicts, in words
    nested_score_ : the metric over out-of-fold predictions, with everything tuned anew in each fold
    settings_ : the best setting of the grid, as a dict; beside the learned k-NN, that of the classic grid
    feature_importances_ : each column's share of the learned space
    notes_ : remarks on the data, such as a class with fewer rows than folds

    `nested_score_` and `settings_` are each computed when first read. That takes a fit for each fold.
    """

    __module__ = "beatknn"

    def __init__(
        self,
        grid: Mapping[str, Sequence[Any]] | None = None,
        *,
        metric: MetricName = "accuracy",
        folds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
        protocol: int | None = None,
        split: Split = "auto",
    ) -> None:
        super().__init__(grid, metric, folds, seed, n_jobs, protocol, split)

    def predict(self, X: Any) -> NDArray[Any]:
        codes = self._answer(X).values.astype(np.int64)
        return np.asarray(self.classes_[codes])

    def predict_proba(self, X: Any) -> Floats:
        """In the order of `classes_`: calibrated probabilities or, from a grid, shares of the vote."""
        answer = self._answer(X)
        shares, winners = answer.confidences, answer.values.astype(np.int64)
        assert shares is not None
        # Where classes are tied, one last bit makes argmax agree with `predict`.
        close = shares[np.arange(len(shares)), winners] >= shares.max(axis=1) * (1 - 1e-6)
        tied = np.flatnonzero(close & (shares.argmax(axis=1) != winners))
        shares[tied, winners[tied]] = np.nextafter(shares[tied].max(axis=1), 1)
        return shares

    def _code_target(self, y: NDArray[Any]) -> tuple[Floats, tuple[str, ...]]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes.astype(np.float64), tuple(map(str, self.classes_))


class TunedKNNRegressor(RegressorMixin, _TunedKNN):  # type: ignore[misc]
    """`TunedKNNClassifier` for a numeric target. `metric` is "rmse" or "mae"."""

    __module__ = "beatknn"

    def __init__(
        self,
        grid: Mapping[str, Sequence[Any]] | None = None,
        *,
        metric: MetricName = "rmse",
        folds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
        protocol: int | None = None,
        split: Split = "auto",
    ) -> None:
        super().__init__(grid, metric, folds, seed, n_jobs, protocol, split)

    def predict(self, X: Any) -> Floats:
        return self._answer(X).values

    def predict_interval(self, X: Any, coverage: float = DEFAULT_COVERAGE) -> Floats:
        """Intervals that hold each row's true value with probability `coverage`, by conformal prediction.

        They rest on the out-of-fold errors, so the first call costs what reading `nested_score_` does.

        Returns
        -------
        array of shape (rows, 2)
            The lower and the upper end.
        """
        rows, tuned = self._encode(X), self._tuned
        if tuned.out_of_fold is None:
            self._cross_validate()
        return np.column_stack(tuned.intervals.around(rows, tuned.model.predict(rows).values, coverage))


def load_model(file: str | Path | IO[bytes]) -> TunedKNNClassifier | TunedKNNRegressor:
    """A run's downloaded model, as a fitted estimator. The file holds plain arrays, so loading it runs no code.

    It reads a frame as the service reads a file: it finds the columns by the dataset's names, passes over other
    columns, and reads dates, units and gaps by the dataset's rules.
    """
    tuned = TunedModel.load(file)
    table, parameters = (
        tuned.table,
        {name: tuned.facts[name] for name in ("grid", "metric", "folds", "seed", "protocol")},
    )
    estimator = (TunedKNNClassifier if table.classes else TunedKNNRegressor)(**parameters)
    estimator.n_features_in_ = len(table.features)
    estimator.feature_names_in_ = np.array([feature.name for feature in table.features], object)
    if table.classes:
        estimator.classes_ = _typed_labels(table.classes)
    tuned.facts["from_file"] = True
    estimator._adopt(tuned)
    return estimator


def _typed_labels(classes: Sequence[str]) -> NDArray[Any]:
    """Whole numbers and booleans as pandas would read them. scikit-learn's metrics take `classes_` to be sorted."""
    if tuple(label.casefold() for label in classes) == ("false", "true"):
        return np.array([False, True])
    if all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in classes):
        numbers = [int(label) for label in classes]
        if numbers == sorted(numbers):
            return np.array(numbers)
    return np.array(classes, object)


class _RowReader:
    """Reads rows to predict by the rules of the training columns."""

    def __init__(self, tuned: TunedModel) -> None:
        self._table, self._from_file = tuned.table, "from_file" in tuned.facts
        self._coding = FrameCoding(tuned.table.features)
        self._names = [feature.name for feature in tuned.table.features]
        self._highest_codes = np.where(
            self._coding.nominal, [len(each.levels) for each in self._table.features], np.inf
        )

    def read(self, estimator: _TunedKNN, X: Any) -> Floats:
        X, has_nominal = as_pandas(X), self._table.problem.nominal.any()
        if not isinstance(X, pd.DataFrame) and not has_nominal and not self._from_file:
            return np.asarray(validate_data(estimator, X, reset=False, **_NUMBERS))
        if not isinstance(X, pd.DataFrame):
            X = check_array(np.asarray(X, object), dtype=object, ensure_all_finite=False, estimator=estimator)
            validate_data(estimator, X, reset=False, skip_check_array=True)
            X = pd.DataFrame(X, columns=self._names)
        if self._from_file:
            from beatknn.ingest.rows import read_frame  # slow to import, and only a downloaded model needs it

            return read_frame(X, self._table)
        if (names := [str(name) for name in X.columns.tolist()]) != self._names:
            X = self._in_training_order(estimator, X, names)
        rows = self._coding.encode(X)
        return rows if len(rows) and not np.isinf(rows).any() else check_array(rows, estimator=estimator, **_NUMBERS)

    def _in_training_order(self, estimator: _TunedKNN, frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
        """scikit-learn refuses other names where they are text. It passes over names that are numbers."""
        numbered = bool(self._table.columns) and not hasattr(estimator, "feature_names_in_")
        if not numbered:
            validate_data(estimator, frame, reset=False, skip_check_array=True)
            return frame
        if wrong := [name for name in self._names if names.count(name) != 1]:
            raise InputError(
                f"X needs one column for each feature of training, and has not for: {', '.join(wrong[:10])}."
            )
        return frame.iloc[:, [names.index(name) for name in self._names]]

    def warn_of_unseen(self, rows: Floats) -> Floats:
        """New categories are usual in a column where training had some only once. Elsewhere they are suspect."""
        counts = (rows > self._highest_codes).sum(axis=0)
        for at in counts.nonzero()[0]:
            training, unseen = self._table.problem.X[:, at].astype(np.int64), counts[at]
            expected = np.count_nonzero(np.bincount(training) == 1) / len(training)
            if unseen > (3 * expected * len(rows) + 2 if expected else 0):
                warnings.warn(
                    f"Column {self._names[at]!r} has categories that training lacked, in {unseen:,} of {len(rows):,} "
                    "rows. Check their spelling; `outside` marks them.",
                    stacklevel=2,
                )
        return rows


def _following_its_rows(table: Table) -> Table:
    """The table with the groups or times that its features show. Every column stays a feature."""
    features = zip(table.features, table.problem.X.T, strict=True)
    found = find_dependence([SearchedColumn.of(feature, values) for feature, values in features])
    problem = replace(table.problem, groups=found.groups, times=found.times)
    return replace(table, problem=problem, dependence=found.described([feature.name for feature in table.features]))


def _make_folds(table: Table, facts: dict[str, Any]) -> tuple[Folds, list[str]]:
    problem = table.problem
    units = problem.n_rows if problem.groups is None else max(int(problem.groups.max()) + 1, 2)
    options = {"folds": min(facts["folds"], units), "seed": facts["seed"], "classes": table.classes}
    return PROTOCOLS[facts["protocol"]].make_folds(problem, **options)


def _cross_validation(problem: Problem, folds: Folds, facts: dict[str, Any]) -> Tuning | Learning:
    protocol, options = PROTOCOLS[facts["protocol"]], {"metric": facts["metric"], "seed": facts["seed"]}
    if facts["grid"] is None:
        return protocol.cross_validate(problem, folds, **options)
    return protocol.tune_grid(problem, folds, grid=Grid.from_dict(facts["grid"]), **options)


def _ranks(values: Any, name: str, y: NDArray[Any]) -> Ints | None:
    """Each row's position among the sorted, distinct values."""
    if values is None:
        return None
    check_consistent_length(values, y)
    values = column_or_1d(values)
    if name == "times" and pd.api.types.infer_dtype(values) == "string":
        raise InputError("`times` is text, whose order is uncertain. Give numbers or datetimes.")
    codes = pd.factorize(values, sort=True)[0]
    if (codes < 0).any():
        raise InputError(f"`{name}` has missing values. Give every row one.")
    return np.asarray(codes, np.int64)


def _explanation_frame(
    explanations: Sequence[Explanation], outputs: Ints, classes: NDArray[Any] | None
) -> pd.DataFrame:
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


old_pickles.register()
