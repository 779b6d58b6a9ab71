"""`beatknn complexity`: how hard a file's data is, with no server."""

from pathlib import Path
from typing import Any

import click

from beatknn.cli import printing
from beatknn.cli.options import EXISTING_FILE, NEW_FILE, as_json, checked, read_options, refuse_overwrite


@click.command("complexity", context_settings={"show_default": True})
@click.argument("file", type=EXISTING_FILE)
@read_options
@click.option("--k", default=5, help="Neighbours in D2, D3 and each row's hardness.")
@click.option("--scaling", default="none", help="none, minmax or zscore, for Sánchez's measures.")
@click.option("--squared/--plain", default=True, help="The distance in Sánchez's F1 and N2.")
@click.option("--sample", default=10_000, help="The most rows in Lorena's measures N1 to Hubs.")
@click.option("--seed", default=0, help="Breaks ties and draws the samples.")
@click.option("--rows", type=NEW_FILE, help="Write each row's hardness to this CSV file.")
@as_json
def command(file: Path, options: dict[str, Any], seed: int, rows: Path | None, as_json: bool, **measuring: Any) -> None:
    """Measure how hard FILE is for k-NN, and say why."""
    from tqdm import tqdm

    from beatknn.complexity import ComplexityRun, Options, explain, hardness_table
    from beatknn.complexity.explanation import describe
    from beatknn.ingest import Limits, read_dataset
    from beatknn.spreadsheet import Column, csv_chunks
    from beatknn.staged import run_here

    chosen = Options(**measuring)
    refuse_overwrite(rows, file)
    Limits().check_bytes(file.stat().st_size)
    table = read_dataset(file.read_bytes(), checked(options))
    left_out = [f"Left out {column.name!r}: {column.reason}" for column in table.dropped]
    printing.show([f"Target: {table.target!r} ({table.problem.task})", *left_out, *table.notes], err=True)

    names = [feature.name for feature in table.features]
    work = ComplexityRun(table.problem, table.classes, names, seed=seed, options=chosen)
    layout = "Measuring {percentage:3.0f}% |{bar}| {elapsed}"
    with tqdm(total=1.0, bar_format=layout, disable=None, leave=False) as bar:

        def advance(share: float) -> None:
            bar.update(share - bar.n)

        result = run_here(work, tick=advance)
    if rows:
        columns = hardness_table(result.rows, table.problem, table.classes, table.row_ids)
        with rows.open("wb") as output:
            output.writelines(csv_chunks([Column.of(*column) for column in columns.items()]))
    if as_json:
        printing.show_json(result.summary | {"explanation": explain(result.summary)})
    else:
        printing.show(describe(result.summary))
