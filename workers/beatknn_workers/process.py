"""One worker process, on one core. The supervisor starts it as `python -m beatknn_workers.process NAME`.

It reads its settings from the first line of standard input, and ends when that pipe closes.
Standard output carries its pulse.
"""

import gc
import os
import signal
import sys
import threading
import time
from contextlib import suppress

from beatknn.logs import configure_logs, log
from beatknn.settings import MEGABYTE, Settings

_NICENESS = 10
_SLOW_START_SECONDS = 3
_PULSE_SECONDS = 0.25


def _exit_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _pulse(pipe: int) -> None:
    with suppress(OSError):
        while os.write(pipe, b"."):
            time.sleep(_PULSE_SECONDS)


def _limit_resources(settings: Settings) -> None:
    if sys.platform == "win32":
        return
    import resource

    os.nice(_NICENESS)  # requests go first on a shared machine
    if settings.worker_memory_mb:
        resource.setrlimit(resource.RLIMIT_DATA, (settings.worker_memory_mb * MEGABYTE,) * 2)


def _warm_up(name: str) -> None:
    from beatknn_workers.kernels import warm_up

    notice = threading.Timer(
        _SLOW_START_SECONDS,
        log.info,
        ["compiling kernels: once after an install, under a minute; uploads wait"],
    )
    notice.start()
    warm_up(first=int(name.rpartition("/")[2] or 0))
    notice.cancel()


def main(name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor, which stops us
    settings = Settings.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    threading.Thread(target=_pulse, args=(os.dup(sys.stdout.fileno()),), daemon=True).start()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    configure_logs(settings.log_format)
    _limit_resources(settings)
    _warm_up(name)

    from beatknn.services.context import Service
    from beatknn_workers.worker import Worker

    worker = Worker(Service(settings), name, on_stuck=lambda: os._exit(1))
    gc.freeze()  # the libraries' objects are many, and live for ever
    log.info("worker ready", worker=name)
    if settings.broker_url:
        from beatknn_workers.celery_app import consume

        consume(settings.broker_url, name, worker)
    else:
        worker.work()


if __name__ == "__main__":
    main(sys.argv[1])
