"""Stored datasets: read, list, change, delete."""

from typing import Any

from sqlalchemy import Select, delete, null, select, update
from sqlalchemy.orm import joinedload, undefer

from beatknn.services.access import Viewer, find_dataset, lock_dataset, visible
from beatknn.services.context import Service
from beatknn.services.datasets.suites import id_of_suite, in_suite
from beatknn.services.paging import page_of
from beatknn.services.schemas.common import API, Page
from beatknn.services.schemas.datasets import DatasetChange, DatasetQuery, DatasetSummary, DatasetView
from beatknn.services.statements import built_once
from beatknn.services.stored import arrays
from beatknn.store.tables import Dataset, Submission

_WITH_SUMMARY = (joinedload(Dataset.owner), joinedload(Dataset.baseline))
_WITH_READING = (undefer(Dataset.reading), *_WITH_SUMMARY)
_PLAIN_FIELDS = DatasetSummary.model_fields.keys() - {"owner", "baseline", "links"}


def _summary(dataset: Dataset) -> dict[str, Any]:
    path, run = f"{API}/datasets/{dataset.id}", dataset.baseline
    return {
        **{field: getattr(dataset, field) for field in _PLAIN_FIELDS},
        "owner": dataset.owner.name,
        "baseline": run and {"id": run.id, "status": run.job.status, "score": run.score},
        "links": {
            "self": path,
            "page": f"/datasets/{dataset.id}",
            "data": f"{path}/data.csv",
            "folds": f"{path}/folds.csv",
            "complexity": f"{path}/complexity",
            "leaderboard": f"{path}/leaderboard",
        },
    }


def get_dataset(service: Service, viewer: Viewer, dataset_id: str) -> DatasetView:
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id, *_WITH_READING)
    editable = viewer.controls(dataset.owner_id)
    return DatasetView.model_validate({**dataset.reading, **_summary(dataset), "editable": editable})


def visible_data(service: Service, viewer: Viewer, dataset_id: str) -> arrays.Data:
    with service.db.read() as session:
        find_dataset(session, viewer, dataset_id)
    return arrays.load_data(service, dataset_id)


@built_once
def _newest_first(viewer: Viewer) -> Select[Dataset]:
    datasets = select(Dataset).where(visible(viewer)).options(*_WITH_SUMMARY)
    return datasets.order_by(Dataset.created_at.desc(), Dataset.id)


def list_datasets(service: Service, viewer: Viewer, query: DatasetQuery) -> Page[DatasetSummary]:
    datasets = _newest_first(viewer)
    if query.q:
        datasets = datasets.where(Dataset.search_name.contains(query.q.strip().casefold(), autoescape=True))
    if query.mine:
        datasets = datasets.where(Dataset.owner_id == viewer.require_account())
    with service.db.read() as session:
        if query.suite:
            datasets = datasets.where(in_suite(id_of_suite(session, viewer, query.suite)))
        return page_of(session, datasets, query, lambda dataset: DatasetSummary.model_validate(_summary(dataset)))


def change_dataset(service: Service, viewer: Viewer, dataset_id: str, change: DatasetChange) -> DatasetView:
    with service.transaction() as session:
        dataset = lock_dataset(session, dataset_id, viewer)
        viewer.require_control("dataset", dataset.owner_id)
        if change.hidden is not None:
            viewer.require_admin()
            dataset.hidden = change.hidden
        if change.public is not None:
            dataset.public = change.public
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
        here = Submission.dataset_id == dataset_id
        owners = Submission.owner_id.is_(None) | (Submission.owner_id == dataset.owner_id)
        session.execute(delete(Submission).where(here, owners))
        session.execute(update(Submission).where(here).values(evaluation=null(), standing=False))
        session.execute(delete(Dataset).where(Dataset.id == dataset_id))
    arrays.forget_data(service, dataset_id)
