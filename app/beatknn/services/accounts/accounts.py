"""Accounts, API tokens and browser sessions. Secrets are stored hashed and shown once."""

import hashlib
import re
import secrets
from datetime import timedelta
from functools import cache
from typing import Literal

from argon2 import PasswordHasher, profiles
from argon2.exceptions import VerificationError
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, ForbiddenError, InputError, NotFoundError, UnauthenticatedError
from beatknn.services.access import Viewer, not_found
from beatknn.services.accounts import quotas
from beatknn.services.context import Service
from beatknn.services.schemas.accounts import AccountView, NewToken, TokenView, Usage
from beatknn.settings import MEGABYTE
from beatknn.store.tables import Account, Token, new_id, utc_now

SESSION_LIFETIME = timedelta(days=14)
SHORTEST_PASSWORD = 10
LOCAL, DEMO = "local", "demo"

_MOST_TOKENS = 100
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,38}")
_RESERVED = {LOCAL, DEMO, "admin", "administrator", "beatknn"}
_hasher = PasswordHasher.from_parameters(profiles.RFC_9106_LOW_MEMORY)


def _digest(secret: str) -> str:
    """A fast hash is enough: a secret is 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _checked_name(name: str) -> str:
    folded = name.strip().lower()
    if not _NAME.fullmatch(folded):
        raise InputError("An account's name is 1 to 39 letters, digits, dots, dashes or underscores.")
    return folded


def _hash_password(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= 1024:
        raise InputError(f"A password has {SHORTEST_PASSWORD} to 1,024 characters.")
    return _hasher.hash(password)


@cache
def _decoy_hash() -> str:
    return _hasher.hash(secrets.token_hex())


def _named(session: Session, name: str) -> Account:
    account = session.scalar(select(Account).where(Account.name == name.strip().lower()))
    if account is None:
        raise NotFoundError("There is no account of that name.")
    return account


def _issue(session: Session, account_id: str, kind: Literal["api", "session"], label: str = "") -> NewToken:
    secret = f"bk_{secrets.token_urlsafe(32)}"
    expires_at = utc_now() + SESSION_LIFETIME if kind == "session" else None
    token = Token(account_id=account_id, digest=_digest(secret), kind=kind, label=label, expires_at=expires_at)
    session.execute(delete(Token).where(Token.account_id == account_id, Token.expires_at < utc_now()))
    session.add(token)
    session.flush()
    return NewToken(token=secret, **_token_view(token).model_dump())


def _token_view(token: Token) -> TokenView:
    return TokenView(id=token.id, account=token.account.name, label=token.label, created_at=token.created_at)


def operator(service: Service, name: str = LOCAL) -> Viewer:
    """Whoever runs the service, acting as that account, which is made if need be. Open mode is this."""
    name = _checked_name(name)
    with service.db.write() as session:
        service.db.insert_if_absent(session, Account, name=name)
        return Viewer(_named(session, name).id, name, admin=True)


def identify(service: Service, secret: str, kind: Literal["api", "session"]) -> Viewer | None:
    with service.db.read() as session:
        token = session.scalar(select(Token).where(Token.digest == _digest(secret), Token.kind == kind))
    if token is None or token.account.blocked or (token.expires_at and token.expires_at < utc_now()):
        return None
    return Viewer(token.account_id, token.account.name, token.account.admin)


def sign_up(service: Service, name: str, password: str) -> str:
    """Returns a session's secret."""
    if not service.settings.signup:
        raise ForbiddenError("Sign-up is turned off here. Ask the operator for an account.")
    name, password_hash, account_id = _checked_name(name), _hash_password(password), new_id()
    with service.db.write() as session:
        if name not in _RESERVED:
            service.db.insert_if_absent(session, Account, id=account_id, name=name, password_hash=password_hash)
        if session.get(Account, account_id) is None:
            raise ConflictError(f"The name {name} is taken. Choose another.")
        return _issue(session, account_id, "session").token


def sign_in(service: Service, name: str, password: str) -> str:
    """Returns a session's secret. An unknown name takes as long as a wrong password."""
    with service.db.read() as session:
        account = session.scalar(select(Account).where(Account.name == name.strip().lower()))
    wrong = UnauthenticatedError("The name or the password is wrong.")
    try:
        _hasher.verify((account and account.password_hash) or _decoy_hash(), password)
    except VerificationError:
        raise wrong from None
    if account is None or account.blocked:
        raise wrong
    with service.db.write() as session:
        return _issue(session, account.id, "session").token


def sign_out(service: Service, secret: str) -> None:
    with service.db.write() as session:
        session.execute(delete(Token).where(Token.digest == _digest(secret), Token.kind == "session"))


def change_account(
    service: Service,
    viewer: Viewer,
    name: str,
    *,
    admin: bool | None = None,
    blocked: bool | None = None,
    password: str | None = None,
) -> None:
    viewer.require_admin()
    password_hash = None if password is None else _hash_password(password)
    with service.db.write() as session:
        account = _named(session, name)
        account.admin = account.admin if admin is None else admin
        account.blocked = account.blocked if blocked is None else blocked
        if password_hash:
            account.password_hash = password_hash
            session.execute(delete(Token).where(Token.account_id == account.id, Token.kind == "session"))


def get_account(service: Service, viewer: Viewer) -> AccountView:
    account_id, settings = viewer.require_account(), service.settings
    with service.db.read() as session:
        jobs, seconds = quotas.queued_work(session, account_id)
        used = Usage(
            storage_mb=round(quotas.stored_bytes(session, account_id) / MEGABYTE, 2),
            queued_jobs=jobs,
            queued_seconds=round(seconds, 1),
            submissions_per_day=quotas.submissions_today(session, account_id),
        )
    allowed = Usage(**{field: getattr(settings, f"quota_{field}") for field in Usage.model_fields})
    return AccountView(name=viewer.name or "", admin=viewer.admin, used=used, quota=None if viewer.admin else allowed)


def create_token(service: Service, viewer: Viewer, label: str = "") -> NewToken:
    with service.db.write() as session:
        account_id = quotas.lock_account(session, viewer)
        held = session.scalar(select(func.count()).where(Token.account_id == account_id, Token.kind == "api"))
        if (held or 0) >= _MOST_TOKENS:
            raise ConflictError(f"An account may hold {_MOST_TOKENS} tokens. Revoke one first.")
        return _issue(session, account_id, "api", label)


def list_tokens(service: Service, viewer: Viewer, *, everyones: bool = False) -> list[TokenView]:
    tokens = select(Token).where(Token.kind == "api").order_by(Token.created_at)
    if everyones:
        viewer.require_admin()
    else:
        tokens = tokens.where(Token.account_id == viewer.require_account())
    with service.db.read() as session:
        return [_token_view(token) for token in session.scalars(tokens)]


def revoke_token(service: Service, viewer: Viewer, id_or_secret: str) -> None:
    viewer.require_account()
    with service.db.write() as session:
        token = session.scalar(
            select(Token).where((Token.id == id_or_secret) | (Token.digest == _digest(id_or_secret)))
        )
        if token is None or not viewer.controls(token.account_id):
            raise not_found("token")
        session.delete(token)
