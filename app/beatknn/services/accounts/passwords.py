"""Changing a password, and getting back in without it. No mail server is needed."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from beatknn.errors import ForbiddenError
from beatknn.services.access import Viewer
from beatknn.services.accounts import accounts, credentials, quotas
from beatknn.services.context import Service
from beatknn.services.schemas.accounts import PasswordChange, PasswordLink, Recovery, RecoveryCode
from beatknn.store.tables import Account, Token, utc_now


def _wrong_password() -> ForbiddenError:
    return ForbiddenError("This is not your present password.", field="password")


def confirm(service: Service, viewer: Viewer, password: str) -> str | None:
    """Checks the viewer's password, if they have one, and returns its hash for `lock_confirmed`.

    Hashing is slow, so it is done outside any transaction.
    """
    accounts.require_token_mode(service)
    with service.db.read() as session:
        password_hash = session.get_one(Account, viewer.require_account()).password_hash
    if password_hash and not credentials.is_password(password_hash, password):
        raise _wrong_password()
    return password_hash


def lock_confirmed(session: Session, viewer: Viewer, password_hash: str | None) -> Account:
    """The viewer's account, unless its password has changed since `confirm`."""
    account = session.get_one(Account, quotas.lock_account(session, viewer))
    if account.password_hash != password_hash:
        raise _wrong_password()
    return account


def _new_recovery_code(session: Session, account_id: str) -> RecoveryCode:
    return RecoveryCode(recovery_code=credentials.issue_code(session, account_id, "recovery")[1])


def change_password(service: Service, viewer: Viewer, change: PasswordChange) -> RecoveryCode:
    """The recovery code is replaced too, since whoever knew the old password could have made one."""
    confirmed = confirm(service, viewer, change.password)
    password_hash = credentials.hash_password(change.new_password, "new_password")
    with service.db.write() as session:
        account = lock_confirmed(session, viewer, confirmed)
        credentials.set_password(session, account, password_hash)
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
        token, code = credentials.issue_code(session, account.id, "link")
        assert token.expires_at is not None
        return PasswordLink(name=account.name, code=code, expires_at=token.expires_at)


def recover(service: Service, recovery: Recovery) -> RecoveryCode:
    """Sets the password with a recovery code or a link's code, and so uses both up."""
    accounts.require_token_mode(service)
    password_hash = credentials.hash_password(recovery.new_password, "new_password")
    with service.db.write() as session:
        account = session.scalar(accounts.named(recovery.name).with_for_update(key_share=True))
        usable = select(Token.id).where(
            Token.account_id == (account.id if account else ""),
            Token.digest == credentials.code_digest(recovery.code),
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
        credentials.set_password(session, account, password_hash)
        return _new_recovery_code(session, account.id)
