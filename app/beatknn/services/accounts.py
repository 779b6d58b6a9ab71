"""Accounts: who is asking, signing up and in, passwords and API tokens, and what an administrator does with them.

Passwords, tokens and codes are all stored hashed.
"""

import base64
import hashlib
import re
import secrets
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import Literal

from argon2 import PasswordHasher, profiles
from argon2.exceptions import VerificationError
from sqlalchemy import Select, delete, func, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, ForbiddenError, InputError, NotFoundError, UnauthenticatedError
from beatknn.services import quotas
from beatknn.services.access import Viewer, not_found, page_of
from beatknn.services.context import Service
from beatknn.services.schemas import Page
from beatknn.services.schemas.accounts import (
    AccountQuery,
    AccountSummary,
    AccountView,
    NewToken,
    PasswordChange,
    PasswordLink,
    Recovery,
    RecoveryCode,
    TokenView,
    Usage,
)
from beatknn.settings import MEGABYTE
from beatknn.store.tables import Account, Dataset, Submission, Token, TokenKind, new_id, search_key, utc_now

SESSION_LIFETIME = timedelta(days=14)
LINK_LIFETIME = timedelta(hours=24)
SHORTEST_PASSWORD = 10
LONGEST_PASSWORD = 1024
LOCAL, DEMO = "local", "demo"
BLOCKED = "An administrator has blocked this account. Ask this service's operator about it."

_LIFETIMES: dict[TokenKind, timedelta] = {"session": SESSION_LIFETIME, "link": LINK_LIFETIME}
_hasher = PasswordHasher.from_parameters(profiles.RFC_9106_LOW_MEMORY)
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,38}")
_RESERVED = {LOCAL, DEMO, "admin", "administrator", "beatknn"}
_LAST_USE_STEP = timedelta(minutes=1)
"""A token's last use is stored no more often, so that reads do not become writes."""


# Secrets


def hash_password(password: str, field: str = "password") -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise InputError(f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD:,} characters.", field=field)
    return _hasher.hash(password)


@cache
def _decoy_hash() -> str:
    return _hasher.hash(secrets.token_hex())


def is_password(password_hash: str | None, password: str) -> bool:
    """It takes as long without a hash, so that its time does not tell which accounts exist."""
    try:
        return _hasher.verify(password_hash or _decoy_hash(), password)
    except VerificationError:
        return False


def set_password(session: Session, account: Account, password_hash: str, *, keep_tokens: bool = False) -> None:
    """Ends every other way into the account, since whoever knew the old password could have made one."""
    account.password_hash = password_hash
    _end_secrets(session, account, but=["api"] if keep_tokens else [])


def _end_secrets(session: Session, account: Account, but: list[TokenKind]) -> None:
    session.execute(delete(Token).where(Token.account_id == account.id, Token.kind.not_in(but)))


def digest(secret: str) -> str:
    """A fast hash is enough: a secret is at least 120 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


def code_digest(code: str) -> str:
    """People copy a code by hand, so its case, spaces and dashes do not count. It never holds a 0 or a 1."""
    return digest(re.sub(r"[\W_]", "", code).upper().translate(str.maketrans("01", "OI")))


def prefix_of(secret: str) -> str:
    """Enough to tell an account's tokens apart."""
    return secret[:9]


def _store(session: Session, account_id: str, kind: TokenKind, hashed: str) -> Token:
    session.execute(delete(Token).where(Token.account_id == account_id, Token.expires_at < utc_now()))
    expires_at = utc_now() + _LIFETIMES[kind] if kind in _LIFETIMES else None
    token = Token(account_id=account_id, digest=hashed, kind=kind, expires_at=expires_at)
    session.add(token)
    session.flush()
    return token


def issue_token(session: Session, account_id: str, kind: TokenKind) -> tuple[Token, str]:
    """An API token or a session, and its secret."""
    secret = f"bk_{secrets.token_urlsafe(32)}"
    return _store(session, account_id, kind, digest(secret)), secret


