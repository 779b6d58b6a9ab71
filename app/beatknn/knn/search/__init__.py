"""Exact nearest neighbours: filter in float32, decide in float64.

The distance is (Σ (weight·δ)^p)^(1/p), or the largest weight·δ for p = inf, where δ is |x - y|, or 0 or 1 in a
nominal column. Distances are compared after rounding to 28 bits, and ties go to the lower index.

A *view* (`FoldView`) is the whole table in the coordinates that one fold fitted on its training rows. Folds fit nearly
the same coordinates, so one pass over the rows finds the candidates for all of them.

    _engine   checks the input, picks the method by shape, and repeats steps 2 and 3 until each query is certain
    1. _bounds    one float32 space whose distances are lower bounds in every view
    2. _tree      fills a pool with the rows whose bounds are lowest; wide Euclidean data uses matrix products instead
    3. _rerank    ranks the pool by `_exact` distances in each view; a list is certain once its last distance is
                  below the bound of every row outside the pool. Given labels, it skips lists of one class
    _scan     measures tiles of rows as step 3 would, where a search is too small to repay steps 1 and 2
    vectors   the small language in which the kernels' vector instructions are written

Only step 3 decides anything, and its arithmetic for a pair of rows is the same whichever way the pair got there.
So the method, the batches and the threads change the time, never the result. docs/architecture.md has more.
"""

from beatknn.knn.search._engine import FoldSearch, Index, nearest, search_seconds, warm_up
from beatknn.knn.search._exact import MAX_P, MIN_P, NO_KEY, FoldView, Lists, Neighbours, read_keys
from beatknn.knn.search._exact import Ints32 as Indices
from beatknn.knn.search._scan import PointIndex

__all__ = [
    "MAX_P",
    "MIN_P",
    "NO_KEY",
    "FoldSearch",
    "FoldView",
    "Index",
    "Indices",
    "Lists",
    "Neighbours",
    "PointIndex",
    "nearest",
    "read_keys",
    "search_seconds",
    "warm_up",
]
