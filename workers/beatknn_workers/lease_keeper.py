"""Renews the leases of a worker's running shards, and fails the job of a shard that is stuck."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from beatknn.services.context import Service
from beatknn.services.jobs import leases
from beatknn.services.jobs.leases import Lease, LeaseLostError
from beatknn.store.database import DATABASE_AWAY
from beatknn_workers.runner import ShardRunner, failing
from beatknn_workers.watchdog import Watchdog

STUCK_SECONDS = 900
STUCK_FACTOR = 30
"""A shard is stuck once it has run for STUCK_SECONDS and for this many times its estimate."""
_RENEW_SECONDS = 0.5
"""Far shorter than a lease, because a renewal also reports progress and notices a cancellation."""


@dataclass(eq=False)
class RunningShard:
    lease: Lease
    started: float = field(default_factory=time.monotonic)
    progress: float = 0.0
    lease_lost: bool = False


class LeaseKeeper:
    def __init__(self, service: Service, on_stuck: Callable[[], None]) -> None:
        """`on_stuck` is called once a stuck shard's job has been failed. Only ending the process stops the shard."""
        self._service, self._on_stuck = service, on_stuck
        self._running: set[RunningShard] = set()

    @contextmanager
    def holding(self, lease: Lease) -> Iterator[RunningShard]:
        shard = RunningShard(lease)
        self._running.add(shard)
        try:
            yield shard
        finally:
            self._running.remove(shard)

    def run(self, watchdog: Watchdog, stop: threading.Event) -> None:
        while not stop.wait(min(self._service.settings.lease_seconds / 4, _RENEW_SECONDS)):
            watchdog.check_in()
            for shard in self._running.copy():
                with suppress(*DATABASE_AWAY):
                    self._look_after(shard)
        watchdog.check_out()

    def _look_after(self, shard: RunningShard) -> None:
        seconds = time.monotonic() - shard.started
        if seconds > max(STUCK_SECONDS, STUCK_FACTOR * shard.lease.cost):
            reason = f"A piece of this job was stopped after {seconds:,.0f} s, far past its estimate."
            with suppress(LeaseLostError):
                ShardRunner(self._service).store(shard.lease, failing(reason), seconds)
            shard.lease_lost = True
            self._on_stuck()
        elif not shard.lease_lost:
            shard.lease_lost = not leases.renew(self._service, shard.lease, shard.progress)
