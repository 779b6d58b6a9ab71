"""The operator's commands for tokens and accounts. They use the database, not the API."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from beatknn.cli import options, printing

if TYPE_CHECKING:
    from beatknn.services.access import Viewer
    from beatknn.services.context import Service


@contextmanager
def _as_operator(data_dir: Path | None, name: str | None = None) -> Iterator[tuple["Service", "Viewer"]]:
    from beatknn.cli.opening import load_settings, opened
    from beatknn.services.accounts import accounts

    with opened(load_settings(data_dir=data_dir)) as service:
        yield service, accounts.operator(service, accounts.LOCAL if name is None else name)


@click.group()
def token() -> None:
    """Create, list and revoke API tokens."""


@token.command("create")
@click.argument("name")
@click.option("--admin", is_flag=True, help="Make the account an administrator.")
@click.option("--label", default="", help="What the token is for.")
@options.data_dir
def create_token(name: str, admin: bool, label: str, data_dir: Path | None) -> None:
    """Print a new token for the account NAME, which is made if need be."""
    from beatknn.services.accounts import accounts

    with _as_operator(data_dir, name) as (service, viewer):
        if admin:
            accounts.change_account(service, viewer, name, admin=True)
        click.echo(accounts.create_token(service, viewer, printing.printable(label)).token)


@token.command("list")
@click.argument("name", required=False)
@options.data_dir
def list_tokens(name: str | None, data_dir: Path | None) -> None:
    """List every account's tokens, or NAME's. Their secrets are not stored."""
    from beatknn.services.accounts import accounts

    with _as_operator(data_dir) as (service, viewer):
        tokens = accounts.list_tokens(service, viewer, everyones=True)
    chosen = (each for each in tokens if name is None or each.account == name.lower())
    rows = ((each.id, each.account, f"{each.created_at:%Y-%m-%d %H:%M}", each.label) for each in chosen)
    printing.show(printing.table(("id", "account", "created (UTC)", "label"), rows))


@token.command("revoke")
@click.argument("id_or_token")
@options.data_dir
def revoke_token(id_or_token: str, data_dir: Path | None) -> None:
    """Revoke a token, given its id or the token itself."""
    from beatknn.services.accounts import accounts

    with _as_operator(data_dir) as (service, viewer):
        accounts.revoke_token(service, viewer, id_or_token)
    click.echo("Revoked.")


@click.command()
@click.argument("name")
@click.option("--admin/--no-admin", default=None, help="Whether it may hide or remove anything.")
@click.option("--block/--unblock", "blocked", default=None, help="A blocked account cannot sign in or use a token.")
@click.option("--password", is_flag=True, help="Ask for a new password, for signing in with a browser.")
@options.data_dir
def account(name: str, admin: bool | None, blocked: bool | None, password: bool, data_dir: Path | None) -> None:
    """Change the account NAME."""
    from beatknn.services.accounts import accounts

    if admin is None and blocked is None and not password:
        raise click.UsageError("Say what to change: --admin, --block, --password or their opposites.")
    secret = click.prompt("New password", hide_input=True, confirmation_prompt=True) if password else None
    with _as_operator(data_dir) as (service, viewer):
        accounts.change_account(service, viewer, name, admin=admin, blocked=blocked, password=secret)
    click.echo("Changed.")
