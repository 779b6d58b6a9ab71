"""Python loads this into the workers under test. A dataset's seed says what befalls its tuning."""

import os
import signal
import sys
import time
from pathlib import Path

HELD, CRASHES, DEVOURS = 101, 102, 103


def _sabotage():
    from beatknn.knn.baseline import Baseline

    run_shard, gate = Baseline.run_shard, Path(os.environ["GATE"])

    def troubled(self, stage, index, outputs, tick):
        seed = self.tuning._seed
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
        return run_shard(self, stage, index, outputs, tick)

    Baseline.run_shard = troubled


def _treat_held_jobs_as_large():
    from beatknn.services.jobs import leases
    from beatknn.store.tables import Dataset, Job

    def waiting(express, every=leases._waiting):
        shards = every(express)
        return shards.join(Dataset, Dataset.id == Job.dataset_id).where(Dataset.seed != HELD) if express else shards

    leases._waiting = waiting


if "beatknn_workers.process" in sys.orig_argv:
    _sabotage()
    _treat_held_jobs_as_large()
