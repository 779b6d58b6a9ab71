"""What was learned, for a person to read: a sentence, and each feature's importance and curves."""

from dataclasses import dataclass

import numpy as np

from beatknn.knn.learned import storage
from beatknn.knn.learned.fitting import Learned
from beatknn.problem import Floats
from beatknn.staged import Arrays

__all__ = ["FeatureSummary", "describe", "summarise", "summarise_features"]


@dataclass(frozen=True, eq=False)
class FeatureSummary:
    column: int
    """The feature's column in the table."""
    nominal: bool
    importance: float
    """The feature's share of the squared distance between two random rows. The shares add up to 1."""
    values: Floats
    """(points,) Ascending numbers, between which the curves are straight; or level codes, most frequent first.

    If the model uses unit-length rows, the numbers are those of such rows.
    """
    effects: Floats
    """(points, outputs) The additive model's curve, centred on 0.

    Regression has one output, in the target's unit. Otherwise each class has one, which is higher where it is likelier:
    its log-odds, or with many classes or features its share.
    """
    positions: Floats | None
    """(points,) Where each number lies along the feature's own axis of the first member's space. None if nominal."""


def summarise(arrays: Arrays) -> list[FeatureSummary]:
    """`LearnedKNN.features` from `LearnedKNN.to_arrays`, without the training table."""
    return summarise_features(storage.from_arrays(Learned, arrays))


def describe(learned: Learned) -> str:
    n_votes, most = len(learned.members), max(member.k for member in learned.members)
    votes = f"the average of {n_votes} weighted votes, each" if n_votes > 1 else "a weighted vote"
    rows = ", on unit-length rows" if learned.coding.unit_length else ""
    return f"k-NN in a learned space{rows}: {votes} of up to {most} neighbours"


def summarise_features(learned: Learned) -> list[FeatureSummary]:
    coding, first = learned.coding, learned.members[0].space.curves
    effects = _centred_effects(learned)
    importances = _importances(learned, effects)
    positions = first.values[: coding.starts[coding.n_numeric]]
    summaries = []
    for feature in np.argsort(-importances, kind="stable"):
        slots, nominal = coding.slots_of(feature), feature >= coding.n_numeric
        if nominal:
            values = coding.levels_of(feature)
        else:
            values = coding.knots[feature, : coding.n_knots[feature]] * coding.units[feature]
        summaries.append(
            FeatureSummary(
                column=int(coding.columns[feature]),
                nominal=bool(nominal),
                importance=float(importances[feature]),
                values=values,
                effects=_by_output(learned, effects[slots][: len(values)]),
                positions=None if nominal else positions[slots][: len(values)],
            )
        )
    return summaries


def _centred_effects(learned: Learned) -> Floats:
    effects, starts = learned.additive.effects[:-1], learned.coding.starts
    means = np.add.reduceat(learned.slot_shares[:, None] * effects, starts[:-1])
    return np.asarray(effects - np.repeat(means, np.diff(starts), axis=0))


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
        in_sums = shares * np.square(effects @ learned.additive.projection * space.sum_weights).sum(axis=1)
        own = np.bincount(space.curves.features, variances, len(total)) + np.add.reduceat(in_sums, coding.starts[:-1])
        total += share * own / (own.sum() or 1.0)
    return total / total.sum() if total.any() else np.full(len(total), 1 / len(total))
