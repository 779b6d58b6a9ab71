"""The one look of every chart, and its bytes.

Only matplotlib's object API is used, so threads can each build their own figure. The style is set
in matplotlib's defaults once, at import: swapping it in around each chart would race between threads.
"""

import io
import logging
import threading
import warnings
from typing import Any, Literal

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.rcsetup import cycler
from matplotlib.transforms import Bbox

from beatknn.charts.labels import label

__all__ = [
    "BLUE",
    "COLOURS",
    "GREEN",
    "GREY",
    "INK",
    "MARKERS",
    "MEDIA_TYPES",
    "ORANGE",
    "RED",
    "Format",
    "Style",
    "label",
    "new_figure",
    "render",
]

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