def issue_code(session: Session, account_id: str, kind: TokenKind) -> tuple[Token, str]:
    """A recovery code or a link's code, which sets the password once. It replaces the account's last of that kind."""
    letters = base64.b32encode(secrets.token_bytes(15)).decode()
    code = "-".join(letters[start : start + 4] for start in range(0, len(letters), 4))
    session.execute(delete(Token).where(Token.account_id == account_id, Token.kind == kind))
    return _store(session, account_id, kind, code_digest(code)), code


# Who is asking


def _checked_name(name: str) -> str:
    folded = name.strip().lower()
    if not _NAME.fullmatch(folded):
        raise InputError("An account's name is 1 to 39 letters, digits, dots, dashes or underscores.", field="name")
    return folded


def named(name: str) -> Select[Account]:
    """Text that cannot be a name finds nothing."""
    folded = name.strip().lower()
    return select(Account).where(Account.name == (folded if _NAME.fullmatch(folded) else ""))


def _no_such_account() -> NotFoundError:
    return NotFoundError("There is no account of that name.")


def lock_named(session: Session, name: str) -> Account:
    account = session.scalar(named(name).with_for_update(key_share=True))
    if account is None:
        raise _no_such_account()
    return account


def require_token_mode(service: Service) -> None:
    if service.settings.is_open:
        raise ForbiddenError("This service is in open mode, which has no accounts.")


def operator(service: Service, name: str = LOCAL) -> Viewer:
    """Whoever runs the service, acting as that account, which is made if need be. Open mode is this."""
    name = _checked_name(name)
    with service.db.write() as session:
        service.db.insert_if_absent(session, Account, name=name)
        return Viewer(session.scalars(named(name)).one().id, name, admin=True)


def identify(service: Service, secret: str, kind: Literal["api", "session"]) -> Viewer | None:
    """None for a secret that is not in force. A blocked account's API token raises, to say why."""
    with service.db.read() as session:
        token = session.scalar(select(Token).where(Token.digest == digest(secret), Token.kind == kind))
    if token is None or (token.expires_at and token.expires_at < utc_now()):
        return None
    if token.account.blocked:
        if kind == "api":
            raise UnauthenticatedError(BLOCKED)
        return None
    if kind == "api" and (token.last_used_at is None or token.last_used_at < utc_now() - _LAST_USE_STEP):
        used = update(Token).filter_by(id=token.id).values(last_used_at=utc_now(), prefix=prefix_of(secret))
        with suppress(SQLAlchemyError), service.db.write() as session:  # a full disk must not stop reads
            session.execute(used)
    return Viewer(token.account_id, token.account.name, token.account.admin, token.id)


def _insert(service: Service, session: Session, name: str, password_hash: str | None, reserved: set[str]) -> Account:
    name, account_id = _checked_name(name), new_id()
    if name not in reserved:
        service.db.insert_if_absent(session, Account, id=account_id, name=name, password_hash=password_hash)
    account = session.get(Account, account_id)
    if account is None:
        raise ConflictError(f"The name {name} is taken. Choose another.", field="name")
    return account


def sign_up(service: Service, name: str, password: str) -> str:
    """Returns a session's secret."""
    if not service.settings.signup:
        raise ForbiddenError("Sign-up is turned off here. Ask the operator for an account.")
    name, password_hash = _checked_name(name), hash_password(password)
    with service.db.write() as session:
        account = _insert(service, session, name, password_hash, _RESERVED)
        return issue_token(session, account.id, "session")[1]


def sign_in(service: Service, name: str, password: str) -> str:
    """Returns a session's secret. Only whoever knows the password learns that the account is blocked."""
    with service.db.read() as session:
        password_hash = session.scalar(named(name).with_only_columns(Account.password_hash))
    wrong = UnauthenticatedError("The name or the password is wrong.")
    if not is_password(password_hash, password):
        raise wrong
    with service.db.write() as session:
        account = session.scalar(named(name).with_for_update(key_share=True))
        if account is None or account.password_hash != password_hash:
            raise wrong
        if account.blocked:
            raise ForbiddenError(BLOCKED)
        return issue_token(session, account.id, "session")[1]


