"""Every error as RFC 9457 problem+json, or as a page where a person is looking."""

import math
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from beatknn import errors
from beatknn.compare.gate import ClosedGateError
from beatknn.logs import log
from beatknn.services.administration import DATABASE_AWAY, as_unavailable, disk_full
from beatknn.services.schemas import explain_invalid
from beatknn.words import counted

PROBLEM_JSON = "application/problem+json"

_STATUSES: tuple[tuple[type[errors.BeatknnError], int], ...] = (
    (errors.TooLargeError, 413),
    (errors.InputError, 422),
    (errors.NotFoundError, 404),
    (errors.UnauthenticatedError, 401),
    (errors.ForbiddenError, 403),
    (errors.ConflictError, 409),
    (errors.QuotaError, 429),
    (errors.UnavailableError, 503),
)
HANDLED = (errors.BeatknnError, RequestValidationError, HTTPException, *DATABASE_AWAY)


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


def documented_errors() -> dict[int | str, dict[str, Any]]:
    content = {PROBLEM_JSON: {"schema": ProblemDetails.model_json_schema()}}
    return {
        "4XX": {"description": "The request is refused, and nothing is stored.", "content": content},
        "503": {"description": "Try again after Retry-After seconds.", "content": content},
    }


def in_time(seconds: int) -> str:
    """Rounded up, so that whoever waits that long is not refused again."""
    unit, size = ("second", 1) if seconds < 120 else ("minute", 60) if seconds < 7200 else ("hour", 3600)
    return f"in {counted(math.ceil(seconds / size), unit)}"


def describe(error: Exception) -> tuple[int, str, Mapping[str, str]]:
    """The status, detail and headers that answer an error."""
    if isinstance(error, DATABASE_AWAY):
        log.warning("database unreachable", error=type(error).__name__)
        error = as_unavailable(error)
    if isinstance(error, ClientDisconnect):
        return 400, "The connection closed before the whole request had arrived.", {}
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, OSError):  # while an upload was spooled to disk
            return describe(disk_full())
        return error.status_code, error.detail, error.headers or {}
    if isinstance(error, RequestValidationError | ValidationError):
        return 422, explain_invalid(error.errors()), {}
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
            if isinstance(error, errors.RetryLaterError):
                headers["Retry-After"] = str(error.seconds)
            if isinstance(error, errors.QuotaError):
                return status, f"{error} Try again {error.when or in_time(error.seconds)}.", headers
            return status, str(error), headers
    log.error("request failed", exc_info=error)
    return 500, "The service met an internal error. Quote this reply's X-Request-Id to its operator.", {}


def _allowed_methods(request: Request) -> str:
    """The router names only the methods of the first route with this path."""
    scope = {"type": "http", "path": request.scope["path"], "headers": []}
    methods = [
        method
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
        if any(route.matches({**scope, "method": method})[0] == Match.FULL for route in request.app.routes)
    ]
    is_static = request.scope["path"].startswith("/static/")  # a mount matches every method
    return ", ".join(["GET"] if is_static else methods).replace("GET", "GET, HEAD")


def respond(request: Request, error: Exception) -> Response:
    status, detail, headers = describe(error)
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        headers = {"Allow": _allowed_methods(request)}
    detail = detail.encode(errors="replace").decode()
    problem = ProblemDetails(title=HTTPStatus(status).phrase, status=status, detail=detail)
    if "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/api/"):
        page: Response = request.app.state.error_page(request, problem, error)
        page.headers.update(headers)
        return page
    fields = problem.model_dump() | (error.fields if isinstance(error, ClosedGateError) else {})
    return JSONResponse(fields, status, headers, media_type=PROBLEM_JSON)
