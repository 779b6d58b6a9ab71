"""Workers hold shards on leases. A lease that is not renewed is lost, and its holder can write nothing."""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Executable, Select, Update, bindparam, delete, func, select, update
from sqlalchemy.orm import Session, aliased, undefer

from beatknn.errors import NotFoundError
from beatknn.logs import log
from beatknn.services import queue
from beatknn.services.access import built_once, lock_dataset
from beatknn.services.context import NEW_SHARDS, Service
from beatknn.store.tables import Account, Job, Shard, utc_now

MOST_LOSSES = 3
EXPRESS_SECONDS = 15
"""Jobs estimated below this may run beside a long shard instead of waiting for it."""


class LeaseLostError(Exception):
    """The shard went to another worker, or its job was cancelled or deleted."""


@dataclass(frozen=True)
class Lease:
    shard_id: str
    attempt: int
    stage: int
    position: int
    cost: float
    losses: int
    job: Job

    @property
    def is_held(self) -> ColumnElement[bool]:
        return (Shard.id == self.shard_id) & (Shard.attempt == self.attempt) & Shard.worker.is_not(None)


def _waiting(express: bool) -> Select[str]:
    shards = select(Shard.id).join(Job, Job.id == Shard.job_id).where(Shard.worker.is_(None))
    if express:
        small = (Job.total_cost <= EXPRESS_SECONDS) & (Job.priority < queue.Priority.REFERENCE)
        # Two shards of one job on one core end no sooner, and keep the second from a worker that is free.
        held = aliased(Shard)
        in_hand = select(held.job_id).where(held.worker == bindparam("claimant"))
        # A shard that has crashed a worker runs alone, so that it takes no other with it.
        return shards.where(small, Job.id.not_in(in_hand), Shard.losses == 0)
    return shards


@built_once
def _any_waiting(express: bool) -> Select[str]:
    return _waiting(express).limit(1)


@built_once
def _claiming(clock: ColumnElement[float], express: bool, lease_seconds: float) -> Executable:
    best = (
        _waiting(express)
        .join(Account, Account.id == Job.owner_id)
        .order_by(Job.priority >= queue.Priority.REFERENCE, Account.served_at, Job.priority)
        .order_by(Job.total_cost - Job.done_cost, Job.id, Shard.position)
        .limit(1)
        .with_for_update(of=Shard, skip_locked=True)
        .correlate(None)
    )
    return (
        update(Shard)
        .where(Shard.id == best.scalar_subquery(), Shard.worker.is_(None))
        .values(worker=bindparam("claimant"), attempt=Shard.attempt + 1, lease_until=clock + lease_seconds)
        .returning(Shard.job_id, Shard.id, Shard.attempt, Shard.stage, Shard.position, Shard.cost, Shard.losses)
    )


def _update_unless_locked(table: type[Account | Job]) -> Update:
    """Never waits: a claim holds its shard first, against the order in which all others lock."""
    free = select(table.id).where(table.id == bindparam("row")).with_for_update(key_share=True, skip_locked=True)
    return update(table).where(table.id.in_(free.correlate(None)))


@built_once
def _serving_account(clock: ColumnElement[float]) -> Update:
    return _update_unless_locked(Account).values(served_at=clock)


_STARTING_JOB = _update_unless_locked(Job).values(status="running", started_at=bindparam("now"))


def claim(service: Service, worker: str, *, express: bool = False) -> Lease | None:
    """Takes the next shard: of the owner served longest ago, by priority, then of the shortest job.

    Reference methods wait for everybody's other work.
    """
    claimant = {"claimant": worker}
    with service.db.read() as session:
        if session.scalar(_any_waiting(express), claimant) is None:
            return None
    with service.db.write() as session:
        execute = session.connection().execute
        shard = execute(_claiming(service.db.clock, express, service.settings.lease_seconds), claimant).first()
        if shard is None:
            return None
        job = session.get_one(Job, shard.job_id, options=[undefer(Job.plan)])
        execute(_serving_account(service.db.clock), {"row": job.owner_id})
        if job.status == "queued":
            job.started_at = utc_now()
            session.expunge(job)
            execute(_STARTING_JOB, {"row": job.id, "now": job.started_at})
        return Lease(shard.id, shard.attempt, shard.stage, shard.position, shard.cost, shard.losses, job)


def renew(service: Service, lease: Lease, progress: float) -> bool:
    until = service.db.clock + service.settings.lease_seconds
    renewal = update(Shard).where(lease.is_held).values(lease_until=until, progress=progress)
    with service.db.write() as session:
        return session.scalar(renewal.returning(Shard.id)) is not None


def settle(session: Session, lease: Lease, seconds: float) -> Job:
    """Removes the shard, in the transaction that stores what came of it. Returns its job, locked."""
    try:
        lock_dataset(session, lease.job.dataset_id)
    except NotFoundError:
        raise LeaseLostError from None
    if session.scalar(delete(Shard).where(lease.is_held).returning(Shard.id)) is None:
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
            session.info[NEW_SHARDS] = 1
            if shard.losses >= MOST_LOSSES:
                reason = (
                    f"A worker died or went silent on the same piece of this job {MOST_LOSSES} times. "
                    "It may need more memory than the workers have: try fewer rows or a smaller grid."
                )
                queue.end(session, session.get_one(Job, shard.job_id), "failed", reason)


def release_worker(service: Service, worker: str, *, crashed: bool) -> None:
    """Frees the shards of a worker known to be gone. Only a crash counts against them."""
    _release(service, Shard.worker == worker, lost=crashed)


def sweep(service: Service) -> None:
    """Frees expired leases, and sends a message for every shard that waits."""
    _release(service, Shard.lease_until < service.db.clock, lost=True)
    if service.broker:
        with service.db.read() as session:
            waiting = session.scalar(select(func.count()).where(Shard.worker.is_(None)))
        if waiting:
            service.broker.wake(waiting)
