"""Reports, and two methods across datasets. A report's reply is what was frozen, so it reuses the stored models."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from beatknn.compare.gate import Requirement
from beatknn.metrics import MetricName
from beatknn.problem import Verdict
from beatknn.services.schemas import Name, Prose, StrictRequest, none_if_empty
from beatknn.store.documents import DatasetDifference, Findings, MeanDifference
from beatknn.store.documents import Figures as Figures
from beatknn.store.documents import MethodPair as MethodPair

MOST_DATASETS = 200
MOST_METHODS = 24


class DatasetsAndMetric(StrictRequest):
    datasets: list[Name] | None = Field(None, max_length=MOST_DATASETS, description="Their ids, in the table's order.")
    suite: Prose | None = Field(None, description="In place of datasets.")
    metric: MetricName | None = Field(None, description="For every dataset. Default: each one's own.")


class ReportRequest(DatasetsAndMetric):
    methods: list[Name] = Field(max_length=MOST_METHODS + 1, description="Their names. Tuned k-NN is added, last.")
    control: Name | None = Field(
        None, description="One of the methods. Only it is tested against each other one. Default: every pair is tested."
    )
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
    commit: Name | None = Field(None, description="Of method. Default: its latest, which must be one on all datasets.")
    against_commit: Name | None = Field(None, description="The same of against, which then defaults to method.")
    require: Requirement | None = Field(None, description="What must hold for passed to be true.")
    margin: float | None = Field(None, ge=0, le=1, description="Of the mean gain. Default: 0.01.")
    wait: float = Field(0, ge=0, le=60, description="Seconds to wait for results that are still running.")

    _empty_is_default = field_validator("against", "commit", "against_commit", "metric", "margin", mode="before")(
        none_if_empty
    )


class VersusDataset(DatasetDifference):
    id: str
    name: str
    metric: MetricName
    score: float
    against_score: float
    seeds: int = Field(description="How many score is the mean of.")
    against_seeds: int
    scope: str | None = Field(description="What the scores speak of.")
    regressed: bool = Field(description="Whether it loses more than the margin here, after Holm's correction.")
    flags: list[str]


class VersusView(BaseModel):
    method: str
    against: str
    method_id: str
    against_id: str
    commit: str | None
    against_commit: str | None
    protocol: int
    verdict: Verdict = Field(description="On these datasets.")
    not_worse: bool = Field(description="Whether the mean gain's interval lies above minus the margin.")
    predicts_one_class: bool = Field(description="On some dataset, by its declared metric. If so, it passes no gate.")
    regressions: list[str] = Field(description="The names of the datasets that have regressed.")
    require: Requirement | None
    passed: bool | None = Field(description="Whether require holds. null if none was asked for.")
    reason: str | None = Field(description="Why it does not.")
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
