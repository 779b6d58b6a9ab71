"""Makes a dataset from an upload, or as a copy of another: its folds, its row and its jobs."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from beatknn import ingest
from beatknn.compare.fairness import check_metric, choose_metric, imbalance_note
from beatknn.compare.results import table_key
from beatknn.errors import ConflictError, InputError, TooLargeError
from beatknn.ingest.datasets import dependence
from beatknn.ingest.raw import quoted
from beatknn.knn.protocols import NEWEST, protocol_numbered
from beatknn.options import NO_FURTHER_FILES, FurtherFiles, UploadOptions
from beatknn.services import quotas, runs, stored
from beatknn.services.access import Viewer, find_dataset
from beatknn.services.context import Service
from beatknn.services.datasets import get_dataset, kind_for, kind_of, load_kind, reading_view, suites
from beatknn.services.queue import Plan
from beatknn.services.runs import complexity
from beatknn.services.schemas.datasets import CopyRequest, DatasetView, PreviewView
from beatknn.services.stored import LoadedDataset
from beatknn.settings import Settings
from beatknn.store import blobs
from beatknn.store.documents import StoredReading
from beatknn.store.tables import Dataset
from beatknn.table import Table

_LISTED_CLASSES = 10


def with_positive(table: Table, label: str | None) -> Table:
    """The table with the class of this label as its positive one."""
    if not label:
        return table
    if table.classes is None:
        raise InputError("`positive` names a class, but the task is regression. Set `task`, or leave it out.")
    for spelling in (str, _loosely):
        codes = [code for code, known in enumerate(table.classes) if spelling(known) == spelling(label)]
        if len(codes) == 1:
            return replace(table, problem=replace(table.problem, positive=codes[0]))
    listed = ", ".join(repr(known[:60]) for known in table.classes[:_LISTED_CLASSES])
    more = " and more" if len(table.classes) > _LISTED_CLASSES else ""
    raise InputError(f"`positive` is {label[:60]!r}, but the classes are {listed}{more}.", field="positive")


def _loosely(label: str) -> str | float:
    try:
        return float(label)
    except ValueError:
        return label.strip().casefold()


@dataclass(frozen=True)
class UploadIdentity:
    """Recognises an upload that its owner has sent before, so that a script can send it on every run."""

    fingerprint: str
    """Of the files and the options. It is stored with the dataset."""
    synonym: str
    """The fingerprint with the protocol left out if it was given, or the newest given if it was left out."""
    protocol: int

    @classmethod
    def of(cls, content: bytes, further: FurtherFiles, options: UploadOptions) -> "UploadIdentity":
        files = hashlib.sha256(content)
        for name, other in further.given().items():
            files.update(name.encode() + hashlib.sha256(other).digest())

        def fingerprint(protocol: int | None) -> str:
            digest, sent = files.copy(), options.model_copy(update={"protocol": protocol})
            # Defaults are left out, so that an option added later changes no stored fingerprint.
            digest.update(sent.model_dump_json(exclude_defaults=True, exclude={"tune", "suite"}).encode())
            return digest.hexdigest()

        other_spelling = None if options.protocol else NEWEST.number
        return cls(fingerprint(options.protocol), fingerprint(other_spelling), options.protocol or NEWEST.number)

    def find(self, session: Session, owner_id: str) -> str | None:
        """The id of the dataset that this upload made before, under whichever protocol was the newest then."""
        exact = Dataset.fingerprint == self.fingerprint
        equivalent = (Dataset.fingerprint == self.synonym) & (Dataset.protocol == self.protocol)
        found = select(Dataset.id).where(Dataset.owner_id == owner_id, exact | equivalent)
        return session.scalar(found.order_by(exact.desc()).limit(1))


_ARCHIVE_SUFFIXES = (".gz", ".zip")


@dataclass(frozen=True)
class _Prepared:
    columns: dict[str, Any]
    packed: dict[str, blobs.Packed]
    baseline: Plan | None
    complexity: Plan | None


def _read(
    content: bytes, further: FurtherFiles, options: UploadOptions, limits: ingest.Limits
) -> tuple[LoadedDataset, StoredReading]:
    table = with_positive(ingest.read_dataset(content, options, limits, **further.given()), options.positive)
    return _with_folds(table, options, limits)


def _with_folds(table: Table, options: UploadOptions, limits: ingest.Limits) -> tuple[LoadedDataset, StoredReading]:
    protocol, problem, was_found = protocol_numbered(options.protocol), table.problem, table.dependence.use == "found"
    metric = choose_metric(options.metric, problem, suit_classes=protocol.suits_classes)
    repeats = 1 if was_found and problem.times is not None else options.repeats
    ingest.check_predictions_will_fit(table, repeats, limits, needs_confidences=metric.needs_confidences)
    deal = partial(protocol.make_folds, folds=options.folds, seed=options.seed, classes=table.classes)
    by_rows = deal(replace(problem, groups=None, times=None))[0] if was_found else None
    try:
        folds, notes = deal(problem, repeats=repeats, given=table.given_folds)
        check_metric(problem, folds, metric, refuse_unfair=protocol.suits_classes)
    except InputError as refusal:
        if not was_found:
            raise
        raise InputError(f"{table.dependence.explanation} {refusal} Or set `split=rows`.", field="split") from None
    if repeats != options.repeats:
        notes.append("A series has one fixed set of folds, so there is one repeat.")
    if imbalance := imbalance_note(problem, metric, table.classes or (), is_default=not options.metric):
        notes = [imbalance, *notes]
    data = LoadedDataset(table, folds, metric.name, options.seed, folds_by_rows=by_rows)
    return data, stored.table_reading(table, notes)


def _prepare_upload(
    content: bytes, further: FurtherFiles, options: UploadOptions, limits: ingest.Limits, settings: Settings
) -> _Prepared:
    return _prepare(*_read(content, further, options, limits), hashlib.sha256(content).hexdigest(), options, settings)


def _prepare(
    whole: LoadedDataset, reading: StoredReading, sha256: str, options: UploadOptions, settings: Settings
) -> _Prepared:
    kept = kind_for(options).prepare_upload(whole, reading, sha256, options)
    data, problem = kept.data, whole.problem
    protocol = protocol_numbered(options.protocol)
    baseline = runs.plan_run(settings, data, runs.BASELINE_REQUEST, protocol)[0] if options.tune else None
    columns = {
        "task": problem.task,
        "target": data.table.target,
        "metric": data.metric,
        "rows": problem.n_rows,
        "n_features": problem.n_features,
        "n_classes": problem.n_classes or None,
        "folds": whole.folds.n_folds,
        "repeats": whole.folds.n_repeats,
        "seed": data.seed,
        "reading": reading,
        "table_key": table_key(problem.X, problem.nominal),
        "protocol": protocol.number,
        "sha256": sha256 or None,
        **options.model_dump(include={"description", "source", "licence"}),
        **kept.columns,
    }
    measures = complexity.plan_complexity(data) if options.tune else None
    packed = {stored.TABLE_BLOB: blobs.pack(data.arrays()), **kept.further_blobs}
    return _Prepared(columns, packed, baseline, measures)


def _name_of(filename: str | None) -> str:
    path = PurePosixPath((filename or "").replace("\\", "/"))
    stem = PurePosixPath(path.stem).stem if path.suffix.lower() in _ARCHIVE_SUFFIXES else path.stem
    return "".join(filter(str.isprintable, stem)).strip()[:120] or "dataset"


def upload(
    service: Service,
    viewer: Viewer,
    content: bytes,
    filename: str | None,
    options: UploadOptions,
    further: FurtherFiles = NO_FURTHER_FILES,
) -> tuple[DatasetView, bool]:
    """The dataset, and whether it is new. Sending it again restarts a baseline that failed."""
    identity, owner_id, settings = (
        UploadIdentity.of(content, further, options),
        viewer.require_account(),
        service.settings,
    )
    with service.db.read() as session:
        earlier_id = identity.find(session, owner_id)
        if earlier_id is None:
            quotas.check_storage(session, settings, viewer, 0)
    if earlier_id is None:
        prepared = service.offloader.run(
            len(content) + further.size, _prepare_upload, content, further, options, service.limits, settings
        )
        with service.transaction() as session:
            quotas.lock_account(session, viewer)
            earlier_id = identity.find(session, owner_id)
            name = options.name or _name_of(filename)
            dataset_id = earlier_id or _store(service, session, viewer, name, identity.fingerprint, options, prepared)
        if earlier_id is None:
            return get_dataset(service, viewer, dataset_id), True
    _keep_checksum(service, earlier_id, content)
    if options.suite:
        suites.add_to_suite(service, viewer, options.suite, earlier_id)
    if options.tune:
        runs.start_run(service, viewer, earlier_id, runs.BASELINE_REQUEST)
    return get_dataset(service, viewer, earlier_id), False


def _keep_checksum(service: Service, dataset_id: str, content: bytes) -> None:
    """Schema 0001 kept no checksum of a file, so one is added when the file comes again."""
    lacking = update(Dataset).where(Dataset.id == dataset_id, Dataset.sha256.is_(None))
    if load_kind(service, dataset_id).shares_rows:
        with service.db.write() as session:
            session.execute(lacking.values(sha256=hashlib.sha256(content).hexdigest()))


def _store(
    service: Service,
    session: Session,
    viewer: Viewer,
    name: str,
    fingerprint: str,
    options: UploadOptions,
    prepared: _Prepared,
) -> str:
    quotas.check_storage(session, service.settings, viewer, sum(map(blobs.packed_size, prepared.packed.values())))
    dataset = Dataset(
        **prepared.columns,
        owner_id=viewer.require_account(),
        fingerprint=fingerprint,
        name=name,
        public=options.public,
        with_references=options.references,
    )
    session.add(dataset)
    session.flush()
    if options.suite:
        suites.add_member(service, session, viewer, options.suite, dataset.id)
    if prepared.baseline:
        runs.ensure_baseline(service, session, viewer, dataset, prepared.baseline)
    if prepared.complexity and prepared.complexity.seconds <= service.settings.max_job_seconds:
        complexity.enqueue_complexity(session, dataset, dataset.owner_id, prepared.complexity)
    for blob, packed in prepared.packed.items():
        blobs.put(session, dataset.id, blob, packed, dataset.owner_id)
    return dataset.id


def copy_dataset(service: Service, viewer: Viewer, dataset_id: str, request: CopyRequest) -> tuple[DatasetView, bool]:
    """A private copy with other folds or without a feature, and whether it is new. The original stays as it is."""
    original = get_dataset(service, viewer, dataset_id)
    with service.db.read() as session:
        row = find_dataset(session, viewer, dataset_id)
    viewer.require_control("dataset", row.owner_id)
    fingerprint = hashlib.sha256(f"{dataset_id} {request.model_dump_json()}".encode()).hexdigest()
    made_before = select(Dataset.id).filter_by(owner_id=viewer.require_account(), fingerprint=fingerprint)
    with service.db.read() as session:
        earlier_id = session.scalar(made_before)
    if earlier_id:
        return get_dataset(service, viewer, earlier_id), False
    data, refold = stored.load_data(service, dataset_id), request.split == "auto"
    kind_of(row).check_may_copy()
    _check_copy(original, request)
    changes = [f"on {replace(original.dependence, use='found').scope}"] if refold else []
    changes += [f"without {request.without}"] if request.without else []
    options = UploadOptions(
        name=f"{original.name[:70]} ({', '.join(changes).replace('`', '')[:45]})",
        protocol=None if refold else original.protocol,
        references=row.with_references,
        **({"folds": original.folds, "repeats": original.repeats} if original.folding == "random" else {}),
        **original.model_dump(include={"metric", "seed", "description", "source", "licence"}),
    )
    prepared = service.offloader.run(
        data.nbytes, _prepare_copy, data, original, request, options, service.limits, service.settings
    )
    # In a comparison across datasets, a copy and its original count as one table.
    prepared.columns["table_key"] = row.table_key
    with service.transaction() as session:
        quotas.lock_account(session, viewer)
        earlier_id = session.scalar(made_before)
        copy_id = earlier_id or _store(service, session, viewer, options.name or "", fingerprint, options, prepared)
    return get_dataset(service, viewer, copy_id), earlier_id is None


def _check_copy(original: DatasetView, request: CopyRequest) -> None:
    names = [feature.name for feature in original.features]
    if request.split == "auto" and not original.scope_warning:
        raise ConflictError("These folds ignore no subjects, series or copies, so a copy would need no others.")
    if request.split == "same" and not request.without:
        raise InputError("The copy would be the same. Set `split` to auto, or name a feature in `without`.")
    if request.without and (request.without not in names or len(names) == 1):
        raise InputError("`without` must be the name of a feature, and not of the only one.", field="without")


def _prepare_copy(
    data: LoadedDataset,
    original: DatasetView,
    request: CopyRequest,
    options: UploadOptions,
    limits: ingest.Limits,
    settings: Settings,
) -> _Prepared:
    table, reasons = data.table, {request.without: "left out of this copy"} if request.without else {}
    if request.split == "auto":
        if (found := dependence.search_stored(table)).dependence.kind != original.dependence.kind:
            raise ConflictError("The column that the folds should follow was not stored. Upload the file again.")
        table, reasons = dependence.heeded(table, found), reasons | dependence.reasons_to_leave_out(found.dependence)
    elif original.folding == "given":
        table = replace(table, given_folds=data.folds.fold_of)
    table = replace(table, notes=(f"This is a copy of the dataset {quoted(original.name)}.",))
    table = dependence.with_deciding_feature(dependence.without_columns(table, reasons))
    if request.split == "auto":
        data, reading = _with_folds(table, options, limits)
    else:
        data, reading = replace(data, table=table), stored.table_reading(table, [])
    return _prepare(data, reading, original.sha256 or "", options, settings)


def _preview(content: bytes, further: FurtherFiles, options: UploadOptions, limits: ingest.Limits) -> PreviewView:
    head = ingest.preview(content, options, limits)
    reading, error = None, None
    try:
        data, described = _read(content, further, options, limits)
        kind_for(options).prepare_upload(data, described, "", options)  # for its refusals
        reading = reading_view(described, data.problem.task, data.table.target, data.problem.n_rows)
    except TooLargeError:
        raise
    except InputError as refusal:
        error = str(refusal)
    return PreviewView(columns=list(head.columns), cells=[list(row) for row in head.rows], reading=reading, error=error)


def preview(
    service: Service, viewer: Viewer, content: bytes, options: UploadOptions, further: FurtherFiles = NO_FURTHER_FILES
) -> PreviewView:
    """How an upload would be read. Stores nothing."""
    viewer.require_account()
    return service.offloader.run(len(content) + further.size, _preview, content, further, options, service.limits)


def warm_up_reader(service: Service) -> None:
    """Starts a helper process and has it read a small table, so that the first upload is quick."""
    table = "x,class\n" + "".join(f"{row * row % 7}.5,{'ab'[row % 2]}\n" for row in range(40))
    service.offloader.run(
        0, _prepare_upload, table.encode(), NO_FURTHER_FILES, UploadOptions(), ingest.Limits(), service.settings
    )
