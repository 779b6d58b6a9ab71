"""The commands that look across datasets: report, versus."""

from pathlib import Path
from typing import Any

import click

from beatknn.cli import options, printing
from beatknn.client import Client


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
@click.option("--title")
@click.option("--output", "-o", type=options.NEW_FILE, help="Save the report's archive, a zip file, here.")
@_datasets_and_metric
def report(
    methods: tuple[str, ...], output: Path | None, as_json: bool, url: str | None, token: str | None, **asked: Any
) -> None:
    """Freeze the methods' results on the datasets, beside tuned k-NN's, and print the table and its address."""
    options.refuse_overwrite(output)
    with Client(url, token) as client:
        found = client.report(methods, **asked)
        if as_json:
            printing.show_json(found)
        else:
            printing.show([*_scores(found), "", *_pairs(found), *found["notes"], client.url + found["links"]["page"]])
        if output:
            output.write_bytes(client.report_archive(found["id"]))


@click.command()
@click.argument("method")
@click.argument("against", required=False)
@click.option("--margin", type=float, help="The mean loss that does not matter. Default: 0.01, which is one point.")
@click.option("--require", type=click.Choice(["better", "not_worse"]), help="Exit with 1 unless this holds.")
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
        found = client.versus(method, against, **asked)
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
    if require and found["predicts_one_class"]:
        raise click.ClickException(
            f"--require {require} does not hold: it predicts one class for every row of a dataset."
        )
    if require and not (found["verdict"] == "better" if require == "better" else found["not_worse"]):
        raise click.ClickException(f"--require {require} does not hold.")


def _scores(found: dict[str, Any]) -> list[str]:
    rows = (
        (
            dataset["name"],
            dataset["metric"],
            *(
                printing.figure(score, dataset["metric"]) + " (implausible)" * bool(attempt["flags"])
                for score, attempt in zip(scores, attempts, strict=True)
            ),
        )
        for dataset, scores, attempts in zip(found["datasets"], found["scores"], found["attempts"], strict=True)
    )
    return printing.table(("dataset", "metric", *found["methods"]), rows)


def _pairs(found: dict[str, Any]) -> list[str]:
    def tested(result: dict[str, Any] | None) -> str:
        return f"{result['verdict']} (p = {result['p_holm']:.3g})" if result else "no test"

    rows = ((pair["a"], pair["b"], tested(pair["on_these_datasets"]), tested(pair)) for pair in found["pairs"])
    return printing.table(("method", "against", "on these datasets", "on datasets like these"), rows)
