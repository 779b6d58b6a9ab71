"""The queue in the database: a job's life from queued to ended, which workers are alive, and how far jobs have come.

Whoever changes a job holds its dataset's lock.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.orm import Session

from beatknn import __version__
from beatknn.job_status import ACTIVE, LARGE, SMALL, Status
from beatknn.logs import log
from beatknn.services.context import ENDED_A_JOB, NEW_SHARDS, Service
from beatknn.services.schemas import Progress
from beatknn.staged import Batched, Staged, estimated_seconds
from beatknn.store import blobs
from beatknn.store.database import clock_of
from beatknn.store.tables import Job, Json, Shard, WorkerReport, utc_now


class Priority(IntEnum):
    """The order of an owner's jobs."""

    AWAITED = 0
    """A run, or a verdict."""
    SECONDARY = 1
    """The complexity, or a learning curve that was asked for."""
    BACKGROUND = 2
    """What the service starts unasked. It waits for everybody's other work, and uses no quota of the queue."""


SMALL_SECONDS = 15
IS_SMALL = (Job.total_cost <= SMALL_SECONDS) & (Job.priority < Priority.BACKGROUND)


def queue_of(job: Job) -> str:
    """A job is small if it is quick and somebody waits for it. `IS_SMALL` says the same in SQL."""
    return SMALL if job.total_cost <= SMALL_SECONDS and job.priority < Priority.BACKGROUND else LARGE


@dataclass(frozen=True)
class Plan:
    """Estimated core-seconds by stage and shard. The last stage is one shard that stores the result."""

    stages: list[list[float]]
    output_bytes: int = 0
    """About what its shards write. Only tuning estimates it: no other work can write far more than its input."""

    @classmethod
    def of(cls, work: Staged[Any], output_bytes: int = 0) -> "Plan":
        batched = Batched(work)
        stages = [[float(cost) for cost in stage] for stage in batched.stages]
        return cls([*stages, [batched.finish_seconds + 0.01 + 0.02 * float(estimated_seconds(work))]], output_bytes)

    @classmethod
    def of_job(cls, job: Job) -> "Plan":
        return cls(job.plan["stages"], job.plan.get("output_bytes", 0))

    @property
    def seconds(self) -> float:
        return sum(map(sum, self.stages))

    def as_json(self) -> Json:
        return {**asdict(self), "version": __version__}


NOTHING_TO_COMPUTE = Plan([[0.01]])
"""The plan of a job that only concludes, such as a verdict."""


_ANY_SHARD = select(Shard.id).where(Shard.job_id == bindparam("job")).limit(1)
_DELETE_SHARDS = delete(Shard).where(Shard.job_id == bindparam("job"))
_WAITING_FOR = select(Job).where(Job.after_id == bindparam("job"), Job.status == "queued")


def outputs_folder(job_id: str) -> str:
    return f"shards/{job_id}"


def output_blob(job_id: str, stage: int, position: int) -> str:
    return f"{outputs_folder(job_id)}/{stage}/{position}"


def enqueue(
    session: Session,
    job_id: str,
    *,
    kind: str,
    dataset_id: str,
    owner_id: str,
    plan: Plan,
    priority: Priority,
    parameters: Json | None = None,
    after_id: str | None = None,
    later_seconds: float = 0.0,
) -> Job:
    """`later_seconds` is work that `continue_as` will add."""
    job = Job(
        id=job_id,
        kind=kind,
        dataset_id=dataset_id,
        owner_id=owner_id,
        priority=int(priority),
        parameters=parameters or {},
        plan=plan.as_json(),
        total_cost=plan.seconds + later_seconds,
        after_id=after_id,
    )
    session.add(job)
    session.flush()
    _open_unless_waiting(session, job)
    log.info("job queued", job_id=job_id, kind=kind, estimated_seconds=round(job.total_cost, 2))
    return job


def _open_unless_waiting(session: Session, job: Job) -> None:
    if job.after_id is None or session.scalar(select(Job.status).where(Job.id == job.after_id)) == "done":
        _open_stage(session, job, 0)


def _open_stage(session: Session, job: Job, first: int) -> None:
    stages = job.plan["stages"]
    stage = next(stage for stage in range(first, len(stages)) if stages[stage])
    session.add_all(
        Shard(job_id=job.id, stage=stage, position=position, cost=cost) for position, cost in enumerate(stages[stage])
    )
    announce(session, job)


def announce(session: Session, job: Job) -> None:
    """Has the workers told, after the commit, that this job has a shard for them."""
    session.info.setdefault(NEW_SHARDS, {}).setdefault(queue_of(job), job.id)


def advance(session: Session, job: Job, finished_stage: int) -> None:
    """Opens the next stage if that was this stage's last shard."""
    if not session.scalar(_ANY_SHARD, {"job": job.id}):
        _open_stage(session, job, finished_stage + 1)


def clear_work(session: Session, job: Job) -> None:
    """Deletes the job's shards and their outputs."""
    session.execute(_DELETE_SHARDS, {"job": job.id})
    blobs.drop_folder(session, job.dataset_id, outputs_folder(job.id))


def continue_as(session: Session, job: Job, kind: str, plan: Plan) -> None:
    """Goes on, under the same id, with other work."""
    clear_work(session, job)
    job.kind, job.plan, job.total_cost = kind, plan.as_json(), job.done_cost + plan.seconds
    _open_stage(session, job, 0)


def restart(session: Session, job: Job) -> None:
    """Queues a stopped job again from its first stage, with the jobs that failed because it had stopped."""
    job.status, job.error = "queued", None
    job.created_at, job.started_at, job.finished_at = utc_now(), None, None
    job.total_cost, job.done_cost, job.spent_seconds = Plan.of_job(job).seconds, 0.0, 0.0
    job.parameters = {name: value for name, value in job.parameters.items() if name != "restarts"}
    _open_unless_waiting(session, job)
    log.info("job queued again", job_id=job.id, kind=job.kind)
    for waiting in session.scalars(select(Job).where(Job.after_id == job.id, Job.status == "failed")).all():
        restart(session, waiting)


def discard(session: Session, job_id: str) -> None:
    """Removes the job, if there is one, as though it had never been queued."""
    if job := session.get(Job, job_id):
        clear_work(session, job)
        session.delete(job)
        session.flush()


def end(session: Session, job: Job, status: Status, error: str | None = None) -> None:
    """Ends the job, and starts or fails the jobs that wait for it."""
    if job.status not in ACTIVE:
        return
    clear_work(session, job)
    job.status, job.error, job.finished_at = status, error, utc_now()
    session.info[ENDED_A_JOB] = True
    log.info("job ended", job_id=job.id, kind=job.kind, status=status, error=error)
    for waiting in session.scalars(_WAITING_FOR, {"job": job.id}).all():
        if status == "done":
            _open_stage(session, waiting, 0)
        else:
            ending = "was cancelled" if status == "cancelled" else "failed"
            end(session, waiting, "failed", f"The baseline {ending}. Run this again to restart both.")


# Which worker processes are alive. Each supervisor reports its own, and a report lapses as a lease does.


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


# How far jobs have come.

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
