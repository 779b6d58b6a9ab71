"""Makes this process a worker on one core: limits it, loads the kernels, and sends its supervisor heartbeats.

The process ends when any of its threads fails, and its pool then starts another.
The slow imports are inside `start`, so that they too wait for their turn.
"""

import gc
import itertools
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from beatknn.logs import configure_logs, log
from beatknn.services.wakeups import Wakeup, Wakeups
from beatknn.settings import MEGABYTE, Settings

if TYPE_CHECKING:
    from beatknn_workers.worker import Worker

LONGEST_START_SECONDS = 3600
"""A start may include compiling, on a machine that is throttled. Only a far longer one is taken for a hang."""
_NICENESS, _FURTHER_NICENESS = 5, 9
"""On a shared machine requests go first, then small jobs, and then large ones."""
ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONSAFEPATH"), "1")
"""What a worker process must inherit: one thread, and no file in the user's folder stands in for a module."""
_SLOW_START_SECONDS = 5
_HEARTBEAT_SECONDS = 0.25


@dataclass(frozen=True)
class Node:
    """What a supervisor shares with its worker processes."""

    folder: Path
    """A temporary one. Each process that is ready keeps touching a file there."""
    cores: int

    @classmethod
    def create(cls) -> "Node":
        from beatknn.staged import available_cores

        return cls(Path(tempfile.mkdtemp(prefix=f"beatknn-{secrets.token_hex(4)}")), available_cores())

    def heartbeat_file(self, pid: int) -> Path:
        return self.folder / str(pid)

    def worker_name(self, pid: int) -> str:
        return f"{socket.gethostname()}/{self.folder.name}/{pid}"


def spare_processes(concurrency: int) -> int:
    """How many processes a pool has beyond its concurrency, so that small jobs can pass long shards."""
    return min(concurrency, 2)


def start(settings: Settings, node: Node) -> "Worker":
    threading.excepthook = _exit_after_failure
    _limit_resources(settings)
    usual = gc.get_threshold()
    gc.set_threshold(50_000)  # the libraries' objects are many, and live for ever
    with _turn_to_start(node) as turn:
        from beatknn.services.offload import exit_with_parent

        exit_with_parent()
        _load_kernels(turn)
        worker = create_worker(settings, node.worker_name(os.getpid()))
    gc.freeze()
    gc.set_threshold(*usual)
    threading.Thread(target=_send_heartbeats, args=(worker, node.heartbeat_file(os.getpid())), daemon=True).start()
    log.info("worker ready", pid=os.getpid())
    return worker


def run_embedded(settings: Settings, node: Node, spare: bool, wakeups: Wakeups, own: Wakeup) -> None:
    """The whole life of a worker process that has no broker."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor, which stops us
    configure_logs(settings.log_format, settings.log_level)
    worker = start(settings, node)
    worker.service.wakeups = wakeups
    worker.work(spare=spare, wakeup=own)


def create_worker(settings: Settings, name: str) -> "Worker":
    """Its threads share one connection, so that a default Postgres can serve dozens of workers."""
    from beatknn.services.context import Service
    from beatknn_workers.worker import Worker

    service = Service(settings.model_copy(update={"database_connections": 1}))
    return Worker(service, name, on_stuck=lambda: os._exit(1), behind=_thread_of_low_priority())


def _exit_after_failure(failure: threading.ExceptHookArgs) -> None:
    try:
        log.error("worker thread failed", exc_info=failure.exc_value)
    finally:
        os._exit(1)


def _limit_resources(settings: Settings) -> None:
    if sys.platform == "win32":
        return
    import resource

    os.nice(_NICENESS)
    if settings.worker_memory_mb:
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (settings.worker_memory_mb * MEGABYTE,) * 2)
        except (ValueError, OSError) as error:  # macOS refuses, and so does Linux if its own limit is lower
            log.warning("this system did not accept BEATKNN_WORKER_MEMORY_MB", reason=str(error))


def _thread_of_low_priority() -> Executor | None:
    """A priority cannot be raised again, so the low one needs a thread of its own. Only Linux has one a thread."""
    if sys.platform != "linux":
        return None
    thread = ThreadPoolExecutor(1)
    thread.submit(os.nice, _FURTHER_NICENESS).result()
    return thread


@contextmanager
def _turn_to_start(node: Node) -> Iterator[int]:
    """One process a core starts at a time: the first are then ready soon, and the rest find the kernels compiled."""
    node.folder.mkdir(mode=0o700, exist_ok=True)  # a cleaner of temporary files may have taken it
    if sys.platform == "win32":
        yield os.getpid() // 4  # its ids are multiples of 4
        return
    import fcntl

    for turn in itertools.cycle(range(node.cores)):
        with (node.folder / f"turn-{turn}").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.2 / node.cores)
                continue
            yield turn
            return


def _load_kernels(turn: int) -> None:
    from beatknn_workers.kernels import warm_up

    message = "loading kernels; after an install they are compiled first, which takes a minute or so"
    notice = threading.Timer(_SLOW_START_SECONDS, log.info, [message])
    notice.daemon = True
    notice.start()
    warm_up(first=turn)
    notice.cancel()


def _send_heartbeats(worker: "Worker", file: Path) -> None:
    while True:
        if not worker.is_hung():
            with suppress(OSError):  # then the supervisor hears nothing, and replaces us
                file.touch()
        time.sleep(_HEARTBEAT_SECONDS)
