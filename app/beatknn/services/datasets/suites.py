"""Suites: named sets of datasets. Each viewer sees the part of a suite that is open to them."""

from sqlalchemy import ColumnElement, Select, delete, func, insert, select, true
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, InputError
from beatknn.services.access import Viewer, built_once, not_found, page_of, visible
from beatknn.services.context import Service
from beatknn.services.schemas import Page, Paging
from beatknn.services.schemas.boards import SuiteChange, SuiteSummary, SuiteView
from beatknn.store.tables import Dataset, Suite, SuiteMember, new_id

_MOST_SUITES = 200


def _members(viewer: Viewer, suite_id: str | None = None) -> Select[str]:
    """Without `suite_id`, of the enclosing query's suite."""
    return (
        select(Dataset.id)
        .join(SuiteMember, SuiteMember.dataset_id == Dataset.id)
        .where(SuiteMember.suite_id == (suite_id or Suite.id), visible(viewer))
    )


def _seen_by(viewer: Viewer) -> ColumnElement[bool]:
    return true() if viewer.admin else _members(viewer).exists() | (Suite.owner_id == (viewer.account_id or ""))


def _find(session: Session, viewer: Viewer, name: str) -> Suite:
    suite = session.scalar(select(Suite).where(Suite.name == name, _seen_by(viewer)))
    if suite is None:
        raise not_found("suite")
    return suite


def id_of_suite(session: Session, viewer: Viewer, name: str) -> str:
    return _find(session, viewer, name).id


def in_suite(suite_id: str) -> ColumnElement[bool]:
    return Dataset.id.in_(select(SuiteMember.dataset_id).where(SuiteMember.suite_id == suite_id))


def _summary(suite: Suite, n_datasets: int) -> SuiteSummary:
    return SuiteSummary(name=suite.name, owner=suite.owner.name, description=suite.description, n_datasets=n_datasets)


def get_suite(service: Service, viewer: Viewer, name: str) -> SuiteView:
    with service.db.read() as session:
        suite = _find(session, viewer, name)
        members = list(session.scalars(_members(viewer, suite.id).order_by(Dataset.created_at, Dataset.id)))
    return SuiteView(**_summary(suite, len(members)).model_dump(), datasets=members)


@built_once
def _with_sizes(viewer: Viewer) -> Select[Suite, int]:
    size = _members(viewer).with_only_columns(func.count(Dataset.id)).scalar_subquery()
    return select(Suite, size).where(_seen_by(viewer)).order_by(Suite.name)


def list_suites(service: Service, viewer: Viewer, paging: Paging) -> Page[SuiteSummary]:
    with service.db.read() as session:
        return page_of(session, _with_sizes(viewer), paging, _summary)


def _lock_datasets(session: Session, viewer: Viewer, wanted: set[str]) -> None:
    """The lock keeps a dataset from being deleted between this check and its joining a suite."""
    datasets = select(Dataset.id).where(Dataset.id.in_(wanted), visible(viewer))
    found = set(session.scalars(datasets.with_for_update(read=True, key_share=True)))
    if unknown := sorted(wanted - found):
        raise InputError(f"{len(unknown)} of the datasets do not exist; the first is {unknown[0][:40]!r}.")


def _claim_suite(service: Service, session: Session, viewer: Viewer, name: str, *, may_exist: bool) -> Suite:
    """A new suite of this name or, if `may_exist`, one that the viewer controls. It is locked."""
    owner_id, fresh_id = viewer.require_account(), new_id()
    service.db.insert_if_absent(session, Suite, id=fresh_id, name=name, owner_id=owner_id)
    suite = session.scalars(select(Suite).where(Suite.name == name).with_for_update(of=Suite)).one()
    if suite.id != fresh_id and not (may_exist and viewer.controls(suite.owner_id)):
        raise ConflictError(
            f"The suite name {name!r} is taken. Choose another, or PUT a suite of your own.",
            field="suite",
            on_page="Someone else has a suite of this name. Choose another.",
        )
    owned = session.scalar(select(func.count(Suite.id)).where(Suite.owner_id == owner_id)) or 0
    if owned > _MOST_SUITES and not viewer.admin:
        raise ConflictError(f"An account may have {_MOST_SUITES} suites. Delete one first.")
    return suite


def save_suite(service: Service, viewer: Viewer, name: str, change: SuiteChange, *, replace: bool) -> SuiteView:
    """Members that the viewer cannot see just now stay: leaving them out was no choice of theirs."""
    viewer.require_account()
    wanted = set(change.datasets)
    with service.transaction() as session:
        _lock_datasets(session, viewer, wanted)
        suite = _claim_suite(service, session, viewer, name, may_exist=replace)
        suite.description = change.description
        seen = SuiteMember.dataset_id.in_(select(Dataset.id).where(visible(viewer)))
        session.execute(delete(SuiteMember).where(SuiteMember.suite_id == suite.id, seen))
        if wanted:
            session.execute(insert(SuiteMember), [{"suite_id": suite.id, "dataset_id": one} for one in wanted])
    return get_suite(service, viewer, name)


def add_to_suite(service: Service, viewer: Viewer, name: str, dataset_id: str) -> None:
    with service.transaction() as session:
        add_member(service, session, viewer, name, dataset_id)


def add_member(service: Service, session: Session, viewer: Viewer, name: str, dataset_id: str) -> None:
    """Makes the suite if there is none of this name. Its other members stay as they are."""
    _lock_datasets(session, viewer, {dataset_id})
    suite = _claim_suite(service, session, viewer, name, may_exist=True)
    service.db.insert_if_absent(session, SuiteMember, suite_id=suite.id, dataset_id=dataset_id)


def delete_suite(service: Service, viewer: Viewer, name: str) -> None:
    """Its datasets stay."""
    with service.transaction() as session:
        suite = _find(session, viewer, name)
        viewer.require_control("suite", suite.owner_id)
        session.delete(suite)
