"""Runs one shard and stores what came of it. Every kind of worker runs this same code."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from beatknn import __version__
from beatknn.errors import BeatknnError
from beatknn.logs import log
from beatknn.services import queue, stored
from beatknn.services.context import Service
from beatknn.services.jobs import entries, kind, tuning
from beatknn.services.jobs.kind import Commit, Kind
from beatknn.services.jobs.leases import Lease, LeaseLostError, settle
from beatknn.staged import Arrays, Staged, Tick
from beatknn.store import blobs
from beatknn.store.database import DATABASE_AWAY, is_disk_full
from beatknn.store.tables import Job

KINDS: dict[str, Kind] = {
    "tune": tuning.TUNE,
    "cheap": tuning.CHEAP,
    "sealed": tuning.SEALED,
    "learning_curve": tuning.LEARNING_CURVE,
    "complexity": kind.COMPLEXITY,
    "reference": entries.REFERENCE,
    "verdict": entries.VERDICT,
}

_RETRY_SECONDS = 0.5
_MOST_RESTARTS = 5


def failing(reason: str) -> Commit:
    return lambda session, job: queue.end(session, job, "failed", reason)


def _failing_with(error: Exception) -> Commit:
    """A shard is deterministic: another attempt would meet the same error."""
    if isinstance(error, BeatknnError):
        return failing(str(error))
    if isinstance(error, MemoryError):
        return failing("This job needs more memory than a worker has. Try fewer rows or a smaller grid.")
    if is_disk_full(error):
        return failing("The database's disk is full. Start this again once there is room.")
    log.error("shard failed", exc_info=error)
    return failing(f"The service met an internal error ({type(error).__name__}). Its log has more.")


def _restarting(plan: queue.Plan) -> Commit:
    def commit(session: Session, job: Job) -> None:
        restarts = job.parameters.get("restarts", 0) + 1
        job.parameters = {**job.parameters, "restarts": restarts}
        if restarts > _MOST_RESTARTS:
            reason = "The workers run different versions of beatknn. Start this again once they agree."
            queue.end(session, job, "failed", reason)
        else:
            log.info("job restarted: another version planned it")
            queue.continue_as(session, job, job.kind, plan)

    return commit


@dataclass
class ShardRunner:
    service: Service
    _last_work: tuple[tuple[str, str], Staged[Any]] | None = None

    def run(self, lease: Lease, tick: Tick) -> None:
        started = time.monotonic()
        try:
            try:
                commit = self._patiently(lambda: self._compute(lease, tick))
                self.store(lease, commit, time.monotonic() - started)
            except Exception as error:
                away = isinstance(error, DATABASE_AWAY) and not is_disk_full(error)
                if away or isinstance(error, LeaseLostError):
                    raise
                self.forget()
                self.store(lease, _failing_with(error), time.monotonic() - started)
        except LeaseLostError:
            log.info("shard dropped: its lease is gone")

    def store(self, lease: Lease, commit: Commit, seconds: float) -> None:
        """Result and state go in one transaction, and only while the lease is held."""

        def write() -> None:
            with self.service.transaction() as session:
                commit(session, settle(session, lease, seconds))

        self._patiently(write)

    def forget(self) -> None:
        self._last_work = None

    def _patiently(self, step: Callable[[], Any]) -> Any:
        """Waits out an absent database for as long as the lease could last."""
        deadline = None
        while True:
            try:
                return step()
            except DATABASE_AWAY as error:
                deadline = deadline or time.monotonic() + self.service.settings.lease_seconds
                if is_disk_full(error) or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)

    def _work(self, job: Job, data: stored.LoadedDataset) -> Staged[Any]:
        """Kept from one shard of a job to the next, with whatever it has prepared."""
        last = self._last_work
        if last is None or last[0] != (job.id, job.kind):
            last = self._last_work = None  # its memory is free before the next is made
            last = self._last_work = (job.id, job.kind), KINDS[job.kind].work(data, job)
        return last[1]

    def _compute(self, lease: Lease, tick: Tick) -> Commit:
        job, data = lease.job, stored.load_data(self.service, lease.job.dataset_id)
        work = self._work(job, data)
        plan = queue.Plan.of(work)
        if job.plan["version"] != __version__ or [*map(len, job.plan["stages"])] != [*map(len, plan.stages)]:
            return _restarting(plan)

        def outputs(stage: int, position: int) -> Arrays:
            return blobs.load(self.service.db, job.dataset_id, queue.output_blob(job.id, stage, position))

        if lease.stage == len(plan.stages) - 1:
            self.forget()
            return KINDS[job.kind].conclude(self.service, data, job, work.finish(outputs))
        packed = blobs.pack(work.run_shard(lease.stage, lease.position, outputs, tick))

        def commit(session: Session, job: Job) -> None:
            if job.spent_seconds > job.parameters.get("stop_after", float("inf")):
                reason = f"Stopped after {job.spent_seconds:,.0f} core-seconds, far past its time budget."
                queue.end(session, job, "cancelled", reason)
                return
            name = queue.output_blob(job.id, lease.stage, lease.position)
            kind.store_within_quota(session, self.service.settings, job, name, packed)
            queue.advance(session, job, lease.stage)

        return commit
