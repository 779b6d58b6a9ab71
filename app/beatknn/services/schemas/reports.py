"""Reports, and two methods across datasets. A report's reply is what was frozen, so it reuses the stored models."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from beatknn.metrics import MetricName
from beatknn.problem import Verdict
from beatknn.services.schemas.common import Name, Prose, StrictRequest
from beatknn.store.documents import DatasetDifference, Findings, MeanDifference

MOST_DATASETS = 200
MOST_METHODS = 24


class DatasetsAndMetric(StrictRequest):
    datasets: list[Name] | None = Field(None, max_length=MOST_DATASETS, description="Their ids, in the table's order.")
    suite: Prose | None = Field(None, description="In place of datasets.")
    metric: MetricName | None = Field(None, description="For every dataset. Default: each one's own.")


class ReportRequest(DatasetsAndMetric):
    methods: list[Name] = Field(max_length=MOST_METHODS + 1, description="Their names. Tuned k-NN is added, last.")
    title: Name | None = None


class ReportSummary(BaseModel):
    id: str
    title: str
    owner: str | None = Field(description="null once the account is deleted.")
    public: bool = Field(description="Whether all its datasets were public when it was made.")
    created_at: datetime
    editable: bool = Field(description="Whether the caller may delete it.")


class ReportView(Findings, ReportSummary):
    paragraph: str = Field(description="For a paper's methods section.")


class VersusQuery(DatasetsAndMetric):
    """With neither datasets nor suite: those on the leaderboard that both methods have."""

    method: Name
    against: Name | None = Field(None, description="Another method's name. Default: Tuned k-NN.")
    margin: float | None = Field(None, ge=0, le=1, description="Of the mean gain. Default: 0.01.")
    wait: float = Field(0, ge=0, le=60, description="Seconds to wait for results that are still running.")


class VersusDataset(DatasetDifference):
    id: str
    name: str
    metric: MetricName
    score: float
    against_score: float
    flags: list[str]


class VersusView(BaseModel):
    method: str
    against: str
    protocol: int
    verdict: Verdict = Field(description="On these datasets.")
    not_worse: bool = Field(description="Whether the mean gain's interval lies above minus the margin.")
    predicts_one_class: bool = Field(description="On some dataset, by its declared metric. If so, it passes no gate.")
    margin: float
    summary: str
    on_these_datasets: MeanDifference | None
    on_datasets_like_these: Literal["better", "worse", "inconclusive"] = Field(description="By p_value.")
    p_value: float = Field(description="Wilcoxon's signed-rank test.")
    wins: int
    ties: int
    losses: int
    datasets: list[VersusDataset]
    notes: list[str]
