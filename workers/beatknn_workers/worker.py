"""A worker: claims one shard at a time, runs it, and renews its lease meanwhile.

Its threads all start before its work does, because `Thread.start` waits for ever if the new thread runs out of memory.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from structlog.contextvars import bound_contextvars
from threadpoolctl import threadpool_limits

from beatknn.job_status import LARGE, QUEUES, SMALL
from beatknn.logs import log
from beatknn.services.context import Service
from beatknn.services.jobs import leases
from beatknn.services.jobs.leases import Lease, LeaseLostError
from beatknn.services.queue import queue_of
from beatknn.store.database import DATABASE_AWAY, is_disk_full
from beatknn_workers.runner import ShardRunner, failing

STUCK_SECONDS = 900
STUCK_FACTOR = 30
"""A shard is stuck once it has run for STUCK_SECONDS and for this many times its estimate."""
STALL_SECONDS = 10
"""A worker counts as hung while a claim or a renewal has taken longer than this."""
_RENEW_SECONDS = 0.5
"""Far shorter than a lease, because a renewal also reports progress and notices a cancellation."""
_LINGER_SECONDS = 1
"""A job's next stage usually opens within this, so a worker keeps what it has prepared and looks often."""
_BUSY_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.005, 0.025


@dataclass
class _RunningShard:
    lease: Lease
    started: float = field(default_factory=time.monotonic)
    progress: float = 0.0
    lease_lost: bool = False


class Worker:
    def __init__(
        self, service: Service, name: str, on_stuck: Callable[[], None] = lambda: None, behind: Executor | None = None
    ) -> None:
        """`behind` runs the shards of large jobs, at a lower priority.

        `on_stuck` is called once a stuck shard's job has been failed. Only ending the process stops that shard.
        """
        self.service, self._name, self._on_stuck, self._behind = service, name, on_stuck, behind
        self._runner, self._one_at_a_time = ShardRunner(service), threading.Lock()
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
                if lease and self._behind and queue_of(lease.job) == LARGE:
                    self._behind.submit(self._run, lease).result()
                elif lease:
                    self._run(lease)
                return lease
        except DATABASE_AWAY as error:
            self._wait_for_the_database(error)  # if a shard was held, its lease runs out and it is run again
            return None

    def work(
        self, *, idle_limit: float = float("inf"), stop: threading.Event | None = None, spare: bool = False
    ) -> None:
        """Polls the database for shards until none has turned up for `idle_limit` seconds, or `stop` is set.

        A spare worker takes only small jobs, and only while a large one occupies another worker.
        """
        self._stop, self._last_busy = stop or threading.Event(), time.monotonic()
        with self.keeping_leases():
            while not self._stop.is_set():
                if (self._is_needed() and self.run_next([SMALL])) if spare else self.run_next():
                    continue
                idle_seconds = time.monotonic() - self._last_busy
                if idle_seconds >= idle_limit:
                    return
                self._stop.wait(_BUSY_POLL_SECONDS if idle_seconds < _LINGER_SECONDS else _IDLE_POLL_SECONDS)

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
            if shard.lease_lost or self._stop.is_set():
                raise LeaseLostError

        try:
            with bound_contextvars(job_id=lease.job.id, stage=lease.stage, shard=lease.position):
                self._runner.run(lease, tick)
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
        seconds = time.monotonic() - shard.started
        if seconds > max(STUCK_SECONDS, STUCK_FACTOR * shard.lease.cost):
            reason = f"A piece of this job was stopped after {seconds:,.0f} s, far past its estimate."
            with suppress(LeaseLostError):
                self._runner.store(shard.lease, failing(reason), seconds)
            shard.lease_lost = True
            self._on_stuck()
        elif not shard.lease_lost:
            shard.lease_lost = not leases.renew(self.service, shard.lease, shard.progress)


@contextmanager
def thread_workers(service: Service, count: int) -> Iterator[None]:
    """Workers as threads of this process, for commands that run with no server."""
    stop = threading.Event()
    threads = [
        threading.Thread(target=Worker(service, f"thread/{index}").work, kwargs={"stop": stop}, daemon=True)
        for index in range(count)
    ]
    with threadpool_limits(1):
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
        for thread in threads:
            thread.join()
