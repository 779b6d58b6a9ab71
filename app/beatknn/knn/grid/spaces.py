"""A space is all that k-NN learns before it searches: imputation, scaling, feature weights, distance.

To add one, write its fit and add a line to `DISTANCES`. A fit takes a fold's training rows (imputed, and ranked if
the scaling says so), the scaling's weights and the feature weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.jit import kernel
from beatknn.knn.grid.feature_weights import FEATURE_WEIGHTS, group_means, learn_map
from beatknn.knn.grid.scalings import SCALINGS, Transform, standardised, standardiser
from beatknn.knn.search import FoldView, Neighbours
from beatknn.problem import Bools, Floats, Ints, Problem

# Distances. Each maps rows to coordinates in which it is a weighted Minkowski distance, so one search serves all.

MAX_MATRIX_COLUMNS = 1000
# A value seen in fewer rows would give away their labels to their own leave-one-out score.
_RARE = 5
_TARGET_SLICES = 8
_STRETCH = 4.0


@dataclass(frozen=True, eq=False)
class Embedding:
    """A fitted distance: the map to its coordinates, their weights, and which of them are nominal."""

    weights: Floats
    nominal: Bools
    transform: Transform | None = None
    query_transform: Transform | None = None
    """Only if a row has other coordinates as a query than as a neighbour."""


@dataclass(frozen=True)
class Distance:
    """How a distance is fitted, and all that other code may ask about it."""

    fit: Callable[[Problem, Floats, Floats], Embedding]
    words: str
    matrix: bool = False
    """It fits a square matrix over its coordinates."""
    recodes_nominal: bool = False
    """A nominal feature becomes one coordinate for each class."""
    from_posteriors: bool = False
    """Its coordinates are class probabilities."""
    n_learned: Callable[[int, int], int] = lambda columns, classes: 0
    """The number of parameters fitted on the labels, from the numbers of coordinates and classes."""
    plain: bool = False
    """Its coordinates are the features themselves, so fitting it reads no values."""
    squared_euclidean: bool = False
    """It is the squared Euclidean distance between its coordinates, so p plays no part."""
    by_descent: bool = False
    """It is fitted by gradient descent."""
    angular: bool = False
    """It measures angles at the scaling's origin, with nominal features one-hot encoded."""

    def n_columns(self, problem: Problem) -> int:
        """The number of coordinates that it gives a row."""
        if self.from_posteriors:
            return problem.n_classes + 2
        if self.angular:
            return problem.n_features + int(problem.X[:, problem.nominal].max(axis=0).sum()) + 1
        extra = max(problem.n_classes, 1) - 1 if self.recodes_nominal else 0
        return problem.n_features + extra * int(problem.nominal.sum())


def _minkowski(train: Problem, scale: Floats, importance: Floats) -> Embedding:
    return Embedding(scale * importance, train.nominal)


def _cosine(train: Problem, scale: Floats, importance: Floats) -> Embedding:
    """1 - cos(x, y): half the squared distance between the two rows, each made a unit vector."""
    seen = [np.unique(train.X[:, at]) if nominal else [np.nan] for at, nominal in enumerate(train.nominal)]
    source = np.repeat(np.arange(train.n_features), [len(values) for values in seen])
    transform = partial(_unit_rows, source, np.concatenate(seen), (scale * importance)[source])
    return Embedding(np.full(len(source) + 1, np.sqrt(0.5)), np.zeros(len(source) + 1, bool), transform)


def _unit_rows(source: Ints, categories: Floats, weights: Floats, values: Floats) -> Floats:
    """Coordinate j is feature `source[j]` or, unless `categories[j]` is NaN, whether that feature has this value."""
    rows, one_hot = np.zeros((len(values), len(source) + 1)), np.flatnonzero(~np.isnan(categories))
    rows[:, :-1] = values[:, source]
    rows[:, one_hot] = rows[:, one_hot] == categories[one_hot]
    rows[:, :-1] *= weights
    # A row of zeros has no direction. The spare coordinate puts it at a right angle to all other rows.
    rows[:, -1] = ~rows.any(axis=1)
    rows /= np.abs(rows).max(axis=1, keepdims=True)  # or the squares could overflow
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def _vdm(train: Problem, scale: Floats, importance: Floats) -> Embedding:
    """A nominal value stands for its class distribution; in regression, its mean standardised target."""
    if not train.nominal.any():
        return _minkowski(train, scale, importance)
    recode, source = _value_recoder(train)
    return Embedding((scale * importance)[source], np.zeros(len(source), bool), recode)


