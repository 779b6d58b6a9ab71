"""The gate's rule: a comparison as a yes or a no, for CI. It is the same on one dataset and across many.

| Requirement     | Holds if the 95% interval of the difference |
| --------------- | ------------------------------------------- |
| `better`        | lies above 0                                |
| `not_worse`     | lies above minus the margin                 |
| `no_regression` | does not lie below minus the margin         |

The first two ask for proof that a change is good, which takes many rows. The last asks for proof that it is bad, so
noise passes it. Across datasets it also looks at each one, so that gains elsewhere cannot hide one that broke.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from beatknn.compare.results import Difference, holm
from beatknn.compare.significance import ALPHA
from beatknn.errors import ConflictError
from beatknn.problem import Verdict

Requirement = Literal["better", "not_worse", "no_regression"]


class ClosedGateError(ConflictError):
    """The requirement does not hold. `fields` join the reply, so that a client need not read its sentence."""

    def __init__(self, require: Requirement, reason: str, summary: str, regressions: Sequence[str] = ()) -> None:
        super().__init__(f"require={require} does not hold: {reason}. {summary}")
        self.fields: dict[str, Any] = {
            "passed": False,
            "require": require,
            "reason": reason,
            "regressions": list(regressions),
        }


@dataclass(frozen=True)
class Gate:
    """What the rule looks at."""

    verdict: Verdict
    interval: tuple[float, float] | None
    margin: float
    margin_in_words: str
    predicts_one_class: bool = False
    against_predicts_one_class: bool = False
    """Whether the other method does so wherever this one does."""
    regressions: Sequence[str] = ()
    """The names of the datasets that `regressed` marks."""

    def why_closed(self, require: Requirement) -> str | None:
        """None if the requirement holds."""
        if require == "better" and self.verdict != "better":
            return "the interval must show a gain"
        if require == "not_worse" and not is_not_worse(self.verdict, self.interval, self.margin):
            return f"the interval must show that any loss is under the margin, {self.margin_in_words}"
        if require == "no_regression":
            if self.regressions:
                return f"it loses more than the margin, {self.margin_in_words}, on {', '.join(self.regressions)}"
            if self.verdict == "worse" and self.interval and self.interval[1] < -self.margin:
                return f"the interval shows a loss of more than the margin, {self.margin_in_words}"
            if self.against_predicts_one_class:
                return None
        # CI reads only the status, so a warning alone would let a broken model through unseen.
        return "a method that predicts one class for every row passes no gate" if self.predicts_one_class else None


def is_not_worse(verdict: Verdict, interval: tuple[float, float] | None, margin: float) -> bool:
    return verdict == "equivalent" or (interval is not None and interval[0] > -margin)


def regressed(gains: Sequence[Difference | None], margin: float) -> list[bool]:
    """For each dataset, whether it shows a loss of more than the margin, after Holm's correction over them all."""
    p_values = [
        replace(gain, value=gain.value + margin).p_value if gain and gain.value < -margin else 1.0 for gain in gains
    ]
    return [bool(p_value < ALPHA) for p_value in holm(np.array(p_values))]
