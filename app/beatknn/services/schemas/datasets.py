"""Datasets."""

from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, StringConstraints

from beatknn.ingest import ReadOptions
from beatknn.job_status import Status
from beatknn.knn.folds import MAX_FOLDS, MAX_REPEATS
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import MetricName
from beatknn.problem import Task
from beatknn.services.schemas.common import Name, Paging, Prose, StrictRequest, View
from beatknn.store.tables import SealStatus
from beatknn.table import Folding

Columns = Annotated[str, StringConstraints(max_length=200_000, pattern=r"^[^\x00]*$")]
Description = Annotated[str, StringConstraints(strip_whitespace=True, max_length=20_000, pattern=r"^[^\x00]*$")]
Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500, pattern=r"^[^\x00-\x1f\x7f]*$")]
DailyAttempts = Annotated[int, Field(ge=1, le=1000)]

ATTEMPTS_PER_DAY = 5
PUBLIC_SHARE = 0.3


def _in_utc(moment: datetime) -> datetime:
    if not 2000 <= moment.year < 9000:
        raise ValueError("give a date and time, such as 2027-03-01T17:00+01:00")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]


class UploadOptions(StrictRequest):
    name: Name | None = Field(None, description="Default: the file's.")
    target: Prose | None = Field(None, description="A name or 1-based position. Default: declared, or last.")
    task: Task | None = Field(None, description="Default: inferred.")
    metric: MetricName | None = Field(None, description="Default: accuracy, or rmse.")
    positive: Prose | None = Field(
        None, description="The class of average precision and of the curves. Default: the rarer of two."
    )
    ignore: Columns | None = Field(None, description="Columns to leave out, comma-separated.")
    keep: Columns | None = Field(None, description="Columns to keep that would be left out.")
    nominal: Columns | None = Field(None, description="Columns whose numbers are categories.")
    header: bool | None = Field(None, description="Whether the first row holds names. Default: inferred.")
    skip_rows: int | None = Field(None, ge=0, le=10**6, description="Lines above the header. Default: inferred.")
    header_rows: int | None = Field(None, ge=0, le=100, description="Lines that the header takes. Default: inferred.")
    transpose: bool | None = Field(None, description="Whether the samples are columns. Default: inferred.")
    sheet: Prose | None = Field(None, description="A workbook's sheet.")
    encoding: Prose | None = Field(None, description="Default: inferred.")
    delimiter: Prose | None = Field(None, description="Default: inferred.")
    decimal: Prose | None = Field(None, description="The decimal mark. Default: inferred.")
    missing: Prose | None = Field(None, description="Markers of a missing value, in place of the usual ones.")
    folds: int = Field(10, ge=2, le=MAX_FOLDS)
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    seed: int = Field(0, ge=0, lt=2**53)
    fold_column: Prose | None = Field(None, description="Your own folds; train and test give one split.")
    group_column: Prose | None = Field(None, description="Rows of a group stay together.")
    time_column: Prose | None = Field(
        None, description="Dates or numbers. Each block of time is tested after training on all before it."
    )
    protocol: int | None = Field(
        None,
        ge=1,
        le=max(PROTOCOLS),
        description="Fixes the folds, the gold standard and the test. Default: the newest.",
    )
    description: Description = ""
    source: Line = Field("", description="Who made the data, and where it is from. Citations carry it.")
    licence: Line = ""
    sealed: bool = Field(False, description="With one split: hides the test rows' targets from all but you.")
    closes_at: Moment | None = Field(None, description="When a sealed dataset closes. Without a zone it is UTC.")
    attempts_per_day: DailyAttempts = Field(ATTEMPTS_PER_DAY, description="On a sealed dataset, for each account.")
    public_share: float = Field(PUBLIC_SHARE, gt=0, lt=1, description="Of the sealed rows: scored until it closes.")
    public: bool = False
    tune: bool = Field(True, description="false stores the dataset and computes nothing until asked.")
    references: bool = Field(True, description="Whether the reference methods run after the baseline.")

    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include={field.name for field in fields(ReadOptions)}))


@dataclass(frozen=True)
class FurtherFiles:
    """The files that may come with a dataset's own, to say which rows are tested."""

    test_file: bytes | None = None
    splits: bytes | None = None

    def given(self) -> dict[str, bytes]:
        return {name: content for name, content in vars(self).items() if content is not None}

    @property
    def size(self) -> int:
        return sum(map(len, self.given().values()))


NO_FURTHER_FILES = FurtherFiles()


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
