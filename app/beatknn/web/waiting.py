"""Holds `?wait=` requests. However many wait, one query looks after them all and no thread is held."""

import asyncio
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from beatknn.services.context import Service
from beatknn.services.jobs.progress import still_active
from beatknn.store.database import DATABASE_AWAY

_POLL_SECONDS = 0.02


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
        while self._waiting:
            asked = dict(self._waiting)
            active = set(asked.values())
            with suppress(*DATABASE_AWAY):
                active = await run_in_threadpool(still_active, self._service, active)
            for ended, job_id in asked.items():
                if job_id not in active or self.closing:
                    ended.set()
            await asyncio.sleep(_POLL_SECONDS)
