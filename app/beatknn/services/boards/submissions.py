"""Stored submissions: read, list, and what an administrator may do to them."""

from sqlalchemy import Select, false, func, select
from sqlalchemy.orm import Session, undefer

from beatknn.errors import ConflictError, ForbiddenError
from beatknn.job_status import Status
from beatknn.metrics import METRICS
from beatknn.services.access import Viewer, find_dataset, lock_dataset, not_found, page_of, visible
from beatknn.services.boards import attempts, methods
from beatknn.services.context import Service
from beatknn.services.schemas.common import Page, Paging
from beatknn.services.schemas.submissions import (
    EarlierVerdict,
    SubmissionChange,
    SubmissionSummary,
    SubmissionView,
)
from beatknn.store.documents import StoredComparison, StoredEarlierVerdict, StoredEvaluation
from beatknn.store.tables import Dataset, Run, Submission


def submissions_seen_by(viewer: Viewer) -> Select[Submission, float | None]:
    """Those on datasets that the viewer can see, each with its baseline's score. Readers see no hidden one."""
    rows = (
        select(Submission, Run.score)
        .join(Dataset, Dataset.id == Submission.dataset_id)
        .outerjoin(Run, Run.id == Dataset.baseline_id)
    )
    if viewer.admin:
        return rows
    return rows.where(visible(viewer), ~Submission.hidden | (Submission.owner_id == (viewer.account_id or "")))


def _with_withdrawn(viewer: Viewer, *, by_link: bool) -> Select[Submission, float | None, bool, bool]:
    """Adds whether the viewer can see the dataset, and whether readers keep the verdict if they cannot.

    Another person's attempt on a withdrawn dataset is in no list: it is found by its link alone.
    """
    has_dataset = Dataset.id.is_not(None) & visible(viewer)
    is_kept = Submission.was_public & ~func.coalesce(Dataset.hidden, false())
    rows = (
        select(Submission, Run.score, has_dataset, is_kept)
        .outerjoin(Dataset, Dataset.id == Submission.dataset_id)
        .outerjoin(Run, Run.id == Dataset.baseline_id)
    )
    if viewer.admin:
        return rows
    for_readers = ~Submission.hidden & (has_dataset | is_kept if by_link else has_dataset)
    return rows.where(for_readers | (Submission.owner_id == (viewer.account_id or "")))


def _state(submission: Submission) -> tuple[Status, str | None]:
    if submission.awaits_verdict and submission.job:
        return submission.job.status, submission.job.error
    if submission.score is None:
        return "failed", "The dataset's owner deleted it before this was scored."
    return "done", None


def _unjudged(submission: Submission, baseline_score: float | None, error: str | None) -> StoredComparison:
    name, score = submission.method.name, submission.score
    if score is None:
        return StoredComparison(summary=error or f"{name} is waiting to be scored.")
    metric = METRICS[submission.metric]
    figure = f"{100 * score:.4g}%" if metric.percent else f"{score:g}"
    return StoredComparison(
        summary=f"{name} reports {figure}, without predictions: it is neither checked nor ranked.",
        baseline_score=baseline_score,
        difference=None if baseline_score is None else metric.difference(score, baseline_score),
    )


def summary_of(submission: Submission, baseline_score: float | None) -> SubmissionSummary:
    method, (status, error) = submission.method, _state(submission)
    comparison = submission.comparison or _unjudged(submission, baseline_score, error)
    return SubmissionSummary(
        **dict(comparison, flags=submission.flags),
        id=submission.id,
        dataset_id=submission.dataset_id,
        dataset_name=submission.dataset_name,
        method=method.name,
        method_id=method.id,
        owner=method.owner.name if method.owner else None,
        evidence=submission.evidence,
        is_baseline=method.name == methods.BASELINE,
        status=status,
        error=error,
        metric=submission.metric,
        score=submission.score,
        scored_on=submission.scored_on,
        public_score=submission.public_score,
        held=submission.held,
        verdict=submission.verdict,
        protocol=submission.protocol,
        source=submission.source,
        parameters=submission.parameters,
        seed=submission.seed,
        commit=submission.commit,
        fit_seconds=submission.fit_seconds,
        predict_seconds=submission.predict_seconds,
        attempts=submission.attempts,
        latest=submission.standing,
        superseded=not (submission.standing or submission.hidden)
        if submission.dataset_id
        else submission.was_superseded,
        restored_at=submission.restored_at,
        hidden=submission.hidden,
        created_at=submission.created_at,
    )


def _summary_for(
    viewer: Viewer, submission: Submission, baseline_score: float | None, has_dataset: bool
) -> SubmissionSummary:
    if has_dataset:
        return summary_of(submission, baseline_score)
    withheld = attempts.withheld(submission, is_author=viewer.controls(submission.owner_id))
    return summary_of(submission, None).model_copy(update=withheld)


def _find(session: Session, viewer: Viewer, submission_id: str) -> tuple[Submission, float | None, bool, bool]:
    rows = _with_withdrawn(viewer, by_link=True).where(Submission.id == submission_id)
    row = session.execute(rows.options(undefer(Submission.evaluation))).first()
    if row is None:
        raise not_found("submission")
    return row[0], row[1], row[2], row[3]


