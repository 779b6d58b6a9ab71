"""Changing and deleting a dataset. Both also change its board, where other people's attempts are."""

from sqlalchemy import delete, update
from sqlalchemy.orm import Session

from beatknn.services import stored
from beatknn.services.access import Viewer, lock_dataset
from beatknn.services.boards import attempts
from beatknn.services.context import Service
from beatknn.services.datasets import get_dataset, kind_of
from beatknn.services.schemas.datasets import DatasetChange, DatasetView
from beatknn.store.tables import Dataset, Submission


def change_dataset(service: Service, viewer: Viewer, dataset_id: str, change: DatasetChange) -> DatasetView:
    with service.transaction() as session:
        dataset = lock_dataset(session, dataset_id, viewer)
        viewer.require_control("dataset", dataset.owner_id)
        attempts.note_public_attempts(session, dataset)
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
    attempts.detach_attempts(session, dataset)
    session.execute(delete(Dataset).where(Dataset.id == dataset.id))
