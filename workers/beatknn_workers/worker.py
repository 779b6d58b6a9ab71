"""A worker: claims one shard at a time, runs it, and renews its lease meanwhile.

Its threads all start before its work does, because `Thread.start` waits for ever if the new thread runs out of memory.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from sqlalchemy.orm import Session
from structlog.contextvars import bound_contextvars
from threadpoolctl import threadpool_limits

from beatknn import __version__
from beatknn.errors import BeatknnError
from beatknn.job_status import LARGE, QUEUES, SMALL
from beatknn.logs import log
from beatknn.services import queue, stored
from beatknn.services.context import Service
from beatknn.services.jobs import COMPLEXITY, Commit, Kind, entries, leases, store_within_quota, tuning
from beatknn.services.jobs.leases import Lease, LeaseLostError, settle
from beatknn.services.wakeups import Wakeup
from beatknn.staged import Arrays, Batched, Staged, Tick, available_cores
from beatknn.store import blobs
from beatknn.store.database import DATABASE_AWAY, is_disk_full
from beatknn.store.tables import Job

KINDS: dict[str, Kind] = {
    "tune": tuning.TUNE,
    "cheap": tuning.VARIANTS,
    "sealed": tuning.SEALED,
    "learning_curve": tuning.LEARNING_CURVE,
    "complexity": COMPLEXITY,
    "reference": entries.REFERENCE,
    "verdict": entries.VERDICT,
}

_RETRY_SECONDS = 0.5
_MOST_RESTARTS = 5
STUCK_SECONDS = 900
STUCK_FACTOR = 30
"""A shard is stuck once it has run for STUCK_SECONDS and for this many times its estimate."""
STALL_SECONDS = 10
"""A worker counts as hung while a claim or a renewal has taken longer than this."""
_RENEW_SECONDS = 0.5
"""Far shorter than a lease, because a renewal also reports progress and notices a cancellation."""
_PAUSE_FACTOR = 9
"""While small jobs fill the cores, a large one pauses this many times as long as it computes, so it never stops."""
_LINGER_SECONDS = 1
"""A job's next stage usually opens within this, so a worker keeps what it has prepared."""
_POLL_SECONDS = 0.1
"""Between two looks for a shard, unless a wakeup comes."""


@dataclass
class _RunningShard:
    lease: Lease
    started: float = field(default_factory=time.monotonic)
    progress: float = 0.0
    lease_lost: bool = False
    has_room: threading.Event = field(default_factory=threading.Event)
    """Clear while the shard should leave the cores to small jobs."""
    paused_since: float | None = None
    resumed_at: float = field(default_factory=time.process_time)

    def __post_init__(self) -> None:
        self.has_room.set()

    def seconds(self) -> float:
        """Since it began, without its pauses."""
        return (self.paused_since or time.monotonic()) - self.started

    def give_way(self) -> None:
        """A low priority is not enough: Linux lets it keep one core while small jobs queue for the other."""
        if not self.has_room.is_set():
            self.paused_since = time.monotonic()
            self.has_room.wait(_PAUSE_FACTOR * (time.process_time() - self.resumed_at))
            self.started, self.paused_since = self.started + time.monotonic() - self.paused_since, None
        self.resumed_at = time.process_time()


