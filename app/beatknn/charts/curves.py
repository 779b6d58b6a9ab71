"""ROC, precision-recall and calibration curves: a method's beside tuned k-NN's."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beatknn.charts.axes import legend_below, plot_area
from beatknn.charts.canvas import BLUE, GREY, ORANGE, Style, label
from beatknn.compare.curves import ClassCurves, Curve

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
