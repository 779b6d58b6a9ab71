"""Keeps worker processes running, reports on them, frees the shards of those that end, and sweeps the queue."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from beatknn.logs import log
from beatknn.services import queue
from beatknn.services.boards import seals
from beatknn.services.context import Service
from beatknn.services.jobs import leases
from beatknn.services.queue import LiveWorkers
from beatknn.settings import Settings
from beatknn.store.database import DATABASE_AWAY
from beatknn_workers.pipes import READY

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_CHECK_SECONDS = 0.5
_SHORTEST_LIFE_SECONDS = 5
SILENCE_SECONDS = 20
"""A worker that has sent no heartbeat for this long past a lease is replaced."""


class _Child:
    def __init__(self, settings: Settings, slot: int, *, after_failed_start: bool = False) -> None:
        self.after_failed_start, self.is_ready, self.silent_seconds = after_failed_start, False, 0.0
        self.name, self.started = f"{socket.gethostname()}/{secrets.token_hex(4)}/{slot}", time.monotonic()
        self.process = subprocess.Popen(
            # -P: a file in the user's folder must not stand in for a module.
            [sys.executable, "-P", "-m", "beatknn_workers.process", self.name],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **_ONE_THREAD},
        )
        assert self.process.stdin is not None
        with suppress(OSError):  # it has ended already
            self.process.stdin.write(settings.model_dump_json().encode() + b"\n")
        threading.Thread(target=self._listen, daemon=True).start()
        log.info("worker started", worker=self.name, pid=self.process.pid)

    def _listen(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as pipe:
            while heartbeats := pipe.read(64):
                self.is_ready, self.silent_seconds = heartbeats.endswith(READY), 0.0

    def reap(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin is not None
        self.process.stdin.close()


class Supervisor:
    def __init__(self, service: Service, workers: int) -> None:
        self._service, self._size = service, workers
        self._children: list[_Child] = []
        self._id, self._reported, self._report_due = secrets.token_hex(12), LiveWorkers(), 0.0
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._watch, self._end_silent)]

    def __enter__(self) -> "Supervisor":
        self._children = [_Child(self._service.settings, slot) for slot in range(self._size)]
        with suppress(*DATABASE_AWAY):
            self._report()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Shards can be run again, so workers are ended at once and their shards handed back."""
        self._stopping.set()
        for child in self._children:
            child.process.kill()  # first, since the sweep may be waiting for a lock that it holds
        for thread in self._threads:
            thread.join()
        for child in self._children:
            child.reap()
        with suppress(*DATABASE_AWAY):
            for child in self._children:
                leases.release_worker(self._service, child.name, crashed=False)
            queue.withdraw(self._service, self._id)

    def _end_silent(self) -> None:
        """A frozen worker holds a core and perhaps SQLite's lock, so this must not wait for the database."""
        while not self._stopping.wait(_CHECK_SECONDS):
            for child in self._children:
                # Counted, not clocked: time in which we were suspended too is no silence.
                child.silent_seconds += _CHECK_SECONDS
                too_long = child.silent_seconds > self._service.settings.lease_seconds + SILENCE_SECONDS
                if too_long and child.process.poll() is None:
                    log.warning("worker silent", worker=child.name)
                    child.process.kill()

    def _replace_ended(self) -> None:
        for slot, child in enumerate(self._children):
            code = child.process.poll()
            if code is None or self._stopping.is_set():
                continue
            leases.release_worker(self._service, child.name, crashed=code != -signal.SIGTERM)
            if time.monotonic() - child.started > _SHORTEST_LIFE_SECONDS:
                log.warning("worker ended", worker=child.name, code=code)
                child.reap()
                self._children[slot] = _Child(self._service.settings, slot, after_failed_start=not child.is_ready)

    def _report(self) -> None:
        lease_seconds = self._service.settings.lease_seconds
        alive = [c for c in self._children if c.process.poll() is None and c.silent_seconds <= lease_seconds]
        workers = LiveWorkers(
            ready=sum(child.is_ready for child in alive),
            # A worker that fails at every start must not pass for one that is about to be ready.
            starting=sum(not (child.is_ready or child.after_failed_start) for child in alive),
        )
        if workers != self._reported or (alive and time.monotonic() >= self._report_due):
            queue.report(self._service, self._id, workers)
            self._reported, self._report_due = workers, time.monotonic() + lease_seconds / 3

    def _watch(self) -> None:
        # After an outage every lease looks lost: their holders get time to renew them first.
        sweep_from = 0.0
        while not self._stopping.wait(_CHECK_SECONDS):
            try:
                self._replace_ended()
                self._report()
                if time.monotonic() >= sweep_from:
                    leases.sweep(self._service)
                    seals.close_due(self._service)
            except DATABASE_AWAY:
                sweep_from = time.monotonic() + 3
            except Exception:
                log.exception("sweep failed")
