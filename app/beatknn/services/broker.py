"""Redis, as the API and the workers use it: its address, and sending Celery the task for a job's next shard."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import redis
from celery import Celery
from kombu.exceptions import OperationalError
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from beatknn.errors import BrokerAwayError, InputError
from beatknn.logs import log

TASK = "beatknn.run_shard"

_PAUSE_SECONDS = 3
_TIMEOUTS = {"socket_timeout": 1, "socket_connect_timeout": 1}
_PLACE_OPTIONS = ("host", "port", "path", "db", "username", "password")
_TLS_OPTIONS = ("ssl_cert_reqs", "ssl_check_hostname", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_VERIFY_MODES = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}


@dataclass(frozen=True, repr=False)
class RedisAddress:
    """The broker's URL, parsed once. redis-py and Celery read URLs differently, so neither gets the user's own."""

    place: dict[str, Any]
    """redis-py's arguments for the host and port or the socket's path, the database's number and the login."""
    tls: dict[str, Any]
    """Its arguments for TLS. Empty without TLS."""

    @classmethod
    def parse(cls, url: str) -> "RedisAddress":
        try:
            options: dict[str, Any] = dict(parse_url(url))  # type: ignore[no-untyped-call]
        except ValueError:
            raise InputError(
                "BEATKNN_BROKER_URL is not a URL such as redis://host:6379/0, rediss://host:6379/0 for TLS, "
                "or unix:///path/to/redis.sock."
            ) from None
        uses_tls = options.pop("connection_class", None) is redis.SSLConnection
        place = {name: options.pop(name) for name in _PLACE_OPTIONS if name in options}
        if unknown := sorted(options.keys() - set(_TLS_OPTIONS if uses_tls else ())):
            raise InputError(
                f"BEATKNN_BROKER_URL cannot take the option {unknown[0]}. "
                f"It takes db and, with rediss://, {', '.join(_TLS_OPTIONS)}."
            )
        return cls(place, _tls_arguments(options) if uses_tls else {})

    def connection_pool(self, **options: Any) -> redis.ConnectionPool:
        over_network = redis.SSLConnection if self.tls else redis.Connection
        kind = redis.UnixDomainSocketConnection if "path" in self.place else over_network
        return redis.ConnectionPool(connection_class=kind, **self.place, **self.tls, **options)

    def celery_settings(self) -> dict[str, Any]:
        user, password = (quote(self.place.get(name, ""), safe="") for name in ("username", "password"))
        login, database = f"{user}:{password}@" if user or password else "", self.place.get("db", 0)
        if "path" in self.place:
            url = f"redis+socket://{login}{quote(self.place['path'])}?virtual_host={database}"
        else:
            host = self.place.get("host", "localhost")
            url = f"redis://{login}{f'[{host}]' if ':' in host else host}:{self.place.get('port', 6379)}/{database}"
        # Unlike broker_url, these two are not replaced by another project's CELERY_BROKER_URL.
        return {"broker_read_url": url, "broker_write_url": url, "broker_use_ssl": self.tls}


def _tls_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """The certificate and its host name are verified unless the URL says otherwise."""
    # Celery's manual spells it CERT_REQUIRED, and redis-py's spells it required.
    mode = _VERIFY_MODES.get(options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_"))
    if mode is None:
        raise InputError("In BEATKNN_BROKER_URL, ssl_cert_reqs must be required, optional or none.")
    check_hostname = mode != ssl.CERT_NONE and options.get("ssl_check_hostname", True)
    return {**options, "ssl_cert_reqs": mode, "ssl_check_hostname": check_hostname}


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

    def offer(self, queue: str, job_id: str) -> None:
        """Sends the task for this job's next shard, unless one waits in that queue already.

        The backlog stays in the database, where a later job can still take its turn. Whoever takes the one waiting
        task sends the next. If Redis is away, the workers find the shards by themselves.
        """
        with suppress(BrokerAwayError), self.attempt():
            if not self._redis.llen(queue):
                self._celery.send_task(TASK, kwargs={"job_id": job_id}, queue=queue, ignore_result=True)

    def is_reachable(self) -> bool:
        with suppress(BrokerAwayError), self.attempt():
            return bool(self._redis.ping())
        return False

    def close(self) -> None:
        self._celery.close()
        self.pool.disconnect()
