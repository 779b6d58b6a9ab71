"""Runs: tuning k-NN on a stored dataset, as its baseline or as a user's own experiment on the same folds."""

from dataclasses import replace
from functools import partial

from sqlalchemy import Select, bindparam, delete, select
from sqlalchemy.orm import Session, undefer

from beatknn.errors import ConflictError
from beatknn.job_status import STOPPED
from beatknn.knn.baseline import Baseline, WithScoreByRows
from beatknn.knn.grid.trade_off import trade_off_seconds
from beatknn.knn.protocols import PROTOCOLS, Protocol
from beatknn.services import queue, quotas, stored
from beatknn.services.access import Viewer, built_once, find_dataset, lock_dataset, not_found, page_of, visible
from beatknn.services.context import Service
from beatknn.services.datasets import kind_of
from beatknn.services.queue import progress_of
from beatknn.services.schemas import Page, Paging
from beatknn.services.schemas.runs import RunRequest, RunResult, RunView
from beatknn.services.stored import LoadedDataset
from beatknn.settings import Settings
from beatknn.staged import SizedStaged
from beatknn.store import blobs
from beatknn.store.tables import Dataset, Job, Run

BASELINE_REQUEST = RunRequest()


def tuning_work(data: LoadedDataset, request: RunRequest, protocol: Protocol) -> SizedStaged[Baseline]:
    if request.is_baseline:
        baseline = protocol.baseline(data.problem, data.folds, metric=data.metric, seed=data.seed)
        if data.folds_by_rows is None:
            return baseline
        rows = replace(data.problem, groups=None, times=None)
        cross_validate = partial(protocol.cross_validate, rows, metric=data.metric, seed=data.seed, refit=False)
        return WithScoreByRows(baseline, data.problem.groups, data.folds, data.folds_by_rows, cross_validate)
    return protocol.grid_baseline(
        data.problem, data.folds, metric=data.metric, seed=data.seed, grid=request.engine_grid(), sample=request.sample
    )


def later_seconds(data: LoadedDataset, request: RunRequest, protocol: Protocol) -> float:
    if request.is_baseline and not data.has_all_targets:
        return queue.Plan.of(tuning_work(data.for_entries(), request, protocol)).seconds
    if not request.asks_variants:
        return 0.0
    return trade_off_seconds(data.problem, data.folds, request.reduce or (), request.search or ())


def plan_run(
    settings: Settings, data: LoadedDataset, request: RunRequest, protocol: Protocol
) -> tuple[queue.Plan, float]:
    """The tuning's plan and the seconds of what follows it. Refuses what is past the work budget."""
    work = tuning_work(data, request, protocol)
    plan, later = queue.Plan.of(work, work.output_bytes), later_seconds(data, request, protocol)
    cure = (
        "Upload fewer rows or features, or use fewer folds or repeats. `tune=false` stores the data as it is."
        if request.is_baseline
        else "Set sample, or ask for fewer values of p, scaling, feature_weights, distance, reduce or search."
    )
    quotas.check_budget(settings, plan, cure, later)
    return plan, later


def enqueue_run(
    session: Session,
    dataset: Dataset,
    owner_id: str,
    request: RunRequest,
    plan: queue.Plan,
    later: float = 0.0,
    after_id: str | None = None,
) -> str:
    asked = request.model_dump(exclude_none=True)
    run = Run(
        dataset_id=dataset.id,
        owner_id=owner_id,
        is_baseline=request.is_baseline,
        protocol=request.protocol or dataset.protocol,
        request=asked,
    )
    session.add(run)
    session.flush()
    queue.enqueue(
        session,
        run.id,
        kind="tune",
        dataset_id=dataset.id,
        owner_id=owner_id,
        plan=plan,
        priority=queue.Priority.AWAITED,
        parameters={"request": asked, "protocol": run.protocol},
        later_seconds=later,
        after_id=after_id,
    )
    return run.id


def live_baseline_id(session: Session, dataset: Dataset) -> str | None:
    """The baseline, if it is done or on its way."""
    status = session.scalar(select(Job.status).where(Job.id == (dataset.baseline_id or "")))
    return None if status in (None, "failed", "cancelled") else dataset.baseline_id


