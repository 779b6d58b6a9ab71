"""`beatknn complexity`: how hard a file's data is, with no server."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from beatknn.cli.options import read_options

if TYPE_CHECKING:
    from beatknn.ingest import ReadOptions
    from beatknn.staged import Arrays


@click.command("complexity")
@click.argument("file", type=click.File("rb"))
@read_options
@click.option("--k", default=5, show_default=True, help="Neighbours in D2, D3 and each row's hardness.")
@click.option("--scaling", default="none", show_default=True, help="none, minmax or zscore (Sánchez's).")
@click.option("--squared/--plain", default=True, show_default=True, help="The distance in Sánchez's F1 and N2.")
@click.option("--sample", default=10_000, show_default=True, help="Most rows in Lorena's N1 to Hubs.")
@click.option("--seed", default=0, show_default=True, help="Breaks ties and draws the samples.")
@click.option("--rows", type=click.Path(dir_okay=False, path_type=Path), help="Write each row's hardness as CSV.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
def command(
    file: BinaryIO,
    options: "ReadOptions",
    k: int,
    scaling: str,
    squared: bool,
    sample: int,
    seed: int,
    rows: Path | None,
    as_json: bool,
) -> None:
    """Measure how hard FILE is for k-NN, and say why."""
    from tqdm import tqdm

    from beatknn.complexity import Complexity, Options, explain, hardness_table
    from beatknn.complexity.text import describe, printable
    from beatknn.ingest import Limits, read_dataset
    from beatknn.staged import run_here

    chosen = Options(k, scaling, squared, sample)
    if rows and rows.exists() and Path(file.name).exists() and rows.samefile(file.name):
        raise click.UsageError("--rows names the input file, which it would overwrite. Give another path.")
    table = read_dataset(file.read(Limits().max_bytes + 1), options)
    left_out = [f"Left out column {column.name!r}: {column.reason}" for column in table.dropped]
    for note in (f"Target: {table.target!r} ({table.problem.task})", *left_out, *table.notes):
        click.echo(printable(note), err=True)

    names = [feature.name for feature in table.features]
    work = Complexity(table.problem, table.classes, names, seed=seed, options=chosen)
    with tqdm(total=1.0, desc="Measuring", bar_format="{l_bar}{bar}| {elapsed}", disable=None, leave=False) as bar:

        def show(share: float) -> None:
            bar.update(share - bar.n)

        result = run_here(work, tick=show)
    if as_json:
        click.echo(json.dumps(result.summary | {"explanation": explain(result.summary)}, indent=2))
    else:
        click.echo("\n".join(describe(result.summary)))
    if rows:
        _write(rows, hardness_table(result.rows, table.problem, table.classes, table.row_ids))


def _write(path: Path, table: "Arrays") -> None:
    from beatknn.spreadsheet import Column, csv_chunks

    columns = [(Column.of_text if cells.dtype == object else Column)(name, cells) for name, cells in table.items()]
    try:
        with path.open("wb") as file:
            file.writelines(csv_chunks(columns))
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from error
