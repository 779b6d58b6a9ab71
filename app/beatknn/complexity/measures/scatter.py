"""How far rows lie from their class's mean, and the class means from each other."""

from dataclasses import dataclass

import numpy as np

from beatknn.complexity.engine.data import PreparedData, blocks
from beatknn.complexity.engine.options import unit_range
from beatknn.problem import Floats, Ints


@dataclass(frozen=True, eq=False)
class Scatter:
    """Squared distances, all in one arbitrary unit."""

    within: Floats
    """(rows,) From each row to its class's mean."""
    between: Floats
    """(classes,) From each class's mean to the mean of all rows."""
    total: Floats
    """(features,) Each feature's part of the squared distances from the rows to their mean."""
    fisher: Floats
    """(features,) Eq. 1, with both its terms summed over the pairs of classes; 0 on a constant feature."""


def class_means(values: Floats, labels: Ints) -> Floats:
    """Exact where a class is constant, so that its variance is exactly 0."""
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)
    starts = np.cumsum(sizes) - sizes
    first = values[order[starts]]
    sums = np.add.reduceat(values[order] - first[labels[order]], starts)
    return np.asarray(first + sums / sizes[:, None])


def scatter(data: PreparedData) -> Scatter:
    sizes, n_features = data.class_sizes, data.values.shape[1]
    spans = np.ptp(data.values, axis=0)
    spans[data.nominal] = spans[data.nominal] > 0
    weights = (spans / (spans.max() or 1.0)) ** 2
    within, between = np.zeros(data.n_rows), np.zeros(len(sizes))
    total, apart, spread = np.zeros((3, n_features))

    def add(features: Ints, to_class: Floats, to_all: Floats, among_means: Floats) -> None:
        within[:] += to_class @ weights[features]
        between[:] += to_all @ weights[features]
        total[features] = (to_class.sum(axis=0) + sizes @ to_all) * weights[features]
        apart[features] = len(sizes) * among_means
        spread[features] = (len(sizes) - 1) * (1 / sizes[data.labels]) @ to_class

    numeric = np.flatnonzero(~data.nominal)
    for block in blocks(len(numeric), data.n_rows):
        add(numeric[block], *_numeric(unit_range(data.values[:, numeric[block]]), data.labels, sizes))
    for feature in np.flatnonzero(data.nominal):
        add(np.array([feature]), *_nominal(data.values[:, feature].astype(np.int64), data.labels, sizes))
    with np.errstate(divide="ignore", invalid="ignore"):
        return Scatter(within, between, total, np.where(apart > 0, apart / spread, 0.0))


def _numeric(values: Floats, labels: Ints, sizes: Ints) -> tuple[Floats, Floats, Floats]:
    means = class_means(values, labels)
    overall = sizes @ means / len(values)
    return (values - means[labels]) ** 2, (means - overall) ** 2, means.var(axis=0) * len(sizes)


def _nominal(codes: Ints, labels: Ints, sizes: Ints) -> tuple[Floats, Floats, Floats]:
    """As indicator columns scaled so that two values lie 1 apart, without building those columns."""
    n_levels = int(codes.max()) + 1
    cells, cell_of, counts = np.unique(labels * n_levels + codes, return_inverse=True, return_counts=True)
    label, level = np.divmod(cells, n_levels)
    share = counts / sizes[label]
    purity = np.bincount(label, share**2)

    def from_means_to(centre: Floats) -> Floats:
        return np.asarray(np.maximum(purity - 2 * np.bincount(label, share * centre[level]) + centre @ centre, 0) / 2)

    to_class = (1 - 2 * share[cell_of] + purity[labels]) / 2
    to_all = from_means_to(np.bincount(codes) / len(codes))
    among_means = from_means_to(np.bincount(level, share) / len(sizes)).sum(keepdims=True)
    return to_class[:, None], to_all[:, None], among_means
