"""Loads the estimators that version 0.1 pickled, whose pickles name the private classes of their time.

Each class or function of a module that is gone loads as a `_Fields`, which only keeps what the pickle says. From these
`upgraded` takes the same plain arrays that today's pickles hold. So today's code is free to change.
"""

import json
import sys
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from beatknn.knn.baseline import model_from_arrays
from beatknn.knn.frames import ANY_UNIT
from beatknn.knn.grid import Grid
from beatknn.knn.tuned_model import TunedModel
from beatknn.staged import Arrays
from beatknn.table import Feature, Table

_OLD_PATHS = (
    *("distances", "estimators_frames", "model", "scalings", "search._types"),
    *("spaces", "spaces.distances", "spaces.scalings", "spaces.space"),
    *("learned.additive.model", "learned.fitting", "learned.members.member", "learned.members.space"),
    *("learned.encoding.coding", "learned.encoding.curves", "learned.encoding.target"),
)
"""Below `beatknn.knn`. Pickles also name `Problem`, `Setting`, `FrameCoding` and `LearnedKNN`, which have not moved."""


class _Fields:
    def unit_vectors(self) -> None:
        """The one method that old pickles name."""


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> type[_Fields]:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Fields


def register() -> None:
    """A pickle names its estimator first, so it is enough that the estimators' module calls this."""
    for path in _OLD_PATHS:
        sys.modules[f"beatknn.knn.{path}"] = _OldModule(f"beatknn.knn.{path}")


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state as this release pickles it."""
    state = {"protocol": 1, "split": "auto", **state}  # parameters that earlier releases lacked
    if "_model" not in state:
        return state
    old, coding = vars(state.pop("_model")), state.pop("_coding")
    problem = old["problem"]
    names = state.get("feature_names_in_", range(problem.n_features))
    features = tuple(
        Feature(str(name), "numeric", unit=ANY_UNIT)
        if levels is None
        else Feature(str(name), "nominal", levels=tuple(map(str, levels)))
        for name, levels in zip(names, vars(coding)["levels"] if coding else [None] * len(names), strict=True)
    )
    classes = tuple(map(str, state["classes_"])) if problem.n_classes else None
    table = Table(problem, np.arange(problem.n_rows), features, "y", classes)
    model = model_from_arrays(_flattened(old["learned"], "model") if "learned" in old else _of_setting(old), problem)
    facts = {"protocol": state["protocol"] or 2, "folds": int(state["folds"]), "seed": int(state["seed"])}
    facts |= {
        "metric": state["metric"],
        "grid": None if state["grid"] is None else Grid.from_dict(state["grid"]).as_dict(),
    }
    facts |= {name: state.pop(f"{name}_") for name in ("notes", "nested_score", "settings")}
    return state | {"_tuned": TunedModel(table, model, facts).to_arrays()}


def _flattened(value: Any, name: str) -> Arrays:
    """A learned model, as the service stored it in protocol 2."""
    if isinstance(value, _Fields):
        parts = vars(value)
    elif isinstance(value, list):
        parts = {"length": len(value), **{str(index): each for index, each in enumerate(value)}}
    else:
        return {name: np.asarray(value)}
    return {key: array for part, each in parts.items() for key, array in _flattened(each, f"{name}.{part}").items()}


def _of_setting(old: dict[str, Any]) -> Arrays:
    arrays = {"setting": np.array(json.dumps(old["setting"].as_dict())), "rank": np.argsort(old["_references"])}
    first_step: partial[Any] = old["_space"].steps[0]
    return arrays | ({"columns": first_step.keywords["indices"]} if first_step.func is np.take else {})
