"""Blum and Hardt's Ladder (ICML 2015): a public score moves only when an attempt clearly beats the entrant's best.

An attempt that does not is told just that, so many small probes teach next to nothing about the public rows.
"""

import math

from beatknn.metrics import Metric

PUBLIC_DIGITS = 3
FINAL_DIGITS = 4


def rounded(metric: Metric, value: float, digits: int) -> float:
    """To so many decimals or, for an error, significant digits. All 16 digits of a log loss could spell many labels."""
    return (float(f"{value:.{digits}g}") if metric.relative else round(value, digits)) + 0.0


def step(metric: Metric, best: float, rows: int) -> float:
    """How far an attempt must beat `best`: about one standard error of such a score on so many rows.

    It follows from figures that the entrant has seen. The paper's parameter-free step, the standard error of the
    difference between two attempts, is tiny for attempts that differ in a few rows, and would let those climb.
    """
    if metric.relative:
        return best * max(1 / math.sqrt(2 * rows), 10.0 ** (1 - PUBLIC_DIGITS))
    error = min(metric.error(best), 0.5)
    return max(math.sqrt(error * (1 - error) / rows), 1 / rows, 10.0**-PUBLIC_DIGITS)


def climbs(metric: Metric, score: float, best: float, rows: int) -> bool:
    return metric.difference(rounded(metric, score, PUBLIC_DIGITS), best) > step(metric, best, rows)
