"""Runs heavy steps of a request in helper processes: they hold no GIL of ours, and may crash alone."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import ParamSpec, TypeVar

from threadpoolctl import threadpool_limits

from beatknn.errors import InputError, TooLargeError
from beatknn.settings import MEGABYTE

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

SMALL_BYTES = 2 * MEGABYTE


def _prepare_helper() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    threadpool_limits(1)


class Offloader:
    """Small and large inputs have a lane each, so that a small one never waits behind a large one."""

    def __init__(self, isolate: bool) -> None:
        self._isolate = isolate
        self._lanes: dict[bool, ProcessPoolExecutor] = {}
        self._lock = threading.Lock()

    def run(
        self,
        size: int,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """`size` is roughly the bytes that `function` will work through."""
        if not self._isolate:
            return function(*args, **kwargs)
        small = size <= SMALL_BYTES
        lane = self._lane(small)
        try:
            try:
                return lane.submit(function, *args, **kwargs).result()
            except BrokenProcessPool:
                self._retire(small, lane)
            # Another request may have broken the lane, so this one gets a process to itself.
            with self._new_pool(1) as alone:
                return alone.submit(function, *args, **kwargs).result()
        except BrokenProcessPool:
            raise InputError("The file crashed its reader. Save it again as CSV, or send less of it.") from None
        except MemoryError:
            raise TooLargeError("The file needs more memory than this service has. Send less of it.") from None

    @staticmethod
    def _new_pool(processes: int) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _prepare_helper)

    def _lane(self, small: bool) -> ProcessPoolExecutor:
        with self._lock:
            if small not in self._lanes:
                self._lanes[small] = self._new_pool(2)
            return self._lanes[small]

    def _retire(self, small: bool, lane: ProcessPoolExecutor) -> None:
        with self._lock:
            if self._lanes.get(small) is lane:
                del self._lanes[small]
        lane.shutdown(wait=False)

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(cancel_futures=True)
        self._lanes.clear()
