"""The additive model: one smooth curve a feature, whose sum scores a row.

Columns come in blocks that share a penalty, and blocks come in families. Each block's penalty is drawn towards its
family's, which keeps many weak features from each being switched on or off by chance. Column 0 is the intercept.

It is a reference method of its own. The k-NN uses its curves and their sum as coordinates, and adjusts each
neighbour's label by how its additive prediction differs from the query's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from beatknn.knn.learned import kernels
from beatknn.knn.learned.encoding import Coding, Curves, Located, Sample, missing_flags
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.pairs import PairEffects
from beatknn.knn.order import row_rank
from beatknn.problem import Floats, Ints, Problem

# Ridge and logistic regression whose penalties are set by the evidence (MacKay 1992), not by a search.

ROUNDS = 8
_FAMILY_WEIGHT = 1.0
"""A family counts as this many well-determined coefficients in each of its blocks."""
_SMALLEST_PENALTY, _LARGEST_PENALTY = 1e-3, 1e8
_HALVINGS = 8
_CELLS_IN_CACHE = 200_000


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
    evidence: Floats
    """(outputs,) The log of the marginal likelihood, up to a constant that only the targets decide."""


def fit_ridge(design: PenalisedDesign, targets: Floats, sample: Sample, tick: Callable[[], None]) -> PenalisedFit:
    """All columns of `targets` share the penalties, and so one factorisation."""
    X, n_rows = design.matrix, len(targets)
    gram, moments, total = X.T @ X, X.T @ targets, float(np.square(targets).sum())
    penalties = np.full(X.shape[1], max(np.trace(gram) / n_rows, 1.0))
    penalties[0] = _SMALLEST_PENALTY
    for remaining in reversed(range(ROUNDS)):
        root = _inverse_root(_cholesky(gram.copy(), penalties))
        coefficients = root.T @ (root @ moments)
        if remaining:
            determined = _determined(root, penalties)
            squares = np.square(coefficients).sum(axis=1)
            residual = max(total - float((coefficients * moments).sum() + penalties @ squares), 1e-9 * total, 1e-12)
            noise = residual / max(n_rows - determined.sum(), 1.0)
            penalties = _next_penalties(design, determined, squares / noise / sample.design_effect)
        tick()
    residuals = targets - X @ coefficients
    held_out = _held_out(design, coefficients, residuals, np.ones(n_rows), penalties, root, sample)
    left = np.square(residuals).sum(axis=0) + penalties @ np.square(coefficients)
    return PenalisedFit(coefficients, *held_out, _occam_factor(root, penalties) - n_rows / 2 * np.log(left + 1e-300))


def fit_logistic(design: PenalisedDesign, hits: Floats, sample: Sample, tick: Callable[[], None]) -> PenalisedFit:
    """One class against the rest. Newton steps alternate with updates of the penalties."""
    X = design.matrix
    penalties = np.full(X.shape[1], max(np.vdot(X, X) / len(X) / 4, 1.0))
    penalties[0] = 1e-2
    coefficients = np.zeros(X.shape[1])
    coefficients[0] = np.log((hits.sum() + 0.5) / (len(hits) - hits.sum() + 0.5))
    signs, scores = 1 - 2 * hits, np.full(len(X), coefficients[0])
    loss = _log_loss(signs * scores)
    for remaining in reversed(range(ROUNDS + 2)):
        chances = expit(scores)
        curvatures = chances * (1 - chances) + 1e-9
        factor = _cholesky(_weighted_gram(X, curvatures), penalties)
        step = _lapack().dpotrs(factor, (hits - chances) @ X - penalties * coefficients)[0]
        before = loss + penalties @ coefficients**2 / 2
        for _ in range(_HALVINGS):
            tried = coefficients + step
            tried_scores = X @ tried
            if (tried_loss := _log_loss(signs * tried_scores)) + penalties @ tried**2 / 2 <= before:
                coefficients, scores, loss = tried, tried_scores, tried_loss
                break
            step /= 2
        if 2 <= remaining <= ROUNDS:
            determined = _determined(_inverse_root(factor), penalties)
            penalties[1:] = _next_penalties(design, determined, coefficients**2 / sample.design_effect)[1:]
        tick()
    residuals, root = (hits - expit(scores))[:, None], _inverse_root(factor)
    held_out = _held_out(design, coefficients[:, None], residuals, curvatures, penalties, root, sample)
    evidence = _occam_factor(root, penalties) - loss - penalties @ coefficients**2 / 2
    return PenalisedFit(coefficients[:, None], *held_out, np.array([evidence]))


def _occam_factor(root: Floats, penalties: Floats) -> float:
    """The log of the share of the prior's volume that the data leave to the coefficients."""
    return float(np.log(root.diagonal()).sum() + np.log(penalties).sum() / 2)


