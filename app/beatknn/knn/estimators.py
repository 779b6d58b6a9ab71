"""The path by which version 0.1's pickles name the estimators. See `old_pickles`."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("TunedKNNClassifier", "TunedKNNRegressor"):
        raise AttributeError(name)
    return getattr(import_module("beatknn"), name)
