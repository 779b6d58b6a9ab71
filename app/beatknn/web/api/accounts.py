"""Accounts and tokens."""

from typing import Annotated

from fastapi import APIRouter, Query

from beatknn.services import accounts, administration
from beatknn.services.schemas import Page
from beatknn.services.schemas.accounts import (
    AccountChange,
    AccountQuery,
    AccountRequest,
    AccountSummary,
    AccountView,
    Confirmation,
    NewToken,
    PasswordChange,
    PasswordLink,
    Recovery,
    RecoveryCode,
    TokenRequest,
    TokenView,
)
from beatknn.web.dependencies import Call
from beatknn.web.links import PasswordLinkReply
from beatknn.web.security import limit_guesses

router = APIRouter(tags=["Accounts"])


@router.get("/account")
def get_account(call: Call) -> AccountView:
    """Who you are, your quotas and how much of them is in use."""
    return accounts.get_account(call.service, call.viewer)


@router.post("/account/password")
def change_password(call: Call, change: PasswordChange) -> RecoveryCode:
    """Change or set your password. Your browser sessions end, and so do your tokens unless you keep them."""
    return accounts.change_password(call.service, call.viewer, change)


@router.post("/account/recovery-code")
def renew_recovery_code(call: Call, confirmation: Confirmation) -> RecoveryCode:
    """A new code for getting back in if you forget your password."""
    return accounts.renew_recovery_code(call.service, call.viewer, confirmation.password)


@router.post("/account/recover")
def recover_account(call: Call, recovery: Recovery) -> RecoveryCode:
    """Set a forgotten password with a code. It needs no token, and ends all that the account has."""
    with limit_guesses(call.request, "recoveries", recovery.name):
        return accounts.recover(call.service, recovery)


@router.post("/account/delete", status_code=204)
def delete_own_account(call: Call, confirmation: Confirmation) -> None:
    """Delete your account and its datasets. Your attempts on other people's datasets stay, without your name."""
    administration.delete_own_account(call.service, call.viewer, confirmation.password)


@router.get("/accounts")
def list_accounts(call: Call, query: Annotated[AccountQuery, Query()]) -> Page[AccountSummary]:
    """Every account. Administrators only."""
    return call.with_next(accounts.list_accounts(call.service, call.viewer, query), query)


@router.post("/accounts", status_code=201, response_model=PasswordLinkReply)
def create_account(call: Call, request: AccountRequest) -> PasswordLink:
    """Make an account, and the link with which its owner chooses a password. Administrators only."""
    accounts.create_account(call.service, call.viewer, request.name, admin=request.admin)
    return accounts.create_link(call.service, call.viewer, request.name)


@router.post("/accounts/{name}/password-link", status_code=201, response_model=PasswordLinkReply)
def create_password_link(call: Call, name: str) -> PasswordLink:
    """A link that sets the account's password once, within 24 hours. Administrators only."""
    return accounts.create_link(call.service, call.viewer, name)


@router.delete("/accounts/{name}", status_code=204)
def delete_account(call: Call, name: str) -> None:
    """Delete somebody else's account and its datasets. Administrators only."""
    administration.delete_account(call.service, call.viewer, name)


@router.patch("/accounts/{name}", status_code=204)
def change_account(call: Call, name: str, change: AccountChange) -> None:
    """Block an account or make it an administrator. Administrators only."""
    accounts.change_account(call.service, call.viewer, name, admin=change.admin, blocked=change.blocked)


@router.get("/tokens")
def list_tokens(call: Call) -> Page[TokenView]:
    """Your tokens, without their secrets."""
    held = accounts.list_tokens(call.service, call.viewer)
    return Page(items=held, total=len(held))


@router.post("/tokens", status_code=201)
def create_token(call: Call, request: TokenRequest) -> NewToken:
    """A new token for your account. Its secret is shown this once."""
    return accounts.create_token(call.service, call.viewer, request.label or "")


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(call: Call, token_id: str) -> None:
    """It stops working at once."""
    accounts.revoke_token(call.service, call.viewer, token_id)