def sign_out(service: Service, secret: str) -> None:
    with service.db.write() as session:
        session.execute(delete(Token).where(Token.digest == digest(secret), Token.kind == "session"))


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
        has_password = session.get_one(Account, account_id).password_hash is not None
        code_made_at: datetime | None = session.scalar(
            select(Token.created_at).filter_by(account_id=account_id, kind="recovery")
        )
    allowed = Usage(**{field: getattr(settings, f"quota_{field}") for field in Usage.model_fields})
    return AccountView(
        name=viewer.name or "",
        admin=viewer.admin,
        used=used,
        quota=None if viewer.admin else allowed,
        has_password=has_password,
        recovery_code_made_at=code_made_at,
    )


# What an administrator does


def create_account(
    service: Service, viewer: Viewer, name: str, *, admin: bool = False, password: str | None = None
) -> None:
    """Refuses a name that is taken, so that no stranger gets what was meant for somebody else."""
    viewer.require_admin()
    password_hash = None if password is None else hash_password(password)
    with service.db.write() as session:
        _insert(service, session, name, password_hash, {LOCAL, DEMO}).admin = admin


def keep_an_administrator(session: Session, leaving: Account) -> None:
    """Refuses if this account is the last that can administer the service."""
    others = select(Account.id).where(Account.admin, ~Account.blocked, Account.id != leaving.id)
    if leaving.admin and session.scalar(others.limit(1)) is None:
        raise ConflictError("You are the only administrator. Make somebody else one first.")


def change_account(
    service: Service,
    viewer: Viewer,
    name: str,
    *,
    admin: bool | None = None,
    blocked: bool | None = None,
    password: str | None = None,
    keep_tokens: bool = False,
) -> None:
    viewer.require_admin()
    password_hash = None if password is None else hash_password(password)
    with service.db.write() as session:
        account = lock_named(session, name)
        if account.id == viewer.account_id and account.name != LOCAL and (blocked or admin is False):
            keep_an_administrator(session, account)
        account.admin = account.admin if admin is None else admin
        if account.blocked and blocked is False:
            # They stopped working at the block, and were kept only to tell their holders why.
            _end_secrets(session, account, but=["link"])
        account.blocked = account.blocked if blocked is None else blocked
        if password_hash:
            set_password(session, account, password_hash, keep_tokens=keep_tokens)


def _with_counts(accounts: Select[Account]) -> Select[Account, int, int]:
    datasets = select(func.count(Dataset.id)).where(Dataset.owner_id == Account.id).scalar_subquery()
    submissions = select(func.count(Submission.id)).where(Submission.owner_id == Account.id).scalar_subquery()
    return accounts.add_columns(datasets, submissions)


def _summary(account: Account, datasets: int, submissions: int) -> AccountSummary:
    return AccountSummary(
        name=account.name,
        admin=account.admin,
        blocked=account.blocked,
        has_password=account.password_hash is not None,
        created_at=account.created_at,
        datasets=datasets,
        submissions=submissions,
    )


def list_accounts(service: Service, viewer: Viewer, query: AccountQuery) -> Page[AccountSummary]:
    viewer.require_admin()
    matches = Account.name.contains(search_key(query.q or ""), autoescape=True)
    found = select(Account).where(~Account.deleted, matches).order_by(Account.name)
    with service.db.read() as session:
        return page_of(session, _with_counts(found), query, _summary)


def summarise_account(service: Service, viewer: Viewer, name: str) -> AccountSummary:
    viewer.require_admin()
    with service.db.read() as session:
        row = session.execute(_with_counts(named(name))).first()
    if row is None:
        raise _no_such_account()
    return _summary(*row)


# Changing a password, and getting back in without it. No mail server is needed.


_MOST_TOKENS = 100


def _wrong_password() -> ForbiddenError:
    return ForbiddenError("This is not your present password.", field="password")


def confirm(service: Service, viewer: Viewer, password: str) -> str | None:
    """Checks the viewer's password, if they have one, and returns its hash for `lock_confirmed`.

    Hashing is slow, so it is done outside any transaction.
    """
    require_token_mode(service)
    with service.db.read() as session:
        password_hash = session.get_one(Account, viewer.require_account()).password_hash
    if password_hash and not is_password(password_hash, password):
        raise _wrong_password()
    return password_hash


