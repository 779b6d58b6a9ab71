"""`beatknn worker --concurrency 40`, however few the cores: its start, 40 uploads at once, and Postgres connections.

It needs about 10 GB of memory.
"""

import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg

from beatknn.client import Client
from beatknn_workers.process import spare_processes
from benchmarks.common import as_csv, clusters, finished, parser_for, ready_workers, row, seconds, table
from tests.servers import CeleryWorker, Postgres, Redis, Serve, postgres_folder, until

CONCURRENCY = UPLOADS = 40
PROCESSES = CONCURRENCY + spare_processes(CONCURRENCY)
OTHERS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"


def watch(url, samples, holders, stop):
    with psycopg.connect(url, autocommit=True) as observer:
        while not stop.wait(0.1):
            samples.append(observer.execute(OTHERS).fetchone()[0])
            holders.update(observer.execute("SELECT worker FROM shards WHERE worker IS NOT NULL"))


def main_job(url, seed):
    with Client(url) as client:
        dataset = client.upload(as_csv(*clusters(90, 6)), seed=seed, folds=5)
        finished(client, dataset["baseline"]["id"])
        assert client.complexity(dataset["id"])["status"] == "done"


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    with ExitStack() as stack:
        folder, postgres = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(Postgres())
        url, redis = postgres.new_database(), stack.enter_context(Redis(folder))
        settings = {"database_url": url, "broker_url": redis.url, "reference_seconds": 0}
        serve = stack.enter_context(Serve(folder, **settings))
        worker = stack.enter_context(CeleryWorker(folder, CONCURRENCY, **settings))
        first = seconds(until, lambda: ready_workers([worker]), 1800)
        every = first + seconds(until, lambda: ready_workers([worker]) >= PROCESSES, 1800)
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
        errors = sum(server.log().count("database unreachable") for server in (serve, worker))
        ended = worker.log().count("worker ended")
    table("First / all ready", "Ended", "Seen with a shard", "Uploads done", "Most connections", "Database errors")
    row(f"{first:.0f} / {every:.0f} s", ended, f"{len(holders)} of {PROCESSES}", UPLOADS, max(samples), errors)
