"""Passwords and the other secrets that stand for an account. All are stored hashed."""

import base64
import hashlib
import re
import secrets
from datetime import timedelta
from functools import cache

from argon2 import PasswordHasher, profiles
from argon2.exceptions import VerificationError
from sqlalchemy import delete
from sqlalchemy.orm import Session

from beatknn.errors import InputError
from beatknn.store.tables import Account, Token, TokenKind, utc_now

SESSION_LIFETIME = timedelta(days=14)
LINK_LIFETIME = timedelta(hours=24)
SHORTEST_PASSWORD = 10
LONGEST_PASSWORD = 1024

_LIFETIMES: dict[TokenKind, timedelta] = {"session": SESSION_LIFETIME, "link": LINK_LIFETIME}
_hasher = PasswordHasher.from_parameters(profiles.RFC_9106_LOW_MEMORY)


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


def set_password(session: Session, account: Account, password_hash: str) -> None:
    """Ends its sessions, and whatever else could replace the password. API tokens stay: scripts rely on them."""
    account.password_hash = password_hash
    session.execute(delete(Token).where(Token.account_id == account.id, Token.kind != "api"))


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
