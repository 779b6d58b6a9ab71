"""The compiled loops. Each works on one row at a time, so a row's result does not depend on its batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import kernel

Array = NDArray[Any]
"""Coordinates and weights are float32. The same code runs in float64, which the tests of the gradients use."""

REORDER_SUMS = {"reassoc", "contract", "nsz"}
SOFTENING = 1e-6
"""Added to squared distances, so that the root has a gradient at 0."""


@kernel()
def interpolate(slots: Array, fractions: Array, features: Array, offsets: Array, values: Array, out: Array) -> None:
    """out[i, c] is curve c at row i: a fraction of the way from its value at the row's slot to the next."""
    for i in range(out.shape[0]):
        for c in range(out.shape[1]):
            feature = np.uint64(features[c])
            at = np.uint64(offsets[c] + slots[i, feature])
            out[i, c] = values[at] + fractions[i, feature] * (values[at + np.uint64(1)] - values[at])


@kernel()
def interpolate_gradient(slots: Array, fractions: Array, gradient: Array, out: Array) -> None:
    """Adds to `out` the gradient by each slot's value, when curve c belongs to feature c."""
    for i in range(gradient.shape[0]):
        for c in range(gradient.shape[1]):
            at, upper = np.uint64(slots[i, c]), fractions[i, c] * gradient[i, c]
            out[at] += gradient[i, c] - upper
            out[at + np.uint64(1)] += upper


@kernel()
def add_effects(slots: Array, fractions: Array, effects: Array, out: Array) -> None:
    """Adds to out[i] the interpolated row of `effects` (slots, outputs) of each of row i's features."""
    for i in range(slots.shape[0]):
        for feature in range(slots.shape[1]):
            at, fraction = np.uint64(slots[i, feature]), fractions[i, feature]
            for c in range(out.shape[1]):
                out[i, c] += effects[at, c] + fraction * (effects[at + np.uint64(1), c] - effects[at, c])


@kernel()
def count_ballots(ballots: Any, chosen: Array, weights: Array, votes: Array) -> None:
    """Adds to votes[i] the ballots chosen[i], each times its weight."""
    for i in range(chosen.shape[0]):
        for j in range(chosen.shape[1]):
            for entry in range(ballots.starts[chosen[i, j]], ballots.starts[chosen[i, j] + 1]):
                votes[i, ballots.classes[entry]] += weights[i, j] * ballots.shares[entry]


@kernel()
def count_ballots_gradient(ballots: Any, chosen: Array, by_vote: Array, by_weight: Array) -> None:
    for i in range(chosen.shape[0]):
        for j in range(chosen.shape[1]):
            for entry in range(ballots.starts[chosen[i, j]], ballots.starts[chosen[i, j] + 1]):
                by_weight[i, j] += by_vote[i, ballots.classes[entry]] * ballots.shares[entry]


@kernel(fastmath=REORDER_SUMS)
def pair_distances(queries: Array, references: Array, neighbours: Array, manhattan: bool, out: Array) -> None:
    """out[i, j] is the Manhattan or the squared Euclidean distance from query i to its neighbour j."""
    zero = np.float32(0)
    for i in range(neighbours.shape[0]):
        for j in range(neighbours.shape[1]):
            row, total = np.uint64(neighbours[i, j]), zero
            if manhattan:
                for c in range(queries.shape[1]):
                    total += abs(queries[i, c] - references[row, c])
            else:
                for c in range(queries.shape[1]):
                    difference = queries[i, c] - references[row, c]
                    total += difference * difference
            out[i, j] = total


@kernel(fastmath=REORDER_SUMS)
def pair_gradient(
    queries: Array,
    references: Array,
    neighbours: Array,
    manhattan: bool,
    slopes: Array,
    by_query: Array,
    by_reference: Array,
) -> None:
    """Adds slopes[i, j] times the pair's difference, or its sign, to the query, and takes it from the neighbour."""
    zero = np.float32(0)
    for i in range(neighbours.shape[0]):
        for j in range(neighbours.shape[1]):
            row, slope = np.uint64(neighbours[i, j]), slopes[i, j]
            if manhattan:
                for c in range(queries.shape[1]):
                    difference = queries[i, c] - references[row, c]
                    push = (slope if difference > zero else zero) - (slope if difference < zero else zero)
                    by_query[i, c] += push
                    by_reference[row, c] -= push
            else:
                for c in range(queries.shape[1]):
                    push = slope * (queries[i, c] - references[row, c])
                    by_query[i, c] += push
                    by_reference[row, c] -= push
