"""Wraps every request: an id, the gatekeeper, bounds on its body and memory, the reply's headers, and a log line."""

import gc
import secrets
import threading
import time
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import anyio
from fastapi import Request
from prometheus_client import Histogram
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.contextvars import bound_contextvars

from beatknn.errors import UnavailableError
from beatknn.logs import log
from beatknn.metering import metered
from beatknn.services.access import ANONYMOUS
from beatknn.services.datasets import names_of
from beatknn.web import problems
from beatknn.web.links import API
from beatknn.web.security import Gatekeeper

MOST_IN_LINE = 16
"""Each waits on a thread, and the other requests need threads too."""
MOST_DOWNLOADS = 4
"""A download keeps its arrays for as long as its client takes, so it gives up its turn for one of these places."""
_WAIT_SECONDS = 45
_LONGEST_PART = 40
# A route that needs another value sets the header itself.
_DEFAULT_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
_STALLED_DOWNLOAD_SECONDS = 120


def _busy(what: str) -> UnavailableError:
    return UnavailableError(f"The service is busy with other large {what}. Try again in a moment.", seconds=5)


class LargeReads:
    """Bounds the memory that requests take: those that load large arrays run one at a time in each process."""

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


def _safe(name: str) -> str:
    """Letters and digits of any script, with hyphens for everything else."""
    kept = (character if unicodedata.category(character)[0] in "LMN" or character == "_" else " " for character in name)
    return "-".join("".join(kept).split())[:_LONGEST_PART]


async def content_disposition(request: Request) -> str | None:
    """Names a download after its dataset, as iris-folds.csv. `inline` leaves a browser to show what it can."""
    stem, dot, suffix = request.url.path.rpartition("/")[2].rpartition(".")
    if not (dot and request.path_params):
        return None
    names = await run_in_threadpool(names_of, request.app.state.service, request.state.viewer, request.path_params)
    if not names:
        return None
    parts = [_safe(name) for name in (*names, stem)]
    plain = "-".join(part for part in parts if part and part.isascii())
    whole = quote("-".join(filter(None, parts)))
    return f"inline; filename=\"{plain}.{suffix}\"; filename*=UTF-8''{whole}.{suffix}"


class RequestMiddleware:
    def __init__(self, app: ASGIApp, gatekeeper: Gatekeeper, durations: Histogram) -> None:
        self._app, self._gatekeeper, self._durations = app, gatekeeper, durations
        self._large_reads = LargeReads()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        method = scope["method"]
        if method == "HEAD":  # answered as GET is, without the body
            scope = {**scope, "method": "GET"}
        request, request_id, started = Request(scope), secrets.token_hex(8), time.monotonic()
        request.state.viewer, request.state.by_cookie = ANONYMOUS, False
        status, allowance = 0, self._gatekeeper.body_limit(request)

        async def capped_receive() -> Message:
            nonlocal allowance
            message = await receive()
            allowance -= len(message.get("body", b""))
            if allowance < 0:
                # FastAPI turns any other exception raised here into a 400.
                raise HTTPException(413, str(self._gatekeeper.too_large(request)))
            return message

        async def stamped_send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                try:
                    permit.start_reply(streamed=message["status"] == 200 and "content-length" not in headers)
                except UnavailableError as busy:  # too late for the application's own handlers
                    await answer_with(busy)
                    raise ClientDisconnect from None
                status = message["status"]
                if status == 200 and (disposition := await content_disposition(request)):
                    headers.setdefault("Content-Disposition", disposition)
                if request.state.by_cookie:  # or Back would show a private page after signing out
                    headers.setdefault("Cache-Control", "no-store")
                for name, value in {**_DEFAULT_HEADERS, "X-Request-Id": request_id}.items():
                    headers.setdefault(name, value)
            elif method == "HEAD" and message.get("more_body"):
                await send({"type": "http.response.body"})
                raise ClientDisconnect  # spares making the rest
            # A client that stops reading a large download must not keep its place for ever.
            with anyio.move_on_after(_STALLED_DOWNLOAD_SECONDS if permit.is_held else None) as sending:
                await send(message)
            if sending.cancelled_caught:
                raise ClientDisconnect

        async def answer_with(error: Exception) -> None:
            response = await run_in_threadpool(problems.respond, request, error)
            await response(scope, receive, stamped_send)

        with bound_contextvars(request_id=request_id), self._large_reads.for_request() as permit:
            request.state.read_permit = permit
            try:
                await self._gatekeeper.admit(request)
                await self._app(scope, capped_receive, stamped_send)
            except Exception as error:
                if not status:
                    await answer_with(error)
                elif not isinstance(error, ClientDisconnect):
                    raise
            finally:
                self._record(request, method, status, time.monotonic() - started)

    def _record(self, request: Request, method: str, status: int, seconds: float) -> None:
        """Logs the route's pattern and its ids, never the raw address: people paste tokens there."""
        route = getattr(request.scope.get("route"), "path", "other")
        if route != "other" and request.scope["path"].startswith(API):
            route = API + route.removeprefix(API)  # FastAPI may leave out the outer router's prefix
        self._durations.labels(route, f"{status // 100}xx").observe(seconds)
        if route not in ("/healthz", "/readyz"):
            ids = {k: v for k, v in request.path_params.items() if k.endswith("_id") and len(v) == 24}
            account = request.state.viewer.name
            ms = round(seconds * 1000)
            log.info("request", method=method, route=route, status=status, ms=ms, account=account, **ids)
