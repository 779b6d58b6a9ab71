"""The parts of the summary that describe the rows: k-NN's accuracy on them, and their distributions."""

from typing import Any

import numpy as np

from beatknn.complexity.engine.data import MAX_LEVELS, PreparedData
from beatknn.complexity.measures.sanchez import row_separability
from beatknn.complexity.measures.undefined import NEEDS_CLASSES, UndefinedError
from beatknn.complexity.rows.neighbours import PAPER_KS, Neighbourhoods, NeighbourVotes
from beatknn.complexity.summary.wording import counted, listed
from beatknn.problem import Floats, Problem

_QUANTILES = {"min": 0.0, "p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95, "max": 1.0}
_BINS = 20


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
    }


def notes(data: PreparedData, problem: Problem, row_scaling: str) -> list[str]:
    said = []
    if row_scaling != data.options.scaling:
        said.append(
            "Each row's kind and hardness, and the map's overlap region, come from standardised features, "
            "on which k-NN does clearly better. Sánchez's measures use the raw ones."
        )
    if data.k < data.options.k:
        said.append(f"k is {data.k}, not {data.options.k}: there are only {data.n_rows} rows.")
    if missing := int(np.isnan(problem.X).sum()):
        said.append(f"The feature's median stands in for {counted(missing, 'missing number')}.")
    if data.nominal.any() and not data.nominal.all():
        said.append("Sánchez's F2 and D2 are volumes over the numeric features alone.")
    nominal = np.flatnonzero(data.nominal)
    if pooled := [data.feature_names[f] for f in nominal if len(np.unique(data.raw[:, f])) > MAX_LEVELS]:
        said.append(
            f"Lorena's F, L and T2 to T4 measures pool all but the {MAX_LEVELS - 1} commonest values "
            f"of {listed(pooled)}."
        )
    if data.n_classes and (alone := [name for name, size in data.by_class(data.class_sizes).items() if size == 1]):
        said.append(f"N2 leaves out a class with a single row: {listed(alone)}.")
    if problem.groups is not None:
        said.append("The measures ignore the groups: a row's neighbours may be of its own group.")
    return said
