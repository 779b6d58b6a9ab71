"""What is computed for a dataset: runs and their predictions, its complexity, and its learning curve."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt

from beatknn.compare.learning_curve import Point
from beatknn.complexity.data import MAX_K, Options
from beatknn.knn.grid.reduction import REDUCTIONS
from beatknn.knn.grid.settings import DISTANCES, FEATURE_WEIGHTS, SCALINGS, VOTES, Grid
from beatknn.knn.grid.trade_off import SEARCHES
from beatknn.knn.protocols import PROTOCOLS
from beatknn.knn.tuned_model import DEFAULT_COVERAGE
from beatknn.metrics import MetricName
from beatknn.services.schemas import Progress, StrictRequest
from beatknn.store.documents import RunResult as RunResult
from beatknn.store.documents import VariantResult as VariantResult


def _names(registry: Any, description: str | None = None) -> Any:
    """A list of names from a registry. The engine checks them, and says which there are."""
    listed = f"Any of: {', '.join(registry)}."
    return Field(None, description=f"{description} {listed}" if description else listed, max_length=100)


class GridRequest(StrictRequest):
    """A key left out takes its plain value: k 1 to 50, p 2, uniform, none, none, minkowski."""

    k: list[StrictInt] | None = Field(None, max_length=10_000)
    p: list[StrictInt | StrictFloat | Literal["inf"]] | None = Field(None, max_length=10_000)
    vote: list[str] | None = _names(VOTES)
    scaling: list[str] | None = _names(SCALINGS)
    feature_weights: list[str] | None = _names(FEATURE_WEIGHTS)
    distance: list[str] | None = _names(DISTANCES)


class RunRequest(StrictRequest):
    """Empty, this is the baseline. Anything else is your own experiment on the same folds."""

    protocol: int | None = Field(
        None, ge=1, le=max(PROTOCOLS), description="Default: the dataset's. A newer one gives it that baseline."
    )
    grid: GridRequest | None = None
    sample: int | None = Field(None, ge=1, le=10**9, description="Choose settings on this many rows.")
    reduce: list[str] | None = _names(REDUCTIONS, "Reference vector selections to try.")
    search: list[str] | None = _names(SEARCHES, "Search indexes to time.")

    @property
    def is_baseline(self) -> bool:
        return self.grid is None and self.sample is None and not self.asks_variants

    @property
    def asks_variants(self) -> bool:
        return bool(self.reduce or self.search)

    def engine_grid(self) -> Grid | None:
        return None if self.grid is None else Grid.from_dict(self.grid.model_dump(exclude_none=True))


class RunView(Progress):
    id: str
    dataset_id: str
    baseline: bool
    mine: bool = Field(False, description="Whether you started it. If so, you may cancel it.")
    request: RunRequest
    created_at: datetime
    result: RunResult | None


class PredictRequest(StrictRequest):
    neighbours: bool = Field(False, description="Add each neighbour's row_id and distance, nearest first.")
    coverage: float = Field(
        DEFAULT_COVERAGE, gt=0, lt=1, description="In regression, how often `lower` to `upper` holds the true value."
    )


class PageRequest(PredictRequest):
    first_row: int = Field(0, ge=0, le=10**9)


Cell = str | float | None


class NeighbourView(BaseModel):
    row_id: int = Field(description="In the dataset.")
    values: list[Cell] = Field(description="Of `features`.")
    distance: float
    label: str | float
    weight: float = Field(description="It can be negative for a row that lies behind nearer ones.")
    adjustment: list[float] = Field(description="What the additive model adds to the label, for each output.")


class ExplainedRow(BaseModel):
    """outputs = Σ weight × (label + adjustment) + prior_weight × prior + calibration.

    Regression has one output. Otherwise each class has one, and a label counts as 1 for its class and else as 0.
    """

    row_id: int = Field(description="In the file that was sent.")
    values: list[Cell] = Field(description="Of `features`.")
    prediction: str | float
    outside: list[str] = Field(description="The features far outside the training range, or of a category never seen.")
    outputs: list[float] = Field(description="The probability of each of `classes`, or the predicted number.")
    neighbours: list[NeighbourView] = Field(description="All that had a say, the largest weights first.")
    prior_weight: float
    prior: list[float] = Field(description="The class shares or the mean target, adjusted as a label is.")
    calibration: list[float] = Field(description="What is added after the vote, as to calibrate probabilities.")


class Explanations(BaseModel):
    features: list[str] = Field(description="The most important first; of a wide table, only the first 50.")
    classes: list[str] | None
    rows: list[ExplainedRow]


# Complexity, and the learning curve.


class ComplexityOptions(BaseModel):
    """Of Sánchez's measures. The defaults reproduce the paper's Table 1."""

    k: int = Field(Options.k, ge=1, le=MAX_K, description="Neighbours in D2 and D3.")
    scaling: Literal["none", "minmax", "zscore"] = "none"
    squared: bool = Field(Options.squared, description="Squared or plain distances in F1 and N2.")


class Sanchez(BaseModel):
    F1: float | None
    F2: float | None
    N2: float | None
    D2: float | None
    D3: dict[str, int] | None = Field(description="Rows in the overlap region, by class.")
    D3_star: float | None = Field(description="A percentage of all rows.")


class MeasuresView(BaseModel):
    """docs/complexity.md describes the further keys: accuracy, distributions, findings and the rest."""

    model_config = ConfigDict(extra="allow")

    sanchez2007: Sanchez
    lorena2019: dict[str, float | None]
    reasons: dict[str, str] = Field(description="Why a measure is null.")
    sampled: dict[str, Any] = Field(description="The measures that were estimated from a sample.")


class PlacementView(BaseModel):
    value: float | None
    harder_than: int
    easier_than: int
    among: int
    text: str


class ComplexityView(Progress):
    id: str
    dataset_id: str
    result: MeasuresView | None
    explanation: list[str] = Field([], description="Why this dataset is easy or hard for k-NN.")
    placements: dict[str, PlacementView] = Field({}, description="Among the other datasets that you can see.")


class LearningCurveView(Progress):
    """Tuned k-NN's score when it is fitted on an eighth, a quarter, a half and all of each training fold."""

    id: str
    run_id: str = Field(description="Of the baseline.")
    metric: MetricName
    points: list[Point] = Field([], description="Empty until it is done.")
    summary: str | None = Field(None, description="Whether more rows would help.")
