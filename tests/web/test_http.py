"""What monitors, proxies and impatient browsers do."""

import asyncio
from collections import defaultdict
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from tests.services.test_privacy import parameters, routes
from tests.site import ORIGIN, Site, ok


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(f"sqlite:///{tmp_path_factory.mktemp('http') / 'test.sqlite3'}")) as site:
        yield site


def test_head_is_answered_as_get_is(site):
    dataset = site.api.upload(tune="false")
    entry = ok(site.api.post(f"datasets/{dataset['id']}/submissions", data={"method": "mine", "score": 0.5}))
    badge = f"{entry['links']['page']}/badge.svg"
    for path in ("/", "/healthz", "/readyz", "/static/site.css", badge, dataset["links"]["data"], "/nowhere"):
        got, head = (site.api.request(method, ORIGIN + path) for method in ("GET", "HEAD"))
        assert head.status_code == got.status_code == (404 if path == "/nowhere" else 200), path
        for name in ("content-type", "content-length"):
            assert head.headers.get(name) == got.headers.get(name), path


def test_allow_lists_every_method_of_every_path(site):
    methods = defaultdict(set, {"/static/site.css": {"GET"}})
    for method, path in routes(site.app):
        methods[path.format(**dict.fromkeys(parameters(path), "x"))].add(method)
    assert methods["/api/v1/datasets/x"] == {"GET", "PATCH", "DELETE"}
    for path, declared in methods.items():
        reply = site.api.request("TRACE", ORIGIN + path)
        assert reply.status_code == 405, path
        allowed = set(reply.headers["allow"].split(", "))
        assert declared <= allowed, path
        assert ("HEAD" in allowed) == ("GET" in allowed), path
    assert site.api.put("datasets/x").headers["allow"] == "GET, HEAD, PATCH, DELETE"


@pytest.mark.parametrize("path", ["/upload", "/api/v1/datasets"])
def test_an_abandoned_upload_is_no_error_of_the_service(site, path):
    opening = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\na,b\n1,'
    arriving = iter([{"type": "http.request", "body": opening, "more_body": True}])
    headers = [
        (b"host", b"localhost"),
        (b"accept", b"text/html"),
        (b"content-type", b"multipart/form-data; boundary=x"),
    ]

    async def receive():
        return next(arriving, {"type": "http.disconnect"})

    async def send(_message):
        pass

    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": headers}
    with capture_logs() as events:
        asyncio.run(site.app(scope, receive, send))
    assert [(event["log_level"], event.get("status")) for event in events] == [("info", 400)]
