"""Requests that load large arrays take turns, and nothing else waits for them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from beatknn import metering
from beatknn.errors import NotFoundError, UnavailableError
from beatknn.store import blobs
from beatknn.web import middleware
from beatknn.web.middleware import LargeReads
from tests.servers import until
from tests.site import ok, refused

LARGE = metering.SMALL_READ_BYTES + 1


def test_a_blob_of_many_parts_is_read_by_the_array_and_counted_first(site, monkeypatch):
    monkeypatch.setattr(blobs, "PART_BYTES", 1000)
    monkeypatch.setattr(metering, "SMALL_READ_BYTES", 5000)
    dataset_id, database, random = site.api.upload(tune="false")["id"], site.service.db, np.random.default_rng(0)
    arrays = {"few": random.random(300), "many": random.random((60, 50)), "none": np.zeros(0)}
    with database.write() as session:
        blobs.put(session, dataset_id, "test", blobs.pack(arrays))
    calls = []
    with metering.metered(when_large=lambda: calls.append("large")):
        assert set(blobs.load(database, dataset_id, "test", without=["many"])) == {"few", "none"}
        assert calls == []
        np.testing.assert_equal(blobs.load(database, dataset_id, "test"), arrays)
        assert calls == ["large"]
    with pytest.raises(NotFoundError):
        blobs.load(database, dataset_id, "absent")


def test_large_reads_run_one_at_a_time_and_their_line_is_bounded(monkeypatch):
    monkeypatch.setattr(middleware, "MOST_IN_LINE", 3)
    reads, running, most, finish = LargeReads(), [], [], threading.Event()

    def request(size):
        with reads.for_request():
            metering.count("dataset", "blob", size)
            if size == LARGE:
                running.append(size)
                most.append(len(running))
                finish.wait(120)
                running.pop()

    with ThreadPoolExecutor(5) as users:
        large = [users.submit(request, LARGE) for _ in range(4)]
        turned_away = until(lambda: next((future for future in large if future.done()), None))
        assert isinstance(turned_away.exception(), UnavailableError)
        request(1000)
        finish.set()
    assert most == [1, 1, 1]
    request(LARGE)


def test_slow_downloads_do_not_keep_the_turn_and_are_bounded_too():
    reads = LargeReads()
    permits = [middleware.ReadPermit(reads) for _ in range(middleware.MOST_DOWNLOADS + 1)]
    for permit in permits[:-1]:
        permit.take_turn()
        permit.start_reply(streamed=True)
    permits[-1].take_turn()
    with pytest.raises(UnavailableError, match="downloads"):
        permits[-1].start_reply(streamed=True)
    permits[0].release()
    permits[-1].take_turn()
    permits[-1].start_reply(streamed=True)


def test_a_download_with_no_place_gets_503_and_every_reply_gives_its_turn_back(make_site, monkeypatch):
    monkeypatch.setattr(metering, "SMALL_READ_BYTES", 100)
    monkeypatch.setattr(middleware, "MOST_IN_LINE", 1)
    monkeypatch.setattr(middleware, "MOST_DOWNLOADS", 1)
    api = make_site().api
    data = f"datasets/{api.upload(tune='false')['id']}/data.csv"
    assert [api.request(method, data).status_code for method in ("GET", "HEAD", "GET")] == [200] * 3
    monkeypatch.setattr(middleware, "MOST_DOWNLOADS", 0)
    api = make_site().api
    dataset_id = api.upload(tune="false")["id"]
    for _ in range(2):
        assert "large downloads" in refused(api.get(f"datasets/{dataset_id}/data.csv"), 503)
    ok(api.get(f"datasets/{dataset_id}"))
