"""Lorena's measures of features, linearity, dimensionality and class balance.

libsvm is quadratic in the rows, and liblinear draws from one random state that all threads share.
This takes a few dozen passes over the rows and draws nothing.
"""

from dataclasses import dataclass

import numpy as np

from beatknn.complexity.data import PreparedData, UndefinedError, standardised, unit_range
from beatknn.complexity.sanchez import class_means, log_overlaps
from beatknn.problem import Bools, Floats, Ints

ALL_CONSTANT = "Every feature is constant."


@dataclass(frozen=True, eq=False)
class Columns:
    """Some or all rows, with nominal features as 0/1 columns."""

    values: Floats
    labels: Ints
    """From 0, with no gaps."""
    n_all_rows: int
    components: int
    """How many principal components of the unscaled columns hold 95% of their variance."""

    @classmethod
    def of(cls, data: PreparedData, rows: Ints) -> "Columns":
        values, _ = data.as_numbers(rows)
        labels = np.unique(data.labels[rows], return_inverse=True)[1]
        return cls(values, labels, data.n_rows, _components(values))


def _components(values: Floats) -> int:
    centred = values - values.min(axis=0)
    if not centred.any():
        return 0
    centred /= centred.max()
    centred -= centred.mean(axis=0)
    tall = centred if len(centred) >= centred.shape[1] else centred.T
    held = np.cumsum(np.linalg.eigvalsh(tall.T @ tall)[::-1])
    return int(np.argmax(held >= (0.95 - 1e-12) * held[-1])) + 1


def best_fisher_ratio(columns: Columns) -> float:
    """F1 = 1 / (1 + max r), where r is a column's scatter between the classes over that within them."""
    values = unit_range(columns.values)
    means = class_means(values, columns.labels)
    between = np.bincount(columns.labels) @ (means - values.mean(axis=0)) ** 2
    values -= means[columns.labels]
    within = np.einsum("ij,ij->j", values, values)
    varies = within + between > 0
    if not varies.any():
        raise UndefinedError(ALL_CONSTANT)
    return float(np.min(within[varies] / (within + between)[varies]))


def columns_per_row(columns: Columns) -> float:
    """T2."""
    return int(columns.values.shape[1]) / columns.n_all_rows


def components_per_row(columns: Columns) -> float:
    """T3."""
    return columns.components / columns.n_all_rows


def components_per_column(columns: Columns) -> float:
    """T4."""
    return columns.components / int(columns.values.shape[1])


def class_entropy(data: PreparedData) -> float:
    """C1 = −Σ p log p / log C."""
    shares = data.class_sizes / data.n_rows
    return min(float(-(shares @ np.log(shares)) / np.log(len(shares))), 1.0)


def class_imbalance(data: PreparedData) -> float:
    """C2 = 1 − 1/IR, where IR = (C − 1)/C · Σ nᵢ/(n − nᵢ)."""
    sizes = data.class_sizes
    imbalance = (len(sizes) - 1) / len(sizes) * np.sum(sizes / (data.n_rows - sizes))
    return max(float(1 - 1 / imbalance), 0.0)


_GAP = 1e-9
_MOST_STEPS = 200


def margins(values: Floats, signs: Floats) -> Floats:
    """y·(w·x + b) of each row, at the minimum of ½|w|² + Σ max(0, 1 − y·(w·x + b))."""
    n_rows, n_columns = values.shape
    signed = np.column_stack([values, np.ones(n_rows)]) * signs[:, None]
    penalty = np.append(np.ones(n_columns), 0.0)
    plane = np.zeros(n_columns + 1)
    # Row 0 pairs α with the surplus over the margin; row 1 pairs 1 − α with the slack.
    dual, primal = np.full((2, n_rows), 0.5), np.ones((2, n_rows))
    for _ in range(_MOST_STEPS):
        gap = float(np.vdot(dual, primal)) / dual.size
        if gap < _GAP:
            break
        newton = _Newton(signed, penalty, plane, dual, primal)
        try:
            # Mehrotra: see how far a plain step gets, then aim at a gap to suit.
            _, d_dual, d_primal, length = newton.step(-dual * primal)
            reached = float(np.vdot(dual + length * d_dual, primal + length * d_primal)) / dual.size
            aim = gap * max((reached / gap) ** 3, 1e-3)
            d_plane, d_dual, d_primal, length = newton.step(aim - dual * primal - d_dual * d_primal)
        except np.linalg.LinAlgError:  # Only once the gap is down to rounding error.
            break
        length *= 0.99
        plane, dual, primal = plane + length * d_plane, dual + length * d_dual, primal + length * d_primal
    return np.asarray(signed @ plane)


