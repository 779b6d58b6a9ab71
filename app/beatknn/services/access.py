"""Who may see and change what, and the queries that find it. Every query on datasets goes through `visible`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar, TypeVarTuple, cast

from sqlalchemy import ColumnElement, Select, bindparam, func, select, true
from sqlalchemy.orm import Session
from sqlalchemy.sql.base import ExecutableOption

from beatknn.errors import ForbiddenError, NotFoundError, UnauthenticatedError
from beatknn.services.schemas import Item, Page, Paging
from beatknn.store.tables import Dataset

Builder = TypeVar("Builder", bound=Callable[..., Any])
Columns = TypeVarTuple("Columns")


@dataclass(frozen=True)
class Viewer:
    account_id: str | None = None
    name: str | None = None
    admin: bool = False
    token_id: str | None = field(default=None, compare=False)
    """Of the API token or the session that the request came with."""

    def require_account(self) -> str:
        if self.account_id is None:
            raise UnauthenticatedError(
                "This needs an account: send 'Authorization: Bearer TOKEN', or sign in.",
                on_page="This needs an account, and you are not signed in.",
            )
        return self.account_id

    def require_admin(self) -> None:
        self.require_account()
        if not self.admin:
            raise ForbiddenError("Only an administrator may do this.")

    def controls(self, *owner_ids: str | None) -> bool:
        return self.admin or (self.account_id is not None and self.account_id in owner_ids)

    def require_control(self, what: str, *owner_ids: str | None) -> None:
        self.require_account()
        if not self.controls(*owner_ids):
            raise ForbiddenError(f"Only its owner may change this {what}.")


ANONYMOUS = Viewer()


def visible(viewer: Viewer) -> ColumnElement[bool]:
    if viewer.admin:
        return true()
    published = Dataset.public & ~Dataset.hidden
    return published if viewer.account_id is None else published | (Dataset.owner_id == viewer.account_id)


def not_found(what: str) -> NotFoundError:
    """The same words whether it is missing or private."""
    return NotFoundError(
        f"There is no such {what}. If it is private, send its owner's token.",
        on_page=f"There is no such {what}, or it is private.",
    )


def built_once(build: Builder) -> Builder:
    """Keeps the statements that `build` makes of its arguments. What varies most should be a `bindparam`.

    SQLAlchemy takes about as long to build a query as the database takes to answer it.
    """
    return cast(Builder, lru_cache(maxsize=256)(build))


@built_once
def _one_dataset(viewer: Viewer, *options: ExecutableOption) -> Select[Dataset]:
    return select(Dataset).where(Dataset.id == bindparam("dataset"), visible(viewer)).options(*options)


def find_dataset(session: Session, viewer: Viewer, dataset_id: str, *options: ExecutableOption) -> Dataset:
    dataset = session.scalar(_one_dataset(viewer, *options), {"dataset": dataset_id})
    if dataset is None:
        raise not_found("dataset")
    return dataset


@built_once
def _locking_dataset(viewer: Viewer | None) -> Select[Dataset]:
    one = select(Dataset).where(Dataset.id == bindparam("dataset"), visible(viewer) if viewer else true())
    return one.with_for_update(key_share=True).execution_options(populate_existing=True)


def lock_dataset(session: Session, dataset_id: str, viewer: Viewer | None = None) -> Dataset:
    """Taken before changing anything of a dataset. Locks go account, dataset, then the rest: no deadlocks."""
    dataset = session.scalar(_locking_dataset(viewer), {"dataset": dataset_id})
    if dataset is None:
        raise not_found("dataset")
    return dataset


@built_once
def _counted_and_limited(rows: Select[*Columns]) -> tuple[Select[int], Select[*Columns]]:
    counted = select(func.count()).select_from(rows.order_by(None).subquery())
    return counted, rows.limit(bindparam("limit")).offset(bindparam("offset"))


def page_of(
    session: Session, rows: Select[*Columns], paging: Paging, view: Callable[[*Columns], Item], **bound: str
) -> Page[Item]:
    counted, limited = _counted_and_limited(rows)
    total = session.scalar(counted, bound) or 0
    found = session.execute(limited, {**bound, "limit": paging.limit, "offset": paging.offset}).all() if total else ()
    return Page(items=[view(*row) for row in found], total=total)
