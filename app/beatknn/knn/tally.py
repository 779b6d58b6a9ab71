"""Kernels that count votes. The cost of a row is its neighbours', whatever the number of classes."""

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import kernel
from beatknn.problem import Bools, Floats, Ints

Indices = NDArray[np.int32]

RIDGE = 0.03


@kernel()
def add_class_losses(
    indices: Indices,
    weights: Floats,
    labels: Ints,
    truths: Ints,
    train: Bools,
    row_weights: Floats,
    n_classes: int,
    sums: Floats,
) -> None:
    """For every k, add training rows' Brier scores to sums[0] and test rows' errors to sums[1]."""
    k = sums.shape[1]
    votes, first = np.zeros(n_classes), np.zeros(n_classes, np.int64)
    for row in range(len(indices)):
        truth, row_weight = truths[row], row_weights[row]
        # Nothing is lost before the first neighbour of another class.
        start, own = 0, 0.0
        while start < k and labels[np.uint32(indices[row, start])] == truth:
            own += weights[row, start]
            start += 1
        if train[row]:
            # With the others' votes v and their sum s, the Brier score is (Σv² + s²) / (own + s)².
            others = squares = 0.0
            for j in range(np.uint64(start), np.uint64(k)):
                label, weight = np.uint64(labels[np.uint32(indices[row, j])]), weights[row, j]
                against = weight * (label != np.uint64(truth))
                before = votes[label]
                votes[label] = before + against
                squares += against * (2 * before + against)
                others += against
                own += weight - against
                sums[0, j] += row_weight * (squares + others * others) / ((own + others) * (own + others))
        else:
            votes[truth], first[truth], best = own, 0, truth
            for j in range(start, k):
                voted = labels[indices[row, j]]
                if votes[voted] == 0:
                    first[voted] = j
                votes[voted] += weights[row, j]
                if votes[voted] > votes[best] or (votes[voted] == votes[best] and first[voted] < first[best]):
                    best = voted
                sums[1, j] += row_weight * (best != truth)
        if n_classes <= k:
            votes[:] = 0.0
        else:
            votes[truth] = 0.0
            for j in range(start, k):
                votes[labels[indices[row, j]]] = 0.0


@kernel()
def add_mean_losses(
    indices: Indices,
    weights: Floats,
    y: Floats,
    truths: Floats,
    train: Bools,
    row_weights: Floats,
    squared: bool,
    sums: Floats,
) -> None:
    """For every k, add training rows' errors to sums[0] and test rows' to sums[1]."""
    for row in range(len(indices)):
        part = 0 if train[row] else 1
        total = offset = 0.0
        for j in range(sums.shape[1]):
            total += weights[row, j]
            offset += weights[row, j] * (y[np.uint32(indices[row, j])] - truths[row])
            error = offset / total
            sums[part, j] += row_weights[row] * (error * error if squared else abs(error))


@kernel()
def count_classes(indices: Indices, weights: Floats, labels: Ints, shares: Floats, winners: Floats) -> None:
    """Fill each row's class shares and its winner: of tied classes, the one with the nearest neighbour."""
    for row in range(len(indices)):
        total = 0.0
        for j in range(weights.shape[1]):
            shares[row, labels[indices[row, j]]] += weights[row, j]
            total += weights[row, j]
        best = labels[indices[row, 0]]
        for j in range(weights.shape[1]):
            if shares[row, labels[indices[row, j]]] > shares[row, best]:
                best = labels[indices[row, j]]
        winners[row] = best
        for label in range(shares.shape[1]):
            shares[row, label] /= total


@kernel(fastmath={"reassoc"})
def local_planes(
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


@kernel()
def add_to_sketch(indices: Indices, shares: Floats, class_keys: Ints, rows: Ints, sketch: Floats) -> None:
    """Count-sketch: add each neighbour's share, with a sign, to a bucket picked by (row, its class)."""
    for row in range(len(indices)):
        for j in range(shares.shape[1]):
            bits = np.uint64(rows[row] * 2_097_169 + class_keys[indices[row, j]] + 1)
            bits *= np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            sign = 1.0 - 2.0 * (bits >> np.uint64(63))
            sketch[(bits >> np.uint64(32)) & np.uint64(len(sketch) - 1)] += sign * shares[row, j]
