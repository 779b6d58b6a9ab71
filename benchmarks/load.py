"""200 waiting pollers, 50 readers and 10 uploaders at once, on loopback, while a large job runs.

With --api-processes N it measures instead how many reads a second one API process answers, and how many N do.
"""

import asyncio
import itertools
import ssl
import time
from collections import defaultdict

import httpx
import numpy as np
import psutil

from beatknn.staged import available_cores
from benchmarks import api_processes
from benchmarks.common import as_csv, clusters, finished, main_job, parser_for, ready_workers, row, table, warm_service
from tests.servers import until

POLLERS, READERS, UPLOADERS = 200, 50, 10
READER_PAUSE, UPLOADER_PAUSE = 1.0, 10.0
"""Mean seconds between one reply and the next request."""
ARRIVAL_SECONDS = 10
SMALL = as_csv(*clusters(150, 8))


class Load:
    def __init__(self, url, duration, large_run, readable):
        self.url, self.end, self.large_run, self.readable = url, time.monotonic() + duration, large_run, readable
        self.times, self.errors, self.seeds = defaultdict(list), [], itertools.count(100)
        self.random, self.tls = np.random.default_rng(0), ssl.create_default_context()

    async def user(self, act, pause):
        async with httpx.AsyncClient(base_url=self.url, timeout=120, verify=self.tls) as http:
            await asyncio.sleep(self.random.uniform(0, ARRIVAL_SECONDS))
            while time.monotonic() < self.end:
                start = time.perf_counter()
                try:
                    await act(http)
                except (httpx.HTTPError, AssertionError) as error:
                    self.errors.append(repr(error))
                self.times[act.__name__].append(time.perf_counter() - start)
                await asyncio.sleep(min(self.random.uniform(0, 2 * pause), self.end - time.monotonic() + 0.01))

    async def poll(self, http):
        (await http.get(f"/api/v1/runs/{self.large_run}?wait={self.random.uniform(10, 30):.1f}")).raise_for_status()

    async def read(self, http):
        (await http.get(self.random.choice(self.readable))).raise_for_status()

    async def upload(self, http):
        sent = await http.post("/api/v1/datasets", files={"file": SMALL}, data={"seed": next(self.seeds)})
        run = await http.get(f"/api/v1/runs/{sent.raise_for_status().json()['baseline']['id']}?wait=60")
        assert run.json()["status"] == "done", "a job was lost"

    async def run(self):
        pollers = [asyncio.create_task(self.user(self.poll, 0)) for _ in range(POLLERS)]
        crowds = (self.read, READERS, READER_PAUSE), (self.upload, UPLOADERS, UPLOADER_PAUSE)
        await asyncio.gather(*(self.user(act, pause) for act, size, pause in crowds for _ in range(size)))
        for poller in pollers:
            poller.cancel()


def measure(title, duration, celery_workers):
    with warm_service(celery_workers=celery_workers) as (client, servers):
        small = client.upload(SMALL)
        finished(client, small["baseline"]["id"])
        links = small["links"]
        readable = [links[name] for name in ("self", "page", "leaderboard", "complexity")]
        readable += [
            "/",
            "/api/v1/leaderboard",
            "/api/v1/datasets",
            f"/api/v1/runs/{small['baseline']['id']}",
        ]
        large = client.upload(as_csv(*clusters(200_000, 20)))["baseline"]["id"]
        workers = celery_workers or available_cores()
        processes = 2 * workers if celery_workers else workers + 1  # the second spare starts under load
        until(lambda: ready_workers(servers) == processes and client.run(large, timeout=0)["progress"] > 0)
        beside = main_job(client, SMALL, seed=1)[0]
        for path in readable:
            httpx.get(client.url + path).raise_for_status()
        load = Load(client.url, duration, large, readable)
        psutil.cpu_times_percent()
        asyncio.run(load.run())
        stolen = getattr(psutil.cpu_times_percent(), "steal", 0)
        assert client.run(large, timeout=0)["status"] == "running", "the large job ended too soon"
    reads, uploads = (np.percentile(load.times[name], [50, 95]) for name in ("read", "upload"))
    row(
        title,
        f"{len(load.times['read']):,}",
        " / ".join(f"{1000 * each:.0f}" for each in reads) + " ms",
        len(load.times["upload"]),
        " / ".join(f"{each:.1f}" for each in uploads) + " s",
        load.errors[:3] or 0,
        f"{beside:.1f} s",
        f"{stolen:.0f}%",
    )


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=45)
    parser.add_argument("--api-processes", type=int)
    arguments = parser.parse_args()
    if arguments.api_processes:
        raise SystemExit(api_processes.compare(arguments.api_processes))
    duration = arguments.seconds
    table(
        "Mode",
        "Reads",
        "Median / 95th",
        "Uploads",
        "To result: median / 95th",
        "Errors or lost jobs",
        "A small upload beside the large job alone",
        "Processor time taken by the host",
    )
    measure("Embedded", duration, 0)
    measure("Postgres, Redis, two Celery workers", duration, 2)
