"""Datasets."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from beatknn.job_status import Status
from beatknn.metrics import MetricName
from beatknn.options import DailyAttempts, Description, Entrants, Line, Moment
from beatknn.problem import Task, Verdict
from beatknn.services.schemas import Name, Paging, Prose, StrictRequest, View
from beatknn.store.tables import SealStatus
from beatknn.table import Dependence, Folding


class DatasetChange(StrictRequest):
    public: bool | None = None
    name: Name | None = None
    hidden: bool | None = Field(None, description="Administrators only. Its owner alone still sees it.")
    description: Description | None = None
    source: Line | None = None
    licence: Line | None = None
    closes_at: Moment | None = Field(None, description="Of a sealed dataset. null: when you say. A past time: now.")
    attempts_per_day: DailyAttempts | None = None
    entrants: Entrants | None = Field(None, description="Who may enter a sealed dataset from now on.")

    @property
    def rules(self) -> list[str]:
        """The names of the given fields that are about who may enter, and until when."""
        return sorted(self.model_fields_set & {"closes_at", "attempts_per_day", "entrants"})


class CopyRequest(StrictRequest):
    split: Literal["same", "auto"] = Field(
        "same", description="auto makes new folds, which follow the subjects, series or copies that the old ignore."
    )
    without: Prose | None = Field(None, description="The name of a feature to leave out.")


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
    scope: str = Field(description='What scores speak of: "new values of `patient`", "later dates" or "new rows".')
    scope_warning: str | None = Field(description="Says so if the folds ignore subjects, a series or copies.")
    grouped: bool = Field(description="Whether the rows of a group stay together. Copies do not count as groups.")
    group_column: str | None = Field(description="Declared or found. Two columns have a comma between them.")
    time_column: str | None = Field(description="Declared or found.")
    copies: int = Field(description="The rows that were kept in one fold with an identical one.")
    dependence: Dependence = Field(description="What was declared or found, also if the folds ignore it.")
    deciding_feature: str | None = Field(description="The feature that nearly decides the target alone, if one does.")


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


class OwnAttempt(BaseModel):
    id: str
    method: str
    created_at: datetime
    public_score: float | None
    held: bool = Field(description="Whether public_score is an earlier best, which it did not clearly beat.")
    counts: bool = Field(description="Whether it goes to the final board, as things stand.")
    chosen: bool = Field(description="Whether you picked it. If you picked none, the service does.")


class SealView(BaseModel):
    status: SealStatus
    training_rows: int
    public_rows: int = Field(description="The test rows that are scored while it is open.")
    private_rows: int = Field(description="The test rows that the final board is scored on.")
    training_folds: int = Field(description="Runs are cross-validated on the training rows, in so many folds.")
    attempts_per_day: int
    attempts_left: int | None = Field(description="The caller's, now. null if no limit applies.")
    may_enter: bool = Field(description="Whether the caller is signed in and needs no further invitation.")
    own_attempts: list[OwnAttempt] = Field(description="The caller's latest, with all that count.")
    join_code: str | None = Field(description="For the owner, while it takes invited entrants.")


class EntrantView(BaseModel):
    account: str
    joined_at: datetime
    attempts: int
    public_score: float | None = Field(description="Its best.")
    final_score: float | None = Field(description="The better of its finalists' private scores, once it has closed.")
    method: str | None = Field(description="Of the final score or, until there is one, of the public score.")
    verdict: Verdict | None = Field(description="Of the final score, against tuned k-NN.")
    flagged: bool = Field(description="Whether the final score is flagged as implausible.")


class EntrantsRequest(StrictRequest):
    accounts: list[Name] = Field([], max_length=1000, description="The names of accounts that exist.")


class JoinRequest(StrictRequest):
    code: Prose = Field("", description="The end of the join link.")


class FinalistsRequest(StrictRequest):
    submissions: list[Name] = Field([], max_length=100, description="Your attempts' ids. None: the service picks.")


@dataclass(frozen=True)
class KindView:
    """What the pages ask of a dataset's kind. The defaults are an ordinary dataset's answers. It is not in the API."""

    takes_attempts: bool = True
    needs_invitation: bool = False
    """Whether this reader does, to send an attempt."""
    has_verdicts: bool = True
    has_all_targets: bool = True
    """Whether its data is complete for everyone. A copy, a newer protocol and a reported score all need that."""
    shows_targets: bool = True
    """Whether this reader may download every target, and other people's predictions."""
    baseline_rows: str | None = None
    """In words, the rows that a run's score is of, if the board's scores are of others."""
    board_rows: str | None = None
    """Those others."""
    board_title: str = "Leaderboard"
    board_caption: str = ""


class DatasetView(ReadingView, DatasetSummary):
    folding: Folding = Field(description="With time, a fold trains on the earlier folds and on the rows in no fold.")
    description: str
    seal: SealView | None
    entrants: Entrants | None = Field(description="Who may enter, if it is sealed.")
    editable: bool = Field(description="Whether the caller may change or delete it.")
    kind: KindView = Field(KindView(), exclude=True)

    @property
    def join_code(self) -> str | None:
        return self.seal.join_code if self.seal else None
