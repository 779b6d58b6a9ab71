"""What a kind of job must say: the work to do, and what to store of its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from beatknn.services.context import Service
from beatknn.services.stored import LoadedDataset
from beatknn.staged import Arrays, Outputs, Staged, Tick
from beatknn.store.tables import Job

Commit = Callable[[Session, Job], None]
"""Stores a result and ends or continues the job, in one transaction under the dataset's lock."""


@dataclass(frozen=True)
class Kind:
    work: Callable[[LoadedDataset, Job], Staged[Any]]
    conclude: Callable[[Service, LoadedDataset, Job, Any], Commit]
    """Does all that is slow before the transaction opens."""


class NoWork:
    """For a job that only concludes."""

    stages: Sequence[Sequence[float]] = ()

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        raise IndexError(f"There is no stage {stage}.")

    def finish(self, outputs: Outputs) -> None:
        return None
