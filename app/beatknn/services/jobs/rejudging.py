"""Puts a newer protocol's baseline in force, and has every entry of the board judged against it."""

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from beatknn.services.jobs import queue
from beatknn.services.jobs.kind import NoWork
from beatknn.services.submissions.judging import FinishedBaseline
from beatknn.store.documents.submissions import StoredEarlierVerdict, StoredEvaluation
from beatknn.store.tables import Dataset, Submission


def queue_verdict(session: Session, submission: Submission, method: str, baseline_id: str, payer_id: str) -> None:
    """Queues a job that judges the stored predictions once this baseline is done."""
    queue.discard(session, submission.id)
    queue.enqueue(
        session,
        submission.id,
        kind="verdict",
        dataset_id=str(submission.dataset_id),
        owner_id=payer_id,
        plan=queue.Plan.of(NoWork()),
        priority=queue.Priority.AWAITED,
        parameters={"method": method, "baseline_id": baseline_id},
        after_id=baseline_id,
    )


def adopt_baseline(session: Session, dataset: Dataset, baseline: FinishedBaseline) -> None:
    """Call it with the dataset locked, in the transaction that ends the baseline's job."""
    entries = select(Submission).where(Submission.dataset_id == dataset.id, Submission.evidence != "reported")
    for entry in session.scalars(entries.options(undefer(Submission.evaluation))).all():
        if entry.id == dataset.baseline_id:
            entry.standing = False  # the old gold standard keeps its page and its figures
        elif entry.score is not None:
            _set_verdict_aside(entry)
            queue_verdict(session, entry, entry.method.name, baseline.run_id, dataset.owner_id)
        elif entry.job:
            entry.job.parameters = {**entry.job.parameters, "baseline_id": baseline.run_id}
    dataset.protocol, dataset.baseline_id = baseline.result.protocol, baseline.run_id


def _set_verdict_aside(entry: Submission) -> None:
    """The entry then waits to be judged, as a new one does, and keeps its old verdict for its page."""
    if entry.protocol and entry.verdict and entry.comparison and entry.evaluation:
        old = StoredEarlierVerdict(
            protocol=entry.protocol,
            verdict=entry.verdict,
            comparison=entry.comparison,
            evaluation=entry.evaluation.model_copy(update={"earlier": []}),
        )
        entry.evaluation = StoredEvaluation(earlier=[*entry.evaluation.earlier, old])
    entry.score = entry.gain = entry.verdict = entry.protocol = entry.comparison = None
