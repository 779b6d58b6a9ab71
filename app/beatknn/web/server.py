"""Serves the application with uvicorn."""

import gc
import socket
import sys
from types import FrameType

import uvicorn

from beatknn.errors import ConflictError
from beatknn.services.context import Service
from beatknn.settings import Settings
from beatknn.web.app import create_app
from beatknn.web.pages.rendering import compile_templates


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
