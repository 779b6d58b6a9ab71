"""The templates' environment, and pages as replies."""

import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from beatknn import __version__
from beatknn.charts.names import metric_name
from beatknn.complexity.summary.wording import counted, percent
from beatknn.metrics import METRICS
from beatknn.services.schemas.common import Paging
from beatknn.web import problems
from beatknn.web.links import links, reduced_set_link
from beatknn.web.pages import formats
from beatknn.web.security import csrf_token

_WEB = Path(__file__).parents[1]
STATIC = _WEB / "static"
STYLES = ("base.css", "layout.css", "parts.css", "tables.css", "forms.css")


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
        return Paging(limit=self.size, offset=(self.number - 1) * self.size)


templates = Environment(
    loader=FileSystemLoader(_WEB / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals.update(
    address=address, links=links, reduced_set_link=reduced_set_link, styles=STYLES, version=__version__, report=None
)
templates.globals["metrics"] = METRICS
templates.tests["percentage"] = lambda name: METRICS[name].percent
templates.filters["metric_record"] = METRICS.__getitem__
templates.filters.update(
    {
        function.__name__: function
        for function in (
            formats.day,
            formats.decimals,
            formats.difference,
            formats.duration,
            formats.held,
            formats.interval,
            formats.moment,
            formats.number,
            formats.p_value,
            formats.points,
            formats.score,
            formats.sentence,
            formats.validation,
            formats.with_code,
            counted,
            digest,
            metric_name,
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


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    shared = {
        "path": request.url.path,
        "query": dict(request.query_params),
        "origin": origin_of(request),
        "viewer": request.state.viewer,
        "settings": request.app.state.service.settings,
        "csrf": csrf_token(request),
        "problem": None,
    }
    return HTMLResponse(templates.get_template(template).render(shared | context), status)


def refusal(request: Request, error: Exception, template: str, /, **context: Any) -> HTMLResponse:
    """A form's page again, with why it was refused."""
    status, detail, headers = problems.describe(error)
    reply = page(request, template, status, problem=detail, **context)
    reply.headers.update(headers)
    return reply


def error_page(request: Request, problem: problems.ProblemDetails) -> HTMLResponse:
    return page(
        request,
        "error.html",
        problem.status,
        title=problem.title,
        status=problem.status,
        problem=problem.detail,
    )
