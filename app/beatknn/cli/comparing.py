"""The commands that compare methods: `compare` on one dataset, and `versus`, `report` and `study` across datasets."""

import pkgutil
import sys
from pathlib import Path
from typing import Any, get_args

import click

from beatknn.cli import options, printing
from beatknn.client import Client
from beatknn.compare.gate import Requirement
from beatknn.metrics import METRICS, with_deviation

_require = click.option("--require", type=click.Choice(get_args(Requirement)), help="Exit with 1 unless this holds.")


def comparison_options(command: options.Command) -> options.Command:
    """Those that `compare` shares with `submit`."""
    for option in (
        _require,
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
    if require:
        _exit_if_closed(require, client.why_gate_is_closed(submission_id, require, **asked))


def _exit_if_closed(require: str | None, reason: str | None) -> None:
    if reason:
        raise click.ClickException(f"--require {require} does not hold: {reason}.")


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


def _datasets_and_metric(command: options.Command) -> options.Command:
    for option in (
        options.service_address,
        options.as_json,
        click.option("--timeout", type=click.FloatRange(min=0), help="Seconds to wait for results. Default: no end."),
        click.option("--metric", help="For every dataset. Default: each one's own."),
        click.option("--suite", help="In place of --dataset."),
        click.option("--dataset", "datasets", multiple=True, help="Its id. May be repeated."),
    ):
        command = option(command)
    return command


@click.command()
@click.option("--method", "methods", multiple=True, required=True, help="Its name. May be repeated.")
@click.option("--control", help="The method that is tested against each other one. Default: the first.")
@click.option("--all-pairs", is_flag=True, help="Test every pair, with no control. That takes more datasets to decide.")
@click.option("--title")
@click.option("--output", "-o", type=options.NEW_FILE, help="Save the report's archive, a zip file, here.")
@_datasets_and_metric
def report(
    methods: tuple[str, ...],
    control: str | None,
    all_pairs: bool,
    output: Path | None,
    as_json: bool,
    url: str | None,
    token: str | None,
    **asked: Any,
) -> None:
    """Freeze the methods' results on the datasets, beside tuned k-NN's, and print the table and its address."""
    if control and all_pairs:
        raise click.UsageError("Give either --control or --all-pairs.")
    options.refuse_overwrite(output)
    with Client(url, token) as client:
        found = client.report(methods, control=None if all_pairs else control or methods[0], **asked)
        if as_json:
            printing.show_json(found)
        else:
            printing.show([*report_lines(found), client.url + found["links"]["page"]])
        if output:
            output.write_bytes(client.report_archive(found["id"]))


@click.command()
@click.argument("method")
@click.argument("against", required=False)
@click.option("--margin", type=float, help="The mean loss that does not matter. Default: 0.01, which is one point.")
@click.option("--commit", help="Of METHOD. Default: its latest.")
@click.option("--against-commit", help="Of AGAINST, which then defaults to METHOD.")
@_require
@_datasets_and_metric
def versus(
    method: str,
    against: str | None,
    require: str | None,
    as_json: bool,
    url: str | None,
    token: str | None,
    **asked: Any,
) -> None:
    """Compare METHOD with AGAINST, or with tuned k-NN, across datasets: by default, those that both have."""
    with Client(url, token) as client:
        found = client.versus(method, against, require=require, **asked)
    if as_json:
        printing.show_json(found)
    else:
        rows = (
            (
                one["name"],
                *(printing.figure(one[key], one["metric"]) for key in ("score", "against_score")),
                one["verdict"],
            )
            for one in found["datasets"]
        )
        table = printing.table(("dataset", found["method"], found["against"], "verdict"), rows)
        printing.show([*table, f"Verdict: {found['verdict']}", found["summary"], *found["notes"]])
    _exit_if_closed(require, found["reason"])


def report_lines(found: dict[str, Any]) -> list[str]:
    """A report's scores, what was tuned, its tests and its notes."""
    from beatknn.services.reports.paragraph import how_tuned, scope_of
    from beatknn.store.documents import Findings

    report = Findings.model_validate({name: found[name] for name in Findings.model_fields})
    below = [scope_of(report.datasets), *how_tuned(report)]
    return [*_scores(found), *below, "", *_pairs(found), *found["notes"]]


def _scores(found: dict[str, Any]) -> list[str]:
    def cell(metric: str, score: float | None, deviation: float | None, attempt: dict[str, Any]) -> str:
        if score is None:
            return "skipped"
        text = with_deviation(printing.figure(score, metric), deviation)
        return f"{text} (implausible)" if attempt["flags"] else text

    by_dataset = zip(*(found[name] for name in ("datasets", "scores", "deviations", "attempts")), strict=True)
    rows = (
        (one["name"], one["metric"], *(cell(one["metric"], *figures) for figures in zip(*row, strict=True)))
        for one, *row in by_dataset
    )
    return printing.table(("dataset", "metric", *found["methods"]), rows)


def _pairs(found: dict[str, Any]) -> list[str]:
    def tested(result: dict[str, Any] | None) -> str:
        return f"{result['verdict']} (p = {result['p_holm']:.3g})" if result else "no test"

    rows = ((pair["a"], pair["b"], tested(pair["on_these_datasets"]), tested(pair)) for pair in found["pairs"])
    return printing.table(("method", "against", "on these datasets", "on datasets like these"), rows)


# A study: from data files and estimators to a paper's results section.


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
def study(
    files: tuple[Path, ...],
    specs: tuple[str, ...],
    output: Path,
    first_split: bool,
    options: dict[str, Any],
    as_json: bool,
    **asked: Any,
) -> None:
    """Compare your methods with tuned k-NN and its rivals on FILES, and write a report's folder.

    It needs no server, but uses the one at BEATKNN_URL if that is set. Run it again to go on where it stopped.
    """
    methods = _imported(specs)
    from beatknn.study import run_study

    options |= {"first_split": True} if first_split else {}
    report = run_study(
        files, methods, output, progress=lambda line: printing.show([line], err=True), **asked, **options
    )
    if as_json:
        printing.show_json(report)
    else:
        printing.show([*report_lines(report), f"The files are in {output}. Start with report.tex."])
