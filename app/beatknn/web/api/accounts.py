"""Accounts and tokens."""

from fastapi import APIRouter

from beatknn.services.accounts import accounts
from beatknn.services.schemas.accounts import AccountChange, AccountView, NewToken, TokenRequest, TokenView
from beatknn.services.schemas.common import Page
from beatknn.web.dependencies import Call

router = APIRouter(tags=["Accounts"])


@router.get("/account")
def get_account(call: Call) -> AccountView:
    """Who you are, your quotas and how much of them is in use."""
    return accounts.get_account(call.service, call.viewer)


@router.patch("/accounts/{name}", status_code=204)
def change_account(call: Call, name: str, change: AccountChange) -> None:
    """Block an account or make it an administrator. Administrators only."""
    accounts.change_account(call.service, call.viewer, name, admin=change.admin, blocked=change.blocked)


@router.get("/tokens")
def list_tokens(call: Call) -> Page[TokenView]:
    """Your tokens, without their secrets."""
    tokens = accounts.list_tokens(call.service, call.viewer)
    return Page(items=tokens, total=len(tokens))


@router.post("/tokens", status_code=201)
def create_token(call: Call, request: TokenRequest) -> NewToken:
    """A new token for your account. Its secret is shown this once."""
    return accounts.create_token(call.service, call.viewer, request.label or "")


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(call: Call, token_id: str) -> None:
    """It stops working at once."""
    accounts.revoke_token(call.service, call.viewer, token_id)
