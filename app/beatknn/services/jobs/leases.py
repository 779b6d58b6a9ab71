"""Which shard runs next, and who holds it.

A worker holds a shard on a lease. A lease that is not renewed is lost, and its holder can then write nothing.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Executable, Select, Update, bindparam, case, delete, func, select, update
from sqlalchemy.orm import Session, undefer

from beatknn.errors import NotFoundError
from beatknn.job_status import QUEUES, SMALL
from beatknn.logs import log
from beatknn.services import queue
from beatknn.services.access import built_once, lock_dataset
from beatknn.services.context import Service
from beatknn.store.tables import Account, Job, Shard, utc_now

MOST_LOSSES = 3


class LeaseLostError(Exception):
    """The shard went to another worker, or its job was cancelled or deleted."""


@dataclass(frozen=True)
class Lease:
    shard_id: str
    attempt: int
    stage: int
    position: int
    cost: float
    job: Job

    @property
    def key(self) -> dict[str, str | int]:
        """The parameters of `_IS_HELD`."""
        return {"shard": self.shard_id, "held": self.attempt}


_IS_HELD = (Shard.id == bindparam("shard")) & (Shard.attempt == bindparam("held")) & Shard.worker.is_not(None)
_SETTLING = delete(Shard).where(_IS_HELD).returning(Shard.id)


def _waiting(queues: tuple[str, ...]) -> Select[str]:
    shards = select(Shard.id).join(Job, Job.id == Shard.job_id).where(Shard.worker.is_(None))
    if set(queues) >= set(QUEUES):
        return shards
    return shards.where(queue.IS_SMALL if SMALL in queues else ~queue.IS_SMALL)


@built_once
def _any_waiting(queues: tuple[str, ...]) -> Select[str]:
    return _waiting(queues).limit(1)


def _next_shard(queues: tuple[str, ...]) -> Select[str]:
    """The owner who was served longest ago goes next, but background jobs wait for everybody's other work.

    An owner's jobs go by priority. Then small ones go in the order they came, which keeps their longest wait short,
    and large ones with the least left to do go first. A job's longest shards go first, so that workers end together.
    """
    left_to_do = case((queue.IS_SMALL, 0.0), else_=Job.total_cost - Job.done_cost)
    return (
        _waiting(queues)
        .join(Account, Account.id == Job.owner_id)
        .order_by(Job.priority >= queue.Priority.BACKGROUND, Account.served_at, Job.priority)
        .order_by(left_to_do, Job.created_at, Job.id, Shard.cost.desc(), Shard.position)
        .limit(1)
    )


@built_once
def _next_job(queue_name: str) -> Select[str]:
    return _next_shard((queue_name,)).with_only_columns(Job.id)


@built_once
def _claiming(clock: ColumnElement[float], queues: tuple[str, ...], lease_seconds: float) -> Executable:
    best = _next_shard(queues).with_for_update(of=Shard, skip_locked=True).correlate(None)
    wanted = func.coalesce(bindparam("job", type_=Shard.job_id.type), Shard.job_id)
    return (
        update(Shard)
        .where(Shard.id == best.scalar_subquery(), Shard.worker.is_(None), Shard.job_id == wanted)
        .values(worker=bindparam("claimant"), attempt=Shard.attempt + 1, lease_until=clock + lease_seconds)
        .returning(Shard.job_id, Shard.id, Shard.attempt, Shard.stage, Shard.position, Shard.cost)
    )


def _update_unless_locked(table: type[Account | Job]) -> Update:
    """Never waits: a claim holds its shard first, against the order in which all others lock."""
    free = select(table.id).where(table.id == bindparam("row")).with_for_update(key_share=True, skip_locked=True)
    return update(table).where(table.id.in_(free.correlate(None)))


@built_once
def _serving_account(clock: ColumnElement[float]) -> Update:
    return _update_unless_locked(Account).values(served_at=clock)


_STARTING_JOB = _update_unless_locked(Job).values(status="running", started_at=bindparam("now"))


def claim(service: Service, worker: str, queues: Sequence[str] = QUEUES, job_id: str | None = None) -> Lease | None:
    """Takes the next shard of these queues. With `job_id`, it does so only if that shard is this job's."""
    with service.db.read() as session:
        if session.scalar(_any_waiting(tuple(queues))) is None:
            return None
    with service.db.write() as session:
        execute = session.connection().execute
        claiming = _claiming(service.db.clock, tuple(queues), service.settings.lease_seconds)
        shard = execute(claiming, {"claimant": worker, "job": job_id}).first()
        if shard is None:
            return None
        job = session.get_one(Job, shard.job_id, options=[undefer(Job.plan)])
        execute(_serving_account(service.db.clock), {"row": job.owner_id})
        if job.status == "queued":
            job.started_at = utc_now()
            session.expunge(job)
            execute(_STARTING_JOB, {"row": job.id, "now": job.started_at})
        return Lease(shard.id, shard.attempt, shard.stage, shard.position, shard.cost, job)


