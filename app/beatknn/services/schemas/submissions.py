"""Methods and their submissions."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from beatknn.job_status import Status
from beatknn.metrics import MetricName
from beatknn.problem import Verdict
from beatknn.services.schemas.common import Interval, Name, Prose, StrictRequest, View
from beatknn.store.tables import Evidence, TestPart

Link = Annotated[str, StringConstraints(max_length=500, pattern=r"^https?://[^\s\x00-\x1f]+$")]
_BARE_LINK = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)")
Requirement = Literal["better", "not_worse"]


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
    method: Name = Field(description="Its name. The first account to use a name owns it.")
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


class Probabilities(View):
    """That the true difference is above, within or below the margin."""

    better: float
    equivalent: float
    worse: float


class SubmissionSummary(BaseModel):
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
    score_interval: Interval | None = None
    baseline_score: float | None = None
    difference: float | None = Field(None, description="Positive favours the method.")
    interval: Interval | None = Field(None, description="95%, of the difference.")
    p_value: float | None = None
    standard_error: float | None = None
    degrees_of_freedom: float | None = None
    detectable: float | None = Field(None, description="The true difference that the test finds four times in five.")
    margin: float | None = None
    verdict: Verdict | None
    protocol: int | None = Field(None, description="Of the baseline and the test behind the verdict.")
    not_worse: bool | None = None
    summary: str
    flags: list[str] = Field([], description="Why the score is implausible, if it is.")
    warnings: list[str] = Field([], description="Why the verdict may mislead, as accuracy does on imbalanced classes.")
    advice: str | None = Field(None, description="For an inconclusive verdict: what would settle it.")
    predicts_one_class: bool = Field(False, description="If so, it passes no gate on this metric.")
    source: str | None
    parameters: str | None
    seed: int | None
    commit: str | None
    fit_seconds: float | None = Field(None, description="The mean over the folds, on the machine that ran the method.")
    predict_seconds: float | None = None
    attempts: int = Field(description="How many this method has on this dataset, hidden ones aside.")
    latest: bool = Field(description="Whether this attempt is the one on the board.")
    superseded: bool = Field(False, description="Whether another attempt has taken its place.")
    restored_at: datetime | None = Field(None, description="When sending it again put it back on the board.")
    hidden: bool
    created_at: datetime


class DisagreementRow(View):
    row_id: int
    repeat: int
    fold: int
    truth: str | float
    method: str | float
    baseline: str | float
    right: Literal["method", "baseline", "neither"]


class DisagreementsView(View):
    compared: int
    differing: int
    method_right: int
    baseline_right: int
    neither_right: int
    rows: list[DisagreementRow]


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


class SubmissionView(SubmissionSummary):
    method_description: str = Field(description="As sent with this attempt, or else as the method had it then.")
    method_links: list[str]
    notice: str | None = Field(None, description="That it is hidden or withdrawn, or what sending it again changed.")
    notes: list[str] = Field([], description="What was guessed, or left unused, in reading the file.")
    baseline_run_id: str | None = None
    test: str | None = None
    probabilities: Probabilities | None = None
    fold_scores: list[float] = []
    baseline_fold_scores: list[float] = []
    fold_differences: list[float] = []
    fold_terms: list[float] = Field([], description="If the test is on folds: the value that it takes for each.")
    variance_factor: float | None = None
    details: dict[str, Any] | None = Field(None, description="Other metrics of the same predictions.")
    baseline_details: dict[str, Any] | None = None
    disagreements: DisagreementsView | None = None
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


class ComparisonView(BaseModel):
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
    difference: float = Field(description="Positive favours the method.")
    interval: Interval | None = Field(description="95%. null, like the test's other figures, on too few test rows.")
    p_value: float | None
    standard_error: float | None
    degrees_of_freedom: float | None
    variance_factor: float | None = Field(description="With terms.csv, this gives standard_error.")
    test: str
    margin: float
    detectable: float | None = Field(description="The true difference that this test would find four times in five.")
    probabilities: Probabilities | None
    verdict: Verdict
    not_worse: bool
    predicts_one_class: bool = Field(description="If so, it passes no gate on this metric.")
    summary: str
    advice: str | None = Field(description="For an inconclusive verdict: what would settle it.")
    warnings: list[str] = Field(description="Why the verdict may mislead, as accuracy does on imbalanced classes.")
    flags: list[str] = Field(description="Why the score is implausible, if it is.")


class GateView(BaseModel):
    passed: Literal[True] = True
    submission_id: str
    require: Requirement
    verdict: Verdict
    summary: str
    warnings: list[str] = []
