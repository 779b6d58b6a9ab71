"""What callers send and get back: a module for each service, and here what they share.

These models are the API's schema: fields are added, never removed.
"""

import itertools
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from beatknn.job_status import Status
from beatknn.options import Name as Name
from beatknn.options import Prose as Prose

Item = TypeVar("Item")

Interval = tuple[float, float]

_PLAINER = {
    "extra_forbidden": "there is no such option; /docs lists them",
    "model_attributes_type": "send a JSON object, with 'Content-Type: application/json'",
}


class StrictRequest(BaseModel):
    """A misspelt field is refused: ignoring it would answer another question than the one asked."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def none_if_empty(value: Any) -> Any:
    """A script leaves a variable empty more easily than it leaves a parameter out."""
    return None if value == "" else value


class View(BaseModel):
    """A part of a reply that is validated from the stored part with the same fields."""

    model_config = ConfigDict(from_attributes=True)


class Paging(BaseModel):
    limit: int = Field(50, ge=1, le=500)
    offset: int = Field(0, ge=0, le=10**9)


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    total: int
    next: str | None = Field(None, description="The path of the next page.")


class Progress(BaseModel):
    status: Status
    progress: float = Field(description="The share of the estimated work that is done.")
    seconds_left: float | None = Field(description="An estimate, while queued or running.")
    error: str | None
    notice: str | None = Field(None, description="Why it is not advancing, if no worker is ready.")


class JobView(Progress):
    id: str
    dataset_id: str


class JobSummary(JobView):
    dataset_name: str
    owner: str
    kind: str
    method: str | None = Field(description="The method that it runs or judges, if any.")
    created_at: datetime
    finished_at: datetime | None


class JobQuery(Paging):
    status: Status | None = Field(None, description="By default, those that are queued or running.")


def explain_invalid(faults: Sequence[Mapping[str, Any]]) -> str:
    """pydantic's findings as a sentence each: the first for each field, without the value that was sent."""
    sentences: dict[str, str] = {}
    for fault in faults:
        path = [part for part in fault["loc"] if part not in ("body", "query", "path")]
        names = itertools.takewhile(lambda part: isinstance(part, str), path)
        field = ".".join(name[:60] for name in names) or "The body"
        sentences.setdefault(field, f"{field}: {_PLAINER.get(fault['type'], fault['msg'])}.")
    return " ".join(list(sentences.values())[:5])
