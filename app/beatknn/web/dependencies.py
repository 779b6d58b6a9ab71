"""What routes share: who asks, waiting, paging, uploads and downloads."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Annotated, Any, Protocol, TypeVar

import anyio
from fastapi import Depends, Query, Request, UploadFile
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from beatknn.job_status import ACTIVE, Status
from beatknn.metering import metered
from beatknn.services.access import Viewer
from beatknn.services.administration import DATABASE_AWAY
from beatknn.services.context import Service
from beatknn.services.offload import SMALL_BYTES
from beatknn.services.queue import still_active
from beatknn.services.schemas import Paging
from beatknn.spreadsheet import Column, csv_chunks


class _NotSmallError(Exception):
    pass


class _Job(Protocol):
    id: str
    status: Status


class _Paged(Protocol):
    total: int
    next: str | None


Paged = TypeVar("Paged", bound=_Paged)
Result = TypeVar("Result")


def _whole(file: UploadFile) -> bytes:
    file.file.seek(0)
    return file.file.read()


def content_of(file: UploadFile | None) -> bytes | None:
    """Of an optional file. Call it inside `Caller.with_content`, whose turn it shares."""
    return None if file is None else _whole(file)


@dataclass(frozen=True)
class Caller:
    request: Request
    service: Service
    viewer: Viewer

    async def waited(
        self,
        read: Callable[[], Result],
        seconds: float,
        job_of: Callable[[Any], _Job | None] = lambda job: job,
    ) -> Result:
        """What `read` gives once its job has ended, or after `seconds`."""
        found = await run_in_threadpool(read)
        job = job_of(found)
        if not seconds or job is None or job.status not in ACTIVE:
            return found
        self.request.state.read_permit.release()
        await self.request.app.state.waiter.until_ended(job.id, seconds)
        return await run_in_threadpool(read)

    async def with_content(self, file: UploadFile, use: Callable[[bytes], Result]) -> Result:
        """Files wait their turn on disk, so that many at once take neither the memory nor the threads.

        Small and large work wait apart. A small file that turns out to be large work starts again among the large.
        """

        def read_and_use() -> Result:
            return use(_whole(file))

        def give_up() -> None:
            raise _NotSmallError

        turns = self.request.app.state.upload_turns
        if (file.size or 0) <= SMALL_BYTES:
            with suppress(_NotSmallError), metered(when_large=give_up):
                return await anyio.to_thread.run_sync(read_and_use, limiter=turns["small"])
        with metered(when_large=lambda: None):
            return await anyio.to_thread.run_sync(read_and_use, limiter=turns["large"])

    def with_next(self, page: Paged, paging: Paging) -> Paged:
        if paging.offset + paging.limit < page.total:
            following = self.request.url.include_query_params(offset=paging.offset + paging.limit)
            page.next = f"{following.path}?{following.query}"
        return page


async def _caller(request: Request) -> Caller:
    return Caller(request, request.app.state.service, request.state.viewer)


Call = Annotated[Caller, Depends(_caller)]
Wait = Annotated[
    float, Query(ge=0, le=60, description="Hold the reply until the work ends, for up to this many seconds.")
]
PagingQuery = Annotated[Paging, Query()]
MULTIPART = "multipart/form-data"


class CsvResponse(StreamingResponse):
    media_type = "text/csv"

    def __init__(self, columns: Sequence[Column], status_code: int = 200) -> None:
        super().__init__(csv_chunks(columns), status_code)


class OpenFileResponse(StreamingResponse):
    """Sends a temporary file, and closes it. With `filename`, a browser saves it."""

    def __init__(self, file: IO[bytes], media_type: str, filename: str | None = None) -> None:
        headers = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
        if filename:
            headers["Content-Disposition"] = f'attachment; filename="{filename}"'
        super().__init__(_chunks(file), headers=headers, media_type=media_type)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(2**20):
            yield chunk


CSV: dict[str, Any] = {"response_class": CsvResponse}


_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.025, 0.2
_PAUSE_SHARE = 0.04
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
        asked_at, was_woken, wakeups = 0.0, False, self._service.wakeups
        while self._waiting:
            asked, now = dict(self._waiting), time.monotonic()
            since = {job_id: since.get(job_id, now) for job_id in asked.values()}
            # Embedded workers say when a job ends, so asking often would only take their time.
            pause = (now - max(since.values())) * (1 if wakeups.workers else _PAUSE_SHARE)
            if was_woken or now - asked_at >= min(pause, _LONGEST_PAUSE):
                active, asked_at = set(since), now
                with suppress(*DATABASE_AWAY):
                    active = await run_in_threadpool(still_active, self._service, active)
                for ended, job_id in asked.items():
                    if job_id not in active or self.closing:
                        ended.set()
            was_woken = await asyncio.to_thread(wakeups.requests.wait, _SHORTEST_PAUSE)
