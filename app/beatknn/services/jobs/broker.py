"""Wakes Celery workers. A message only says "look in the database", so losing or doubling one is harmless."""

import time

import redis
from celery import Celery
from kombu.exceptions import OperationalError
from redis.backoff import NoBackoff
from redis.retry import Retry

from beatknn.errors import InputError
from beatknn.logs import log

QUEUE = "beatknn"
TASK = "beatknn.work"

_MOST_MESSAGES = 64
_PAUSE_SECONDS = 3
_TIMEOUTS = {"socket_timeout": 1, "socket_connect_timeout": 1}


class Broker:
    def __init__(self, url: str) -> None:
        try:
            self._redis = redis.Redis.from_url(url, retry=Retry(NoBackoff(), 1), **_TIMEOUTS)
        except ValueError:
            raise InputError("BEATKNN_BROKER_URL is not a URL such as redis://host:6379/0.") from None
        self._paused_until = 0.0
        self._celery = Celery(set_as_current=False)
        self._celery.conf.update(
            broker_write_url=url,  # unlike broker_url, another project's CELERY_BROKER_URL does not replace it
            task_publish_retry=False,
            broker_connection_timeout=1,
            broker_transport_options={**_TIMEOUTS, "max_retries": 0},
        )

    def wake(self, shards: int) -> None:
        """Top the queue up to a message a shard. If Redis is away, the workers' sweepers do it later."""
        if time.monotonic() < self._paused_until:
            return
        try:
            for _ in range(min(shards, _MOST_MESSAGES) - self._waiting_messages()):
                self._celery.send_task(TASK, queue=QUEUE, ignore_result=True)
        except (redis.RedisError, OperationalError, OSError) as error:
            self._paused_until = time.monotonic() + _PAUSE_SECONDS  # not every request should wait for it
            log.warning("broker unreachable", error=type(error).__name__)

    def is_reachable(self) -> bool:
        try:
            return bool(self._redis.ping())
        except redis.RedisError:
            return False

    def _waiting_messages(self) -> int:
        return int(self._redis.llen(QUEUE))

    def close(self) -> None:
        self._celery.close()
        self._redis.close()
