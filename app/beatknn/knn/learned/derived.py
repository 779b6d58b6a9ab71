"""Derived features, such as debt / assets: which there are, and how they are found.

Each candidate is cut at its quantiles, and scored by how much of the additive model's residuals its bins explain. The
best is taken, its share of the residuals is removed, and so on while the best is more than chance would give.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtri

from beatknn.jit import kernel
from beatknn.knn.learned.kernels import Array
from beatknn.knn.order import first_seen
from beatknn.problem import Bools, Floats, Ints

FORMULAS = ("{} / {}", "{} − {}", "{} × {}", "{} + {}", "{} as a category", "{} & {}")
_CATEGORY, CROSS = 4, 5
"""The formulas before these give numbers."""
LEVELS_APART = 2**24
"""The code of a cross of two nominal features is the first one's code times this, plus the second one's."""
_OPERATIONS: tuple[Callable[[Floats, Floats], Floats], ...] = (
    *(np.divide, np.subtract, np.multiply, np.add),
    *(lambda a, _: a, lambda a, b: a * LEVELS_APART + b),
)

_EDGES = 15
_BINS = 2 * _EDGES + 2
"""Below, at and above each edge, and missing. A value such as a difference of exactly 0 can say much."""
_EDGE_ROWS = 127
_MOST_ROWS = 12_000
_MOST_VALUES = 3e7
"""Rows × candidates."""
_SHORTLIST = 150
_FALSE_ALARMS = 0.02
_RIDGE = 3.0
_CATEGORY_Z = 5.0
_FEWEST_CATEGORIES = 20


@dataclass(frozen=True, eq=False)
class Derived:
    columns: Ints = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """(features, 2) The columns that each is made of."""
    formulas: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """(features,) Positions in `FORMULAS`."""

    def __len__(self) -> int:
        return len(self.formulas)

    @property
    def nominal(self) -> Bools:
        return np.asarray(self.formulas >= _CATEGORY)

    def take(self, which: Ints | slice) -> "Derived":
        return replace(self, columns=self.columns[which], formulas=self.formulas[which])

    def values(self, X: Floats) -> Floats:
        """(features, rows) What is not finite, such as a division by 0, is missing."""
        out = np.empty((len(self), len(X)))
        with np.errstate(all="ignore"):
            for row, formula, (a, b) in zip(out, self.formulas.tolist(), self.columns.tolist(), strict=True):
                row[:] = _OPERATIONS[formula](X[:, a], X[:, b])
        out[np.isinf(out)] = np.nan
        return out

    def extend(self, X: Floats) -> Floats:
        """The table with these features as its last columns."""
        return np.concatenate([X, self.values(X).T], axis=1) if len(self) else X


def find_derived(
    X: Floats,
    numeric: Ints,
    nominal: Ints,
    residuals: Floats,
    variances: Floats,
    units: Ints,
    inflation: float,
    most: int,
) -> Derived:
    """`numeric` and `nominal` list the columns to use, the most relevant first.

    `residuals` and their expected `variances` are (outputs, rows), for the first rows of X. Rows of one of the `units`
    depend on each other, and chance then explains `inflation` times as much.
    """
    n_rows = min(residuals.shape[1], _MOST_ROWS)
    X, residuals, variances = np.asfortranarray(X[:n_rows]), residuals[:, :n_rows].copy(), variances[:, :n_rows].copy()
    categories = np.array(
        [at for at in numeric[:100] if _acts_as_category(X[:, at], residuals[0], units[:n_rows])][:2], int
    )
    n_pairs = int(min(_MOST_VALUES / n_rows, 2 * n_rows)) // _CATEGORY
    (numbers, number_bins), (crosses, cross_bins) = _numbers(X, _pairs(numeric, n_pairs)), _crosses(X, nominal, n_pairs)
    chosen = _choose(np.vstack([number_bins, cross_bins]), residuals, variances, inflation, most)
    return Derived(
        np.r_[np.r_[numbers.columns, crosses.columns][chosen], np.c_[categories, categories]],
        np.r_[np.r_[numbers.formulas, crosses.formulas][chosen], np.full(len(categories), _CATEGORY)],
    )


def _pairs(columns: Ints, most: int) -> Ints:
    """(pairs, 2) Those of the first columns come first."""
    return np.asarray(columns[np.column_stack(np.tril_indices(min(len(columns), 200), -1))[:most, ::-1]])


def _numbers(X: Floats, pairs: Ints) -> tuple[Derived, Array]:
    """The candidates that are numbers, and their bins (candidates, rows)."""
    candidates = Derived(pairs.repeat(_CATEGORY, axis=0), np.tile(np.arange(_CATEGORY), len(pairs)))
    bins = np.empty((len(candidates), len(X)), np.uint8)
    for start in range(0, len(candidates), 64):
        values = candidates.take(slice(start, start + 64)).values(X)
        _cut(values, np.sort(values[:, :_EDGE_ROWS], axis=1), bins[start : start + 64])
    return candidates, bins


def _crosses(X: Floats, nominal: Ints, most: int) -> tuple[Derived, Array]:
    """As `_numbers`, for the pairs of nominal features that have few combinations."""
    codes = {at: first_seen(X[:, at].astype(np.int64)) for at in nominal[:40].tolist()}
    sizes = {at: int(each.max()) + 1 for at, each in codes.items()}
    pairs = [(a, b) for a, b in _pairs(nominal[:40], most).tolist() if sizes[a] * sizes[b] <= _BINS]
    bins = np.array([codes[a] * sizes[b] + codes[b] for a, b in pairs], np.uint8).reshape(len(pairs), len(X))
    return Derived(np.array(pairs, np.int64).reshape(-1, 2), np.full(len(pairs), CROSS)), bins


def _acts_as_category(column: Floats, residuals: Floats, units: Ints) -> bool:
    """Whether rows with equal values have more alike residuals than rows with the next value have.

    Rows of one unit do not count: a number that only tells the subjects apart says nothing of new ones.
    """
    _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    if np.count_nonzero(counts > 1) < _FEWEST_CATEGORIES:
        return False
    keys, alike = np.unique(codes * (units.max() + 1) + units, return_inverse=True)
    sums, squares = (
        np.bincount(codes, residuals),
        np.bincount(keys // (units.max() + 1), np.bincount(alike, residuals) ** 2),
    )
    within = (sums**2 - squares) / counts
    across = sums[1:] * sums[:-1] / np.sqrt(counts[1:] * counts[:-1])
    deviation = np.sqrt(2 * np.sum(squares**2 * (counts - 1) / counts**3))
    return bool(within.sum() - max(across.sum(), 0) > _CATEGORY_Z * deviation)


def _choose(bins: Array, residuals: Floats, variances: Floats, inflation: float, most: int) -> Ints:
    enough = inflation * chdtri(len(residuals) * _EDGES, _FALSE_ALARMS / max(len(bins), 1))
    listed, chosen = np.arange(len(bins)), list[int]()
    while len(chosen) < most and len(listed):
        gains, steps = np.zeros(len(listed)), np.empty((len(listed), len(residuals), _BINS))
        _explained(bins, listed, residuals, variances, np.empty((3, _BINS)), gains, steps)
        order = np.argsort(-gains, kind="stable")[: min(np.count_nonzero(gains > enough), _SHORTLIST)]
        if len(order):
            chosen.append(listed[order[0]])
            residuals -= variances * steps[order[0]][:, bins[chosen[-1]]]
        listed = listed[order[1:]]
    return np.array(chosen, np.int64)


@kernel()
def _cut(values: Floats, firsts: Floats, bins: Array) -> None:
    """Bins each row of `values` at the quantiles of its sorted `firsts`."""
    for c in range(len(values)):
        own, out, known = values[c], bins[c], 0
        while known < firsts.shape[1] and firsts[c, known] == firsts[c, known]:
            known += 1
        for i in range(len(own)):
            out[i] = 0 if own[i] == own[i] else _BINS - 1
        for e in range(_EDGES if known else 0):
            at = (e + 1) * known // (_EDGES + 1)
            edge = firsts[c, at]
            repeated = firsts[c, max(at - 1, 0)] == edge or firsts[c, min(at + 1, known - 1)] == edge
            low = edge if repeated else np.nextafter(edge, np.inf)
            for i in range(len(own)):
                out[i] += np.uint8(own[i] > edge) + np.uint8(own[i] >= low)


@kernel()
def _explained(
    bins: Array, listed: Ints, residuals: Floats, variances: Floats, sums: Floats, gains: Floats, steps: Floats
) -> None:
    """Each listed candidate's χ², and the Newton step of each of its bins. A bin's noise is the larger estimate."""
    for c in range(len(listed)):
        own = bins[listed[c]]
        for output in range(len(residuals)):
            for b in range(_BINS):
                sums[0, b] = sums[1, b] = sums[2, b] = 0.0
            for i in range(len(own)):
                residual = residuals[output, i]
                sums[0, own[i]] += residual
                sums[1, own[i]] += variances[output, i]
                sums[2, own[i]] += residual * residual
            for b in range(_BINS):
                gains[c] += sums[0, b] ** 2 / (max(sums[1, b], sums[2, b]) + _RIDGE)
                steps[c, output, b] = sums[0, b] / (sums[1, b] + _RIDGE)
