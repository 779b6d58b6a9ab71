"""Whether each feature, taken alone, says anything about the target."""

import numpy as np
from scipy.special import chdtrc

from beatknn.complexity.engine.data import PreparedData, blocks, commonest
from beatknn.problem import Floats, Ints

MOST_TESTED_ROWS = 20_000
_MOST_BINS, _MOST_CLASSES = 8, 32
_ROWS_A_CELL = 10


def independence_p_values(data: PreparedData, rows: Ints) -> Floats:
    """Pearson's χ² test of each binned feature against the class, or the binned target.

    Unlike a comparison of means, it also sees classes that differ only in spread.
    """
    target = commonest(data.labels[rows], _MOST_CLASSES) if data.n_classes else _binned(data.y[rows, None], 4)[:, 0]
    n_targets = int(target.max()) + 1
    n_bins = int(np.clip(len(rows) // (_ROWS_A_CELL * len(np.unique(target))), 2, _MOST_BINS))
    p_values = np.empty(len(data.nominal))
    for block in blocks(len(p_values), max(len(rows), 2 * n_bins * n_targets)):
        values = data.raw[rows, block]
        bins = _binned(values, n_bins)
        for feature in np.flatnonzero(data.nominal[block]):
            bins[:, feature] = commonest(values[:, feature], 2 * n_bins)
        shape = (values.shape[1], 2 * n_bins, n_targets)
        cells = (np.arange(shape[0]) * shape[1] + bins) * n_targets + target[:, None]
        p_values[block] = _chi_squared(np.bincount(cells.ravel(), minlength=int(np.prod(shape))).reshape(shape))
    return p_values


def _binned(values: Floats, n_bins: int) -> Ints:
    """Bins of equal count. A value that many rows share at an edge gets a bin of its own."""
    ordered = np.sort(values, axis=0)
    bins = np.zeros(values.shape, np.int64)
    for edge in ordered[np.arange(1, n_bins) * len(values) // n_bins]:
        at_edge = values == edge
        above = values > edge
        bins += above
        bins += above | (at_edge & (at_edge.sum(axis=0) > 1))
    return bins


def _chi_squared(tables: Ints) -> Floats:
    by_bin, by_target = tables.sum(axis=2, keepdims=True), tables.sum(axis=1, keepdims=True)
    expected = by_bin * by_target / tables[0].sum()
    statistic = ((tables - expected) ** 2 / np.where(expected > 0, expected, 1)).sum(axis=(1, 2))
    freedom = ((by_bin > 0).sum(axis=(1, 2)) - 1) * ((by_target > 0).sum(axis=(1, 2)) - 1)
    return np.where(freedom > 0, chdtrc(np.maximum(freedom, 1), statistic), 1.0)
