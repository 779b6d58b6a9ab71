"""What an operator watches."""

from dataclasses import dataclass

from sqlalchemy import func, select

from beatknn.errors import UnavailableError
from beatknn.job_status import ACTIVE
from beatknn.services.context import Service
from beatknn.services.jobs.presence import LiveWorkers, live_workers
from beatknn.store import database
from beatknn.store.migrate import is_current
from beatknn.store.tables import Job, Shard, utc_now

DATABASE_AWAY = database.DATABASE_AWAY
"""What any service function may raise when the database cannot answer."""


@dataclass(frozen=True)
class QueueState:
    jobs: dict[str, int]
    """By status."""
    waiting_shards: int
    running_shards: int
    oldest_job_seconds: float
    workers: LiveWorkers


def queue_state(service: Service) -> QueueState:
    with service.db.read() as session:
        by_status = session.execute(select(Job.status, func.count()).group_by(Job.status))
        jobs = {str(status): count for status, count in by_status}
        shards, running = session.execute(select(func.count(Shard.id), func.count(Shard.worker))).one()
        oldest = session.scalar(select(func.min(Job.created_at)).where(Job.status.in_(ACTIVE)))
        workers = live_workers(session)
    oldest_seconds = (utc_now() - oldest).total_seconds() if oldest else 0.0
    return QueueState(jobs, shards - running, running, oldest_seconds, workers)


def as_unavailable(error: Exception) -> UnavailableError:
    """One of `DATABASE_AWAY`, in words for the user."""
    if database.is_disk_full(error):
        return disk_full()
    return UnavailableError("The database is unreachable. Try again in a moment.", 2)


def disk_full() -> UnavailableError:
    return UnavailableError("The service's disk is full. Nothing was stored; try again later.", 60)


def ping(service: Service) -> None:
    """Raises if the database is away."""
    with service.db.read() as session:
        session.execute(select(Shard.id).limit(1))


def database_fault(service: Service) -> str | None:
    try:
        return None if is_current(service.db) else "The database's schema is not this version's. Run `beatknn migrate`."
    except DATABASE_AWAY:
        return "The database is unreachable."


def faults(service: Service) -> list[str]:
    """Why the service is not ready; none if it is."""
    found = [*filter(None, [database_fault(service)])]
    if service.broker and not service.broker.is_reachable():
        found.append("The broker is unreachable.")
    return found
