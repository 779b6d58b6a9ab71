"""Deleting an account.

Its datasets, suites, private reports and secrets go, and its name is free again. What it added to other people's
datasets stays, without its name: those results may be cited, and nobody may erase a bad attempt from a board.
"""

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError
from beatknn.job_status import ACTIVE
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.accounts import accounts, passwords
from beatknn.services.context import Service
from beatknn.services.datasets.datasets import remove_dataset
from beatknn.services.jobs import queue
from beatknn.services.reports.reports import delete_private_reports
from beatknn.store.tables import Account, Dataset, Job, Method, Report, Run, Submission, Suite, Token


def delete_own_account(service: Service, viewer: Viewer, password: str) -> None:
    confirmed = passwords.confirm(service, viewer, password)
    with service.transaction() as session:
        account = passwords.lock_confirmed(session, viewer, confirmed)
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
