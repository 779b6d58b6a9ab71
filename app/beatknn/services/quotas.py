"""Limits on work, and each account's quotas. Use is counted from what is stored, so a failure uses none."""

from datetime import timedelta

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from beatknn.errors import InputError, QuotaError, UnauthenticatedError
from beatknn.job_status import ACTIVE
from beatknn.services.access import Viewer
from beatknn.services.queue import Plan, Priority
from beatknn.settings import MEGABYTE, Settings
from beatknn.store.tables import Account, Blob, Job, Report, Submission, utc_now

_DAY = timedelta(days=1)


def check_budget(settings: Settings, plan: Plan, cure: str, later_seconds: float = 0.0) -> None:
    """Refuses a job that is too large for the service, whoever asks."""
    if (seconds := plan.seconds + later_seconds) > settings.max_job_seconds:
        raise InputError(
            f"This would take about {seconds:,.0f} core-seconds, and the service allows "
            f"{settings.max_job_seconds:,g} a job (BEATKNN_MAX_JOB_SECONDS). {cure}"
        )
    if (megabytes := plan.output_bytes / MEGABYTE) > settings.max_job_mb:
        raise InputError(
            f"This would write about {megabytes:,.0f} MB while it runs, and the service allows "
            f"{settings.max_job_mb:,g} MB a job (BEATKNN_MAX_JOB_MB). {cure}"
        )


def lock_account(session: Session, viewer: Viewer) -> str:
    """Makes an account's writes take turns, so that two at once cannot both pass a check."""
    account_id = viewer.require_account()
    if session.scalar(select(Account.deleted).where(Account.id == account_id).with_for_update(key_share=True)):
        raise UnauthenticatedError("This account has just been deleted.")
    return account_id


def stored_bytes(session: Session, account_id: str | None) -> int:
    arrays = select(func.sum(func.length(Blob.data))).where(Blob.payer_id == account_id)
    reports = select(func.sum(Report.size)).where(Report.owner_id == account_id)
    return sum(int(session.scalar(size) or 0) for size in (arrays, reports))


def queued_work(session: Session, account_id: str | None) -> tuple[int, float]:
    """Jobs and their estimated seconds. The reference methods are the service's idea, and free."""
    jobs, seconds = session.execute(
        select(func.count(), func.sum(Job.total_cost - Job.done_cost)).where(
            Job.owner_id == account_id, Job.status.in_(ACTIVE), Job.priority < Priority.BACKGROUND
        )
    ).one()
    return jobs, seconds or 0.0


def _sent_today(account_id: str | None) -> ColumnElement[bool]:
    failed = select(Job.id).where(Job.id == Submission.id, Job.status == "failed").exists()
    return (Submission.owner_id == account_id) & (Submission.created_at > utc_now() - _DAY) & ~failed


def submissions_today(session: Session, account_id: str | None) -> int:
    return session.scalar(select(func.count(Submission.id)).where(_sent_today(account_id))) or 0


def check_storage(session: Session, settings: Settings, viewer: Viewer, more_bytes: int) -> None:
    if viewer.admin:
        return
    used = stored_bytes(session, viewer.account_id)
    if used + more_bytes > settings.quota_storage_mb * MEGABYTE:
        raise QuotaError(
            f"Your account stores {used / MEGABYTE:,.2f} MB, this adds {more_bytes / MEGABYTE:,.2f} MB, and "
            f"the quota is {settings.quota_storage_mb:,g} MB. Delete a dataset, run or report first.",
            seconds=3600,
            when="once there is room",
        )


def check_room(session: Session, settings: Settings, viewer: Viewer, plan: Plan, later_seconds: float = 0.0) -> None:
    """Refuses a job for which the account has no room, in its storage or in the queue."""
    if viewer.admin:
        return
    check_storage(session, settings, viewer, plan.output_bytes)
    more_seconds = plan.seconds + later_seconds
    jobs, seconds = queued_work(session, viewer.account_id)
    if jobs >= settings.quota_queued_jobs or seconds + more_seconds > settings.quota_queued_seconds:
        raise QuotaError(
            f"Your account has {jobs} jobs queued, about {seconds:,.0f} core-seconds, and this adds "
            f"{more_seconds:,.0f}. The quota is {settings.quota_queued_jobs} jobs and "
            f"{settings.quota_queued_seconds:,g} core-seconds. Wait for some to end, or cancel a run.",
            seconds=int(min(max(seconds / 4, 5), 600)),
        )


def check_submissions(session: Session, settings: Settings, viewer: Viewer) -> None:
    if viewer.admin or submissions_today(session, viewer.account_id) < settings.quota_submissions_per_day:
        return
    oldest = session.scalar(select(func.min(Submission.created_at)).where(_sent_today(viewer.account_id)))
    raise QuotaError(
        f"Your account has made its {settings.quota_submissions_per_day} submissions of the last 24 hours.",
        seconds=int(((oldest or utc_now()) + _DAY - utc_now()).total_seconds()) + 1,
    )
