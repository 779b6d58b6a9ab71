"""How far jobs have come."""

from collections.abc import Collection

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from beatknn.job_status import ACTIVE
from beatknn.services.context import Service
from beatknn.services.jobs.presence import live_workers
from beatknn.services.schemas.common import Progress
from beatknn.store.tables import Job, Shard, utc_now

_TRUSTED_SHARE = 0.05
_STILL_ACTIVE = select(Job.id).where(Job.id.in_(bindparam("ids")), Job.status.in_(ACTIVE))
_ACTIVE_OF_DATASET = select(Job.id).where(Job.dataset_id == bindparam("dataset"), Job.status.in_(ACTIVE)).limit(1)
_RUNNING_COST = select(func.sum(Shard.cost * Shard.progress)).where(Shard.job_id == bindparam("job"))


def _why_waiting(session: Session) -> str | None:
    workers = live_workers(session)
    if workers.ready:
        return None
    if workers.starting:
        return "The workers are starting. After an install they first compile their kernels, for a minute or so."
    return "No worker is running, so this cannot advance. It goes on once the service's operator has started one."


def progress_of(session: Session, job: Job) -> Progress:
    if job.status not in ACTIVE:
        share = 1.0 if job.status == "done" else min(job.done_cost / job.total_cost, 0.99)
        return Progress(status=job.status, progress=round(share, 4), error=job.error, seconds_left=None)
    running = session.scalar(_RUNNING_COST, {"job": job.id})
    share = min((job.done_cost + (running or 0.0)) / job.total_cost, 0.99)
    notice = None if running else _why_waiting(session)
    if job.started_at and share >= _TRUSTED_SHARE:
        left = max((utc_now() - job.started_at).total_seconds(), 0.0) * (1 - share) / share
    else:
        left = job.total_cost * (1 - share)
    return Progress(status=job.status, progress=round(share, 4), error=None, seconds_left=round(left, 1), notice=notice)


def still_active(service: Service, job_ids: Collection[str]) -> set[str]:
    with service.db.read_engine.connect() as connection:
        return set(connection.scalars(_STILL_ACTIVE, {"ids": list(job_ids)}))


def dataset_is_busy(service: Service, dataset_id: str) -> bool:
    with service.db.read_engine.connect() as connection:
        return connection.scalar(_ACTIVE_OF_DATASET, {"dataset": dataset_id}) is not None


def dataset_progress(service: Service, dataset_id: str) -> float | None:
    """The share that is done of all a dataset's jobs; None once all have ended."""
    with service.db.read() as session:
        jobs = session.scalars(select(Job).where(Job.dataset_id == dataset_id)).all()
        if not any(job.status in ACTIVE for job in jobs):
            return None
        done = sum(job.total_cost * progress_of(session, job).progress for job in jobs)
        return done / sum(job.total_cost for job in jobs)
