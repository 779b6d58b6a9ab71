"""A sealed dataset's life: open, closed with a final board, and perhaps revealed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from beatknn.compare.cautions import imbalance_note
from beatknn.errors import ConflictError, InputError, NotFoundError
from beatknn.knn.protocols import protocol_numbered
from beatknn.logs import log
from beatknn.metrics import METRICS
from beatknn.services import stored
from beatknn.services.access import Viewer, lock_dataset
from beatknn.services.boards import attempts
from beatknn.services.boards.sealed import show_final
from beatknn.services.context import Service
from beatknn.services.datasets.sealing import SealedTargets, split_off_targets
from beatknn.services.schemas.datasets import DatasetChange, SealView, UploadOptions
from beatknn.services.stored import LoadedDataset
from beatknn.store.documents import StoredReading, StoredSealing
from beatknn.store.tables import Dataset, FinalResult, Submission, utc_now

_NOT_SEALED = "This dataset is not sealed. Only an upload with `sealed=true` is."


def may_see_targets(dataset: Dataset, viewer: Viewer) -> bool:
    return dataset.seal in (None, "revealed") or viewer.controls(dataset.owner_id)


def seal_view(session: Session, dataset: Dataset, viewer: Viewer) -> SealView | None:
    if dataset.seal is None or dataset.sealing is None or dataset.attempts_per_day is None:
        return None
    left = None
    if dataset.seal == "open" and viewer.account_id and attempts.evidence_of(dataset, viewer) == "sealed":
        left = max(dataset.attempts_per_day - len(attempts.attempts_today(session, dataset, viewer)), 0)
    return SealView(
        status=dataset.seal,
        training_rows=dataset.rows - dataset.sealing.public_rows - dataset.sealing.private_rows,
        public_rows=dataset.sealing.public_rows,
        private_rows=dataset.sealing.private_rows,
        training_folds=dataset.sealing.training_folds,
        attempts_per_day=dataset.attempts_per_day,
        attempts_left=left,
    )


def _show_final_results(session: Session, dataset: Dataset) -> None:
    """A finalist that is still waiting for the baseline shows its result when it is scored."""
    finalists = select(Submission, FinalResult.result).join(FinalResult, FinalResult.id == Submission.id)
    for submission, result in session.execute(
        finalists.where(FinalResult.dataset_id == dataset.id, Submission.scored_on == "private")
    ).all():
        show_final(submission, result, revealed=dataset.seal == "revealed")


def _close(session: Session, dataset: Dataset) -> None:
    if not attempts.is_due(dataset):
        dataset.closes_at = utc_now()
    dataset.seal = "closed"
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
            if dataset.seal == "open" and attempts.is_due(dataset):
                _close(session, dataset)


def reveal(service: Service, viewer: Viewer, dataset_id: str) -> None:
    with service.transaction() as session:
        dataset = _lock_sealed(session, viewer, dataset_id)
        if dataset.seal == "open":
            if not attempts.is_due(dataset):
                raise ConflictError("This dataset still takes submissions. Close it before you reveal its targets.")
            _close(session, dataset)
        assert dataset.sealing is not None
        dataset.seal, dataset.sha256 = "revealed", dataset.sealing.sha256
        _show_final_results(session, dataset)


def check_closing_time(closes_at: datetime | None) -> None:
    if closes_at is not None and closes_at <= utc_now():
        raise InputError(
            f"`closes_at` is in the past: it is now {utc_now():%Y-%m-%d %H:%M} UTC. Give a later time.",
            field="closes_at",
        )


def change_rules(session: Session, dataset: Dataset, change: DatasetChange) -> None:
    """Call with the dataset locked. A time that has passed closes it now, and None leaves closing to the owner."""
    if not change.model_fields_set & {"closes_at", "attempts_per_day"}:
        return
    if dataset.seal is None:
        raise InputError(f"`closes_at` and `attempts_per_day` are for sealed datasets. {_NOT_SEALED}")
    if dataset.seal != "open" or attempts.is_due(dataset):
        raise ConflictError("This dataset has closed, and its board is final. Upload it again for another round.")
    dataset.attempts_per_day = change.attempts_per_day or dataset.attempts_per_day
    if "closes_at" in change.model_fields_set:
        dataset.closes_at = change.closes_at
        if attempts.is_due(dataset):
            dataset.closes_at = None  # it was open until now
            _close(session, dataset)


# What an upload with `sealed=true` stores in place of the whole table.

_RULES = {"closes_at", "attempts_per_day", "public_share"}
_FEWEST_TRAINING_UNITS = 4


@dataclass(frozen=True)
class SealedUpload:
    data: LoadedDataset
    targets: SealedTargets
    columns: dict[str, Any]
    """These replace the dataset's columns that would tell of the test targets."""


def seal(whole: LoadedDataset, reading: StoredReading, sha256: str, options: UploadOptions) -> SealedUpload | None:
    """None unless the options ask for it."""
    if not options.sealed:
        if rules := options.model_dump(include=_RULES, exclude_defaults=True):
            raise InputError(f"`{next(iter(rules))}` is for a sealed test set. Set `sealed=true`, or leave it out.")
        return None
    check_closing_time(options.closes_at)
    split = split_off_targets(whole, options.public_share)
    problem = split.training.problem
    units = problem.n_rows if problem.groups is None else len(np.unique(problem.groups))
    if units < _FEWEST_TRAINING_UNITS:
        unit = "rows" if problem.groups is None else "groups"
        raise InputError(
            f"Too few training {unit} to seal: there are {units}, and {_FEWEST_TRAINING_UNITS} are needed."
        )
    folds, _ = protocol_numbered(options.protocol).make_folds(
        problem, folds=min(options.folds, units), seed=options.seed
    )
    note = (
        f"The test rows are sealed. They follow the training rows, from row_id {problem.n_rows}, in another order than "
        "the file's. The classes' sizes, the runs and the complexity are those of the training rows."
    )
    imbalance = imbalance_note(problem, METRICS[whole.metric], split.training.classes or ())
    shown = stored.table_reading(replace(split.training, notes=()), [imbalance, note] if imbalance else [note])
    sealing = StoredSealing(
        public_rows=int(split.targets.public.sum()),
        private_rows=int((~split.targets.public).sum()),
        training_folds=folds.n_folds,
        sha256=sha256,
        notes=(*reading.notes, *split.notes),
    )
    columns = {
        "n_classes": problem.n_classes or None,
        "reading": shown.model_copy(update={"folding": "given"}),
        "sha256": None,
        "seal": "open",
        "sealing": sealing,
        "closes_at": options.closes_at,
        "attempts_per_day": options.attempts_per_day,
    }
    return SealedUpload(
        replace(whole, table=split.training, folds=folds, sealed=split.test_rows), split.targets, columns
    )
