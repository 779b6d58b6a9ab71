import io
import os

import numpy as np
import pytest
from joblib.externals.loky.backend import context

from beatknn.staged import Batched, available_cores, estimated_seconds, in_batches, no_tick, run_here

CGROUP_LIMIT = "/sys/fs/cgroup/cpu.max"


@pytest.mark.parametrize(("limit", "cores"), [("200000 100000", 2), ("50000 100000", 1), ("max 100000", 64)])
def test_the_core_count_follows_a_containers_limit(monkeypatch, limit, cores):
    exists = os.path.exists
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == CGROUP_LIMIT or exists(path))
    monkeypatch.setattr(context, "open", lambda _: io.StringIO(limit), raising=False)
    assert available_cores() == cores


class Sums:
    """Each shard adds its own number to all outputs of the stage before."""

    def __init__(self, stages):
        self.stages, self.runs = stages, []

    def run_shard(self, stage, index, outputs, tick):
        self.runs.append((stage, index))
        tick(1.0)
        return {"sum": np.array(index + 1 + self._total(stage - 1, outputs))}

    def finish(self, outputs):
        return self._total(len(self.stages) - 1, outputs)

    def _total(self, stage, outputs):
        return sum(outputs(stage, index)["sum"] for index in range(len(self.stages[stage]))) if stage >= 0 else 0


@pytest.mark.parametrize(
    ("stages", "trips"),
    [
        ([[0.01, 0.02], [0.01]], []),
        ([[0.2] * 4, [0.01], [0.05, 0.05]], [2]),
        ([[0.01], [], [0.6, 0.6], [0.2]], [1, 0, 2]),
        ([[0.01], [3.0]], [1, 1]),
    ],
)
def test_short_last_stages_run_in_the_trip_that_finishes(stages, trips):
    work, done, shares = Sums(stages), {}, []
    batched = Batched(work)
    assert [len(stage) for stage in batched.stages] == trips
    assert estimated_seconds(batched) + batched.finish_seconds == pytest.approx(estimated_seconds(work))
    for stage, count in enumerate(trips):
        for index in range(count):
            done[stage, index] = batched.run_shard(stage, index, lambda *key: done[key], no_tick)
    assert batched.finish(lambda *key: done[key], shares.append) == run_here(Sums(stages), threads=1)
    assert work.runs == [(stage, index) for stage, costs in enumerate(stages) for index in range(len(costs))]
    assert shares == sorted(shares)


@pytest.mark.parametrize(
    ("costs", "longest", "sizes"),
    [
        ([], 1, []),
        ([0.1] * 6, 1, [6]),
        ([0.1] * 6, 0.25, [1, 2, 1, 2]),
        ([0.125] * 48, 1, [8, 8, 8, 8, 4, 4, 2, 2, 2, 2]),
        ([0.1, 5, 0.1], 1e-9, [1, 1, 1]),
    ],
)
def test_batches_come_in_pairs_and_the_last_are_shorter(costs, longest, sizes):
    batches = in_batches(costs, longest)
    assert [len(batch) for batch in batches] == sizes
    assert [position for batch in batches for position in batch] == list(range(len(costs)))
