"""What the learned k-NN made of each feature."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from beatknn.charts.axes import zero_line
from beatknn.charts.canvas import COLOURS, MARKERS, label, new_figure
from beatknn.problem import Floats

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
