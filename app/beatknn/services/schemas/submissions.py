"""Methods and their submissions."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from beatknn.compare.gate import Requirement
from beatknn.job_status import Status
from beatknn.metrics import MetricName
from beatknn.problem import Verdict
from beatknn.services.schemas.common import Interval, Name, Prose, StrictRequest
from beatknn.store.documents import BoardFigures, TestFigures, VerdictDetail, VerdictFigures
from beatknn.store.tables import Evidence, TestPart

Link = Annotated[str, StringConstraints(max_length=500, pattern=r"^https?://[^\s\x00-\x1f]+$")]
_BARE_LINK = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)")


class MethodChange(StrictRequest):
    description: Prose | None = None
    links: list[Link] | None = Field(None, max_length=10, description="http(s) addresses: paper, code.")

    @field_validator("links", mode="before")
    @classmethod
    def split_on_spaces(cls, links: Any) -> Any:
        """A form has one box for them all, and people leave out https://."""
        if isinstance(links, list) and all(isinstance(link, str) for link in links):
            return [f"https://{link}" if _BARE_LINK.match(link) else link for link in " ".join(links).split()]
        return links


class SubmissionOptions(MethodChange):
    method: Name = Field(description="Its name. Another account may use the same one.")
    score: float | None = Field(None, description="A figure reported without predictions, in place of file.")
    source: Prose | None = Field(None, description="Where the figure or the predictions come from.")
    parameters: Prose | None = Field(None, description="This attempt's settings, as text or JSON.")
    seed: int | None = Field(None, gt=-(2**53), lt=2**53, description="This attempt's random seed.")
    commit: Name | None = Field(
        None,
        description="The version of the code. A method's attempts with one commit and several seeds are one entry.",
    )
    fit_seconds: float | None = Field(None, ge=0, le=1e9, description="The time of one fit: the mean over the folds.")
    predict_seconds: float | None = Field(None, ge=0, le=1e9, description="The same, of predicting a fold's test rows.")


class SubmissionChange(StrictRequest):
    hidden: bool


class MethodView(BaseModel):
    id: str
    name: str
    owner: str | None = Field(description="null for a method that the service runs.")
    description: str
    links: list[str]


class SubmissionSummary(BoardFigures):
    id: str
    dataset_id: str | None = Field(description="null if the dataset is withdrawn.")
    dataset_name: str
    withdrawn: bool = Field(False, description="Whether the dataset is deleted, or closed to you since.")
    method: str
    method_id: str
    owner: str | None
    evidence: Evidence
    is_baseline: bool = Field(description="Whether this is tuned k-NN itself.")
    status: Status
    error: str | None
    metric: MetricName
    score: float | None
    scored_on: TestPart | None = Field(None, description="On a sealed dataset: the test rows that score is of.")
    public_score: float | None = Field(None, description="On a sealed dataset: what it showed while that was open.")
    held: bool = Field(False, description="Whether score is its owner's earlier best, which it did not clearly beat.")
    verdict: Verdict | None
    protocol: int | None = Field(None, description="Of the baseline and the test behind the verdict.")
    source: str | None
    parameters: str | None
    seed: int | None
    commit: str | None
    fit_seconds: float | None = Field(None, description="The mean over the folds, on the machine that ran the method.")
    predict_seconds: float | None = None
    attempts: int = Field(description="How many this method has on this dataset, hidden ones aside.")
    latest: bool = Field(description="Whether this attempt is on the board, alone or as one of an entry's seeds.")
    superseded: bool = Field(False, description="Whether another attempt has taken its place.")
    restored_at: datetime | None = Field(None, description="When sending it again put it back on the board.")
    hidden: bool
    created_at: datetime


class EarlierVerdict(BaseModel):
    """Against the baseline that the dataset had before it was given a newer protocol."""

    protocol: int
    baseline_run_id: str | None
    baseline_score: float | None
    difference: float | None
    interval: Interval | None
    p_value: float | None
    test: str | None
    verdict: Verdict
    summary: str


class SubmissionView(SubmissionSummary, VerdictDetail):
    method_description: str = Field(description="As sent with this attempt, or else as the method had it then.")
    method_links: list[str]
    entry_seeds: int = Field(1, description="How many seeds of its commit stand on the board as one entry.")
    entry_score: float | None = Field(
        None, description="Their mean, if there are several. The other figures are its own."
    )
    notice: str | None = Field(None, description="That it is hidden or withdrawn, or what sending it again changed.")
    notes: list[str] = Field([], description="What was guessed, or left unused, in reading the file.")
    earlier_verdicts: list[EarlierVerdict] = []


# One submission against another, and the gate that CI asks.


class ComparisonQuery(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    against: Name | None = Field(
        None, description="A submission on the same dataset, or a method's name for its latest. Default: tuned k-NN."
    )
    metric: MetricName | None = Field(None, description="Default: the dataset's.")
    margin: float | None = Field(
        None, ge=0, description="The difference that does not matter, in the metric's units: 0.01 is 1% of accuracy."
    )

    @field_validator("against", "metric", "margin", mode="before")
    @classmethod
    def empty_is_default(cls, value: Any) -> Any:
        """A script leaves a variable empty more easily than it leaves a parameter out."""
        return None if value == "" else value


class ComparisonView(VerdictFigures, TestFigures):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    submission_id: str
    method: str
    against_id: str
    against_method: str
    metric: MetricName
    declared_metric: MetricName = Field(description="The dataset's own. A verdict on any other is a secondary one.")
    declared: bool = Field(description="Whether metric is the declared one.")
    protocol: int = Field(description="Whose test this is.")
    score: float
    against_score: float
    verdict: Verdict


class GateView(BaseModel):
    passed: Literal[True] = True
    submission_id: str
    require: Requirement
    verdict: Verdict
    summary: str
    warnings: list[str] = []
