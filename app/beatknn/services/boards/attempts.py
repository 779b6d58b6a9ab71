"""Which attempt of a method is on the board, and what is left of attempts when their dataset is withdrawn.

Every attempt is kept, and the count is shown. The latest stands, with the other seeds of its commit. When a public
dataset is made private or deleted, links to other people's attempts may have been cited. So each keeps its method,
score and verdict, and shows nothing of the dataset.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Row, delete, func, select, update
from sqlalchemy.orm import Session, undefer

from beatknn.services import queue, stored
from beatknn.services.access import lock_dataset
from beatknn.services.datasets import kind_of
from beatknn.store import blobs
from beatknn.store.documents import StoredEvaluation, StoredFileRemarks
from beatknn.store.tables import Dataset, Submission

_OVER_BUDGET = ("Skipped:", "Stopped after")
"""How the stored error of a reference method begins if its estimate, or its time so far, passed the budget."""

Attempt = TypeVar("Attempt", Submission, Row[str, str | None, int | None])


def update_board(session: Session, submission: Submission) -> None:
    """Counts this method's attempts again, and puts its entry on the board. Call it with the dataset locked.

    The count is of all that readers can list. Reported scores stand apart, so that a bare figure never displaces
    scored predictions.
    """
    session.flush()
    of_method = (Submission.dataset_id == submission.dataset_id) & (Submission.method_id == submission.method_id)
    if submission.owner_id is not None:
        count = session.scalar(select(func.count(Submission.id)).where(of_method, ~Submission.hidden))
        session.execute(update(Submission).where(of_method).values(attempts=count))
    siblings = of_method & (Submission.evidence == submission.evidence)
    kind = kind_of(session.get_one(Dataset, submission.dataset_id))
    shown = select(Submission.id, Submission.commit, Submission.seed).where(siblings, ~Submission.hidden)
    entry = entry_among(session.execute(shown.order_by(Submission.sent_at.desc(), Submission.id.desc())).all())
    # A reported score has no test to pool.
    counting = entry if kind.pools_seeds and submission.evidence != "reported" else entry[:1]
    session.execute(update(Submission).where(siblings).values(on_board=Submission.id.in_([one.id for one in counting])))
    kind.narrow_board(session, submission.owner_id)


def entry_among(newest_first: Sequence[Attempt]) -> list[Attempt]:
    """The latest of a method's attempts on a dataset and, if it names a commit, the latest of each other seed of it."""
    if not newest_first or newest_first[0].commit is None:
        return list(newest_first[:1])
    by_seed: dict[int | None, Attempt] = {}
    for attempt in newest_first:
        if attempt.commit == newest_first[0].commit:
            by_seed.setdefault(attempt.seed, attempt)
    return list(by_seed.values())


def says_skipped(error: str | None) -> bool:
    """Whether a job's error is that the service left its own method out, because of the cost."""
    return (error or "").startswith(_OVER_BUDGET)


def remove(session: Session, submission: Submission) -> None:
    if submission.dataset_id is not None:
        lock_dataset(session, submission.dataset_id)
        queue.discard(session, submission.id)
        blobs.drop(session, submission.dataset_id, stored.predictions_blob(submission.id))
    session.execute(delete(Submission).where(Submission.id == submission.id))
    if submission.dataset_id is not None:
        update_board(session, submission)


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
            was_superseded=~Submission.on_board & ~Submission.hidden,
            on_board=False,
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
