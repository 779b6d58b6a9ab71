"""Jobs that compute nothing, for tests of the queue and the workers."""

from dataclasses import dataclass

from beatknn.services import queue
from beatknn.services.jobs import Kind
from beatknn.store.tables import Dataset, Job, new_id


@dataclass
class ToyWork:
    job: Job
    on_shard: object

    @property
    def stages(self):
        return [[self.job.parameters["cost"]] * self.job.parameters["shards"]]

    def run_shard(self, stage, index, outputs, tick):
        self.on_shard(self.job, tick)
        return {}

    def finish(self, outputs):
        return None


def toy_kind(on_shard):
    """Each shard calls `on_shard(job, tick)`. Register it as the kind "toy"."""
    return Kind(lambda _, job: ToyWork(job, on_shard), lambda *_: lambda session, job: queue.end(session, job, "done"))


def enqueue_toy(service, dataset_id, shards=1, cost=100.0, priority=queue.Priority.AWAITED):
    """A job of the dataset's owner. Returns its id."""
    parameters = {"shards": shards, "cost": cost}
    with service.transaction() as session:
        return queue.enqueue(
            session,
            new_id(),
            kind="toy",
            dataset_id=dataset_id,
            owner_id=session.get_one(Dataset, dataset_id).owner_id,
            plan=queue.Plan.of(ToyWork(Job(parameters=parameters), None)),
            priority=priority,
            parameters=parameters,
        ).id


def stored_job(service, job_id):
    with service.db.read() as session:
        return session.get_one(Job, job_id)
