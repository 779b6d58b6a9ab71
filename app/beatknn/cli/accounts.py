"""The operator's commands for tokens and accounts. They use the database, not the API."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from beatknn.cli import options, printing
from beatknn.errors import ConflictError

if TYPE_CHECKING:
    from beatknn.services.access import Viewer
    from beatknn.services.context import Service


@contextmanager
def _as_operator(data_dir: Path | None, name: str | None = None) -> Iterator[tuple["Service", "Viewer"]]:
    from beatknn.cli.serving import opened
    from beatknn.services import accounts
    from beatknn.settings import load_settings

    with opened(load_settings(data_dir=data_dir)) as service:
        yield service, accounts.operator(service, accounts.LOCAL if name is None else name)


def _minute(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else "-"


@click.group()
def token() -> None:
    """Create, list and revoke API tokens."""


@token.command("create")
@click.argument("name")
@click.option("--admin", is_flag=True, help="Make it an administrator, unless somebody has signed up as NAME.")
@click.option("--label", default="", help="What the token is for.")
@options.data_dir
def create_token(name: str, admin: bool, label: str, data_dir: Path | None) -> None:
    """Print a new token for the account NAME, which is made if need be."""
    from beatknn.services import accounts

    with _as_operator(data_dir, name) as (service, viewer):
        found = accounts.summarise_account(service, viewer, name)
        if admin and not found.admin:
            if found.has_password:
                raise ConflictError(
                    f"Somebody has had the account {found.name} since {found.created_at:%Y-%m-%d}. If it is the right "
                    f"person, promote it with `beatknn account {found.name} --admin`. If not, choose another name."
                )
            accounts.change_account(service, viewer, name, admin=True)
        click.echo(accounts.create_token(service, viewer, printing.printable(label)).token)
    if admin and not found.has_password:
        click.echo(f"For a browser, first run `beatknn account {found.name} --password --keep-tokens`.", err=True)


@token.command("list")
@click.argument("name", required=False)
@options.data_dir
def list_tokens(name: str | None, data_dir: Path | None) -> None:
    """List every account's tokens, or NAME's. Their secrets are not stored."""
    from beatknn.services import accounts

    with _as_operator(data_dir) as (service, viewer):
        held = accounts.list_tokens(service, viewer, everyones=True)
    rows = (
        (each.id, each.account, _minute(each.created_at), each.prefix or "-", _minute(each.last_used_at), each.label)
        for each in held
        if name is None or each.account == name.lower()
    )
    printing.show(printing.table(("id", "account", "created (UTC)", "prefix", "last used", "label"), rows))


@token.command("revoke")
@click.argument("id_or_token")
@options.data_dir
def revoke_token(id_or_token: str, data_dir: Path | None) -> None:
    """Revoke a token, given its id or the token itself."""
    from beatknn.services import accounts

    with _as_operator(data_dir) as (service, viewer):
        accounts.revoke_token(service, viewer, id_or_token)
    click.echo("Revoked.")


@click.command()
@click.argument("name")
@click.option("--create", is_flag=True, help="Make the account. It is refused if the name is taken.")
@click.option("--admin/--no-admin", default=None, help="Whether it may hide or remove anything.")
@click.option("--block/--unblock", "blocked", default=None, help="A block stops its sign-ins, and revokes its tokens.")
@click.option("--password", is_flag=True, help="Ask for a new password. This revokes its tokens.")
@click.option("--keep-tokens", is_flag=True, help="With --password: its tokens keep working.")
@click.option("--link", is_flag=True, help="Print a one-time link, with which its owner chooses a password.")
@click.option("--url", envvar="BEATKNN_URL", default="", help="The service's address, to begin the link with.")
@click.option("--delete", is_flag=True, help="Delete it and its datasets, after asking.")
@options.data_dir
def account(
    name: str,
    create: bool,
    admin: bool | None,
    blocked: bool | None,
    password: bool,
    keep_tokens: bool,
    link: bool,
    url: str,
    delete: bool,
    data_dir: Path | None,
) -> None:
    """Make, change or delete the account NAME."""
    from beatknn.services import accounts, administration
    from beatknn.web.links import links

    if delete == (create or admin is not None or blocked is not None or password or link):
        raise click.UsageError("Say what to do: --create, --admin, --block, --password or --link; or --delete alone.")
    with _as_operator(data_dir) as (service, viewer):
        if delete:
            found = accounts.summarise_account(service, viewer, name)
            click.confirm(f"Delete {found.name} and its datasets ({found.datasets}) for good?", abort=True)
            administration.delete_account(service, viewer, name)
            click.echo("Deleted.")
            return
        secret = click.prompt("New password", hide_input=True, confirmation_prompt=True) if password else None
        if create:
            accounts.create_account(service, viewer, name, password=secret)
        accounts.change_account(
            service,
            viewer,
            name,
            admin=admin,
            blocked=blocked,
            password=None if create else secret,
            keep_tokens=keep_tokens,
        )
        if link:
            click.echo(url.rstrip("/") + links(accounts.create_link(service, viewer, name))["page"])
        else:
            click.echo("Made." if create else "Changed.")


@click.command()
@options.data_dir
def list_accounts(data_dir: Path | None) -> None:
    """List every account."""
    from beatknn.services import accounts
    from beatknn.services.schemas.accounts import AccountQuery

    with _as_operator(data_dir) as (service, viewer):
        page = accounts.list_accounts(service, viewer, AccountQuery(limit=500))
        found = page.items
        for offset in range(500, page.total, 500):
            found += accounts.list_accounts(service, viewer, AccountQuery(limit=500, offset=offset)).items
    rows = (
        (
            each.name,
            "blocked" if each.blocked else "admin" if each.admin else "",
            _minute(each.created_at),
            str(each.datasets),
            str(each.submissions),
        )
        for each in found
    )
    printing.show(printing.table(("name", "state", "created (UTC)", "datasets", "attempts"), rows))
