"""Quotas, rate limits and sizes."""

import asyncio

import pytest

from beatknn.services.runs import uploads
from tests.site import blobs_csv, ok, refused


def told_to_wait(response):
    assert int(response.headers["retry-after"]) >= 1
    return refused(response, 429)


def test_storage_is_freed_by_deleting(make_site):
    site = make_site(auth="token", quota_storage_mb=0.05)
    alice, content = site.account("alice"), blobs_csv(1500)
    first = alice.upload(content, tune="false")
    assert "Delete" in told_to_wait(alice.send_file(content, tune="false", seed=1))
    site.account("bob").upload(content, tune="false")
    ok(alice.delete(f"datasets/{first['id']}"))
    assert ok(alice.get("account"))["used"]["storage_mb"] == 0
    alice.upload(content, tune="false", seed=1)


def test_queued_work_is_freed_as_it_ends(make_site):
    site = make_site(auth="token", quota_queued_jobs=2)
    alice = site.account("alice")
    alice.upload()
    told_to_wait(alice.send_file(seed=1))
    assert ok(alice.get("datasets"))["total"] == 1
    site.work()
    alice.upload(seed=1)


def test_only_new_submissions_count(make_site):
    alice = make_site(auth="token", quota_submissions_per_day=1).account("alice")
    path = f"datasets/{alice.upload(tune='false')['id']}/submissions"
    refused(alice.post(path, data={"method": "mine", "score": 7}), 422)
    ok(alice.post(path, data={"method": "mine", "score": 0.7}), 201)
    ok(alice.post(path, data={"method": "mine", "score": 0.7}), 200)
    told_to_wait(alice.post(path, data={"method": "mine", "score": 0.8}))


def test_a_servers_failure_uses_no_quota(make_site, monkeypatch):
    alice = make_site(auth="token").account("alice")
    monkeypatch.setattr(uploads.blobs, "put", lambda *_: 1 / 0)
    assert "division" not in refused(alice.send_file(), 500)
    assert set(ok(alice.get("account"))["used"].values()) == {0}


def test_rate_limits_are_each_callers_own(make_site):
    site = make_site(auth="token", reads_per_minute=2, writes_per_minute=1)
    alice = site.account("alice")
    assert [alice.get("datasets").status_code for _ in range(2)] == [200, 200]
    told_to_wait(alice.get("datasets"))
    ok(alice.post("tokens", json={}))
    told_to_wait(alice.post("tokens", json={}))
    ok(site.account("bob").get("datasets"))
    assert [site.api.page("/healthz").status_code for _ in range(3)] == [200] * 3


def test_a_table_past_a_limit(make_site):
    api = make_site(max_rows=50, max_upload_mb=0.01).api
    assert "50 rows" in refused(api.send_file(), 413)
    refused(api.send_file(blobs_csv(40, features=60)), 413)


def post_endless_body(app, headers):
    """The status, and how many chunks of 64 KB the service asked for."""
    opening = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n'
    chunks, sent = 0, []

    async def receive():
        nonlocal chunks
        chunks += 1
        return {"type": "http.request", "body": opening if chunks == 1 else b"1" * 2**16, "more_body": True}

    async def send(message):
        sent.append(message)

    headers = {"host": "localhost", "content-type": "multipart/form-data; boundary=x", **headers}
    scope = {"type": "http", "method": "POST", "path": "/api/v1/datasets", "query_string": b""}
    asyncio.run(app({**scope, "headers": [(k.encode(), v.encode()) for k, v in headers.items()]}, receive, send))
    return sent[0]["status"], chunks


@pytest.mark.parametrize(
    ("auth", "headers", "status", "most_chunks"),
    [
        ("token", {}, 401, 0),
        ("token", {"authorization": "Bearer wrong"}, 401, 0),
        ("open", {"content-length": str(2**30)}, 413, 0),
        ("open", {}, 413, 34),
    ],
)
def test_a_refused_body_is_not_read(make_site, auth, headers, status, most_chunks):
    answer, chunks = post_endless_body(make_site(auth=auth, max_upload_mb=1).app, headers)
    assert answer == status
    assert chunks <= most_chunks
