"""The kinds of job. Each says what work to do, and what to store of its result. `leases` hands their shards out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from beatknn import complexity
from beatknn.services import accounts, queue, quotas, stored
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.runs.complexity import complexity_work
from beatknn.services.stored import LoadedDataset
from beatknn.settings import Settings
from beatknn.staged import Arrays, Outputs, Staged, Tick
from beatknn.store import blobs
from beatknn.store.documents import StoredComplexity
from beatknn.store.tables import Account, Complexity, Job

Commit = Callable[[Session, Job], None]
"""Stores a result and ends or continues the job, in one transaction under the dataset's lock."""


@dataclass(frozen=True)
class Kind:
    work: Callable[[LoadedDataset, Job], Staged[Any]]
    conclude: Callable[[Service, LoadedDataset, Job, Any], Commit]
    """Does all that is slow before the transaction opens."""


def store_within_quota(session: Session, settings: Settings, job: Job, name: str, packed: blobs.Packed) -> None:
    """The job's owner pays for these arrays. Past their quota it raises, which fails the job."""
    account = session.get_one(Account, job.owner_id)
    owner = Viewer(account.id, account.name, admin=account.admin or account.name == accounts.LOCAL)
    quotas.check_storage(session, settings, owner, blobs.packed_size(packed))
    blobs.put(session, job.dataset_id, name, packed, job.owner_id)


class NoWork:
    """For a job that only concludes."""

    stages: Sequence[Sequence[float]] = ()

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        raise IndexError(f"There is no stage {stage}.")

    def finish(self, outputs: Outputs) -> None:
        return None


# The job that measures a dataset's complexity.


def _conclude(_service: Service, _data: LoadedDataset, job: Job, result: complexity.ComplexityResult) -> Commit:
    packed = blobs.pack(result.rows)

    def commit(session: Session, job: Job) -> None:
        record = session.get_one(Complexity, job.id)
        record.summary = StoredComplexity.model_validate(result.summary)
        record.measures = complexity.flatten(result.summary)
        blobs.put(session, job.dataset_id, stored.hardness_blob(job.id), packed, job.owner_id)
        queue.end(session, job, "done")

    return commit


COMPLEXITY = Kind(lambda data, job: complexity_work(data, job.parameters["options"]), _conclude)
