"""Puts the web application together, and serves it with uvicorn."""

import gc
import socket
import sys
from types import FrameType

import anyio
import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from beatknn import __version__
from beatknn.errors import ConflictError
from beatknn.services.context import Service
from beatknn.settings import Settings
from beatknn.web import api, operations, problems
from beatknn.web.dependencies import Waiter
from beatknn.web.exports import files
from beatknn.web.middleware import RequestMiddleware
from beatknn.web.pages import accounts, admin, dataset, overview, reference, reports, sealed, submission, upload
from beatknn.web.pages.rendering import STATIC, compile_templates, error_page
from beatknn.web.security import Gatekeeper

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
    app.state.error_page, app.state.chart_cache = error_page, files.ChartCache()
    app.add_middleware(RequestMiddleware, gatekeeper=Gatekeeper(service), durations=durations)
    app.include_router(operations.router)
    app.include_router(api.router)
    for part in (overview, upload, dataset, sealed, submission, reports, files, accounts, admin, reference):
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    return app


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise ConflictError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Choose another --port."
        ) from None


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._app = create_app(service)
        super().__init__(
            uvicorn.Config(
                self._app,
                lifespan="off",
                workers=service.settings.api_processes,  # it starts none, but must know that the socket is shared
                log_config=None,
                access_log=False,
                server_header=False,
                forwarded_allow_ips=service.settings.trusted_proxies,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=8,
            )
        )

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        compile_templates()
        # Walking the libraries' objects would stall every request for a tenth of a second, again and again.
        gc.freeze()
        gc.set_threshold(20_000)
        # A thread back from the database waits this long for the GIL, and holds its connection meanwhile.
        sys.setswitchinterval(0.001)
        super().run(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, does not raise the signal again later: the workers are still to be stopped."""
        self._app.state.waiter.closing = True
        self.force_exit, self.should_exit = self.should_exit, True
