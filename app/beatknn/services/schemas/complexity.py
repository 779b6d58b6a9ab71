"""Complexity, and what it explains."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from beatknn.compare.learning_curve import Point
from beatknn.complexity.data import MAX_K
from beatknn.metrics import MetricName
from beatknn.services.schemas.common import Progress, Prose
from beatknn.services.schemas.leaderboards import StandingsQuery


class ComplexityOptions(BaseModel):
    """Of Sánchez's measures. The defaults reproduce the paper's Table 1."""

    k: int = Field(5, ge=1, le=MAX_K, description="Neighbours in D2 and D3.")
    scaling: Literal["none", "minmax", "zscore"] = "none"
    squared: bool = Field(True, description="Squared or plain distances in F1 and N2.")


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


class MeasureQuery(StandingsQuery):
    measure: Prose = Field("sanchez2007.D3_star", description="family.key")
    method: Prose | None = Field(None, description="A method whose gain over k-NN to give on each dataset.")


class RankedDataset(BaseModel):
    rank: int = Field(description="1 is the easiest.")
    dataset_id: str
    name: str
    value: float | None
    metric: MetricName
    baseline_score: float | None
    gain: float | None = Field(description="The difference in accuracy, or the share of k-NN's error removed.")
    protocol: int = Field(description="Of the baseline behind baseline_score and gain.")
    flagged: bool = Field(description="Whether the method's score is implausible.")


class MeasureRanking(BaseModel):
    measure: str
    title: str
    harder: Literal["higher", "lower"]
    method: str | None
    warning: str | None
    entries: list[RankedDataset]


class PartGain(BaseModel):
    name: str
    rows: int
    method: float | None
    baseline: float | None
    gain: float | None


class Breakdown(BaseModel):
    """Descriptive: no test stands behind these figures."""

    metric: str
    note: str
    by_kind: list[PartGain]
    by_class: list[PartGain] | None
