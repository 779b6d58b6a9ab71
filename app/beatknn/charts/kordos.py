"""Kordos's Figs. 1-3."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from beatknn.charts.canvas import BLUE, INK, MARKERS, RED, new_figure
from beatknn.problem import Bools, Floats

_SHADES = LinearSegmentedColormap.from_list("share", ["white", "#9CCBE8"])


def power_text(p: float) -> str:
    return "p = ∞" if math.isinf(p) else f"p = {p:g}"


def borders_figure(shapes: Sequence[tuple[str, Bools, Sequence[Floats]]], columns: Sequence[str]) -> Figure:
    """A row a shape: its name, its pixels, and for each column how often k-NN calls a pixel inside."""
    figure = new_figure(7.2, 5.4)
    panels = figure.subplots(len(shapes), len(columns), squeeze=False)
    for row, (name, inside, predicted) in zip(panels, shapes, strict=True):
        row[0].set_ylabel(name)
        for axes, share in zip(row, predicted, strict=True):
            axes.imshow(share, cmap=_SHADES, vmin=0, vmax=1, origin="lower", interpolation="nearest")
            axes.contour(inside.astype(np.float64), levels=[0.5], colors=INK, linewidths=1, linestyles="dashed")
            axes.contour(share, levels=[0.5], colors=BLUE, linewidths=1.8)
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set_visible(True)
    for axes, title in zip(panels[0], columns, strict=True):
        axes.set_title(title)
    handles = [
        Line2D([], [], color=INK, linewidth=1, linestyle="dashed", label="true border"),
        Line2D([], [], color=BLUE, label="k-NN's median border"),
        Patch(color=_SHADES(1.0), label="how often k-NN says inside"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return figure


def curves_figure(
    panels: Mapping[str, Mapping[float, Sequence[float]]], ks: Sequence[int], published: tuple[int, float]
) -> Figure:
    """Accuracy against k, a line for each p, with the published (k, accuracy) marked."""
    figure = new_figure(8.4, 3.9)
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, by_power) in zip(row, panels.items(), strict=True):
        for (p, scores), marker in zip(by_power.items(), MARKERS, strict=False):
            percent = 100 * np.array(scores)
            axes.plot(ks, percent, label=power_text(p), marker=marker, markevery=7, markersize=4, linewidth=1.3)
        star = {"marker": "*", "markersize": 14, "color": RED, "markeredgecolor": INK, "linestyle": "none"}
        axes.plot(published[0], 100 * published[1], label=f"published, k = {published[0]}", **star)
        axes.set(title=title, xlabel="k")
    row[0].set_ylabel("accuracy, %")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return figure
