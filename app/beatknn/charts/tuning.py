"""Charts of a tuning run: the score by k and p, and what faster prediction costs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from beatknn.charts.axes import legend_below, plot_area, score_ticks
from beatknn.charts.canvas import COLOURS, INK, MARKERS, RED, Style, label, new_figure
from beatknn.charts.names import metric_name
from beatknn.metrics import METRICS
from beatknn.problem import Floats, Ints, MetricName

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
    axes.set(xlabel="Neighbours, k", ylabel=f"Cross-validated {metric_name(metric)}")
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
    bar = figure.colorbar(cells, extend="min" if upward else "max", label=f"Cross-validated {metric_name(metric)}")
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
    by_rows.set(xlabel="Training rows kept (%)", ylabel=f"Nested {metric_name(metric)}", xlim=(-4, 104))
    by_time.set(xlabel="Prediction time (µs a row)")
    by_time.set_xlim(left=0)
    score_ticks(by_rows.yaxis, metric)
    legend_below(figure, 3)
    return figure
