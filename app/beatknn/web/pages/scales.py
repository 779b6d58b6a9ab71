"""Places differences and their intervals along the strips that tables draw."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from beatknn.services.schemas.comparisons import ComparisonView
from beatknn.services.schemas.submissions import SubmissionSummary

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
