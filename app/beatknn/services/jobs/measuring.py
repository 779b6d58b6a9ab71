"""The job that measures a dataset's complexity."""

from sqlalchemy.orm import Session

from beatknn import complexity
from beatknn.services import stored
from beatknn.services.context import Service
from beatknn.services.jobs import queue
from beatknn.services.jobs.kind import Commit, Kind
from beatknn.services.stored import LoadedDataset
from beatknn.store import blobs
from beatknn.store.documents.complexity import StoredComplexity
from beatknn.store.tables import Complexity, Job, Json


def complexity_work(data: LoadedDataset, options: Json) -> complexity.ComplexityRun:
    names = [feature.name for feature in data.table.features]
    return complexity.ComplexityRun(
        data.problem, data.table.classes, names, seed=data.seed, options=complexity.Options(**options)
    )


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
