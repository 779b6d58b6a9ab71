"""Runs a scikit-learn estimator on a dataset's folds, from the two files that the service gives."""

import io
from typing import Any

import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from beatknn.errors import InputError


def _read_table(dataset: dict[str, Any], content: bytes) -> tuple[pd.DataFrame, pd.Series]:
    """By position, and with the kinds that the service found: `NA` may be a label, and `01` a category."""
    numeric = [*(feature["kind"] == "numeric" for feature in dataset["features"]), not dataset["classes"]]
    places = range(len(numeric) + 1)
    text = pd.read_csv(io.BytesIO(content), header=0, names=places, dtype=str, keep_default_na=False, na_values=[""])
    # Converting text gives the nearest float, which pandas 2's own parser may miss.
    table = text.astype({0: int} | {at: float for at, is_number in enumerate(numeric, 1) if is_number}).set_index(0)
    target = table.pop(len(numeric))
    return table.set_axis([feature["name"] for feature in dataset["features"]], axis=1), target


def _behind_an_encoder(estimator: Any, dataset: dict[str, Any]) -> Any:
    features = dataset["features"]
    nominal = [index for index, feature in enumerate(features) if feature["kind"] == "nominal"]
    if not nominal and not any(feature["missing"] for feature in features):
        return estimator
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), nominal),
        remainder=SimpleImputer(strategy="median", keep_empty_features=True),
    )
    return make_pipeline(encoder, estimator)


def estimator_for(dataset: dict[str, Any], estimator: Any) -> Any:
    """`estimator`, or its entry for the dataset's task if it is a dict. Raises if it is for the other task."""
    chosen = estimator.get(dataset["task"]) if isinstance(estimator, dict) else estimator
    if chosen is None or (is_regressor(chosen) if dataset["classes"] else is_classifier(chosen)):
        given = "the estimators' dict lacks" if chosen is None else f"{type(chosen).__name__} does not do"
        raise InputError(f"The task of {dataset['name']} is {dataset['task']}, which {given}.")
    return chosen


def provenance_of(estimator: Any) -> dict[str, Any]:
    """A submission's `parameters`, as scikit-learn prints them, and its `seed` if the estimator has exactly one."""
    seeds = {
        value
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and isinstance(value, int)
    }
    return {"parameters": " ".join(repr(estimator).split())[:2000], "seed": seeds.pop() if len(seeds) == 1 else None}


def predict_out_of_fold(estimator: Any, dataset: dict[str, Any], data: bytes, folds: bytes, encode: bool) -> bytes:
    """The predictions file. Each fold gets a fresh copy of the estimator, which never sees a test label."""
    X, y = _read_table(dataset, data)
    template = _behind_an_encoder(estimator, dataset) if encode else estimator
    answers = []
    all_folds = pd.read_csv(io.BytesIO(folds))
    for (_, number), fold in all_folds.groupby(["repeat", "fold"]):
        tested = fold["row_id"]
        # In time order, later folds are the future: they are no more trained on than the test rows are.
        unseen = all_folds["row_id"][all_folds["fold"] >= number] if dataset["folding"] == "time" else tested
        model = clone(template).fit(X.drop(unseen), y.drop(unseen).to_numpy())
        answer = fold.assign(prediction=model.predict(X.loc[tested]))
        if dataset["classes"] and hasattr(model, "predict_proba"):
            shares = pd.DataFrame(model.predict_proba(X.loc[tested]), fold.index, model.classes_)
            # A training fold may lack a rare class.
            answer = answer.join(shares.reindex(columns=y.dropna().unique(), fill_value=0.0).add_prefix("confidence."))
        answers.append(answer)
    return str(pd.concat(answers).to_csv(index=False)).encode()