class _Newton:
    """The optimality conditions, linearised and reduced to one equation a column."""

    def __init__(self, signed: Floats, penalty: Floats, plane: Floats, dual: Floats, primal: Floats) -> None:
        self.signed, self.dual, self.primal = signed, dual, primal
        self.weights = 1 / (primal / dual).sum(axis=0)
        weighted = signed * np.sqrt(self.weights)[:, None]
        self.matrix = weighted.T @ weighted + np.diag(penalty)
        self.row_residual = 1 - signed @ plane + primal[0] - primal[1]
        self.column_residual = dual[0] @ signed - penalty * plane

    def step(self, products: Floats) -> tuple[Floats, Floats, Floats, float]:
        """The step that moves each dual·primal by `products`, and how much of it keeps both positive."""
        wanted = products / self.dual
        residual = self.row_residual + wanted[0] - wanted[1]
        d_plane = np.linalg.solve(self.matrix, self.column_residual + (self.weights * residual) @ self.signed)
        d_alpha = self.weights * (residual - self.signed @ d_plane)
        d_dual = np.array([d_alpha, -d_alpha])
        relative = d_dual / self.dual
        d_primal = wanted - self.primal * relative
        length = 1 / max(1.0, -relative.min(), -(d_primal / self.primal).min())
        return d_plane, d_dual, d_primal, float(length)


# Eigenvalues below this share of the largest are rounding error.
_RANK_TOLERANCE = 1e-11
_ON_THE_PLANE = 1e-6


class Pair:
    """The rows of two classes, on the columns that vary among them."""

    def __init__(self, first: Floats, second: Floats, random: np.random.RandomState) -> None:
        both = np.vstack([first, second])
        both = both.compress(np.ptp(both, axis=0) > 0, axis=1)
        self.parts = (slice(0, len(first)), slice(len(first), len(both)))
        self.classes = [both[part] for part in self.parts]
        self.n_rows = len(both)
        self.random = random
        self.standard = _in_row_space(standardised(both))
        self.margins = margins(self.standard, np.repeat([1.0, -1.0], [len(first), len(second)]))


def _in_row_space(values: Floats) -> Floats:
    """Wide data rotated into at most as many columns as rows, which keeps every length and angle."""
    if values.shape[1] <= len(values):
        return values
    squares, directions = np.linalg.eigh(values @ values.T)
    kept = squares > _RANK_TOLERANCE * squares[-1]
    return np.asarray(directions[:, kept] * np.sqrt(squares[kept]))


def directional_fisher_ratio(pair: Pair) -> float:
    """F1v = 1 / (1 + Δᵀ W⁺ Δ): Δ joins the class means, and W = p₁Σ₁ + p₂Σ₂."""
    if np.any(sum(np.ptp(values, axis=0) for values in pair.classes) == 0):
        return 0.0  # A column that is constant in each class parts them, and W⁺ would drop it.
    first, second = (pair.standard[part] for part in pair.parts)
    within = np.zeros((first.shape[1],) * 2)
    for values in (first, second):
        centred = values - values.mean(axis=0)
        within += centred.T @ centred * (len(values) / pair.n_rows / max(len(values) - 1, 1))
    apart = first.mean(axis=0) - second.mean(axis=0)
    variances, directions = np.linalg.eigh(within)
    kept = variances > _RANK_TOLERANCE * variances.max(initial=0.0)
    return float(1 / (1 + np.sum((apart @ directions[:, kept]) ** 2 / variances[kept])))


