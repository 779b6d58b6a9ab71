"""Axes and marks that the pages' charts share."""

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from beatknn.charts.canvas import GREY, new_figure
from beatknn.metrics import METRICS
from beatknn.problem import MetricName

HALF_PAGE = (5.2, 3.5)


def plot_area(size: tuple[float, float] = HALF_PAGE) -> tuple[Figure, Axes]:
    figure = new_figure(*size)
    return figure, figure.add_subplot()


def score_ticks(axis: Axis, metric: MetricName) -> None:
    """Label an axis with scores, in percent if the metric is shown so."""
    factor, unit = (100, "%") if METRICS[metric].percent else (1, "")
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * factor:.6g}{unit}"))


def point_ticks(axis: Axis, factor: float = 100) -> None:
    """Label an axis with signed differences, times `factor`."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * factor:+.4g}" if value else "0"))


def zero_line(axes: Axes, *, upright: bool = False) -> None:
    (axes.axvline if upright else axes.axhline)(0, color=GREY, linewidth=1.2, zorder=1)


def legend_below(figure: Figure, columns: int) -> None:
    figure.legend(loc="outside lower center", ncols=columns, columnspacing=1.1, handletextpad=0.4)
