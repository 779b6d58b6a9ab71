"""The order in which a worker takes shards, and that every job ends."""

import threading
import time

import pytest

from beatknn.services import queue
from beatknn.services.jobs import leases
from beatknn_workers import lease_keeper, runner, watchdog
from beatknn_workers.worker import Worker
from tests.servers import until
from tests.workers.toy_jobs import enqueue_toy, stored_job, toy_kind


@pytest.fixture
def on_shard(monkeypatch):
    return lambda action: monkeypatch.setitem(runner.KINDS, "toy", toy_kind(action))


@pytest.fixture
def dataset_id(site):
    return site.api.upload(tune="false")["id"]


def test_owners_take_turns_and_reference_methods_wait_for_everyone(make_site, on_shard):
    site, order = make_site(auth="token"), []
    on_shard(lambda job, _: order.append(names[job.id]))
    alice, bob, carol = (site.account(name).upload(tune="false")["id"] for name in ("alice", "bob", "carol"))
    # Alice comes first, with more jobs and shorter ones, which would otherwise all go ahead of Bob's.
    names = {enqueue_toy(site.service, alice, shards=3, cost=20.0): "alice" for _ in range(3)}
    names[enqueue_toy(site.service, carol, shards=2, priority=queue.Priority.REFERENCE)] = "reference"
    names[enqueue_toy(site.service, bob, shards=3)] = "bob"
    site.work()
    assert order == ["alice", "bob"] * 3 + ["alice"] * 6 + ["reference"] * 2


def test_a_worker_takes_only_other_jobs_beside_a_long_shard(site, dataset_id):
    first = enqueue_toy(site.service, dataset_id, shards=3, cost=1.0)
    assert leases.claim(site.service, "one").job.id == first
    assert leases.claim(site.service, "one", express=True) is None
    second = enqueue_toy(site.service, dataset_id, shards=2, cost=5.0)
    assert leases.claim(site.service, "one", express=True).job.id == second
    assert leases.claim(site.service, "two", express=True).job.id == first


def test_a_job_that_another_version_began_starts_again(site, dataset_id, on_shard, monkeypatch):
    versions, stop = [], threading.Event()

    def note_version(_job, _tick):
        versions.append(runner.__version__)
        if len(versions) == 2:
            stop.set()

    on_shard(note_version)
    with monkeypatch.context() as older:
        for module in (queue, runner):
            older.setattr(module, "__version__", "0.0.1")
        job_id = enqueue_toy(site.service, dataset_id, shards=3)
        Worker(site.service, "older").work(stop=stop)
    site.work()
    assert versions == ["0.0.1"] * 2 + [runner.__version__] * 3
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
    monkeypatch.setattr(lease_keeper, "STUCK_SECONDS", 0.1)
    on_shard(lambda *_: ended.wait(120))
    job_id = enqueue_toy(site.service, dataset_id, cost=0.001)
    Worker(site.service, "test", on_stuck=ended.set).work(idle_limit=0)
    job = stored_job(site.service, job_id)
    assert ended.is_set()
    assert job.status == "failed"
    assert "far past its estimate" in job.error


def test_no_thread_starts_once_the_work_has_begun(site, dataset_id, on_shard, monkeypatch):
    """A thread that runs out of memory as it starts leaves its starter waiting for ever."""
    started = []

    def let_a_small_job_pass(job, _tick):
        monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread))
        if job.parameters["cost"] > 1:
            small = enqueue_toy(site.service, dataset_id, cost=0.1)
            until(lambda: started or stored_job(site.service, small).status == "done")

    on_shard(let_a_small_job_pass)
    job_id = enqueue_toy(site.service, dataset_id, shards=2)
    site.work()
    assert started == []
    assert stored_job(site.service, job_id).status == "done"


@pytest.mark.parametrize("hanging", ["main loop", "express loop", "lease keeper"])
def test_the_watchdog_notices_each_thread_that_hangs(site, dataset_id, on_shard, monkeypatch, hanging):
    dog, hang, release, in_shard = watchdog.Watchdog(), threading.Event(), threading.Event(), threading.Event()
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 1)
    claim, renew = leases.claim, leases.renew

    def hang_if(thread):
        if thread == hanging and hang.is_set():
            release.wait(120)

    def hanging_claim(*arguments, express):
        hang_if("express loop" if express else "main loop")
        return claim(*arguments, express=express)

    monkeypatch.setattr(leases, "claim", hanging_claim)
    monkeypatch.setattr(leases, "renew", lambda *arguments: hang_if("lease keeper") or renew(*arguments))
    on_shard(lambda *_: (in_shard.set(), release.wait(120)))
    if hanging != "main loop":
        enqueue_toy(site.service, dataset_id)
    thread = threading.Thread(target=Worker(site.service, "test", watchdog=dog).work, kwargs={"stop": release})
    thread.start()
    try:
        if hanging != "main loop":
            in_shard.wait(120)
            time.sleep(1.2)  # a long shard is no hang
        until(dog.all_on_time)
        hang.set()
        until(lambda: not dog.all_on_time())
    finally:
        release.set()
        thread.join()
