"""One page of a query."""

from collections.abc import Callable
from typing import TypeVarTuple

from sqlalchemy import Select, bindparam, func, select
from sqlalchemy.orm import Session

from beatknn.services.schemas.common import Item, Page, Paging
from beatknn.services.statements import built_once

Columns = TypeVarTuple("Columns")


@built_once
def _counted_and_limited(rows: Select[*Columns]) -> tuple[Select[int], Select[*Columns]]:
    counted = select(func.count()).select_from(rows.order_by(None).subquery())
    return counted, rows.limit(bindparam("limit")).offset(bindparam("offset"))


def page_of(
    session: Session, rows: Select[*Columns], paging: Paging, view: Callable[[*Columns], Item], **bound: str
) -> Page[Item]:
    counted, limited = _counted_and_limited(rows)
    total = session.scalar(counted, bound) or 0
    found = session.execute(limited, {**bound, "limit": paging.limit, "offset": paging.offset}).all()
    return Page(items=[view(*row) for row in found], total=total)
