"""The schema. A change here needs a migration in beatknn_migrations/versions."""

import secrets
import unicodedata
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, validates

from beatknn.job_status import Status
from beatknn.metrics import MetricName
from beatknn.problem import Task, Verdict
from beatknn.store.documents import (
    DocumentColumn,
    StoredComparison,
    StoredComplexity,
    StoredEvaluation,
    StoredFileRemarks,
    StoredFinalResult,
    StoredReading,
    StoredReport,
    StoredRun,
    StoredSealing,
)

Json = dict[str, Any]
Evidence = Literal["server", "sealed", "scored", "reported"]
SealStatus = Literal["open", "closed", "revealed"]
TokenKind = Literal["api", "session", "recovery", "link"]
TestPart = Literal["public", "private"]
NORMAL_HALF_WIDTH, NORMAL_DEGREES = 1.959963984540054, 1e9
"""Of a 95% interval in standard errors, and the degrees of freedom at which Student's t gives it."""


def new_id() -> str:
    return secrets.token_hex(12)


def utc_now() -> datetime:
    return datetime.now(UTC)


_WITHOUT_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})


def search_key(text: str) -> str:
    """Without case or accents, so that "muller" finds "Müller". Keys are stored: a change here needs a migration."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).translate(_WITHOUT_STROKES)


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite drops time zones, so both databases store UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        int: BigInteger,
        float: Double,
        datetime: UtcDateTime,
        Json: JSON(none_as_null=True),
        Literal: Text,
    }


class Record(Base):
    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id, sort_order=-2)
    created_at: Mapped[datetime] = mapped_column(default=utc_now, sort_order=-1)


def _part_of(table: str, **options: Any) -> Mapped[Any]:
    return mapped_column(ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


def _job_of(subject: str) -> Mapped[Any]:
    """A job has the id of the run, complexity or submission that it computes."""
    return relationship(primaryjoin=f"foreign({subject}.id) == Job.id", viewonly=True, lazy="joined")


class Account(Record):
    __tablename__ = "accounts"

    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str | None]
    admin: Mapped[bool] = mapped_column(default=False)
    blocked: Mapped[bool] = mapped_column(default=False)
    deleted: Mapped[bool] = mapped_column(default=False)
    """The row stays, without its name, so that its attempts on other people's boards keep an owner."""
    served_at: Mapped[float] = mapped_column(default=0.0)
    """When a worker last took a shard of this account: owners take turns."""


class Token(Record):
    """Any secret that stands for an account: an API token, a session, a recovery code or a one-time link's code."""

    __tablename__ = "tokens"

    account_id: Mapped[str] = _part_of("accounts", index=True)
    digest: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[TokenKind]
    label: Mapped[str] = mapped_column(default="")
    expires_at: Mapped[datetime | None]
    prefix: Mapped[str | None]
    """How an API token begins. Schema 0001 did not keep it, so an older token gets it at its next use."""
    last_used_at: Mapped[datetime | None]

    account: Mapped[Account] = relationship(lazy="joined")


