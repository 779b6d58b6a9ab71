import io
import os

import pytest
from joblib.externals.loky.backend import context

from beatknn.staged import available_cores

CGROUP_LIMIT = "/sys/fs/cgroup/cpu.max"


@pytest.mark.parametrize(("limit", "cores"), [("200000 100000", 2), ("50000 100000", 1), ("max 100000", 64)])
def test_the_core_count_follows_a_containers_limit(monkeypatch, limit, cores):
    exists = os.path.exists
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == CGROUP_LIMIT or exists(path))
    monkeypatch.setattr(context, "open", lambda _: io.StringIO(limit), raising=False)
    assert available_cores() == cores
