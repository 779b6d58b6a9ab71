"""What a browser sends: forms, each checked against forgery, and queries. And where it is sent afterwards."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal, NamedTuple, get_args
from urllib.parse import parse_qs, quote, unquote

from fastapi import Depends, Query, Request
from fastapi.responses import RedirectResponse

from beatknn.errors import InputError
from beatknn.web.forms import Model, Typed, own_path
from beatknn.web.security import CSRF_HEADER, check_csrf

NOTICE_COOKIE = "beatknn_notice"
SECRET_COOKIE = "beatknn_once"
SecretKind = Literal["token", "recovery", "link"]
PageNumber = Annotated[int, Query(ge=1, le=10**6)]

_MOST_FIELDS = 2000
_MOST_FILES = 3


def query_as(model: type[Model], request: Request) -> Model:
    return Typed(request.query_params).parse(model)


async def _posted(request: Request) -> AsyncIterator[Typed]:
    async with request.form(max_files=_MOST_FILES, max_fields=_MOST_FIELDS) as fields:
        typed = request.state.typed = Typed(fields)
        check_csrf(request, typed["csrf"] or request.headers.get(CSRF_HEADER))
        yield typed


async def _asked(request: Request) -> Typed:
    typed = request.state.typed = Typed(request.query_params)
    return typed


Posted = Annotated[Typed, Depends(_posted)]
"""Every POST route of a page takes this."""

Asked = Annotated[Typed, Depends(_asked)]
"""The query of a page's own GET form. If the route refuses it, the page is drawn without it, and with the error."""


def code_in(typed: str) -> str:
    """A link's code, given alone or as the whole link. Without scripts, the browser cannot fill the code in."""
    return parse_qs(typed.strip().partition("#")[2]).get("code", [typed.strip()])[0]


def require_confirmation(form: Typed, action: str) -> None:
    if not form["sure"]:
        raise InputError(f"Tick the box to confirm: {action} cannot be undone.", field="sure")


def see(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)


def back(form: Typed, anchor: str) -> str:
    """The page that held the form, with its search and its page numbers as they were."""
    return f"{own_path(form['_page'])}#{anchor}"


def done(path: str, notice: str) -> RedirectResponse:
    """Goes to a page, which says once what was done."""
    reply = see(path)
    reply.set_cookie(NOTICE_COOKIE, quote(notice[:300]), max_age=60, httponly=True, samesite="lax")
    return reply


class NewSecret(NamedTuple):
    kind: str
    text: str


def show_once(request: Request, reply: RedirectResponse, kind: SecretKind, secret: str) -> RedirectResponse:
    """The next page shows the secret and forgets it, so that reloading neither shows it again nor makes another."""
    secure = request.url.scheme == "https"
    value = quote(f"{kind} {secret}", safe="")
    reply.set_cookie(SECRET_COOKIE, value, max_age=60, secure=secure, httponly=True, samesite="lax")
    return reply


def secret_to_show(request: Request) -> NewSecret | None:
    kind, _, text = unquote(request.cookies.get(SECRET_COOKIE, "")).partition(" ")
    return NewSecret(kind, text) if kind in get_args(SecretKind) and request.state.viewer.account_id else None
