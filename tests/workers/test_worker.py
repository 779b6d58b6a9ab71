"""The order in which a worker takes shards, and that every job ends."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from beatknn.job_status import LARGE, SMALL
from beatknn.services import queue
from beatknn.services.jobs import leases
from beatknn.services.wakeups import Wakeup
from beatknn_workers import worker
from beatknn_workers.process import create_worker
from beatknn_workers.worker import Worker
from tests.servers import until
from tests.site import blobs_csv, ok
from tests.workers.toy_jobs import enqueue_toy, stored_job, toy_kind


@pytest.fixture
def on_shard(monkeypatch):
    return lambda action: monkeypatch.setitem(worker.KINDS, "toy", toy_kind(action))


@pytest.fixture
def dataset_id(site):
    return site.api.upload(tune="false")["id"]


def test_owners_take_turns_and_reference_methods_wait_for_everyone(make_site, on_shard):
    site, order = make_site(auth="token"), []
    on_shard(lambda job, _: order.append(names[job.id]))
    alice, bob, carol = (site.account(name).upload(tune="false")["id"] for name in ("alice", "bob", "carol"))
    # Alice comes first, with more jobs and shorter ones, which would otherwise all go ahead of Bob's.
    names = {enqueue_toy(site.service, alice, shards=3, cost=20.0): "alice" for _ in range(3)}
    names[enqueue_toy(site.service, carol, shards=2, priority=queue.Priority.BACKGROUND)] = "reference"
    names[enqueue_toy(site.service, bob, shards=3)] = "bob"
    site.work()
    assert order == ["alice", "bob"] * 3 + ["alice"] * 6 + ["reference"] * 2


def test_small_jobs_go_in_the_order_they_came_and_large_ones_shortest_first(site, dataset_id, on_shard):
    order = []
    on_shard(lambda job, _: order.append(job.parameters["cost"]))
    for cost in (90.0, 3.0, 60.0, 1.0, 2.0):
        enqueue_toy(site.service, dataset_id, cost=cost)
    site.work()
    assert order == [3, 1, 2, 60, 90]


def test_short_shards_take_one_trip_through_the_queue_and_long_ones_each_their_own(site, dataset_id, on_shard):
    parts, running = [], Worker(site.service, "test")
    on_shard(lambda job, _: parts.append(job.id))
    # The last trip stores the result. A short job needs no other.
    cases = (5, 0.01, [5]), (4, 0.2, [2, 2, 0]), (6, 0.2, [2, 2, 1, 1, 0]), (3, 2.0, [1, 1, 1, 0])
    for shards, cost, batches in cases:
        enqueue_toy(site.service, dataset_id, shards=shards, cost=cost)
        for size in batches:
            parts.clear()
            assert running.run_next()
            assert len(parts) == size


def test_new_work_wakes_an_idle_worker_and_its_end_wakes_the_requests(site, dataset_id, on_shard, monkeypatch):
    monkeypatch.setattr(worker, "_POLL_SECONDS", 3600)
    on_shard(lambda *_: None)
    job_ended = site.service.wakeups.requests
    job_ended.wait(0)
    with worker.thread_workers(site.service, 1):
        for _ in range(3):
            job_id = enqueue_toy(site.service, dataset_id)
            assert job_ended.wait(60)
            assert stored_job(site.service, job_id).status == "done"
    assert not job_ended.wait(0)


def test_wakeups_that_nobody_waits_for_count_as_one():
    wakeup = Wakeup()
    for _ in range(100):
        wakeup.send()
    assert [wakeup.wait(0), wakeup.wait(0)] == [True, False]


def test_a_learning_curve_passes_longer_references_and_all_of_them_once_it_is_asked_for(make_site, on_shard):
    site = make_site(learning_curve_seconds=300)
    on_shard(lambda *_: None)
    dataset, running = site.api.upload(blobs_csv(30), folds=2), Worker(site.service, "test")
    enqueue_toy(site.service, dataset["id"], cost=100.0, priority=queue.Priority.BACKGROUND)
    while running.run_next([SMALL]):
        pass
    with site.service.db.read() as session:
        assert session.scalar(leases._next_job(LARGE)) == f"{dataset['baseline']['id']}-curve"
    enqueue_toy(site.service, dataset["id"], cost=0.001, priority=queue.Priority.BACKGROUND)
    ok(site.api.post(f"datasets/{dataset['id']}/learning-curve"))
    while running.run_next([SMALL]):
        pass
    assert ok(site.api.get(f"datasets/{dataset['id']}/learning-curve"))["status"] == "done"


def test_a_claim_keeps_to_its_queue_and_a_named_job_waits_for_its_turn(site, dataset_id):
    large, first, second = (enqueue_toy(site.service, dataset_id, cost=cost) for cost in (100.0, 1.0, 1.0))
    reference = enqueue_toy(site.service, dataset_id, cost=1.0, priority=queue.Priority.BACKGROUND)
    assert leases.claim(site.service, "one", [SMALL], second) is None
    assert leases.claim(site.service, "one", [LARGE]).job.id == large
    assert [leases.claim(site.service, "one", [SMALL], job).job.id for job in (first, second)] == [first, second]
    assert leases.claim(site.service, "one", [SMALL]) is None
    assert leases.claim(site.service, "one", [LARGE], reference).job.id == reference


def test_a_spare_worker_takes_small_jobs_only_while_a_large_one_runs(site, dataset_id, on_shard):
    on_shard(lambda *_: None)
    jobs = [enqueue_toy(site.service, dataset_id, shards=2, cost=cost) for cost in (1.0, 100.0)]
    Worker(site.service, "spare").work(idle_limit=0, spare=True)
    assert [stored_job(site.service, job).status for job in jobs] == ["queued", "queued"]
    leases.claim(site.service, "busy", [LARGE])
    Worker(site.service, "spare").work(idle_limit=0, spare=True)
    assert [stored_job(site.service, job).done_cost > 0 for job in jobs] == [True, False]


def test_a_job_that_another_version_began_starts_again(site, dataset_id, on_shard, monkeypatch):
    versions, stop = [], threading.Event()

    def note_version(_job, _tick):
        versions.append(worker.__version__)
        if len(versions) == 2:
            stop.set()

    on_shard(note_version)
    with monkeypatch.context() as older:
        for module in (queue, worker):
            older.setattr(module, "__version__", "0.0.1")
        job_id = enqueue_toy(site.service, dataset_id, shards=3)
        Worker(site.service, "older").work(stop=stop)
    site.work()
    assert versions == ["0.0.1"] * 2 + [worker.__version__] * 3
    assert stored_job(site.service, job_id).status == "done"


def test_workers_of_two_versions_fail_a_job_rather_than_restart_it_for_ever(site, dataset_id, on_shard, monkeypatch):
    on_shard(lambda *_: pytest.fail("A shard ran under another version's plan."))
    monkeypatch.setattr(queue, "__version__", "0.0.1")
    job_id = enqueue_toy(site.service, dataset_id)
    site.work()
    job = stored_job(site.service, job_id)
    assert job.status == "failed"
    assert "different versions" in job.error


def test_a_stuck_shard_fails_its_job_and_ends_its_worker(site, dataset_id, on_shard, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(worker, "STUCK_SECONDS", 0.1)
    on_shard(lambda *_: ended.wait(120))
    job_id = enqueue_toy(site.service, dataset_id, cost=0.001)
    Worker(site.service, "test", on_stuck=ended.set).work(idle_limit=0)
    job = stored_job(site.service, job_id)
    assert ended.is_set()
    assert job.status == "failed"
    assert "far past its estimate" in job.error


def test_large_jobs_run_at_a_lower_priority_on_a_thread_that_was_started_beforehand(
    site, dataset_id, on_shard, monkeypatch
):
    """A thread that runs out of memory as it starts leaves its starter waiting for ever."""
    niceness, own = {}, os.nice(0)
    on_shard(lambda job, _: niceness.update({job.parameters["cost"]: os.nice(0)}))
    for cost in (1.0, 100.0):
        enqueue_toy(site.service, dataset_id, cost=cost)
    real = create_worker(site.service.settings, "test")
    with closing(real.service), real.keeping_leases(), monkeypatch.context() as no_memory:
        no_memory.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread was started."))
        while real.run_next():
            pass
    assert niceness == {1: own, 100: min(own + 9, 19) if sys.platform == "linux" else own}


def test_a_large_shard_pauses_while_small_ones_fill_its_machine(site, dataset_id, on_shard, monkeypatch):
    monkeypatch.setattr(worker, "available_cores", lambda: 2)
    monkeypatch.setattr(worker, "_RENEW_SECONDS", 0.01)
    monkeypatch.setattr(worker, "_PAUSE_FACTOR", 1e6)
    running, stop = Worker(site.service, "here/large"), threading.Event()
    small, large = (enqueue_toy(site.service, dataset_id, shards=3, cost=cost) for cost in (2.0, 100.0))
    for name in ("here/one", "here too/one", "here/two"):
        assert leases.small_shards_beside(site.service, "here/large") < 2
        assert leases.claim(site.service, name, [SMALL]).job.id == small

    def compute(_job, tick):
        while not stop.wait(0.001):
            tick(0.5)

    def is_paused():
        return bool((shard := running._shard) and shard.paused_since)

    on_shard(compute)
    with running.keeping_leases(), ThreadPoolExecutor(1) as thread:
        done = thread.submit(running.run_next, [LARGE])
        try:
            until(is_paused)
            seconds = running._shard.seconds()
            assert running._shard.seconds() == seconds, "a pause does not count towards being stuck"
        finally:
            stop.set()
            for name in ("here/one", "here/two"):
                leases.release_worker(site.service, name, crashed=False)
        assert done.result().job.id == large


@pytest.mark.parametrize("hanging", ["claim", "renew"])
def test_a_worker_notices_a_hang_in_either_of_its_threads(site, dataset_id, on_shard, monkeypatch, hanging):
    hang, release, in_shard = threading.Event(), threading.Event(), threading.Event()
    monkeypatch.setattr(worker, "STALL_SECONDS", 0.2)
    step = getattr(leases, hanging)
    monkeypatch.setattr(leases, hanging, lambda *arguments: (hang.is_set() and release.wait(120), step(*arguments))[1])
    on_shard(lambda *_: (in_shard.set(), release.wait(120)))
    watched = Worker(site.service, "test")
    thread = threading.Thread(target=watched.work, kwargs={"stop": release})
    thread.start()
    try:
        if hanging == "renew":
            enqueue_toy(site.service, dataset_id)
            in_shard.wait(120)
            time.sleep(0.3)  # a long shard is no hang
        until(lambda: not watched.is_hung())
        hang.set()
        until(watched.is_hung)
    finally:
        release.set()
        thread.join()
