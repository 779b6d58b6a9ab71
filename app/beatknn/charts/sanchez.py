"""Figures 1 to 6 of Sánchez et al. (2007), from our own run of their experiments."""

from collections.abc import Mapping
from string import ascii_lowercase

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from beatknn.charts.canvas import BLUE, INK, MARKERS, ORANGE, Style, new_figure
from beatknn.complexity.experiment import Curve
from beatknn.problem import Problem

PANELS = ("F1", "F2", "N2", "D2", "D3", "D3 by class")
_POINTS_A_CLASS = 100
_WIDE_RATIO = 200
"""A measure that grows by more than this gets a logarithmic axis."""


def databases(title: str, examples: Mapping[str, Problem]) -> Figure:
    """Figs. 1 and 5: the first points of each class, on common axes."""
    n_rows, n_columns = (1, len(examples)) if len(examples) <= 4 else (2, (len(examples) + 1) // 2)
    figure = new_figure(10, 0.7 + 2.9 * n_rows)
    grid = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False)
    for axes, letter, (name, problem) in zip(grid.flat, ascii_lowercase, examples.items(), strict=False):
        for label, colour in enumerate((BLUE, ORANGE)):
            x, y = problem.X[problem.labels == label][:_POINTS_A_CLASS].T
            style: Style = {"color": colour, "marker": MARKERS[2 * label], "zorder": 3 - label}
            axes.plot(x, y, linestyle="", markersize=3.5, alpha=0.8, label=f"class {label + 1}", **style)
        axes.set_title(f"({letter}) {name}")
    _finish(figure, title, [grid.flat[0]])
    return figure


def measures_and_accuracy(title: str, varies: str, curve: Curve, panels: tuple[str, ...] = PANELS) -> Figure:
    """Figs. 2, 3, 4 and 6: k-NN's accuracy on the left axis, and a measure on the right."""
    n_rows = (len(panels) + 1) // 2
    figure = new_figure(10, 1.0 + 2.7 * n_rows)
    for axes, letter, panel in zip(figure.subplots(n_rows, 2).flat, ascii_lowercase, panels, strict=False):
        right = axes.twinx()
        _draw_accuracy(axes, curve, by_class=panel == "D3 by class")
        _draw_measure(right, curve, panel.split()[0])
        axes.set(title=f"({letter}) {panel}", xlabel=varies, ylabel="accuracy (%)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    _finish(figure, title, figure.axes)
    return figure


def _series(curve: Curve, field: str) -> tuple[list[float], list[float]]:
    return list(curve), [getattr(outcome, field) for outcome in curve.values()]


def _draw_accuracy(axes: Axes, curve: Curve, by_class: bool) -> None:
    parts = [("_1", ", class 1", "o"), ("_2", ", class 2", "^")] if by_class else [("", "", "")]
    # The thin line is drawn last, so that both show where the best k is 1.
    for rule, name, colour, width in (("best", "best k-NN", ORANGE, 3.0), ("nn", "1-NN", BLUE, 1.3)):
        for suffix, words, marker in parts:
            style: Style = {"color": colour, "linewidth": width, "marker": marker, "markersize": 2.5 + width}
            axes.plot(*_series(curve, rule + suffix), label=name + words, **style)


def _draw_measure(axes: Axes, curve: Curve, key: str) -> None:
    lines = [("D3_1", "D3, class 1", "o"), ("D3_2", "D3, class 2", "^")]
    for field, name, marker in lines if key == "D3" else [(key, "the measure (right axis)", "")]:
        x, y = _series(curve, field)
        axes.plot(x, y, "--", color=INK, linewidth=1.3, marker=marker, markerfacecolor="white", label=name)
    if key in ("F2", "D2") and min(y) > 0 and np.ptp(np.log(y)) > np.log(_WIDE_RATIO):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        # F1 near 0 is noise, which must not be stretched to look like a trend.
        axes.set_ylim(0, max(axes.get_ylim()[1], 0.1 if key == "F1" else 0.0))
    axes.set_ylabel("D3 (rows)" if key == "D3" else key)
    axes.grid(visible=False)
    axes.spines["right"].set_visible(True)


def _finish(figure: Figure, title: str, sources: list[Axes]) -> None:
    lines = {str(line.get_label()): line for axes in sources for line in axes.get_lines()}
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=5)
    figure.suptitle(title, x=0.01, horizontalalignment="left", fontsize=12)