def _log_loss(wrong_scores: Floats) -> float:
    """Σ log(1 + exp(score)), several times as fast as by `logaddexp`."""
    return float((np.maximum(wrong_scores, 0) + np.log1p(np.exp(-np.abs(wrong_scores)))).sum())


def _row_blocks(X: Floats) -> list[slice]:
    step = max(_CELLS_IN_CACHE // X.shape[1], 512)
    return [slice(start, start + step) for start in range(0, max(len(X), 1), step)]


def _weighted_gram(X: Floats, weights: Floats) -> Floats:
    """Xᵀ·diag(weights)·X"""
    weighted = (X[rows] * np.sqrt(weights[rows, None]) for rows in _row_blocks(X))
    return reduce(np.add, (each.T @ each for each in weighted))


@cache
def _lapack() -> Any:
    from scipy.linalg import lapack  # slow to import, and most commands do without it

    return lapack


def _cholesky(gram: Floats, penalties: Floats) -> Floats:
    """The upper triangular U with UᵀU = gram + diag(penalties). It overwrites `gram`."""
    diagonal = gram.reshape(-1)[:: len(gram) + 1]
    diagonal += penalties + 1e-11 * diagonal
    factor, failed = _lapack().dpotrf(gram.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The additive model's matrix is not positive definite.")
    return np.asarray(factor)


def _inverse_root(factor: Floats) -> Floats:
    """The lower triangular R with RᵀR = (UᵀU)⁻¹. It overwrites the `factor` U."""
    return np.asarray(_lapack().dtrtri(factor, overwrite_c=True)[0].T)


def _determined(root: Floats, penalties: Floats) -> Floats:
    """How far the data, not the penalty, decide each coefficient: from 0 to 1."""
    return np.asarray(1 - penalties * np.einsum("ij,ij->j", root, root))


def _next_penalties(design: PenalisedDesign, determined: Floats, squares: Floats) -> Floats:
    """MacKay's update: the number of well-determined coefficients over the sum of their squares."""
    n_blocks = len(design.families)
    counts = np.bincount(design.blocks, np.maximum(determined[1:], 0), n_blocks)
    sums = np.bincount(design.blocks, squares[1:], n_blocks)
    family_variances = (np.bincount(design.families, sums) + 1e-12) / (np.bincount(design.families, counts) + 1e-9)
    penalties = (counts + _FAMILY_WEIGHT) / (sums + _FAMILY_WEIGHT * family_variances[design.families])
    return np.concatenate([[_SMALLEST_PENALTY], penalties.clip(_SMALLEST_PENALTY, _LARGEST_PENALTY)[design.blocks]])


def _held_out(
    design: PenalisedDesign,
    coefficients: Floats,
    residuals: Floats,
    curvatures: Floats,
    penalties: Floats,
    root: Floats,
    sample: Sample,
) -> tuple[Floats, Array]:
    """`PenalisedFit.held_out` and `.shifts`.

    One Newton step from the full fit towards the fit without the held-out rows. It is exact for ridge.
    """
    X, scores = design.matrix, design.matrix @ coefficients
    if sample.parts is None:
        # A row's leverage is the sum of its terms xᵢ·(x·inverse)ᵢ, and each feature has its own terms' part of it.
        inverse, owners = root.T @ root, np.c_[np.ones(len(root)), design.membership]
        sums = np.vstack([(X[rows] @ inverse * X[rows]) @ owners for rows in _row_blocks(X)])
        steps = -residuals / (1 - curvatures[:, None] * sums[:, :1]).clip(min=1e-6)
        shifts = np.multiply(sums[:, 1:, None], steps[:, None], dtype=np.float32)
        return scores + sums[:, :1] * steps, shifts
    shifts = np.zeros((len(X), design.membership.shape[1], scores.shape[1]), np.float32)
    for part in np.unique(sample.parts[: len(X)]):
        kept, own = sample.validators(part)[: len(X)], sample.parts[: len(X)] == part
        factor = _cholesky(_weighted_gram(X[kept], curvatures[kept]), penalties)
        step = _lapack().dpotrs(factor, X.T @ (residuals * kept[:, None]) - penalties[:, None] * coefficients)[0]
        scores[own] += X[own] @ step
        shifts[own] = np.tensordot(X[own], design.membership[:, :, None] * step[:, None], 1)
    return scores, shifts


# The additive model: one smooth curve a feature, whose sum scores a row.

MOST_ROWS = 30_000
MOST_ADJUSTED_CLASSES = 32
MOST_LOGISTIC_CLASSES = 12
"""With more classes, all share one least-squares fit."""
_MOST_CELLS = 16_000_000
_GRAM_PRODUCTS = 1e9
"""Rows × columns² × fits that the bends and rare levels may fill."""
_MOST_SHIFTS = 32_000_000
MOST_COLUMNS = 1500
_MOST_BENDS = 16
_TREND, _BEND, _LEVEL, _MISSING = range(4)


class Rows(NamedTuple):
    """Rows, with what the additive model says of them."""

    located: Located
    sums: Floats
    """(rows, coordinates) The scores, projected by `Additive.projection`."""
    expected: Floats
    """(rows, outputs) The additive predictions. No columns where there are too many classes to adjust for."""

    def take(self, rows: Ints | slice) -> "Rows":
        return Rows(self.located.take(rows), self.sums[rows], self.expected[rows])


@dataclass(frozen=True, eq=False)
class LogLink:
    """For scores that stand for the standardised logarithm of a positive target."""

    zero: float
    """Where 0 lies on the scale of the standardised target."""
    factor: float
    deviation: float
    highest: float
    """Scores are cut off here, since exp would blow up an extrapolation."""

    def invert(self, scores: Floats) -> Floats:
        return np.asarray(self.zero + self.factor * np.exp(self.deviation * np.minimum(scores, self.highest)))


@dataclass(frozen=True, eq=False)
class Additive:
    effects: Floats
    """(slots + 1, outputs) Two classes and regression have one output; otherwise each class has its own."""
    intercept: Floats
    n_classes: int
    logistic: bool
    """Whether the scores are log-odds, not least-squares estimates."""
    sharpness: float
    """The inverse temperature that calibrates the probabilities."""
    projection: Floats
    """(outputs, coordinates) Takes the scores to a few coordinates with a total variance of 1."""
    pairs: PairEffects = field(default_factory=PairEffects)
    log_link: LogLink | None = None

    def predict(self, located: Located) -> Floats:
        """(rows, classes) probabilities, or (rows, 1) numbers."""
        return self.from_scores(self.scores(located))

    def scores(self, located: Located) -> Floats:
        scores = _add_up(located, self.effects, self.intercept)
        self.pairs.add_to(scores, located)
        return scores

    def from_scores(self, scores: Floats) -> Floats:
        if not self.n_classes:
            return self.log_link.invert(scores) if self.log_link else scores
        return _softmax(self.sharpness * _logits(scores, self.logistic, self.n_classes))

    @property
    def adjusts(self) -> bool:
        return len(self.intercept) <= MOST_ADJUSTED_CLASSES

    def rows(self, located: Located) -> Rows:
        if len(self.pairs.pairs):
            return self.rows_from(located, self.scores(located))
        sums = _add_up(located, self.effects @ self.projection, self.intercept @ self.projection)
        return Rows(located, sums, self.predict(located) if self.adjusts else sums[:, :0])

    def rows_from(self, located: Located, scores: Floats) -> Rows:
        sums = np.einsum("ij,jk->ik", scores, self.projection)  # unlike `@`, the same digits in any batch
        return Rows(located, sums, self.from_scores(scores) if self.adjusts else scores[:, :0])


class AdditiveFit(NamedTuple):
    model: Additive
    targets: Floats
    """(rows, outputs) What the scores aim at."""
    scores: Floats
    """(first rows, outputs) The rows that it was fitted on, each scored as if held out."""
    shifts: Array
    """See `PenalisedFit.shifts`. They cover no feature where they would take too much memory."""
    evidence: float
    """See `PenalisedFit.evidence`."""
    by_part: Floats | None = None
    """(parts, rows, outputs) Every row's score, if the pair effects are fitted without each part."""

    def all_scores(self, sample: Sample, n_rows: int | None = None) -> Floats:
        """As `scores`, with the rows that it was not fitted on."""
        return np.vstack([self.scores, self.model.scores(sample.located.take(slice(len(self.scores), n_rows)))])


def fit_additive(sample: Sample, tick: Callable[[], None], most_rows: int = MOST_ROWS) -> AdditiveFit:
    coding, n_classes = sample.coding, sample.n_classes
    n_outputs = n_classes if n_classes > 2 else 1
    logistic = 0 < n_classes <= MOST_LOGISTIC_CLASSES and coding.curved
    n_rows = min(sample.n_rows, most_rows, _MOST_CELLS // max(4 * n_outputs, coding.n_features))
    width = int(np.sqrt(_GRAM_PRODUCTS * (most_rows / MOST_ROWS) / (n_rows * (n_outputs if logistic else 0.25))))
    basis, blocks, families = _basis(sample, min(width, 2 * n_rows, 600))
    if len(basis) > MOST_COLUMNS:
        n_rows, logistic = min(n_rows, MOST_COLUMNS), False
    matrix = np.ones((n_rows, 1 + len(basis)))
    columns = matrix[:, 1:]
    for rows in _row_blocks(matrix):
        columns[rows] = basis.at(coding, sample.located.take(slice(n_rows)).take(rows))
    centres = columns.mean(axis=0)
    columns -= centres
    rotation = _row_space(columns) if len(basis) > max(n_rows, 600) else None
    if rotation is not None:
        matrix = np.c_[np.ones(n_rows), columns @ rotation]
        blocks, families = np.zeros(rotation.shape[1], np.int64), np.zeros(1, np.int64)
    n_shifted = coding.n_features if coding.curved or not coding.n_numeric else 0
    n_shifted *= rotation is None and n_rows * n_shifted * n_outputs <= _MOST_SHIFTS
    membership = np.zeros((matrix.shape[1], n_shifted))
    if n_shifted:
        membership[1 + np.arange(len(basis)), basis.features] = 1
    design = PenalisedDesign(matrix, blocks, families, membership)
    del columns

    labels = sample.labels[: n_rows if n_classes > MOST_LOGISTIC_CLASSES else None]
    targets = (labels[:, None] == np.arange(n_classes)[-n_outputs:]) * 1.0 if n_classes else sample.y[:, None]
    if logistic:
        fits = [fit_logistic(design, hits, sample, tick) for hits in targets[:n_rows].T]
        coefficients, held_out, shifts, evidence = (np.concatenate(each, axis=-1) for each in zip(*fits, strict=True))
    else:
        coefficients, held_out, shifts, evidence = fit_ridge(design, targets[:n_rows], sample, tick)
    slopes = coefficients[1:] if rotation is None else rotation @ coefficients[1:]
    slots, owners = basis.slots(coding), basis.owners
    effects = np.column_stack(
        [np.bincount(slots, basis.values * each[owners], coding.n_slots + 1) for each in slopes.T]
    )
    intercept = coefficients[0] - centres @ slopes
    additive = Additive(effects.astype(np.float64), intercept, n_classes, logistic, 0.0, np.zeros((n_outputs, 0)))
    return AdditiveFit(calibrated(additive, held_out, sample), targets, held_out, shifts, float(evidence.sum()))


def additive_regression(problem: Problem) -> tuple[Callable[[Floats], Floats], Floats]:
    """The additive model alone, for a target of moderate size: what predicts new rows, and the held-out values."""
    rank = row_rank(problem, 0)
    ranked = problem.take(np.argsort(rank))
    coding, mean = Coding.fit(ranked.X, ranked.nominal), ranked.y.mean()
    sample = Sample(coding, coding.locate(ranked.X), ranked.y - mean, 0, ranked.groups, ranked.times)
    fit = fit_additive(sample, lambda: None)
    return lambda X: mean + fit.model.scores(coding.locate(X))[:, 0], mean + fit.all_scores(sample)[rank, 0]


def calibrated(model: Additive, held_out: Floats, sample: Sample) -> Additive:
    """With the sharpness and the projection that suit these scores of the sample's first rows."""
    labels, n_classes = sample.labels[: len(held_out)], sample.n_classes
    sharpness = sharpness_for(_logits(held_out, model.logistic, n_classes), labels) if n_classes else 0.0
    return replace(model, sharpness=sharpness, projection=_projection(held_out[:2000]))


def centred_effects(effects: Floats, starts: Ints, shares: Floats) -> Floats:
    """(slots, outputs) Each feature's effects with a mean of 0 over the rows that gave `Coding.shares`."""
    means = np.add.reduceat(shares[:, None] * effects[:-1], starts[:-1])
    return np.asarray(effects[:-1] - np.repeat(means, np.diff(starts), axis=0))


def effect_variances(sample: Sample, model: Additive) -> Floats:
    centred = centred_effects(model.effects, sample.coding.starts, sample.shares)
    return np.asarray(np.add.reduceat((sample.shares[:, None] * centred**2).sum(axis=1), sample.coding.starts[:-1]))


def relevance_of(sample: Sample, model: Additive) -> Floats:
    """Each feature's share of the variance of all effects."""
    variances = effect_variances(sample, model)
    return np.asarray(variances / (variances.sum() or 1.0))


def main_directions(centred: Floats, most: int) -> Floats:
    """(columns, directions) The first principal axes, or the columns themselves if they are few enough."""
    if centred.shape[1] <= most:
        return np.eye(centred.shape[1])
    return np.linalg.svd(centred[:1000], full_matrices=False)[2][:most].T


def _projection(scores: Floats) -> Floats:
    centred = scores - scores.mean(axis=0)
    directions = main_directions(centred, MOST_ADJUSTED_CLASSES)
    return directions / max(float(np.sqrt(np.square(centred @ directions).sum(axis=1).mean())), 1e-3)


def _add_up(located: Located, effects: Floats, intercept: Floats) -> Floats:
    out = np.full((len(located.slots), len(intercept)), intercept)
    kernels.add_effects(located.slots, located.fractions, effects, out)
    return out


def _basis(sample: Sample, width: int) -> tuple[Curves, Ints, Ints]:
    """About `width` curves, the block of each, and the family of each block.

    A numeric feature has its z-score and rank, then sine waves over its knots, which make up a Brownian bridge.
    """
    coding = sample.coding
    varying = np.flatnonzero(coding.deviations > 0)
    parts = [(_TREND, Curves.through_knots(varying, coding.z_scores[varying]))]
    parts.append((_MISSING, missing_flags(coding, sample.shares)))
    bendable = np.flatnonzero(coding.n_knots > 2)
    parts.append((_TREND, Curves.through_knots(bendable, coding.rank_scores[bendable])))

    nominal = range(coding.n_numeric, coding.n_features)
    n_levels = np.array([len(coding.levels_of(feature)) for feature in nominal], np.int64)
    room = width - sum(len(curves) for _, curves in parts)
    most_levels = _largest_cap(n_levels, max(room - 3 * len(bendable), 4 * len(n_levels)))
    for feature, count in zip(nominal, n_levels, strict=True):
        parts.append((_LEVEL, Curves.of(feature, np.eye(min(count, most_levels), count + 1))))

    room -= int(n_levels.clip(max=most_levels).sum())
    n_bends = (coding.n_knots - 2).clip(0, _MOST_BENDS)
    positions = (np.arange(coding.knots.shape[1]) / (coding.n_knots[:, None] - 1).clip(min=1)).clip(max=1)
    for wave in range(1, _largest_cap(n_bends, room) + 1):
        features = np.flatnonzero(n_bends >= wave)
        parts.append((_BEND, Curves.through_knots(features, np.sin(np.pi * wave * positions[features]) / wave)))

    keys = np.concatenate([family * coding.n_features + curves.features for family, curves in parts])
    keys, blocks = np.unique(keys, return_inverse=True)
    return Curves.join([curves for _, curves in parts]), blocks, keys // max(coding.n_features, 1)


def _largest_cap(counts: Ints, room: int) -> int:
    """The largest cap at which the capped counts fit in the room."""
    caps = range(1, min(int(counts.max(initial=0)), room) + 1)
    return int(sum(counts.clip(max=cap).sum() <= room for cap in caps))


def _row_space(columns: Floats) -> Floats:
    """Orthonormal directions that span the rows. Ridge with one penalty needs no others."""
    variances, vectors = np.linalg.eigh(columns @ columns.T)
    kept = variances > 1e-10 * max(variances[-1], 1.0)
    return np.asarray(columns.T @ (vectors[:, kept] / np.sqrt(variances[kept])))


def _logits(scores: Floats, logistic: bool, n_classes: int) -> Floats:
    if n_classes == 2:
        scores = np.concatenate([-scores if logistic else 1 - scores, scores], axis=1)
    return np.asarray(log_expit(scores) if logistic else 4 * scores)


def _softmax(logits: Floats) -> Floats:
    """scipy's takes longer to check one row than to compute it."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def sharpness_for(logits: Floats, labels: Ints) -> float:
    """The inverse temperature with the lowest held-out log loss, drawn a little towards 1, by bisection."""
    logits, labels = logits[:4000], labels[:4000]
    low, high, own = -3.0, 5.0, logits[np.arange(len(labels)), labels].sum()
    for _ in range(10):
        middle = (low + high) / 2
        sharpness = float(np.exp(middle))
        slope = sharpness * (np.vdot(_softmax(sharpness * logits), logits) - own) + 2 * middle
        low, high = (low, middle) if slope > 0 else (middle, high)
    return sharpness
