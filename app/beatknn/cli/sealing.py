"""`beatknn sealed`: what the owner of a sealed dataset can do."""

from typing import Any

import click

from beatknn.cli import options, printing
from beatknn.client import Client


@click.group("sealed")
def command() -> None:
    """Change the rules of a dataset uploaded with --sealed, close it, or reveal its targets."""


def _show(dataset: dict[str, Any], as_json: bool) -> None:
    if as_json:
        printing.show_json(dataset)
    else:
        printing.show(printing.seal(dataset))


@command.command()
@click.argument("dataset_id")
@click.option("--closes-at", help="Such as 2027-03-01T17:00+01:00; UTC unless it says. `never` leaves it to you.")
@click.option("--attempts-per-day", type=int, help="For each account.")
@options.as_json
@options.service_address
def change(dataset_id: str, as_json: bool, url: str | None, token: str | None, **rules: Any) -> None:
    """Move the closing time, or the daily limit."""
    given = {name: None if value == "never" else value for name, value in rules.items() if value is not None}
    if not given:
        raise click.UsageError("Give --closes-at or --attempts-per-day.")
    with Client(url, token) as client:
        _show(client.change_dataset(dataset_id, **given), as_json)


@command.command()
@click.argument("dataset_id")
@options.as_json
@options.service_address
def close(dataset_id: str, as_json: bool, url: str | None, token: str | None) -> None:
    """Stop submissions now, and show the final board. This cannot be undone."""
    with Client(url, token) as client:
        _show(client.close_dataset(dataset_id), as_json)
        if not as_json:
            printing.show(printing.board(client.leaderboard(dataset_id)))


@command.command()
@click.argument("dataset_id")
@options.as_json
@options.service_address
def reveal(dataset_id: str, as_json: bool, url: str | None, token: str | None) -> None:
    """Show a closed dataset's test targets to all who can see it. This cannot be undone."""
    with Client(url, token) as client:
        _show(client.reveal_targets(dataset_id), as_json)
