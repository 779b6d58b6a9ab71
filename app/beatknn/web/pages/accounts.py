"""Signing up, in and out, getting back in, and the account page."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from beatknn.services import accounts, administration, datasets
from beatknn.services.accounts import SESSION_LIFETIME, SHORTEST_PASSWORD
from beatknn.services.boards import submissions
from beatknn.services.schemas.accounts import PasswordChange, Recovery, TokenRequest
from beatknn.services.schemas.boards import SubmissionQuery
from beatknn.services.schemas.datasets import DatasetQuery
from beatknn.web.dependencies import Call, Caller
from beatknn.web.forms import PageNumber, Posted, back, code_in, done, own_path, require_confirmation, see, show_once
from beatknn.web.pages.rendering import Pager, render_page, sign_in_first
from beatknn.web.security import SESSION_COOKIE, limit_guesses

router = APIRouter()


def _entry_page(call: Caller, joining: bool) -> Response:
    onward = own_path(call.request.query_params.get("next", "/"))
    if call.viewer.account_id:
        return see(onward)
    closed = joining and not call.service.settings.signup
    status, shortest = 403 if closed else 200, SHORTEST_PASSWORD
    return render_page(call.request, "account/enter.html", status, joining=joining, onward=onward, shortest=shortest)


def _signed_in(call: Caller, reply: RedirectResponse, secret: str) -> RedirectResponse:
    reply.set_cookie(
        SESSION_COOKIE,
        secret,
        max_age=int(SESSION_LIFETIME.total_seconds()),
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
    accounts.require_token_mode(call.service)
    with limit_guesses(call.request, "sign-ins", form["name"]):
        secret = accounts.sign_in(call.service, form["name"], form["password"])
    return _signed_in(call, see(own_path(form["next"])), secret)


@router.post("/signup")
def sign_up(call: Call, form: Posted) -> Response:
    accounts.require_token_mode(call.service)
    secret, code = accounts.join(call.service, form["name"], form["password"])
    return show_once(
        call.request, _signed_in(call, see(own_path(form["next"])), secret), "recovery", code.recovery_code
    )


@router.get("/recover")
def recover_page(call: Call) -> Response:
    reply = render_page(call.request, "account/recover.html", shortest=SHORTEST_PASSWORD)
    reply.headers["Cache-Control"] = "no-store"
    return reply


def _with_new_password(
    call: Caller, name: str, password: str, recovery_code: str, kept_tokens: bool = False
) -> Response:
    """Every session has ended, so this browser begins a new one."""
    tokens = "Your tokens still work." if kept_tokens else "Any tokens that you had are revoked."
    reply = done("/account", f"Your password is set, and you are signed out everywhere else. {tokens}")
    _signed_in(call, reply, accounts.sign_in(call.service, name, password))
    return show_once(call.request, reply, "recovery", recovery_code)


@router.post("/recover")
def recover_from_page(call: Call, form: Posted) -> Response:
    recovery = form.parse(Recovery, code=code_in(form["code"]))
    with limit_guesses(call.request, "recoveries", recovery.name):
        code = accounts.recover(call.service, recovery)
    return _with_new_password(call, recovery.name, recovery.new_password, code.recovery_code)


@router.post("/logout")
def log_out(call: Call, _form: Posted) -> Response:
    accounts.sign_out(call.service, call.request.cookies.get(SESSION_COOKIE, ""))
    reply = done("/", "You are signed out.")
    reply.delete_cookie(SESSION_COOKIE)
    return reply


@router.get("/account")
def account_page(call: Call, page: PageNumber = 1, sent: PageNumber = 1) -> Response:
    service, viewer = call.service, call.viewer
    if viewer.account_id is None:
        return sign_in_first(call.request)
    owned, submitted = Pager("page", page, 20), Pager("sent", sent, 20)
    reply = render_page(
        call.request,
        "account/page.html",
        account=accounts.get_account(service, viewer),
        tokens=accounts.list_tokens(service, viewer),
        shortest=SHORTEST_PASSWORD,
        datasets=datasets.list_datasets(service, viewer, owned.query(DatasetQuery, mine=True)),
        datasets_pager=owned,
        submissions=submissions.list_submissions(service, viewer, submitted.query(SubmissionQuery, mine=True)),
        submissions_pager=submitted,
    )
    reply.headers["Cache-Control"] = "no-store"
    return reply


@router.post("/account")
def create_token_from_page(call: Call, form: Posted) -> Response:
    made = accounts.create_token(call.service, call.viewer, form.parse(TokenRequest).label or "")
    return show_once(call.request, see("/account"), "token", made.token)


@router.post("/account/tokens/{token_id}/revoke")
def revoke_token_from_page(call: Call, token_id: str, form: Posted) -> Response:
    accounts.revoke_token(call.service, call.viewer, token_id)
    return done(back(form, "tokens"), "The token is revoked.")


@router.post("/account/password")
def change_password_from_page(call: Call, form: Posted) -> Response:
    change = form.parse(PasswordChange)
    code = accounts.change_password(call.service, call.viewer, change)
    return _with_new_password(call, call.viewer.name or "", change.new_password, code.recovery_code, change.keep_tokens)


@router.post("/account/recovery-code")
def renew_recovery_code_from_page(call: Call, form: Posted) -> Response:
    code = accounts.renew_recovery_code(call.service, call.viewer, form["password"])
    return show_once(call.request, see("/account"), "recovery", code.recovery_code)


@router.post("/account/delete")
def delete_own_account_from_page(call: Call, form: Posted) -> Response:
    require_confirmation(form, "deleting")
    administration.delete_own_account(call.service, call.viewer, form["password"])
    reply = done("/", "Your account is deleted.")
    reply.delete_cookie(SESSION_COOKIE)
    return reply
