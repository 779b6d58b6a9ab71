"""The commands for the two papers: `reproduce` their tables and figures, and `generate` Sánchez's databases."""

from pathlib import Path

import click

from beatknn.cli import options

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
    from beatknn.client import Client
    from beatknn.reproduce import kordos as paper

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
            for row in paper.reported_scores():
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


@click.command("generate")
@click.argument("family")
@click.argument("level", type=float, required=False)
@click.option("--out", type=options.FOLDER, help="Write files into this folder.")
@click.option("--rows-per-class", type=click.IntRange(min=1), help="Default: as in the paper.")
@click.option("--seed", type=int, default=0, show_default=True)
def generate_command(family: str, level: float | None, out: Path | None, rows_per_class: int | None, seed: int) -> None:
    """Generate the synthetic databases of Sánchez et al. (2007).

    With LEVEL, print that database as CSV. Without it, write all the paper's levels into --out.

    \b
    FAMILY           LEVEL                           the paper's levels
    overlap          distance between the means      0, 2, ... 20
    dimension        dimensions, 2,500 rows a class  2, 3, ... 20
    dimension-small  dimensions, 500 rows a class    2, 3, ... 20
    density          standard deviation of class 2   1.5, 2, 3, 4, 6, 10
    """
    from beatknn.complexity.experiment import FAMILIES, as_csv, dataset_name, generate

    if family not in FAMILIES:
        raise click.UsageError(f"There is no family {family!r}. Choose one of {', '.join(FAMILIES)}.")
    if level is None and out is None:
        raise click.UsageError("Give a LEVEL to print one database, or --out FOLDER to write them all.")
    for each in FAMILIES[family].levels if level is None else (level,):
        content = as_csv(generate(family, each, seed=seed, rows_per_class=rows_per_class))
        if out is None:
            click.echo(content, nl=False)
            continue
        path = out / f"{dataset_name(family, each)}.csv"
        out.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        click.echo(path)
