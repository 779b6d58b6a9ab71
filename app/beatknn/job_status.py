"""The states of a job, which the store, the services and the API all speak of."""

from typing import Literal

Status = Literal["queued", "running", "done", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running")
