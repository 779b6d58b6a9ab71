"""Python loads this into the processes under test. A dataset's seed says what befalls its tuning."""

import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

HELD, CRASHES, DEVOURS = 101, 102, 103
NO_BATCHES = 1e-6
"""So that a tiny job has enough shards to be held halfway."""


def _troubled(work, seed):
    gate = Path(os.environ["GATE"])

    def run_shard(stage, index, outputs, tick):
        if seed == CRASHES:
            os.kill(os.getpid(), signal.SIGKILL)
        if seed == DEVOURS:
            bytearray(2**35)
        # After the first shard, so that some of the job is done and some is not.
        if seed == HELD and (stage, index) != (0, 0) and gate.is_dir():
            (gate / str(os.getpid())).touch()
            while gate.is_dir():
                tick(0.0)
                time.sleep(0.02)
        return work.run_shard(stage, index, outputs, tick)

    return SimpleNamespace(stages=work.stages, finish=work.finish, run_shard=run_shard)


def _sabotage_in_place_of_warming_up(first):
    """The few kernels that these tests use are then loaded as they are needed."""
    from beatknn_workers.worker import KINDS

    tune = KINDS["tune"]
    KINDS["tune"] = replace(tune, work=lambda data, job: _troubled(tune.work(data, job), data.seed))


def _treat_held_jobs_as_large():
    from beatknn.services import queue
    from beatknn.store.tables import Dataset

    def enqueue(session, job_id, enqueue=queue.enqueue, **job):
        if job["kind"] == "tune" and session.get_one(Dataset, job["dataset_id"]).seed == HELD:
            job["later_seconds"] = queue.SMALL_SECONDS
        return enqueue(session, job_id, **job)

    queue.enqueue = enqueue


if "GATE" in os.environ:
    from beatknn import staged

    staged._BATCH_SECONDS = NO_BATCHES
    os.nice = lambda _: 0  # or other tests that run meanwhile would starve these workers
    sys.modules["beatknn_workers.kernels"] = SimpleNamespace(warm_up=_sabotage_in_place_of_warming_up)
    if {"serve", "worker"} & set(sys.orig_argv):
        from beatknn_workers import process

        process.spare_processes = lambda _: 1  # each takes seconds to start
    if "serve" in sys.orig_argv:
        _treat_held_jobs_as_large()
