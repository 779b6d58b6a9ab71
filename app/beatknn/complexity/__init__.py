"""How hard a dataset is, and why: the measures of Sánchez et al. (2007) and Lorena et al. (2019)."""

from beatknn.complexity.data import Options
from beatknn.complexity.experiment import catalogue, generate
from beatknn.complexity.explanation import DatasetRanking, Placement, Ranked, explain, flatten, place, rank_datasets
from beatknn.complexity.hardness import KINDS, gain_by_kind, hardness_table
from beatknn.complexity.registry import MEASURES, Measure
from beatknn.complexity.run import ComplexityResult, ComplexityRun, measure, warm_up

__all__ = [
    "KINDS",
    "MEASURES",
    "ComplexityResult",
    "ComplexityRun",
    "DatasetRanking",
    "Measure",
    "Options",
    "Placement",
    "Ranked",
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
