"""The commands that need no server: tune, predict, complexity."""

import json
import sys
from collections.abc import Iterable
from importlib.abc import MetaPathFinder
from pathlib import Path
from typing import Any

import click

from beatknn.cli import options, printing
from beatknn.cli.options import checked, refuse_overwrite


class _WithoutPandas(MetaPathFinder):
    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(name=fullname)


def _start_arrow_without_pandas() -> None:
    """Arrow imports pandas on its first array, only to ask whether it was given a Series. No reader gives it one."""
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


# The commands


_OF_ONE_RUN = {"id", "dataset_id", "created_at", "links", "owner", "baseline", "public", "hidden", "editable"}
"""Fields that mean nothing once the command has ended."""


@click.command()
@click.argument("file", type=options.EXISTING_FILE)
@options.upload_options
@options.as_json
@click.option("--report", type=options.NEW_FILE, help="Write the dataset's page as one self-contained file.")
@click.option("--references/--no-references", default=None, help="Run the reference methods. Default: for a report.")
def tune(file: Path, options: dict[str, Any], as_json: bool, report: Path | None, references: bool | None) -> None:
    """Tune k-NN on FILE and measure its complexity, with no server."""
    _start_arrow_without_pandas()
    from beatknn.cli.scratch import scratch_service
    from beatknn.services.runs import complexity, learning_curves

    refuse_overwrite(report, file)
    references = report is not None if references is None else references
    with scratch_service() as scratch:
        service, viewer = scratch.service, scratch.viewer
        dataset = scratch.upload(file, {**options, "references": references})
        run = scratch.finish(dataset.id).model_dump(mode="json", include={"status", "error", "result"})
        measured = complexity.peek_complexity(service, viewer, dataset.id)
        board = scratch.board(dataset.id) if as_json or references else {}
        if report:
            from beatknn.web.pages.dataset import dataset_report

            learning_curves.start_curve(service, viewer, dataset.id)
            scratch.finish(dataset.id)
            report.write_text(dataset_report(service, viewer, dataset.id), encoding="utf-8")
    if as_json:
        unlinked = _OF_ONE_RUN | {"method_id"}
        entries = [{key: entry[key] for key in entry if key not in unlinked} for entry in board["entries"]]
        printing.show_json(
            {
                **run,
                "dataset": dataset.model_dump(mode="json", exclude=_OF_ONE_RUN),
                "complexity": measured and measured.model_dump(mode="json", exclude=_OF_ONE_RUN),
                "leaderboard": entries,
            }
        )
        return
    printing.show(printing.tuned(run["result"], dataset.model_dump()))
    printing.show(["", *printing.board(board)] if references else [])
    printing.show(["", *measured.explanation, *filter(None, [measured.error])] if measured else [])


@click.command()
@click.argument("source")
@click.argument("file", type=options.EXISTING_FILE)
@options.upload_options
@click.option("--neighbours", is_flag=True, help="Add each neighbour's row_id and distance, nearest first.")
@click.option(
    "--coverage", type=click.FloatRange(0, 1, min_open=True, max_open=True), help="Of intervals. Default: 0.9."
)
@click.option("--explain", is_flag=True, help="Give JSON, with the neighbours and weights that make each prediction.")
@click.option("--out", type=options.NEW_FILE, help="Default: standard output.")
@options.service_address
def predict(
    source: str,
    file: Path,
    options: dict[str, Any],
    explain: bool,
    out: Path | None,
    url: str | None,
    token: str | None,
    **asked: Any,
) -> None:
    """Predict the rows of FILE with tuned k-NN, as CSV.

    SOURCE is a training file, which is tuned here; a downloaded model.npz; or the id of a run on a service.
    """
    refuse_overwrite(out, Path(source), file)
    asked = {name: value for name, value in asked.items() if value is not None}
    if Path(source).is_file():
        pieces = _predict_here(Path(source), file, options, asked, explain)
    elif options or not source.isalnum():
        raise click.UsageError(f"There is no file {source!r}. With a run's id, leave the upload options out.")
    else:
        from beatknn.client import Client

        with Client(url, token) as client:
            run_id = client.run(source)["id"]
            pieces = [
                json.dumps(client.explain(run_id, file)).encode() if explain else client.predict(run_id, file, **asked)
            ]
    with click.open_file(out or "-", "wb") as output:
        output.writelines(pieces)


def _predict_here(
    source: Path, file: Path, options: dict[str, Any], asked: dict[str, Any], explain: bool
) -> Iterable[bytes]:
    _start_arrow_without_pandas()
    from beatknn.cli.scratch import scratch_service
    from beatknn.ingest import read_rows
    from beatknn.knn.tuned_model import TunedModel, is_model_file
    from beatknn.services import stored
    from beatknn.services.runs import predicting
    from beatknn.services.runs.predicting import FilePredictor
    from beatknn.services.schemas.runs import PredictRequest

    if options and is_model_file(source):
        raise click.UsageError("A model is fitted already. Leave the upload options out.")
    with scratch_service() as scratch:
        service, rows = scratch.service, scratch.read(file)
        if is_model_file(source):
            tuned = TunedModel.load(source)
        else:
            dataset = scratch.upload(source, {**options, "tune": False, "references": False})
            read_rows(rows, stored.load_data(service, dataset.id).table, service.limits)  # fail before the tuning
            run = scratch.finish(dataset.id)
            printing.show(printing.tuned(run.model_dump()["result"], dataset.model_dump()), err=True)
            tuned = predicting.load_model(service, scratch.viewer, run.id).restore()
    predictor = FilePredictor(tuned, rows, service.limits)
    return (piece.content for piece in (predictor.as_json if explain else predictor.as_csv)(PredictRequest(**asked)))


@click.command("complexity", context_settings={"show_default": True})
@click.argument("file", type=options.EXISTING_FILE)
@options.read_options
@click.option("--k", default=5, help="Neighbours in D2, D3 and each row's hardness.")
@click.option("--scaling", default="none", help="none, minmax or zscore, for Sánchez's measures.")
@click.option("--squared/--plain", default=True, help="The distance in Sánchez's F1 and N2.")
@click.option("--sample", default=10_000, help="The most rows in Lorena's measures N1 to Hubs.")
@click.option("--seed", default=0, help="Breaks ties and draws the samples.")
@click.option("--rows", type=options.NEW_FILE, help="Write each row's hardness to this CSV file.")
@options.as_json
def measure(file: Path, options: dict[str, Any], seed: int, rows: Path | None, as_json: bool, **measuring: Any) -> None:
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
