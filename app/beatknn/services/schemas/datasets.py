"""Datasets."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from beatknn.job_status import Status
from beatknn.metrics import MetricName
from beatknn.options import DailyAttempts, Description, Line, Moment
from beatknn.problem import Task
from beatknn.services.schemas.common import Name, Paging, Prose, StrictRequest, View
from beatknn.store.tables import SealStatus
from beatknn.table import Folding


class DatasetChange(StrictRequest):
    public: bool | None = None
    name: Name | None = None
    hidden: bool | None = Field(None, description="Administrators only. Its owner alone still sees it.")
    description: Description | None = None
    source: Line | None = None
    licence: Line | None = None
    closes_at: Moment | None = Field(None, description="Of a sealed dataset. null: when you say. A past time: now.")
    attempts_per_day: DailyAttempts | None = None


class DatasetQuery(Paging):
    q: Prose | None = Field(None, description="Parts of a name, in any order.")
    task: Task | None = None
    protocol: int | None = Field(None, ge=1, le=1000)
    suite: Prose | None = None
    mine: bool = False
    hidden: bool = Field(False, description="Only those that an administrator has hidden.")


class FeatureView(View):
    name: str
    kind: Literal["numeric", "nominal"]
    missing: int


class ClassView(View):
    label: str
    rows: int


class DroppedView(View):
    name: str
    reason: str


class ReadingView(BaseModel):
    """How a file was read."""

    task: Task
    target: str
    rows: int
    features: list[FeatureView]
    classes: list[ClassView] | None
    positive: str | None = Field(None, description="The class of average precision. null: the mean over the classes.")
    dropped: list[DroppedView]
    notes: list[str]


class PreviewView(BaseModel):
    columns: list[str]
    cells: list[list[str]] = Field(description="The first rows, as text.")
    reading: ReadingView | None
    error: str | None = Field(description="Why an upload with these options would be refused.")


class BaselineState(BaseModel):
    id: str
    status: Status
    score: float | None


class DatasetSummary(BaseModel):
    id: str
    name: str
    owner: str
    task: Task
    target: str
    metric: MetricName
    rows: int
    n_features: int
    n_classes: int | None
    folds: int = Field(description="1 is a single train/test split.")
    repeats: int
    seed: int
    protocol: int = Field(description="Of its baseline and its verdicts' test.")
    sha256: str | None = Field(
        description="Of the uploaded file; null if it is sealed or, until it is sent again, if version 0.1 stored it."
    )
    public: bool
    hidden: bool
    created_at: datetime
    baseline: BaselineState | None
    source: str
    licence: str
    sealed: bool = Field(description="If so, its runs and complexity are of the training rows alone.")
    closes_at: datetime | None = Field(description="When a sealed dataset closes, or closed.")


class SealView(BaseModel):
    status: SealStatus
    training_rows: int
    public_rows: int = Field(description="The test rows that are scored while it is open.")
    private_rows: int = Field(description="The test rows that the final board is scored on.")
    training_folds: int = Field(description="Runs are cross-validated on the training rows, in so many folds.")
    attempts_per_day: int
    attempts_left: int | None = Field(description="The caller's, now. null if no limit applies.")


class DatasetView(ReadingView, DatasetSummary):
    folding: Folding = Field(description="With time, a fold trains on the earlier folds and on the rows in no fold.")
    grouped: bool
    description: str
    seal: SealView | None
    editable: bool = Field(description="Whether the caller may change or delete it.")
