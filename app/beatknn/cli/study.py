"""`beatknn study`: from data files and estimators to a paper's results section."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import click

from beatknn.cli import options, printing
from beatknn.cli.comparing import report_lines


def _imported(specs: tuple[str, ...]) -> dict[str, Any]:
    sys.path.insert(0, str(Path.cwd()))
    methods = {}
    for spec in specs:
        name, _, path = spec.rpartition("=")
        try:
            methods[name or path] = pkgutil.resolve_name(path.replace(".py:", ":"))
        except (ImportError, AttributeError, ValueError) as error:
            hint = "Write it as module:function, from the folder that holds the module."
            raise click.BadParameter(f"Cannot import {path}: {error}. {hint}", param_hint="--method") from None
    if len(methods) < len(specs):
        raise click.BadParameter("Two methods have one name.", param_hint="--method")
    return methods


@click.command()
@click.argument("files", nargs=-1, type=options.EXISTING_FILE)
@click.option(
    "--method",
    "specs",
    multiple=True,
    required=True,
    metavar="[NAME=]MODULE:FUNCTION",
    help="It returns a scikit-learn estimator. May be repeated; the first is tested against all the others.",
)
@click.option("--output", "-o", type=options.FOLDER, required=True, help="The folder for the tables, figures and text.")
@click.option("--seeds", type=click.IntRange(min=1), default=1, help="How many to run your methods with. Default: 1.")
@click.option("--openml-suite", "--suite", help="An OpenML suite's id or alias, in place of FILES.")
@click.option("--first-split", is_flag=True, help="Only the first train/test split of each OpenML task.")
@click.option("--rival", "rivals", multiple=True, help="A reference method's name. Default: the tuned ones.")
@click.option("--title")
@click.option("--commit", help="The version of your code. Default: a digest of its source files.")
@click.option("--encode/--no-encode", default=True, help="Whether your estimators get one-hot columns, with no gaps.")
@options.upload_options
@options.as_json
@options.service_address
def command(
    files: tuple[Path, ...],
    specs: tuple[str, ...],
    output: Path,
    first_split: bool,
    options: dict[str, Any],
    as_json: bool,
    **study: Any,
) -> None:
    """Compare your methods with tuned k-NN and its rivals on FILES, and write a report's folder.

    It needs no server, but uses the one at BEATKNN_URL if that is set. Run it again to go on where it stopped.
    """
    methods = _imported(specs)
    from beatknn.study import run_study

    options |= {"first_split": True} if first_split else {}
    report = run_study(
        files, methods, output, progress=lambda line: printing.show([line], err=True), **study, **options
    )
    if as_json:
        printing.show_json(report)
    else:
        printing.show([*report_lines(report), f"The files are in {output}. Start with report.tex."])