class Worker:
    def __init__(
        self, service: Service, name: str, on_stuck: Callable[[], None] = lambda: None, behind: Executor | None = None
    ) -> None:
        """`behind` computes the shards of large jobs, at a lower priority.

        `on_stuck` is called once a stuck shard's job has been failed. Only ending the process stops that shard.
        """
        self.service, self._name, self._on_stuck = service, name, on_stuck
        self._runner, self._one_at_a_time = ShardRunner(service, behind), threading.Lock()
        self._shard: _RunningShard | None = None
        self._last_busy = time.monotonic()
        self._asking_since: dict[int, float] = {}
        self._stop = threading.Event()

    def run_next(self, queues: Sequence[str] = QUEUES, job_id: str | None = None) -> Lease | None:
        """Runs the next shard of these queues, and returns its lease. With `job_id`, only if it is that job's turn."""
        try:
            with self._one_at_a_time:
                with self._asking_the_database():
                    lease = leases.claim(self.service, self._name, queues, job_id)
                    leases.offer_next(self.service, queues)
                if lease:
                    self._run(lease)
                return lease
        except DATABASE_AWAY as error:
            self._wait_for_the_database(error)  # if a shard was held, its lease runs out and it is run again
            return None

    def work(
        self,
        *,
        idle_limit: float = float("inf"),
        stop: threading.Event | None = None,
        spare: bool = False,
        wakeup: Wakeup | None = None,
    ) -> None:
        """Polls the database for shards until none has turned up for `idle_limit` seconds, or `stop` is set.

        A spare worker takes only small jobs, and only while a large one occupies another worker.
        """
        self._stop, self._last_busy = stop or threading.Event(), time.monotonic()
        with self.keeping_leases():
            while not self._stop.is_set():
                if (self._is_needed() and self.run_next([SMALL])) if spare else self.run_next():
                    continue
                if time.monotonic() - self._last_busy >= idle_limit:
                    return
                (wakeup or self._stop).wait(_POLL_SECONDS)

    @contextmanager
    def keeping_leases(self) -> Iterator[None]:
        """Starts the thread that renews leases. Call `run_next` inside it."""
        ended = threading.Event()
        threading.Thread(target=self._keep_leases, args=(ended,), daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def is_hung(self) -> bool:
        return any(time.monotonic() - since > STALL_SECONDS for since in self._asking_since.copy().values())

    @contextmanager
    def _asking_the_database(self) -> Iterator[None]:
        self._asking_since[threading.get_ident()] = time.monotonic()
        try:
            yield
        finally:
            del self._asking_since[threading.get_ident()]

    def _wait_for_the_database(self, error: Exception) -> None:
        log.warning("disk full" if is_disk_full(error) else "database unreachable", error=type(error).__name__)
        self._stop.wait(1)

    def _is_needed(self) -> bool:
        try:
            with self._asking_the_database():
                return leases.large_job_is_running(self.service)
        except DATABASE_AWAY as error:
            self._wait_for_the_database(error)
            return False

    def _run(self, lease: Lease) -> None:
        self._shard = shard = _RunningShard(lease)

        def tick(share: float) -> None:
            shard.progress = min(max(float(share), 0.0), 1.0)
            shard.give_way()
            if shard.lease_lost or self._stop.is_set():
                raise LeaseLostError

        try:
            with bound_contextvars(job_id=lease.job.id, stage=lease.stage, shard=lease.position):
                self._runner.run(lease, tick, shard.seconds)
        finally:
            self._shard, self._last_busy = None, time.monotonic()

    def _keep_leases(self, ended: threading.Event) -> None:
        while not ended.wait(min(self.service.settings.lease_seconds / 4, _RENEW_SECONDS)):
            if shard := self._shard:
                with suppress(*DATABASE_AWAY), self._asking_the_database():
                    self._look_after(shard)
            elif time.monotonic() - self._last_busy > _LINGER_SECONDS:
                self._runner.forget()

    def _look_after(self, shard: _RunningShard) -> None:
        seconds = shard.seconds()
        if seconds > max(STUCK_SECONDS, STUCK_FACTOR * shard.lease.cost):
            reason = f"A piece of this job was stopped after {seconds:,.0f} s, far past its estimate."
            with suppress(LeaseLostError):
                self._runner.store(shard.lease, _failing(reason), seconds)
            shard.lease_lost = True
            self._on_stuck()
        elif not shard.lease_lost:
            shard.lease_lost = not leases.renew(self.service, shard.lease, shard.progress)
        may_pause = queue.queue_of(shard.lease.job) == LARGE and not shard.lease_lost
        if may_pause and self._small_jobs_fill_the_cores(were_filled=not shard.has_room.is_set()):
            shard.has_room.clear()
        else:
            shard.has_room.set()

    def _small_jobs_fill_the_cores(self, were_filled: bool) -> bool:
        """If they just did, a core that is free now is probably only between two shards."""
        return leases.small_shards_beside(self.service, self._name) >= max(available_cores() - were_filled, 1)


@contextmanager
def thread_workers(service: Service, count: int) -> Iterator[None]:
    """Workers as threads of this process, for commands that run with no server."""
    stop, workers = threading.Event(), [Worker(service, f"thread/{index}") for index in range(count)]
    works = [partial(worker.work, stop=stop, wakeup=service.wakeups.add_worker()) for worker in workers]
    threads = [threading.Thread(target=work, daemon=True) for work in works]
    with threadpool_limits(1):
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            service.wakeups.wake_workers()
        for thread in threads:
            thread.join()


# Running one shard, and storing what came of it.


def _failing(reason: str) -> Commit:
    return lambda session, job: queue.end(session, job, "failed", reason)


def _failing_with(error: Exception) -> Commit:
    """A shard is deterministic: another attempt would meet the same error."""
    if isinstance(error, BeatknnError):
        return _failing(str(error))
    if isinstance(error, MemoryError):
        return _failing("This job needs more memory than a worker has. Try fewer rows or a smaller grid.")
    if is_disk_full(error):
        return _failing("The database's disk is full. Start this again once there is room.")
    log.error("shard failed", exc_info=error)
    return _failing(f"The service met an internal error ({type(error).__name__}). Its log has more.")


def _restarting(plan: queue.Plan) -> Commit:
    def commit(session: Session, job: Job) -> None:
        restarts = job.parameters.get("restarts", 0) + 1
        job.parameters = {**job.parameters, "restarts": restarts}
        if restarts > _MOST_RESTARTS:
            reason = "The workers run different versions of beatknn. Start this again once they agree."
            queue.end(session, job, "failed", reason)
        else:
            log.info("job restarted: another version planned it")
            queue.continue_as(session, job, job.kind, plan)

    return commit


@dataclass
class ShardRunner:
    service: Service
    behind: Executor | None = None
    _last_work: tuple[tuple[str, str], Staged[Any]] | None = None

    def run(self, lease: Lease, tick: Tick, seconds: Callable[[], float]) -> None:
        compute = partial(self._patiently, lambda: self._compute(lease, tick))
        behind = self.behind if queue.queue_of(lease.job) == LARGE else None
        try:
            try:
                commit = behind.submit(copy_context().run, compute).result() if behind else compute()
                # Always at the higher priority, since others wait for its locks.
                self.store(lease, commit, seconds())
            except Exception as error:
                away = isinstance(error, DATABASE_AWAY) and not is_disk_full(error)
                if away or isinstance(error, LeaseLostError):
                    raise
                self.forget()
                self.store(lease, _failing_with(error), seconds())
        except LeaseLostError:
            log.info("shard dropped: its lease is gone")

    def store(self, lease: Lease, commit: Commit, seconds: float) -> None:
        """Result and state go in one transaction, and only while the lease is held."""

        def write() -> None:
            with self.service.transaction() as session:
                commit(session, settle(session, lease, seconds))

        self._patiently(write)

    def forget(self) -> None:
        self._last_work = None

    def _patiently(self, step: Callable[[], Any]) -> Any:
        """Waits out an absent database for as long as the lease could last."""
        deadline = None
        while True:
            try:
                return step()
            except DATABASE_AWAY as error:
                deadline = deadline or time.monotonic() + self.service.settings.lease_seconds
                if is_disk_full(error) or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)

    def _work(self, job: Job, data: stored.LoadedDataset) -> Staged[Any]:
        """Kept from one shard of a job to the next, with whatever it has prepared."""
        last = self._last_work
        if last is None or last[0] != (job.id, job.kind):
            last = self._last_work = None  # its memory is free before the next is made
            last = self._last_work = (job.id, job.kind), KINDS[job.kind].work(data, job)
        return last[1]

    def _compute(self, lease: Lease, tick: Tick) -> Commit:
        job, data = lease.job, stored.load_data(self.service, lease.job.dataset_id)
        unbatched = self._work(job, data)
        work, plan = Batched(unbatched), queue.Plan.of(unbatched)
        if job.plan["version"] != __version__ or [*map(len, job.plan["stages"])] != [*map(len, plan.stages)]:
            return _restarting(plan)

        @lru_cache(1)  # a batch's output is asked for once for each of its parts
        def outputs(stage: int, position: int) -> Arrays:
            return blobs.load(self.service.db, job.dataset_id, queue.output_blob(job.id, stage, position))

        if lease.stage == len(plan.stages) - 1:
            self.forget()
            return KINDS[job.kind].conclude(self.service, data, job, work.finish(outputs, tick))
        packed = blobs.pack(work.run_shard(lease.stage, lease.position, outputs, tick))

        def commit(session: Session, job: Job) -> None:
            if job.spent_seconds > job.parameters.get("stop_after", float("inf")):
                reason = f"Stopped after {job.spent_seconds:,.0f} core-seconds, far past its time budget."
                queue.end(session, job, "cancelled", reason)
                return
            name = queue.output_blob(job.id, lease.stage, lease.position)
            store_within_quota(session, self.service.settings, job, name, packed)
            queue.advance(session, job, lease.stage)

        return commit
