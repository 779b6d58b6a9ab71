"""A dataset's board, and the wins over k-NN. The number of queries does not grow with the rows."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, bindparam, case, func
from sqlalchemy.orm import Session

from beatknn.metrics import METRICS
from beatknn.problem import Task
from beatknn.services.access import Viewer, built_once, find_dataset, page_of, visible
from beatknn.services.boards.submissions import submissions_seen_by, summary_of
from beatknn.services.context import Service
from beatknn.services.datasets.suites import id_of_suite, in_suite
from beatknn.services.schemas.common import Page, Paging
from beatknn.services.schemas.leaderboards import Board, Entry, StandingsQuery
from beatknn.services.schemas.submissions import SubmissionSummary
from beatknn.store.tables import Dataset, Submission

_MOST_PENDING = 100
_RANKED_DIGITS = 1e10
"""Gains are rounded before ranking, so that the order of a sum cannot break a tie."""


def standing_attempts(viewer: Viewer) -> Select[Submission, float | None]:
    return submissions_seen_by(viewer).where(Submission.standing)


def _standing_here(viewer: Viewer) -> Select[Submission, float | None]:
    return standing_attempts(viewer).where(Submission.dataset_id == bindparam("dataset"))


@built_once
def _scored(viewer: Viewer, highest_first: bool) -> Select[Submission, float | None, int | None]:
    reported = Submission.evidence == "reported"
    rank = func.rank().over(partition_by=reported, order_by=func.round(Submission.gain * _RANKED_DIGITS).desc())
    best_first = Submission.score.desc() if highest_first else Submission.score.asc()
    return (
        _standing_here(viewer)
        .add_columns(case((~reported, rank)))
        .where(Submission.score.is_not(None))
        .order_by(reported, best_first, Submission.verdict.is_not(None), Submission.created_at, Submission.id)
    )


@built_once
def _unscored(viewer: Viewer) -> Select[Submission, float | None]:
    unscored = _standing_here(viewer).where(Submission.score.is_(None))
    return unscored.order_by(Submission.created_at, Submission.id).limit(_MOST_PENDING)


def dataset_board(service: Service, viewer: Viewer, dataset_id: str, paging: Paging) -> Board:
    def entry(submission: Submission, baseline_score: float | None, place: int | None) -> Entry:
        return Entry(**dict(summary_of(submission, baseline_score)), rank=place)

    with service.db.read() as session:
        metric = find_dataset(session, viewer, dataset_id).metric
        # In this order, an entry that is scored between the two queries is in both, and never in neither.
        unscored = [summary_of(*row) for row in session.execute(_unscored(viewer), {"dataset": dataset_id})]
        session.expire_all()
        page = page_of(session, _scored(viewer, METRICS[metric].higher_is_better), paging, entry, dataset=dataset_id)
    scored_ids = {scored.id for scored in page.items}
    pending = [waiting for waiting in unscored if waiting.id not in scored_ids]
    return Board(dataset_id=dataset_id, metric=metric, entries=page.items, pending=pending, total=page.total)


@dataclass(frozen=True)
class DatasetChoice:
    viewer: Viewer
    suite_id: str | None
    task: Task | None
    protocol: int | None = None

    @classmethod
    def of(cls, session: Session, viewer: Viewer, query: StandingsQuery) -> "DatasetChoice":
        return cls(
            viewer, id_of_suite(session, viewer, query.suite) if query.suite else None, query.task, query.protocol
        )

    @property
    def condition(self) -> ColumnElement[bool]:
        chosen = visible(self.viewer)
        if self.suite_id:
            chosen &= in_suite(self.suite_id)
        if self.protocol:
            chosen &= Dataset.protocol == self.protocol
        return chosen & (Dataset.task == self.task) if self.task else chosen


@built_once
def _better(choice: DatasetChoice) -> Select[Submission, float | None]:
    better = standing_attempts(choice.viewer).where(Submission.verdict == "better", choice.condition)
    return better.order_by(Submission.flagged, Submission.gain.desc(), Submission.id)


def winners(service: Service, viewer: Viewer, query: StandingsQuery, paging: Paging) -> Page[SubmissionSummary]:
    """Who beats k-NN, and where: the standing attempts whose verdict is better. Largest gain first, flagged last."""
    with service.db.read() as session:
        return page_of(session, _better(DatasetChoice.of(session, viewer, query)), paging, summary_of)