def _value_recoder(train: Problem) -> tuple[Transform, Ints]:
    """The map to VDM's coordinates, and the feature that each comes from."""
    tables = {}
    for column in np.flatnonzero(train.nominal).tolist():
        codes = train.X[:, column].astype(np.int64)
        if train.n_classes:
            counts = _class_counts(codes, train)
            sizes = counts.sum(axis=1)
            table, overall = counts / np.maximum(sizes, 1)[:, None], counts.sum(axis=0) / train.n_rows
        else:
            table, sizes = group_means(standardised(train.y[:, None]), codes, codes.max() + 2)
            overall = np.zeros(1)
        table[sizes < _RARE] = overall
        tables[column] = table
    source = np.repeat(np.arange(train.n_features), np.where(train.nominal, max(train.n_classes, 1), 1))
    return partial(_recode, tables, source), source


def _class_counts(codes: Ints, train: Problem) -> Ints:
    """(values + 1, classes). The last row, of zeros, serves unseen values."""
    cells = (codes.max() + 2) * train.n_classes
    return np.bincount(codes * train.n_classes + train.labels, minlength=cells).reshape(-1, train.n_classes)


def _look_up(table: Floats, codes: Floats) -> Floats:
    return table.take(codes.astype(np.int64), axis=0, mode="clip")


def _recode(tables: dict[int, Floats], source: Ints, values: Floats) -> Floats:
    coordinates = values.take(source, axis=1)
    for column, table in tables.items():
        first = source.searchsorted(column)
        coordinates[:, first : first + table.shape[1]] = _look_up(table, values[:, column])
    return coordinates


def _mahalanobis(train: Problem, scale: Floats, importance: Floats) -> Embedding:
    """Numeric features whitened by their within-class covariance. Nominal ones still differ by 0 or 1."""
    numeric = ~train.nominal
    centre, unit = np.zeros(train.n_features), np.ones(train.n_features)
    centre[numeric], unit[numeric] = standardiser(train.X[:, numeric])
    matrix = np.eye(train.n_features)
    if numeric.any():
        standard = (train.X[:, numeric] - centre[numeric]) * unit[numeric]
        matrix[np.ix_(numeric, numeric)] = _power(_scatters(standard, train)[0], -0.5)
    return Embedding(importance, train.nominal, partial(_linear, None, centre, unit, matrix))


def _discriminant(train: Problem, scale: Floats, importance: Floats) -> Embedding:
    """Mahalanobis on VDM's coordinates, with the directions that part the class means stretched."""
    recode, source = _value_recoder(train)
    values = recode(train.X)
    centre, unit = standardiser(values)
    within, between = _scatters((values - centre) * unit, train)
    whiten = _power(within, -0.5)
    between = whiten @ between @ whiten
    stretch = np.eye(len(source)) + between * (_STRETCH * len(source) / max(np.trace(between), 1e-9))
    matrix = _power(whiten @ stretch @ whiten, 0.5)
    transform = partial(_linear, recode, centre, unit, matrix)
    return Embedding(importance[source], np.zeros(len(source), bool), transform)


def _nca(train: Problem, scale: Floats, importance: Floats) -> Embedding:
    """A linear map of VDM's coordinates, learned from the scaled and weighted features."""
    recode, source = _value_recoder(train)
    values = recode(train.X)
    centre, unit = standardiser(values)[0], (scale * importance)[source]
    nominal = np.zeros(len(source), bool)
    matrix = learn_map(replace(train, X=(values - centre) * unit, nominal=nominal))
    return Embedding(np.ones(len(source)), nominal, partial(_linear, recode, centre, unit, matrix))


def _linear(recode: Transform | None, centre: Floats, unit: Floats, matrix: Floats, values: Floats) -> Floats:
    standard = (values if recode is None else recode(values)) - centre
    standard *= unit
    result = np.zeros((len(standard), matrix.shape[1]))
    _add_product(standard, matrix, result)
    return result


@kernel()
def _add_product(rows: Floats, matrix: Floats, result: Floats) -> None:
    """BLAS may round equal rows differently; here duplicates stay at distance 0."""
    for row in range(len(rows)):
        for inner in range(len(matrix)):
            value = rows[row, inner]
            for column in range(matrix.shape[1]):
                result[row, column] += value * matrix[inner, column]


