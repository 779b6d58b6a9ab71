"""Watches a pool of worker processes, and does the queue's chores.

The pool itself starts and replaces its processes. Its supervisor kills one that has gone silent, frees the shards of
one that has ended, reports the live ones to the database, and frees the leases that have run out anywhere.
"""

import multiprocessing
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess

from beatknn.logs import log
from beatknn.services import queue
from beatknn.services.context import Service
from beatknn.services.datasets import sealed
from beatknn.services.jobs import leases
from beatknn.services.queue import LiveWorkers
from beatknn.store.database import DATABASE_AWAY
from beatknn_workers.process import ENVIRONMENT, LONGEST_START_SECONDS, Node, run_embedded, spare_processes

SILENCE_SECONDS = 20
"""A worker that has sent no heartbeat for this long past a lease is replaced."""
_CHECK_SECONDS = 0.5
_RESTART_SECONDS = 2
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


@dataclass
class _Pulse:
    last_heartbeat: int | None = None
    """None while the process is starting."""
    silent_seconds: float = 0.0
    has_ended: bool = False


class Supervisor:
    def __init__(self, service: Service, node: Node, pids: Callable[[], Collection[int]]) -> None:
        """`pids` gives the processes that the pool has now."""
        self._service, self._node, self._pids = service, node, pids
        self._pulses: dict[int, _Pulse] = {}
        self._starts_fail = False
        self._reported, self._report_due = LiveWorkers(), 0.0
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in (self._listen, self._do_chores)]

    def start(self) -> None:
        self._take_pulses()
        with suppress(*DATABASE_AWAY):
            self._report()
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Shards can be run again, so the workers are ended at once and their shards handed back."""
        self._stopping.set()
        pids = self._pids()
        for pid in pids:
            _kill(pid)  # first, since the chores may be waiting for a lock that it holds
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()
        if self._pulses:  # otherwise it never had a worker, and the database may have no tables yet
            with suppress(*DATABASE_AWAY):
                for pid in {*pids, *self._pulses}:
                    leases.release_worker(self._service, self._node.worker_name(pid), crashed=False)
                queue.withdraw(self._service, self._node.folder.name)
        shutil.rmtree(self._node.folder, ignore_errors=True)

    def _listen(self) -> None:
        """A frozen worker holds a core and perhaps SQLite's lock, so this must not wait for the database."""
        while not self._stopping.wait(_CHECK_SECONDS):
            try:
                self._take_pulses()
            except Exception:
                log.exception("watching the workers failed")

    def _take_pulses(self) -> None:
        pids = self._pids()
        for pid, pulse in self._pulses.copy().items():
            pulse.has_ended = pid not in pids
        for pid in pids:
            pulse = self._pulses.setdefault(pid, _Pulse())
            # Counted, not clocked: time in which we were suspended too is no silence.
            pulse.silent_seconds += _CHECK_SECONDS
            with suppress(FileNotFoundError):
                heartbeat = self._node.heartbeat_file(pid).stat().st_mtime_ns
                if heartbeat != pulse.last_heartbeat:
                    self._starts_fail &= pulse.last_heartbeat is not None
                    pulse.last_heartbeat, pulse.silent_seconds = heartbeat, 0.0
            patience = self._service.settings.lease_seconds + SILENCE_SECONDS
            if pulse.silent_seconds > (patience if pulse.last_heartbeat else LONGEST_START_SECONDS):
                log.warning("worker silent", pid=pid)
                _kill(pid)

    def _do_chores(self) -> None:
        # After an outage every lease looks lost: their holders get time to renew them first.
        sweep_from = 0.0
        while not self._stopping.wait(_CHECK_SECONDS):
            try:
                self._release_ended()
                self._report()
                if time.monotonic() >= sweep_from:
                    leases.sweep(self._service)
                    sealed.close_due(self._service)
            except DATABASE_AWAY:
                sweep_from = time.monotonic() + 3
            except Exception:
                log.exception("sweep failed")

    def _release_ended(self) -> None:
        for pid, pulse in self._pulses.copy().items():
            if pulse.has_ended and not self._stopping.is_set():
                leases.release_worker(self._service, self._node.worker_name(pid), crashed=True)
                log.warning("worker ended", pid=pid)
                self._starts_fail |= pulse.last_heartbeat is None
                self._node.heartbeat_file(pid).unlink(missing_ok=True)
                del self._pulses[pid]

    def _report(self) -> None:
        lease_seconds = self._service.settings.lease_seconds
        pulses = [pulse for pulse in self._pulses.copy().values() if not pulse.has_ended]
        workers = LiveWorkers(
            ready=sum(pulse.last_heartbeat is not None and pulse.silent_seconds <= lease_seconds for pulse in pulses),
            # Workers that fail at every start must not pass for ones that are about to be ready.
            starting=0 if self._starts_fail else sum(pulse.last_heartbeat is None for pulse in pulses),
        )
        if workers != self._reported or (pulses and time.monotonic() >= self._report_due):
            queue.report(self._service, self._node.folder.name, workers)
            self._reported, self._report_due = workers, time.monotonic() + lease_seconds / 3


