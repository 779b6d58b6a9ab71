"""Wraps every request: an id, the gatekeeper, the cap on the body, security headers, a log line."""

import secrets
import time

from fastapi import Request
from prometheus_client import Histogram
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.contextvars import bound_contextvars

from beatknn.logs import log
from beatknn.services.access import ANONYMOUS
from beatknn.web import problems
from beatknn.web.security import Gatekeeper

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


class RequestMiddleware:
    def __init__(self, app: ASGIApp, gatekeeper: Gatekeeper, durations: Histogram) -> None:
        self._app, self._gatekeeper, self._durations = app, gatekeeper, durations

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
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
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in {**_DEFAULT_HEADERS, "X-Request-Id": request_id}.items():
                    headers.setdefault(name, value)
            await send(message)

        with bound_contextvars(request_id=request_id):
            try:
                await self._gatekeeper.admit(request)
                await self._app(scope, capped_receive, stamped_send)
            except Exception as error:
                if status:
                    raise
                response = await run_in_threadpool(problems.respond, request, error)
                await response(scope, receive, stamped_send)
            finally:
                self._record(request, status, time.monotonic() - started)

    def _record(self, request: Request, status: int, seconds: float) -> None:
        """Logs the route's pattern and its ids, never the raw address: people paste tokens there."""
        route = getattr(request.scope.get("route"), "path", "other")
        self._durations.labels(route, f"{status // 100}xx").observe(seconds)
        if route not in ("/healthz", "/readyz"):
            ids = {k: v for k, v in request.path_params.items() if k.endswith("_id") and len(v) == 24}
            account = request.state.viewer.name
            ms = round(seconds * 1000)
            log.info("request", method=request.method, route=route, status=status, ms=ms, account=account, **ids)