def overlap_volume(pair: Pair) -> float:
    """F2 = Π overlap / range."""
    (low, high), (other_low, other_high) = _extremes(pair.classes)
    return float(10.0 ** log_overlaps(low, high, other_low, other_high))


def feature_efficiency(pair: Pair) -> float:
    """F3: the least share of rows that one column leaves in the range that both classes reach."""
    inside = _count_inside(pair.classes, _extremes(pair.classes))
    return int(inside.min(initial=pair.n_rows)) / pair.n_rows


def collective_efficiency(pair: Pair) -> float:
    """F4: the share of rows left after the most efficient column, then the next, drops those it decides."""
    alive = [np.arange(len(values)) for values in pair.classes]
    extremes = _extremes(pair.classes)
    holders, inside = _count_holders(pair.classes, extremes), _count_inside(pair.classes, extremes)
    unused, left = np.ones(len(inside), bool), pair.n_rows
    while unused.any():
        best = int(np.where(unused, inside, left + 1).argmin())
        if inside[best] == left:
            break
        unused[best] = False
        gone = []
        for side, values in enumerate(pair.classes):
            stays = _inside(values[alive[side], best], extremes[..., best])
            gone.append(values[alive[side][~stays]])
            alive[side] = alive[side][stays]
        left = sum(map(len, alive))
        if not all(map(len, alive)):
            return 0.0 if unused.any() else left / pair.n_rows
        inside -= _count_inside(gone, extremes)
        holders -= _count_holders(gone, extremes)
        # Only a column that lost the last row at one of its extremes needs another look.
        stale = np.flatnonzero(unused & (holders == 0).any(axis=(0, 1)))
        rest = [values[np.ix_(rows, stale)] for values, rows in zip(pair.classes, alive, strict=True)]
        extremes[..., stale] = moved = _extremes(rest)
        holders[..., stale], inside[stale] = _count_holders(rest, moved), _count_inside(rest, moved)
    return left / pair.n_rows


def _extremes(classes: list[Floats]) -> Floats:
    """(class, lowest or highest, column)"""
    return np.array([(values.min(axis=0), values.max(axis=0)) for values in classes])


def _inside(values: Floats, extremes: Floats) -> Bools:
    return np.asarray((values >= extremes[:, 0].max(axis=0)) & (values <= extremes[:, 1].min(axis=0)))


def _count_inside(classes: list[Floats], extremes: Floats) -> Ints:
    return np.asarray(sum(_inside(values, extremes).sum(axis=0) for values in classes))


def _count_holders(classes: list[Floats], extremes: Floats) -> Ints:
    return np.array([[(classes[side] == end).sum(axis=0) for end in extremes[side]] for side in (0, 1)])


def error_distance(pair: Pair) -> float:
    """L1 = s / (1 + s), where s = Σ |w·x + b| over the rows on the wrong side, divided by all rows."""
    distance = float(-pair.margins[pair.margins < -_ON_THE_PLANE].sum()) / pair.n_rows
    return abs(distance) / (1 + distance)


def linear_error(pair: Pair) -> float:
    """L2: the SVM's training error."""
    return _error_rate(pair.margins)


def linear_nonlinearity(pair: Pair) -> float:
    """L3: its error on points drawn between two rows of one class."""
    drawn = []
    for part in pair.parts:
        own = pair.margins[part]
        start, end, along = draw_between(len(own), pair.random)
        drawn.append(own[start] + along * (own[end] - own[start]))  # The margin is linear in the row.
    return _error_rate(np.concatenate(drawn))


def draw_between(n_rows: int, random: np.random.RandomState) -> tuple[Ints, Ints, Floats]:
    """For as many new points as rows: two different rows, and how far along from one to the other."""
    start = random.randint(n_rows, size=n_rows, dtype=np.int64)
    end = (start + random.randint(1, max(n_rows, 2), size=n_rows, dtype=np.int64)) % n_rows
    return start, end, random.random_sample(n_rows)


def _error_rate(row_margins: Floats) -> float:
    """A row on the plane is half an error, so that neither class is favoured."""
    return float(np.mean(row_margins < -_ON_THE_PLANE) + np.mean(row_margins <= _ON_THE_PLANE)) / 2
