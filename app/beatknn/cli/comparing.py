"""`beatknn compare`, and the options that it shares with `submit`."""

from contextlib import suppress
from typing import Any

import click

from beatknn.cli import options, printing
from beatknn.client import Client, ServiceError
from beatknn.metrics import METRICS


def comparison_options(command: options.Command) -> options.Command:
    for option in (
        click.option("--require", type=click.Choice(["better", "not_worse"]), help="Exit with 1 unless this holds."),
        click.option(
            "--margin", type=click.FloatRange(min=0), help="The loss that does not matter, in the metric's units."
        ),
        click.option(
            "--metric", type=click.Choice(list(METRICS), case_sensitive=False), help="Default: the dataset's."
        ),
        click.option("--against", help="A submission's id, or a method's name. Default: tuned k-NN."),
    ):
        command = option(command)
    return command


def enforce(client: Client, submission_id: str, require: str | None, asked: dict[str, Any]) -> None:
    if require and not client.gate(submission_id, require, **asked):
        # The verdict is printed already, so the reason's first sentence is enough.
        with suppress(ServiceError):
            reason = str(client.gate_refusal(submission_id, require, **asked)).partition(". ")[0].partition(": ")[2]
            raise click.ClickException(f"--require {require} does not hold: {reason}.")
        raise click.ClickException(f"--require {require} does not hold: there is no verdict.")


@click.command("compare")
@click.argument("submission_id")
@comparison_options
@options.as_json
@options.service_address
def command(
    submission_id: str, require: str | None, as_json: bool, url: str | None, token: str | None, **asked: Any
) -> None:
    """Test a submission against another on its dataset, on any metric that their predictions support."""
    with Client(url, token) as client:
        found = client.compare(submission_id, **asked)
        if as_json:
            printing.show_json(found)
        else:
            printing.show(printing.verdict(found))
        enforce(client, submission_id, require, asked)
