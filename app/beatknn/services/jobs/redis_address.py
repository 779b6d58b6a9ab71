"""The broker's URL, parsed once. redis-py and Celery read URLs differently, so neither is given the user's own."""

import ssl
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import redis
from redis.connection import parse_url

from beatknn.errors import InputError

_PLACE_OPTIONS = ("host", "port", "path", "db", "username", "password")
_TLS_OPTIONS = ("ssl_cert_reqs", "ssl_check_hostname", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_VERIFY_MODES = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}


@dataclass(frozen=True, repr=False)
class RedisAddress:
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
