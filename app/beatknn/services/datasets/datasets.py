"""Stored datasets: read, list, change, delete."""

import hashlib
import re

from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm import Session, joinedload, undefer

from beatknn.problem import Task
from beatknn.services import stored
from beatknn.services.access import Viewer, built_once, find_dataset, lock_dataset, page_of, visible
from beatknn.services.boards import attempts, seals
from beatknn.services.context import Service
from beatknn.services.datasets.suites import id_of_suite, in_suite
from beatknn.services.schemas.common import Page
from beatknn.services.schemas.datasets import (
    BaselineState,
    ClassView,
    DatasetChange,
    DatasetQuery,
    DatasetSummary,
    DatasetView,
    DroppedView,
    FeatureView,
    ReadingView,
)
from beatknn.store.documents import StoredReading
from beatknn.store.tables import Dataset, Method, Run, Submission

_MOST_SEARCHED_WORDS = 20
_WITH_SUMMARY = (joinedload(Dataset.owner), joinedload(Dataset.baseline))
_WITH_READING = (undefer(Dataset.reading), undefer(Dataset.description), undefer(Dataset.sealing), *_WITH_SUMMARY)


def _summary(dataset: Dataset) -> DatasetSummary:
    run = dataset.baseline
    return DatasetSummary(
        id=dataset.id,
        name=dataset.name,
        owner=dataset.owner.name,
        task=dataset.task,
        target=dataset.target,
        metric=dataset.metric,
        rows=dataset.rows,
        n_features=dataset.n_features,
        n_classes=dataset.n_classes,
        folds=dataset.folds,
        repeats=dataset.repeats,
        seed=dataset.seed,
        protocol=dataset.protocol,
        sha256=dataset.sha256,
        public=dataset.public,
        hidden=dataset.hidden,
        created_at=dataset.created_at,
        source=dataset.source,
        licence=dataset.licence,
        sealed=dataset.seal is not None,
        closes_at=dataset.closes_at,
        baseline=BaselineState(id=run.id, status=run.job.status, score=run.score) if run else None,
    )


def reading_view(reading: StoredReading, task: Task, target: str, rows: int) -> ReadingView:
    return ReadingView(
        task=task,
        target=target,
        rows=rows,
        features=[FeatureView.model_validate(feature) for feature in reading.features],
        classes=[ClassView.model_validate(entry) for entry in reading.classes] if reading.classes else None,
        positive=reading.positive,
        dropped=[DroppedView.model_validate(dropped) for dropped in reading.dropped],
        notes=list(reading.notes),
    )


def get_dataset(service: Service, viewer: Viewer, dataset_id: str) -> DatasetView:
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id, *_WITH_READING)
        seal = seals.seal_view(session, dataset, viewer)
    summary, reading = _summary(dataset), reading_view(dataset.reading, dataset.task, dataset.target, dataset.rows)
    if dataset.sealing and seals.may_see_targets(dataset, viewer):
        summary.sha256, reading.notes = dataset.sealing.sha256, [*dataset.sealing.notes, *reading.notes]
    return DatasetView(
        **dict(summary) | dict(reading),
        description=dataset.description,
        seal=seal,
        folding=dataset.reading.folding,
        grouped=dataset.reading.grouped,
        editable=viewer.controls(dataset.owner_id),
    )


@built_once
def _newest_first(viewer: Viewer) -> Select[Dataset]:
    datasets = select(Dataset).where(visible(viewer)).options(*_WITH_SUMMARY)
    return datasets.order_by(Dataset.created_at.desc(), Dataset.id)


def list_datasets(service: Service, viewer: Viewer, query: DatasetQuery) -> Page[DatasetSummary]:
    datasets = _newest_first(viewer)
    if typed := (query.q or "").strip().casefold():
        # Names part their words with spaces, underscores or hyphens, and people do not recall which.
        words = re.findall(r"[^\s_-]+", typed)[:_MOST_SEARCHED_WORDS] or [typed]
        datasets = datasets.where(*(Dataset.search_name.contains(word, autoescape=True) for word in words))
    if query.task:
        datasets = datasets.where(Dataset.task == query.task)
    if query.protocol:
        datasets = datasets.where(Dataset.protocol == query.protocol)
    if query.hidden:
        datasets = datasets.where(Dataset.hidden)
    if query.mine:
        datasets = datasets.where(Dataset.owner_id == viewer.require_account())
    with service.db.read() as session:
        if query.suite:
            datasets = datasets.where(in_suite(id_of_suite(session, viewer, query.suite)))
        return page_of(session, datasets, query, _summary)


def uploaded_from(service: Service, viewer: Viewer, content: bytes) -> list[DatasetSummary]:
    """The newest of the viewer's own datasets that were read from this very file."""
    own = _newest_first(viewer).filter_by(owner_id=viewer.require_account(), sha256=hashlib.sha256(content).hexdigest())
    with service.db.read() as session:
        return [_summary(dataset) for dataset in session.scalars(own.limit(5))]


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
        seals.change_rules(session, dataset, change)
        if change.name is not None:
            dataset.name, dataset.search_name = change.name, change.name.casefold()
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


# The name of the dataset that a thing belongs to, for naming downloads.


def names_of(service: Service, viewer: Viewer, ids: dict[str, str]) -> list[str]:
    """`ids` are a route's. A submission's method follows its dataset. Empty unless the viewer may see the dataset."""
    names = select(Dataset.name).where(visible(viewer))
    if "submission_id" in ids:
        of_submission = (
            names.join(Submission, Submission.dataset_id == Dataset.id)
            .join(Method, Method.id == Submission.method_id)
            .add_columns(Method.name)
        )
        query = of_submission.where(Submission.id == ids["submission_id"])
    elif "run_id" in ids:
        query = names.join(Run, Run.dataset_id == Dataset.id).where(Run.id == ids["run_id"])
    elif "dataset_id" in ids:
        query = names.where(Dataset.id == ids["dataset_id"])
    else:
        return []
    with service.db.read() as session:
        return list(session.execute(query).first() or ())
