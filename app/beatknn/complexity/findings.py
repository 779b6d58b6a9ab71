"""The parts of the summary beside the measures: known troubles for k-NN, plain k-NN's scores, and notes.

Each finding has its figures, a sentence, and a flag if it is worth a look.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from beatknn.complexity.data import MAX_LEVELS, NEEDS_CLASSES, PreparedData, UndefinedError, blocks, frequency_ranks
from beatknn.complexity.sanchez import PAPER_KS, Neighbourhoods, NeighbourVotes, row_separability
from beatknn.problem import Bools, Floats, Ints, Problem
from beatknn.words import counted, percent


def quoted_names(names: Sequence[str], most: int = 3) -> str:
    shown = [f"“{name}”" for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


MOST_TESTED_ROWS = 20_000
_MOST_BINS, _MOST_CLASSES = 8, 32
_ROWS_A_CELL = 10


def independence_p_values(data: PreparedData, rows: Ints) -> Floats:
    """Pearson's χ² test of each binned feature against the class, or the binned target.

    Unlike a comparison of means, it also sees classes that differ only in spread.
    """
    target = (
        frequency_ranks(data.labels[rows], _MOST_CLASSES) if data.n_classes else _binned(data.y[rows, None], 4)[:, 0]
    )
    n_targets = int(target.max()) + 1
    n_bins = int(np.clip(len(rows) // (_ROWS_A_CELL * len(np.unique(target))), 2, _MOST_BINS))
    p_values = np.empty(len(data.nominal))
    for block in blocks(len(p_values), max(len(rows), 2 * n_bins * n_targets)):
        values = data.raw[rows, block]
        bins = _binned(values, n_bins)
        for feature in np.flatnonzero(data.nominal[block]):
            bins[:, feature] = frequency_ranks(values[:, feature], 2 * n_bins)
        shape = (values.shape[1], 2 * n_bins, n_targets)
        cells = (np.arange(shape[0]) * shape[1] + bins) * n_targets + target[:, None]
        p_values[block] = _chi_squared(np.bincount(cells.ravel(), minlength=int(np.prod(shape))).reshape(shape))
    return p_values


def _binned(values: Floats, n_bins: int) -> Ints:
    """Bins of equal count. A value that many rows share at an edge gets a bin of its own."""
    ordered = np.sort(values, axis=0)
    bins = np.zeros(values.shape, np.int64)
    for edge in ordered[np.arange(1, n_bins) * len(values) // n_bins]:
        at_edge = values == edge
        above = values > edge
        bins += above
        bins += above | (at_edge & (at_edge.sum(axis=0) > 1))
    return bins


def _chi_squared(tables: Ints) -> Floats:
    by_bin, by_target = tables.sum(axis=2, keepdims=True), tables.sum(axis=1, keepdims=True)
    expected = by_bin * by_target / tables[0].sum()
    statistic = ((tables - expected) ** 2 / np.where(expected > 0, expected, 1)).sum(axis=(1, 2))
    freedom = ((by_bin > 0).sum(axis=(1, 2)) - 1) * ((by_target > 0).sum(axis=(1, 2)) - 1)
    return np.where(freedom > 0, chdtrc(np.maximum(freedom, 1), statistic), 1.0)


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
    text = f"Class {quoted_names([largest])} has {times:,.1f} times the rows of {quoted_names([smallest])}"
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
            f"distance comes from {quoted_names(names)}."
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
            f"{len(names):,} of the {counted(len(varies), 'feature')} ({quoted_names(names)}) "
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
    if data.n_classes:
        return _marked_rows(marked, "Possibly mislabelled, surrounded by one other class")
    return _marked_rows(marked, "Possibly wrong, with a target far from their neighbours'")


def _marked_rows(marked: Bools, what: str) -> Finding:
    count, share = int(marked.sum()), float(marked.mean())
    text = f"{what}: {counted(count, 'row')} ({percent(share)})." if count else f"{what}: none."
    return {"flag": share >= _MANY_ROWS, "text": text, "count": count, "share": share}


_QUANTILES = {"min": 0.0, "p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95, "max": 1.0}
_BINS = 20
_NEIGHBOURS = {
    "group": "As in the folds, a row's own group and copies are not among its neighbours.",
    "time": "As in the folds, a row's neighbours come from earlier blocks of time, or for Lorena's from other blocks.",
}


def accuracy(near: NeighbourVotes) -> dict[str, Any]:
    """Leave-one-out accuracy of 1-NN and of the best k. The best is chosen on the same rows: optimistic."""
    data = near.data
    if not data.n_classes:
        raise UndefinedError(NEEDS_CLASSES)
    scores = _scores(near)
    for rule in ("nn", "best_k"):
        right = 1 - near.losses[:, PAPER_KS.index(scores[rule]["k"])]
        scores[rule]["by_class"] = data.by_class(np.bincount(data.labels, right) / data.class_sizes)
    return scores | {"majority": int(data.class_sizes.max()) / data.n_rows}


def r_squared(near: NeighbourVotes) -> dict[str, Any]:
    """The same for regression, as the share of the target's variance that is explained."""
    if near.data.n_classes:
        raise UndefinedError("It is for regression: see the accuracy.")
    if not np.ptp(near.data.y):
        raise UndefinedError("The target is constant.")
    return _scores(near)


