"""Further API processes, which accept connections on the first one's socket."""

import gc
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from multiprocessing.process import BaseProcess

from beatknn.errors import InputError
from beatknn.logs import configure_logs, log
from beatknn.settings import Settings

_CHECK_SECONDS = 2
_STOP_SECONDS = 10


def _serve(settings: Settings, listener: socket.socket) -> None:
    gc.set_threshold(50_000)  # imports make many objects, and no garbage
    from beatknn.services.context import Service
    from beatknn.services.offload import exit_with_parent
    from beatknn.services.runs.uploads import warm_up_reader
    from beatknn.web.app import Server

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # until the server handles it
    exit_with_parent()
    configure_logs(settings.log_format, settings.log_level)
    with closing(Service(settings, isolate=True)) as service:
        warm_up_reader(service)
        server = Server(service)
        log.info("api process ready", pid=os.getpid())
        server.run([listener])


def _start(settings: Settings, listener: socket.socket) -> BaseProcess:
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(settings, listener))
    process.start()
    return process


@contextmanager
def further_processes(settings: Settings, listener: socket.socket) -> Iterator[None]:
    """Keeps all but one of `api_processes` running. The caller is that one, and has migrated the database."""
    processes, stop = [_start(settings, listener) for _ in range(settings.api_processes - 1)], threading.Event()

    def replace_ended() -> None:
        while not stop.wait(_CHECK_SECONDS):
            for slot, process in enumerate(processes):
                if process.exitcode not in (None, 0):  # 0: it was told to stop, as all are by Ctrl-C
                    log.warning("api process ended", code=process.exitcode)
                    processes[slot] = _start(settings, listener)

    watcher = threading.Thread(target=replace_ended, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(_STOP_SECONDS)
            process.kill()


@contextmanager
def shared_counts(settings: Settings) -> Iterator[None]:
    """Prepares what several processes must count together. Enter it before anything imports prometheus_client."""
    if settings.api_processes == 1:
        yield
        return
    if not (settings.is_open or settings.broker_url):
        raise InputError("Several API processes share their rate limits through Redis. Set BEATKNN_BROKER_URL.")
    with tempfile.TemporaryDirectory(prefix="beatknn-metrics-", ignore_cleanup_errors=True) as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        yield