class Dataset(Record):
    __tablename__ = "datasets"
    __table_args__ = (UniqueConstraint("owner_id", "fingerprint"), Index(None, "created_at"))

    owner_id: Mapped[str] = mapped_column(ForeignKey("accounts.id"))
    fingerprint: Mapped[str]
    """Of the file and the upload's options: sending both again finds this dataset."""
    sha256: Mapped[str | None]
    """Of the file. Schema 0001 did not keep it."""
    protocol: Mapped[int]
    """Of the baseline and the verdicts' test."""
    table_key: Mapped[str | None]
    """Equal for copies of one table, which count once across datasets; see `compare.results.table_key`."""
    name: Mapped[str]
    search_name: Mapped[str]
    """The name's `search_key`. It is stored, since the two databases fold letters differently."""
    task: Mapped[Task]
    target: Mapped[str]
    metric: Mapped[MetricName]
    rows: Mapped[int]
    n_features: Mapped[int]
    n_classes: Mapped[int | None]
    folds: Mapped[int]
    repeats: Mapped[int]
    seed: Mapped[int]
    public: Mapped[bool]
    hidden: Mapped[bool] = mapped_column(default=False)
    with_references: Mapped[bool]
    reading: Mapped[StoredReading] = mapped_column(DocumentColumn(StoredReading), deferred=True)
    baseline_id: Mapped[str | None]
    description: Mapped[str] = mapped_column(default="", deferred=True)
    source: Mapped[str] = mapped_column(default="")
    licence: Mapped[str] = mapped_column(default="")
    seal: Mapped[SealStatus | None] = mapped_column(index=True)
    """None, like the next three, unless its test set is sealed."""
    sealing: Mapped[StoredSealing | None] = mapped_column(DocumentColumn(StoredSealing), deferred=True)
    closes_at: Mapped[datetime | None]
    attempts_per_day: Mapped[int | None]

    owner: Mapped[Account] = relationship()
    baseline: Mapped["Run | None"] = relationship(primaryjoin="foreign(Dataset.baseline_id) == Run.id", viewonly=True)

    @validates("name")
    def _index_name(self, _field: str, name: str) -> str:
        self.search_name = search_key(name)
        return name


class Blob(Base):
    """One part of a bundle of arrays. Deleting a dataset deletes all that was computed from it."""

    __tablename__ = "blobs"

    dataset_id: Mapped[str] = _part_of("datasets", primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    part: Mapped[int] = mapped_column(primary_key=True)
    payer_id: Mapped[str | None] = mapped_column(ForeignKey("accounts.id"), index=True)
    size: Mapped[int]
    """Bytes before compression."""
    data: Mapped[bytes]


class Job(Record):
    __tablename__ = "jobs"

    dataset_id: Mapped[str] = _part_of("datasets", index=True)
    owner_id: Mapped[str] = mapped_column(ForeignKey("accounts.id"))
    kind: Mapped[str]
    priority: Mapped[int]
    parameters: Mapped[Json]
    plan: Mapped[Json] = mapped_column(deferred=True)
    after_id: Mapped[str | None] = mapped_column(index=True)
    """A job that must be done before this one starts."""
    status: Mapped[Status] = mapped_column(default="queued", index=True)
    error: Mapped[str | None]
    total_cost: Mapped[float]
    done_cost: Mapped[float] = mapped_column(default=0.0)
    spent_seconds: Mapped[float] = mapped_column(default=0.0)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]


class Shard(Record):
    """A piece of a job's current stage. The row is deleted when its output is stored."""

    __tablename__ = "shards"

    job_id: Mapped[str] = _part_of("jobs", index=True)
    stage: Mapped[int]
    position: Mapped[int]
    cost: Mapped[float]
    attempt: Mapped[int] = mapped_column(default=0)
    """Counts claims. Only the holder of the latest may write."""
    losses: Mapped[int] = mapped_column(default=0)
    worker: Mapped[str | None]
    lease_until: Mapped[float | None]
    progress: Mapped[float] = mapped_column(default=0.0)


class WorkerReport(Base):
    """A supervisor's latest count of its worker processes that send heartbeats."""

    __tablename__ = "worker_reports"

    id: Mapped[str] = mapped_column(primary_key=True)
    ready: Mapped[int]
    starting: Mapped[int]
    valid_until: Mapped[float]
    """On the database's clock."""


class Run(Record):
    __tablename__ = "runs"

    dataset_id: Mapped[str] = _part_of("datasets", index=True)
    owner_id: Mapped[str] = mapped_column(ForeignKey("accounts.id"))
    is_baseline: Mapped[bool]
    protocol: Mapped[int]
    request: Mapped[Json]
    score: Mapped[float | None]
    result: Mapped[StoredRun | None] = mapped_column(DocumentColumn(StoredRun), deferred=True)

    job: Mapped[Job] = _job_of("Run")


