"""How hard a dataset is, and why: the measures of Sánchez et al. (2007) and Lorena et al. (2019)."""

from beatknn.complexity.arrays import measure
from beatknn.complexity.engine.options import Options
from beatknn.complexity.engine.run import ComplexityResult, ComplexityRun, warm_up
from beatknn.complexity.experiment.synthetic import catalogue, generate
from beatknn.complexity.measures.registry import MEASURES, Measure
from beatknn.complexity.rows.gain import gain_by_kind
from beatknn.complexity.rows.hardness import KINDS, hardness_table
from beatknn.complexity.summary.explanation import explain
from beatknn.complexity.summary.placing import DatasetRanking, Placement, Ranked, flatten, place, rank_datasets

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
