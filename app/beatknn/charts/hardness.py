"""Where a dataset is hard: its 2-D map, and the distribution of a per-row measure."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from beatknn.charts.axes import legend_below, plot_area
from beatknn.charts.canvas import BLUE, COLOURS, GREY, INK, MARKERS, Style
from beatknn.charts.labels import label, labels
from beatknn.complexity.rows.hardness import OVERLAPPING
from beatknn.complexity.rows.projection import OVERLAP_LEVEL
from beatknn.problem import Floats
from beatknn.staged import Arrays

_MOST_COLOURED_CLASSES = 7


def data_map(arrays: Arrays, titles: Sequence[str], classes: Sequence[str] | None, target: str) -> Figure:
    """The rows on two axes, with the overlap region shaded. `arrays` are the `map_` arrays of a complexity result."""
    figure, axes = plot_area((5.6, 4.9))
    points, size = arrays["map_xy"], 4.5 if len(arrays["map_xy"]) < 400 else 3
    if classes is None:
        _by_target(axes, points, arrays["map_target"], size, target)
    else:
        _by_class(axes, points, arrays["map_target"], size, classes)
    hard = points[arrays["map_kind"] == OVERLAPPING]
    if len(hard):
        ring: Style = {"markerfacecolor": "none", "markeredgewidth": 0.6, "markersize": size + 4}
        axes.plot(*hard.T, "o", color=INK, label="Overlapping row", **ring)
    grid_x, grid_y, share = arrays["map_grid_x"], arrays["map_grid_y"], arrays["map_overlap"]
    if share.max() > OVERLAP_LEVEL:
        axes.contourf(grid_x, grid_y, share, [OVERLAP_LEVEL, 2], colors=GREY, alpha=0.22, zorder=0.8)
        axes.fill([], [], color=GREY, alpha=0.3, label="Overlap region")
    axes.set(xlabel=label(titles[0], 60), ylabel=label(titles[1], 52))
    axes.set(xlim=grid_x[[0, -1]], ylim=grid_y[[0, -1]])
    axes.grid(False)
    if axes.get_legend_handles_labels()[0]:
        legend_below(figure, 3)
    return figure


def _by_class(axes: Axes, points: Floats, codes: Floats, size: float, classes: Sequence[str]) -> None:
    largest = np.sort(np.argsort(-np.bincount(codes.astype(int)), kind="stable")[:_MOST_COLOURED_CLASSES])
    style: Style = {"markersize": size, "markeredgewidth": 0, "alpha": 0.85}
    names = labels([classes[code] for code in largest], 18)
    for index, (code, name) in enumerate(zip(largest, names, strict=True)):
        axes.plot(*points[codes == code].T, MARKERS[index], color=COLOURS[index], label=name, **style)
    if (others := ~np.isin(codes, largest)).any():
        axes.plot(*points[others].T, "o", color=GREY, label="Other classes", zorder=1, **style)


def _by_target(axes: Axes, points: Floats, values: Floats, size: float, target: str) -> None:
    dots = axes.scatter(
        points[:, 0], points[:, 1], s=size**2, c=values, cmap=colormaps["viridis"].resampled(12), linewidths=0
    )
    axes.figure.colorbar(dots, ax=axes, label=label(target))


def histogram(edges: Sequence[float], counts: Sequence[int], measure: str) -> Figure:
    figure, axes = plot_area((5.2, 2.5))
    axes.bar(edges[:-1], counts, np.diff(edges) * 0.92, align="edge", color=BLUE)
    axes.set(xlabel=measure, ylabel="Rows")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure
