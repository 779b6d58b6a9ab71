"""One page of a query."""

from collections.abc import Callable
from typing import TypeVarTuple

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from beatknn.services.views.common import Item, Page, Paging

Columns = TypeVarTuple("Columns")


def page_of(session: Session, rows: Select[*Columns], paging: Paging, view: Callable[[*Columns], Item]) -> Page[Item]:
    total = session.scalar(select(func.count()).select_from(rows.order_by(None).subquery())) or 0
    found = session.execute(rows.limit(paging.limit).offset(paging.offset)).all()
    return Page(items=[view(*row) for row in found], total=total)
