"""Runs a job again, under the same id, after it failed or was cancelled."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError
from beatknn.job_status import STOPPED
from beatknn.services import queue, quotas, runs
from beatknn.services.access import Viewer, lock_dataset, not_found, visible
from beatknn.services.context import Service
from beatknn.services.jobs import entries
from beatknn.services.queue import progress_of
from beatknn.services.schemas import JobView
from beatknn.store.tables import Dataset, Job, Run


def _find(session: Session, viewer: Viewer, job_id: str) -> tuple[Job, Dataset] | None:
    jobs = select(Job, Dataset).join(Dataset, Dataset.id == Job.dataset_id).where(Job.id == job_id, visible(viewer))
    row = session.execute(jobs.execution_options(populate_existing=True)).first()
    return None if row is None else (row[0], row[1])


def may_retry(service: Service, viewer: Viewer, job_id: str) -> bool:
    """Whether to offer this viewer the button."""
    with service.db.read() as session:
        found = _find(session, viewer, job_id)
    return found is not None and found[0].status in STOPPED and viewer.controls(found[0].owner_id, found[1].owner_id)


def retry_job(service: Service, viewer: Viewer, job_id: str) -> JobView:
    """`job_id` is the id of a run, a submission or a complexity. A job that is active or done stays as it is."""
    with service.db.read() as session:
        found = _find(session, viewer, job_id)
    baseline_plan = runs.plan_baseline(service, viewer, found[1].id) if found and found[0].kind == "verdict" else None
    with service.transaction() as session:
        quotas.lock_account(session, viewer)
        if found:
            lock_dataset(session, found[1].id)
            found = _find(session, viewer, job_id)
        if found is None:
            raise not_found("job")
        job, dataset = found
        viewer.require_control("job", job.owner_id, dataset.owner_id)
        if job.status in STOPPED:
            _check_still_wanted(session, job)
            plan = queue.Plan.of_job(job)
            quotas.check_room(session, service.settings, viewer, plan)
            entries.renew_budget(service.settings, job, plan.seconds)
            # The baseline that it waited for may have stopped too, or have been replaced since.
            if job.kind == "verdict":
                job.after_id = runs.ensure_baseline(service, session, viewer, dataset, baseline_plan)
                job.parameters = {**job.parameters, "baseline_id": job.after_id}
            elif job.after_id:
                job.after_id = runs.live_baseline_id(session, dataset)
            queue.restart(session, job)
        return JobView(id=job.id, dataset_id=dataset.id, **progress_of(session, job).model_dump())


def _check_still_wanted(session: Session, job: Job) -> None:
    run = session.get(Run, job.id)
    if run and run.is_baseline:
        baselines = select(Run.id).filter_by(dataset_id=run.dataset_id, protocol=run.protocol, is_baseline=True)
        if later := session.scalar(baselines.where(Run.created_at > run.created_at).limit(1)):
            raise ConflictError(f"The baseline has been started again since, as run {later}.")
