"""Postgres connections of the API and 40 real worker processes, all given work. It needs about 10 GB of memory."""

import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg

from beatknn.client import Client
from benchmarks.common import as_csv, clusters, finished, parser_for, row, table
from tests.servers import CeleryWorker, Postgres, Redis, Serve, postgres_folder, until

MACHINES, PROCESSES_EACH, UPLOADS = 5, 8, 20
OTHERS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"


def watch(url, samples, holders, stop):
    with psycopg.connect(url, autocommit=True) as observer:
        while not stop.wait(0.1):
            samples.append(observer.execute(OTHERS).fetchone()[0])
            holders.update(observer.execute("SELECT worker FROM shards WHERE worker IS NOT NULL"))


def main_job(url, seed):
    with Client(url) as client:
        dataset = client.upload(as_csv(*clusters(300, 6)), seed=seed, folds=5)
        finished(client, dataset["baseline"]["id"])
        assert client.complexity(dataset["id"])["status"] == "done"


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    with ExitStack() as stack:
        folder, postgres = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(Postgres())
        url, redis = postgres.new_database(), stack.enter_context(Redis(folder))
        settings = {"database_url": url, "broker_url": redis.url, "reference_seconds": 0, "lease_seconds": 120}
        serve, workers = stack.enter_context(Serve(folder, **settings)), []
        for _ in range(MACHINES):
            workers.append(stack.enter_context(CeleryWorker(folder, PROCESSES_EACH, **settings)))
            until(lambda: workers[-1].log().count("worker ready") >= PROCESSES_EACH, 1800)
        samples, holders, stop = [], set(), threading.Event()
        with ThreadPoolExecutor(UPLOADS + 1) as threads:
            watching = threads.submit(watch, url, samples, holders, stop)
            try:
                jobs = [threads.submit(main_job, serve.url, seed) for seed in range(UPLOADS)]
                until(lambda: holders)
                subprocess.run([postgres_folder() / "pg_dump", url], check=True, capture_output=True)
                for job in jobs:
                    job.result()
            finally:
                stop.set()
            watching.result()
        errors = sum(server.log().count("database unreachable") for server in [serve, *workers])
    table("Worker processes", "Seen with a shard", "Uploads done", "Most connections, with pg_dump", "Database errors")
    row(MACHINES * PROCESSES_EACH, len(holders), UPLOADS, max(samples), errors)
