"""A running service with two workers, embedded or over Celery, whose jobs can be held halfway."""

import os
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from tests.faults.sabotage.sitecustomize import HELD
from tests.servers import CeleryWorker, Postgres, Redis, Serve, until
from tests.site import Site, blobs_csv, ok

DATA, FOLDS = blobs_csv(48), 3
SETTINGS = {"lease_seconds": 3, "reference_seconds": 0, "worker_memory_mb": 4096}


def outcome(api, run):
    """All of a finished run that must never vary."""
    assert run["status"] == "done", run
    downloads = [api.get(f"runs/{run['id']}/{name}.csv").text for name in ("grid", "predictions")]
    return run["result"] | {"seconds": None}, downloads


@cache
def undisturbed():
    with TemporaryDirectory() as folder:
        site = Site(f"sqlite:///{folder}/calm.sqlite3")
        run_id = site.api.upload(DATA, seed=HELD, folds=FOLDS)["baseline"]["id"]
        site.work()
        found = outcome(site.api, ok(site.api.get(f"runs/{run_id}")))
        site.close()
    return found


class Deployment(ExitStack):
    def __init__(self, folder, *, celery):
        super().__init__()
        self.folder, self.celery, self.gate = folder, celery, folder / "gate"

    def start(self):
        settings = SETTINGS | {"database_url": f"sqlite:///{self.folder}/test.sqlite3"}
        if self.celery:
            self.postgres = self.enter_context(Postgres("fsync=off"))
            self.redis = self.enter_context(Redis(self.folder))
            settings |= {"database_url": self.postgres.new_database(), "broker_url": self.redis.url}
        self.database_url = settings["database_url"]
        self.serve = self._enter(Serve(self.folder, "--workers", 2, **settings))
        self.supervisor = self._enter(CeleryWorker(self.folder, 2, **settings)) if self.celery else self.serve
        self.api = self.enter_context(httpx.Client(base_url=f"{self.serve.url}/api/v1/", timeout=90))

    def restart_what_has_ended(self):
        for process in (self.serve, self.supervisor):
            if process.process.poll() is not None:
                process.start()

    def _enter(self, process):
        sabotage = Path(__file__).with_name("sabotage")
        process.popen["env"] |= {"PYTHONPATH": str(sabotage), "GATE": str(self.gate)}
        return self.enter_context(process)

    def upload(self, content=DATA, **options):
        return self.api.post("datasets", files={"file": ("data.csv", content)}, data={"folds": FOLDS, **options})

    def ended(self, run_id):
        def poll():
            with suppress(httpx.TransportError):
                reply = self.api.get(f"runs/{run_id}?wait=5")
                return reply.is_success and reply.json()["status"] not in ("queued", "running") and reply.json()

        return until(poll, what="the run's end")

    def holders(self):
        """The worker processes that have reached the gate."""
        family = {str(process.pid): process for process in self.supervisor.children()}
        return [family[mark.name] for mark in self.gate.iterdir() if mark.name in family]

    @contextmanager
    def mid_job(self):
        """Inside, both workers hold a shard of this dataset's baseline, and cannot finish it."""
        for dataset in ok(self.api.get("datasets"))["items"]:
            ok(self.api.delete(f"datasets/{dataset['id']}"))
        self.gate.mkdir()
        try:
            dataset = ok(self.upload(seed=HELD), 202)
            until(lambda: len(self.holders()) == 2, what="two workers in one job")
            yield dataset
        finally:
            self.gate.rename(self.folder / f"gate-{os.urandom(4).hex()}")

    def assert_undisturbed(self, dataset):
        assert outcome(self.api, self.ended(dataset["baseline"]["id"])) == undisturbed()
        assert ok(self.api.get(f"datasets/{dataset['id']}/complexity?wait=60"))["status"] == "done"
        board = ok(self.api.get(f"datasets/{dataset['id']}/leaderboard"))
        assert sorted(entry["method"] for entry in board["entries"]) == ["Classic k-NN", "Tuned k-NN"]

    def count_in_logs(self, event):
        return sum(process.log().count(event) for process in {self.serve, self.supervisor})


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def task_events(celery):
    """What Flower would hear: for each task's id, its events by type."""
    events, listening = defaultdict(dict), threading.Event()

    def note(event):
        listening.set()
        events[event.get("uuid")][event["type"]] = event

    with celery.connection() as connection:
        receiver = celery.events.Receiver(connection, handlers={"*": note})
        thread = threading.Thread(target=receiver.capture)
        thread.start()
        try:
            assert listening.wait(60)
            yield events
        finally:
            receiver.should_stop = True
            thread.join()