def _scatters(standard: Floats, train: Problem) -> tuple[Floats, Floats]:
    """The Ledoit-Wolf covariance within classes, and that of their means. A numeric target is sliced."""
    edges = np.sort(train.y)[np.arange(1, _TARGET_SLICES) * train.n_rows // _TARGET_SLICES]
    strata = train.labels if train.n_classes else edges.searchsorted(train.y)
    means, counts = group_means(standard, strata)
    return _ledoit_wolf(standard - means[strata]), means.T * (counts / train.n_rows) @ means


def _ledoit_wolf(residuals: Floats) -> Floats:
    """Equal to scikit-learn's `ledoit_wolf`, whose import alone takes longer than all of tuning a small table."""
    n, d = residuals.shape
    sample = residuals.T @ residuals / n
    target = np.eye(d) * np.trace(sample) / d
    noise = (np.mean(np.einsum("ij,ij->i", residuals, residuals) ** 2) - np.sum(sample**2)) / n
    shrinkage = np.clip(noise / max(np.sum((sample - target) ** 2), 1e-300), 0, 1)
    return np.asarray(sample + shrinkage * (target - sample) + 1e-6 * np.eye(d))


def _power(symmetric: Floats, exponent: float) -> Floats:
    """Symmetric, so that a coordinate keeps its feature, and folds stay close to each other."""
    eigenvalues, vectors = np.linalg.eigh(symmetric)
    return np.asarray(vectors * np.maximum(eigenvalues, 1e-12) ** exponent @ vectors.T)


def _mrm(train: Problem, scale: Floats, importance: Floats) -> Embedding:
    """Σ P(c|x)(1 - P(c|y)) = 1 - P(x)·P(y): half the squared distance of the two, made unit vectors."""
    numeric = ~train.nominal
    centre, unit = standardiser(train.X[:, numeric])
    standard = (train.X[:, numeric] - centre) * unit
    means, sizes = group_means(standard, train.labels, train.n_classes)
    variances = group_means((standard - means[train.labels]) ** 2, train.labels, train.n_classes)[0] + 0.01
    tables = {}
    for column in np.flatnonzero(train.nominal).tolist():
        counts = _class_counts(train.X[:, column].astype(np.int64), train)
        seen = counts.sum(axis=1) > 0
        tables[column] = importance[column] * seen[:, None] * np.log((counts + 1) / (sizes + seen.sum()))
    with np.errstate(divide="ignore"):
        constants = np.log(sizes) - np.log(variances) @ importance[numeric] / 2
    precisions = importance[numeric] / (2 * variances)
    bayes = _NaiveBayes(numeric, centre, unit, means, precisions, constants, tables)
    columns = train.n_classes + 2
    return Embedding(
        np.full(columns, np.sqrt(0.5)),
        np.zeros(columns, bool),
        partial(bayes.unit_vectors, spare=-1),
        partial(bayes.unit_vectors, spare=-2),
    )


@dataclass(frozen=True, eq=False)
class _NaiveBayes:
    numeric: Bools
    centre: Floats
    unit: Floats
    means: Floats
    precisions: Floats
    constants: Floats
    tables: dict[int, Floats]

    def unit_vectors(self, values: Floats, spare: int) -> Floats:
        """The posteriors, and what their length lacks of 1 in one of two spare columns."""
        standard = np.clip((values[:, self.numeric] - self.centre) * self.unit, -1e100, 1e100)
        classes = zip(self.means, self.precisions, strict=True)
        logs = self.constants - np.column_stack([((standard - m) ** 2 * w).sum(axis=1) for m, w in classes])
        for column, table in self.tables.items():
            logs += _look_up(table, values[:, column])
        posteriors = np.exp(logs - logs.max(axis=1, keepdims=True))
        # The floor keeps near-certain rows apart from rounding error.
        posteriors = np.maximum(posteriors / posteriors.sum(axis=1, keepdims=True), 1e-15)
        ordered = np.sort(posteriors, axis=1)
        vectors: Floats = np.c_[posteriors, np.zeros((len(values), 2))]
        # 1 - Σp², summed over pairs of classes so that nothing cancels.
        vectors[:, spare] = np.sqrt(2 * np.sum(ordered[:, 1:] * ordered[:, :-1].cumsum(axis=1), axis=1))
        return vectors


DISTANCES = {
    "minkowski": Distance(_minkowski, "Minkowski", plain=True),
    "mahalanobis": Distance(_mahalanobis, "Mahalanobis", matrix=True),
    "vdm": Distance(_vdm, "value-difference", recodes_nominal=True),
    "mrm": Distance(_mrm, "minimum-risk", from_posteriors=True, squared_euclidean=True),
    "discriminant": Distance(
        _discriminant,
        "discriminant",
        matrix=True,
        recodes_nominal=True,
        n_learned=lambda d, classes: d * min(d, max(classes - 1, 1)),
    ),
    "nca": Distance(
        _nca,
        "learned (NCA)",
        matrix=True,
        recodes_nominal=True,
        n_learned=lambda d, classes: d * (d + 1) // 2,
        by_descent=True,
    ),
    "cosine": Distance(_cosine, "cosine", squared_euclidean=True, angular=True),
}


# A space is all that k-NN learns before it searches: imputation, scaling, feature weights, distance.

MAX_RECODED_CELLS = 100_000_000


class Space(NamedTuple):
    distance: str
    scaling: str
    feature_weights: str

    def check(self, problem: Problem) -> None:
        """Raise InputError if this space cannot be fitted on `problem`."""
        distance = DISTANCES[self.distance]
        columns = distance.n_columns(problem)
        cure = f"Leave `{self.distance}` out of `distance`."
        if distance.from_posteriors and not problem.n_classes:
            raise InputError(f"The {self.distance} distance needs classes, and this is regression. {cure}")
        if distance.matrix and columns > MAX_MATRIX_COLUMNS:
            raise TooLargeError(
                f"The {self.distance} distance takes at most {MAX_MATRIX_COLUMNS:,} coordinates, "
                f"and this data gives {columns:,}. {cure}"
            )
        if columns > problem.n_features and columns * problem.n_rows > MAX_RECODED_CELLS:
            raise TooLargeError(
                f"The {self.distance} distance gives each row {columns:,} coordinates here, "
                f"more than {MAX_RECODED_CELLS:,} in all. {cure}"
            )

    def n_columns(self, problem: Problem) -> int:
        return DISTANCES[self.distance].n_columns(problem)

    def n_learned(self, problem: Problem) -> int:
        """The number of parameters fitted on the labels, which make the leave-one-out loss optimistic."""
        weights = problem.n_features if FEATURE_WEIGHTS[self.feature_weights].by_descent else 0
        return weights + DISTANCES[self.distance].n_learned(self.n_columns(problem), problem.n_classes)

    @property
    def alike_across_folds(self) -> bool:
        """Whether the folds fit such similar coordinates that one pass over the rows finds candidates for all."""
        distance = DISTANCES[self.distance]
        learned = FEATURE_WEIGHTS[self.feature_weights].by_descent or distance.by_descent
        return not (learned or distance.from_posteriors or distance.angular)

    @property
    def only_weighs(self) -> bool:
        """Whether its coordinates are the features, times the scaling's weights and the feature weights."""
        return DISTANCES[self.distance].plain and not SCALINGS[self.scaling].sorts

    def search_power(self, p: float) -> float:
        """The Minkowski power to search the coordinates with."""
        return 2.0 if DISTANCES[self.distance].squared_euclidean else p

    @property
    def squares_distances(self) -> bool:
        """Whether its distances are the squares of those between its coordinates."""
        return DISTANCES[self.distance].squared_euclidean

    def true_distances(self, found: Neighbours) -> Neighbours:
        """A search's result, with this space's distances in place of those between coordinates."""
        return Neighbours(found.indices, found.distances**2) if self.squares_distances else found

    def fit(self, train: Problem) -> "FittedSpace":
        """Fit on training rows that are in row-rank order, so that the first of them are a random sample."""
        distance, weighting = DISTANCES[self.distance], FEATURE_WEIGHTS[self.feature_weights]
        steps: list[Transform] = [partial(_impute, train.X)]
        values = steps[0](train.X)
        scale = SCALINGS[self.scaling](values, train.nominal)
        if scale.transform:
            steps.append(scale.transform)
            if weighting.supervised or not distance.plain:
                values = scale.transform(values)
        if distance.angular and scale.origin is not None:
            steps.append(partial(np.add, -scale.origin))
            values = steps[-1](values)
        train = replace(train, X=values)
        importance = weighting(train, scale.weights)
        return FittedSpace(steps, distance.fit(train, scale.weights, importance))


@dataclass(frozen=True, eq=False)
class FittedSpace:
    """The preprocessing steps, in order, and the fitted distance that follows them."""

    steps: Sequence[Transform]
    embedding: Embedding

    def references(self, X: Floats) -> Floats:
        """The coordinates of rows as neighbours. This is `X` itself if only weights were fitted."""
        return self._place(X, self.embedding.transform)

    def queries(self, X: Floats) -> Floats:
        return self._place(X, self.embedding.query_transform or self.embedding.transform)

    def fold_view(self, X: Floats, train: Bools) -> FoldView:
        """All rows as the search takes them. `train` marks those that may be neighbours."""
        queries = self.queries(X) if self.embedding.query_transform else None
        return FoldView(self.references(X), self.embedding.weights, self.embedding.nominal, train, queries)

    def _place(self, X: Floats, last: Transform | None) -> Floats:
        for step in self.steps:
            X = step(X)
        return last(X) if last else X


def _impute(training: Floats, X: Floats) -> Floats:
    missing = np.isnan(X)
    if not missing.any():
        return X
    medians = np.zeros(X.shape[1])
    for column in np.flatnonzero(missing.any(axis=0)):
        known = training[:, column][~np.isnan(training[:, column])]
        medians[column] = np.median(known) if len(known) else 0.0
    return np.where(missing, medians, X)
