"""Every form of the broker's URL means the same to the API, which sends, and to a worker, which receives."""

import subprocess
from contextlib import closing

import pytest
import redis
from celery import Celery
from kombu.exceptions import OperationalError

from beatknn.errors import InputError
from beatknn.job_status import SMALL
from beatknn.services.broker import Broker, RedisAddress
from tests.servers import Redis, free_port


def workers_connection(url):
    return Celery(set_as_current=False, changes=RedisAddress.parse(url).celery_settings()).connection_for_read()


@pytest.fixture(scope="module")
def server(needs_redis, tmp_path_factory):
    """One Redis on a plain port, a TLS port and a socket. Its certificate names localhost alone."""
    folder, tls_port = tmp_path_factory.mktemp("redis"), free_port()
    key, certificate, socket = (folder / name for name in ("key.pem", "certificate.pem", "socket"))
    self_signed = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
    names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run([*self_signed.split(), *names], check=True, capture_output=True)
    tls = ["--tls-port", tls_port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with Redis(folder, *tls, "--unixsocket", socket) as server, redis.Redis.from_url(server.url) as client:
        client.execute_command("ACL", "SETUSER", "alice", "on", ">p@ss/w:rd%", "~*", "&*", "+@all")
        server.fill = {"port": server.port, "tls": tls_port, "ca": certificate, "socket": socket}
        yield server


@pytest.mark.parametrize(
    ("form", "database"),
    [
        ("redis://alice:p%40ss%2Fw%3Ard%25@127.0.0.1:{port}?db=2", 2),
        ("unix://alice:p%40ss%2Fw%3Ard%25@{socket}?db=3", 3),
        ("rediss://localhost:{tls}/4?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={ca}", 4),
        ("rediss://localhost:{tls}/5", 5),
        ("rediss://127.0.0.1:{tls}/6?ssl_cert_reqs=none", 6),
    ],
)
def test_one_message_waits_for_a_worker(server, form, database, monkeypatch):
    url = form.format(**server.fill)
    if "?" not in url:
        monkeypatch.setenv("SSL_CERT_FILE", str(server.fill["ca"]))  # as if a public authority had signed it
    with closing(Broker(url)) as broker, redis.Redis(port=server.port, host="127.0.0.1", db=database) as client:
        assert broker.is_reachable()
        for job_id in ("first", "second"):
            broker.offer(SMALL, job_id)
        assert client.llen(SMALL) == 1
    with workers_connection(url) as connection:
        assert connection.default_channel.basic_get(SMALL, no_ack=True).payload[1] == {"job_id": "first"}


@pytest.mark.parametrize("form", ["rediss://localhost:{tls}/0", "rediss://127.0.0.1:{tls}/0?ssl_ca_certs={ca}"])
def test_neither_side_trusts_an_unknown_authority_or_another_hosts_certificate(server, form):
    url = form.format(**server.fill)
    with closing(Broker(url)) as broker:
        assert not broker.is_reachable()
    with (
        workers_connection(url) as connection,
        pytest.raises(OperationalError, match="certificate verify failed"),
    ):
        connection.ensure_connection(max_retries=0)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("amqp://:secret@localhost", "not a URL such as"),
        ("redis://:secret@localhost?db=two", "not a URL such as"),
        ("redis://:secret@localhost?ssl_cert_reqs=required", "with rediss://"),
        ("rediss://:secret@localhost?ssl_cert_req=required", "option ssl_cert_req."),
        ("rediss://:secret@localhost?ssl_cert_reqs=yes", "required, optional or none"),
    ],
)
def test_a_url_that_one_side_could_not_follow_is_refused_at_the_start(url, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        Broker(url)
    assert "secret" not in str(refusal.value)
