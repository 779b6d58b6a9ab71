"""What a job's shards write is estimated beforehand, and counts against its owner's storage."""

import numpy as np
import pytest

from beatknn import staged
from beatknn.knn.protocols import PROTOCOLS
from beatknn.problem import Problem
from beatknn.settings import MEGABYTE
from beatknn.staged import no_tick
from beatknn_workers.worker import Worker
from tests.site import blobs_csv, ok, refused


def test_a_small_upload_that_would_write_gigabytes_is_refused_at_once(site):
    content = blobs_csv(2000, features=100, labels=[f"c{code}" for code in range(1000)])
    site.service.settings = site.service.settings.model_copy(update={"max_job_seconds": 1e9})
    assert "BEATKNN_MAX_JOB_MB" in refused(site.api.send_file(content, repeats=100, metric="accuracy"), 422)
    assert ok(site.api.get("datasets"))["total"] == 0


def test_a_run_needs_room_for_its_outputs_and_holds_it_while_it_runs(make_site, monkeypatch):
    monkeypatch.setattr(staged, "_BATCH_SECONDS", 1e-6)  # or so small a job would store no outputs
    site = make_site(auth="token", quota_storage_mb=0.02)
    alice, content = site.account("alice"), blobs_csv(30)

    def allow(megabytes):
        site.service.settings = site.service.settings.model_copy(update={"quota_storage_mb": megabytes})

    def used():
        return ok(alice.get("account"))["used"]["storage_mb"]

    refused(alice.send_file(content, folds=2), 429)
    dataset = alice.upload(content, folds=2, tune="false")
    refused(alice.post(f"datasets/{dataset['id']}/runs", json={}), 429)
    before = used()
    allow(100)
    run = ok(alice.post(f"datasets/{dataset['id']}/runs", json={}))
    Worker(site.service, "test").run_next()
    assert used() > before
    allow(1 / MEGABYTE)  # as if other uploads had taken the room meanwhile
    site.work()
    assert "the quota is" in ok(alice.get(f"runs/{run['id']}"))["error"]
    assert used() == before
    allow(0.02)
    refused(alice.post(f"jobs/{run['id']}/retry"), 429)


@pytest.mark.parametrize("protocol", [1, 3])
@pytest.mark.parametrize(("features", "levels", "classes"), [(3, 0, 0), (12, 0, 40), (8, 25, 3), (300, 0, 2)])
def test_the_estimate_is_close_to_what_is_written(protocol, features, levels, classes):
    random = np.random.default_rng(0)
    X = random.integers(levels, size=(120, features)) * 1.0 if levels else random.normal(size=(120, features))
    y = np.arange(120.0) % classes if classes else random.normal(size=120)
    problem = Problem(X, np.full(features, bool(levels)), y, classes)
    folds, _ = PROTOCOLS[protocol].make_folds(problem, folds=2)
    work, done = PROTOCOLS[protocol].baseline(problem, folds, metric="accuracy" if classes else "rmse"), {}
    for stage, shards in enumerate(work.stages):
        for index in range(len(shards)):
            done[stage, index] = work.run_shard(stage, index, lambda *key: done[key], no_tick)
    written = sum(array.nbytes for output in done.values() for array in output.values())
    assert 0.8 < work.output_bytes / written < 2.5
