"""The coordinates that a training set offers, before any of them is weighted."""

import numpy as np

from beatknn.knn.learned.additive.model import Additive, Rows, main_directions
from beatknn.knn.learned.encoding.coding import Coding
from beatknn.knn.learned.encoding.curves import Curves, missing_flags
from beatknn.knn.learned.encoding.sample import Sample
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.voting.votes import TrainingTargets
from beatknn.knn.order import random_stream
from beatknn.problem import Floats, Ints

KINDS = NUMBER, LEVEL, MISSING, EFFECT, SUM = range(5)
"""A number's own curve, a nominal level, a flag for a gap, a feature's additive effect, and the sum of all effects."""

MOST_CELLS = 40_000_000
"""Rows × coordinates. Levels and effects get fewer coordinates to stay near it."""
MOST_LEVEL_COORDINATES = 16


class Layout:
    """The first `n_bent` coordinates are numeric features, which learning may bend. The rest it only weights."""

    def __init__(self, sample: Sample, additive: Additive, held_out: Rows, shifts: Array) -> None:
        coding = sample.coding
        self.sample, self.held_out, self.references = sample, held_out, additive.rows(sample.located)
        self.additive = additive
        self.targets = TrainingTargets(sample.y, sample.n_classes, sample.prior, self.references.expected)
        self.n_bent = coding.n_numeric if coding.curved else 0

        straight = np.arange(self.n_bent, coding.n_numeric)
        room = MOST_CELLS // sample.n_rows - coding.n_numeric
        effects, directions, self.relevance = _effect_curves(sample, additive, room // 2)
        parts = {
            NUMBER: Curves.through_knots(straight, coding.z_scores[straight]),
            LEVEL: _level_curves(coding, room // 2 // max(coding.n_features - coding.n_numeric, 1)),
            MISSING: missing_flags(coding, sample.shares),
            EFFECT: effects,
        }
        self.fixed, (n_queries, n_sums) = Curves.join(list(parts.values())), held_out.sums.shape
        self.reference_values = np.hstack(
            [self.fixed.at(coding, sample.located), self.references.sums], dtype=sample.located.fractions.dtype
        )
        self.query_values = self.reference_values[:n_queries].copy()
        """As a query, a row has its held-out effects and sums, since a new row is unknown to the additive model too."""
        self.query_values[:, -n_sums:] = held_out.sums
        if shifts.size:
            for column, (feature, direction) in enumerate(zip(effects.features, directions, strict=True)):
                self.query_values[:, column - n_sums - len(effects)] += shifts[:, feature] @ direction
        self.kinds = np.repeat([NUMBER, *parts, SUM], [self.n_bent, *map(len, parts.values()), n_sums])
        self.features = np.r_[np.arange(self.n_bent), self.fixed.features, np.full(n_sums, coding.n_features)]
        """Each coordinate's feature. The sums count as one more."""

        self.value_steps = np.diff(coding.z_scores[: self.n_bent], axis=1)
        self.rank_steps = np.diff(coding.rank_scores[: self.n_bent], axis=1)
        ranks = coding.ranks[: self.n_bent]
        self.above = 1 - (ranks[:, 1:] + ranks[:, :-1]) / 2
        """The share of the rows above each interval between knots."""


def _level_curves(coding: Coding, most: int) -> Curves:
    """One-hot coordinates. Levels past the last get random unit vectors, which are almost as far from each other."""
    parts = []
    for feature in range(coding.n_numeric, coding.n_features):
        n_levels = len(coding.levels_of(feature))
        width = min(n_levels, max(most, 1), MOST_LEVEL_COORDINATES)
        table = np.eye(width, n_levels + 1)
        if n_levels == 2:
            table = np.array([[1.0, -1.0, 0.0]]) / np.sqrt(2)
        elif n_levels > width:
            rare = random_stream(0, 20).standard_normal((n_levels - width, width)).T
            table[:, width:-1] = rare / np.linalg.norm(rare, axis=0)
        parts.append(Curves.of(feature, table))
    return Curves.join(parts)


def _effect_curves(sample: Sample, additive: Additive, most: int) -> tuple[Curves, list[Floats], Floats]:
    """The additive curves with variance 1, the mixture of outputs in each, and each feature's share of all effects.

    With several classes, a feature gives the two mixtures of their curves that vary most. A feature with two values
    gives none, since its own coordinate says the same.
    """
    coding, parts = sample.coding, []
    firsts, mass = coding.starts[:-1], sample.shares[:, None]
    means = np.add.reduceat(mass * additive.effects[:-1], firsts)
    centred = additive.effects[:-1] - np.repeat(means, np.diff(coding.starts), axis=0)
    variances = np.add.reduceat((mass * centred**2).sum(axis=1), firsts)
    n_values: Ints = np.add.reduceat(sample.shares > 0, firsts)
    chosen = np.flatnonzero((n_values > 2) & (variances > 1e-3 * variances.mean()))
    directions: list[Floats] = []
    for feature in chosen[np.argsort(-variances[chosen], kind="stable")]:
        if len(directions) < most:
            slots = coding.slots_of(feature)
            mixtures = main_directions(centred[slots] * np.sqrt(mass[slots]), 2).T / np.sqrt(variances[feature])
            parts.append(Curves.of(feature, mixtures @ centred[slots].T))
            directions += list(mixtures)
    return Curves.join(parts), directions, variances / (variances.sum() or 1.0)
