"""What an operator or an administrator does across the whole service."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, UnavailableError
from beatknn.job_status import ACTIVE
from beatknn.options import UploadOptions
from beatknn.services import accounts, queue, stored
from beatknn.services.access import Viewer, lock_dataset, not_found, page_of, visible
from beatknn.services.boards.dataset_changes import remove_dataset
from beatknn.services.context import Service
from beatknn.services.datasets import suites
from beatknn.services.queue import LiveWorkers, live_workers, progress_of
from beatknn.services.reports import delete_private_reports
from beatknn.services.runs import uploads
from beatknn.services.schemas import JobQuery, JobSummary, JobView, Page
from beatknn.services.schemas.boards import SuiteChange
from beatknn.spreadsheet import csv_text
from beatknn.store import database
from beatknn.store.tables import Account, Dataset, Job, Method, Report, Run, Shard, Submission, Suite, Token, utc_now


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


# Deleting an account. Its datasets, suites, private reports and secrets go, and its name is free again. What it added
# to other people's datasets stays, without its name: those results may be cited, and nobody may erase a bad attempt.


def delete_own_account(service: Service, viewer: Viewer, password: str) -> None:
    confirmed = accounts.confirm(service, viewer, password)
    with service.transaction() as session:
        account = accounts.lock_confirmed(session, viewer, confirmed)
        accounts.keep_an_administrator(session, account)
        dataset_ids = _erase(session, account)
    _forget(service, dataset_ids)


def delete_account(service: Service, viewer: Viewer, name: str) -> None:
    viewer.require_admin()
    with service.transaction() as session:
        account = accounts.lock_named(session, name)
        if account.id == viewer.account_id and account.name != accounts.LOCAL:
            raise ConflictError(
                "Deleting your own account takes your password: POST /account/delete.",
                on_page="Delete your own account on your account page.",
            )
        dataset_ids = _erase(session, account)
    _forget(service, dataset_ids)


def _forget(service: Service, dataset_ids: list[str]) -> None:
    for dataset_id in dataset_ids:
        stored.forget_data(service, dataset_id)


def _erase(session: Session, account: Account) -> list[str]:
    """Returns the ids of the datasets that it deleted."""
    if account.name == accounts.LOCAL:
        raise ConflictError(f"The account {accounts.LOCAL} is the operator's own, and stays.")
    dataset_ids = _remove_datasets_and_work(session, account)
    session.execute(delete(Suite).where(Suite.owner_id == account.id))
    delete_private_reports(session, account.id)
    session.execute(update(Report).where(Report.owner_id == account.id).values(owner_id=None))
    unreadable = Submission.dataset_id.is_(None) & (~Submission.was_public | Submission.hidden)
    session.execute(delete(Submission).where(Submission.owner_id == account.id, unreadable))
    is_used = select(Submission.id).where(Submission.method_id == Method.id).exists()
    session.execute(delete(Method).where(Method.owner_id == account.id, ~is_used))
    session.execute(delete(Token).where(Token.account_id == account.id))
    # Renaming comes last: on Postgres it waits for every writer that refers to the account.
    # The spaces make it a name that nobody can type at sign-in or sign-up.
    account.name, account.password_hash = f"deleted account {account.id[:12]}", None
    account.deleted, account.blocked, account.admin = True, True, False
    return dataset_ids


def _remove_datasets_and_work(session: Session, account: Account) -> list[str]:
    """Its experiments on other people's datasets are cancelled. A baseline goes on, since others wait for it."""
    experiments = select(Job).join(Run, Run.id == Job.id)
    experiments = experiments.where(Job.owner_id == account.id, Job.status.in_(ACTIVE), ~Run.is_baseline)
    touched = (Dataset.owner_id == account.id) | Dataset.id.in_(experiments.with_only_columns(Job.dataset_id))
    locked = session.scalars(select(Dataset).where(touched).order_by(Dataset.id).with_for_update(key_share=True)).all()
    for job in session.scalars(experiments).all():
        queue.end(session, job, "cancelled")
    session.flush()
    owned = {dataset.id: dataset for dataset in locked if dataset.owner_id == account.id}
    for dataset in owned.values():
        remove_dataset(session, dataset)
    return list(owned)


# What an operator watches.

DATABASE_AWAY = database.DATABASE_AWAY
"""What any service function may raise when the database cannot answer."""


@dataclass(frozen=True)
class QueueState:
    jobs: dict[str, int]
    """By status."""
    waiting_shards: int
    running_shards: int
    oldest_job_seconds: float
    workers: LiveWorkers


def queue_state(service: Service) -> QueueState:
    with service.db.read() as session:
        by_status = session.execute(select(Job.status, func.count()).group_by(Job.status))
        jobs = {str(status): count for status, count in by_status}
        shards, running = session.execute(select(func.count(Shard.id), func.count(Shard.worker))).one()
        oldest = session.scalar(select(func.min(Job.created_at)).where(Job.status.in_(ACTIVE)))
        workers = live_workers(session)
    oldest_seconds = (utc_now() - oldest).total_seconds() if oldest else 0.0
    return QueueState(jobs, shards - running, running, oldest_seconds, workers)


def as_unavailable(error: Exception) -> UnavailableError:
    """One of `DATABASE_AWAY`, in words for the user."""
    if database.is_disk_full(error):
        return disk_full()
    return UnavailableError("The database is unreachable. Try again in a moment.", 2)


def disk_full() -> UnavailableError:
    return UnavailableError("The service's disk is full. Nothing was stored; try again later.", 60)


def ping(service: Service) -> None:
    """Raises if the database is away."""
    with service.db.read() as session:
        session.execute(select(Shard.id).limit(1))


def database_fault(service: Service) -> str | None:
    try:
        return (
            None
            if database.is_current(service.db)
            else "The database's schema is not this version's. Run `beatknn migrate`."
        )
    except DATABASE_AWAY:
        return "The database is unreachable."


def faults(service: Service) -> list[str]:
    """Why the service is not ready; none if it is."""
    found = [*filter(None, [database_fault(service)])]
    if service.broker and not service.broker.is_reachable():
        found.append("The broker is unreachable.")
    return found


# Public datasets for a service that would otherwise start empty.


DemoSet = tuple[str, str, bytes]
"""A suite's name, a dataset's name, and its CSV."""


def bundled_sets() -> Iterator[DemoSet]:
    """The small sets that come with scikit-learn."""
    from sklearn import datasets

    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
        bunch = getattr(datasets, f"load_{name}")()
        names = bunch.get("target_names")
        targets = bunch.target if names is None else names[bunch.target]
        rows = ([*row, target] for row, target in zip(bunch.data.tolist(), targets.tolist(), strict=True))
        yield "demo", name, csv_text([[*bunch.feature_names, "target"], *rows]).encode()


def load_demo(service: Service, sets: Iterable[DemoSet]) -> None:
    """Loading them again changes nothing."""
    owner = accounts.operator(service, accounts.DEMO)
    members = defaultdict(list)
    for suite, name, content in sets:
        dataset, _ = uploads.upload(service, owner, content, None, UploadOptions(name=name, public=True))
        members[suite].append(dataset.id)
    for suite, dataset_ids in members.items():
        with suppress(ConflictError):  # loaded before, or a user's own suite has the name
            suites.save_suite(service, owner, suite, SuiteChange(datasets=dataset_ids), replace=False)
