"""Leaderboards and suites."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from beatknn.problem import MetricName, Task
from beatknn.services.schemas.common import Prose, StrictRequest
from beatknn.services.schemas.submissions import SubmissionSummary

SuiteName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9]([A-Za-z0-9 ._-]{0,62}[A-Za-z0-9])?$")]


class Entry(SubmissionSummary):
    rank: int | None = Field(description="null for a reported score, which is never ranked.")


class Board(BaseModel):
    dataset_id: str
    metric: MetricName
    entries: Sequence[Entry] = Field(description="Each method's latest attempt, best first; reported ones last.")
    pending: Sequence[SubmissionSummary] = Field(description="Those with no score: waiting, failed or skipped.")
    total: int
    next: str | None = None


class StandingsQuery(BaseModel):
    suite: Prose | None = Field(None, description="Default: every dataset that you can see.")
    task: Task | None = None


class Standing(BaseModel):
    method: str
    method_id: str | None
    evidence: Literal["server", "scored"]
    is_baseline: bool
    datasets: int
    rank: int | None = None
    mean_rank: float | None = None
    mean_gain: float = Field(description="Of accuracy differences, and shares of k-NN's error removed.")
    wins: int = Field(description="Datasets on which it scores above k-NN, by however little.")
    ties: int
    losses: int
    better: int = Field(description="Datasets on which its verdict is better.")
    worse: int
    p_value: float | None = Field(None, description="Wilcoxon's signed-rank test against k-NN.")
    p_holm: float | None = None
    verdict: Literal["better", "worse", "inconclusive"] | None = None


class Standings(BaseModel):
    suite: str | None
    datasets: int = Field(description="Those whose baseline is done.")
    entries: list[Standing] = Field(description="The methods that have every dataset, best first.")
    unranked: list[Standing] = Field(description="Those with partial coverage, widest first.")
    unranked_total: int
    diagram: list[str] = Field(description="The methods of the critical-difference diagram.")
    groups: list[list[str]] = Field(description="Its bars: methods that the tests cannot tell apart.")
    notes: list[str]


class SuiteChange(StrictRequest):
    description: Prose = ""
    datasets: list[Prose] = Field(max_length=5000, description="Their ids.")


class SuiteRequest(SuiteChange):
    name: SuiteName


class SuiteSummary(BaseModel):
    name: str
    owner: str
    description: str
    n_datasets: int = Field(description="Those that you can see.")


class SuiteView(SuiteSummary):
    datasets: list[str]
