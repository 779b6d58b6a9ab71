"""What a browser sends: forms, each checked against forgery, and queries."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request, UploadFile
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, ImmutableMultiDict

from beatknn.errors import BeatknnError
from beatknn.web.security import CSRF_HEADER, check_csrf

Model = TypeVar("Model", bound=BaseModel)
REFUSALS = (BeatknnError, ValidationError)
PageNumber = Annotated[int, Query(ge=1, le=10**6)]

_MOST_FIELDS = 2000


def _filled(fields: ImmutableMultiDict[str, Any], name: str) -> list[str]:
    """A browser sends a box left empty too."""
    return [value for value in fields.getlist(name) if isinstance(value, str) and value]


def query_as(model: type[Model], request: Request) -> Model:
    fields = request.query_params
    return model.model_validate({name: fields[name] for name in model.model_fields if fields.get(name)})


@dataclass(frozen=True)
class Typed:
    """A form as it was filled in."""

    fields: FormData

    def all(self, name: str) -> list[str]:
        return _filled(self.fields, name)

    def __getitem__(self, name: str) -> str:
        """Several values are joined with commas, as the API takes them."""
        return ",".join(self.all(name)).replace("\r\n", "\n")

    def parse(self, model: type[Model], **instead: Any) -> Model:
        return model.model_validate({name: self[name] for name in model.model_fields if self[name]} | instead)

    @property
    def file(self) -> UploadFile | None:
        sent: Any = self.fields.get("file")
        return sent if getattr(sent, "filename", None) else None


BLANK = Typed(FormData())


async def _posted(request: Request) -> AsyncIterator[Typed]:
    async with request.form(max_files=1, max_fields=_MOST_FIELDS) as fields:
        typed = Typed(fields)
        check_csrf(request, typed["csrf"] or request.headers.get(CSRF_HEADER))
        yield typed


Posted = Annotated[Typed, Depends(_posted)]
"""Every POST route of a page takes this."""


def see(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
