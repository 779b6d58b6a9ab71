"""Honestly tuned k-NN as a gold standard."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beatknn.estimators import TunedKNNClassifier, TunedKNNRegressor, load_model

    __version__: str

__all__ = ["TunedKNNClassifier", "TunedKNNRegressor", "__version__", "load_model"]


def __getattr__(name: str) -> Any:
    """Load on first use: every command imports this package, and most need no scikit-learn."""
    if name == "__version__":
        from importlib.metadata import version

        return version("beatknn")
    if name in __all__:
        from importlib import import_module

        return getattr(import_module("beatknn.estimators"), name)
    raise AttributeError(f"module 'beatknn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
