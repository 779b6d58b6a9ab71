"""API tokens. A secret is shown once, when it is made."""

from sqlalchemy import func, select

from beatknn.errors import ConflictError
from beatknn.services.access import Viewer, not_found
from beatknn.services.accounts import credentials, quotas
from beatknn.services.context import Service
from beatknn.services.schemas.accounts import NewToken, TokenView
from beatknn.store.tables import Token

_MOST_TOKENS = 100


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
        held = session.scalar(select(func.count()).where(Token.account_id == account_id, Token.kind == "api"))
        if (held or 0) >= _MOST_TOKENS:
            raise ConflictError(f"An account may hold {_MOST_TOKENS} tokens. Revoke one first.")
        token, secret = credentials.issue_token(session, account_id, "api")
        token.label, token.prefix = label, credentials.prefix_of(secret)
        return NewToken(token=secret, **_view(token).model_dump())


def list_tokens(service: Service, viewer: Viewer, *, everyones: bool = False) -> list[TokenView]:
    tokens = select(Token).where(Token.kind == "api").order_by(Token.created_at)
    if everyones:
        viewer.require_admin()
    else:
        tokens = tokens.where(Token.account_id == viewer.require_account())
    with service.db.read() as session:
        return [_view(token) for token in session.scalars(tokens)]


def revoke_token(service: Service, viewer: Viewer, id_or_secret: str) -> None:
    viewer.require_account()
    meant = (Token.id == id_or_secret) | (Token.digest == credentials.digest(id_or_secret))
    with service.db.write() as session:
        token = session.scalar(select(Token).where(meant))
        if token is None or not viewer.controls(token.account_id):
            raise not_found("token")
        session.delete(token)