def find_submission(session: Session, viewer: Viewer, submission_id: str) -> tuple[Submission, float | None]:
    """With its baseline's score. It refuses one whose dataset is withdrawn."""
    submission, baseline_score, has_dataset, _ = _find(session, viewer, submission_id)
    if not has_dataset:
        raise ConflictError("The dataset was withdrawn, and the predictions with it. Only the verdict is kept.")
    return submission, baseline_score


def _entry_of_seeds(session: Session, submission: Submission) -> tuple[int, float | None]:
    """How many seeds its entry has, and their mean score if they are several."""
    if not (submission.standing and submission.commit):
        return 1, None
    same = {name: getattr(submission, name) for name in ("dataset_id", "method_id", "evidence", "standing")}
    seeds, mean = session.execute(select(func.count(Submission.id), func.avg(Submission.score)).filter_by(**same)).one()
    return (seeds, mean) if seeds > 1 else (1, None)


def _notice(submission: Submission, has_dataset: bool, is_kept: bool, seeds: int, mean: float | None) -> str | None:
    figure = "" if mean is None else f", {METRICS[submission.metric].format(mean)}"
    sentences = [f"This is one of {seeds} seeds of its commit. The board shows their mean{figure}."] * (seeds > 1)
    if has_dataset and submission.verdict and submission.awaits_verdict:
        sentences.append(f"This verdict is protocol {submission.protocol}'s. It stands until the new one is ready.")
    if submission.hidden:
        sentences.append("An administrator has hidden this attempt. It is on no board, and readers cannot open it.")
    if not has_dataset and is_kept:
        sentences.append("The dataset was withdrawn by its owner. The score and the verdict are kept.")
    elif not has_dataset:
        sentences.append("The dataset was withdrawn, or hidden by an administrator. Readers cannot open this attempt.")
    return " ".join(sentences) or None


def _earlier_verdict(earlier: StoredEarlierVerdict) -> EarlierVerdict:
    return EarlierVerdict.model_validate(dict(earlier.comparison) | dict(earlier.evaluation) | dict(earlier))


def get_submission(service: Service, viewer: Viewer, submission_id: str) -> SubmissionView:
    with service.db.read() as session:
        submission, baseline_score, has_dataset, is_kept = _find(session, viewer, submission_id)
        seeds, mean = _entry_of_seeds(session, submission) if has_dataset else (1, None)
    shown = submission.evaluation if has_dataset else attempts.earlier_verdicts_alone(submission.evaluation)
    evaluation = shown or StoredEvaluation()
    is_described = has_dataset or viewer.controls(submission.owner_id)
    return SubmissionView(
        **dict(_summary_for(viewer, submission, baseline_score, has_dataset)),
        **dict(evaluation),
        method_description=submission.description if is_described else "",
        method_links=submission.links if is_described else [],
        entry_seeds=seeds,
        entry_score=mean,
        notice=_notice(submission, has_dataset, is_kept, seeds, mean),
        notes=submission.file_remarks.notes if submission.file_remarks and has_dataset else [],
        earlier_verdicts=[_earlier_verdict(earlier) for earlier in evaluation.earlier],
    )


def list_submissions(
    service: Service,
    viewer: Viewer,
    paging: Paging,
    *,
    dataset_id: str | None = None,
    method_id: str | None = None,
    mine: bool = False,
    hidden: bool = False,
) -> Page[SubmissionSummary]:
    """Every attempt, newest first."""
    rows = _with_withdrawn(viewer, by_link=False).order_by(Submission.created_at.desc(), Submission.id)
    if hidden:
        rows = rows.where(Submission.hidden)
    if method_id:
        rows = rows.where(Submission.method_id == method_id)
    if mine:
        rows = rows.where(Submission.owner_id == viewer.require_account())
    with service.db.read() as session:
        if dataset_id:
            rows = rows.where(Submission.dataset_id == find_dataset(session, viewer, dataset_id).id)
        return page_of(session, rows, paging, lambda found, score, seen, _: _summary_for(viewer, found, score, seen))


def _for_administrator(session: Session, viewer: Viewer, submission_id: str) -> Submission:
    submission = _find(session, viewer, submission_id)[0]
    viewer.require_admin()
    if submission.method.name == methods.BASELINE:
        raise ForbiddenError("The baseline's entry stays as long as its dataset.")
    return submission


def change_submission(service: Service, viewer: Viewer, submission_id: str, change: SubmissionChange) -> SubmissionView:
    with service.transaction() as session:
        submission = _for_administrator(session, viewer, submission_id)
        if submission.dataset_id is not None:
            lock_dataset(session, submission.dataset_id)
        submission.hidden = change.hidden
        if submission.dataset_id is not None:
            attempts.update_standing(session, submission)
    return get_submission(service, viewer, submission_id)


def delete_submission(service: Service, viewer: Viewer, submission_id: str) -> None:
    """Not for its owner: a board on which bad attempts can be erased would mislead."""
    with service.transaction() as session:
        attempts.remove(session, _for_administrator(session, viewer, submission_id))
