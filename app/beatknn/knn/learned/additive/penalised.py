"""Ridge and logistic regression whose penalties are set by the evidence (MacKay 1992), not by a search.

Columns come in blocks that share a penalty, and blocks come in families. Each block's penalty is drawn towards its
family's, which keeps many weak features from each being switched on or off by chance. Column 0 is the intercept.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.knn.learned.encoding.sample import Sample
from beatknn.knn.learned.kernels import Array
from beatknn.problem import Floats, Ints

ROUNDS = 8
_FAMILY_WEIGHT = 1.0
"""A family counts as this many well-determined coefficients in each of its blocks."""
_SMALLEST_PENALTY, _LARGEST_PENALTY = 1e-3, 1e8
_HALVINGS = 8


class PenalisedDesign(NamedTuple):
    matrix: Floats
    """(rows, columns) Of the sample's first rows."""
    blocks: Ints
    """The block of each column but the intercept."""
    families: Ints
    """The family of each block."""
    membership: Floats
    """(columns, features) 1 where a column belongs to a feature whose held-out effect is wanted."""


class PenalisedFit(NamedTuple):
    coefficients: Floats
    """(columns, outputs)"""
    held_out: Floats
    """(rows, outputs) Each row's score from a fit without the row, its group, or its time and later ones."""
    shifts: Array
    """(rows, features, outputs) How each feature's effect on the row differs in that fit."""


def fit_ridge(design: PenalisedDesign, targets: Floats, sample: Sample, tick: Callable[[], None]) -> PenalisedFit:
    """All columns of `targets` share the penalties, and so one factorisation."""
    X, n_rows = design.matrix, len(targets)
    gram, moments, total = X.T @ X, X.T @ targets, float(np.square(targets).sum())
    penalties = np.full(X.shape[1], max(np.trace(gram) / n_rows, 1.0))
    penalties[0] = _SMALLEST_PENALTY
    for remaining in reversed(range(ROUNDS)):
        root = _inverse_root(gram, penalties)
        coefficients = root.T @ (root @ moments)
        if remaining:
            determined = 1 - penalties * np.square(root).sum(axis=0)
            squares = np.square(coefficients).sum(axis=1)
            residual = max(total - float((coefficients * moments).sum() + penalties @ squares), 1e-9 * total, 1e-12)
            noise = residual / max(n_rows - determined.sum(), 1.0)
            penalties = _next_penalties(design, determined, squares / noise / sample.design_effect)
        tick()
    residuals = targets - X @ coefficients
    return _with_held_out(design, coefficients, residuals, np.ones(n_rows), penalties, root, sample)


def fit_logistic(design: PenalisedDesign, hits: Floats, sample: Sample, tick: Callable[[], None]) -> PenalisedFit:
    """One class against the rest. Newton steps alternate with updates of the penalties."""
    X = design.matrix
    penalties = np.full(X.shape[1], max(np.square(X).sum() / len(X) / 4, 1.0))
    penalties[0] = 1e-2
    coefficients = np.zeros(X.shape[1])
    coefficients[0] = np.log((hits.sum() + 0.5) / (len(hits) - hits.sum() + 0.5))

    def objective(trial: Floats) -> float:
        return float(np.logaddexp(0, (1 - 2 * hits) * (X @ trial)).sum() + penalties @ trial**2 / 2)

    for remaining in reversed(range(ROUNDS + 2)):
        chances = expit(X @ coefficients)
        curvatures = chances * (1 - chances) + 1e-9
        weighted = X * np.sqrt(curvatures)[:, None]
        root = _inverse_root(weighted.T @ weighted, penalties)
        step = root.T @ (root @ (X.T @ (hits - chances) - penalties * coefficients))
        before = objective(coefficients)
        for _ in range(_HALVINGS):
            if objective(coefficients + step) <= before:
                coefficients = coefficients + step
                break
            step /= 2
        if 2 <= remaining <= ROUNDS:
            determined = 1 - penalties * np.square(root).sum(axis=0)
            penalties[1:] = _next_penalties(design, determined, coefficients**2 / sample.design_effect)[1:]
        tick()
    residuals = (hits - expit(X @ coefficients))[:, None]
    return _with_held_out(design, coefficients[:, None], residuals, curvatures, penalties, root, sample)


def _inverse_root(gram: Floats, penalties: Floats) -> Floats:
    """The lower triangular R with RᵀR = (gram + diag(penalties))⁻¹."""
    factor = np.linalg.cholesky(gram + np.diag(penalties + 1e-11 * np.diag(gram)))
    from scipy.linalg import lapack  # slow to import, and most commands do without it

    return np.asarray(lapack.dtrtri(factor.T, lower=0)[0].T)


def _next_penalties(design: PenalisedDesign, determined: Floats, squares: Floats) -> Floats:
    """MacKay's update: the number of well-determined coefficients over the sum of their squares."""
    n_blocks = len(design.families)
    counts = np.bincount(design.blocks, determined[1:].clip(min=0), n_blocks)
    sums = np.bincount(design.blocks, squares[1:], n_blocks)
    family_variances = (np.bincount(design.families, sums) + 1e-12) / (np.bincount(design.families, counts) + 1e-9)
    penalties = (counts + _FAMILY_WEIGHT) / (sums + _FAMILY_WEIGHT * family_variances[design.families])
    return np.asarray(np.r_[_SMALLEST_PENALTY, penalties[design.blocks].clip(_SMALLEST_PENALTY, _LARGEST_PENALTY)])


def _with_held_out(
    design: PenalisedDesign,
    coefficients: Floats,
    residuals: Floats,
    curvatures: Floats,
    penalties: Floats,
    root: Floats,
    sample: Sample,
) -> PenalisedFit:
    """One Newton step from the full fit towards the fit without the held-out rows. It is exact for ridge."""
    X, scores = design.matrix, design.matrix @ coefficients
    if sample.parts is None:
        terms = X @ (root.T @ root)
        terms *= X
        steps = -residuals / (1 - curvatures * terms.sum(axis=1)).clip(min=1e-6)[:, None]
        shifts = np.multiply((terms @ design.membership)[:, :, None], steps[:, None], dtype=np.float32)
        return PenalisedFit(coefficients, scores + terms.sum(axis=1, keepdims=True) * steps, shifts)
    shifts = np.zeros((len(X), design.membership.shape[1], scores.shape[1]), np.float32)
    for part in np.unique(sample.parts[: len(X)]):
        kept, own = sample.validators(part)[: len(X)], sample.parts[: len(X)] == part
        weighted = X[kept] * np.sqrt(curvatures[kept])[:, None]
        root = _inverse_root(weighted.T @ weighted, penalties)
        step = root.T @ (root @ (X.T @ (residuals * kept[:, None]) - penalties[:, None] * coefficients))
        scores[own] += X[own] @ step
        shifts[own] = np.tensordot(X[own], design.membership[:, :, None] * step[:, None], 1)
    return PenalisedFit(coefficients, scores, shifts)
