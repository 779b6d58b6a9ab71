"""A 2-D map of a sample of the rows, and where on it the classes overlap."""

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity.engine.budget import affordable_rows
from beatknn.complexity.engine.data import PreparedData, number_width
from beatknn.complexity.engine.options import standardised
from beatknn.complexity.rows.hardness import OVERLAPPING
from beatknn.complexity.summary.wording import percent
from beatknn.problem import Floats, Ints
from beatknn.staged import Arrays

OVERLAP_LEVEL = 0.1
"""The overlap region is where at least this share of the rows nearby is of the overlapping kind."""

_MOST_PROJECTED, _MOST_DRAWN = 10_000, 2_000
_GRID = 80
_PRIOR_ROWS = 1 / OVERLAP_LEVEL
_MOST_DEVIATIONS = 4.0


def project(data: PreparedData) -> tuple[Ints, Floats, list[str]]:
    """Rows, their points and the axes' titles: the features if there are two, else principal components."""
    rows = data.sample(affordable_rows(number_width(data.raw, data.nominal), _MOST_PROJECTED))
    if len(data.nominal) == 2 and not data.nominal.any():
        return rows, data.raw[rows], list(data.feature_names)
    numbers, indicator = data.as_numbers(rows)
    # A long tail, or a standardised indicator of a rare value, would squeeze most rows into a corner.
    values = np.where(indicator, numbers, standardised(numbers).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS))
    values -= values.mean(axis=0)
    wide = values.shape[1] > len(values)
    squares, vectors = np.linalg.eigh(values @ values.T if wide else values.T @ values)
    top, directions = np.maximum(squares[:-3:-1], 0), vectors[:, :-3:-1]
    points, shares = np.zeros((len(rows), 2)), np.zeros(2)
    points[:, : len(top)] = directions * np.sqrt(top) if wide else values @ directions
    points *= np.where(points[0] < 0, -1, 1)  # An eigenvector's sign is arbitrary.
    shares[: len(top)] = (top / (squares.sum() or 1.0)).round(9)
    titles = [f"Principal component {i} ({percent(share)} of the variance)" for i, share in enumerate(shares, 1)]
    return rows, points * (shares > 0), titles


def draw(data: PreparedData, rows: Ints, points: Floats, kinds: NDArray[np.int8]) -> Arrays:
    """The points to draw, and on a grid the share of overlapping rows, smoothed with a Gaussian kernel."""
    (grid_x, near_x), (grid_y, near_y) = (_kernel_weights(axis) for axis in points.T)
    overlapping = kinds[rows] == OVERLAPPING
    # The prior keeps one stray row in an empty corner from making a region.
    share = (near_y[:, overlapping] @ near_x[:, overlapping].T) / (near_y @ near_x.T + _PRIOR_ROWS)
    shown = np.isin(rows, data.sample(_MOST_DRAWN))
    return {
        "map_rows": data.order[rows[shown]],
        "map_xy": points[shown],
        "map_target": data.y[rows[shown]],
        "map_kind": kinds[rows[shown]],
        "map_grid_x": grid_x,
        "map_grid_y": grid_y,
        "map_overlap": share.astype(np.float32),
    }


def _kernel_weights(axis: Floats) -> tuple[Floats, Floats]:
    """Grid lines that span all but the farthest points, and (line, point) kernel weights."""
    low, high = np.quantile(axis, [0.002, 0.998])
    span = (high - low) or max(abs(high), 1.0)
    grid = np.linspace(low - 0.1 * span, high + 0.1 * span, _GRID)
    bandwidth = 0.13 * span * len(axis) ** (-1 / 6)
    # Clipping keeps the weights clear of subnormal numbers, which are slow to multiply.
    steps = np.minimum(np.abs(grid[:, None] - axis), 12 * bandwidth) / bandwidth
    return grid, np.exp(-0.5 * steps**2)
