"""Everybody's jobs, for an administrator."""

from sqlalchemy import select

from beatknn.job_status import ACTIVE
from beatknn.services.access import Viewer, lock_dataset, not_found, visible
from beatknn.services.context import Service
from beatknn.services.jobs import queue
from beatknn.services.jobs.progress import progress_of
from beatknn.services.paging import page_of
from beatknn.services.schemas.common import JobQuery, JobSummary, JobView, Page
from beatknn.store.tables import Account, Dataset, Job


def list_jobs(service: Service, viewer: Viewer, query: JobQuery) -> Page[JobSummary]:
    """The queue, oldest first; or the jobs that ended with the status asked for, latest first."""
    viewer.require_admin()
    jobs = select(Job, Dataset.name, Account.name).select_from(Job)
    jobs = jobs.join(Dataset, Dataset.id == Job.dataset_id).join(Account, Account.id == Job.owner_id)
    jobs = jobs.where(Job.status.in_([query.status] if query.status else ACTIVE))
    with service.db.read() as session:

        def summary(job: Job, dataset_name: str, owner: str) -> JobSummary:
            return JobSummary(
                **dict(progress_of(session, job)),
                id=job.id,
                dataset_id=job.dataset_id,
                dataset_name=dataset_name,
                owner=owner,
                kind=job.kind,
                method=job.parameters.get("method"),
                created_at=job.created_at,
                finished_at=job.finished_at,
            )

        return page_of(session, jobs.order_by(Job.finished_at.desc(), Job.created_at, Job.id), query, summary)


def cancel_job(service: Service, viewer: Viewer, job_id: str) -> JobView:
    """A job that has ended stays as it is."""
    with service.transaction() as session:
        jobs = select(Job.dataset_id).join(Dataset, Dataset.id == Job.dataset_id)
        dataset_id = session.scalar(jobs.where(Job.id == job_id, visible(viewer)))
        job = None
        if dataset_id:
            viewer.require_admin()
            lock_dataset(session, dataset_id)
            job = session.get(Job, job_id)
        if job is None:
            raise not_found("job")
        queue.end(session, job, "cancelled", "An administrator cancelled it.")
        return JobView(**dict(progress_of(session, job)), id=job.id, dataset_id=job.dataset_id)
