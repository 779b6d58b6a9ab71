"""The one look of every chart, and its bytes.

Only matplotlib's object API is used, so threads can each build their own figure. The style is set
in matplotlib's defaults once, at import: swapping it in around each chart would race between threads.
"""

import io
import logging
import os
import re
import threading
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter
from matplotlib.transforms import Bbox

from beatknn.metrics import METRICS, MetricName


def _fitting(text: str, room: int) -> int:
    """How many of the first characters fit in the room of so many Latin letters. Chinese takes two each."""
    widths = accumulate(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
    return sum(width <= room for width in widths)


def _one_line(text: str) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    # A legend passes over labels that start with an underscore.
    return " " + line if line.startswith("_") else line


def _shortened(line: str, longest: int) -> str:
    if _fitting(line, longest) == len(line):
        return line
    end = len(line) - _fitting(line[::-1], longest // 3)
    return f"{line[: _fitting(line, longest - longest // 3 - 1)]}…{line[end:]}"


def label(text: str, longest: int = 32) -> str:
    """One printable line. A long one loses its middle, since versions of a method differ at the end."""
    return _shortened(_one_line(text), longest)


def labels(texts: Sequence[str], longest: int = 32) -> list[str]:
    """A `label` for each text. Long texts that would become alike show the part in which they differ."""
    lines = [_one_line(text) for text in texts]
    alike = defaultdict(set)
    for line in lines:
        alike[_shortened(line, longest)].add(line)
    shown: dict[str, str] = {}
    for short, group in alike.items():
        shown |= _told_apart(sorted(group), longest) if len(group) > 1 else {group.pop(): short}
    return [shown[line] for line in lines]


def _told_apart(lines: list[str], longest: int) -> dict[str, str]:
    head = lines[0][: _fitting(lines[0], longest // 3)]
    start = max(len(os.path.commonprefix(lines)) - longest // 8, len(head))  # noqa: RUF071
    shown = [f"{head}…{_shortened(line[start:], longest - longest // 3 - 1)}" for line in lines]
    if len(set(shown)) < len(shown):
        shown = [f"{text} ({number})" for number, text in enumerate(shown, 1)]
    return dict(zip(lines, shown, strict=True))


Format = Literal["svg", "pdf", "png"]
Style = dict[str, Any]
"""Keywords of a line or a marker."""
MEDIA_TYPES: dict[Format, str] = {"svg": "image/svg+xml", "pdf": "application/pdf", "png": "image/png"}

# Okabe and Ito's colour-blind-safe palette. Its yellow is too faint on white, so a brown stands in.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#8C6D31", "#222222")
BLUE, ORANGE, GREEN, RED = COLOURS[:4]
INK, GREY = "#1F2933", "#7B8794"
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")

# An SVG holds its text as text, so the reader's own fonts draw any script. A PDF can only use the fonts installed here:
# these are tried for what matplotlib's font lacks. All are TrueType, which is what it can embed.
_FALLBACK_FONTS = (
    *("WenQuanYi Micro Hei", "Droid Sans Fallback", "Lohit Devanagari", "Noto Sans Devanagari"),  # Linux
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Nirmala UI"),  # macOS and Windows
)

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.family": ["sans-serif", *(name for name in _FALLBACK_FONTS if name in get_font_names())],
    "font.sans-serif": ["DejaVu Sans", "Segoe UI", "Helvetica", "Arial"],
    "font.size": 10,
    "grid.color": "#E4E7EB",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "beatknn",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}
matplotlib.style.use(["default", _STYLE])
warnings.filterwarnings("ignore", message=r"Glyph \d+ .* missing from", category=UserWarning)
# Few fallback fonts have a bold face, and their regular one will do.
logging.getLogger("matplotlib.font_manager").addFilter(lambda record: "find font weight" not in record.getMessage())

# Dates and version stamps would make equal charts differ.
_NO_METADATA: dict[Format, dict[str, None]] = {
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
    "png": {"Software": None},
}
# Drawing goes through font objects and caches that figures share.
_DRAWING = threading.Lock()


def new_figure(width: float = 6.4, height: float = 3.8) -> Figure:
    """A white figure, sized in inches, that lays itself out. Add axes with `figure.subplots()`.

    Math is never parsed, so a logarithmic axis needs a plain formatter, such as `"{x:g}"`.
    """
    return Figure(figsize=(width, height), layout="constrained", facecolor="white")


def _whole_drawing(figure: Figure) -> Bbox:
    """Lays the figure out, and gives its area, widened by any text that long names have pushed over an edge."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    return Bbox.union([figure.bbox_inches, figure.get_tightbbox().padded(0.03)])


def render(figure: Figure, format: Format = "svg") -> bytes:
    """The figure's file. The same drawing gives the same bytes."""
    buffer = io.BytesIO()
    with _DRAWING:
        figure.savefig(buffer, format=format, bbox_inches=_whole_drawing(figure), metadata=_NO_METADATA[format])
    return buffer.getvalue()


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


# The same chart on a dark page.


_DARK = {
    b"#ffffff": b"#171c24",  # paper
    b"#1f2933": b"#e3e8ef",  # ink
    b"#222222": b"#e3e8ef",
    b"#e4e7eb": b"#2b3340",  # grid lines
    b"#0072b2": b"#4aa3e0",
    b"#8c6d31": b"#b99a5b",
}
_PAINT = re.compile(rb"((?:fill|stroke): )(#[0-9a-f]{6})")


def darken(svg: bytes) -> bytes:
    return _PAINT.sub(lambda paint: paint[1] + _DARK.get(paint[2], paint[2]), svg)
