"""What the benchmarks share: options, tables, clocks, and a warm service."""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from sklearn.datasets import make_classification

from beatknn.client import Client
from beatknn.logs import configure_logs
from beatknn.staged import available_cores
from beatknn_workers.process import spare_processes
from tests.servers import CeleryWorker, Postgres, Redis, Serve, until


def parser_for(description):
    configure_logs("text", "warning")
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/datasets"), help="The real datasets.")
    return parser


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def median_seconds(work, *arguments, times=3, **options):
    return float(np.median([seconds(work, *arguments, **options) for _ in range(times)]))


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_new_process(work, *arguments):
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def clusters(rows, features, classes=3):
    """Two clusters a class in half of the features, and noise in the rest: the slow case for a search."""
    informative = min(features // 2, 50)
    return make_classification(
        rows, features, n_informative=informative, n_redundant=0, n_classes=classes, random_state=0
    )


def as_csv(X, y):
    columns = {f"x{index}": column.round(6) for index, column in enumerate(X.T)}
    file = pa.BufferOutputStream()
    csv.write_csv(pa.table(columns | {"class": y}), file)
    return file.getvalue().to_pybytes()


def real_file(folder, name):
    return next(folder.glob(f"*/{name}.csv"))


@contextmanager
def warm_service(*, celery_workers=0, **settings):
    """A client and its servers: embedded, or Postgres, Redis and that many Celery workers of one core."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {"reference_seconds": 0, **settings}
        if celery_workers:
            settings["database_url"] = stack.enter_context(Postgres()).new_database()
            settings["broker_url"] = stack.enter_context(Redis(folder)).url
        servers = [stack.enter_context(Serve(folder, **settings))]
        servers += [stack.enter_context(CeleryWorker(folder, **settings)) for _ in range(celery_workers)]
        processes = celery_workers * (1 + spare_processes(1)) or available_cores()
        until(lambda: ready_workers(servers) >= processes, 600)
        client = stack.enter_context(Client(servers[0].url))
        for seed in range(2):
            main_job(client, as_csv(*clusters(1000, 8)), seed=seed)
        yield client, servers


def ready_workers(servers):
    return sum(server.log().count("worker ready") for server in servers)


def finished(client, run_id):
    run = client.run(run_id)
    if run["status"] != "done":
        raise SystemExit(f"The run is {run['status']}: {run['error']}")
    return run["result"]


def main_job(client, file, **options):
    """The seconds from the upload to the baseline's result and to the complexity too, and that result."""
    start = time.perf_counter()
    dataset = client.upload(file, **options)
    result, tuned = finished(client, dataset["baseline"]["id"]), time.perf_counter()
    if client.complexity(dataset["id"])["status"] != "done":
        raise SystemExit("The complexity failed.")
    measured = time.perf_counter()
    client.request("DELETE", f"datasets/{dataset['id']}")
    return tuned - start, measured - start, result
