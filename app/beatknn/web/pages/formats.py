"""Figures and phrases as a person reads them. Templates have most as filters."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median

from markupsafe import Markup, escape

from beatknn.compare import results
from beatknn.complexity.hardness import KINDS_IN_REGRESSION
from beatknn.knn.grid.settings import DISTANCES, VOTES
from beatknn.metrics import METRICS, MetricName
from beatknn.services.schemas.boards import ComparisonView, SubmissionSummary
from beatknn.services.schemas.datasets import DatasetView

NOTHING = "–"


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return NOTHING
    whole = 10 ** (digits - 1) <= abs(value) < 1e9
    return (f"{value:,.0f}" if whole else f"{value:.{digits}g}").replace("-", "−")


def decimals(value: float | None) -> str:
    return number(value) if value is None or abs(value) >= 1000 else f"{value:.4f}".replace("-", "−")


def score(value: float | None, metric: MetricName) -> str:
    if value is None or METRICS[metric].relative:
        return number(value, 5)
    return f"{100 * value:.2f}%" if METRICS[metric].percent else decimals(value)


def aligned_scores(values: Sequence[float], metric: MetricName) -> list[str]:
    """Scores that are read side by side, with the same decimals: those that give their median four digits."""
    median = statistics.median(values)
    if not METRICS[metric].relative or not 1e-4 <= median <= max(values) < 1e9:
        return [score(value, metric) for value in values]
    places = max(3 - math.floor(math.log10(median)), 0)
    return [f"{value:,.{places}f}" for value in values]


def points(value: float | None) -> str:
    """A difference of fractions. One too small to show keeps its sign."""
    if value is None:
        return NOTHING
    return "0.00" if abs(value) < 1e-12 else f"{100 * value:+,.2f}".replace("-", "−")


def difference(value: float | None, metric: MetricName) -> str:
    if value is None or METRICS[metric].percent:
        return points(value)
    return ("+" if value > 0 else "") + (number(value + 0.0, 3) if METRICS[metric].relative else decimals(value + 0.0))


def interval(ends: tuple[float, float] | None, metric: MetricName) -> str:
    """Of a difference."""
    return " to ".join(difference(end, metric) for end in ends) if ends else NOTHING


def gain_unit(metric: MetricName) -> str:
    """Of a gain as `points` shows it."""
    return results.gain_unit(METRICS[metric])


def rating(value: float) -> str:
    return f"{value:.0f}".replace("-", "−")


def rating_interval(ends: tuple[float, float]) -> str:
    return NOTHING if ends[0] == ends[1] else " to ".join(map(rating, ends))


def p_value(value: float | None) -> str:
    if value is None:
        return NOTHING
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def day(moment: datetime) -> str:
    return f"{moment.day} {moment:%b %Y}"


def moment(when: datetime) -> str:
    return f"{day(when)}, {when:%H:%M} UTC"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def validation(dataset: DatasetView) -> str:
    if dataset.folding == "time":
        return f"forward chaining over {dataset.folds + 1} blocks of time"
    if dataset.folds == 1:
        return "one train/test split"
    return f"{f'{dataset.repeats} × ' if dataset.repeats > 1 else ''}{dataset.folds}-fold cross-validation"


def public_score(entry: SubmissionSummary) -> str:
    """What stands in place of a verdict for a score on a sealed dataset's public rows."""
    return "its entrant’s best public score" if entry.held else "public score"


def kind_of_row(kind: str, has_classes: bool) -> str:
    return kind if has_classes else KINDS_IN_REGRESSION[kind]


def held(setting: Mapping[str, str]) -> str:
    """The part of a setting that is neither k nor p."""
    parts = [VOTES[setting["vote"]].words, f"{setting['scaling'].replace('none', 'no')} scaling"]
    parts += [f"{setting['feature_weights'].replace('none', 'no')} feature weights"]
    parts += [] if DISTANCES[setting["distance"]].plain else [f"{setting['distance']} distance"]
    return sentence(", ".join(parts))


def with_code(text: str) -> Markup:
    """Escapes a message, and sets what it has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


# Places differences and their intervals along the strips that tables draw.

_EDGE = 4
"""Percent kept free at each end."""


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    @classmethod
    def around(cls, entries: Iterable[SubmissionSummary | ComparisonView]) -> "Scale":
        """A very poor method runs off the left end rather than squeeze all the others."""
        judged = [entry for entry in entries if entry.verdict]
        ends = [end for entry in judged for end in entry.interval or [entry.difference or 0.0]]
        margin = max((entry.margin or 0.0 for entry in judged), default=0.0)
        typical = median(map(abs, ends)) if ends else 0.0
        low = min(-margin, max(min(ends, default=0.0), -4 * max(typical, margin)))
        high = max([margin, *ends])
        return cls(low, high) if high > low else cls(-1, 1)

    def __call__(self, value: float) -> str:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return f"{_EDGE + (100 - 2 * _EDGE) * share:.2f}%"
