"""One worker process, on one core. The supervisor starts it as `python -m beatknn_workers.process NAME`.

It ends when its supervisor does, or when any of its threads fails. The supervisor then starts another.
"""

import gc
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING

from beatknn.logs import configure_logs, log
from beatknn.settings import MEGABYTE, Settings
from beatknn_workers.pipes import READY, SupervisorPipes
from beatknn_workers.watchdog import Watchdog

if TYPE_CHECKING:
    from beatknn_workers.worker import Worker

_NICENESS = 10
_SLOW_START_SECONDS = 3
_LONGEST_START_SECONDS = 1800


def _exit_after_failure(failure: threading.ExceptHookArgs) -> None:
    try:
        log.error("worker thread failed", exc_info=failure.exc_value)
    finally:
        os._exit(1)


def _limit_resources(settings: Settings) -> None:
    if sys.platform == "win32":
        return
    import resource

    os.nice(_NICENESS)  # requests go first on a shared machine
    if settings.worker_memory_mb:
        resource.setrlimit(resource.RLIMIT_DATA, (settings.worker_memory_mb * MEGABYTE,) * 2)


def _warm_up(name: str, watchdog: Watchdog) -> None:
    with watchdog.allowing(_LONGEST_START_SECONDS):
        from beatknn_workers.kernels import warm_up

    message = "compiling kernels: once after an install, a minute or so; uploads wait"
    notice = threading.Timer(_SLOW_START_SECONDS, log.info, [message])
    notice.daemon = True
    notice.start()
    with watchdog.allowing(_LONGEST_START_SECONDS):
        warm_up(first=int(name.rpartition("/")[2] or 0))
    notice.cancel()


def create_worker(settings: Settings, name: str, watchdog: Watchdog) -> "Worker":
    """Its threads share one connection, so that a default Postgres can serve dozens of workers."""
    from beatknn.services.context import Service
    from beatknn_workers.worker import Worker

    service = Service(settings.model_copy(update={"database_connections": 1}))
    return Worker(service, name, on_stuck=lambda: os._exit(1), watchdog=watchdog)


def main(name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor, which stops us
    threading.excepthook = _exit_after_failure
    watchdog = Watchdog()
    watchdog.check_in()
    pipes = SupervisorPipes(watchdog)
    settings = pipes.settings
    configure_logs(settings.log_format)
    _limit_resources(settings)
    _warm_up(name, watchdog)

    worker = create_worker(settings, name, watchdog)
    if settings.broker_url:
        from beatknn_workers.celery_app import consume

        threading.Thread(target=consume, args=(settings.broker_url, name, worker.wake), daemon=True).start()
    gc.freeze()  # the libraries' objects are many, and live for ever
    pipes.heartbeat = READY
    log.info("worker ready", worker=name)
    worker.work()


if __name__ == "__main__":
    main(sys.argv[1])
