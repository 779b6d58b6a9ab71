"""A page is built from many queries, and a job may end between any two of them."""

import re
import sqlite3
import threading
from contextlib import closing
from itertools import count

import pytest
from sqlalchemy import event

from beatknn.knn.protocols import NEWEST
from beatknn_workers.worker import Worker
from tests.site import Site, ok


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as read, closing(sqlite3.connect(target)) as written:
        read.backup(written)


def read_page(site, address):
    """Without the digests by which the page's script finds the parts that changed."""
    return re.sub(r'data-live="\w+"', "", site.api.page(address).text)


def upload_and_submit(site):
    dataset = site.api.upload(protocol=1, folds=3)
    ok(site.api.send_predictions(dataset["id"], "mine", site.api.true_predictions(dataset["id"], 9)))
    return dataset


def upgrade(site):
    dataset = upload_and_submit(site)
    site.work()
    ok(site.api.post(f"datasets/{dataset['id']}/runs", json={"protocol": NEWEST.number}))
    return dataset


def judge_again(site):
    """The new baseline is in force, and the entries wait for their verdicts."""
    dataset = upgrade(site)
    once_upgraded = threading.Event()
    once_upgraded.is_set = lambda: ok(site.api.get(f"datasets/{dataset['id']}"))["protocol"] == NEWEST.number
    Worker(site.service, "test").work(stop=once_upgraded)
    return dataset


@pytest.mark.parametrize("queue_jobs", [upload_and_submit, upgrade, judge_again])
def test_a_datasets_page_is_complete_or_asks_to_be_refreshed(tmp_path, queue_jobs):
    live, waiting, done = (tmp_path / name for name in ("live", "waiting", "done"))
    with closing(Site(f"sqlite:///{live}", reads_per_minute=100_000)) as site:
        address = queue_jobs(site)["links"]["page"]
        copy_database(live, waiting)
        site.work()
        copy_database(live, done)
        complete = read_page(site, address)
        assert "data-working" not in complete

        @event.listens_for(site.service.db.read_engine, "before_cursor_execute")
        def end_the_jobs(*_):
            if next(queries) == last_query_before:
                copy_database(done, live)

        for last_query_before in count():
            copy_database(waiting, live)
            queries = count()
            page = read_page(site, address)
            assert "data-working" in page or page == complete, f"the jobs ended at query {last_query_before}"
            if next(queries) <= last_query_before:
                break
        assert last_query_before > 5
