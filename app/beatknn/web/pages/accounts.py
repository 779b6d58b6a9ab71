"""Signing up, in and out, and the account page."""

from collections.abc import Callable

from fastapi import APIRouter, Response

from beatknn.errors import ForbiddenError
from beatknn.services.accounts import accounts
from beatknn.services.context import Service
from beatknn.services.datasets import datasets
from beatknn.services.schemas.accounts import NewToken, TokenRequest
from beatknn.services.schemas.datasets import DatasetQuery
from beatknn.services.submissions import submissions
from beatknn.web.dependencies import Call, Caller
from beatknn.web.forms.refusals import OWN_PATH
from beatknn.web.forms.values import Typed
from beatknn.web.pages.inputs import PageNumber, Posted, done, see
from beatknn.web.pages.rendering import Pager, address
from beatknn.web.pages.rendering import page as render
from beatknn.web.security import SESSION_COOKIE

router = APIRouter()


def _onward(path: str) -> str:
    return path if OWN_PATH.fullmatch(path) else "/"


def _entry_page(call: Caller, joining: bool) -> Response:
    onward = _onward(call.request.query_params.get("next", "/"))
    if call.viewer.account_id:
        return see(onward)
    closed = joining and not call.service.settings.signup
    status, shortest = 403 if closed else 200, accounts.SHORTEST_PASSWORD
    return render(call.request, "account/enter.html", status, joining=joining, onward=onward, shortest=shortest)


def _enter(call: Caller, form: Typed, start_session: Callable[[Service, str, str], str]) -> Response:
    if call.service.settings.is_open:
        raise ForbiddenError("This service is in open mode, which has no accounts.")
    secret = start_session(call.service, form["name"], form["password"])
    reply = see(_onward(form["next"]))
    reply.set_cookie(
        SESSION_COOKIE,
        secret,
        max_age=int(accounts.SESSION_LIFETIME.total_seconds()),
        secure=call.request.url.scheme == "https",
        httponly=True,
        samesite="lax",
    )
    return reply


@router.get("/login")
def login_page(call: Call) -> Response:
    return _entry_page(call, joining=False)


@router.get("/signup")
def signup_page(call: Call) -> Response:
    return _entry_page(call, joining=True)


@router.post("/login")
def log_in(call: Call, form: Posted) -> Response:
    return _enter(call, form, accounts.sign_in)


@router.post("/signup")
def sign_up(call: Call, form: Posted) -> Response:
    return _enter(call, form, accounts.sign_up)


@router.post("/logout")
def log_out(call: Call, _form: Posted) -> Response:
    accounts.sign_out(call.service, call.request.cookies.get(SESSION_COOKIE, ""))
    reply = done("/", "You are signed out.")
    reply.delete_cookie(SESSION_COOKIE)
    return reply


def _account_page(call: Caller, page: int = 1, sent: int = 1, new_token: NewToken | None = None) -> Response:
    service, viewer = call.service, call.viewer
    owned, submitted = Pager("page", page, 20), Pager("sent", sent, 20)
    reply = render(
        call.request,
        "account/page.html",
        path="/account",
        account=accounts.get_account(service, viewer),
        tokens=accounts.list_tokens(service, viewer),
        new_token=new_token,
        datasets=datasets.list_datasets(service, viewer, DatasetQuery(mine=True, **owned.paging.model_dump())),
        datasets_pager=owned,
        submissions=submissions.list_submissions(service, viewer, submitted.paging, mine=True),
        submissions_pager=submitted,
    )
    reply.headers["Cache-Control"] = "no-store"
    return reply


@router.get("/account")
def account_page(call: Call, page: PageNumber = 1, sent: PageNumber = 1) -> Response:
    return _account_page(call, page, sent) if call.viewer.account_id else see(address("/login", next="/account"))


@router.post("/account")
def create_token_from_page(call: Call, form: Posted) -> Response:
    label = form.parse(TokenRequest).label or ""
    return _account_page(call, new_token=accounts.create_token(call.service, call.viewer, label))


@router.post("/account/tokens/{token_id}/revoke")
def revoke_token_from_page(call: Call, token_id: str, _form: Posted) -> Response:
    accounts.revoke_token(call.service, call.viewer, token_id)
    return done("/account#tokens", "The token is revoked.")
