"""Released names that have moved. Programs and pickles that use the old ones keep working.

To move a released module or rename a released name, add a line to `MOVED`. New code uses the new names.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

MOVED = {
    # "old module": "new module" serves every name that the new module has.
    "knn.cheap": "knn.reduction.trade_off",
    "knn.distances": "knn.spaces.distances",
    "knn.estimators_frames": "knn.frames",
    "knn.scalings": "knn.spaces.scalings",
    "knn.spaces": "knn.spaces.space",
    "knn.tuning": "knn.tuning.nested_cv",
    "reproduce.kordos": "reproduce.kordos.run",
    "reproduce.sanchez": "reproduce.sanchez.run",
    # "old module:old name": "new module:new name" serves one name.
    "complexity:Complexity": "complexity.engine.run:ComplexityRun",
    "complexity:Ranking": "complexity.summary.placing:DatasetRanking",
    "knn.cheap:CheapPrediction": "knn.reduction.trade_off:SpeedTradeOff",
    "knn.cheap:cheap_seconds": "knn.reduction.trade_off:trade_off_seconds",
    "knn.reduction.trade_off:CheapPrediction": "knn.reduction.trade_off:SpeedTradeOff",
    "knn.reduction.trade_off:cheap_seconds": "knn.reduction.trade_off:trade_off_seconds",
    "problem:Metric": "problem:MetricName",
    "problem:METRICS": "metrics.released:NAMES_BY_TASK",
    "problem:higher_is_better": "metrics.released:higher_is_better",
}
"""Paths are below `beatknn`. The old module may still exist, or be gone."""

_OLD_MODULES = {f"beatknn.{old.partition(':')[0]}" for old in MOVED}


def _renamed(old_module: str) -> list[str]:
    prefix = old_module.removeprefix("beatknn.") + ":"
    return [old.removeprefix(prefix) for old in MOVED if old.startswith(prefix)]


def _look_up(old_module: str, name: str) -> Any:
    """The `__getattr__` of an old module: Python calls it for the names that the module lacks."""
    short = old_module.removeprefix("beatknn.")
    if new := MOVED.get(f"{short}:{name}"):
        module, _, new_name = new.partition(":")
        return getattr(import_module(f"beatknn.{module}"), new_name)
    if short in MOVED and name == "__all__":
        return [*getattr(import_module(f"beatknn.{MOVED[short]}"), "__all__", ()), *_renamed(old_module)]
    if short in MOVED and not name.startswith("__") and not _is_submodule(old_module, name):
        return getattr(import_module(f"beatknn.{MOVED[short]}"), name)
    raise AttributeError(f"module {old_module!r} has no attribute {name!r}")


def _is_submodule(package: str, name: str) -> bool:
    """`from package import submodule` asks for the attribute first, which must not start an import of another."""
    path = vars(sys.modules[package]).get("__path__")
    return bool(path and PathFinder.find_spec(name, path))


class _GoneModuleLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_look_up, module.__name__)


class _KeptModuleLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module).get("__all__", []).extend(_renamed(module.__name__))
        vars(module)["__getattr__"] = partial(_look_up, module.__name__)


class OldModuleFinder(MetaPathFinder):
    """Makes each old module importable, and gives it the names that have left it."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(name, _GoneModuleLoader())
        spec.loader = _KeptModuleLoader(name, spec.origin)
        return spec
