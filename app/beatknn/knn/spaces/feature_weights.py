"""Feature weights, each fitted on a fold's training rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from beatknn.knn.spaces.nca import learn_weights
from beatknn.knn.spaces.scalings import standardised
from beatknn.problem import Floats, Ints, Problem

# Below this a correlation is rounding error, which would depend on the order of the classes.
_NO_CORRELATION = 1e-12


@dataclass(frozen=True)
class FeatureWeighting:
    fit: Callable[[Problem, Floats], Floats]
    """From the training rows and their scaling's weights."""
    words: str
    supervised: bool = True
    """It reads the target."""
    by_descent: bool = False
    """It lowers k-NN's own error by gradient descent, which is slow and makes the leave-one-out loss optimistic."""

    def __call__(self, train: Problem, scale: Floats) -> Floats:
        return self.fit(train, scale)


def group_means(values: Floats, codes: Ints, n_codes: int = 0) -> tuple[Floats, Ints]:
    """The mean row of each code (0 where it has none), and the codes' counts."""
    counts = np.bincount(codes, minlength=n_codes)
    sums = np.zeros((len(counts), values.shape[1]))
    present = counts > 0
    starts = (np.cumsum(counts) - counts)[present]
    # numpy has a faster sort for small integers.
    order = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")
    sums[present] = np.add.reduceat(values.take(order, axis=0), starts)
    return sums / np.maximum(counts, 1)[:, None], counts


def _none(train: Problem, scale: Floats) -> Floats:
    return np.ones(train.n_features)


def _correlation(train: Problem, scale: Floats) -> Floats:
    """|Pearson's r|; with a nominal side the correlation ratio η; with two, Cramér's V."""
    target = train.y[:, None]
    if train.n_classes:
        weights = _correlation_ratio(train.X, train.labels)
    else:
        weights = np.abs(standardised(target)[:, 0] @ standardised(train.X)) / train.n_rows
    for column in np.flatnonzero(train.nominal):
        codes = train.X[:, column].astype(np.int64)
        weights[column] = _cramers_v(codes, train.labels) if train.n_classes else _correlation_ratio(target, codes)[0]
    return np.where(weights > _NO_CORRELATION, weights, 0.0)


def _correlation_ratio(values: Floats, codes: Ints) -> Floats:
    means, counts = group_means(standardised(values), codes)
    return np.asarray(np.sqrt(counts @ means**2 / len(codes)))


def _cramers_v(codes: Ints, labels: Ints) -> float:
    by_code, by_label = np.bincount(codes), np.bincount(labels)
    freedom = min(np.count_nonzero(by_code), np.count_nonzero(by_label)) - 1
    cells, counts = np.unique(codes * len(by_label) + labels, return_counts=True)
    code, label = np.divmod(cells, len(by_label))
    phi_squared = float(np.sum(counts**2 / (by_code[code] * by_label[label]))) - 1
    return float(np.sqrt(phi_squared / freedom)) if freedom and phi_squared > _NO_CORRELATION else 0.0


FEATURE_WEIGHTS = {
    "none": FeatureWeighting(_none, "", supervised=False),
    "correlation": FeatureWeighting(_correlation, "correlation feature weights"),
    "learned": FeatureWeighting(learn_weights, "learned feature weights", by_descent=True),
}
