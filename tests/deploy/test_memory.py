"""Walks the route table under a memory cap. Predictions and caps are a fifth of what the limits allow, to save time."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

from beatknn.problem import MAX_CONFIDENCES
from beatknn.services import stored
from beatknn.settings import MEGABYTE
from beatknn.store import blobs
from beatknn.store.tables import Dataset
from tests.servers import Serve
from tests.services.test_privacy import OTHER_PARAMETERS, PRIVATE_PARAMETERS, routes
from tests.site import Site, blobs_csv, ok

ROWS, CLASSES = 500, 250
REPEATS = MAX_CONFIDENCES // (ROWS * CLASSES) // 5
PEAK_MEGABYTES = 2000 // 5
"""Beyond what the idle process has. One method's confidences take 38 MB."""
LIGHT_MEGABYTES = 120 // 5
RESERVED_MEGABYTES = 500
"""Threads' stacks and libraries' buffers count against a cap, though little of them is used."""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap and the peak need Linux")


def repeat_stored_arrays(service, dataset_id, entry_ids):
    """As if the dataset had been uploaded with REPEATS repeats, without the time that tuning them takes."""
    table = blobs.load(service.db, dataset_id, stored.TABLE_BLOB)
    enlarged = {stored.TABLE_BLOB: blobs.pack(table | {"fold_of": table["fold_of"].repeat(REPEATS, axis=0)})}
    for name in map(stored.predictions_blob, entry_ids):
        arrays = blobs.load(service.db, dataset_id, name)
        assert "confidences" in arrays
        enlarged[name] = blobs.pack({key: array.repeat(REPEATS, axis=0) for key, array in arrays.items()})
    with service.db.write() as session:
        session.get_one(Dataset, dataset_id).repeats = REPEATS
        for name, packed in enlarged.items():
            blobs.put(session, dataset_id, name, packed)


def stock(site):
    """The ids to walk the routes with."""
    api = site.api
    dataset = api.upload(blobs_csv(ROWS, features=2, labels=[f"c{code}" for code in range(CLASSES)]), folds=2)
    site.work()
    run_id = dataset["baseline"]["id"]
    entry = next(e for e in ok(api.get(f"datasets/{dataset['id']}/leaderboard"))["entries"] if not e["is_baseline"])
    report = ok(api.post("reports", json={"datasets": [dataset["id"]], "methods": [entry["method"]]}))
    repeat_stored_arrays(site.service, dataset["id"], [run_id, entry["id"]])
    ids = {"dataset_id": dataset["id"], "run_id": run_id, "submission_id": entry["id"], "report_id": report["id"]}
    return dict.fromkeys(PRIVATE_PARAMETERS, "0" * 24) | OTHER_PARAMETERS | ids | {"method_id": entry["method_id"]}


def megabytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def with_peak(pid, function, *arguments):
    """Its result, and the most megabytes that the process took meanwhile."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
    before = megabytes(pid, "VmRSS")
    return function(*arguments), megabytes(pid, "VmHWM") - before


def status_of(url, tries=3):
    """Reads the first few megabytes: a download has taken its memory by then. Asks again if told to wait."""
    with httpx.stream("GET", url, timeout=300, verify=False) as reply:  # no TLS, so no certificates to load
        next(reply.iter_bytes(2 * MEGABYTE), None)
    return status_of(url, tries - 1) if reply.status_code == 503 and tries else reply.status_code


def test_every_read_fits_under_a_cap_even_four_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")  # the default reserves 1 GB, which a cap counts as used
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)  # .ci/run's would hide a peak in memory that was kept
    url = f"sqlite:///{tmp_path / 'test.sqlite3'}"
    with closing(Site(url)) as site:
        ids = stock(site)
        patterns = [path for method, path in routes(site.app) if method == "GET" and not path.endswith(".pdf")]
    comparison = "/api/v1/submissions/{submission_id}/comparison?metric=log_loss"  # it needs the most
    patterns.append(comparison)

    with Serve(tmp_path, "--workers", 0, database_url=url) as serve, ThreadPoolExecutor(4) as users:
        pid, statuses, peaks = serve.process.pid, {}, {}
        cap = int(megabytes(pid, "VmData") + PEAK_MEGABYTES + RESERVED_MEGABYTES) * MEGABYTE
        psutil.Process(pid).rlimit(psutil.RLIMIT_DATA, (cap, cap))
        for pattern in patterns:
            statuses[pattern], peaks[pattern] = with_peak(pid, status_of, serve.url + pattern.format(**ids))
        assert [pattern for pattern, status in statuses.items() if status >= 500] == [], serve.log()[-3000:]
        page = "/submissions/{submission_id}"
        assert statuses[page] == 200
        assert peaks[page] < LIGHT_MEGABYTES, "it loads confidences that it does not show"
        assert statuses[comparison] == 200
        assert max(peaks.values()) < PEAK_MEGABYTES, peaks
        together = [
            serve.url + path.format(**ids) for path in [comparison, "/api/v1/runs/{run_id}/predictions.csv"] * 2
        ]
        all_statuses, peak = with_peak(pid, lambda: list(users.map(status_of, together)))
        assert all_statuses == [200] * 4
        assert peak < PEAK_MEGABYTES, "they do not take turns"
