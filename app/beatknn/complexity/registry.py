"""Every measure: its name, how to read it, and the function that computes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from beatknn.complexity import lorena_features, lorena_neighbourhood, sanchez

Family = Literal["sanchez2007", "lorena2019"]

Source = Literal["data", "neighbours", "columns", "pairs", "geometry"]
"""What a formula is called with: `PreparedData`, `Neighbourhoods`, `Columns`, each `Pair`, or `Geometry`."""
_PAPERS: dict[Family, str] = {"sanchez2007": "Sánchez et al. (2007)", "lorena2019": "Lorena et al. (2019)"}


@dataclass(frozen=True)
class Measure:
    """One complexity measure. To add one, write its formula and add a line to the list below."""

    family: Family
    key: str
    title: str
    source: Source = field(repr=False)
    formula: Callable[[Any], Any] = field(repr=False)
    range: str = "0 to 1"
    harder: Literal["higher", "lower"] = "higher"
    """Which values mean a harder problem."""
    comparable: bool = True
    """Whether it compares between datasets of different dimension."""
    regression: bool = False
    """Whether it needs no classes."""
    logarithmic: bool = False
    """Whether the formula gives log10 of the measure, which itself may not fit a float."""
    by_class: bool = False

    @property
    def name(self) -> str:
        return f"{self.family}.{self.key}"

    @property
    def symbol(self) -> str:
        """As its paper writes it."""
        return self.key.replace("_star", "*")

    @property
    def paper(self) -> str:
        return _PAPERS[self.family]


_sanchez = partial(Measure, "sanchez2007")
_volume = partial(_sanchez, range="0 and up", comparable=False, logarithmic=True)
_lorena = partial(Measure, "lorena2019")
_shape = partial(_lorena, regression=True)

_ALL = (
    _sanchez("F1", "Fisher's discriminant ratio", "data", sanchez.fisher_ratio, "0 and up", harder="lower"),
    _volume("F2", "Volume of the overlap region", "data", sanchez.log_overlap_volume),
    _sanchez("N2", "Own-class over other-class distance", "neighbours", sanchez.separability, "0 and up"),
    _volume("D2", "Volume of a local neighbourhood", "neighbours", sanchez.log_local_volume, regression=True),
    _sanchez("D3", "Rows in the overlap region", "neighbours", sanchez.overlap_counts, "0 and up", by_class=True),
    _sanchez("D3_star", "Percentage in the overlap region", "neighbours", sanchez.overlap_percentage, "0 to 100"),
    _lorena("F1", "Best feature's Fisher ratio", "columns", lorena_features.best_fisher_ratio),
    _lorena("F1v", "Best direction's Fisher ratio", "pairs", lorena_features.directional_fisher_ratio),
    _lorena("F2", "Volume of the overlap region", "pairs", lorena_features.overlap_volume, comparable=False),
    _lorena("F3", "Rows that the best feature leaves undecided", "pairs", lorena_features.feature_efficiency),
    _lorena("F4", "Rows that all features leave undecided", "pairs", lorena_features.collective_efficiency),
    _lorena("L1", "Error distance of a linear SVM", "pairs", lorena_features.error_distance),
    _lorena("L2", "Error rate of a linear SVM", "pairs", lorena_features.linear_error),
    _lorena("L3", "Non-linearity of a linear SVM", "pairs", lorena_features.linear_nonlinearity),
    _lorena("N1", "Share of borderline rows", "geometry", lorena_neighbourhood.borderline_share),
    _lorena("N2", "Own-class over other-class distance", "geometry", lorena_neighbourhood.intra_extra_ratio),
    _lorena("N3", "Error rate of 1-NN", "geometry", lorena_neighbourhood.nearest_neighbour_error),
    _lorena("N4", "Non-linearity of 1-NN", "geometry", lorena_neighbourhood.nearest_neighbour_nonlinearity),
    _lorena("T1", "Spheres needed to cover the rows", "geometry", lorena_neighbourhood.covering_spheres),
    _lorena("LSC", "Smallness of the local sets", "geometry", lorena_neighbourhood.local_set_cardinality),
    _lorena("Density", "Sparseness of the network", "geometry", lorena_neighbourhood.sparseness),
    _lorena("ClsCoef", "Lack of clustering in the network", "geometry", lorena_neighbourhood.clustering),
    _lorena("Hubs", "Lack of hubs in the network", "geometry", lorena_neighbourhood.hubs),
    _shape("T2", "Features per row", "columns", lorena_features.columns_per_row, "0 and up"),
    _shape("T3", "Principal components per row", "columns", lorena_features.components_per_row),
    _shape("T4", "Principal components per feature", "columns", lorena_features.components_per_column),
    _lorena("C1", "Entropy of the class proportions", "data", lorena_features.class_entropy, harder="lower"),
    _lorena("C2", "Imbalance ratio", "data", lorena_features.class_imbalance),
)

MEASURES: dict[str, Measure] = {measure.name: measure for measure in _ALL}
"""By "family.key": the two families give some names to different formulas."""