def ensure_baseline(
    service: Service, session: Session, viewer: Viewer, dataset: Dataset, plan: queue.Plan | None = None
) -> str:
    """Call with the account and the dataset locked. `plan` is the one that `plan_baseline` gave."""
    if live := live_baseline_id(session, dataset):
        return live
    if plan is None:
        raise ConflictError("The baseline was stopped just now. Send this again to restart it.")
    quotas.check_room(session, service.settings, viewer, plan)
    dataset.baseline_id = enqueue_run(session, dataset, viewer.require_account(), BASELINE_REQUEST, plan)
    return dataset.baseline_id


def plan_baseline(service: Service, viewer: Viewer, dataset_id: str) -> queue.Plan | None:
    """None if the dataset has its baseline."""
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id)
        if live_baseline_id(session, dataset):
            return None
    return plan_run(
        service.settings, stored.load_data(service, dataset_id), BASELINE_REQUEST, PROTOCOLS[dataset.protocol]
    )[0]


def start_run(service: Service, viewer: Viewer, dataset_id: str, request: RunRequest) -> RunView:
    """Asking for a baseline again gives the same run, unless that failed or was cancelled."""
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id)
    protocol = PROTOCOLS[request.protocol or dataset.protocol]
    if not request.is_baseline:
        run_id = _start_experiment(service, viewer, dataset_id, request, protocol)
    elif protocol.number != dataset.protocol:
        run_id = _start_upgrade(service, viewer, dataset, request, protocol)
    else:
        run_id = _start_baseline(service, viewer, dataset_id)
    return get_run(service, viewer, run_id)


def _start_baseline(service: Service, viewer: Viewer, dataset_id: str) -> str:
    plan = plan_baseline(service, viewer, dataset_id)
    with service.transaction() as session:
        quotas.lock_account(session, viewer)
        return ensure_baseline(service, session, viewer, lock_dataset(session, dataset_id, viewer), plan)


def _start_experiment(
    service: Service, viewer: Viewer, dataset_id: str, request: RunRequest, protocol: Protocol
) -> str:
    plan, later = plan_run(service.settings, stored.load_data(service, dataset_id), request, protocol)
    with service.transaction() as session:
        owner_id = quotas.lock_account(session, viewer)
        dataset = lock_dataset(session, dataset_id, viewer)
        quotas.check_room(session, service.settings, viewer, plan, later)
        return enqueue_run(session, dataset, owner_id, request, plan, later)


def _runs(viewer: Viewer) -> Select[Run]:
    return select(Run).join(Dataset, Dataset.id == Run.dataset_id).where(visible(viewer)).options(undefer(Run.result))


@built_once
def _one_run(viewer: Viewer) -> Select[Run]:
    return _runs(viewer).where(Run.id == bindparam("run"))


@built_once
def _runs_of_dataset(viewer: Viewer, baselines: bool) -> Select[Run]:
    runs = _runs(viewer).where(Run.dataset_id == bindparam("dataset")).order_by(Run.created_at.desc(), Run.id)
    return runs if baselines else runs.where(~Run.is_baseline)


def _find(session: Session, viewer: Viewer, run_id: str) -> Run:
    run = session.scalar(_one_run(viewer), {"run": run_id})
    if run is None:
        raise not_found("run")
    return run


def _view(session: Session, viewer: Viewer, run: Run) -> RunView:
    return RunView(
        **dict(progress_of(session, run.job)),
        id=run.id,
        dataset_id=run.dataset_id,
        baseline=run.is_baseline,
        mine=run.owner_id == viewer.account_id,
        request=RunRequest.model_validate(run.request),
        created_at=run.created_at,
        result=run.result,
    )


def get_run(service: Service, viewer: Viewer, run_id: str) -> RunView:
    with service.db.read() as session:
        return _view(session, viewer, _find(session, viewer, run_id))


def finished_run(service: Service, viewer: Viewer, run_id: str) -> tuple[str, RunResult]:
    """Its dataset's id and its result."""
    run = get_run(service, viewer, run_id)
    if run.result is None:
        raise ConflictError(
            f"This run has no result: its status is {run.status}. GET it with ?wait=60.",
            on_page=f"This run has no result: its status is {run.status}.",
        )
    return run.dataset_id, run.result


