"""Limits agree with each other, and work that only looks small waits with the large."""

import gzip
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from beatknn.errors import ConflictError
from beatknn.services.offload import Offloader
from tests.servers import until
from tests.site import ORIGIN, blobs_csv, ok, refused


@pytest.mark.parametrize(
    ("limit", "most_accepted"),
    [({"max_rows": 60}, 100), ({"max_cells": 2400}, 10), ({"max_upload_mb": 0.01}, 10)],
)
def test_a_dataset_is_accepted_only_if_its_predictions_will_be(make_site, limit, most_accepted):
    api = make_site(**limit).api
    for repeats in (1, 10, 25, 100):
        reply = api.send_file(blobs_csv(60), folds=2, repeats=repeats, tune="false")
        if repeats > most_accepted:
            assert "Lower `repeats`" in refused(reply, 413)
        else:
            dataset_id = ok(reply)["id"]
            ok(api.send_predictions(dataset_id, "mine", api.true_predictions(dataset_id)), 201)


def test_a_metric_of_confidences_is_refused_where_they_could_not_be_kept(site):
    content = blobs_csv(2000, labels=[f"c{number}" for number in range(1000)])
    options = {"folds": 2, "repeats": 25, "tune": "false"}
    assert "needs confidences" in refused(site.api.send_file(content, metric="log_loss", **options), 413)
    site.api.upload(content, **options)


def as_parquet(columns):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file, compression="zstd")
    return file.getvalue()


class HeldLargeLane(Offloader):
    """Runs the work in this process. What comes to the large lane is counted, held, and then fails."""

    def __init__(self):
        super().__init__(isolate=True)
        self.held, self.release = [], threading.Event()

    def _run_in_lane(self, work, *, small):
        if small:
            return work()
        self.held.append(work)
        self.release.wait(120)
        raise ConflictError("It was in the large lane.")


def test_small_files_that_hold_large_tables_do_not_hold_up_a_preview(site):
    rows = b"".join(b"%d,%d,c%d\n" % (row % 7, row % 5, row % 2) for row in range(70))
    packed = gzip.compress(b"a,b,class\n" + rows * 10_000)
    small_and_heavy = [
        (packed, {}),
        (packed, {"seed": 1}),
        (as_parquet({name: np.arange(400_000) % 3 for name in "abc"}), {}),
        (b"".join(b"%d 1:0.5 5000:%d\n" % (row % 2, row) for row in range(300)), {}),
        (blobs_csv(5000), {"repeats": 100}),
    ]
    assert max(len(content) for content, _ in small_and_heavy) < 200_000
    site.service.offloader = lanes = HeldLargeLane()
    large_turns = site.app.state.upload_turns["large"]
    with site.api as api, ThreadPoolExecutor(len(small_and_heavy)) as users:
        try:
            replies = [users.submit(api.send_file, content, **options) for content, options in small_and_heavy]
            until(lambda: len(lanes.held) + large_turns.statistics().tasks_waiting == len(replies))
            preview = ok(api.post(f"{ORIGIN}/api/v1/datasets/preview", files={"file": blobs_csv(40)}))
            assert preview["reading"]["rows"] == 40
        finally:
            lanes.release.set()
        assert [refused(reply.result(), 409) for reply in replies] == ["It was in the large lane."] * len(replies)
