"""A sealed dataset's life: open, closed with a final board, and perhaps revealed."""

from contextlib import suppress

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, InputError, NotFoundError
from beatknn.logs import log
from beatknn.services.access import Viewer, lock_dataset
from beatknn.services.context import Service
from beatknn.services.datasets.kinds import SealedDataset
from beatknn.services.datasets.sealed_scores import show_final
from beatknn.services.schemas.datasets import DatasetChange
from beatknn.store.tables import Dataset, FinalResult, Submission, utc_now

_NOT_SEALED = "This dataset is not sealed. Only an upload with `sealed=true` is."


def _show_final_results(session: Session, dataset: Dataset) -> None:
    """A finalist that is still waiting for the baseline shows its result when it is scored."""
    finalists = select(Submission, FinalResult.result).join(FinalResult, FinalResult.id == Submission.id)
    for submission, result in session.execute(
        finalists.where(FinalResult.dataset_id == dataset.id, Submission.scored_on == "private")
    ).all():
        show_final(submission, result, revealed=dataset.seal == "revealed")


def _close(session: Session, dataset: Dataset) -> None:
    if SealedDataset(dataset).takes_attempts:
        dataset.closes_at = utc_now()
    dataset.seal = "closed"
    dataset.fingerprint = f"closed {dataset.id}"  # so that sending its file again begins a new round
    standing = update(Submission).where(Submission.dataset_id == dataset.id, Submission.standing)
    session.execute(standing.values(scored_on="private"))
    _show_final_results(session, dataset)
    log.info("sealed dataset closed", dataset_id=dataset.id)


def _lock_sealed(session: Session, viewer: Viewer, dataset_id: str) -> Dataset:
    dataset = lock_dataset(session, dataset_id, viewer)
    viewer.require_control("dataset", dataset.owner_id)
    if dataset.seal is None:
        raise ConflictError(_NOT_SEALED)
    return dataset


def close(service: Service, viewer: Viewer, dataset_id: str) -> None:
    """Closing again changes nothing."""
    with service.transaction() as session:
        dataset = _lock_sealed(session, viewer, dataset_id)
        if dataset.seal == "open":
            _close(session, dataset)


def close_due(service: Service) -> None:
    """Closes the datasets whose time has come. Every supervisor of workers calls this, about twice a second."""
    with service.db.read() as session:
        due = session.scalars(select(Dataset.id).where(Dataset.seal == "open", Dataset.closes_at <= utc_now())).all()
    for dataset_id in due:
        with suppress(NotFoundError), service.transaction() as session:
            dataset = lock_dataset(session, dataset_id)
            if dataset.seal == "open" and not SealedDataset(dataset).takes_attempts:
                _close(session, dataset)


def reveal(service: Service, viewer: Viewer, dataset_id: str) -> None:
    with service.transaction() as session:
        dataset = _lock_sealed(session, viewer, dataset_id)
        if dataset.seal == "open":
            if SealedDataset(dataset).takes_attempts:
                raise ConflictError("This dataset still takes submissions. Close it before you reveal its targets.")
            _close(session, dataset)
        assert dataset.sealing is not None
        dataset.seal, dataset.sha256 = "revealed", dataset.sealing.sha256
        _show_final_results(session, dataset)


def change_rules(session: Session, dataset: Dataset, change: DatasetChange) -> None:
    """Call with the dataset locked. A time that has passed closes it now, and None leaves closing to the owner."""
    if not change.model_fields_set & {"closes_at", "attempts_per_day"}:
        return
    if dataset.seal is None:
        raise InputError(f"`closes_at` and `attempts_per_day` are for sealed datasets. {_NOT_SEALED}")
    if not SealedDataset(dataset).takes_attempts:
        raise ConflictError("This dataset has closed, and its board is final. Upload it again for another round.")
    dataset.attempts_per_day = change.attempts_per_day or dataset.attempts_per_day
    if "closes_at" in change.model_fields_set:
        dataset.closes_at = change.closes_at
        if not SealedDataset(dataset).takes_attempts:
            dataset.closes_at = None  # it was open until now
            _close(session, dataset)
