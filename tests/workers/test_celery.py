"""A standard Celery worker. tests/faults has what befalls one."""

import subprocess
import sys
from contextlib import closing

import redis

from beatknn.job_status import LARGE, SMALL
from beatknn.services.jobs import leases
from tests.servers import Process, environment, until
from tests.site import Site, blobs_csv, ok
from tests.workers.toy_jobs import enqueue_toy, stored_job

CELERY = (sys.executable, "-m", "celery", "-A", "beatknn_workers")


def test_a_worker_of_the_small_queue_runs_small_jobs_alone(postgres, redis_server, tmp_path):
    settings = {"database_url": postgres.new_database(), "broker_url": redis_server.url}
    env, command = (
        environment(**settings, reference_seconds=0),
        [*CELERY, "worker", "-Q", SMALL, "-c", 1, "-n", "small@here"],
    )
    with (
        closing(Site(**settings)) as site,
        redis.Redis.from_url(redis_server.url) as client,
        Process(command, tmp_path / "worker.log", env=env, cwd=tmp_path) as worker,
    ):
        # The message for this upload is lost, and the one that waits in its place names a job that is gone.
        site.service.broker.offer(SMALL, "gone")
        dataset = site.api.upload(blobs_csv(30), folds=2)
        large = enqueue_toy(site.service, dataset["id"])
        until(lambda: ok(site.api.get(f"runs/{dataset['baseline']['id']}"))["status"] == "done")
        leases.sweep(site.service)
        assert (stored_job(site.service, large).status, client.llen(LARGE)) == ("queued", 1)
        assert worker.log().count("worker ready") == 1, "it needs no spare process"
        asking = [*CELERY, "inspect", "--timeout=60", "--destination=small@here", "active_queues"]
        assert SMALL in subprocess.check_output(asking, env=env, text=True)
        assert worker.stop() == 0
        assert "Traceback" not in worker.log()


def test_a_worker_with_no_broker_says_what_it_needs():
    done = subprocess.run([*CELERY, "worker"], env=environment(), capture_output=True, text=True)
    assert done.returncode != 0
    assert done.stderr.startswith("A worker needs BEATKNN_DATABASE_URL and BEATKNN_BROKER_URL.")
