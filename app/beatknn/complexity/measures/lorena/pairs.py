"""Lorena's measures that are defined for two classes: F1v, F2 to F4, and L1 to L3."""

import numpy as np

from beatknn.complexity.engine.options import standardised
from beatknn.complexity.measures.lorena.svm import margins
from beatknn.complexity.measures.sanchez import log_overlaps
from beatknn.problem import Bools, Floats, Ints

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