class Complexity(Record):
    __tablename__ = "complexities"
    __table_args__ = (UniqueConstraint("dataset_id", "options_key"),)

    dataset_id: Mapped[str] = _part_of("datasets")
    options_key: Mapped[str]
    measures: Mapped[Json | None]
    """The summary's figures, flat, for comparing datasets."""
    summary: Mapped[StoredComplexity | None] = mapped_column(DocumentColumn(StoredComplexity), deferred=True)

    job: Mapped[Job] = _job_of("Complexity")


class Method(Record):
    __tablename__ = "methods"

    owned_key: Mapped[str] = mapped_column("key", unique=True)
    """Its owner's id and `key`: an account uses a name for one method."""
    key: Mapped[str] = mapped_column("name_key", index=True)
    """Equal for names that are alike. Several accounts may have a method with it."""
    name: Mapped[str]
    owner_id: Mapped[str | None] = mapped_column(ForeignKey("accounts.id"))
    """None for the methods that the service runs."""
    description: Mapped[str] = mapped_column(default="")
    links: Mapped[list[str]] = mapped_column(JSON, default=list)
    described_at: Mapped[datetime | None]
    """When its owner set those two. A later public attempt's are shown instead."""

    owner: Mapped[Account | None] = relationship(lazy="joined")


class Submission(Record):
    __tablename__ = "submissions"
    __table_args__ = (
        Index(None, "dataset_id", "method_id", "created_at"),
        Index(None, "owner_id", "created_at"),
        Index(None, "method_id"),
        # Covers the query behind the ranking across datasets.
        Index(
            "ix_submissions_standing",
            *("standing", "dataset_id", "method_id", "verdict", "gain", "protocol", "flagged", "evidence"),
            *("standard_error", "degrees_of_freedom"),
        ),
    )

    dataset_id: Mapped[str | None] = mapped_column(ForeignKey("datasets.id", ondelete="SET NULL"))
    """None once the dataset is deleted: its owner cannot erase another's record."""
    dataset_name: Mapped[str]
    metric: Mapped[MetricName]
    method_id: Mapped[str] = mapped_column(ForeignKey("methods.id"))
    owner_id: Mapped[str | None] = mapped_column(ForeignKey("accounts.id"))
    evidence: Mapped[Evidence]
    fingerprint: Mapped[str]
    description: Mapped[str] = mapped_column(default="")
    links: Mapped[list[str]] = mapped_column(JSON, default=list)
    source: Mapped[str | None]
    parameters: Mapped[str | None]
    seed: Mapped[int | None]
    commit: Mapped[str | None] = mapped_column("commit_id")
    fit_seconds: Mapped[float | None]
    """The mean over the folds, like the next. The service times its own methods; other times are their authors'."""
    predict_seconds: Mapped[float | None]
    sent_at: Mapped[datetime] = mapped_column(default=utc_now)
    """When it was last sent: sending an old attempt again makes it the latest."""
    hidden: Mapped[bool] = mapped_column(default=False)
    on_board: Mapped[bool] = mapped_column("standing", default=False)
    """Whether this attempt is on the board: its method's latest is, with the other seeds of the same commit."""
    attempts: Mapped[int] = mapped_column(default=1)
    restored_at: Mapped[datetime | None]
    """When sending it again last put it back on the board."""
    was_public: Mapped[bool] = mapped_column(default=False)
    """Whether readers keep its verdict once its dataset is withdrawn; see services/boards/dataset_changes.py."""
    was_superseded: Mapped[bool] = mapped_column(default=False)
    """Whether another attempt stood in its place when its dataset was deleted."""
    score: Mapped[float | None]
    gain: Mapped[float | None]
    """Over the dataset's present baseline. None for a reported score, and until it is judged against that one."""
    verdict: Mapped[Verdict | None]
    protocol: Mapped[int | None]
    """Of the baseline that `gain` and `verdict` are against; None until it is judged."""
    standard_error: Mapped[float | None]
    """Of the difference. Like the next two, it follows `comparison`, so that the boards parse no JSON."""
    degrees_of_freedom: Mapped[float | None]
    flagged: Mapped[bool] = mapped_column(default=False)
    comparison: Mapped[StoredComparison | None] = mapped_column(DocumentColumn(StoredComparison))
    file_remarks: Mapped[StoredFileRemarks | None] = mapped_column(DocumentColumn(StoredFileRemarks))
    evaluation: Mapped[StoredEvaluation | None] = mapped_column(DocumentColumn(StoredEvaluation), deferred=True)
    scored_on: Mapped[TestPart | None]
    """On a sealed dataset, the rows that `score` is of. Closing makes it private for the attempts on the board."""
    public_score: Mapped[float | None]
    held: Mapped[bool] = mapped_column(default=False)
    """Whether `score` is that of its owner's best earlier attempt, which it did not clearly beat."""
    chosen: Mapped[bool] = mapped_column(default=False)
    """On a sealed dataset, whether its owner has picked it for the final board."""

    method: Mapped[Method] = relationship(lazy="joined")
    job: Mapped[Job | None] = _job_of("Submission")

    @property
    def awaits_verdict(self) -> bool:
        """True also while a verdict of an older protocol waits to be replaced."""
        return self.gain is None and self.evidence != "reported"

    @property
    def flags(self) -> list[str]:
        """The reasons to doubt the score: from the comparison with k-NN, and from the file."""
        return [flag for source in (self.comparison, self.file_remarks) if source for flag in source.flags]

    @validates("comparison")
    def _index_comparison(self, _name: str, comparison: StoredComparison | None) -> StoredComparison | None:
        self.flagged = any(source and source.flags for source in (comparison, self.file_remarks))
        self.standard_error = self.degrees_of_freedom = None
        if comparison and comparison.interval and comparison.difference is not None:
            # A sealed board, and a verdict of schema 0001, keep only the interval. It is then read as a normal one.
            half_width = max(abs(end - comparison.difference) for end in comparison.interval)
            self.standard_error = comparison.standard_error or half_width / NORMAL_HALF_WIDTH
            self.degrees_of_freedom = comparison.degrees_of_freedom or NORMAL_DEGREES
        return comparison


