"""Workers as threads of this process, for commands that run with no server."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from beatknn.services.context import Service
from beatknn_workers.worker import Worker


@contextmanager
def thread_workers(service: Service, count: int) -> Iterator[None]:
    stop = threading.Event()
    threads = [
        threading.Thread(target=Worker(service, f"thread/{index}").work, kwargs={"stop": stop}, daemon=True)
        for index in range(count)
    ]
    with threadpool_limits(1):
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
        for thread in threads:
            thread.join()
