"""The pages."""

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse


def install(app: FastAPI) -> None:
    """Adds the pages, their assets and the error page."""
    app.state.error_page = lambda _request, problem: PlainTextResponse(problem.detail, problem.status)
