"""Methods against k-NN: on one dataset, fold by fold, and across datasets."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from textwrap import fill
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter
from scipy.optimize import isotonic_regression

from beatknn.charts.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    Style,
    label,
    labels,
    legend_below,
    plot_area,
    point_ticks,
    score_ticks,
    zero_line,
)
from beatknn.compare.scores import ClassCurves, Curve
from beatknn.metrics import METRICS, MetricName

_VERDICT_COLOURS = {"better": GREEN, "worse": RED, "equivalent": BLUE}
_MOST_NAMED_POINTS = 12
_LEAST_GAP = 0.025
"""Between two lines of a critical-difference diagram, as a share of its axis. So it holds up to 40 methods."""
_FAN_DEPTH, _BAR_SPACING = 0.7, 0.6
"""In lines of text."""


class DrawnDifference(NamedTuple):
    method: str
    value: float
    interval: tuple[float, float] | None
    verdict: str | None


def intervals(differences: Sequence[DrawnDifference], metric: MetricName) -> Figure:
    figure, axes = plot_area((6.4, 0.9 + 0.27 * len(differences)))
    for row, difference in enumerate(differences):
        colour = _VERDICT_COLOURS.get(difference.verdict or "", GREY)
        if difference.interval:
            axes.plot(difference.interval, (row, row), color=colour)
        axes.plot(difference.value, row, "o", color=colour)
    axes.set_yticks(range(len(differences)), labels([difference.method for difference in differences]))
    axes.set_ylim(len(differences) - 0.4, -0.6)
    record = METRICS[metric]
    amount = f"Points of {record.label}" if record.percent else record.title
    axes.set_xlabel(f"{amount} {'above' if record.higher_is_better else 'below'} tuned k-NN, with 95% interval")
    point_ticks(axes.xaxis, 100 if record.percent else 1)
    zero_line(axes, upright=True)
    return figure


def folds(method: str, scores: Sequence[float], baseline: Sequence[float], metric: MetricName) -> Figure:
    figure, axes = plot_area()
    places, size = np.arange(len(scores)), 6 if len(scores) <= 30 else 3
    axes.vlines(places, scores, baseline, color=GREY, linewidth=1)
    axes.plot(places, scores, "o", color=BLUE, markersize=size, label=label(method))
    hollow: Style = {"markerfacecolor": "none", "markeredgewidth": 1.4, "markersize": size + 2}
    axes.plot(places, baseline, "s", color=ORANGE, label="Tuned k-NN", **hollow)
    axes.set(xlabel="Test fold", ylabel=f"Fold's {METRICS[metric].label}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    score_ticks(axes.yaxis, metric)
    legend_below(figure, 2)
    return figure


def critical_difference(
    names: Sequence[str], mean_ranks: Sequence[float], groups: Sequence[tuple[int, int]], baseline: int
) -> Figure:
    """Methods best first. A group is the positions of its first and last method.

    Each method's line starts at its mean rank. Lines that are too close to tell apart then fan out, so that a bar
    crosses the lines of its own group and no others.
    """
    count, bars = len(names), _FAN_DEPTH + _BAR_SPACING * len(groups)
    half = (count + 1) // 2
    figure, axes = plot_area((7.6, 0.9 + 0.25 * (bars + half)))
    left, right = np.floor(min(mean_ranks)), np.ceil(max(*mean_ranks, min(mean_ranks) + 0.5))
    gap = _LEAST_GAP * (right - left)
    steps = gap * np.arange(count)
    places = np.clip(isotonic_regression(np.subtract(mean_ranks, steps)).x, left, right - steps[-1]) + steps
    for index, (name, rank, place) in enumerate(zip(labels(names, 26), mean_ranks, places, strict=True)):
        is_left = index < half
        depth = bars + 0.6 + (index if is_left else count - 1 - index)
        end, ours = left - gap if is_left else right + gap, index == baseline
        line: Style = {"color": BLUE if ours else GREY, "linewidth": 2 if ours else 1, "clip_on": False}
        axes.plot((rank, place, place, end), (0, _FAN_DEPTH, depth, depth), gid=f"method-{index}", **line)
        axes.annotate(
            f"{name}  {rank:.2f}" if is_left else f"{rank:.2f}  {name}",
            (end, depth),
            (-4 if is_left else 4, 0),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="center",
            color=BLUE if ours else INK,
            weight="bold" if ours else "normal",
            annotation_clip=False,
        )
    for level, (first, last) in enumerate(groups):
        span, depth = (places[first] - gap / 3, places[last] + gap / 3), _FAN_DEPTH + _BAR_SPACING * (level + 0.5)
        bar: Style = {"color": INK, "linewidth": 3.5, "solid_capstyle": "butt", "clip_on": False}
        axes.plot(span, (depth, depth), gid=f"group-{level}", **bar)
    axes.set(xlim=(left, right), ylim=(bars + half + 0.1, 0), xlabel="Mean rank (1 is best)", yticks=[])
    axes.xaxis.set(ticks_position="top", label_position="top", major_locator=MaxNLocator(integer=True))
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    axes.grid(False)
    return figure


class Cost(NamedTuple):
    method: str
    seconds: float
    gain: float
    machine: str


def gain_against_time(costs: Sequence[Cost], unit: str) -> Figure:
    """A point for each method. Those that were timed on the same machine share a marker."""
    figure, axes = plot_area((7.2, 4.2))
    machines = sorted({cost.machine for cost in costs}, reverse=True)
    for machine, marker, colour in zip(machines, cycle("os"), cycle((BLUE, ORANGE))):
        points = np.array([(cost.seconds, cost.gain) for cost in costs if cost.machine == machine])
        axes.plot(*points.T, marker, color=colour, markersize=7, label=f"Timed on {machine}")
    axes.set(xscale="log", xlabel="Seconds to fit and predict one fold (geometric mean)")
    axes.set_ylabel(fill(f"Mean gain over tuned k-NN, in {unit}", 48))
    axes.margins(0.18)
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, high / 11), high)  # so that a power of ten is labelled
    point_ticks(axes.yaxis)
    zero_line(axes)
    # Names stand in a column at the right, in the order of the gains, since points are often close together.
    by_gain = sorted(costs, key=lambda cost: cost.gain)
    for row, (name, cost) in enumerate(zip(labels([cost.method for cost in by_gain], 26), by_gain, strict=True)):
        leader: Style = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (0, 0.5), "shrinkB": 4}
        place = 1.02, (row + 0.5) / len(costs)
        axes.annotate(name, (cost.seconds, cost.gain), place, "data", "axes fraction", leader, va="center", size=8)
    legend_below(figure, 2)
    return figure


def gain_against(
    measure: str,
    method: str,
    names: Sequence[str],
    values: Sequence[float],
    gains: Sequence[float],
    units: Sequence[str] | None = None,
) -> Figure:
    """A point for each dataset. Gains with the same text in `units` share a marker."""
    figure, axes = plot_area((7.2, 4))
    units, size = units or ["points"] * len(names), 7 if len(names) < 100 else 4
    for unit, marker, colour in zip(dict.fromkeys(units), cycle("os^Dv"), cycle((BLUE, ORANGE, GREEN, GREY))):
        points = np.array([values, gains])[:, np.array(units) == unit]
        axes.plot(*points, marker, color=colour, alpha=0.8, markersize=size, label=unit)
    if len(names) <= _MOST_NAMED_POINTS:
        for name, value, gain in zip(labels(names, 20), values, gains, strict=True):
            axes.annotate(name, (value, gain), (0, 7), textcoords="offset points", ha="center", size=8)
    axes.margins(0.1)
    axes.set(xlabel=measure, ylabel="Gain over tuned k-NN", title=label(method, 60))
    point_ticks(axes.yaxis)
    zero_line(axes)
    legend_below(figure, 2)
    return figure


# ROC, precision-recall and calibration curves: a method's beside tuned k-NN's.

_LINES: tuple[Style, Style] = ({"color": BLUE, "zorder": 3}, {"color": ORANGE, "linestyle": "--"})
_GUIDE: Style = {"color": GREY, "linewidth": 1, "linestyle": ":"}


def roc(class_label: str, by_method: Mapping[str, ClassCurves]) -> Figure:
    figure, axes = _draw(class_label, {name: curves.roc for name, curves in by_method.items()}, {})
    axes.plot((0, 1), (0, 1), label="Guessing", **_GUIDE)
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    legend_below(figure, 2)
    return figure


def precision_recall(class_label: str, by_method: Mapping[str, ClassCurves]) -> Figure:
    lines = {name: curves.precision_recall for name, curves in by_method.items()}
    figure, axes = _draw(class_label, lines, {"drawstyle": "steps-pre"})
    axes.axhline(next(iter(by_method.values())).share, label="Guessing", **_GUIDE)
    axes.set(xlabel="Recall", ylabel="Precision")
    legend_below(figure, 2)
    return figure


def calibration(class_label: str, by_method: Mapping[str, ClassCurves]) -> Figure:
    lines = {name: curves.calibration for name, curves in by_method.items()}
    figure, axes = _draw(class_label, lines, {"marker": "o", "markersize": 4})
    axes.plot((0, 1), (0, 1), label="Calibrated", **_GUIDE)
    axes.set(xlabel="Mean confidence in the class", ylabel="Share of rows in the class")
    legend_below(figure, 2)
    return figure


def _draw(class_label: str, lines: Mapping[str, Curve], style: Style) -> tuple[Figure, Axes]:
    figure, axes = plot_area((4.2, 4))
    for (name, curve), line in zip(lines.items(), _LINES, strict=False):
        axes.plot(curve.x, curve.y, label=label(name, 22), linewidth=1.6, **line, **style)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.set_title(f"Class {label(class_label, 24)} against the rest", size=9, weight="normal")
    return figure, axes
