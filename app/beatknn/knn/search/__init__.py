"""Exact nearest neighbours."""

from beatknn.knn.search._api import (
    MAX_P,
    MIN_P,
    FoldSearch,
    FoldView,
    Neighbours,
    nearest,
    search_seconds,
    warm_up,
)

__all__ = ["MAX_P", "MIN_P", "FoldSearch", "FoldView", "Neighbours", "nearest", "search_seconds", "warm_up"]
