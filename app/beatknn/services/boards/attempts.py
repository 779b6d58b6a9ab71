"""Keeps the board's rule: every attempt is kept, the latest stands, and the count is shown.

Their links may be cited, so each keeps its method, score and verdict. It shows nothing of the dataset.
"""

from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, delete, func, select, update
from sqlalchemy.orm import Session, undefer

from beatknn.errors import ConflictError, InputError, QuotaError
from beatknn.services import queue, stored
from beatknn.services.access import Viewer, lock_dataset
from beatknn.services.datasets.sealing import attempts_today, evidence_of
from beatknn.store import blobs
from beatknn.store.documents import StoredEvaluation, StoredFileRemarks
from beatknn.store.tables import Dataset, Submission, utc_now

# Who may enter a sealed dataset, how often, and which attempts stand. Writers hold the dataset's lock.

METHODS_AN_ENTRANT = 2
"""Each standing attempt gets a private score, so more would be both probes and lottery tickets."""
_DAY = timedelta(days=1)


def is_due(dataset: Dataset) -> bool:
    return dataset.closes_at is not None and dataset.closes_at <= utc_now()


def check_open(dataset: Dataset, *, has_predictions: bool) -> None:
    if dataset.seal is None:
        return
    if dataset.seal != "open" or is_due(dataset):
        raise ConflictError(
            f"This sealed dataset closed on {dataset.closes_at:%Y-%m-%d at %H:%M} UTC. Its board is final."
        )
    if not has_predictions:
        raise InputError("A sealed dataset takes no reported `score`. Send a `file` of predictions for its test rows.")


def check_attempts(session: Session, dataset: Dataset, viewer: Viewer) -> None:
    if evidence_of(dataset, viewer) != "sealed" or dataset.attempts_per_day is None:
        return
    made = attempts_today(session, dataset, viewer)
    if len(made) >= dataset.attempts_per_day:
        raise QuotaError(
            f"This sealed dataset takes {dataset.attempts_per_day} of an account's attempts in 24 hours, "
            "and you have made yours.",
            seconds=int((made[-dataset.attempts_per_day] + _DAY - utc_now()).total_seconds()) + 1,
        )


def limit_standing(session: Session, submission: Submission) -> None:
    """Narrows the usual rule, that each method's latest attempt stands, after it has been applied."""
    dataset = session.get_one(Dataset, submission.dataset_id)
    if dataset.seal is None:
        return
    mine = (Submission.dataset_id == dataset.id) & (Submission.owner_id == submission.owner_id)
    if dataset.seal != "open":
        # Hiding a finalist brings no earlier attempt onto the final board.
        is_finalist = Submission.scored_on.is_not_distinct_from("private")
        session.execute(update(Submission).where(mine).values(standing=is_finalist & ~Submission.hidden))
    elif submission.evidence == "sealed":
        shown = select(Submission.method_id, Submission.id).where(mine, ~Submission.hidden)
        latest: dict[str, str] = {}
        for method_id, attempt_id in session.execute(shown.order_by(Submission.sent_at.desc())):
            latest.setdefault(method_id, attempt_id)
        standing = list(latest.values())[:METHODS_AN_ENTRANT]
        session.execute(update(Submission).where(mine).values(standing=Submission.id.in_(standing)))


# Keeps the board's rule: every attempt is kept, the latest stands, and the count is shown.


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
    limit_standing(session, submission)


def remove(session: Session, submission: Submission) -> None:
    if submission.dataset_id is not None:
        lock_dataset(session, submission.dataset_id)
        queue.discard(session, submission.id)
        blobs.drop(session, submission.dataset_id, stored.predictions_blob(submission.id))
    session.execute(delete(Submission).where(Submission.id == submission.id))
    if submission.dataset_id is not None:
        update_standing(session, submission)


# What is left of other people's attempts when a public dataset is made private or deleted.

NAME = "a withdrawn dataset"

_FILE_FLAG = "The service found a reason to doubt the file of predictions."
_TELL_OF_THE_DATA = ("standard_error", "degrees_of_freedom", "detectable", "advice")
_TYPED_BY_ITS_AUTHOR = ("source", "parameters")


def _by_others(dataset: Dataset) -> ColumnElement[bool]:
    return (Submission.dataset_id == dataset.id) & (Submission.owner_id != dataset.owner_id)


def note_public_attempts(session: Session, dataset: Dataset) -> None:
    """Call it with the dataset locked, before anything changes who sees it."""
    if dataset.public and not dataset.hidden:
        session.execute(update(Submission).where(_by_others(dataset), ~Submission.was_public).values(was_public=True))


def detach_attempts(session: Session, dataset: Dataset) -> None:
    """For a dataset that is being deleted. Its owner's attempts and the service's go with it."""
    note_public_attempts(session, dataset)
    here = Submission.dataset_id == dataset.id
    owners = Submission.owner_id.is_(None) | (Submission.owner_id == dataset.owner_id)
    session.execute(delete(Submission).where(here, owners))
    for attempt_id in session.scalars(select(Submission.id).where(here)).all():
        attempt = session.get_one(Submission, attempt_id, options=[undefer(Submission.evaluation)])
        attempt.evaluation = earlier_verdicts_alone(attempt.evaluation)
        attempt.file_remarks = StoredFileRemarks(flags=_file_flags(attempt))
    session.flush()
    session.execute(
        update(Submission)
        .where(here)
        .values(
            dataset_name=NAME,
            was_superseded=~Submission.standing & ~Submission.hidden,
            standing=False,
            was_public=False if dataset.hidden else Submission.was_public,
        )
        .execution_options(synchronize_session=False)
    )


def earlier_verdicts_alone(evaluation: StoredEvaluation | None) -> StoredEvaluation | None:
    """Verdicts under an older protocol may be cited too. The rest of an evaluation tells of the labels."""
    if evaluation is None or not evaluation.earlier:
        return None
    kept = [
        old.model_copy(update={"evaluation": StoredEvaluation(test=old.evaluation.test)}) for old in evaluation.earlier
    ]
    return StoredEvaluation(earlier=kept)


def _file_flags(attempt: Submission) -> list[str]:
    """Remarks on a file may quote its columns and labels."""
    return [_FILE_FLAG] if attempt.file_remarks and attempt.file_remarks.flags else []


def withheld(attempt: Submission, *, is_author: bool) -> dict[str, Any]:
    """The fields of its summary that are replaced. What its author typed may name the dataset."""
    blank = _TELL_OF_THE_DATA if is_author else _TELL_OF_THE_DATA + _TYPED_BY_ITS_AUTHOR
    return dict.fromkeys(blank) | {
        "withdrawn": True,
        "dataset_id": None,
        # A deletion under schema 0001 kept the name, in an attempt that only its author can see.
        "dataset_name": NAME if attempt.dataset_id else attempt.dataset_name,
        "latest": False,
        "warnings": [],
        "flags": [*(attempt.comparison.flags if attempt.comparison else ()), *_file_flags(attempt)],
    }
