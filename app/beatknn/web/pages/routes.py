"""Adds every page to the application."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from beatknn.web.exports import files
from beatknn.web.pages import (
    accounts,
    admin,
    dataset,
    overview,
    predict,
    reference,
    reports,
    sealed,
    submission,
    upload,
)
from beatknn.web.pages.rendering import STATIC, error_page


def install_pages(app: FastAPI) -> None:
    """Adds the pages, their assets and the error page."""
    app.state.error_page, app.state.chart_cache = error_page, files.ChartCache()
    for part in (
        overview,
        upload,
        dataset,
        predict,
        sealed,
        submission,
        reports,
        files,
        files,
        accounts,
        admin,
        reference,
    ):
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
