"""Gives a dataset the baseline of a newer protocol, on its stored folds.

The old baseline stays in force until the new one is done. `jobs.rejudging` then makes the switch.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError
from beatknn.job_status import STOPPED
from beatknn.knn.protocols import PROTOCOLS
from beatknn.services import stored
from beatknn.services.access import Viewer, find_dataset, lock_dataset
from beatknn.services.accounts import quotas
from beatknn.services.context import Service
from beatknn.services.datasets.kinds import kind_of
from beatknn.services.runs import runs
from beatknn.services.schemas.runs import RunRequest, RunView
from beatknn.store.tables import Dataset, Run


def _latest_baseline(session: Session, dataset_id: str, protocol: int) -> Run | None:
    baselines = select(Run).filter_by(dataset_id=dataset_id, is_baseline=True, protocol=protocol)
    return session.scalar(baselines.order_by(Run.created_at.desc()).limit(1).execution_options(populate_existing=True))


def _live_baseline_id(session: Session, dataset_id: str, protocol: int) -> str | None:
    run = _latest_baseline(session, dataset_id, protocol)
    return run.id if run and run.job.status not in STOPPED else None


def baseline_under(service: Service, viewer: Viewer, dataset_id: str, protocol: int) -> RunView | None:
    """The latest attempt at this protocol's baseline, if there is one."""
    with service.db.read() as session:
        run = _latest_baseline(session, find_dataset(session, viewer, dataset_id).id, protocol)
    return runs.get_run(service, viewer, run.id) if run else None


def _check_upgrade(viewer: Viewer, dataset: Dataset, protocol: int) -> None:
    viewer.require_control("dataset", dataset.owner_id)
    if protocol < dataset.protocol:
        raise ConflictError(
            f"This dataset has protocol {dataset.protocol}, and cannot go back. "
            f"Upload its file with `protocol={protocol}`."
        )
    kind_of(dataset).check_protocol_may_change()


def start_run(service: Service, viewer: Viewer, dataset_id: str, request: RunRequest) -> RunView:
    """As `runs.start_run`, but a baseline may be of another protocol than the dataset's."""
    with service.db.read() as session:
        dataset, protocol = find_dataset(session, viewer, dataset_id), request.protocol
        existing = _live_baseline_id(session, dataset_id, protocol) if protocol else None
    if not request.is_baseline or protocol is None or protocol == dataset.protocol:
        return runs.start_run(service, viewer, dataset_id, request)
    if existing:
        return runs.get_run(service, viewer, existing)
    _check_upgrade(viewer, dataset, protocol)
    plan, _ = runs.plan_run(service.settings, stored.load_data(service, dataset_id), request, PROTOCOLS[protocol])
    with service.transaction() as session:
        owner_id = quotas.lock_account(session, viewer)
        dataset = lock_dataset(session, dataset_id, viewer)
        run_id = _live_baseline_id(session, dataset_id, protocol)
        if run_id is None:
            quotas.check_room(session, service.settings, viewer, plan)
            old_id = runs.live_baseline_id(session, dataset)
            run_id = runs.enqueue_run(session, dataset, owner_id, request, plan, after_id=old_id)
            if old_id is None:  # nothing has been judged, so nothing needs to wait for the new baseline
                dataset.protocol, dataset.baseline_id = protocol, run_id
    return runs.get_run(service, viewer, run_id)
