"""How hard a dataset is, and why: the measures of Sánchez et al. (2007) and Lorena et al. (2019)."""

from beatknn.complexity.arrays import measure
from beatknn.complexity.explanation import explain
from beatknn.complexity.gain import gain_by_kind
from beatknn.complexity.hardness import KINDS, hardness_table
from beatknn.complexity.options import Options
from beatknn.complexity.placing import Placement, Ranked, Ranking, flatten, place, rank_datasets
from beatknn.complexity.registry import MEASURES, Measure
from beatknn.complexity.run import Complexity, ComplexityResult, warm_up
from beatknn.complexity.synthetic import catalogue, generate

__all__ = [
    "KINDS",
    "MEASURES",
    "Complexity",
    "ComplexityResult",
    "Measure",
    "Options",
    "Placement",
    "Ranked",
    "Ranking",
    "catalogue",
    "explain",
    "flatten",
    "gain_by_kind",
    "generate",
    "hardness_table",
    "measure",
    "place",
    "rank_datasets",
    "warm_up",
]
