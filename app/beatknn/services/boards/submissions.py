"""Submissions: reading and listing them, what an administrator may do to them, and taking a new one."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import Select, false, func, select
from sqlalchemy.orm import Session, undefer

from beatknn.compare.fairness import rule_note, with_knn_rule
from beatknn.errors import ConflictError, ForbiddenError, InputError
from beatknn.ingest import Limits, read_prediction_file
from beatknn.job_status import Status
from beatknn.metrics import METRICS, MetricName
from beatknn.services import queue, quotas, runs, stored
from beatknn.services.access import Viewer, find_dataset, lock_dataset, not_found, page_of, visible
from beatknn.services.boards import dataset_changes, methods
from beatknn.services.boards.judging import Scorer, load_baseline, queue_verdict
from beatknn.services.context import Service
from beatknn.services.datasets import kind_of
from beatknn.services.datasets.kinds import Outcome
from beatknn.services.schemas import Page
from beatknn.services.schemas.boards import (
    EarlierVerdict,
    SubmissionChange,
    SubmissionOptions,
    SubmissionQuery,
    SubmissionSummary,
    SubmissionView,
)
from beatknn.services.stored import LoadedDataset
from beatknn.store import blobs
from beatknn.store.documents import StoredComparison, StoredEarlierVerdict, StoredEvaluation, StoredFileRemarks
from beatknn.store.tables import Dataset, Run, Submission, utc_now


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
        latest=submission.on_board,
        superseded=not (submission.on_board or submission.hidden)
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
    withheld = dataset_changes.withheld(submission, is_author=viewer.controls(submission.owner_id))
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
    if not (submission.on_board and submission.commit):
        return 1, None
    same = {name: getattr(submission, name) for name in ("dataset_id", "method_id", "evidence")}
    figures = select(func.count(Submission.id), func.avg(Submission.score)).where(Submission.on_board)
    seeds, mean = session.execute(figures.filter_by(**same)).one()
    return (seeds, mean) if seeds > 1 else (1, None)


def _notice(submission: Submission, has_dataset: bool, is_kept: bool, seeds: int, mean: float | None) -> str | None:
    figure = "" if mean is None else f", {METRICS[submission.metric].format(mean)}"
    sentences = []
    if seeds > 1:
        sentences.append(f"This is one of {seeds} seeds of its commit. The board shows their mean{figure}.")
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
    shown = submission.evaluation if has_dataset else dataset_changes.earlier_verdicts_alone(submission.evaluation)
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
    service: Service, viewer: Viewer, query: SubmissionQuery, dataset_id: str | None = None
) -> Page[SubmissionSummary]:
    """Every attempt, newest first."""
    rows = _with_withdrawn(viewer, by_link=False).order_by(Submission.created_at.desc(), Submission.id)
    if query.hidden:
        rows = rows.where(Submission.hidden)
    if query.method_id:
        rows = rows.where(Submission.method_id == query.method_id)
    if query.mine:
        rows = rows.where(Submission.owner_id == viewer.require_account())
    with service.db.read() as session:
        if dataset_id:
            rows = rows.where(Submission.dataset_id == find_dataset(session, viewer, dataset_id).id)
        return page_of(session, rows, query, lambda found, score, seen, _: _summary_for(viewer, found, score, seen))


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
            methods.update_board(session, submission)
    return get_submission(service, viewer, submission_id)


def delete_submission(service: Service, viewer: Viewer, submission_id: str) -> None:
    """Not for its owner: a board on which bad attempts can be erased would mislead."""
    with service.transaction() as session:
        methods.remove_attempt(session, _for_administrator(session, viewer, submission_id))


# Taking a submission: predictions to score, or a bare reported figure.


_MOST_NOTES = 10
_TYPED = ("description", "links", "source", "parameters", "seed", "commit", "fit_seconds", "predict_seconds")


@dataclass(frozen=True)
class _Read:
    fingerprint: str
    packed: blobs.Packed
    remarks: StoredFileRemarks
    judgement: Outcome | None


def _read(content: bytes, data: LoadedDataset, limits: Limits, method: str, scorer: Scorer | None) -> _Read:
    entries = data.for_entries()
    file = read_prediction_file(content, entries.table, entries.folds, limits, use_targets=data.has_all_targets)
    predictions, notes, metric = file.predictions, list(file.notes), METRICS[data.metric]
    if not file.labels_given:
        predictions = with_knn_rule(entries.problem, entries.folds, predictions, metric)
        notes.append(rule_note(metric))
    remarks = StoredFileRemarks(notes=notes, flags=list(file.warnings))
    if metric.needs_confidences and predictions.confidences is None:
        raise InputError(
            f"This dataset is judged on {metric.label}, which needs confidences, but the file has only labels. "
            f"Add a column for each class with its probability, such as confidence.{(data.table.classes or ('',))[0]}.",
            field="file",
        )
    # Of the predictions, not the bytes: the same ones in another order or format are no new attempt.
    digest = hashlib.sha256(predictions.values.tobytes())
    if predictions.confidences is not None:
        digest.update(predictions.confidences.tobytes())
    judgement = scorer.judge(method, predictions) if scorer else None
    return _Read(digest.hexdigest(), stored.pack_predictions(predictions), remarks, judgement)


def _read_apart(service: Service, dataset: Dataset, method: str, content: bytes) -> _Read:
    data = stored.load_data(service, dataset.id).without_features()
    baseline = load_baseline(service, dataset.baseline_id)
    scorer = Scorer.of(service, dataset.id, baseline) if baseline else None
    return service.offloader.run(len(content) + data.nbytes, _read, content, data, service.limits, method, scorer)


def _check_reported(score: float, metric: MetricName) -> None:
    low, high = METRICS[metric].bounds
    if (low, high) == (0, 1) and not 0 <= score <= 1:
        raise InputError(
            f"score is {score:g}, but {metric} is a fraction from 0 to 1: write 97.3% as 0.973.",
            field="score",
            on_page="Give a fraction from 0 to 1, or a percentage with its sign: 0.973 or 97.3%.",
        )
    if not low <= score <= (high := min(high, 1e300)):
        raise InputError(
            f"score is {score:g}, but {metric} lies between {low:g} and {high:g}.",
            field="score",
            on_page=f"Give a number from {low:g} to {high:g}.",
        )


def submit(
    service: Service, viewer: Viewer, dataset_id: str, options: SubmissionOptions, content: bytes | None
) -> tuple[SubmissionView, bool]:
    """The submission, and whether it is new. Starts the baseline if nothing has."""
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id)
        name = methods.usable_name(session, viewer, options.method)
        kind_of(dataset).check_entry(session, viewer, has_predictions=content is not None)
    if (content is None) == (options.score is None):
        raise InputError(
            "Send either file, with out-of-fold predictions, or score, a figure without them.",
            field="score" if content else "file",
            on_page="Give either a file of predictions or a reported score, and not both.",
        )
    if options.score is not None:
        _check_reported(options.score, dataset.metric)
    read = None if content is None else _read_apart(service, dataset, name, content)
    reported = hashlib.sha256(repr((options.score, options.source)).encode()).hexdigest()
    judged_against = dataset.baseline_id  # it may be replaced while the file is read
    baseline_plan = runs.plan_baseline(service, viewer, dataset_id) if read else None

    with service.transaction() as session:
        owner_id = quotas.lock_account(session, viewer)
        dataset = lock_dataset(session, dataset_id, viewer)
        kind = kind_of(dataset)
        kind.check_entry(session, viewer, has_predictions=content is not None)
        method = methods.claim_method(service, session, viewer, name)
        shown = methods.as_shown_on(service, session, method.id, dataset_id)
        identity = {
            "dataset_id": dataset_id,
            "method_id": method.id,
            "fingerprint": read.fingerprint if read else reported,
        }
        earlier = _sent_before(session, identity, options)
        submission = earlier or Submission(
            **identity,
            owner_id=owner_id,
            dataset_name=dataset.name,
            metric=dataset.metric,
            evidence=kind.evidence_of(viewer) if read else "reported",
            score=options.score,
            description=shown.description,
            links=shown.links,
        )
        replaced, was_on_board = _keep_typed(submission, options), submission.on_board
        submission.sent_at = utc_now()
        if read:
            _keep_remarks(submission, read.remarks)
        if earlier is None:
            kind.admit(session, viewer)
            _admit(service, session, viewer, submission, read)
        if read and submission.awaits_verdict:
            baseline_id = runs.ensure_baseline(service, session, viewer, dataset, baseline_plan)
            if read.judgement and baseline_id == judged_against:
                queue.discard(session, submission.id)
                read.judgement.write_to(submission)
            else:
                queue_verdict(session, submission, name, baseline_id, owner_id)
        methods.update_board(session, submission)
        restored = earlier is not None and not was_on_board and _is_on_board(session, submission)
        if restored:
            submission.restored_at = submission.sent_at
        counting = kind.board_notice(session, submission)
    view = get_submission(service, viewer, submission.id)
    resent = _resending_notice(restored, replaced) if earlier and (restored or replaced or counting) else None
    view.notice = " ".join(filter(None, [resent, counting, view.notice])) or None
    return view, earlier is None


def _sent_before(session: Session, identity: dict[str, str], options: SubmissionOptions) -> Submission | None:
    """The attempt that this one repeats. Another commit, or another seed of a commit, is a new attempt even if it
    predicts the same: otherwise the earlier commit would lose its result."""
    same = select(Submission).filter_by(**identity)
    if options.commit is not None:
        same_run = Submission.commit == options.commit
        if options.seed is not None:
            same_run &= Submission.seed.is_(None) | (Submission.seed == options.seed)
        same = same.where(Submission.commit.is_(None) | same_run).order_by(Submission.commit.is_(None))
    return session.scalar(same.order_by(Submission.sent_at.desc()).limit(1))


def _keep_typed(submission: Submission, options: SubmissionOptions) -> list[str]:
    """Stores the fields that were sent with it, and names those that changed."""
    sent = options.model_dump(include=set(_TYPED), exclude_none=True)
    changed = [field for field, value in sent.items() if getattr(submission, field) != value]
    for field in changed:
        setattr(submission, field, sent[field])
    return changed


def _is_on_board(session: Session, submission: Submission) -> bool:
    return bool(session.scalar(select(Submission.on_board).where(Submission.id == submission.id)))


def _resending_notice(restored: bool, replaced: list[str]) -> str:
    back = " It is back on the board, in place of the later one." if restored else ""
    fields = f" It now has the {', '.join(replaced)} that you just sent." if replaced else ""
    return f"You had sent this before, so it is not a new attempt.{back}{fields}"


def _keep_remarks(submission: Submission, remarks: StoredFileRemarks) -> None:
    """The same predictions in another file add their remarks: leaving out a column takes no flag away."""
    kept = submission.file_remarks or StoredFileRemarks()
    if remarks.notes or remarks.flags:
        submission.file_remarks = StoredFileRemarks(
            notes=list(dict.fromkeys(kept.notes + remarks.notes))[-_MOST_NOTES:], flags=remarks.flags or kept.flags
        )
        submission.flagged = bool(submission.flags)


def _admit(service: Service, session: Session, viewer: Viewer, submission: Submission, read: _Read | None) -> None:
    quotas.check_submissions(session, service.settings, viewer)
    session.add(submission)
    session.flush()
    if read:
        quotas.check_storage(session, service.settings, viewer, blobs.packed_size(read.packed))
        name = stored.predictions_blob(submission.id)
        blobs.put(session, str(submission.dataset_id), name, read.packed, viewer.account_id)
