"""Takes an upload: reads it, makes its folds, stores it and queues its jobs. Bad input stores nothing."""

import hashlib
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from beatknn import ingest
from beatknn.errors import InputError, TooLargeError
from beatknn.knn.folds import make_folds
from beatknn.knn.tuning.nested_cv import PROTOCOL
from beatknn.problem import METRICS
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.accounts import quotas
from beatknn.services.complexity import complexity
from beatknn.services.context import Service
from beatknn.services.datasets.datasets import get_dataset, reading_view
from beatknn.services.jobs.queue import Plan
from beatknn.services.runs import runs
from beatknn.services.schemas.datasets import DatasetView, PreviewView, UploadOptions
from beatknn.services.stored import LoadedDataset
from beatknn.settings import Settings
from beatknn.store import blobs
from beatknn.store.documents.datasets import StoredReading
from beatknn.store.tables import Dataset

_ARCHIVE_SUFFIXES = (".gz", ".zip")


@dataclass(frozen=True)
class _Prepared:
    columns: dict[str, Any]
    packed: blobs.Packed
    baseline: Plan | None
    complexity: Plan | None


def _read(content: bytes, options: UploadOptions, limits: ingest.Limits) -> tuple[LoadedDataset, StoredReading]:
    table = ingest.read_dataset(content, options.read_options(), limits)
    task = table.problem.task
    metric = options.metric or METRICS[task][0]
    if metric not in METRICS[task]:
        raise InputError(
            f"metric={metric} does not fit {task}. Use {' or '.join(METRICS[task])}, or set the task option."
        )
    folds, notes = make_folds(
        table.problem,
        folds=options.folds,
        repeats=options.repeats,
        seed=options.seed,
        given=table.given_folds,
        classes=table.classes,
    )
    return LoadedDataset(table, folds, metric, options.seed), stored.table_reading(table, notes)


def _prepare(content: bytes, options: UploadOptions, limits: ingest.Limits, settings: Settings) -> _Prepared:
    data, reading = _read(content, options, limits)
    problem = data.problem
    baseline = runs.plan_run(settings, data, runs.BASELINE_REQUEST)[0] if options.tune else None
    columns = {
        "task": problem.task,
        "target": data.table.target,
        "metric": data.metric,
        "rows": problem.n_rows,
        "n_features": problem.n_features,
        "n_classes": problem.n_classes or None,
        "folds": data.folds.n_folds,
        "repeats": data.folds.n_repeats,
        "seed": data.seed,
        "reading": reading,
        "protocol": PROTOCOL,
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    measures = complexity.plan_complexity(data) if options.tune else None
    return _Prepared(columns, blobs.pack(stored.table_arrays(data.table, data.folds)), baseline, measures)


def _fingerprint(content: bytes, options: UploadOptions) -> str:
    """Defaults are left out, so that an option added later changes no stored fingerprint."""
    digest = hashlib.sha256(content)
    digest.update(options.model_dump_json(exclude_defaults=True, exclude={"tune"}).encode())
    return digest.hexdigest()


def _name_of(filename: str | None) -> str:
    path = PurePosixPath((filename or "").replace("\\", "/"))
    stem = PurePosixPath(path.stem).stem if path.suffix.lower() in _ARCHIVE_SUFFIXES else path.stem
    return "".join(filter(str.isprintable, stem)).strip()[:120] or "dataset"


def _sent_before(session: Session, viewer: Viewer, fingerprint: str) -> str | None:
    return session.scalar(select(Dataset.id).filter_by(owner_id=viewer.require_account(), fingerprint=fingerprint))


def upload(
    service: Service, viewer: Viewer, content: bytes, filename: str | None, options: UploadOptions
) -> tuple[DatasetView, bool]:
    """The dataset, and whether it is new. Sending it again restarts a baseline that failed."""
    fingerprint, settings = _fingerprint(content, options), service.settings
    with service.db.read() as session:
        earlier_id = _sent_before(session, viewer, fingerprint)
        if earlier_id is None:
            quotas.check_storage(session, settings, viewer, 0)
    if earlier_id is None:
        prepared = service.offloader.run(len(content), _prepare, content, options, service.limits, settings)
        with service.transaction() as session:
            quotas.lock_account(session, viewer)
            earlier_id = _sent_before(session, viewer, fingerprint)
            name = options.name or _name_of(filename)
            dataset_id = earlier_id or _store(service, session, viewer, name, fingerprint, options, prepared)
        if earlier_id is None:
            return get_dataset(service, viewer, dataset_id), True
    if options.tune:
        runs.start_run(service, viewer, earlier_id, runs.BASELINE_REQUEST)
    return get_dataset(service, viewer, earlier_id), False


def _store(
    service: Service,
    session: Session,
    viewer: Viewer,
    name: str,
    fingerprint: str,
    options: UploadOptions,
    prepared: _Prepared,
) -> str:
    quotas.check_storage(session, service.settings, viewer, blobs.packed_size(prepared.packed))
    dataset = Dataset(
        **prepared.columns,
        owner_id=viewer.require_account(),
        fingerprint=fingerprint,
        name=name,
        search_name=name.casefold(),
        public=options.public,
        with_references=options.references,
    )
    session.add(dataset)
    session.flush()
    if prepared.baseline:
        runs.ensure_baseline(service, session, viewer, dataset, prepared.baseline)
    if prepared.complexity and prepared.complexity.seconds <= service.settings.max_job_seconds:
        complexity.enqueue_complexity(session, dataset, dataset.owner_id, prepared.complexity)
    blobs.put(session, dataset.id, stored.TABLE_BLOB, prepared.packed, dataset.owner_id)
    return dataset.id


def _preview(content: bytes, options: UploadOptions, limits: ingest.Limits) -> PreviewView:
    head = ingest.preview(content, options.read_options(), limits)
    reading, error = None, None
    try:
        data, described = _read(content, options, limits)
        reading = reading_view(described, data.problem.task, data.table.target, data.problem.n_rows)
    except TooLargeError:
        raise
    except InputError as refusal:
        error = str(refusal)
    return PreviewView(columns=list(head.columns), cells=[list(row) for row in head.rows], reading=reading, error=error)


def preview(service: Service, viewer: Viewer, content: bytes, options: UploadOptions) -> PreviewView:
    """How an upload would be read. Stores nothing."""
    viewer.require_account()
    return service.offloader.run(len(content), _preview, content, options, service.limits)


def warm_up_reader(service: Service) -> None:
    """Starts a helper process and has it read a small table, so that the first upload is quick."""
    table = "x,class\n" + "".join(f"{row * row % 7}.5,{'ab'[row % 2]}\n" for row in range(40))
    service.offloader.run(0, _prepare, table.encode(), UploadOptions(), ingest.Limits(), service.settings)
