"""Hundreds of tests upload the same few tables, so equal computations are done once for all of a run's processes.

A computation is known by a hash of all its inputs. Everything around it still runs each time: the queue, the shards'
storage, the verdicts and the pages. Only `Site` uses this, and only while `folder` is set, which conftest.py does.
"""

import os
import pickle
import secrets
from contextlib import suppress

import joblib

_KINDS = ("tune", "cheap", "sealed", "learning_curve", "complexity")
"""A reference method's result also depends on its time budget."""

folder = None


def once(key, compute):
    """Equal keys give copies of one result, even if two processes compute it at the same time."""
    if folder is None:
        return compute()
    file = folder / key
    if not file.exists():
        unfinished = folder / secrets.token_hex(8)
        unfinished.write_bytes(pickle.dumps(compute()))
        with suppress(FileExistsError):
            os.link(unfinished, file)
    return pickle.loads(file.read_bytes())


class _RememberedWork:
    def __init__(self, work, inputs):
        self._work, self._key, self.stages = work, joblib.hash((inputs, work.stages)), work.stages

    def run_shard(self, stage, index, outputs, tick):
        return once(f"{self._key}-{stage}-{index}", lambda: self._work.run_shard(stage, index, outputs, tick))

    def finish(self, outputs):
        return once(self._key, lambda: self._work.finish(outputs))


def remembering(find_work):
    """Wraps the method by which a worker gets a job's computation."""

    def find_remembered(job, data):
        work = find_work(job, data)
        return _RememberedWork(work, (job.kind, job.parameters, data)) if folder and job.kind in _KINDS else work

    return find_remembered


class RememberedCharts:
    def __init__(self, charts):
        self._charts = charts

    def file(self, drawing, format):
        return once(f"{joblib.hash(drawing)}.{format}", lambda: self._charts.file(drawing, format))
