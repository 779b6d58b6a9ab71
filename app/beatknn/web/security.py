"""Decides who asks, and refuses what must be refused, before any of the body is read."""

import hashlib
import hmac
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fastapi import Request
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.concurrency import run_in_threadpool

from beatknn.errors import BrokerAwayError, ForbiddenError, InputError, QuotaError, TooLargeError, UnauthenticatedError
from beatknn.services import accounts
from beatknn.services.access import ANONYMOUS, Viewer
from beatknn.services.context import Service
from beatknn.settings import MEGABYTE, is_loopback

if TYPE_CHECKING:
    from beatknn.services.broker import Broker  # it imports Celery, which is slow


class RateLimits:
    def __init__(self, broker: "Broker | None") -> None:
        self._broker, self._local = broker, FixedWindowRateLimiter(MemoryStorage())
        self._shared = broker and FixedWindowRateLimiter(RedisStorage("redis://", connection_pool=broker.pool))

    def count(self, what: str, caller: str, per_minute: int, cost: int = 1) -> None:
        """Raises QuotaError past the limit. While Redis is away, each process counts by itself."""
        if self._broker and self._shared:
            with suppress(BrokerAwayError), self._broker.attempt():
                _count(self._shared, what, caller, per_minute, cost)
                return
        _count(self._local, what, caller, per_minute, cost)

    @contextmanager
    def count_if_denied(self, what: str, caller: str, per_minute: int) -> Iterator[None]:
        """Counts a block that refuses a secret. It counts first, so that guesses sent at once are limited too."""
        self.count(what, caller, per_minute)
        is_denied = False
        try:
            yield
        except (UnauthenticatedError, ForbiddenError):
            is_denied = True
            raise
        finally:
            if not is_denied:
                self.count(what, caller, per_minute, cost=-1)


def _count(limiter: FixedWindowRateLimiter, what: str, caller: str, per_minute: int, cost: int) -> None:
    limit, keys = RateLimitItemPerMinute(per_minute), ("beatknn", what, caller)
    if not limiter.hit(limit, *keys, cost=cost) and cost > 0:
        wait = limiter.get_window_stats(limit, *keys).reset_time - time.time()
        raise QuotaError(f"More than {per_minute} {what} in a minute.", max(1, math.ceil(wait)))


# Forged forms, guessed passwords, and the gatekeeper that every request passes.


SESSION_COOKIE = "beatknn_session"
CSRF_HEADER = "X-CSRF-Token"

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_SIGN_IN_PATHS = ("/login", "/signup", "/recover", "/api/v1/account/recover")
_CHECKS_A_PASSWORD = re.compile(r"(/api/v1)?/account/(password|recovery-code|delete)")
_UNCOUNTED_PATHS = ("/healthz", "/readyz", "/static/")
_TAKES_A_FILE = re.compile(r"/(datasets|upload|preview|submissions|predict|explain)$")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_FOR_A_ROOM = 6
"""An address may be a classroom's, so it gets this many times one person's allowance."""


def csrf_token(request: Request) -> str:
    """Derived from the session's secret, which another site cannot read. Empty without a session."""
    secret = request.cookies.get(SESSION_COOKIE)
    return hashlib.sha256(f"csrf:{secret}".encode()).hexdigest() if secret else ""


def check_csrf(request: Request, sent: str | None) -> None:
    """Passes unless the request is signed in by its cookie. A form passes its hidden field."""
    if request.state.by_cookie and not hmac.compare_digest((sent or "").encode(), csrf_token(request).encode()):
        raise ForbiddenError(
            "This form is stale or came from another site. Reload the page and try again.",
            on_page="This form was opened under another sign-in, or on another site. Send it again if you mean it.",
        )


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


@contextmanager
def limit_guesses(request: Request, what: str, name: str) -> Iterator[None]:
    """Wraps the check of an account's password or code. Only failures count, so a room behind one router gets in.

    An account allows more failures than one address may cause, so no single guesser can lock its owner out.
    """
    limits: RateLimits = request.state.rate_limits
    allowed, address = request.app.state.service.settings.logins_per_minute, _address(request)
    account = accounts.digest(name.strip().lower())  # people type their password here by mistake
    with (
        limits.count_if_denied(f"failed {what}", f"{account} {address}", allowed),
        limits.count_if_denied(f"failed {what} for this account", account, 2 * allowed),
        limits.count_if_denied(f"failed {what} from your address", address, _FOR_A_ROOM * allowed),
    ):
        yield


