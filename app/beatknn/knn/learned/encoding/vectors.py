"""Whether a table's rows are best treated as vectors: on one common scale, and perhaps at unit length."""

from typing import NamedTuple

import numpy as np

from beatknn.knn import search
from beatknn.knn.learned.encoding.coding import power_of_two, to_unit_length
from beatknn.knn.leave_out import left_out_together
from beatknn.problem import Floats, Problem

FEWEST_FEATURES = 16
_MOST_ROWS, _MOST_QUERIES, _MOST_CELLS = 4000, 1000, 4_000_000
_K = 15


class VectorForm(NamedTuple):
    common_scale: bool = False
    unit_length: bool = False


def choose_form(ranked: Problem) -> VectorForm:
    """Compares a quick vote on z-scores, on the raw numbers and on unit-length rows, by leave-one-out.

    Unit length throws the length away, so it must beat both others by a standard error.
    """
    if ranked.nominal.any() or ranked.n_features < FEWEST_FEATURES or ranked.n_rows <= _K:
        return VectorForm()
    first = ranked.take(np.arange(min(ranked.n_rows, _MOST_ROWS, max(_MOST_CELLS // ranked.n_features, 100))))
    if np.isnan(first.X).any():
        return VectorForm()
    raw = first.X / power_of_two(np.abs(first.X).max())
    deviations = raw.std(axis=0)
    standard = (raw - raw.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
    on_standard, on_raw, on_unit = (_losses(first, points) for points in (standard, raw, to_unit_length(raw)))
    if _clearly_lower(on_unit, on_standard) and _clearly_lower(on_unit, on_raw):
        return VectorForm(common_scale=True, unit_length=True)
    return VectorForm(common_scale=_clearly_lower(on_raw, on_standard))


def _losses(problem: Problem, points: Floats) -> Floats:
    """Each query's squared error or Brier score, with weights that fall with the neighbour's rank."""
    units, queries = left_out_together(problem), slice(_MOST_QUERIES)
    found = search.nearest(
        points,
        points[queries],
        _K,
        reference_groups=units,
        query_groups=units[queries],
        earlier_only=problem.times is not None,
    ).indices
    weights = (found >= 0) * np.arange(_K, 0.0, -1)
    weights /= weights.sum(axis=1, keepdims=True).clip(min=1)
    theirs, own = problem.y[found], problem.y[queries]
    if not problem.n_classes:
        return np.asarray(((weights * theirs).sum(axis=1) - own) ** 2)
    squares = np.einsum("ia,iab,ib->i", weights, theirs[:, :, None] == theirs[:, None], weights)
    return np.asarray(1 + squares - 2 * (weights * (theirs == own[:, None])).sum(axis=1))


def _clearly_lower(losses: Floats, others: Floats) -> bool:
    gains = others - losses
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))