def _kill(pid: int) -> None:
    with suppress(OSError):  # it has ended already
        os.kill(pid, _KILL)


@contextmanager
def _worker_environment() -> Iterator[None]:
    """Set only while a worker is started: in a study this process is the user's own, and starts their programs too."""
    before = {name: os.environ[name] for name in ENVIRONMENT if name in os.environ}
    os.environ.update(ENVIRONMENT)
    try:
        yield
    finally:
        for name in ENVIRONMENT.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


class _EmbeddedPool:
    """Stands in for Celery's pool where there is no broker. Its processes poll the database."""

    def __init__(self, service: Service, node: Node, size: int, spares: int) -> None:
        self._service, self._node, self._size, self._spares = service, node, size, spares
        self._wakeups = [service.wakeups.add_worker() for _ in range(size + spares)]
        self._started = [self._start(slot) for slot in range(size)]
        self._stopping = threading.Event()
        self._tending = threading.Thread(target=self._tend, daemon=True)
        self._tending.start()

    def pids(self) -> list[int]:
        return [process.pid for process, _ in self._started if process.pid and process.is_alive()]

    def stop_replacing(self) -> None:
        self._stopping.set()

    def join(self) -> None:
        self._tending.join()
        for process, _ in self._started:
            process.kill()
            process.join()

    def _start(self, slot: int) -> tuple[BaseProcess, float]:
        arguments = self._service.settings, self._node, slot >= self._size, self._service.wakeups, self._wakeups[slot]
        process = multiprocessing.get_context("spawn").Process(target=run_embedded, args=arguments)
        with _worker_environment():
            process.start()
        log.info("worker started", pid=process.pid)
        return process, time.monotonic()

    def _tend(self) -> None:
        while not self._stopping.wait(_CHECK_SECONDS):
            for slot, (process, since) in enumerate(self._started):
                if not process.is_alive() and time.monotonic() - since > _RESTART_SECONDS:
                    self._started[slot] = self._start(slot)
            with suppress(*DATABASE_AWAY):
                if self._needs_a_spare():
                    self._started.append(self._start(len(self._started)))

    def _needs_a_spare(self) -> bool:
        """A spare costs memory, and seconds to start. The first comes with a large job, the next when a run waits."""
        n_spares = len(self._started) - self._size
        if n_spares == self._spares or not leases.large_job_is_running(self._service):
            return False
        return not n_spares or leases.small_run_is_waiting(self._service)


@contextmanager
def embedded_workers(service: Service, count: int, *, with_spares: bool = True) -> Iterator[None]:
    """That many worker processes, and their supervisor. With none, it still does the queue's chores."""
    node = Node.create()
    pool = _EmbeddedPool(service, node, count, spare_processes(count) if with_spares else 0)
    supervisor = Supervisor(service, node, pool.pids)
    supervisor.start()
    try:
        yield
    finally:
        pool.stop_replacing()
        supervisor.stop()
        pool.join()
