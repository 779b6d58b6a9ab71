"""Runs a scikit-learn estimator on a dataset's folds, from the files that the service gives."""

import hashlib
import inspect
import io
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from beatknn.errors import InputError
from beatknn.metrics import get_metric

Json = dict[str, Any]

_SEEDS = ("random_state", "random_seed", "seed")
_CLASS_WEIGHTS = ("class_weight", "class_weights", "auto_class_weights", "scale_pos_weight", "is_unbalance")


def estimator_for(dataset: Json, estimator: Any) -> Any:
    """`estimator`, or its entry for the dataset's task if it is a dict. Raises if it is for the other task."""
    chosen = estimator.get(dataset["task"]) if isinstance(estimator, Mapping) else estimator
    if chosen is not None and not all(hasattr(chosen, method) for method in ("fit", "predict", "get_params")):
        raise InputError(
            f"A {type(chosen).__name__} is no scikit-learn estimator: it needs fit, predict and get_params."
        )
    if chosen is None or (is_regressor(chosen) if dataset["classes"] else is_classifier(chosen)):
        given = "the estimators' dict lacks" if chosen is None else f"{type(chosen).__name__} does not do"
        raise InputError(f"The task of {dataset['name']} is {dataset['task']}, which {given}.")
    return chosen


def _parameters_named(estimator: Any, names: tuple[str, ...]) -> Json:
    """Those of the estimator itself, and of its parts."""
    return {path: value for path, value in estimator.get_params().items() if path.rpartition("__")[2] in names}


def with_seed(estimator: Any, seed: int) -> Any:
    """A copy in which every part that takes a seed has this one."""
    # CatBoost lists only the parameters that were set.
    paths = _parameters_named(estimator, _SEEDS) or {"random_state"} & set(
        inspect.signature(type(estimator)).parameters
    )
    return clone(estimator).set_params(**dict.fromkeys(paths, seed))


def provenance_of(estimator: Any) -> Json:
    """A submission's `parameters`, as scikit-learn prints them, and its `seed` if the estimator has exactly one."""
    seeds = {value for value in _parameters_named(estimator, _SEEDS).values() if isinstance(value, int)}
    return {"parameters": " ".join(repr(estimator).split())[:2000], "seed": seeds.pop() if len(seeds) == 1 else None}


def digest_of(estimator: Any, code: str = "") -> str:
    """Stands in for a commit. It changes with `code` and with the estimators' classes and parameters, but not seeds."""
    estimators = estimator.values() if isinstance(estimator, Mapping) else [estimator]
    described = [(type(one), sorted(with_seed(one, 0).get_params().items())) for one in estimators]
    return hashlib.sha256((re.sub(r" at 0x\w+", "", repr(described)) + code).encode()).hexdigest()[:12]


def _passing(estimator: Any, argument: str, values: Any) -> Json:
    """The arguments of `fit` that give `groups` or `times` to an estimator that takes them."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return {f"{name}__{path}": value for path, value in _passing(last, argument, values).items()}
    splitter = getattr(estimator, "cv", None)
    splits_by_it = hasattr(splitter, "split") and get_routing_for_object(splitter).consumes("split", [argument])
    return {argument: values} if splits_by_it or has_fit_parameter(estimator, argument) else {}


@dataclass(frozen=True, eq=False)
class DatasetRows:
    """A dataset's rows and folds, by `row_id`."""

    dataset: Json
    X: pd.DataFrame
    y: pd.Series
    folds: pd.DataFrame
    groups: pd.DataFrame
    """The columns `group` or `time`, if the dataset has them."""

    @classmethod
    def read(cls, dataset: Json, data: bytes, folds: bytes, groups: bytes) -> "DatasetRows":
        """By position, and with the kinds that the service found: `NA` may be a label, and `01` a category."""
        numeric = [*(feature["kind"] == "numeric" for feature in dataset["features"]), not dataset["classes"]]
        places = range(len(numeric) + 1)
        text = pd.read_csv(io.BytesIO(data), header=0, names=places, dtype=str, keep_default_na=False, na_values=[""])
        # Converting text gives the nearest float, which pandas 2's own parser may miss.
        table = text.astype({0: int} | {at: float for at, is_number in enumerate(numeric, 1) if is_number}).set_index(0)
        target = table.pop(len(numeric))
        features = table.set_axis([feature["name"] for feature in dataset["features"]], axis=1)
        listed = pd.read_csv(io.BytesIO(folds), keep_default_na=False)
        return cls(dataset, features, target, listed, pd.read_csv(io.BytesIO(groups), index_col="row_id"))

    def predict_out_of_fold(self, estimator: Any, encode: bool) -> tuple[bytes, Json]:
        """The predictions file, and the mean times. Each fold gets a fresh estimator, which sees no test label."""
        answers, times = [], []
        for (_, number), fold in self.folds.groupby(["repeat", "fold"]):
            tested = fold["row_id"]
            # In time order, later folds are the future: they are no more trained on than the test rows are.
            unseen = self.folds["row_id"][self.folds["fold"] >= number] if self.dataset["folding"] == "time" else tested
            X, y = self.X.drop(unseen), self.y.drop(unseen)
            encoder, model = self._encoder() if encode else FunctionTransformer(), clone(estimator)
            started = time.perf_counter()
            model.fit(encoder.fit_transform(X), y.to_numpy(), **self._groups_for(model, X.index))
            fitted = time.perf_counter()
            answer = self._answer(model, encoder.transform(self.X.loc[tested]), y).set_axis(fold.index)
            times.append((fitted - started, time.perf_counter() - fitted))
            answers.append(fold[["row_id", "repeat", "fold"]].join(answer))
        seconds = dict(zip(("fit_seconds", "predict_seconds"), np.mean(times, axis=0).tolist(), strict=True))
        return str(pd.concat(answers).to_csv(index=False)).encode(), seconds

    def _encoder(self) -> Any:
        features = self.dataset["features"]
        nominal = [index for index, feature in enumerate(features) if feature["kind"] == "nominal"]
        if not nominal and not any(feature["missing"] for feature in features):
            return FunctionTransformer()
        return make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), nominal),
            remainder=SimpleImputer(strategy="median", keep_empty_features=True),
        )

    def _groups_for(self, model: Any, rows: pd.Index) -> Json:
        passed: Json = {}
        for name, codes in self.groups.loc[rows].items():
            passed |= _passing(model, f"{name}s", codes.to_numpy())
        return passed

    def _answer(self, model: Any, X: Any, trained_on: pd.Series) -> pd.DataFrame:
        predicted = np.ravel(model.predict(X))
        if not (self.dataset["classes"] and hasattr(model, "predict_proba")):
            return pd.DataFrame({"prediction": predicted})
        classes, shares = np.asarray(model.classes_), np.asarray(model.predict_proba(X))
        # Under some metrics k-NN favours rare classes. So does a rival, unless it has a rule of its own.
        has_own_rule = any(_parameters_named(model, _CLASS_WEIGHTS).values()) or any(
            predicted != classes[shares.argmax(1)]
        )
        if not has_own_rule:
            sizes = trained_on.value_counts()[classes].to_numpy()
            predicted = classes[get_metric(self.dataset["metric"]).predict_classes(shares, sizes).astype(np.int64)]
        # A training fold may lack a rare class.
        confidences = pd.DataFrame(shares, columns=classes).reindex(columns=self.y.dropna().unique(), fill_value=0.0)
        return pd.DataFrame({"prediction": predicted}).join(confidences.add_prefix("confidence."))
