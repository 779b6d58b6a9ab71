"""Changing a password, getting back in without it, and API tokens. No mail server is needed."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, ForbiddenError, UnauthenticatedError
from beatknn.services.access import Viewer, not_found
from beatknn.services.accounts import accounts, quotas
from beatknn.services.context import Service
from beatknn.services.schemas.accounts import NewToken, PasswordChange, PasswordLink, Recovery, RecoveryCode, TokenView
from beatknn.store.tables import Account, Token, utc_now

_MOST_TOKENS = 100


def _wrong_password() -> ForbiddenError:
    return ForbiddenError("This is not your present password.", field="password")


def confirm(service: Service, viewer: Viewer, password: str) -> str | None:
    """Checks the viewer's password, if they have one, and returns its hash for `lock_confirmed`.

    Hashing is slow, so it is done outside any transaction.
    """
    accounts.require_token_mode(service)
    with service.db.read() as session:
        password_hash = session.get_one(Account, viewer.require_account()).password_hash
    if password_hash and not accounts.is_password(password_hash, password):
        raise _wrong_password()
    return password_hash


def lock_confirmed(session: Session, viewer: Viewer, password_hash: str | None) -> Account:
    """The viewer's account, unless its password has changed since `confirm`."""
    account = session.get_one(Account, quotas.lock_account(session, viewer))
    if account.password_hash != password_hash:
        raise _wrong_password()
    return account


def _new_recovery_code(session: Session, account_id: str) -> RecoveryCode:
    return RecoveryCode(recovery_code=accounts.issue_code(session, account_id, "recovery")[1])


def change_password(service: Service, viewer: Viewer, change: PasswordChange) -> RecoveryCode:
    """The recovery code is replaced too, since whoever knew the old password could have made one."""
    confirmed = confirm(service, viewer, change.password)
    password_hash = accounts.hash_password(change.new_password, "new_password")
    with service.db.write() as session:
        account = lock_confirmed(session, viewer, confirmed)
        accounts.set_password(session, account, password_hash, keep_tokens=change.keep_tokens)
        return _new_recovery_code(session, account.id)


def renew_recovery_code(service: Service, viewer: Viewer, password: str) -> RecoveryCode:
    confirmed = confirm(service, viewer, password)
    with service.db.write() as session:
        return _new_recovery_code(session, lock_confirmed(session, viewer, confirmed).id)


def join(service: Service, name: str, password: str) -> tuple[str, RecoveryCode]:
    """Signs up, and returns a session's secret and the account's first recovery code."""
    secret = accounts.sign_up(service, name, password)
    with service.db.write() as session:
        return secret, _new_recovery_code(session, accounts.lock_named(session, name).id)


def create_link(service: Service, viewer: Viewer, name: str) -> PasswordLink:
    """The present password works until the link is used."""
    viewer.require_admin()
    with service.db.write() as session:
        account = accounts.lock_named(session, name)
        token, code = accounts.issue_code(session, account.id, "link")
        assert token.expires_at is not None
        return PasswordLink(name=account.name, code=code, expires_at=token.expires_at)


def recover(service: Service, recovery: Recovery) -> RecoveryCode:
    """Sets the password with a recovery code or a link's code, and so uses both up."""
    accounts.require_token_mode(service)
    password_hash = accounts.hash_password(recovery.new_password, "new_password")
    with service.db.write() as session:
        account = session.scalar(accounts.named(recovery.name).with_for_update(key_share=True))
        usable = select(Token.id).where(
            Token.account_id == (account.id if account else ""),
            Token.digest == accounts.code_digest(recovery.code),
            Token.kind.in_(("recovery", "link")),
            Token.expires_at.is_(None) | (Token.expires_at > utc_now()),
        )
        if session.scalar(usable) is None or account is None:
            raise ForbiddenError(
                "This code or link does not fit that name, has been used, or has expired. "
                "An administrator can give you a new link."
            )
        if account.blocked:
            raise ForbiddenError(accounts.BLOCKED)
        accounts.set_password(session, account, password_hash)
        return _new_recovery_code(session, account.id)


# API tokens. A secret is shown once, when it is made.


def _view(token: Token) -> TokenView:
    return TokenView(
        id=token.id,
        account=token.account.name,
        label=token.label,
        prefix=token.prefix,
        created_at=token.created_at,
        last_used_at=token.last_used_at,
    )


def create_token(service: Service, viewer: Viewer, label: str = "") -> NewToken:
    with service.db.write() as session:
        account_id = quotas.lock_account(session, viewer)
        if viewer.token_id and session.get(Token, viewer.token_id) is None:
            # A slow request must not outlive the new password that was meant to put its sender out.
            raise UnauthenticatedError("Your sign-in has just ended. Sign in again.")
        held = session.scalar(select(func.count()).where(Token.account_id == account_id, Token.kind == "api"))
        if (held or 0) >= _MOST_TOKENS:
            raise ConflictError(f"An account may hold {_MOST_TOKENS} tokens. Revoke one first.")
        token, secret = accounts.issue_token(session, account_id, "api")
        token.label, token.prefix = label, accounts.prefix_of(secret)
        return NewToken(token=secret, **_view(token).model_dump())


def list_tokens(service: Service, viewer: Viewer, *, everyones: bool = False) -> list[TokenView]:
    tokens = select(Token).where(Token.kind == "api", ~Token.account.has(Account.blocked)).order_by(Token.created_at)
    if everyones:
        viewer.require_admin()
    else:
        tokens = tokens.where(Token.account_id == viewer.require_account())
    with service.db.read() as session:
        return [_view(token) for token in session.scalars(tokens)]


def revoke_token(service: Service, viewer: Viewer, id_or_secret: str) -> None:
    viewer.require_account()
    meant = (Token.id == id_or_secret) | (Token.digest == accounts.digest(id_or_secret))
    with service.db.write() as session:
        token = session.scalar(select(Token).where(meant))
        if token is None or not viewer.controls(token.account_id):
            raise not_found("token")
        session.delete(token)
