"""A dataset's board, and methods across datasets. The number of queries does not grow with the rows."""

from collections import defaultdict
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Select, bindparam, case, func, select
from sqlalchemy.orm import Session

from beatknn.compare.ranks import RankedMethod, UnrankedMethod, rank_methods
from beatknn.metrics import METRICS
from beatknn.problem import Task, Verdict
from beatknn.services.access import Viewer, find_dataset, visible
from beatknn.services.context import Service
from beatknn.services.datasets.suites import id_of_suite, in_suite
from beatknn.services.paging import page_of
from beatknn.services.schemas.common import Page, Paging
from beatknn.services.schemas.leaderboards import Board, Entry, Standing, Standings, StandingsQuery
from beatknn.services.schemas.submissions import SubmissionSummary
from beatknn.services.statements import built_once
from beatknn.services.submissions import methods
from beatknn.services.submissions.submissions import submissions_seen_by, summary_of
from beatknn.store.tables import Dataset, Method, Run, Submission

_MOST_PENDING = 100
_MOST_UNRANKED = 200
_RANKED_DIGITS = 1e10
"""Gains are rounded before ranking, so that the order of a sum cannot break a tie."""
_METHODS = select(Method.id, Method.name, Method.owner_id).where(Method.id.in_(bindparam("ids")))


def _standing(viewer: Viewer) -> Select[Submission, float | None]:
    return submissions_seen_by(viewer).where(Submission.standing)


def _standing_here(viewer: Viewer) -> Select[Submission, float | None]:
    return _standing(viewer).where(Submission.dataset_id == bindparam("dataset"))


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
        page = page_of(session, _scored(viewer, METRICS[metric].higher_is_better), paging, entry, dataset=dataset_id)
        pending = [summary_of(*row) for row in session.execute(_unscored(viewer), {"dataset": dataset_id})]
    return Board(dataset_id=dataset_id, metric=metric, entries=page.items, pending=pending, total=page.total)


@dataclass(frozen=True)
class DatasetChoice:
    viewer: Viewer
    suite_id: str | None
    task: Task | None

    @classmethod
    def of(cls, session: Session, viewer: Viewer, query: StandingsQuery) -> "DatasetChoice":
        return cls(viewer, id_of_suite(session, viewer, query.suite) if query.suite else None, query.task)

    @property
    def condition(self) -> ColumnElement[bool]:
        chosen = visible(self.viewer)
        if self.suite_id:
            chosen &= in_suite(self.suite_id)
        return chosen & (Dataset.task == self.task) if self.task else chosen


@built_once
def _better(choice: DatasetChoice) -> Select[Submission, float | None]:
    better = _standing(choice.viewer).where(Submission.verdict == "better", choice.condition)
    return better.order_by(Submission.gain.desc(), Submission.id)


def winners(service: Service, viewer: Viewer, query: StandingsQuery, paging: Paging) -> Page[SubmissionSummary]:
    """Who beats k-NN, and where: the standing attempts whose verdict is better, largest gain first."""
    with service.db.read() as session:
        return page_of(session, _better(DatasetChoice.of(session, viewer, query)), paging, summary_of)


@built_once
def _tuned_and_judged(
    choice: DatasetChoice,
) -> tuple[Select[str], Select[str, str | None, float | None, Verdict | None]]:
    tuned = select(Dataset.id).join(Run, Run.id == Dataset.baseline_id).where(choice.condition, Run.score.is_not(None))
    results = select(Submission.method_id, Submission.dataset_id, Submission.gain, Submission.verdict)
    judged = results.where(Submission.standing, Submission.dataset_id.in_(tuned), Submission.verdict.is_not(None))
    return tuned.order_by(Dataset.id), judged


def standings(service: Service, viewer: Viewer, query: StandingsQuery) -> Standings:
    with service.db.read() as session:
        tuned, judged = _tuned_and_judged(DatasetChoice.of(session, viewer, query))
        datasets = session.scalars(tuned).all()
        gains: defaultdict[str | None, dict[str | None, float]] = defaultdict(dict)
        verdicts: defaultdict[str | None, list[str | None]] = defaultdict(list)
        for method_id, dataset_id, gain, verdict in session.connection().execute(judged).all():
            gains[method_id][dataset_id] = gain or 0.0
            verdicts[method_id].append(verdict)
    # None stands for the baseline. Sorting settles ties the same way on every database.
    ranking = rank_methods({method: gains[method] for method in sorted(gains, key=str)}, datasets, None)
    unranked = ranking.unranked[:_MOST_UNRANKED]
    shown = [entry.method for entry in ranking.ranked] + [entry.method for entry in unranked]
    with service.db.read() as session:
        rows = session.execute(_METHODS, {"ids": shown})
        known: dict[str | None, tuple[str, str | None]] = {row.id: (row.name, row.owner_id) for row in rows}
    known[None] = (methods.BASELINE, None)

    def standing(entry: RankedMethod[str | None] | UnrankedMethod[str | None]) -> Standing:
        name, owner_id = known[entry.method]
        return Standing.model_validate(
            {
                "datasets": ranking.datasets,
                **asdict(entry),
                "method": name,
                "method_id": entry.method,
                "evidence": "scored" if owner_id else "server",
                "is_baseline": entry.method is None,
                "better": verdicts[entry.method].count("better"),
                "worse": verdicts[entry.method].count("worse"),
            }
        )

    return Standings(
        suite=query.suite,
        datasets=ranking.datasets,
        entries=[standing(entry) for entry in ranking.ranked],
        unranked=[standing(entry) for entry in unranked],
        unranked_total=len(ranking.unranked),
        diagram=[known[method][0] for method in ranking.diagram],
        groups=[[known[method][0] for method in group] for group in ranking.groups],
        notes=ranking.notes,
    )
