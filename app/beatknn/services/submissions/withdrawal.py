"""What is left of other people's attempts when a public dataset is made private or deleted.

Their links may be cited, so each keeps its method, score and verdict. It shows nothing of the dataset.
"""

from typing import Any

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session, undefer

from beatknn.store.documents.submissions import StoredEvaluation, StoredFileRemarks
from beatknn.store.tables import Dataset, Submission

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
