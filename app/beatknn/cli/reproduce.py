"""`beatknn reproduce`: the two papers' tables and figures."""

from pathlib import Path

import click

from beatknn.cli import options
from beatknn.client import Client

_KORDOS_SUITE = "kordos"

_OUT = "Where the tables and figures go."


@click.group()
def reproduce() -> None:
    """Compute a paper's tables and figures, beside the published ones."""


@reproduce.command()
@click.option("--data", type=options.FOLDER, required=True, help="The folder with the paper's five datasets.")
@click.option("--out", type=options.FOLDER, help=_OUT)
@click.option("--repeats", type=click.IntRange(1, 100), default=10, show_default=True, help="Of the 10 folds.")
@click.option("--load", is_flag=True, help="Load the datasets and the published scores onto a service.")
@click.option("--public", is_flag=True, help="With --load: let anyone see the datasets.")
@options.service_address
def kordos(
    data: Path, out: Path | None, repeats: int, load: bool, public: bool, url: str | None, token: str | None
) -> None:
    """Kordos, Blachnik and Strzempa (2010): Tables 1-5 and Figs. 1-3."""
    from beatknn.reproduce import kordos as paper
    from beatknn.reproduce.kordos import reported_scores

    if not (out or load):
        raise click.UsageError("Give --out, --load or both.")
    if load:
        with Client(url, token) as client:
            files = paper.find_files(data)
            # The published scores are accuracies on folds dealt by rows.
            ids = {
                stem: client.upload(path, public=public, metric="accuracy", split="rows")["id"]
                for stem, path in files.items()
            }
            client.add_to_suite(_KORDOS_SUITE, list(ids.values()))
            for row in reported_scores():
                client.submit(ids[row.dataset], row.method, score=row.score, source=row.source)
            click.echo(f"Loaded as a suite: {client.url}/?suite={_KORDOS_SUITE}")
    if out:
        paper.reproduce(data, out, click.echo, repeats)


@reproduce.command()
@click.option("--data", type=options.FOLDER, help="The folder with the three real datasets of Tables 1 and 2.")
@click.option("--out", type=options.FOLDER, required=True, help=_OUT)
@click.option("--trials", type=click.IntRange(1, 100), default=5, show_default=True)
def sanchez(data: Path | None, out: Path, trials: int) -> None:
    """Sánchez, Mollineda and Sotoca (2007): Figs. 1-6 and Tables 1 and 2."""
    from beatknn.reproduce import sanchez as paper

    paper.reproduce(data, out, click.echo, trials=trials)
