"""A worker: claims shards and runs them, and lets small jobs pass a long shard.

It has three threads: the main loop, the express loop for small jobs, and the lease keeper. All start with the work and
none later, because `Thread.start` waits for ever if the new thread runs out of memory.
"""

import threading
import time
from collections.abc import Callable

from structlog.contextvars import bound_contextvars

from beatknn.logs import log
from beatknn.services.context import Service
from beatknn.services.jobs import leases
from beatknn.services.jobs.leases import Lease, LeaseLostError
from beatknn.store.database import DATABASE_AWAY, is_disk_full
from beatknn_workers.lease_keeper import LeaseKeeper, RunningShard
from beatknn_workers.runner import ShardRunner
from beatknn_workers.watchdog import Watchdog

_LINGER_SECONDS = 1
"""A job's next stage usually opens within this, so a worker keeps what it has prepared and looks often."""
_BUSY_POLL_SECONDS = 0.005
_IDLE_POLL_SECONDS = 0.025
_POLL_SECONDS_WITH_BROKER = 5
"""A message wakes the worker sooner. It still looks by itself, so jobs go on while the broker is away."""
_EXPRESS_AFTER_SECONDS = 0.5
_GIVE_WAY_SECONDS = 1
"""At each step a long shard waits this long for small jobs, and no longer: they must not starve it."""


class Worker:
    def __init__(
        self,
        service: Service,
        name: str,
        on_stuck: Callable[[], None] = lambda: None,
        watchdog: Watchdog | None = None,
    ) -> None:
        """`on_stuck` is called once a stuck shard's job has been failed. All three threads check in with `watchdog`."""
        self._service, self._name = service, name
        self._keeper, self._watchdog = LeaseKeeper(service, on_stuck), watchdog or Watchdog()
        self._main_shard: RunningShard | None = None
        self._woken, self._idle, self._express_idle = threading.Event(), threading.Event(), threading.Event()
        self._express_idle.set()

    def work(self, *, idle_limit: float = float("inf"), stop: threading.Event | None = None) -> None:
        """Runs shards until none has turned up for `idle_limit` seconds, or `stop` is set."""
        stop, ended = stop or threading.Event(), threading.Event()
        self._watchdog.check_in()
        try:
            threading.Thread(target=self._keeper.run, args=(self._watchdog, ended), daemon=True).start()
            threading.Thread(target=self._express_loop, args=(stop, ended), daemon=True).start()
            self._main_loop(idle_limit, stop)
        finally:
            ended.set()

    def wake(self) -> None:
        """Makes the worker look for shards now. Returns once it is idle, so a busy worker takes no more messages."""
        self._idle.clear()
        self._woken.set()
        self._idle.wait()

    def _main_loop(self, idle_limit: float, stop: threading.Event) -> None:
        runner, last_busy = ShardRunner(self._service), time.monotonic()
        idle_poll = _POLL_SECONDS_WITH_BROKER if self._service.broker else _IDLE_POLL_SECONDS
        while not stop.is_set():
            self._woken.clear()
            express_was_idle = self._express_idle.is_set()
            if self._run_next(runner, express=False, stop=stop):
                last_busy = time.monotonic()
                continue
            idle_seconds = time.monotonic() - last_busy
            if idle_seconds >= idle_limit and express_was_idle:
                return
            if idle_seconds < _LINGER_SECONDS:
                stop.wait(_BUSY_POLL_SECONDS)
            else:
                runner.forget()
                self._idle.set()
                self._woken.wait(idle_poll)

    def _express_loop(self, stop: threading.Event, ended: threading.Event) -> None:
        """Shares this core while a long shard runs, so that a small upload need not wait for its end."""
        runner = ShardRunner(self._service)
        while not ended.wait(_EXPRESS_AFTER_SECONDS / 2):
            self._watchdog.check_in()
            if self._main_shard_is_long():
                self._express_idle.clear()
                while self._main_shard_is_long() and self._run_next(runner, express=True, stop=stop):
                    pass
                runner.forget()
                self._express_idle.set()
        self._watchdog.check_out()

    def _main_shard_is_long(self) -> bool:
        shard = self._main_shard
        # A shard that has crashed a worker runs alone, so that it takes no other with it.
        if shard is None or shard.lease.losses:
            return False
        return time.monotonic() - shard.started >= _EXPRESS_AFTER_SECONDS

    def _run_next(self, runner: ShardRunner, *, express: bool, stop: threading.Event) -> bool:
        """Whether there was a shard to run."""
        self._watchdog.check_in()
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
        # The lease keeper, not the watchdog, judges how long a shard may take.
        with self._keeper.holding(lease) as shard, self._watchdog.allowing(float("inf")):

            def tick(share: float) -> None:
                shard.progress = min(max(float(share), 0.0), 1.0)
                if not express:
                    self._express_idle.wait(_GIVE_WAY_SECONDS)
                if shard.lease_lost or stop.is_set():
                    raise LeaseLostError

            if not express:
                self._main_shard = shard
            try:
                runner.run(lease, tick)
            finally:
                if not express:
                    self._main_shard = None
