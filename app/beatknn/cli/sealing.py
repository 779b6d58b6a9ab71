"""`beatknn sealed`: what a sealed dataset's owner and entrants can do."""

from typing import Any

import click

from beatknn.cli import options, printing
from beatknn.client import Client


@click.group("sealed")
def command() -> None:
    """Run or enter a dataset that was uploaded with --sealed."""


def status(dataset: dict[str, Any]) -> list[str]:
    """Nothing for a dataset that is not sealed."""
    found, closes_at = dataset.get("seal"), dataset.get("closes_at")
    if not found:
        return []
    if found["status"] != "open":
        return [
            f"Closed at {closes_at}. The test targets are {'revealed' if found['status'] == 'revealed' else 'sealed'}."
        ]
    return [
        f"Sealed until {closes_at or 'its owner closes it'}: {found['public_rows']:,} public and "
        f"{found['private_rows']:,} private test rows, {found['attempts_per_day']} attempts a day.",
        *([f"Entrants join at {dataset['links']['join']}, once it is public."] if found["join_code"] else []),
    ]


def baseline_rows(dataset: dict[str, Any]) -> str | None:
    return "the training rows" if dataset["sealed"] else None


def _show(dataset: dict[str, Any], as_json: bool) -> None:
    if as_json:
        printing.show_json(dataset)
    else:
        printing.show(status(dataset))


@command.command()
@click.argument("dataset_id")
@click.option("--closes-at", help="Such as 2027-03-01T17:00+01:00; UTC unless it says. `never` leaves it to you.")
@click.option("--attempts-per-day", type=int, help="For each account.")
@click.option("--entrants", type=click.Choice(["invited", "anyone"]), help="Who may enter.")
@options.as_json
@options.service_address
def change(dataset_id: str, as_json: bool, url: str | None, token: str | None, **rules: Any) -> None:
    """Change the closing time, the daily limit, or who may enter."""
    given = {name: None if value == "never" else value for name, value in rules.items() if value is not None}
    if not given:
        raise click.UsageError("Give --closes-at, --attempts-per-day or --entrants.")
    with Client(url, token) as client:
        _show(client.change_dataset(dataset_id, **given), as_json)


@command.command()
@click.argument("dataset_id")
@click.option("--add", multiple=True, help="An account that may enter. Repeat it for each.")
@click.option("--remove", multiple=True, help="An account to take off the list and the board.")
@click.option("--new-link", is_flag=True, help="Replace the join link.")
@options.service_address
def entrants(
    dataset_id: str, add: tuple[str, ...], remove: tuple[str, ...], new_link: bool, url: str | None, token: str | None
) -> None:
    """Print each entrant's attempts and scores as CSV, and the join link beside it."""
    with Client(url, token) as client:
        client.entrants(dataset_id, add=add, remove=remove)
        path = f"datasets/{client.dataset(dataset_id)['id']}"
        if new_link:
            client.request("POST", f"{path}/join-link")
        if link := client.dataset(dataset_id)["links"].get("join"):
            click.echo(f"Join link: {client.url}{link}", err=True)
        click.echo(client.request("GET", f"{path}/entrants.csv").text, nl=False)


@command.command()
@click.argument("dataset_id")
@click.argument("code")
@options.service_address
def join(dataset_id: str, code: str, url: str | None, token: str | None) -> None:
    """Become an entrant. CODE is the owner's join link, or its end."""
    with Client(url, token) as client:
        _show(client.join(dataset_id, code), as_json=False)


@command.command()
@click.argument("dataset_id")
@click.argument("submission_ids", nargs=-1)
@click.option("--automatic", is_flag=True, help="Forget your choice, and let the service pick.")
@options.service_address
def finalists(
    dataset_id: str, submission_ids: tuple[str, ...], automatic: bool, url: str | None, token: str | None
) -> None:
    """List your attempts, and which count for the final board. Give up to two ids to choose them."""
    with Client(url, token) as client:
        if submission_ids or automatic:
            client.choose_finalists(dataset_id, submission_ids)
        attempts = (client.dataset(dataset_id)["seal"] or {}).get("own_attempts", [])
    rows = (
        (one["id"], one["method"], "held" if one["held"] else one["public_score"], "yes" if one["counts"] else "no")
        for one in attempts
    )
    printing.show(printing.table(("id", "method", "public score", "counts"), rows))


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
