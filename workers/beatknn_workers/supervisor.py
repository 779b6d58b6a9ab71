"""Keeps worker processes running, frees the shards of those that end, and sweeps the queue."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from beatknn.logs import log
from beatknn.services.context import Service
from beatknn.services.jobs import leases
from beatknn.store.database import DATABASE_AWAY

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_CHECK_SECONDS = 0.5
_SHORTEST_LIFE_SECONDS = 5


@dataclass
class _Child:
    name: str
    process: "subprocess.Popen[bytes]"
    started: float

    def reap(self) -> None:
        self.process.kill()
        self.process.wait()
        if self.process.stdin:
            with suppress(BrokenPipeError):
                self.process.stdin.close()


class Supervisor:
    def __init__(self, service: Service, workers: int) -> None:
        self._service, self._size = service, workers
        self._children: list[_Child] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="supervisor", daemon=True)

    def __enter__(self) -> "Supervisor":
        self._children = [self._spawn(slot) for slot in range(self._size)]
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Shards can be run again, so workers are ended at once and their shards handed back."""
        self._stopping.set()
        self._thread.join()
        for child in self._children:
            child.reap()
        with suppress(*DATABASE_AWAY):
            for child in self._children:
                leases.release_worker(self._service, child.name, crashed=False)

    def _spawn(self, slot: int) -> _Child:
        name = f"{socket.gethostname()}/{secrets.token_hex(4)}/{slot}"
        process = subprocess.Popen(
            # -P: a file in the user's folder must not stand in for a module.
            [sys.executable, "-P", "-m", "beatknn_workers.process", name],
            stdin=subprocess.PIPE,
            env={**os.environ, **_ONE_THREAD},
        )
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.write(self._service.settings.model_dump_json().encode() + b"\n")
            process.stdin.flush()
        log.info("worker started", worker=name, pid=process.pid)
        return _Child(name, process, time.monotonic())

    def _replace_ended(self) -> None:
        for slot, child in enumerate(self._children):
            code = child.process.poll()
            if code is None:
                continue
            leases.release_worker(self._service, child.name, crashed=code != -signal.SIGTERM)
            if time.monotonic() - child.started > _SHORTEST_LIFE_SECONDS:
                log.warning("worker ended", worker=child.name, code=code)
                child.reap()
                self._children[slot] = self._spawn(slot)

    def _watch(self) -> None:
        # After an outage every lease looks lost: their holders get time to renew them first.
        sweep_from = 0.0
        while not self._stopping.wait(_CHECK_SECONDS):
            try:
                self._replace_ended()
                if time.monotonic() >= sweep_from:
                    leases.sweep(self._service)
            except DATABASE_AWAY:
                sweep_from = time.monotonic() + 3
            except Exception:
                log.exception("sweep failed")