def list_runs(
    service: Service, viewer: Viewer, dataset_id: str, paging: Paging, *, baselines: bool = True
) -> Page[RunView]:
    runs = _runs_of_dataset(viewer, baselines)
    with service.db.read() as session:
        find_dataset(session, viewer, dataset_id)
        return page_of(session, runs, paging, lambda run: _view(session, viewer, run), dataset=dataset_id)


def _lock_run(session: Session, viewer: Viewer, run_id: str) -> tuple[Dataset, Job]:
    run = _find(session, viewer, run_id)
    dataset = lock_dataset(session, run.dataset_id)
    viewer.require_control("run", run.owner_id, dataset.owner_id)
    job = session.get(Job, run_id, populate_existing=True)
    if job is None:
        raise not_found("run")
    return dataset, job


def cancel_run(service: Service, viewer: Viewer, run_id: str) -> RunView:
    """A run that has ended stays as it is."""
    with service.transaction() as session:
        queue.end(session, _lock_run(session, viewer, run_id)[1], "cancelled")
    return get_run(service, viewer, run_id)


def delete_run(service: Service, viewer: Viewer, run_id: str) -> None:
    with service.transaction() as session:
        dataset, job = _lock_run(session, viewer, run_id)
        if dataset.baseline_id == run_id or (session.get_one(Run, run_id).is_baseline and job.status == "done"):
            raise ConflictError("The baseline stays as long as its dataset: verdicts rest on it.")
        queue.discard(session, job.id)
        for blob in (stored.predictions_blob, stored.grid_blob, stored.model_blob, stored.kept_rows_blob):
            blobs.drop(session, dataset.id, blob(run_id))
        session.execute(delete(Run).where(Run.id == run_id))


# A newer protocol's baseline, on the stored folds. The old one stays in force until it is done: see `adopt_baseline`.


def _latest_baseline(session: Session, dataset_id: str, protocol: int) -> Run | None:
    baselines = select(Run).filter_by(dataset_id=dataset_id, is_baseline=True, protocol=protocol)
    return session.scalar(baselines.order_by(Run.created_at.desc()).limit(1).execution_options(populate_existing=True))


def _live_baseline_under(session: Session, dataset_id: str, protocol: int) -> str | None:
    run = _latest_baseline(session, dataset_id, protocol)
    return run.id if run and run.job.status not in STOPPED else None


def baseline_under(service: Service, viewer: Viewer, dataset_id: str, protocol: int) -> RunView | None:
    """The latest attempt at this protocol's baseline, if there is one."""
    with service.db.read() as session:
        run = _latest_baseline(session, find_dataset(session, viewer, dataset_id).id, protocol)
    return get_run(service, viewer, run.id) if run else None


def _check_upgrade(viewer: Viewer, dataset: Dataset, protocol: int) -> None:
    viewer.require_control("dataset", dataset.owner_id)
    if protocol < dataset.protocol:
        raise ConflictError(
            f"This dataset has protocol {dataset.protocol}, and cannot go back. "
            f"Upload its file with `protocol={protocol}`."
        )
    kind_of(dataset).check_protocol_may_change()


def _start_upgrade(service: Service, viewer: Viewer, dataset: Dataset, request: RunRequest, protocol: Protocol) -> str:
    with service.db.read() as session:
        if existing := _live_baseline_under(session, dataset.id, protocol.number):
            return existing
    _check_upgrade(viewer, dataset, protocol.number)
    plan, _ = plan_run(service.settings, stored.load_data(service, dataset.id), request, protocol)
    with service.transaction() as session:
        owner_id = quotas.lock_account(session, viewer)
        dataset = lock_dataset(session, dataset.id, viewer)
        run_id = _live_baseline_under(session, dataset.id, protocol.number)
        if run_id is None:
            quotas.check_room(session, service.settings, viewer, plan)
            old_id = live_baseline_id(session, dataset)
            run_id = enqueue_run(session, dataset, owner_id, request, plan, after_id=old_id)
            if old_id is None:  # nothing has been judged, so nothing needs to wait for the new baseline
                dataset.protocol, dataset.baseline_id = protocol.number, run_id
        return run_id
