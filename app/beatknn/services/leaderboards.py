"""A dataset's board, and methods across datasets. The number of queries does not grow with the rows."""

from collections import defaultdict
from dataclasses import asdict

from sqlalchemy import ColumnElement, Select, case, func, select
from sqlalchemy.orm import Session

from beatknn.compare.ranks import RankedMethod, UnrankedMethod, rank_methods
from beatknn.problem import higher_is_better
from beatknn.services import methods
from beatknn.services.access import Viewer, find_dataset, visible
from beatknn.services.context import Service
from beatknn.services.paging import page_of
from beatknn.services.submissions import submissions_seen_by, summary_fields
from beatknn.services.suites import in_suite
from beatknn.services.views.common import Page, Paging
from beatknn.services.views.leaderboards import Board, Entry, Standing, Standings, StandingsQuery
from beatknn.services.views.submissions import SubmissionSummary
from beatknn.store.tables import Dataset, Method, Run, Submission

_MOST_PENDING = 100
_MOST_UNRANKED = 200
_RANKED_DIGITS = 1e10
"""Gains are rounded before ranking, so that the order of a sum cannot break a tie."""


def _summary(submission: Submission, baseline_score: float | None) -> SubmissionSummary:
    return SubmissionSummary(**summary_fields(submission, baseline_score))


def _standing(viewer: Viewer) -> Select[Submission, float | None]:
    return submissions_seen_by(viewer).where(Submission.standing)


def dataset_board(service: Service, viewer: Viewer, dataset_id: str, paging: Paging) -> Board:
    here = _standing(viewer).where(Submission.dataset_id == dataset_id)
    reported = Submission.evidence == "reported"
    rank = func.rank().over(partition_by=reported, order_by=func.round(Submission.gain * _RANKED_DIGITS).desc())

    def entry(submission: Submission, baseline_score: float | None, place: int | None) -> Entry:
        return Entry(**summary_fields(submission, baseline_score), rank=place)

    with service.db.read() as session:
        metric = find_dataset(session, viewer, dataset_id).metric
        best_first = Submission.score.desc() if higher_is_better(metric) else Submission.score.asc()
        scored = (
            here.add_columns(case((~reported, rank)))
            .where(Submission.score.is_not(None))
            .order_by(reported, best_first, Submission.verdict.is_not(None), Submission.created_at, Submission.id)
        )
        page = page_of(session, scored, paging, entry)
        unscored = here.where(Submission.score.is_(None)).order_by(Submission.created_at, Submission.id)
        pending = [_summary(*row) for row in session.execute(unscored.limit(_MOST_PENDING))]
    return Board(dataset_id=dataset_id, metric=metric, entries=page.items, pending=pending, total=page.total)


def chosen_datasets(session: Session, viewer: Viewer, query: StandingsQuery) -> ColumnElement[bool]:
    chosen = visible(viewer)
    if query.suite:
        chosen &= in_suite(session, viewer, query.suite)
    return chosen & (Dataset.task == query.task) if query.task else chosen


def winners(service: Service, viewer: Viewer, query: StandingsQuery, paging: Paging) -> Page[SubmissionSummary]:
    """Who beats k-NN, and where: the standing attempts whose verdict is better, largest gain first."""
    better = _standing(viewer).where(Submission.verdict == "better")
    with service.db.read() as session:
        rows = better.where(chosen_datasets(session, viewer, query))
        return page_of(session, rows.order_by(Submission.gain.desc(), Submission.id), paging, _summary)


def standings(service: Service, viewer: Viewer, query: StandingsQuery) -> Standings:
    with service.db.read() as session:
        chosen = chosen_datasets(session, viewer, query)
        tuned = select(Dataset.id).join(Run, Run.id == Dataset.baseline_id).where(chosen, Run.score.is_not(None))
        datasets = session.scalars(tuned.order_by(Dataset.id)).all()
        judged = Submission.standing, Submission.dataset_id.in_(tuned), Submission.verdict.is_not(None)
        results = select(Submission.method_id, Submission.dataset_id, Submission.gain, Submission.verdict)
        gains: defaultdict[str | None, dict[str | None, float]] = defaultdict(dict)
        verdicts: defaultdict[str | None, list[str | None]] = defaultdict(list)
        for method_id, dataset_id, gain, verdict in session.connection().execute(results.where(*judged)).all():
            gains[method_id][dataset_id] = gain or 0.0
            verdicts[method_id].append(verdict)
    # None stands for the baseline. Sorting settles ties the same way on every database.
    ranking = rank_methods({method: gains[method] for method in sorted(gains, key=str)}, datasets, None)
    unranked = ranking.unranked[:_MOST_UNRANKED]
    shown = [entry.method for entry in ranking.ranked] + [entry.method for entry in unranked]
    with service.db.read() as session:
        rows = session.execute(select(Method.id, Method.name, Method.owner_id).where(Method.id.in_(shown)))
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
