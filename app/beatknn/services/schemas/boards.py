"""Methods, their submissions, and the leaderboards."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from beatknn.compare.gate import Requirement
from beatknn.job_status import Status
from beatknn.metrics import MetricName
from beatknn.options import SuiteName
from beatknn.problem import Task, Verdict
from beatknn.services.schemas import Interval, Name, Page, Paging, Prose, StrictRequest, none_if_empty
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


class SubmissionQuery(Paging):
    method_id: str | None = None
    mine: bool = False
    hidden: bool = Field(False, description="Only those that an administrator has hidden.")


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

    _empty_is_default = field_validator("against", "metric", "margin", mode="before")(none_if_empty)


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


# Leaderboards


class Entry(SubmissionSummary):
    """A method's latest attempt on a dataset. With other seeds of the same commit, the figures are of their mean."""

    label: str = Field(description="The method's name, with its owner's if another listed method has the same.")
    rank: int | None = Field(description="On its dataset's board. null for a reported score, which is never ranked.")
    seeds: int = Field(1, description="How many attempts score is the mean of.")
    deviation: float | None = Field(None, description="The standard deviation of their scores.")


class Board(BaseModel):
    dataset_id: str
    metric: MetricName
    entries: Sequence[Entry] = Field(description="Each method's entry, best first; reported ones last.")
    pending: Sequence[SubmissionSummary] = Field(description="Those with no score: waiting, failed or skipped.")
    total: int
    next: str | None = None


class StandingsQuery(BaseModel):
    suite: Prose | None = Field(None, description="Default: every dataset that you can see.")
    task: Task | None = None
    protocol: int | None = Field(
        None, ge=1, le=1000, description="Gains over different baselines are never pooled. Default: the most used."
    )


class Standing(BaseModel):
    """A method across datasets. But for `datasets`, every figure counts the copies of a table once."""

    method: str
    method_id: str | None
    owner: str | None = Field(description="null for a method that the service runs.")
    label: str = Field(description="Its name, with its owner's if another listed method has the same.")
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
    p_holm: float | None = Field(None, description="Corrected over all of entries.")
    verdict: Literal["better", "worse", "inconclusive"] | None = Field(None, description="By p_value.")
    rating: float = Field(description="On the Elo scale, with tuned k-NN at 1000.")
    rating_interval: Interval = Field(description="95%.")
    place: int | None = Field(description="By rating. null unless it has half of the tables, flagged results aside.")
    tables: int = Field(description="Its datasets, with the copies of a table counted once.")
    flagged: int = Field(description="Datasets on which its result is implausible.")
    sealed: int = Field(description="Datasets on which it was scored against targets that it could not see.")
    mean_gains: dict[MetricName, float] = Field(description="mean_gain for each metric, as their units differ.")
    on_these_datasets: Verdict | None = Field(description="By its mean gain on its tables, and their intervals.")
    on_datasets_like_these: Verdict | None = Field(description="By Wilcoxon's test on its tables.")


class Standings(BaseModel):
    suite: str | None
    datasets: int = Field(description="Those whose baseline is done.")
    tables: int = Field(description="The same, with the copies of a table counted once.")
    protocol: int | None = Field(description="Of these datasets. null if there are none.")
    datasets_by_protocol: dict[int, int] = Field(description="Each protocol has a board of its own.")
    entries: list[Standing] = Field(description="The methods that have every table, best first.")
    unranked: list[Standing] = Field(description="Those with partial coverage, widest first.")
    unranked_total: int
    diagram: list[str] = Field(description="The labels in the critical-difference diagram.")
    groups: list[list[str]] = Field(description="Its bars: methods that the tests cannot tell apart.")
    notes: list[str]

    @property
    def by_rating(self) -> list[Standing]:
        """Every method, those with a place first."""
        return sorted([*self.entries, *self.unranked], key=lambda one: (one.place is None, -one.rating, -one.tables))


class LackedDataset(BaseModel):
    id: str
    name: str


class ComplexityBand(BaseModel):
    """A method against k-NN on the easier, the middle or the harder third of its datasets."""

    name: str
    values: Interval = Field(description="The measure on the band's easiest and hardest dataset.")
    wins: int
    ties: int
    losses: int


class MethodResults(BaseModel):
    method: MethodView
    standing: Standing | None = Field(description="Its line of /leaderboard.")
    protocol: int | None = Field(description="Of standing, lacks and by_complexity.")
    datasets: int = Field(description="How many that board has.")
    results: Page[Entry] = Field(description="Its entry on each dataset, by name.")
    lacks: list[LackedDataset] = Field(description="Datasets without a verdict of it: the first 100.")
    by_complexity: list[ComplexityBand]


class SuiteChange(StrictRequest):
    description: Prose = ""
    datasets: list[Prose] = Field(max_length=5000, description="Their ids.")


class SuiteRequest(SuiteChange):
    name: SuiteName


class SuiteChoice(BaseModel):
    suite: SuiteName


class SuiteSummary(BaseModel):
    name: str
    owner: str
    description: str
    n_datasets: int = Field(description="Those that you can see.")


class SuiteView(SuiteSummary):
    datasets: list[str]


# A method's gain by the complexity of datasets, and of rows.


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
