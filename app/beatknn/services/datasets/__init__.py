"""Stored datasets: which kind each is, and reading and listing them."""

import hashlib
import re
from dataclasses import replace

from sqlalchemy import Select, select, update
from sqlalchemy.orm import joinedload, undefer

from beatknn.ingest.datasets import dependence
from beatknn.options import UploadOptions
from beatknn.problem import Task
from beatknn.services import stored
from beatknn.services.access import Viewer, built_once, find_dataset, not_found, page_of, visible
from beatknn.services.context import Service
from beatknn.services.datasets.kinds import DatasetKind
from beatknn.services.datasets.sealed import SealedDataset
from beatknn.services.datasets.suites import id_of_suite, in_suite
from beatknn.services.schemas import Page
from beatknn.services.schemas.datasets import (
    BaselineState,
    ClassView,
    DatasetQuery,
    DatasetSummary,
    DatasetView,
    DroppedView,
    FeatureView,
    ReadingView,
)
from beatknn.store.documents import StoredReading
from beatknn.store.tables import Dataset, Method, Run, Submission, search_key

HAS_VERDICTS = Dataset.seal.is_distinct_from("open")
"""For a query: whether a dataset's scores are final, so that ratings may use them."""
_MOST_SEARCHED_WORDS = 20
_WITH_SUMMARY = (joinedload(Dataset.owner), joinedload(Dataset.baseline))
_WITH_READING = (undefer(Dataset.reading), undefer(Dataset.description), undefer(Dataset.sealing), *_WITH_SUMMARY)


def kind_of(dataset: Dataset) -> DatasetKind:
    return DatasetKind(dataset) if dataset.seal is None else SealedDataset(dataset)


def kind_for(options: UploadOptions) -> type[DatasetKind]:
    return SealedDataset if options.sealed else DatasetKind


def load_kind(service: Service, dataset_id: str) -> DatasetKind:
    """Checks no access: the caller has."""
    with service.db.read() as session:
        dataset = session.get(Dataset, dataset_id)
    if dataset is None:
        raise not_found("dataset")
    return kind_of(dataset)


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
    rule = reading.dependence
    return ReadingView(
        task=task,
        target=target,
        rows=rows,
        features=[FeatureView.model_validate(feature) for feature in reading.features],
        classes=[ClassView.model_validate(entry) for entry in reading.classes] if reading.classes else None,
        positive=reading.positive,
        dropped=[DroppedView.model_validate(dropped) for dropped in reading.dropped],
        notes=list(reading.notes),
        scope=rule.scope,
        scope_warning=rule.warning,
        grouped=rule.grouped,
        group_column=rule.group_column,
        time_column=rule.time_column,
        copies=rule.copies if rule.decides_folds else 0,
        dependence=rule,
        deciding_feature=reading.deciding_feature,
    )


def reading_of(service: Service, dataset: Dataset) -> StoredReading:
    """A dataset of version 0.1 is first searched for dependence, once. Its folds and results stay as they are."""
    if dataset.reading.inspected:
        return dataset.reading
    reading, loaded = dataset.reading, stored.load_data(service, dataset.id)
    data = loaded.for_entries()
    table, found = data.table, None
    if reading.dependence.kind == "none":
        found = dependence.search_stored(table)
        given = data.folds.fold_of if reading.folding == "given" else None
        table = replace(table, dependence=dependence.unheeded(found, given))
    deciding = dependence.with_deciding_feature(table, found).deciding_feature if loaded.has_all_targets else None
    news = {"dependence": table.dependence, "deciding_feature": deciding, "inspected": True}
    reading = reading.model_copy(update=news)
    with service.db.write() as session:
        session.execute(update(Dataset).where(Dataset.id == dataset.id).values(reading=reading))
    stored.forget_data(service, dataset.id)
    return reading


def get_dataset(service: Service, viewer: Viewer, dataset_id: str) -> DatasetView:
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id, *_WITH_READING)
        of_its_kind = kind_of(dataset).view_fields(session, viewer)
    stored_reading = reading_of(service, dataset)
    summary, reading = _summary(dataset), reading_view(stored_reading, dataset.task, dataset.target, dataset.rows)
    return DatasetView(
        **dict(summary) | dict(reading) | of_its_kind,
        description=dataset.description,
        folding=dataset.reading.folding,
        editable=viewer.controls(dataset.owner_id),
    )


@built_once
def _newest_first(viewer: Viewer) -> Select[Dataset]:
    datasets = select(Dataset).where(visible(viewer)).options(*_WITH_SUMMARY)
    return datasets.order_by(Dataset.created_at.desc(), Dataset.id)


def list_datasets(service: Service, viewer: Viewer, query: DatasetQuery) -> Page[DatasetSummary]:
    datasets = _newest_first(viewer)
    if typed := search_key(query.q or "").strip():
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
