"""Every measure: its name, how to read it, and the function that computes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from beatknn.complexity.measures import sanchez
from beatknn.complexity.measures.lorena import columns, neighbourhood, network, pairs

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
    _lorena("F1", "Best feature's Fisher ratio", "columns", columns.best_fisher_ratio),
    _lorena("F1v", "Best direction's Fisher ratio", "pairs", pairs.directional_fisher_ratio),
    _lorena("F2", "Volume of the overlap region", "pairs", pairs.overlap_volume, comparable=False),
    _lorena("F3", "Rows that the best feature leaves undecided", "pairs", pairs.feature_efficiency),
    _lorena("F4", "Rows that all features leave undecided", "pairs", pairs.collective_efficiency),
    _lorena("L1", "Error distance of a linear SVM", "pairs", pairs.error_distance),
    _lorena("L2", "Error rate of a linear SVM", "pairs", pairs.linear_error),
    _lorena("L3", "Non-linearity of a linear SVM", "pairs", pairs.linear_nonlinearity),
    _lorena("N1", "Share of borderline rows", "geometry", neighbourhood.borderline_share),
    _lorena("N2", "Own-class over other-class distance", "geometry", neighbourhood.intra_extra_ratio),
    _lorena("N3", "Error rate of 1-NN", "geometry", neighbourhood.nearest_neighbour_error),
    _lorena("N4", "Non-linearity of 1-NN", "geometry", neighbourhood.nearest_neighbour_nonlinearity),
    _lorena("T1", "Spheres needed to cover the rows", "geometry", neighbourhood.covering_spheres),
    _lorena("LSC", "Smallness of the local sets", "geometry", neighbourhood.local_set_cardinality),
    _lorena("Density", "Sparseness of the network", "geometry", network.sparseness),
    _lorena("ClsCoef", "Lack of clustering in the network", "geometry", network.clustering),
    _lorena("Hubs", "Lack of hubs in the network", "geometry", network.hubs),
    _shape("T2", "Features per row", "columns", columns.columns_per_row, "0 and up"),
    _shape("T3", "Principal components per row", "columns", columns.components_per_row),
    _shape("T4", "Principal components per feature", "columns", columns.components_per_column),
    _lorena("C1", "Entropy of the class proportions", "data", columns.class_entropy, harder="lower"),
    _lorena("C2", "Imbalance ratio", "data", columns.class_imbalance),
)

MEASURES: dict[str, Measure] = {measure.name: measure for measure in _ALL}
"""By "family.key": the two families give some names to different formulas."""
