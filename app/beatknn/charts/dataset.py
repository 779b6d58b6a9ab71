"""The charts of a dataset's page: tuning, what was learned of each feature, and where the rows are hard."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from beatknn.charts.canvas import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    MARKERS,
    RED,
    Style,
    label,
    labels,
    legend_below,
    new_figure,
    plot_area,
    score_ticks,
    zero_line,
)
from beatknn.complexity.hardness import OVERLAP_LEVEL, OVERLAPPING
from beatknn.metrics import METRICS, MetricName
from beatknn.problem import Floats, Ints
from beatknn.staged import Arrays

_LONGEST_LINEAR_K = 60
_MOST_CURVES = len(COLOURS)


class Tradeoff(NamedTuple):
    title: str
    score: float
    kept_share: float
    seconds_per_row: float


def _power(p: float) -> str:
    return "∞" if np.isinf(p) else f"{p:g}"


def _spread(count: int, most: int) -> Ints:
    """At most `most` of `count` positions, evenly apart, with both ends."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(np.int64))


def curves(ks: Ints, ps: Floats, scores: Floats, metric: MetricName, title: str) -> Figure:
    """The score against k, with a line for each p. `scores` is (p, k), with NaN where the grid has no setting."""
    figure, axes = plot_area()
    for line, row in enumerate(_spread(len(ps), _MOST_CURVES)):
        known = np.isfinite(scores[row])
        style: Style = {"marker": MARKERS[line], "markevery": 0.15 if known.sum() > 12 else None, "markersize": 4}
        axes.plot(ks[known], scores[row, known], label=f"p = {_power(ps[row])}", linewidth=1.4, **style)
    if ks.max() > _LONGEST_LINEAR_K:
        axes.set_xscale("log")
        _plain_log_ticks(axes.xaxis)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Neighbours, k", ylabel=f"Cross-validated {METRICS[metric].label}")
    axes.set_title(title, size=9, weight="normal")
    score_ticks(axes.yaxis, metric)
    legend_below(figure, 3 if len(ps) <= 6 else 4)
    return figure


def _plain_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def heat_map(ks: Ints, ps: Floats, scores: Floats, metric: MetricName, title: str) -> Figure:
    """The same scores as `curves`, as coloured cells with the best one marked."""
    figure, axes = plot_area()
    upward = METRICS[metric].higher_is_better
    # The worst tenth shares a colour, or a few very poor settings would flatten all the others.
    low, high = np.nanquantile(scores, (0.1, 1) if upward else (0, 0.9))
    colours = colormaps["viridis" if upward else "viridis_r"].resampled(12)
    cells = axes.pcolormesh(scores, cmap=colours, vmin=low, vmax=high, antialiased=False)
    row, column = np.unravel_index((np.nanargmax if upward else np.nanargmin)(scores), scores.shape)
    axes.plot(column + 0.5, row + 0.5, "*", color=RED, markersize=11, label="The best here")
    columns, rows = _spread(len(ks), 8), _spread(len(ps), 12)
    axes.set_xticks(columns + 0.5, map(str, ks[columns]))
    axes.set_yticks(rows + 0.5, map(_power, ps[rows]))
    axes.set(xlabel="Neighbours, k", ylabel="Minkowski power, p")
    axes.set_title(title, size=9, weight="normal")
    axes.grid(False)
    bar = figure.colorbar(cells, extend="min" if upward else "max", label=f"Cross-validated {METRICS[metric].label}")
    score_ticks(bar.ax.yaxis, metric)
    legend_below(figure, 1)
    return figure


