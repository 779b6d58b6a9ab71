"""Puts the web application together."""

import anyio
from fastapi import FastAPI

from beatknn import __version__
from beatknn.services.context import Service
from beatknn.web import api, operations, problems
from beatknn.web.middleware import RequestMiddleware
from beatknn.web.pages.routes import install_pages
from beatknn.web.security import Gatekeeper
from beatknn.web.waiting import Waiter

_DESCRIPTION = (
    "Upload a dataset, get honestly tuned k-NN and its complexity, and compare a method with it on the "
    "same folds. Errors are application/problem+json. In token mode, writes and private data need "
    "'Authorization: Bearer TOKEN'."
)


def create_app(service: Service) -> FastAPI:
    """`service`'s database must be migrated."""
    app = FastAPI(
        title="beatknn",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        responses=problems.documented_errors(),
        generate_unique_id_function=lambda route: route.name,
    )
    for kind in problems.HANDLED:
        app.add_exception_handler(kind, problems.respond)
    metrics, durations = operations.create_metrics(service)
    app.state.service, app.state.metrics, app.state.waiter = service, metrics, Waiter(service)
    app.state.upload_turns = {"small": anyio.CapacityLimiter(4), "large": anyio.CapacityLimiter(2)}
    app.add_middleware(RequestMiddleware, gatekeeper=Gatekeeper(service), durations=durations)
    app.include_router(operations.router)
    app.include_router(api.router)
    install_pages(app)
    return app