class FinalResult(Base):
    """Kept apart from its submission, so that no view of one can show it. It is copied there at closing."""

    __tablename__ = "final_results"

    id: Mapped[str] = _part_of("submissions", primary_key=True)
    dataset_id: Mapped[str] = _part_of("datasets", index=True)
    result: Mapped[StoredFinalResult] = mapped_column(DocumentColumn(StoredFinalResult))


class Entrant(Base):
    """An account that has joined a sealed dataset, was put on its list, or has sent it an attempt."""

    __tablename__ = "entrants"

    dataset_id: Mapped[str] = _part_of("datasets", primary_key=True)
    account_id: Mapped[str] = _part_of("accounts", primary_key=True)
    joined_at: Mapped[datetime] = mapped_column(default=utc_now)


class Suite(Record):
    __tablename__ = "suites"

    name: Mapped[str] = mapped_column(unique=True)
    owner_id: Mapped[str] = mapped_column(ForeignKey("accounts.id"))
    description: Mapped[str] = mapped_column(default="")

    owner: Mapped[Account] = relationship(lazy="joined")


class SuiteMember(Base):
    __tablename__ = "suite_members"

    suite_id: Mapped[str] = _part_of("suites", primary_key=True)
    dataset_id: Mapped[str] = _part_of("datasets", primary_key=True, index=True)


class Report(Record):
    """It refers to no dataset or submission, so nothing that happens to them can change it."""

    __tablename__ = "reports"

    owner_id: Mapped[str | None] = mapped_column(ForeignKey("accounts.id", ondelete="SET NULL"), index=True)
    title: Mapped[str]
    public: Mapped[bool]
    size: Mapped[int]
    """The bytes that count against its owner's quota."""
    content: Mapped[StoredReport] = mapped_column(DocumentColumn(StoredReport), deferred=True)

    owner: Mapped[Account | None] = relationship(lazy="joined")


class ReportFile(Base):
    """A file of a report's archive."""

    __tablename__ = "report_files"

    report_id: Mapped[str] = _part_of("reports", primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    data: Mapped[bytes]
