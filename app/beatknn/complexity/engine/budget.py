"""How many rows and pairs of classes Lorena's measures are computed on, and about how long the shards take.

It depends on the data's shape alone, so every machine draws the same sample. The estimate for one pair of classes
decides how many pairs are drawn, so it is part of the measures' definition and must not be recalibrated.
"""

from dataclasses import dataclass
from math import isqrt

from beatknn.complexity.engine.data import number_width
from beatknn.complexity.engine.options import Options
from beatknn.problem import Problem

_MOST_COLUMN_ROWS = 100_000
_MOST_CELLS = 8_000_000
_MOST_PRODUCTS = 5 * 10**9
"""Of rows × columns × the lesser of the two: one step of a matrix factorisation."""
_MOST_PAIRS, _FEWEST_PAIRS, _PAIR_SECONDS = 500, 10, 30.0
_FULL_SAMPLE_FEATURES = 100
"""With more features than this, `Options.sample` shrinks so that the work stays the same."""


@dataclass(frozen=True)
class Budget:
    """The sizes of the samples, and the estimated core-seconds of each shard in `shards.py`."""

    column_rows: int
    class_pairs: int
    geometry_rows: int
    whole_seconds: float
    column_seconds: float
    geometry_seconds: float


def affordable_rows(width: int, most: int) -> int:
    """How many rows of this many columns can be held and factorised."""
    by_work = max(_MOST_PRODUCTS // width**2, isqrt(_MOST_PRODUCTS // width))
    return max(min(most, _MOST_CELLS // width, by_work), 50)


def budget(problem: Problem, options: Options) -> Budget:
    width, n_classes = number_width(problem.X, problem.nominal), problem.n_classes
    column_rows = min(problem.n_rows, affordable_rows(width, _MOST_COLUMN_ROWS))

    pair_rows = 2 * column_rows / max(n_classes, 2)
    rank = min(pair_rows, width)
    pair_seconds = 2e-3 + pair_rows * (4e-6 + 2e-7 * width + 2e-9 * rank**2 + 1e-10 * rank * width)
    affordable_pairs = max(min(int(_PAIR_SECONDS / pair_seconds), _MOST_PAIRS), _FEWEST_PAIRS)
    class_pairs = min(n_classes * (n_classes - 1) // 2, affordable_pairs)

    shrunk = isqrt(int(options.sample) ** 2 * _FULL_SAMPLE_FEATURES // problem.n_features)
    geometry_rows = min(problem.n_rows, int(options.sample), max(shrunk, 100))
    return Budget(
        column_rows,
        class_pairs,
        geometry_rows,
        whole_seconds=0.01 + 2e-7 * problem.X.size + 1e-8 * n_classes**2 * problem.n_features,
        column_seconds=column_rows * width * (5e-8 + 1e-10 * min(column_rows, width)) + class_pairs * pair_seconds,
        geometry_seconds=0.005 + geometry_rows**2 * (8e-9 + 4e-10 * problem.n_features),
    )
