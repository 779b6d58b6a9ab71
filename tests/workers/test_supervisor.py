"""Heartbeats, what a supervisor makes of them, and what users see of it."""

import os
import resource
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from beatknn.job_status import LARGE
from beatknn.services import queue
from beatknn.services.jobs import leases
from beatknn.settings import Settings
from beatknn_workers import process, supervisor
from tests.servers import until
from tests.site import Site, ok
from tests.workers.toy_jobs import enqueue_toy


def workers_in_metrics(site):
    lines = site.api.page("/metrics").text.splitlines()
    return {line.split('"')[1]: float(line.split()[-1]) for line in lines if line.startswith("beatknn_workers{")}


def test_a_queue_with_no_live_worker_says_so(site):
    dataset = site.api.upload()

    def notice():
        text = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))["notice"]
        assert text is None or text[:20] in site.api.page(dataset["links"]["page"]).text
        return text

    assert "No worker is running" in notice()
    assert workers_in_metrics(site) == {"ready": 0, "starting": 0}
    queue.report(site.service, "one", queue.LiveWorkers(starting=2))
    assert "are starting" in notice()
    queue.report(site.service, "one", queue.LiveWorkers(ready=1, starting=1))
    queue.report(site.service, "other", queue.LiveWorkers(ready=3))
    assert notice() is None
    assert "No worker" not in site.api.page(dataset["links"]["page"]).text
    assert workers_in_metrics(site) == {"ready": 4, "starting": 1}


def test_the_report_of_a_killed_supervisor_lapses(make_site):
    site = make_site(lease_seconds=0.5)
    queue.report(site.service, "killed", queue.LiveWorkers(ready=8))
    until(lambda: workers_in_metrics(site)["ready"] == 0)


def test_a_slow_start_is_no_hang_but_a_worker_that_hangs_later_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_CHECK_SECONDS", 0.02)
    monkeypatch.setattr(supervisor, "SILENCE_SECONDS", 0.5)
    node, hung = process.Node(tmp_path / "node", cores=1), threading.Event()
    node.folder.mkdir()

    def send_heartbeats():
        def is_hung():
            return hung.is_set() if child.returncode is None else sys.exit()

        with suppress(SystemExit):
            process._send_heartbeats(SimpleNamespace(is_hung=is_hung), node.heartbeat_file(child.pid))

    with (
        closing(Site(f"sqlite:///{tmp_path / 'test.sqlite3'}", lease_seconds=0.5)) as site,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child,
    ):
        watching = supervisor.Supervisor(site.service, node, lambda: [child.pid] * (child.poll() is None))
        watching.start()
        try:
            until(lambda: watching._pulses[child.pid].silent_seconds > 1.2)
            until(lambda: workers_in_metrics(site) == {"ready": 0, "starting": 1})
            threading.Thread(target=send_heartbeats, daemon=True).start()
            until(lambda: workers_in_metrics(site) == {"ready": 1, "starting": 0})
            assert child.poll() is None
            hung.set()
            assert child.wait(120) == -9
            until(lambda: workers_in_metrics(site) == {"ready": 0, "starting": 0})
        finally:
            watching.stop()
    assert not node.folder.exists()


def test_one_process_a_core_starts_at_a_time(tmp_path):
    node, turns = process.Node(tmp_path, cores=2), []

    def start_third():
        with process._turn_to_start(node) as turn:
            turns.append(turn)

    with process._turn_to_start(node) as first:
        with process._turn_to_start(node) as second:
            third = threading.Thread(target=start_third)
            third.start()
            time.sleep(0.2)
            assert (first, second, turns) == (0, 1, [])
        third.join()
    assert turns == [1]


@pytest.mark.parametrize("refusal", [ValueError("current limit exceeds maximum limit"), OSError("not permitted")])
def test_a_memory_cap_that_the_system_refuses_does_not_stop_the_worker(monkeypatch, capsys, refusal):
    def refuse(*_):
        raise refusal

    monkeypatch.setattr(resource, "setrlimit", refuse)
    monkeypatch.setattr(process.os, "nice", lambda _: 0)
    process.configure_logs("text")
    process._limit_resources(Settings(worker_memory_mb=1000))
    assert "BEATKNN_WORKER_MEMORY_MB" in capsys.readouterr().err


def test_only_the_workers_get_the_workers_environment(tmp_path, monkeypatch):
    inherited = []

    def new_process(**_):
        start = lambda: inherited.append(os.environ.copy())  # noqa: E731
        return SimpleNamespace(start=start, pid=None, is_alive=lambda: True, kill=lambda: None, join=lambda: None)

    monkeypatch.setattr(supervisor.multiprocessing, "get_context", lambda _: SimpleNamespace(Process=new_process))
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    with closing(Site(f"sqlite:///{tmp_path}/db")) as site, supervisor.embedded_workers(site.service, 1):
        assert (os.environ["OMP_NUM_THREADS"], os.environ.get("PYTHONSAFEPATH")) == ("7", None)
    assert [(each["OMP_NUM_THREADS"], each["PYTHONSAFEPATH"]) for each in inherited] == [("1", "1")]


def test_the_first_spare_starts_with_a_large_job_and_the_next_when_a_run_waits(site, monkeypatch):
    monkeypatch.setattr(supervisor._EmbeddedPool, "_start", lambda *_: None)
    monkeypatch.setattr(supervisor._EmbeddedPool, "_tend", lambda _: None)
    pool, dataset_id = supervisor._EmbeddedPool(site.service, None, 2, 2), site.api.upload(tune="false")["id"]
    enqueue_toy(site.service, dataset_id, cost=100.0)
    assert not pool._needs_a_spare()
    leases.claim(site.service, "busy", [LARGE])
    assert pool._needs_a_spare()
    pool._started.append(None)
    assert not pool._needs_a_spare()  # the dataset's complexity is small too, but nobody waits for it
    enqueue_toy(site.service, dataset_id, cost=1.0)
    assert pool._needs_a_spare()
    pool._started.append(None)
    assert not pool._needs_a_spare()
