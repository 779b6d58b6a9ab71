"""Reads a second from one API process and from several: with accounts, on Postgres, counting rates in Redis."""

import http.client
import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil

from benchmarks.common import as_csv, clusters, row, table
from tests.servers import Postgres, Redis, Serve, until
from tests.site import Site

READERS = 16
"""Each asks again as soon as it has its reply."""
SECONDS = 15
REQUESTS_A_CONNECTION = 20


def readable_paths(database_url):
    with closing(Site(database_url, auth="token")) as site:
        dataset = site.account("alice").upload(as_csv(*clusters(150, 8)), public="true")
        site.work()
    own = [dataset["links"][name] for name in ("self", "page", "leaderboard", "complexity")]
    return [*own, "/", "/api/v1/leaderboard", "/api/v1/datasets", f"/api/v1/runs/{dataset['baseline']['id']}"]


def read_for(seconds, address, paths):
    """Each request's duration. http.client leaves more of the machine to the service than httpx would."""
    end, durations, paths = time.monotonic() + seconds, [], itertools.cycle(paths)
    while time.monotonic() < end:
        with closing(http.client.HTTPConnection(address)) as connection:
            for path in itertools.islice(paths, REQUESTS_A_CONNECTION):
                start = time.perf_counter()
                connection.request("GET", path)
                with connection.getresponse() as reply:
                    assert reply.read() and reply.status == 200, (path, reply.status)
                durations.append(time.perf_counter() - start)
    return durations


def measure(serve, paths):
    """Reads a second, their durations, and the cores that the API processes kept busy."""
    address, family = serve.url.removeprefix("http://"), [psutil.Process(serve.process.pid), *serve.children()]

    def all_read_for(seconds):
        with ThreadPoolExecutor(READERS) as readers:
            return np.concatenate(list(readers.map(lambda _: read_for(seconds, address, paths), range(READERS))))

    def busy_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in family)

    all_read_for(2)
    start, busy = time.perf_counter(), busy_seconds()
    durations = all_read_for(SECONDS)
    took = time.perf_counter() - start
    return len(durations) / took, durations, (busy_seconds() - busy) / took


def compare(most):
    table("API processes", "Reads a second", "Gain", "Median / 95th", "Cores used by the API")
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Redis(folder) as redis:
        url, rates = postgres.new_database(), []
        paths = readable_paths(url)
        settings = {"database_url": url, "broker_url": redis.url, "auth": "token", "reads_per_minute": 10**9}
        for count in (1, most):
            with Serve(folder, "--api-processes", count, **settings) as serve:
                until(lambda count=count: serve.log().count("api process ready") == count - 1)
                rate, durations, cores = measure(serve, paths)
            rates.append(rate)
            spread = " / ".join(f"{1000 * each:.0f}" for each in np.percentile(durations, [50, 95]))
            row(count, f"{rate:.0f}", f"{rate / rates[0]:.2f}×", f"{spread} ms", f"{cores:.2f}")
