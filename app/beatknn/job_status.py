"""The states of a job, which the store, the services and the API all speak of."""

from typing import Literal

Status = Literal["queued", "running", "done", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running")
STOPPED: tuple[Status, ...] = ("failed", "cancelled")
"""Ended without a result. Such a job can be run again."""
