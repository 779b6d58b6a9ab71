"""Exact nearest neighbours: filter in float32, decide in float64.

The distance is (Σ (weight·δ)^p)^(1/p), or the largest weight·δ for p = inf, where δ is |x - y|, or 0 or 1 in a
nominal column. Distances are compared after rounding to 28 bits, and ties go to the lower index.

A *view* (`FoldView`) is the whole table in the coordinates that one fold fitted on its training rows. Folds fit nearly
the same coordinates, so one pass over the rows finds the candidates for all of them.

    _api      checks the input and cuts it into parts
    _engine   picks the method by shape, and repeats steps 2 and 3 for the queries that are not yet certain
    1. _space     one float32 space whose distances are lower bounds in every view (fold)
    2. _tree or _products fill a _pool with the rows whose bounds are lowest, and a cutoff that all others exceed
    3. _rerank    ranks the pool by _exact distances in each view; a list is certain once its last distance is
                  below the cutoff

Only step 3 decides anything, and its arithmetic for a pair of rows is the same whichever way the pair got there.
So the method, the batches and the threads change the time, never the result. docs/architecture.md has more.
"""

from beatknn.knn.search._engine import FoldSearch, nearest, search_seconds, warm_up
from beatknn.knn.search._exact import MAX_P, MIN_P, FoldView, Neighbours
from beatknn.knn.search._exact import Ints32 as Indices

__all__ = [
    "MAX_P",
    "MIN_P",
    "FoldSearch",
    "FoldView",
    "Indices",
    "Neighbours",
    "nearest",
    "search_seconds",
    "warm_up",
]
