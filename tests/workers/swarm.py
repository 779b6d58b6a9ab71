"""`python -m tests.workers.swarm COUNT GATE`: that many workers of toy jobs, whose shards last while GATE exists.

Each is made as a real worker process makes it. They are forked after the imports, and renew leases less often,
which spares most of the cost.
"""

import gc
import os
import sys
import time
from pathlib import Path

import psycopg  # noqa: F401
from sqlalchemy.orm import configure_mappers

from beatknn.settings import Settings
from beatknn_workers import worker
from beatknn_workers.process import create_worker
from tests.workers.toy_jobs import toy_kind

if __name__ == "__main__":

    def wait_at_gate(job, tick):
        while Path(sys.argv[2]).exists():
            tick(0.5)
            time.sleep(0.5)

    worker.KINDS["toy"] = toy_kind(wait_at_gate)
    worker._RENEW_SECONDS = 1
    configure_mappers()
    gc.freeze()
    for slot in range(int(sys.argv[1])):
        if os.fork() == 0:
            create_worker(Settings(), f"swarm/{slot}").work(idle_limit=0)
            os._exit(0)
    sys.exit(any([os.wait()[1] for _ in range(int(sys.argv[1]))]))  # noqa: C419
