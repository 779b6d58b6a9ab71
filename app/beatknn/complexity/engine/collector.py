"""Collects the summary: each figure under a dotted name, with a reason for each one that is null."""

import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity.measures.registry import Measure
from beatknn.complexity.measures.undefined import UndefinedError


@dataclass
class SummaryCollector:
    """The figures so far, why some are null, and which were estimated from a sample."""

    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    sampled: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, name: str, compute: Callable[..., Any], *arguments: Any) -> None:
        """Record `compute(*arguments)`, or null and the reason if it raises `UndefinedError`."""
        try:
            self.values[name] = compute(*arguments)
        except UndefinedError as error:
            self.undefined(name, str(error))

    def undefined(self, name: str, reason: str) -> None:
        self.values[name], self.reasons[name] = None, reason

    def add_measure(self, measure: Measure, source: object) -> None:
        """Record a measure. One that is computed as a logarithm is recorded in both forms."""
        name, log_name = measure.name, f"log10.{measure.key}"
        self.add(name, measure.formula, source)
        log = self.values[name]
        if log is None:
            self.no_measure(measure, self.reasons[name])
        elif not measure.logarithmic:
            if isinstance(log, float) and not math.isfinite(log):
                self.undefined(name, "It is too large for a number.")
        elif log == -math.inf:
            self.values[name] = 0.0
            self.undefined(log_name, f"{measure.key} is 0.")
        else:
            self.values[log_name] = log
            if sys.float_info.min_10_exp < log < sys.float_info.max_10_exp:
                self.values[name] = 10.0**log
            else:
                size = "large" if log > 0 else "small"
                self.undefined(name, f"It is about 1e{log:.0f}, too {size} for a number: see its log10.")

    def no_measure(self, measure: Measure, reason: str) -> None:
        self.undefined(measure.name, reason)
        if measure.logarithmic:
            self.undefined(f"log10.{measure.key}", reason)

    def mark_sampled(self, name: str, rows: int, of: int, seed: int, pairs: tuple[int, int] = (0, 0)) -> None:
        """Say so if the figure came from only some of the rows, or (used, all) pairs of classes."""
        parts = [f"{rows:,} of the {of:,} rows"] if rows < of else []
        record: dict[str, Any] = {"rows": rows, "of": of, "seed": seed}
        if pairs[0] < pairs[1]:
            parts.append(f"{pairs[0]:,} of the {pairs[1]:,} pairs of classes")
            record |= {"class_pairs": pairs[0], "of_class_pairs": pairs[1]}
        if parts and self.values[name] is not None:
            self.sampled[name] = record | {"text": f"Estimated from {' and '.join(parts)}, drawn with seed {seed}."}

    def pack(self) -> NDArray[np.uint8]:
        """The report as bytes, to travel in a shard's output."""
        text = json.dumps([self.values, self.reasons, self.sampled], allow_nan=False)
        return np.frombuffer(text.encode(), np.uint8)

    def merge(self, packed: NDArray[np.uint8]) -> None:
        """Take in another report's `pack()`."""
        values, reasons, sampled = json.loads(packed.tobytes())
        self.values |= values
        self.reasons |= reasons
        self.sampled |= sampled

    def nested(self, first: list[str]) -> dict[str, Any]:
        """The summary as nested dicts, with the names in `first` at the top."""
        summary: dict[str, Any] = {}
        for name in dict.fromkeys([*first, *self.values]):
            group, _, key = name.partition(".")
            if key:
                summary.setdefault(group, {})[key] = self.values[name]
            else:
                summary[group] = self.values[name]
        return summary | {"reasons": self.reasons, "sampled": self.sampled}
