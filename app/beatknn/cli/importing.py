"""`beatknn import`: fills a service with another site's datasets, downloaded on this machine."""

from typing import Any

import click

from beatknn.cli import options, printing
from beatknn.client import Client, ServiceError


@click.group("import")
def command() -> None:
    """Download datasets here, and upload them to the service."""


@command.command()
@click.option("--task", "tasks", type=click.IntRange(min=1), multiple=True, help="A task's id. May be repeated.")
@click.option("--suite", help="A benchmark suite's id or alias, such as 99 or OpenML-CC18.")
@click.option("--into", help="The suite here that gets them. Default: named as OpenML's, or openml.")
@click.option("--metric", "metrics", multiple=True, help="For the tasks that it fits. May be repeated.")
@click.option("--first-split", is_flag=True, help="Only each task's first train/test split, as in TabArena-Lite.")
@click.option("--protocol", type=int, help="Default: the newest.")
@click.option("--public", is_flag=True, help="Let anyone see the datasets and their boards.")
@click.option("--tune/--no-tune", default=True, help="--no-tune stores them and computes nothing.")
@click.option("--references/--no-references", default=True, help="Whether the reference methods run.")
@click.option("--server", help="OpenML's API. Default: the openml package's own setting.")
@options.as_json
@options.service_address
def openml(as_json: bool, url: str | None, token: str | None, **request: Any) -> None:
    """Upload OpenML's tasks, each with its official folds, target and credit, into a suite.

    Run it again to go on where it stopped. The suite's name goes to standard output, and progress to standard error.
    """
    if not request["tasks"] and request["suite"] is None:
        raise click.UsageError("Give --task or --suite.")
    with Client(url, token) as client:
        done = client.import_openml(**request, progress=lambda line: printing.show([line], err=True))
    if as_json:
        printing.show_json(done)
    else:
        printing.show([done["suite"]])
    if done["failed"]:
        total, failed = len(done["datasets"]) + len(done["failed"]), ", ".join(map(str, done["failed"]))
        raise ServiceError(f"{len(done['datasets'])} of {total} tasks are imported. These are not: {failed}.")
