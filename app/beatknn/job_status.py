"""The states of a job and its queues, which the store, the services, the API and the workers all speak of."""

from typing import Literal

Status = Literal["queued", "running", "done", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running")
STOPPED: tuple[Status, ...] = ("failed", "cancelled")
"""Ended without a result. Such a job can be run again."""

SMALL, LARGE = "beatknn.small", "beatknn.large"
QUEUES = (SMALL, LARGE)
"""Small jobs have a queue of their own, so that they need not wait for a long shard. These are Celery's names too."""