def _hostname(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


class Gatekeeper:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._hosts = {host.strip().lower() for host in self._settings.allowed_hosts.split(",")} - {""}
        self._rate_limits = RateLimits(service.broker)
        self._local = accounts.operator(service) if self._settings.is_open else None

    def body_limit(self, request: Request) -> int:
        takes_a_file = _TAKES_A_FILE.search(request.scope["path"])
        return MEGABYTE + (self._settings.max_upload_bytes if takes_a_file else 0)

    def too_large(self, request: Request) -> TooLargeError:
        if self.body_limit(request) == MEGABYTE:
            return TooLargeError("This request's body may be 1 MB at most.")
        return TooLargeError(
            f"The file is over {self._settings.max_upload_mb:g} MB, this service's limit "
            "(BEATKNN_MAX_UPLOAD_MB). Send fewer rows or columns."
        )

    async def admit(self, request: Request) -> None:
        """Sets `request.state.viewer`, or raises."""
        path, writes = request.scope["path"], request.method not in _SAFE_METHODS
        if path.startswith(_UNCOUNTED_PATHS) and not writes and not self._local:
            return
        request.state.rate_limits = self._rate_limits
        self._check_host(request)
        if "\0" in path or b"%00" in request.scope["query_string"]:
            raise InputError("The address holds a NUL character.")
        if self._local:
            self._check_origin(request)
            request.state.viewer = self._local
        else:
            await run_in_threadpool(self._authenticate, request, writes)
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > self.body_limit(request):
            raise self.too_large(request)

    def _check_host(self, request: Request) -> None:
        host = _hostname(request.headers.get("host", ""))
        if host in self._hosts or not (self._local or self._hosts):
            return
        if not is_loopback(host):
            raise ForbiddenError("This service does not answer to that Host. Add it to BEATKNN_ALLOWED_HOSTS.")
        if self._local and any(header in request.headers for header in _PROXY_HEADERS):
            raise ForbiddenError("Open mode has no accounts. Behind a proxy, set BEATKNN_AUTH=token.")

    @staticmethod
    def _check_origin(request: Request) -> None:
        origin = request.headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != request.headers.get("host")
        if foreign:
            raise ForbiddenError("A page from another origin may not use this service.")

    def _authenticate(self, request: Request, writes: bool) -> None:
        path, settings = request.scope["path"], self._settings
        viewer = self._identify(request)
        if viewer is None:
            self._count(request, ANONYMOUS, "reads", settings.reads_per_minute)
            raise UnauthenticatedError(
                "The token is wrong or revoked. Send 'Authorization: Bearer TOKEN'.",
                on_page="The token that was sent is wrong or revoked.",
            )
        request.state.viewer = viewer
        if not writes:
            self._count(request, viewer, "reads", settings.reads_per_minute)
        elif path in _SIGN_IN_PATHS:
            self._check_origin(request)
            self._count(request, ANONYMOUS, "writes", settings.writes_per_minute)
            if path == "/signup":
                self._count(request, ANONYMOUS, "sign-ups", _FOR_A_ROOM * settings.logins_per_minute)
        else:
            viewer.require_account()
            self._count(request, viewer, "writes", settings.writes_per_minute)
            if _CHECKS_A_PASSWORD.fullmatch(path):  # an administrator's too: a stolen session could guess at it
                self._rate_limits.count("password checks", viewer.require_account(), settings.logins_per_minute)
            if request.state.by_cookie:
                self._check_origin(request)
                if path.startswith("/api/"):
                    check_csrf(request, request.headers.get(CSRF_HEADER))

    def _identify(self, request: Request) -> Viewer | None:
        """None for a bad token. A stale cookie is no error: its holder is just signed out."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return accounts.identify(self._service, token.strip(), "api")
        secret = request.cookies.get(SESSION_COOKIE)
        viewer = accounts.identify(self._service, secret, "session") if secret else None
        request.state.by_cookie = viewer is not None
        return viewer or ANONYMOUS

    def _count(self, request: Request, viewer: Viewer, what: str, per_minute: int) -> None:
        if not viewer.admin:
            self._rate_limits.count(what, viewer.account_id or _address(request), per_minute)
