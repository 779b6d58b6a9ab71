"""Takes a submission: predictions to score, or a bare reported figure."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from beatknn.compare.fairness import rule_note, with_knn_rule
from beatknn.errors import InputError
from beatknn.ingest import Limits, read_prediction_file
from beatknn.metrics import METRICS, MetricName
from beatknn.services import queue, stored
from beatknn.services.access import Viewer, find_dataset, lock_dataset
from beatknn.services.accounts import quotas
from beatknn.services.boards import attempts, methods
from beatknn.services.boards.judging import Scorer, load_baseline, queue_verdict
from beatknn.services.boards.submissions import get_submission
from beatknn.services.context import Service
from beatknn.services.datasets.kinds import Outcome, kind_of
from beatknn.services.runs import runs
from beatknn.services.schemas.submissions import SubmissionOptions, SubmissionView
from beatknn.services.stored import LoadedDataset
from beatknn.store import blobs
from beatknn.store.documents import StoredFileRemarks
from beatknn.store.tables import Dataset, Submission, utc_now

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
    file = read_prediction_file(content, entries.table, entries.folds, limits, use_targets=data.sealed is None)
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
        replaced, stood = _keep_typed(submission, options), submission.standing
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
        attempts.update_standing(session, submission)
        restored = earlier is not None and not stood and _stands(session, submission)
        if restored:
            submission.restored_at = submission.sent_at
        counting = kind.standing_notice(session, submission)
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


def _stands(session: Session, submission: Submission) -> bool:
    return bool(session.scalar(select(Submission.standing).where(Submission.id == submission.id)))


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