def standardised(votes: NeighbourVotes | None) -> dict[str, Any]:
    """The accuracy or R² once the numeric features are standardised."""
    if votes is None:
        raise UndefinedError("The features are scaled already, or their units cannot matter.")
    return (accuracy if votes.data.n_classes else r_squared)(votes)


def _scores(near: NeighbourVotes) -> dict[str, Any]:
    n_rows = near.data.n_rows
    scores = ((n_rows - near.losses.sum(axis=0, dtype=np.float64)) / n_rows).tolist()
    best = int(np.argmax(scores))
    return {
        "nn": {"k": 1, "overall": scores[0]},
        "best_k": {"k": PAPER_KS[best], "overall": scores[best]},
        "by_k": {str(k): score for k, score in zip(PAPER_KS, scores, strict=False)},
    }


def separability_distribution(near: Neighbourhoods) -> dict[str, Any]:
    if not near.data.n_classes:
        raise UndefinedError(NEEDS_CLASSES)
    return _distribution(
        "Each row's N2: above 1, another class is nearer than its own (the last bin is open)",
        row_separability(near),
        "Every row is alone in its class, or has an identical row in another.",
        span=(0.0, 2.0),
    )


def volume_distribution(near: Neighbourhoods) -> dict[str, Any]:
    return _distribution(
        "log10 of each row's D2: the volume of the box around its neighbours",
        near.log_volume,
        "No row's neighbours differ in a numeric feature.",
    )


def _distribution(title: str, values: Floats, reason: str, span: tuple[float, float] | None = None) -> dict[str, Any]:
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise UndefinedError(reason)
    span = span or (float(np.floor(finite.min())), float(np.floor(finite.max())) + 1)
    counts, edges = np.histogram(np.clip(finite, *span), _BINS, span)
    return {
        "title": title,
        "rows": len(finite),
        "left_out": len(values) - len(finite),
        "quantiles": dict(zip(_QUANTILES, np.quantile(finite, list(_QUANTILES.values())).tolist(), strict=True)),
        "edges": edges.round(10).tolist(),
        "counts": counts.tolist(),
    }


def shape(data: PreparedData) -> dict[str, Any]:
    return {
        "task": "classification" if data.n_classes else "regression",
        "rows": data.n_rows,
        "features": len(data.nominal),
        "numeric_features": int(np.sum(~data.nominal)),
        "classes": data.n_classes,
    }


def settings(data: PreparedData) -> dict[str, Any]:
    options = data.options
    return {
        "k": data.k,
        "scaling": options.scaling,
        "squared": bool(options.squared),
        "sample": int(options.sample),
        "seed": data.seed,
        "left_out": data.left_out,
    }


def notes(data: PreparedData, problem: Problem, row_scaling: str) -> list[str]:
    said = []
    if row_scaling != data.options.scaling:
        said.append(
            "Each row's kind and hardness, and the map's shading, come from standardised features, "
            "on which k-NN does clearly better. Sánchez's measures use the raw ones."
        )
    if data.k < data.options.k:
        said.append(f"k is {data.k}, not {data.options.k}: a row can have no more neighbours.")
    if missing := int(np.isnan(problem.X).sum()):
        said.append(f"The feature's median stands in for {counted(missing, 'missing number')}.")
    if data.nominal.any() and not data.nominal.all():
        volumes = "F2 and D2 are volumes" if data.n_classes else "D2 is a volume"
        said.append(f"Sánchez's {volumes} over the numeric features alone.")
    nominal = np.flatnonzero(data.nominal)
    if pooled := [data.feature_names[f] for f in nominal if len(np.unique(data.raw[:, f])) > MAX_LEVELS]:
        said.append(
            f"Lorena's F, L and T2 to T4 measures pool all but the {MAX_LEVELS - 1} commonest values "
            f"of {quoted_names(pooled)}."
        )
    if data.n_classes and (alone := [name for name, size in data.by_class(data.class_sizes).items() if size == 1]):
        said.append(f"N2 leaves out a class with a single row: {quoted_names(alone)}.")
    if data.left_out != "row":
        said.append(_NEIGHBOURS[data.left_out])
    return said
