"""Which worker processes are alive. Each supervisor reports its own, and a report lapses as a lease does."""

from dataclasses import asdict, dataclass

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from beatknn.services.context import Service
from beatknn.store.database import clock_of
from beatknn.store.tables import WorkerReport


@dataclass(frozen=True)
class LiveWorkers:
    ready: int = 0
    starting: int = 0


def report(service: Service, supervisor_id: str, workers: LiveWorkers) -> None:
    """Replaces this supervisor's last report."""
    values = {**asdict(workers), "valid_until": service.db.clock + service.settings.lease_seconds}
    with service.db.write() as session:
        service.db.insert_if_absent(session, WorkerReport, id=supervisor_id, **values)
        session.execute(update(WorkerReport).filter_by(id=supervisor_id).values(**values))


def withdraw(service: Service, supervisor_id: str) -> None:
    """Removes this supervisor's report, and those that killed supervisors left behind."""
    outdated = (WorkerReport.id == supervisor_id) | (WorkerReport.valid_until < service.db.clock)
    with service.db.write() as session:
        session.execute(delete(WorkerReport).where(outdated).execution_options(synchronize_session=False))


def live_workers(session: Session) -> LiveWorkers:
    counts = select(func.sum(WorkerReport.ready), func.sum(WorkerReport.starting))
    ready, starting = session.execute(counts.where(WorkerReport.valid_until > clock_of(session.get_bind()))).one()
    return LiveWorkers(int(ready or 0), int(starting or 0))
