"""The learning curve of a dataset's baseline: start it, read it. It is a job of its own."""

import json
from dataclasses import asdict

import numpy as np
from sqlalchemy.orm import Session

from beatknn.compare.learning_curve import SHARES, LearningCurve, PartialFits
from beatknn.errors import ConflictError
from beatknn.job_status import STOPPED
from beatknn.knn.protocols import PROTOCOLS, Protocol
from beatknn.services import queue, quotas, stored
from beatknn.services.access import Viewer, find_dataset, lock_dataset
from beatknn.services.context import Service
from beatknn.services.schemas.runs import LearningCurveView
from beatknn.services.stored import LoadedDataset
from beatknn.store import blobs
from beatknn.store.tables import Job, Run


def _job_id(run_id: str) -> str:
    return f"{run_id}-curve"


def curve_blob(job_id: str) -> str:
    return f"learning_curve/{job_id}"


def pack_curve(curve: LearningCurve) -> blobs.Packed:
    return blobs.pack({"json": np.frombuffer(json.dumps(asdict(curve)).encode(), np.uint8)})


def curve_work(data: LoadedDataset, protocol: Protocol) -> PartialFits:
    """The last point is the baseline's own, unless its stored predictions are for other rows than the folds'."""
    shares = SHARES if data.has_all_targets else (*SHARES, 1.0)
    return PartialFits(protocol, data.problem, data.folds, metric=data.metric, seed=data.seed, shares=shares)


def plan_curve(data: LoadedDataset, protocol: Protocol) -> queue.Plan:
    work = curve_work(data, protocol)
    return queue.Plan.of(work, work.output_bytes)


def enqueue_curve(session: Session, run: Run, payer_id: str, plan: queue.Plan, priority: queue.Priority) -> None:
    queue.discard(session, _job_id(run.id))
    queue.enqueue(
        session,
        _job_id(run.id),
        kind="learning_curve",
        dataset_id=run.dataset_id,
        owner_id=payer_id,
        plan=plan,
        priority=priority,
        parameters={"run_id": run.id, "protocol": run.protocol},
    )


def peek_curve(service: Service, viewer: Viewer, dataset_id: str) -> LearningCurveView | None:
    """None if nothing has started it."""
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id)
        job = session.get(Job, _job_id(dataset.baseline_id)) if dataset.baseline_id else None
        if job is None:
            return None
        fields = dict(queue.progress_of(session, job), id=job.id, run_id=dataset.baseline_id, metric=dataset.metric)
    if fields["status"] == "done":
        fields |= json.loads(blobs.load(service.db, dataset_id, curve_blob(job.id))["json"].tobytes())
    return LearningCurveView.model_validate(fields)


def get_curve(service: Service, viewer: Viewer, dataset_id: str) -> LearningCurveView:
    found = peek_curve(service, viewer, dataset_id)
    if found is None:
        raise ConflictError(
            "This dataset has no learning curve yet. Once its baseline is done, POST to this address to start one.",
            on_page="This dataset has no learning curve yet.",
        )
    return found


def start_curve(service: Service, viewer: Viewer, dataset_id: str) -> LearningCurveView:
    """Starts it at the viewer's cost, unless it is done or under way. One that waits in the background moves up."""
    viewer.require_account()
    found = peek_curve(service, viewer, dataset_id)
    if found and found.status in ("running", "done"):
        return found
    with service.db.read() as session:
        baseline_id = find_dataset(session, viewer, dataset_id).baseline_id
        run = session.get(Run, baseline_id) if baseline_id else None
    if run is None or run.score is None:
        raise ConflictError("The learning curve needs tuned k-NN's result, and there is none yet.")
    plan = plan_curve(stored.load_data(service, dataset_id), PROTOCOLS[run.protocol])
    quotas.check_budget(service.settings, plan, "Upload fewer rows or features.")
    with service.transaction() as session:
        payer_id = quotas.lock_account(session, viewer)
        lock_dataset(session, dataset_id, viewer)
        job = session.get(Job, _job_id(run.id))
        if job is None or job.status in STOPPED or (job.status, job.priority) == ("queued", queue.Priority.BACKGROUND):
            quotas.check_room(session, service.settings, viewer, plan)
            enqueue_curve(session, run, payer_id, plan, queue.Priority.SECONDARY)
    return get_curve(service, viewer, dataset_id)
