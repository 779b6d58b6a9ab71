"""Wakes Celery workers. A message only says "look in the database", so losing or doubling one is harmless."""

import redis
from celery import Celery
from kombu.exceptions import OperationalError
from redis.backoff import NoBackoff
from redis.retry import Retry

from beatknn.logs import log

QUEUE = "beatknn"
TASK = "beatknn.work"

_MOST_MESSAGES = 64
_TIMEOUTS = {"socket_timeout": 1, "socket_connect_timeout": 1}


class Broker:
    def __init__(self, url: str) -> None:
        self._redis = redis.Redis.from_url(url, retry=Retry(NoBackoff(), 1), **_TIMEOUTS)
        self._celery = Celery(broker=url, set_as_current=False)
        self._celery.conf.update(
            task_publish_retry=False,
            broker_connection_timeout=1,
            broker_transport_options={**_TIMEOUTS, "max_retries": 0},
        )

    def wake(self, shards: int) -> None:
        """Top the queue up to a message a shard. If Redis is away, the workers' sweepers do it later."""
        try:
            for _ in range(min(shards, _MOST_MESSAGES) - self._waiting_messages()):
                self._celery.send_task(TASK, queue=QUEUE, ignore_result=True)
        except (redis.RedisError, OperationalError, OSError) as error:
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
