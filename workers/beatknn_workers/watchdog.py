"""Notices a thread that has stopped going round its loop."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STALL_SECONDS = 10


class Watchdog:
    """Each watched thread checks in at least every STALL_SECONDS. A worker's heartbeat stops while one is late."""

    def __init__(self) -> None:
        self._deadlines: dict[int, float] = {}

    def check_in(self) -> None:
        self._deadlines[threading.get_ident()] = time.monotonic() + STALL_SECONDS

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """For a step that may take that long between two check-ins."""
        self._deadlines[threading.get_ident()] = time.monotonic() + seconds
        try:
            yield
        finally:
            self.check_in()

    def check_out(self) -> None:
        """For a thread that ends on purpose."""
        self._deadlines.pop(threading.get_ident(), None)

    def all_on_time(self) -> bool:
        now = time.monotonic()
        return all(now <= deadline for deadline in self._deadlines.copy().values())
