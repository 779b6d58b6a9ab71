"""Feature weights, each fitted on a fold's training rows.

An anchor row picks each of its nearest rows with probability softmax(-distance). A fixed number of Adam
steps lowers the error of that pick, and a penalty pulls back to the start, the more the fewer rows there
are. Nothing is random: the rows arrive shuffled, in row-rank order. If the rows have times, an anchor picks among
earlier rows only.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import for_kernels, kernel
from beatknn.knn.folds import left_out_together, n_possible_neighbours
from beatknn.knn.grid.scalings import reciprocal, standardised
from beatknn.knn.search import nearest
from beatknn.problem import Bools, Floats, Ints, Problem

# Feature weights and linear maps learned by neighbourhood components analysis (NCA).

ROUNDS = 3
STEPS = 8
ANCHORS = 1000
CANDIDATES = 32
REFERENCES = 20_000
WEIGHT_RATE, WEIGHT_PULL = 0.2, 1.0
MAP_RATE, MAP_PULL = 0.06, 3.0
SHARP = 3.0
FLOOR = 0.1

Candidates = NDArray[np.int32]


def learn_weights(train: Problem, scale: Floats) -> Floats:
    """Weights, at most 1, that suit the Manhattan distance on the scaled features."""
    train = _references(train)
    logs, adam, start = np.zeros(train.n_features), _Adam(WEIGHT_RATE), None
    scratch = np.empty((min(train.n_rows, ANCHORS) * CANDIDATES, train.n_features))
    for anchors in _anchor_rounds(train):
        candidates, distances = _candidates(train, anchors, 1.0, scale * np.exp(logs))
        start = scale * _sharpness(distances) if start is None else start
        deltas = scratch[: candidates.size]
        _fill_deltas(train.X, train.nominal, start, anchors, candidates, deltas)
        targets = _targets(train, anchors, candidates)
        for _ in range(STEPS):
            weights = np.exp(logs)
            slopes = _slopes((deltas @ weights).reshape(candidates.shape), targets, train)
            pull = WEIGHT_PULL / train.n_rows * (logs - logs.mean())
            logs -= adam.step(slopes.ravel() @ deltas * weights + pull)
    return np.asarray(np.exp(logs - logs.max()))


def learn_map(train: Problem) -> Floats:
    """A symmetric matrix that suits the Euclidean distance. The features are numeric, centred and scaled."""
    train = _references(train)
    identity = np.eye(train.n_features)
    matrix, adam, values = identity.copy(), _Adam(MAP_RATE), None
    for anchors in _anchor_rounds(train):
        mapped = replace(train, X=train.X @ matrix)
        candidates, distances = _candidates(mapped, anchors, 2.0, np.ones(train.n_features))
        values = train.X * np.sqrt(_sharpness(distances**2)) if values is None else values
        targets = _targets(train, anchors, candidates)
        used, places = np.unique(np.c_[anchors, candidates], return_inverse=True)
        pairs, rows = places.reshape(len(anchors), -1), values[used]
        for _ in range(STEPS):
            points = rows @ matrix
            slopes = _slopes(_squared_distances(points, pairs), targets, train)
            pull = MAP_PULL / train.n_rows * (matrix - identity * np.trace(matrix) / len(matrix))
            matrix -= adam.step(rows.T @ _point_gradients(points, pairs, slopes) + pull)
    left, stretches, _ = np.linalg.svd(matrix)
    return np.asarray(left * stretches @ left.T)


class _Adam:
    def __init__(self, rate: float) -> None:
        self._rate, self._steps = rate, 0
        self._mean: Floats | float = 0.0
        self._square = 0.0

    def step(self, gradient: Floats) -> Floats:
        """One step size for all parameters: those with no signal then stay where they are."""
        self._steps += 1
        self._mean = mean = 0.7 * self._mean + 0.3 * gradient
        self._square = 0.9 * self._square + 0.1 * float(np.sum(gradient**2)) / len(gradient)
        size = np.sqrt(self._square / (1 - 0.9**self._steps)) + 1e-8
        return np.asarray(self._rate * mean / (1 - 0.7**self._steps) / size)


def _references(train: Problem) -> Problem:
    """The rows to learn from, with a numeric target standardised."""
    train = train.take(np.arange(min(train.n_rows, REFERENCES)))
    target = train.y if train.n_classes else standardised(train.y[:, None])[:, 0]
    return replace(train, X=for_kernels(train.X), nominal=for_kernels(train.nominal, np.bool_), y=target)


def _n_candidates(train: Problem) -> int:
    """As many as every row has or, in time order, half as many as the latest row has."""
    offered = n_possible_neighbours(train)
    return min(CANDIDATES, int(offered.min() if train.times is None else (offered.max() + 1) // 2))


def _anchor_rounds(train: Problem) -> Iterator[Ints]:
    k = _n_candidates(train)
    rows = np.flatnonzero(n_possible_neighbours(train) >= k)
    size = min(len(rows), ANCHORS)
    for round_ in range(ROUNDS if k else 0):
        yield rows[(round_ * size + np.arange(size)) % len(rows)]


def _candidates(train: Problem, anchors: Ints, p: float, weights: Floats) -> tuple[Candidates, Floats]:
    groups = left_out_together(train)
    return nearest(
        train.X,
        train.X[anchors],
        _n_candidates(train),
        p,
        weights=weights,
        nominal=train.nominal,
        reference_groups=groups,
        query_groups=groups[anchors],
        earlier_only=train.times is not None,
    )


def _sharpness(distances: Floats) -> float:
    """The factor at which the farthest candidate typically weighs e^-SHARP of the nearest."""
    gaps = distances[:, -1] - distances[:, 0]
    return SHARP * float(reciprocal(np.median(gaps[gaps > 0], keepdims=True))[0]) if gaps.any() else 0.0


def _targets(train: Problem, anchors: Ints, candidates: Candidates) -> Floats:
    """1 where a candidate has the anchor's class; in regression, its target less the anchor's."""
    differences = train.y[candidates] - train.y[anchors, None]
    return (differences == 0).astype(float) if train.n_classes else differences


def _slopes(distances: Floats, targets: Floats, train: Problem) -> Floats:
    """The loss's derivative by each distance: -log(P(own class) + 0.1), or log(mean squared error)."""
    picks = np.exp(distances.min(axis=1, keepdims=True) - distances)
    picks /= picks.sum(axis=1, keepdims=True)
    expected = np.einsum("ij,ij->i", picks, targets)[:, None]
    outer = 1 / (expected + FLOOR) if train.n_classes else -expected / (np.mean(expected**2) + 1e-12)
    return np.asarray(picks * (targets - expected) * (outer / len(picks)))


