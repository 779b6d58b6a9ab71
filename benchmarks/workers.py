"""One job on one Celery worker and on two, and what a shard costs the queue."""

import numpy as np
import psutil

from beatknn.knn.grid.settings import FIRST_GRID
from beatknn.services import queue
from beatknn.services.jobs import leases, store_within_quota
from beatknn.store import blobs
from beatknn.store.tables import Dataset, new_id
from beatknn_workers.worker import ShardRunner
from benchmarks.common import finished, parser_for, real_file, row, seconds, table, warm_service
from tests.servers import Postgres
from tests.site import Site

SHARDS = 300
OUTPUT_BYTES = 200_000


def one_job(data, workers):
    with warm_service(celery_workers=workers) as (client, _):
        dataset_id = client.upload(real_file(data, "letter"), tune=False)["id"]
        return seconds(lambda: finished(client, client.start_run(dataset_id, grid=FIRST_GRID.as_dict())["id"]))


def queue_cost():
    """Claims and stores shards that compute nothing, as a worker does."""
    with Postgres() as postgres:
        site = Site(postgres.new_database())
        service, dataset_id = site.service, site.api.upload(tune="false")["id"]
        with service.transaction() as session:
            owner_id, plan = session.get_one(Dataset, dataset_id).owner_id, queue.Plan([[1.0] * SHARDS, [1.0]])
            queue.enqueue(
                session,
                new_id(),
                kind="tune",
                dataset_id=dataset_id,
                owner_id=owner_id,
                plan=plan,
                priority=queue.Priority.AWAITED,
            )
        output = blobs.pack({"losses": np.random.default_rng(0).random(OUTPUT_BYTES // 8)})

        def commit(session, job):
            store_within_quota(session, service.settings, job, queue.output_blob(job.id, 0, int(job.done_cost)), output)
            queue.advance(session, job, 0)

        def database_seconds():
            return sum(sum(p.cpu_times()[:4]) for p in [psutil.Process(postgres.process.pid), *postgres.children()])

        runner, before = ShardRunner(service), database_seconds()
        took = sum(seconds(lambda: runner.store(leases.claim(service, "bench"), commit, 0)) for _ in range(SHARDS))
        busy = database_seconds() - before
        site.close()
    print(
        f"\nA shard with {OUTPUT_BYTES // 1000} kB of output costs {1000 * took / SHARDS:.1f} ms to claim and store, "
        f"of which Postgres computes for {1000 * busy / SHARDS:.1f} ms: "
        f"{SHARDS / busy:.0f} shards a second for each of its cores."
    )


if __name__ == "__main__":
    folder = parser_for(__doc__).parse_args().data
    one, two = (one_job(folder, workers) for workers in (1, 2))
    table("Job", "One worker", "Two workers", "Speed-up")
    row("letter, the 5,400 grid", f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}×")
    queue_cost()
