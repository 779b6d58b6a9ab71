"""Known troubles for k-NN. Each finding has its figures, a sentence, and a flag if it is worth a look."""

from typing import Any

import numpy as np

from beatknn.complexity.engine.data import PreparedData
from beatknn.complexity.measures.undefined import NEEDS_CLASSES, UndefinedError
from beatknn.complexity.summary.relevance import independence_p_values
from beatknn.complexity.summary.wording import counted, listed, percent
from beatknn.problem import Bools, Floats, Ints

Finding = dict[str, Any]

_IMBALANCED = 3.0
_SIGNIFICANCE = 0.01
_MANY_IRRELEVANT = 0.25
_MANY_ROWS = 0.01
_FEW_ROWS_A_FEATURE = 10
_MOST_NAMES = 50


def imbalance(data: PreparedData) -> Finding:
    """Whether some classes are much rarer than others."""
    if not data.n_classes:
        raise UndefinedError(NEEDS_CLASSES)
    sizes = data.by_class(data.class_sizes)
    largest, smallest = max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__)
    times = sizes[largest] / sizes[smallest]
    text = f"Class {listed([largest])} has {times:,.1f} times the rows of {listed([smallest])}"
    if times >= _IMBALANCED:
        text += ", so a vote among neighbours leans to it and accuracy can hide errors on the smaller class"
    elif times < 1.05:
        text = "The classes are balanced"
    return {
        "flag": times >= _IMBALANCED,
        "text": f"{text}.",
        "ratio": times,
        "largest": largest,
        "smallest": smallest,
    }


def scale(data: PreparedData, spread: Floats) -> Finding:
    """Whether a few features dominate the distance. `spread` is each feature's part of the squared distances."""
    varying = int(np.sum(np.ptp(data.values, axis=0) > 0))
    if not varying:
        raise UndefinedError("Every feature is constant.")
    order = np.argsort(-spread, kind="stable")
    held = np.cumsum(spread[order]) / spread.sum()
    count = int(np.argmax(held >= 0.9)) + 1
    names = [data.feature_names[feature] for feature in order[:count]]
    flag = 3 * count <= varying or (count < varying and held[0] > 0.99)
    text = "No few features dominate the distance."
    if flag:
        text = (
            f"Unweighted distances hardly see most features: {percent(held[count - 1])} of the squared "
            f"distance comes from {listed(names)}."
        )
    return {
        "flag": bool(flag),
        "text": text,
        "share": float(held[count - 1]),
        "features": names[:_MOST_NAMES],
    }


def dimensionality(data: PreparedData) -> Finding:
    """Whether there are many features for the number of rows."""
    n_features = len(data.nominal)
    flag = data.n_rows < _FEW_ROWS_A_FEATURE * n_features
    text = f"There are {counted(data.n_rows, 'row')} for {counted(n_features, 'feature')}"
    if flag:
        text += ": so few that even a row's nearest neighbours may be little like it"
    return {"flag": flag, "text": f"{text}.", "rows_per_feature": data.n_rows / n_features}


def irrelevant_features(data: PreparedData, rows: Ints) -> Finding:
    """The features that, taken alone, show no relation to the target."""
    p_values = independence_p_values(data, rows)
    # A constant feature adds nothing to a distance, so it does no harm.
    varies = np.ptp(data.raw, axis=0) > 0
    names = [data.feature_names[feature] for feature in np.flatnonzero(varies & (p_values > _SIGNIFICANCE))]
    constant = [data.feature_names[feature] for feature in np.flatnonzero(~varies)]
    text = "Every feature that varies shows some relation to the target."
    if names:
        text = (
            f"{len(names):,} of the {counted(len(varies), 'feature')} ({listed(names)}) "
            f"{'shows' if len(names) == 1 else 'show'} no relation to the target when taken alone. "
            "Unless it matters together with others, such a feature only adds noise to the distance."
        )
    return {
        "flag": bool(names and len(names) >= _MANY_IRRELEVANT * varies.sum()),
        "text": text,
        "count": len(names),
        "features": names[:_MOST_NAMES],
        "constant": constant[:_MOST_NAMES],
    }


def outliers(marked: Bools, k: int) -> Finding:
    """The rows that lie far from their neighbours."""
    return _marked_rows(marked, f"Outliers, unusually far from their {counted(k, 'nearest neighbour')}")


def mislabelled(data: PreparedData, marked: Bools) -> Finding:
    """The rows whose neighbours strongly suggest another target."""
    cause = "surrounded by one other class" if data.n_classes else "with a target far from their neighbours'"
    return _marked_rows(marked, f"Possibly mislabelled, {cause}")


def _marked_rows(marked: Bools, what: str) -> Finding:
    count, share = int(marked.sum()), float(marked.mean())
    text = f"{what}: {counted(count, 'row')} ({percent(share)})." if count else f"{what}: none."
    return {"flag": share >= _MANY_ROWS, "text": text, "count": count, "share": share}
