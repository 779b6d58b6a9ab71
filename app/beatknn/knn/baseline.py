"""The default grid."""

from typing import NamedTuple

from beatknn.knn.costs import Costs
from beatknn.knn.grid import FIRST_GRID, Grid
from beatknn.problem import Metric


class Baseline(NamedTuple):
    grids: list[Grid]
    sample: int | None
    most_members: int
    notes: list[str]


def baseline_for(costs: Costs, metric: Metric) -> Baseline:
    return Baseline([FIRST_GRID], None, 6, [])
