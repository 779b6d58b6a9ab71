"""Why a form was refused, and the reply that shows its page again."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.types import Message, Receive, Scope, Send

from beatknn.errors import BeatknnError
from beatknn.web.forms import wording
from beatknn.web.forms.values import Typed

# Browsers read a second slash, or a backslash, as the start of another site's name, and skip white space.
OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")

WHOLE_FORM = ""
"""Stands for the field of an error that is about no single field."""


def _field_meant(message: str, typed: Typed) -> str:
    """The option that a message begins with, or the only one of this form's that it names."""
    named = [option for option in wording.options_named(message) if option in typed.fields]
    is_clear = len(named) == 1 or (named and message.removeprefix("The ").startswith(f"`{named[0]}"))
    return named[0] if is_clear else WHOLE_FORM


def errors_by_field(error: Exception, detail: str, typed: Typed) -> dict[str, str]:
    """`detail` is what the API would say of the error."""
    if isinstance(error, ValidationError | RequestValidationError):
        errors: dict[str, str] = {}
        for fault in error.errors():
            path = [part for part in fault["loc"] if part not in ("body", "query", "path")]
            errors.setdefault(str(path[0]) if path else WHOLE_FORM, wording.explain_fault(fault))
        return errors
    if isinstance(error, BeatknnError):
        return {error.field or _field_meant(detail, typed): error.on_page or detail}
    return {WHOLE_FORM: detail}


@dataclass(frozen=True)
class SentForm:
    """A form to draw again as it was filled in."""

    action: str
    """The path that the form was sent to."""
    typed: Typed
    errors: Mapping[str, str]


class ShownAgain(Response):
    """The page at `address` as its own route draws it, but with the refused form in it, and the refusal's status."""

    def __init__(self, request: Request, address: str, sent: SentForm, status: int) -> None:
        super().__init__(status_code=status)
        del self.headers["content-length"]
        path, _, query = address.partition("?")
        connection = ("type", "asgi", "http_version", "scheme", "server", "client", "root_path")
        self._app = request.app
        self._scope = {key: request.scope[key] for key in connection if key in request.scope} | {
            "method": "GET",
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "headers": [(name, value) for name, value in request.headers.raw if not name.startswith(b"content-")],
            "state": {"sent_form": sent},
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_as_refused(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 200:
                message = {**message, "status": self.status_code, "headers": [*message["headers"], *self.raw_headers]}
            await send(message)

        await self._app(self._scope, receive, send_as_refused)
