"""A worker: claims shards, keeps their leases alive, and lets small jobs pass a long shard."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from structlog.contextvars import bound_contextvars

from beatknn.logs import log
from beatknn.services.context import Service
from beatknn.services.jobs import leases
from beatknn.services.jobs.leases import Lease, LeaseLostError
from beatknn.store.database import DATABASE_AWAY, is_disk_full
from beatknn_workers.runner import ShardRunner, failing

LINGER_SECONDS = 1
"""A job's next stage usually opens within this, so a worker keeps what it has prepared and looks often."""
_BUSY_POLL_SECONDS = 0.01
_IDLE_POLL_SECONDS = 0.05
_EXPRESS_AFTER_SECONDS = 0.5
_GIVE_WAY_SECONDS = 1
"""At each step a long shard waits this long for small jobs, and no longer: they must not starve it."""
STUCK_SECONDS = 900
STUCK_FACTOR = 30
"""A shard is stuck once it has run for STUCK_SECONDS and for this many times its estimate."""


class Worker:
    def __init__(self, service: Service, name: str, on_stuck: Callable[[], None] = lambda: None) -> None:
        """`on_stuck` is called once a stuck shard's job has been failed. Only ending the process stops it."""
        self._service, self._name, self._on_stuck = service, name, on_stuck
        self._runner, self._no_small_job = ShardRunner(service), threading.Event()
        self._no_small_job.set()

    def work(self, *, idle_limit: float = float("inf"), stop: threading.Event | None = None) -> None:
        """Runs shards until none has turned up for `idle_limit` seconds, or `stop` is set."""
        stop, last_busy = stop or threading.Event(), time.monotonic()
        while not stop.is_set():
            if self._run_next(self._runner, express=False, stop=stop):
                last_busy = time.monotonic()
                continue
            idle = time.monotonic() - last_busy
            if idle >= LINGER_SECONDS:
                self._runner.forget()
            if idle >= idle_limit:
                return
            stop.wait(_BUSY_POLL_SECONDS if idle < LINGER_SECONDS else _IDLE_POLL_SECONDS)

    def _run_next(self, runner: ShardRunner, *, express: bool, stop: threading.Event) -> bool:
        try:
            lease = leases.claim(self._service, self._name, express=express)
            if lease is not None:
                with bound_contextvars(job_id=lease.job.id, stage=lease.stage, shard=lease.position):
                    self._run(runner, lease, express=express, stop=stop)
        except DATABASE_AWAY as error:
            # If a shard was held, its lease runs out and it is run again.
            log.warning("disk full" if is_disk_full(error) else "database unreachable", error=type(error).__name__)
            time.sleep(1)
            return False
        return lease is not None

    def _run(self, runner: ShardRunner, lease: Lease, *, express: bool, stop: threading.Event) -> None:
        ended, lost, progress = threading.Event(), threading.Event(), 0.0

        def tick(share: float) -> None:
            nonlocal progress
            progress = min(max(float(share), 0.0), 1.0)
            if not express:
                self._no_small_job.wait(_GIVE_WAY_SECONDS)
            if lost.is_set() or stop.is_set():
                raise LeaseLostError

        threading.Thread(target=self._keep_alive, args=(lease, lambda: progress, ended, lost), daemon=True).start()
        if not express and lease.losses == 0:
            threading.Thread(target=self._serve_small_jobs, args=(ended, stop), daemon=True).start()
        try:
            runner.run(lease, tick)
        finally:
            ended.set()

    def _keep_alive(
        self, lease: Lease, progress: Callable[[], float], ended: threading.Event, lost: threading.Event
    ) -> None:
        started = time.monotonic()
        while not ended.wait(min(self._service.settings.lease_seconds / 4, 0.5)):
            seconds = time.monotonic() - started
            try:
                if seconds > max(STUCK_SECONDS, STUCK_FACTOR * lease.cost):
                    reason = f"A piece of this job was stopped after {seconds:,.0f} s, far past its estimate."
                    with suppress(LeaseLostError):
                        self._runner.store(lease, failing(reason), seconds)
                    self._on_stuck()
                    return
                if not lost.is_set() and not leases.renew(self._service, lease, progress()):
                    lost.set()
            except DATABASE_AWAY:
                continue

    def _serve_small_jobs(self, ended: threading.Event, stop: threading.Event) -> None:
        """Shares this core while a long shard runs, so that a small upload need not wait for its end."""
        runner = ShardRunner(self._service)
        ended.wait(_EXPRESS_AFTER_SECONDS)
        while not ended.is_set():
            self._no_small_job.clear()
            while not ended.is_set() and self._run_next(runner, express=True, stop=stop):
                pass
            self._no_small_job.set()
            ended.wait(_EXPRESS_AFTER_SECONDS / 2)
