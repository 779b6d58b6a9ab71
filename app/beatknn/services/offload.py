"""Runs heavy steps of a request in helper processes: they hold no GIL of ours, and may crash alone."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, ParamSpec, TypeVar

from threadpoolctl import threadpool_limits

from beatknn import metering
from beatknn.errors import InputError, TooLargeError
from beatknn.ingest import Limits
from beatknn.settings import MEGABYTE

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

SMALL_BYTES = 2 * MEGABYTE
_SMALL_CELLS = 1_000_000
_PATIENCE_SECONDS = 0.5


def exit_with_parent() -> None:
    """Makes this child process end when its parent does, even if that is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _prepare_helper() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(50_000)  # the imports that follow make many objects, and no garbage
    exit_with_parent()
    threadpool_limits(1)


def _tightened(argument: Any) -> Any:
    if not isinstance(argument, Limits):
        return argument
    return replace(
        argument, max_bytes=min(argument.max_bytes, SMALL_BYTES), max_cells=min(argument.max_cells, _SMALL_CELLS)
    )


class Offloader:
    """Small and large inputs have a lane each, so that a small one never waits behind a large one."""

    def __init__(self, isolate: bool) -> None:
        self._isolate = isolate
        self._lanes: dict[bool, ProcessPoolExecutor] = {}
        self._lock = threading.Lock()
        self._first_in_lane = {small: threading.Lock() for small in (True, False)}

    def run(
        self,
        size: int,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """`size` is roughly the bytes that `function` is given.

        A small file may hold a large table, packed or sparse, and only reading it tells. So in the small lane any
        `Limits` among the arguments are tightened, and what passes those is run again in the large lane.
        """
        if not self._isolate:
            return function(*args, **kwargs)
        if size <= SMALL_BYTES:
            tight = {name: _tightened(value) for name, value in kwargs.items()}
            with suppress(TooLargeError):
                return self._run_in_lane(partial(function, *map(_tightened, args), **tight), small=True)
        metering.count_as_large()
        return self._run_in_lane(partial(function, *args, **kwargs), small=False)

    def _run_in_lane(self, work: Callable[[], Result], *, small: bool) -> Result:
        lane = self._lane(small)
        try:
            try:
                with self._short_wait_for_others(small):
                    return lane.submit(work).result()
            except BrokenProcessPool:
                self._retire(small, lane)
            # Another request may have broken the lane, so this one gets a process to itself.
            with self._new_pool(1) as alone:
                return alone.submit(work).result()
        except BrokenProcessPool:
            raise InputError("The file crashed its reader. Save it again as CSV, or send less of it.") from None
        except MemoryError:
            raise TooLargeError("The file needs more memory than this service has. Send less of it.") from None

    @contextmanager
    def _short_wait_for_others(self, small: bool) -> Iterator[None]:
        """A lane starts its second process when requests overlap. That takes seconds, and most requests far less."""
        is_first = self._first_in_lane[small].acquire(timeout=_PATIENCE_SECONDS)
        try:
            yield
        finally:
            if is_first:
                self._first_in_lane[small].release()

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
