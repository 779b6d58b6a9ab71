"""The templates' environment, and pages as replies."""

import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.datastructures import QueryParams

from beatknn import __version__
from beatknn.metrics import METRICS, with_deviation
from beatknn.services.schemas import Paging
from beatknn.web import problems
from beatknn.web.forms import (
    NOTICE_COOKIE,
    OWN_PATH,
    SECRET_COOKIE,
    FormState,
    SentForm,
    ShownAgain,
    Typed,
    as_sent,
    errors_by_field,
    in_words,
    own_path,
    secret_to_show,
    see,
    with_labels,
)
from beatknn.web.links import links, reduced_set_link
from beatknn.web.pages import formats
from beatknn.web.security import csrf_token
from beatknn.words import counted, percent

Query = TypeVar("Query", bound=Paging)

_WEB = Path(__file__).parents[1]
STATIC = _WEB / "static"
BACKGROUND_HEADER = "X-In-Background"
"""Marks a request by the page's script, whose reply the person may never see."""

_ERROR_TITLES = {
    401: "Sign in first",
    403: "Not allowed",
    404: "Not found",
    409: "Not possible just now",
    413: "Too large",
    429: "Wait a moment",
    500: "Something went wrong",
    503: "Not available just now",
}
_PLAINER_DETAILS = {
    "Not Found": "There is no page at this address.",
    "Method Not Allowed": "This address takes a form, and has no page of its own.",
}


def address(path: str, **query: object) -> str:
    """Empty values are left out."""
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def digest(value: object) -> str:
    """Changes when the value does: the browser replaces a live region only then."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Pager:
    parameter: str
    number: int
    size: int

    @property
    def paging(self) -> Paging:
        return self.query(Paging)

    def query(self, model: type[Query], **filters: Any) -> Query:
        """This page of a list that has filters."""
        return model(limit=self.size, offset=(self.number - 1) * self.size, **filters)


templates = Environment(
    loader=FileSystemLoader(_WEB / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals.update(
    address=address, links=links, reduced_set_link=reduced_set_link, version=__version__, report=None
)
templates.globals["metrics"] = METRICS
templates.tests["percentage"] = lambda name: METRICS[name].percent
templates.filters["metric_name"] = lambda name: METRICS[name].label
templates.filters["metric_record"] = METRICS.__getitem__
templates.filters.update(
    {
        function.__name__: function
        for function in (
            formats.day,
            formats.decimals,
            formats.difference,
            formats.duration,
            formats.gain_unit,
            formats.held,
            formats.interval,
            formats.kind_of_row,
            formats.moment,
            formats.number,
            formats.p_value,
            formats.points,
            formats.public_score,
            formats.rating,
            formats.rating_interval,
            formats.score,
            formats.sentence,
            formats.validation,
            formats.with_code,
            with_deviation,
            as_sent,
            counted,
            digest,
            in_words,
            percent,
            shlex.quote,
        )
    }
)


def compile_templates() -> None:
    """So that no first visitor waits for it."""
    for name in templates.list_templates():
        templates.get_template(name)


def origin_of(request: Request) -> str:
    return str(request.base_url).rstrip("/")


def _came_from(request: Request) -> str:
    """The page of this site that led here, or else the front page."""
    referrer = urlsplit(request.headers.get("referer", ""))
    return own_path(referrer._replace(scheme="", netloc="").geturl() if referrer.netloc == request.url.netloc else "")


def _return_to(request: Request) -> str:
    """Where signing in from this page leads."""
    if request.url.path in ("/login", "/signup", "/recover"):
        return own_path(request.query_params.get("next", ""))
    if request.method != "GET":  # a form's address has no page
        return _came_from(request)
    return own_path(request.url.replace(scheme="", netloc="").components.geturl())


def render_page(
    request: Request, template: str, status: int = 200, /, sent: SentForm | None = None, **context: Any
) -> HTMLResponse:
    """`sent` is a form on this page to fill in as it was sent. A refused form needs none: see `error_page`."""
    path, query = context.pop("path", request.url.path), request.url.query
    notice = None if BACKGROUND_HEADER in request.headers else request.cookies.get(NOTICE_COOKIE)
    secret = None if BACKGROUND_HEADER in request.headers else secret_to_show(request)
    shared = {
        "path": path,
        "page_address": f"{path}?{query}" if query else path,
        "return_to": _return_to(request),
        "query": dict(request.query_params),
        "query_pairs": request.query_params.multi_items(),
        "origin": origin_of(request),
        "viewer": request.state.viewer,
        "settings": request.app.state.service.settings,
        "csrf": csrf_token(request),
        "notice": notice and unquote(notice),
        "secret": secret,
        "form_state": FormState(path, Typed(request.query_params), sent or getattr(request.state, "sent_form", None)),
    }
    reply = HTMLResponse(templates.get_template(template).render(shared | context), status)
    if notice:
        reply.delete_cookie(NOTICE_COOKIE)
    if secret:
        reply.delete_cookie(SECRET_COOKIE)
        reply.headers["Cache-Control"] = "no-store"
    return reply


def sign_in_first(request: Request) -> Response:
    return see(address("/login", next=_return_to(request)))


def error_page(request: Request, problem: problems.ProblemDetails, error: Exception) -> Response:
    """The page of the form that was refused, or else a page for the error alone."""
    typed, path = getattr(request.state, "typed", Typed(QueryParams())), request.url.path
    errors = errors_by_field(error, _PLAINER_DETAILS.get(problem.detail, problem.detail), typed)
    form_page = typed["_page"] if request.method == "POST" else path
    if typed.fields and OWN_PATH.fullmatch(form_page) and not hasattr(request.state, "sent_form"):
        return ShownAgain(request, form_page, SentForm(path, typed, errors), problem.status)
    title = _ERROR_TITLES.get(problem.status, "That did not work")
    no_form = SentForm("", typed, {})
    context = {
        "title": title,
        "status": problem.status,
        "reasons": with_labels(errors),
        "came_from": _came_from(request),
        "is_a_form": request.method != "GET",
    }
    return render_page(request, "error.html", problem.status, no_form, **context)
