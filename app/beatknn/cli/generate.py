"""`beatknn generate`: the synthetic databases of Sánchez et al. as CSV."""

from pathlib import Path

import click

from beatknn.cli.options import FOLDER


@click.command("generate")
@click.argument("family")
@click.argument("level", type=float, required=False)
@click.option("--out", type=FOLDER, help="Write files into this folder.")
@click.option("--rows-per-class", type=click.IntRange(min=1), help="Default: as in the paper.")
@click.option("--seed", type=int, default=0, show_default=True)
def command(family: str, level: float | None, out: Path | None, rows_per_class: int | None, seed: int) -> None:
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
