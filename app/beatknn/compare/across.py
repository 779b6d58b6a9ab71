"""Two methods across datasets. There are two questions, and each has its test.

*On these datasets*: is the mean gain above 0? Only each dataset's own test rows are taken as a sample, so a few
datasets can decide it. *On datasets like these*: the datasets are the sample too. That is Wilcoxon's test.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from beatknn.compare.significance import ALPHA
from beatknn.metrics import Metric
from beatknn.problem import Floats, Ints, Verdict

MEAN_GAIN_MARGIN = 0.01
"""One point of a score, or 1% of the baseline's error."""

MANY_DEGREES = 1e9
"""Degrees of freedom at which Student's t is the normal distribution."""


@dataclass(frozen=True)
class MeanGain:
    value: float
    standard_error: float
    degrees_of_freedom: float

    @property
    def interval(self) -> tuple[float, float]:
        half_width = float(stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2)) * self.standard_error
        return self.value - half_width, self.value + half_width

    @property
    def p_value(self) -> float:
        if not self.standard_error:
            return 0.0 if self.value else 1.0
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))

    def verdict(self, p_value: float | None = None, margin: float = MEAN_GAIN_MARGIN) -> Verdict:
        """By its own p-value, or by a corrected one."""
        if (self.p_value if p_value is None else p_value) < ALPHA:
            return "better" if self.value > 0 else "worse"
        low, high = self.interval
        return "equivalent" if (-margin < low and high < margin) or low == high else "inconclusive"


def gain_scale(metric: Metric, baseline_score: float) -> float:
    """Times this, a difference in the metric's units is a gain. NaN if that is a share of an error of 0."""
    if not metric.relative:
        return 1.0
    return 1 / baseline_score if baseline_score else np.nan


def gain_unit(metric: Metric) -> str:
    """The unit of 100 times a gain."""
    return f"percent of k-NN's {metric.label}" if metric.relative else f"points of {metric.label}"


def mean_gain(gains: Floats, errors: Floats, degrees: Floats | None = None, tables: Ints | None = None) -> MeanGain:
    """The mean of datasets' gains, from their standard errors, with Welch and Satterthwaite's degrees of freedom.

    Datasets with the same code in `tables` are copies. They count as one, with their mean gain and their mean error,
    since their rows are the same. The codes run from 0 with no gap.
    """
    degrees = np.full(len(gains), MANY_DEGREES) if degrees is None else degrees
    if tables is not None:
        copies = np.bincount(tables)
        gains, errors, degrees = (np.bincount(tables, values) / copies for values in (gains, errors, degrees))
    largest = float(errors.max())
    if not largest:
        return MeanGain(float(gains.mean()), 0.0, MANY_DEGREES)
    variances = (errors / largest) ** 2
    return MeanGain(
        value=float(gains.mean()),
        standard_error=largest * float(np.sqrt(variances.sum())) / len(gains),
        degrees_of_freedom=min(float(variances.sum() ** 2 / (variances**2 / degrees).sum()), MANY_DEGREES),
    )


NORMAL_HALF_WIDTH = float(ndtri(1 - ALPHA / 2))
"""Where only an interval is known, its half-width over this stands in for the standard error, with MANY_DEGREES. The
mean's interval is then Banerjee's, which errs on the wide side."""
