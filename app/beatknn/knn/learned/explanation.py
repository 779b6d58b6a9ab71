"""One prediction, taken apart into the training rows that made it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beatknn.knn.learned.additive import centred_effects
from beatknn.knn.learned.derived import CROSS, FORMULAS, LEVELS_APART
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.training import Learned
from beatknn.knn.models import FeatureSummary
from beatknn.problem import Floats, Ints


class MemberNeighbours(NamedTuple):
    """One member's neighbours for one query."""

    share: float
    adjustment: float
    neighbours: Array
    weights: Array


class MergedNeighbours(NamedTuple):
    neighbours: Ints
    weights: Floats
    adjusted: Floats
    """For each neighbour, the share of the trend's difference that is added to its label."""
    prior_weight: float
    prior_adjusted: float


def merge(lists: Sequence[MemberNeighbours], cells: Ints) -> MergedNeighbours:
    """Adds up each row's weights over the members. The prior is treated as one more row.

    With `cells`, all rows of a cell share equally in the weight of those that were found.
    """
    rows = np.concatenate([np.r_[-1, cells[own.neighbours] if len(cells) else own.neighbours] for own in lists])
    parts = [own.share * np.r_[1 - own.weights.sum(dtype=np.float64), own.weights] for own in lists]
    rows, which = np.unique(rows, return_inverse=True)
    adjusted_parts = [own.adjustment * part for own, part in zip(lists, parts, strict=True)]
    weights, adjusted = (np.bincount(which, np.concatenate(each)).astype(float) for each in (parts, adjusted_parts))
    adjusted /= np.where(weights != 0, weights, 1)
    if len(cells):
        voters = np.flatnonzero(np.isin(cells, rows))
        which = np.r_[0, np.searchsorted(rows, cells[voters])]
        rows, weights, adjusted = np.r_[-1, voters], (weights / np.bincount(which))[which], adjusted[which]
    order = 1 + np.argsort(-np.abs(weights[1:]), kind="stable")
    return MergedNeighbours(rows[order].astype(np.int64), weights[order], adjusted[order], weights[0], adjusted[0])


# What was learned, for a person to read: a sentence, and each feature's importance and curves.


def describe(learned: Learned) -> str:
    n_votes, most = len(learned.members), max(member.k for member in learned.members)
    votes = f"the average of {n_votes} weighted votes, each" if n_votes > 1 else "a weighted vote"
    rows = ", on unit-length rows" if learned.coding.unit_length else ""
    return f"k-NN in a learned space{rows}: {votes} of up to {most} neighbours"


def summarise_features(learned: Learned) -> list[FeatureSummary]:
    coding, first = learned.coding, learned.members[0].space.curves
    effects = centred_effects(learned.additive.effects, coding.starts, learned.slot_shares)
    importances = _importances(learned, effects)
    positions = first.values[: coding.starts[coding.n_numeric]]
    summaries = []
    for feature in np.argsort(-importances, kind="stable"):
        slots, nominal = coding.slots_of(feature), feature >= coding.n_numeric
        if nominal:
            values = coding.levels_of(feature)
        else:
            values = coding.knots[feature, : coding.n_knots[feature]] * coding.units[feature]
        sources, formula = (int(coding.columns[feature]),), "{}"
        if (place := sources[0] - coding.n_table_columns) >= 0:
            sources, formula = tuple(coding.derived.columns[place].tolist()), FORMULAS[coding.derived.formulas[place]]
            values = np.column_stack(np.divmod(values, LEVELS_APART)) if formula == FORMULAS[CROSS] else values
        summaries.append(
            FeatureSummary(
                columns=sources,
                formula=formula,
                nominal=bool(nominal),
                importance=float(importances[feature]),
                values=values,
                effects=_by_output(learned, effects[slots][: len(values)]),
                positions=None if nominal else positions[slots][: len(values)],
            )
        )
    return summaries


def _by_output(learned: Learned, effects: Floats) -> Floats:
    two_classes = len(learned.target.classes) == 2
    return learned.target.decode_differences(np.c_[-effects, effects] if two_classes else effects)


def _importances(learned: Learned, effects: Floats) -> Floats:
    """The variance of each feature's coordinates, with its effect's part in the sums, averaged over the members."""
    coding, shares, total = learned.coding, learned.slot_shares, np.zeros(learned.coding.n_features)
    for member, share in zip(learned.members, learned.member_shares, strict=True):
        space = member.space
        variances = space.curves.variances(coding, shares)
        variances[: len(space.mixing)] *= np.square(space.mixing).sum(axis=1)
        in_sums = shares * np.square(effects @ learned.trend.projection * space.sum_weights).sum(axis=1)
        own = np.bincount(space.curves.features, variances, len(total)) + np.add.reduceat(in_sums, coding.starts[:-1])
        total += share * own / (own.sum() or 1.0)
    return total / total.sum() if total.any() else np.full(len(total), 1 / len(total))
