"""A worker process's two pipes to its supervisor: settings come in on one, and heartbeats go out on the other."""

import os
import threading
import time
from contextlib import suppress

from beatknn.settings import Settings
from beatknn_workers.watchdog import Watchdog

STARTING, READY = b"s", b"r"
"""The two kinds of heartbeat."""
_HEARTBEAT_SECONDS = 0.25


class SupervisorPipes:
    """Takes over the pipes that the process was given as standard input and output."""

    def __init__(self, watchdog: Watchdog) -> None:
        # On Windows, importing numpy or scipy hangs while a thread is reading standard input (numpy issue 24290).
        # So we read a duplicate, and leave the null device in its place.
        self._incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.dup(1)
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)  # what a library prints must not pass for a heartbeat
        self.settings = Settings.model_validate_json(self._incoming.readline())
        self.heartbeat = STARTING
        threading.Thread(target=self._exit_with_supervisor, daemon=True).start()
        threading.Thread(target=self._send_heartbeats, args=(watchdog,), daemon=True).start()

    def _exit_with_supervisor(self) -> None:
        os.read(self._incoming.fileno(), 1)
        os._exit(0)

    def _send_heartbeats(self, watchdog: Watchdog) -> None:
        with suppress(OSError):
            while True:
                if watchdog.all_on_time():
                    os.write(self._outgoing, self.heartbeat)
                time.sleep(_HEARTBEAT_SECONDS)