@kernel()
def _fill_deltas(
    X: Floats, nominal: Bools, scale: Floats, anchors: Ints, candidates: Candidates, deltas: Floats
) -> None:
    for i, anchor in enumerate(anchors):
        for j in range(candidates.shape[1]):
            other, pair = candidates[i, j], i * candidates.shape[1] + j
            for column in range(X.shape[1]):
                gap = abs(X[other, column] - X[anchor, column])
                deltas[pair, column] = scale[column] * (1.0 if nominal[column] and gap > 0 else gap)


@kernel(fastmath={"reassoc"})
def _squared_distances(points: Floats, pairs: Ints) -> Floats:
    """A row of `pairs` is an anchor, then its candidates."""
    distances = np.empty((len(pairs), pairs.shape[1] - 1))
    for i in range(len(pairs)):
        anchor = pairs[i, 0]
        for j in range(distances.shape[1]):
            other, total = pairs[i, j + 1], 0.0
            for column in range(points.shape[1]):
                total += (points[anchor, column] - points[other, column]) ** 2
            distances[i, j] = total
    return distances


@kernel()
def _point_gradients(points: Floats, pairs: Ints, slopes: Floats) -> Floats:
    gradients = np.zeros(points.shape)
    for i in range(len(pairs)):
        anchor = pairs[i, 0]
        for j in range(slopes.shape[1]):
            other, slope = pairs[i, j + 1], 2 * slopes[i, j]
            if abs(slope) > 1e-9:
                for column in range(points.shape[1]):
                    push = slope * (points[anchor, column] - points[other, column])
                    gradients[anchor, column] += push
                    gradients[other, column] -= push
    return gradients


# Feature weights, each fitted on a fold's training rows.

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
    """It lowers k-NN's own error by gradient descent, which is slow and makes the leave-one-out loss optimistic.

    No other weighting may depend on the scaling's weights."""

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
