"""The linear vote: a weighted ridge regression on a query's neighbours, for several k in one pass."""

import numpy as np

from beatknn.jit import kernel
from beatknn.knn.search import Indices
from beatknn.problem import Floats, Ints

RIDGE = 0.03


@kernel(fastmath={"reassoc"})
def local_linear_predictions(
    indices: Indices, weights: Floats, points: Floats, queries: Floats, scale: Floats, y: Floats, ks: Ints
) -> Floats:
    """(rows, ks): the value at each query of a weighted ridge regression on its k neighbours."""
    d = len(scale)
    result = np.empty((len(indices), len(ks)))
    # Column d is the target. Means and scatter are updated one neighbour at a time (Welford).
    mean, step, slope = np.empty(d + 1), np.empty(d + 1), np.empty(d)
    scatter, factor = np.empty((d + 1, d + 1)), np.empty((d + 1, d + 1))
    for row in range(len(indices)):
        mean[:], scatter[:], total, slot = 0.0, 0.0, 0.0, 0
        low = high = base = y[indices[row, 0]]
        for j in range(ks[-1]):
            other, weight = indices[row, j], weights[row, j]
            for a in range(d):
                step[a] = (points[other, a] - queries[row, a]) * scale[a] - mean[a]
            step[d] = y[other] - base - mean[d]
            share = weight / (total + weight)
            for a in range(d + 1):
                mean[a] += share * step[a]
                push = share * total * step[a]
                for b in range(a + 1):
                    scatter[a, b] += push * step[b]
            total += weight
            low, high = min(low, y[other]), max(high, y[other])
            if j + 1 == ks[slot]:
                value = base + mean[d] - _ridge_offset(scatter, mean, factor, slope)
                margin = (high - low) / 2
                result[row, slot] = min(max(value, low - margin), high + margin)
                slot += 1
    return result


@kernel(fastmath={"reassoc"})
def _ridge_offset(scatter: Floats, mean: Floats, factor: Floats, solved: Floats) -> float:
    """slope · mean, by Cholesky's method. Row d of the factor solves for the target."""
    d = len(solved)
    trace = 0.0
    for a in range(d):
        trace += scatter[a, a] + mean[a] * mean[a]
    if not 1e-290 < trace < 1e290:
        return 0.0
    offset = 0.0
    for a in range(d):
        pivot, rest = scatter[a, a] + RIDGE * trace / d, mean[a]
        for c in range(a):
            pivot -= factor[a, c] * factor[a, c]
            rest -= factor[a, c] * solved[c]
        inverse = 1 / np.sqrt(pivot)
        solved[a] = rest * inverse
        for b in range(a + 1, d + 1):
            value = scatter[b, a]
            for c in range(a):
                value -= factor[b, c] * factor[a, c]
            factor[b, a] = value * inverse
        offset += factor[d, a] * solved[a]
    return offset
