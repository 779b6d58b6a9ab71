"""What every form shares: its values, why it was refused, and what its controls show.

A route parses the form, calls a service, and returns `done(path, "What happened.")`. It catches nothing. If it raises
one of our errors, the page that held the form is drawn again: the form keeps its values, and the error stands beside
its field, in words for people. templates/forms.html has the controls.

Errors and notes are written once, for the API, with each option's name in backticks. A page shows the label of that
option's field instead.
"""

import re
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin
from urllib.parse import parse_qs, quote, unquote, urlsplit

from fastapi import Depends, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from markupsafe import Markup, escape
from pydantic import BaseModel, ValidationError
from starlette.datastructures import ImmutableMultiDict
from starlette.types import Message, Receive, Scope, Send

from beatknn.errors import BeatknnError, InputError
from beatknn.options import UPLOAD_FIELDS
from beatknn.web.security import CSRF_HEADER, check_csrf

# A form as it was filled in, and its values as a request's model takes them.

Model = TypeVar("Model", bound=BaseModel)

SHOWN_PREFIX = "was."
"""Begins the name of a hidden field that holds a stored value as the page showed it."""

_NUMBER = re.compile(r"(?P<digits>[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?)\s*(?P<percent>%)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_WIDEST_MARGIN = 50


def typed_number(name: str, text: str) -> str:
    """`95.3%` and `0,953` as `0.953`. Any other text is left for the model to refuse."""
    text = text.strip().replace("−", "-")
    if _MAYBE_THOUSANDS.fullmatch(text):
        whole, decimal = text.replace(",", ""), text.replace(",", ".")
        raise InputError(f"{text} can be read in two ways. Write {whole} or {decimal}.", field=name)
    if not (number := _NUMBER.fullmatch(text)):
        return text
    return str(Decimal(number["digits"].replace(",", ".")).scaleb(-2 if number["percent"] else 0))


def typed_margin(text: str, *, in_points: bool = True) -> str:
    """A margin as the API takes it. Beside scores in percent it is typed in points: `2` and `2%` are `0.02`."""
    if "%" in text and not in_points:
        raise InputError("This metric is no percentage. Give the margin in its own unit.", field="margin")
    number = typed_number("margin", text.strip().removesuffix("%"))
    if not (in_points and _NUMBER.fullmatch(number)):
        return number
    if not 0 <= Decimal(number) <= _WIDEST_MARGIN:
        raise InputError(f"Give a margin from 0 to {_WIDEST_MARGIN} points, such as 1.", field="margin")
    return str(Decimal(number).scaleb(-2))


def _admits(annotation: Any, kind: type) -> bool:
    """Whether the annotation is this type, or a union that has it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list or annotation is kind:
        return kind in (origin, annotation)
    return any(_admits(argument, kind) for argument in (arguments[:1] if origin is Annotated else arguments))


@dataclass(frozen=True)
class Typed:
    """A form as it was filled in."""

    fields: ImmutableMultiDict[str, Any]

    def all(self, name: str) -> list[str]:
        """The values under this name, without those of boxes left empty."""
        return [value for value in self.fields.getlist(name) if isinstance(value, str) and value]

    def __getitem__(self, name: str) -> str:
        """Several values are joined with commas, as the API takes them."""
        return ",".join(self.all(name)).replace("\r\n", "\n")

    def attached(self, name: str) -> UploadFile | None:
        """The file chosen in this field, if any."""
        sent: Any = self.fields.get(name)
        return sent if getattr(sent, "filename", None) else None

    @property
    def file(self) -> UploadFile | None:
        return self.attached("file")

    def is_changed(self, name: str) -> bool:
        """Whether the field differs from the stored value that it showed. One that showed none is changed if sent."""
        shown = SHOWN_PREFIX + name
        return self[name] != self[shown] if shown in self.fields else name in self.fields

    def parse(self, model: type[Model], **instead: Any) -> Model:
        """The fields that were filled in. The others keep the model's defaults."""
        filled = [name for name in model.model_fields if self[name] and name not in instead]
        return model.model_validate({name: self._value(model, name) for name in filled} | instead)

    def changes(self, model: type[Model]) -> Model:
        """Only the fields that the person changed, so that an old tab cannot undo what was done since."""
        changed = filter(self.is_changed, model.model_fields)
        return model.model_validate({name: self._value(model, name) for name in changed})

    def _value(self, model: type[BaseModel], name: str) -> Any:
        annotation, text = model.model_fields[name].annotation, self[name]
        if _admits(annotation, list):
            return self.all(name)
        if _admits(annotation, str):
            return text
        if not text:
            return False if _admits(annotation, bool) else None
        return typed_number(name, text) if _admits(annotation, float) else text.strip()


# Messages in words for people.

LABELS = {name: about.label for name, about in UPLOAD_FIELDS.items()} | {
    "file": "File",
    "method": "Method’s name",
    "score": "Reported score",
    "links": "Links",
    "against": "Compare with",
    "neighbours": "Neighbours",
    "margin": "Margin",
    "methods": "Methods",
    "datasets": "Datasets",
    "control": "Control",
    "commit": "Its commit",
    "against_commit": "The other’s commit",
    "without": "Feature to leave out",
}
"""What a page calls each option."""

_VALUES = {name: about.offered for name, about in UPLOAD_FIELDS.items()}

# Messages put users' own text in single quotes: that is matched first, and left as it is.
_QUOTED_OR_MARKED = re.compile(r"((?<!\w)'[^'\n]{0,62}'(?!\w)|`[^`]+`)")

_FAULTS = {
    "missing": "Fill this in.",
    "string_too_short": "Fill this in.",
    "string_too_long": "Use at most {max_length:,} characters.",
    "too_short": "Choose at least {min_length:,}.",
    "too_long": "Give at most {max_length:,}.",
    "greater_than": "Give a number above {gt:,}.",
    "greater_than_equal": "Give {ge:,} or more.",
    "less_than": "Give a number below {lt:,}.",
    "less_than_equal": "Give {le:,} or less.",
    "int_parsing": "Give a whole number, in digits alone.",
    "float_parsing": "Give a number, such as 0.95.",
    "finite_number": "Give a number, such as 0.95.",
    "literal_error": "Choose one of those offered.",
    "datetime_parsing": "Give a date and a time, such as 2030-01-31 17:00.",
    "datetime_from_date_parsing": "Give a date and a time, such as 2030-01-31 17:00.",
    "string_pattern_mismatch": "Leave out tabs and other characters that cannot be seen.",
    "value_error": "{error}",
}
_PATTERNS = {
    "^https?://": "Give web addresses, such as github.com/me/code, with spaces between.",
    "^[A-Za-z0-9]": "Use the letters A to Z and digits, with spaces, dots, hyphens or underscores between them.",
}
"""How each stricter pattern of the schemas begins, and what it asks for."""


def explain_fault(fault: Mapping[str, Any]) -> str:
    """One of pydantic's findings, as a sentence to stand beside its field."""
    limits = fault.get("ctx", {})
    for beginning, sentence in _PATTERNS.items():
        if limits.get("pattern", "").startswith(beginning):
            return sentence
    sentence = _FAULTS.get(fault["type"], "This value cannot be used.").format(**limits)
    return sentence[:1].upper() + sentence[1:].removesuffix(".") + "."


def label_of(option: str) -> str:
    return LABELS.get(option) or option.replace("_", " ").capitalize()


def _is_marked(part: str) -> bool:
    return len(part) > 2 and part[0] == part[-1] == "`"


def options_named(message: str) -> list[str]:
    """The names in backticks, in order, each once."""
    marked = filter(_is_marked, _QUOTED_OR_MARKED.findall(message))
    return list(dict.fromkeys(part[1:-1].partition("=")[0] for part in marked))


def _for_people(marked: str) -> Markup:
    option, _, value = marked.partition("=")
    if option not in LABELS:
        return Markup("<code>{}</code>").format(marked)
    label = f"{LABELS[option]}: {_VALUES.get(option, {}).get(value, value)}" if value else LABELS[option]
    return escape(f"“{label}”")


def in_words(message: str) -> Markup:
    """Escapes a message, and gives each option its label. Anything else in backticks is set as code."""
    parts = _QUOTED_OR_MARKED.split(message)
    return Markup().join(_for_people(part[1:-1]) if _is_marked(part) else part for part in parts)


# Why a form was refused, and the reply that shows its page again.

# Browsers read a second slash, or a backslash, as the start of another site's name, and skip white space.
OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")

WHOLE_FORM = ""
"""Stands for the field of an error that is about no single field."""


def own_path(address: str) -> str:
    """The address if it is on this site, and else the front page."""
    return address if OWN_PATH.fullmatch(address) else "/"


def _field_meant(message: str, typed: Typed) -> str:
    """The option that a message begins with, or the only one of this form's that it names."""
    named = [option for option in options_named(message) if option in typed.fields]
    is_clear = len(named) == 1 or (named and message.removeprefix("The ").startswith(f"`{named[0]}"))
    return named[0] if is_clear else WHOLE_FORM


def errors_by_field(error: Exception, detail: str, typed: Typed) -> dict[str, str]:
    """`detail` is what the API would say of the error."""
    if isinstance(error, ValidationError | RequestValidationError):
        errors: dict[str, str] = {}
        for fault in error.errors():
            path = [part for part in fault["loc"] if part not in ("body", "query", "path")]
            errors.setdefault(str(path[0]) if path else WHOLE_FORM, explain_fault(fault))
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


# What the controls of templates/forms.html show while one page is drawn.


class FormState:
    """Follows which form is being drawn, and hands out each error once, so that none is lost or shown twice."""

    def __init__(self, path: str, query: Typed, sent: SentForm | None) -> None:
        self._path, self._query, self._sent = path, query, sent
        self._unshown = dict(sent.errors) if sent else {}
        self._uses = Counter[str]()
        self._typed: Typed | None = None
        self._was_sent = False
        self.form_id = ""

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}-{self._uses[name]}"

    def open(self, action: str, method: str, form_id: str = "") -> str:
        """Begins a form, and returns its id."""
        path, sent = urlsplit(action).path or self._path, self._sent
        self.form_id = self._unique(form_id or "form" + re.sub(r"\W+", "-", path))
        self._was_sent = bool(sent and sent.action == path and sent.typed["_form"] in ("", self.form_id))
        if sent and self._was_sent:
            self._typed = sent.typed
        else:
            self._typed = self._query if method == "get" and path == self._path and self._query.fields else None
        return self.form_id

    def close(self) -> list[str]:
        """Ends a form, and returns those of its errors that no field has shown."""
        errors = self.unshown() if self._was_sent else []
        self._typed, self._was_sent, self.form_id = None, False, ""
        return errors

    def control_id(self, name: str) -> str:
        return self._unique(f"{self.form_id or 'field'}-{name}")

    def _keeps(self, name: str) -> Typed | None:
        """What was typed, unless this control showed a stored value and was left alone: that may have changed."""
        typed = self._typed
        return None if typed and SHOWN_PREFIX + name in typed.fields and not typed.is_changed(name) else typed

    def value(self, name: str, otherwise: object) -> str:
        typed = self._keeps(name)
        if typed and name in typed.fields:
            return typed[name]
        return as_sent(otherwise)

    def is_ticked(self, name: str, value: str, otherwise: bool) -> bool:
        typed = self._keeps(name)
        return value in typed.all(name) if typed else otherwise

    def error(self, name: str) -> str | None:
        return self._unshown.pop(name, None) if self._was_sent else None

    def unshown(self) -> list[str]:
        errors, self._unshown = self._unshown, {}
        return with_labels(errors)


def as_sent(value: object) -> str:
    """A value as a form holds it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def with_labels(errors: dict[str, str]) -> list[str]:
    """Errors that stand away from their fields. One that does not name its field is headed by the field's label."""
    return [
        text if name == WHOLE_FORM or name in options_named(text) else f"{label_of(name)}: {text}"
        for name, text in errors.items()
    ]


# What a browser sends: forms, each checked against forgery, and queries. And where it is sent afterwards.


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
