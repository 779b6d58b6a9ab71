"""Bounds the memory that requests take: those that load large arrays run one at a time in each process."""

import gc
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from beatknn.errors import UnavailableError
from beatknn.metering import metered

MOST_IN_LINE = 16
"""Each waits on a thread, and the other requests need threads too."""
MOST_DOWNLOADS = 4
"""A download keeps its arrays for as long as its client takes, so it gives up its turn for one of these places."""
_WAIT_SECONDS = 45


def _busy(what: str) -> UnavailableError:
    return UnavailableError(f"The service is busy with other large {what}. Try again in a moment.", seconds=5)


class LargeReads:
    def __init__(self) -> None:
        self.turn = threading.Semaphore(1)
        self.line = threading.Semaphore(MOST_IN_LINE)
        self.downloads = threading.Semaphore(MOST_DOWNLOADS)

    @contextmanager
    def for_request(self) -> Iterator["ReadPermit"]:
        permit = ReadPermit(self)
        try:
            with metered(permit.take_turn):
                yield permit
        finally:
            permit.release()


class ReadPermit:
    """What one request holds. A request that loads little holds nothing."""

    def __init__(self, reads: LargeReads) -> None:
        self._reads, self._held = reads, ExitStack()
        self.is_held = False

    def _acquire(self, semaphore: threading.Semaphore, seconds: float, what: str) -> None:
        if not semaphore.acquire(timeout=seconds):
            self.release()
            raise _busy(what)
        self._held.callback(semaphore.release)
        self.is_held = True

    def take_turn(self) -> None:
        if not self.is_held:
            self._acquire(self._reads.line, 0, "requests")
            self._acquire(self._reads.turn, _WAIT_SECONDS, "requests")
            gc.collect()  # a request that failed or was abandoned leaves its arrays in a reference cycle

    def start_reply(self, *, streamed: bool) -> None:
        if self.is_held:
            self.release()
            if streamed:
                self._acquire(self._reads.downloads, 0, "downloads")

    def release(self) -> None:
        self._held.close()
        self.is_held = False
