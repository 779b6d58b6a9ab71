"""Holds `?wait=` requests. However many wait, one query looks after them all and no thread is held."""

import asyncio
import time
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from beatknn.services.administration import DATABASE_AWAY
from beatknn.services.context import Service
from beatknn.services.queue import still_active

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.2
_PAUSE_SHARE = 0.015
"""Of the time since a job was first waited for: long jobs should not lose a core to being asked about."""


class Waiter:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: dict[asyncio.Event, str] = {}
        self._watcher: asyncio.Task[None] | None = None
        self.closing = False
        """Set at shutdown: all who wait are answered with the present state."""

    async def until_ended(self, job_id: str, seconds: float) -> None:
        ended = asyncio.Event()
        self._waiting[ended] = job_id
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)
        finally:
            del self._waiting[ended]

    async def _watch(self) -> None:
        since: dict[str, float] = {}
        asked_at = 0.0
        while self._waiting:
            asked, now = dict(self._waiting), time.monotonic()
            since = {job_id: since.get(job_id, now) for job_id in asked.values()}
            if now - asked_at >= min(_PAUSE_SHARE * (now - max(since.values())), _LONGEST_PAUSE):
                active, asked_at = set(since), now
                with suppress(*DATABASE_AWAY):
                    active = await run_in_threadpool(still_active, self._service, active)
                for ended, job_id in asked.items():
                    if job_id not in active or self.closing:
                        ended.set()
            await asyncio.sleep(_SHORTEST_PAUSE)
