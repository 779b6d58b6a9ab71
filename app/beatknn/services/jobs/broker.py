"""Wakes Celery workers. A message only says "look in the database", so losing or doubling one is harmless."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import redis
from celery import Celery
from kombu.exceptions import OperationalError
from redis.backoff import NoBackoff
from redis.retry import Retry

from beatknn.logs import log
from beatknn.services.jobs.redis_address import RedisAddress

QUEUE = "beatknn"
TASK = "beatknn.work"

_MOST_MESSAGES = 64
_PAUSE_SECONDS = 3
_TIMEOUTS = {"socket_timeout": 1, "socket_connect_timeout": 1}


class BrokerAwayError(Exception):
    """Redis did not answer, now or a moment ago."""


class Broker:
    def __init__(self, url: str) -> None:
        self.address = RedisAddress.parse(url)
        self.pool = self.address.connection_pool(retry=Retry(NoBackoff(), 1), **_TIMEOUTS)
        self._redis = redis.Redis(connection_pool=self.pool)
        self._paused_until = 0.0
        self._celery = Celery(set_as_current=False)
        self._celery.conf.update(
            **self.address.celery_settings(),
            task_publish_retry=False,
            broker_connection_timeout=1,
            broker_transport_options={**_TIMEOUTS, "max_retries": 0},
        )

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Wraps a use of Redis. After a failure it is left alone for a moment, so that not every request waits."""
        if time.monotonic() < self._paused_until:
            raise BrokerAwayError
        try:
            yield
        except (redis.RedisError, OperationalError, OSError) as error:
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            log.warning("broker unreachable", error=type(error).__name__, reason=str(error))
            raise BrokerAwayError from error

    def wake(self, shards: int) -> None:
        """Tops the queue up to a message a shard. If Redis is away, the workers find the shards by themselves."""
        with suppress(BrokerAwayError), self.attempt():
            for _ in range(min(shards, _MOST_MESSAGES) - self._waiting_messages()):
                self._celery.send_task(TASK, queue=QUEUE, ignore_result=True)

    def is_reachable(self) -> bool:
        with suppress(BrokerAwayError), self.attempt():
            return bool(self._redis.ping())
        return False

    def _waiting_messages(self) -> int:
        return int(self._redis.llen(QUEUE))

    def close(self) -> None:
        self._celery.close()
        self.pool.disconnect()