def lock_confirmed(session: Session, viewer: Viewer, password_hash: str | None) -> Account:
    """The viewer's account, unless its password has changed since `confirm`."""
    account = session.get_one(Account, quotas.lock_account(session, viewer))
    if account.password_hash != password_hash:
        raise _wrong_password()
    return account


def _new_recovery_code(session: Session, account_id: str) -> RecoveryCode:
    return RecoveryCode(recovery_code=issue_code(session, account_id, "recovery")[1])


def change_password(service: Service, viewer: Viewer, change: PasswordChange) -> RecoveryCode:
    """The recovery code is replaced too, since whoever knew the old password could have made one."""
    confirmed = confirm(service, viewer, change.password)
    password_hash = hash_password(change.new_password, "new_password")
    with service.db.write() as session:
        account = lock_confirmed(session, viewer, confirmed)
        set_password(session, account, password_hash, keep_tokens=change.keep_tokens)
        return _new_recovery_code(session, account.id)


def renew_recovery_code(service: Service, viewer: Viewer, password: str) -> RecoveryCode:
    confirmed = confirm(service, viewer, password)
    with service.db.write() as session:
        return _new_recovery_code(session, lock_confirmed(session, viewer, confirmed).id)


def join(service: Service, name: str, password: str) -> tuple[str, RecoveryCode]:
    """Signs up, and returns a session's secret and the account's first recovery code."""
    secret = sign_up(service, name, password)
    with service.db.write() as session:
        return secret, _new_recovery_code(session, lock_named(session, name).id)


def create_link(service: Service, viewer: Viewer, name: str) -> PasswordLink:
    """The present password works until the link is used."""
    viewer.require_admin()
    with service.db.write() as session:
        account = lock_named(session, name)
        token, code = issue_code(session, account.id, "link")
        assert token.expires_at is not None
        return PasswordLink(name=account.name, code=code, expires_at=token.expires_at)


def recover(service: Service, recovery: Recovery) -> RecoveryCode:
    """Sets the password with a recovery code or a link's code, and so uses both up."""
    require_token_mode(service)
    password_hash = hash_password(recovery.new_password, "new_password")
    with service.db.write() as session:
        account = session.scalar(named(recovery.name).with_for_update(key_share=True))
        usable = select(Token.id).where(
            Token.account_id == (account.id if account else ""),
            Token.digest == code_digest(recovery.code),
            Token.kind.in_(("recovery", "link")),
            Token.expires_at.is_(None) | (Token.expires_at > utc_now()),
        )
        if session.scalar(usable) is None or account is None:
            raise ForbiddenError(
                "This code or link does not fit that name, has been used, or has expired. "
                "An administrator can give you a new link."
            )
        if account.blocked:
            raise ForbiddenError(BLOCKED)
        set_password(session, account, password_hash)
        return _new_recovery_code(session, account.id)


# API tokens. A secret is shown once, when it is made.


def _token_view(token: Token) -> TokenView:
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
        token, secret = issue_token(session, account_id, "api")
        token.label, token.prefix = label, prefix_of(secret)
        return NewToken(token=secret, **_token_view(token).model_dump())


def list_tokens(service: Service, viewer: Viewer, *, everyones: bool = False) -> list[TokenView]:
    tokens = select(Token).where(Token.kind == "api", ~Token.account.has(Account.blocked)).order_by(Token.created_at)
    if everyones:
        viewer.require_admin()
    else:
        tokens = tokens.where(Token.account_id == viewer.require_account())
    with service.db.read() as session:
        return [_token_view(token) for token in session.scalars(tokens)]


def revoke_token(service: Service, viewer: Viewer, id_or_secret: str) -> None:
    viewer.require_account()
    meant = (Token.id == id_or_secret) | (Token.digest == digest(id_or_secret))
    with service.db.write() as session:
        token = session.scalar(select(Token).where(meant))
        if token is None or not viewer.controls(token.account_id):
            raise not_found("token")
        session.delete(token)
