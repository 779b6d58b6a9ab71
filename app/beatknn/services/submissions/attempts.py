"""Keeps the board's rule: every attempt is kept, the latest stands, and the count is shown."""

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from beatknn.services import stored
from beatknn.services.access import lock_dataset
from beatknn.services.jobs import queue
from beatknn.services.sealed import entering
from beatknn.store import blobs
from beatknn.store.tables import Submission


def update_standing(session: Session, submission: Submission) -> None:
    """Counts this method's attempts again, and puts the latest on the board. Call it with the dataset locked.

    The count is of all that readers can list. Reported scores stand apart, so that a bare figure never displaces
    scored predictions.
    """
    session.flush()
    of_method = (Submission.dataset_id == submission.dataset_id) & (Submission.method_id == submission.method_id)
    if submission.owner_id is not None:
        count = session.scalar(select(func.count(Submission.id)).where(of_method, ~Submission.hidden))
        session.execute(update(Submission).where(of_method).values(attempts=count))
    siblings = of_method & (Submission.evidence == submission.evidence)
    newest_first = select(Submission.id).where(siblings, ~Submission.hidden).order_by(Submission.sent_at.desc())
    latest = session.scalar(newest_first.limit(1)) or ""
    session.execute(update(Submission).where(siblings).values(standing=Submission.id == latest))
    entering.limit_standing(session, submission)


def remove(session: Session, submission: Submission) -> None:
    if submission.dataset_id is not None:
        lock_dataset(session, submission.dataset_id)
        queue.discard(session, submission.id)
        blobs.drop(session, submission.dataset_id, stored.predictions_blob(submission.id))
    session.execute(delete(Submission).where(Submission.id == submission.id))
    if submission.dataset_id is not None:
        update_standing(session, submission)
