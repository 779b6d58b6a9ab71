"""Lets estimators that earlier releases pickled be loaded: a pickle names the module in which each class then was."""

import sys
from importlib import import_module

_OLD_PATHS = {
    "distances": "grid.spaces",
    "estimators_frames": "frames",
    "learned.additive.model": "learned.additive",
    "learned.encoding.coding": "learned.encoding",
    "learned.encoding.curves": "learned.encoding",
    "learned.encoding.target": "learned.encoding",
    "learned.fitting": "learned.training",
    "learned.members.member": "learned.training",
    "learned.members.space": "learned.space",
    "model": "grid.model",
    "scalings": "grid.scalings",
    "search._types": "search",
    "spaces": "grid.spaces",
    "spaces.distances": "grid.spaces",
    "spaces.scalings": "grid.scalings",
    "spaces.space": "grid.spaces",
}
"""Both paths are below `beatknn.knn`."""


def register() -> None:
    """A pickle names its estimator first, so it is enough that the estimators' module calls this."""
    for old, new in _OLD_PATHS.items():
        sys.modules[f"beatknn.knn.{old}"] = import_module(f"beatknn.knn.{new}")