def tradeoffs(variants: Sequence[Tradeoff], metric: MetricName) -> Figure:
    """Each variant's score against the rows it keeps and against its time. The first is the full model."""
    figure = new_figure(7.2, 3.7)
    by_rows, by_time = figure.subplots(1, 2, sharey=True)
    for index, variant in enumerate(variants):
        colour = COLOURS[(index - 1) % len(COLOURS)] if index else INK
        style: Style = {"marker": MARKERS[index % len(MARKERS)], "color": colour, "linestyle": "", "markersize": 8}
        hollow: Style = {"markerfacecolor": "none", "markeredgewidth": 1.6, **style}
        by_rows.plot(100 * variant.kept_share, variant.score, label=label(variant.title, 40), **hollow)
        by_time.plot(1e6 * variant.seconds_per_row, variant.score, **hollow)
    by_rows.set(xlabel="Training rows kept (%)", ylabel=f"Nested {METRICS[metric].label}", xlim=(-4, 104))
    by_time.set(xlabel="Prediction time (µs a row)")
    by_time.set_xlim(left=0)
    score_ticks(by_rows.yaxis, metric)
    legend_below(figure, 3)
    return figure


def learning_curve(
    rows: Sequence[int], scores: Sequence[float], intervals: Sequence[tuple[float, float] | None], metric: MetricName
) -> Figure:
    """The score against the training rows, with each point's interval."""
    figure, axes = plot_area((5.2, 3.0))
    low, high = np.array([ends or (score, score) for score, ends in zip(scores, intervals, strict=True)]).T
    axes.fill_between(rows, low, high, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(rows, scores, "o-", color=BLUE)
    axes.set(xscale="log", xlabel="Training rows", ylabel=METRICS[metric].title)
    axes.set_xticks(rows, [f"{count:,}" for count in rows])
    axes.minorticks_off()
    score_ticks(axes.yaxis, metric)
    return figure


MOST_FEATURES = 9
MOST_LEVELS = 6
MOST_LINES = len(COLOURS)
_PANELS_A_ROW = 3


class FeatureCurve(NamedTuple):
    name: str
    importance: float
    points: Floats | list[str]
    """Numbers, or a nominal feature's categories."""
    effects: Floats
    """(points, lines)"""


def _draw(axes: Axes, curve: FeatureCurve, lines: Sequence[str]) -> None:
    for line, name in enumerate(lines):
        if isinstance(curve.points, list):
            places = np.arange(len(curve.points))
            axes.plot(curve.effects[:, line], places, MARKERS[line], label=label(name))
            axes.set_yticks(places, [label(point, 14) for point in curve.points])
            axes.set_ylim(len(places) - 0.5, -0.5)
        else:
            axes.plot(curve.points, curve.effects[:, line], label=label(name), linewidth=1.5)
            axes.yaxis.set_major_locator(MaxNLocator(4))
    zero_line(axes, upright=isinstance(curve.points, list))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.tick_params(labelsize=8)
    axes.set_title(f"{label(curve.name, 22)}, {curve.importance:.0%}", size=9)


def effect_curves(curves: Sequence[FeatureCurve], lines: Sequence[str], effect: str) -> Figure:
    """A panel for each feature, with a line for each class or for the target. `effect` says what the lines show."""
    columns = min(len(curves), _PANELS_A_ROW)
    rows = math.ceil(len(curves) / columns)
    figure = new_figure(max(2.7 * columns, 4.5), 2.0 * rows + 0.7)
    for place, curve in enumerate(curves, 1):
        _draw(figure.add_subplot(rows, columns, place), curve, lines)
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, title=effect, title_fontsize=9, loc="outside lower center", ncols=min(len(lines), 4))
    return figure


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
        axes.plot(*hard.T, "o", color=INK, label="Overlapping row" if classes else "Hard row", **ring)
    grid_x, grid_y, share = arrays["map_grid_x"], arrays["map_grid_y"], arrays["map_overlap"]
    if share.max() > OVERLAP_LEVEL:
        axes.contourf(grid_x, grid_y, share, [OVERLAP_LEVEL, 2], colors=GREY, alpha=0.22, zorder=0.8)
        axes.fill([], [], color=GREY, alpha=0.3, label="Overlap region" if classes else "Hard region")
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
