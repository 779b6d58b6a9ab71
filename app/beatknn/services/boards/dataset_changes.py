"""Changing and deleting a dataset. Both also change its board, where other people's attempts are."""

from typing import Any

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session, undefer

from beatknn.services import stored
from beatknn.services.access import Viewer, lock_dataset
from beatknn.services.context import Service
from beatknn.services.datasets import get_dataset, kind_of
from beatknn.services.schemas.datasets import DatasetChange, DatasetView
from beatknn.store.documents import StoredEvaluation, StoredFileRemarks
from beatknn.store.tables import Dataset, Submission


def change_dataset(service: Service, viewer: Viewer, dataset_id: str, change: DatasetChange) -> DatasetView:
    with service.transaction() as session:
        dataset = lock_dataset(session, dataset_id, viewer)
        viewer.require_control("dataset", dataset.owner_id)
        note_public_attempts(session, dataset)
        if change.hidden is not None:
            viewer.require_admin()
            dataset.hidden = change.hidden
        if change.public is not None:
            dataset.public = change.public
        for field, text in change.model_dump(include={"description", "source", "licence"}, exclude_none=True).items():
            setattr(dataset, field, text)
        kind_of(dataset).change_rules(session, change)
        if change.name is not None:
            dataset.name = change.name
            session.execute(
                update(Submission).where(Submission.dataset_id == dataset_id).values(dataset_name=change.name)
            )
    return get_dataset(service, viewer, dataset_id)


def delete_dataset(service: Service, viewer: Viewer, dataset_id: str) -> None:
    """Removes the data and all computed from it. Others keep their submissions' scores and verdicts.

    Their predictions and per-class figures go: those would give the labels away.
    """
    with service.transaction() as session:
        dataset = lock_dataset(session, dataset_id, viewer)
        viewer.require_control("dataset", dataset.owner_id)
        remove_dataset(session, dataset)
    stored.forget_data(service, dataset_id)


def remove_dataset(session: Session, dataset: Dataset) -> None:
    """Call it with the dataset locked, and `stored.forget_data` after the commit."""
    detach_attempts(session, dataset)
    session.execute(delete(Dataset).where(Dataset.id == dataset.id))


# What is left of other people's attempts when a public dataset is made private or deleted. Links to them may
# have been cited, so each keeps its method, score and verdict, and shows nothing of the dataset.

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
