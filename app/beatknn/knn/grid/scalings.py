"""Scalings of numeric features, each fitted on a fold's training values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from beatknn.jit import for_kernels, kernel
from beatknn.problem import Bools, Floats, Ints

Transform = Callable[[Floats], Floats]


class FittedScaling(NamedTuple):
    weights: Floats
    transform: Transform | None = None
    """None if multiplying by the weights is all there is to do. Folds then share one array of values."""
    origin: Floats | None = None
    """The values that are scaled to 0, if not 0 itself. Only a distance that measures angles depends on them."""


@dataclass(frozen=True)
class Scaling:
    fit: Callable[[Floats, Bools], FittedScaling]
    """From the training values, and which columns are nominal."""
    words: str
    sorts: bool = False
    """It sorts every column, and gives each fold values of its own."""

    def __call__(self, values: Floats, nominal: Bools) -> FittedScaling:
        return self.fit(values, nominal)


def reciprocal(spread: Floats) -> Floats:
    """1 / spread, and 0 where there is none."""
    result: Floats = np.divide(1.0, spread, out=np.zeros_like(spread), where=spread >= np.finfo(float).tiny)
    return result


@kernel()
def _widen_ranges(values: Floats, low: Floats, high: Floats) -> None:
    for row in range(len(values)):
        for column in range(len(low)):
            low[column] = min(low[column], values[row, column])
            high[column] = max(high[column], values[row, column])


def _ranges(values: Floats) -> tuple[Floats, Floats]:
    """Each column's least value and span. numpy is slow to reduce along a narrow table."""
    low, high = values[0].copy(), values[0].copy()
    _widen_ranges(values, low, high)
    with np.errstate(over="ignore", invalid="ignore"):
        return low, high - low


@kernel()
def _add_moments(values: Floats, low: Floats, scale: Floats, mean: Floats, squares: Floats) -> None:
    """Fills zeros with each column's mean of (values - low) · scale, and its sum of squared deviations."""
    for row in range(len(values)):
        for column in range(len(low)):
            mean[column] += (values[row, column] - low[column]) * scale[column]
    for column in range(len(low)):
        mean[column] /= len(values)
    for row in range(len(values)):
        for column in range(len(low)):
            squares[column] += ((values[row, column] - low[column]) * scale[column] - mean[column]) ** 2


def standardiser(values: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and 1 / standard deviation, safe for any offset and magnitude."""
    values = for_kernels(values)
    low, span = _ranges(values)
    mean, squares = np.zeros(len(low)), np.zeros(len(low))
    _add_moments(values, low, reciprocal(span), mean, squares)
    return low + mean * span, reciprocal(np.sqrt(squares / len(values)) * span)


def standardised(values: Floats) -> Floats:
    centre, scale = standardiser(values)
    centred = values - centre
    centred *= scale
    return centred


def _none(values: Floats, nominal: Bools) -> FittedScaling:
    return FittedScaling(np.ones(len(nominal)))


def _minmax(values: Floats, nominal: Bools) -> FittedScaling:
    low, span = _ranges(for_kernels(values))
    return FittedScaling(np.where(nominal, 1.0, reciprocal(span)), origin=np.where(nominal, 0.0, low))


def _zscore(values: Floats, nominal: Bools) -> FittedScaling:
    mean, scale = standardiser(values)
    return FittedScaling(np.where(nominal, 1.0, scale), origin=np.where(nominal, 0.0, mean))


def _rank(values: Floats, nominal: Bools) -> FittedScaling:
    """(training values below + half of those equal) / training rows."""
    columns = np.array(values.T, order="C")
    columns.sort(axis=1)
    varies = nominal | (columns[:, 0] < columns[:, -1])
    return FittedScaling(varies.astype(float), partial(_mid_ranks, columns, nominal))


def _mid_ranks(sorted_columns: Floats, nominal: Bools, values: Floats) -> Floats:
    ranks = np.array(values.T, order="C")
    for column in np.flatnonzero(~nominal):
        _to_mid_ranks(sorted_columns[column], ranks[column], ranks[column].argsort())
    return np.ascontiguousarray(ranks.T)


@kernel()
def _to_mid_ranks(known: Floats, values: Floats, order: Ints) -> None:
    below = up_to = 0
    for at in order:
        while below < len(known) and known[below] < values[at]:
            below += 1
        while up_to < len(known) and known[up_to] <= values[at]:
            up_to += 1
        values[at] = (below + up_to) / (2 * len(known))


SCALINGS = {
    "none": Scaling(_none, "no scaling"),
    "minmax": Scaling(_minmax, "minmax scaling"),
    "zscore": Scaling(_zscore, "zscore scaling"),
    "rank": Scaling(_rank, "rank scaling", sorts=True),
}