def offer_next(service: Service, queues: Sequence[str] = QUEUES) -> None:
    """Sends Celery the task for the job whose turn it is, in each of these queues."""
    if service.broker:
        for name in queues:
            with service.db.read() as session:
                job_id = session.scalar(_next_job(name))
            if job_id:
                service.broker.offer(name, job_id)


_LARGE_AND_HELD = (
    select(Shard.id).join(Job, Job.id == Shard.job_id).where(Shard.worker.is_not(None), ~queue.IS_SMALL).limit(1)
)


def large_job_is_running(service: Service) -> bool:
    with service.db.read() as session:
        return session.scalar(_LARGE_AND_HELD) is not None


_SMALL_AND_AWAITED = _waiting((SMALL,)).where(Job.priority == queue.Priority.AWAITED).limit(1)


def small_run_is_waiting(service: Service) -> bool:
    with service.db.read() as session:
        return session.scalar(_SMALL_AND_AWAITED) is not None


_SMALL_ON_HOST = (
    select(func.count(Shard.id))
    .join(Job, Job.id == Shard.job_id)
    .where(queue.IS_SMALL, Shard.worker.startswith(bindparam("host", type_=Shard.worker.type)))
)


def small_shards_beside(service: Service, worker: str) -> int:
    """How many shards of small jobs run on this worker's machine. Its name begins with the machine's, and a slash."""
    with service.db.read() as session:
        return session.scalar(_SMALL_ON_HOST, {"host": f"{worker.partition('/')[0]}/"}) or 0


@built_once
def _renewing(clock: ColumnElement[float], lease_seconds: float) -> Executable:
    renewal = update(Shard).where(_IS_HELD).values(lease_until=clock + lease_seconds, progress=bindparam("share"))
    return renewal.returning(Shard.id)


def renew(service: Service, lease: Lease, progress: float) -> bool:
    renewal = _renewing(service.db.clock, service.settings.lease_seconds)
    with service.db.write() as session:
        return session.connection().scalar(renewal, {**lease.key, "share": progress}) is not None


def settle(session: Session, lease: Lease, seconds: float) -> Job:
    """Removes the shard, in the transaction that stores what came of it. Returns its job, locked."""
    try:
        lock_dataset(session, lease.job.dataset_id)
    except NotFoundError:
        raise LeaseLostError from None
    if session.connection().scalar(_SETTLING, lease.key) is None:
        raise LeaseLostError
    job = session.get_one(Job, lease.job.id)
    job.status, job.started_at = "running", job.started_at or lease.job.started_at
    job.done_cost += lease.cost
    job.spent_seconds += seconds
    return job


def _release(service: Service, which: ColumnElement[bool], *, lost: bool) -> None:
    with service.db.read() as session:
        held = session.execute(select(Shard.id, Job.dataset_id).join(Job, Job.id == Shard.job_id).where(which)).all()
    for shard_id, dataset_id in held:
        with suppress(NotFoundError), service.transaction() as session:
            lock_dataset(session, dataset_id)
            shard = session.scalar(select(Shard).where(Shard.id == shard_id, which).with_for_update())
            if shard is None:
                continue
            log.warning("lease lost" if lost else "shard handed back", job_id=shard.job_id, worker=shard.worker)
            shard.worker, shard.lease_until, shard.progress = None, None, 0.0
            shard.losses += lost
            job = session.get_one(Job, shard.job_id)
            if shard.losses >= MOST_LOSSES:
                reason = (
                    f"A worker died or went silent on the same piece of this job {MOST_LOSSES} times. "
                    "It may need more memory than the workers have: try fewer rows or a smaller grid."
                )
                queue.end(session, job, "failed", reason)
            else:
                queue.announce(session, job)


def release_worker(service: Service, worker: str, *, crashed: bool) -> None:
    """Frees the shards of a worker known to be gone. Only a crash counts against them."""
    _release(service, Shard.worker == worker, lost=crashed)


def sweep(service: Service) -> None:
    """Frees expired leases, and makes up for a message that was lost."""
    _release(service, Shard.lease_until < service.db.clock, lost=True)
    offer_next(service)
