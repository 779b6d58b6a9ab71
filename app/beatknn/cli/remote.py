"""The commands that are clients of a running service: upload, copy, submit, leaderboard, retry, baseline, import."""

from pathlib import Path
from typing import Any

import click

from beatknn.cli import comparing, options, printing, sealing
from beatknn.client import Client, ServiceError


def _require_done(what: str, ended: dict[str, Any]) -> None:
    if ended["status"] != "done":
        raise ServiceError(f"The {what}'s status is {ended['status']}. {ended['error'] or ''}".strip())


@click.command()
@click.argument("file", type=options.EXISTING_FILE)
@options.remote_upload_options
@click.option("--wait", is_flag=True, help="Wait for tuned k-NN's score.")
@options.as_json
@options.service_address
def upload(file: Path, options: dict[str, Any], wait: bool, as_json: bool, url: str | None, token: str | None) -> None:
    """Upload FILE. Its id goes to standard output, and how it was read to standard error."""
    with Client(url, token) as client:
        dataset = client.upload(file, **options)
        status = (f"  {line}" for line in sealing.status(dataset))
        printing.show([*printing.reading(dataset), *status, client.url + dataset["links"]["page"]], err=True)
        if wait:
            run = client.run(client.start_run(dataset["id"])["id"])
            _require_done("baseline", run)
            printing.show(printing.tuned(run["result"], dataset, sealing.baseline_rows(dataset)), err=True)
            dataset = client.dataset(dataset["id"])
        else:
            printing.show(printing.cautions(dataset), err=True)
    if as_json:
        printing.show_json(dataset)
    else:
        click.echo(dataset["id"])


@click.command()
@click.argument("dataset_id", metavar="DATASET")
@click.option("--split", type=click.Choice(["same", "auto"]), default="same", help="auto: folds that suit the rows.")
@click.option("--without", help="A feature to leave out.")
@options.service_address
def copy(dataset_id: str, split: str, without: str | None, url: str | None, token: str | None) -> None:
    """Make a private copy of DATASET, with the right folds or without a feature, and print its id."""
    with Client(url, token) as client:
        dataset = client.copy_dataset(dataset_id, split=split, without=without)
    printing.show([*printing.reading(dataset), client.url + dataset["links"]["page"]], err=True)
    click.echo(dataset["id"])


@click.command()
@click.argument("dataset_id")
@click.argument("file", type=options.EXISTING_FILE, required=False)
@click.option("--method", required=True, help="Its name.")
@click.option("--score", type=float, help="A figure reported without predictions, in place of FILE.")
@click.option("--source", help="Where the figure or the predictions come from.")
@click.option("--parameters", help="This attempt's settings, as text or JSON.")
@click.option("--seed", type=int, help="This attempt's random seed.")
@click.option("--commit", help="The version of the code that made this attempt.")
@click.option("--fit-seconds", type=float, help="The time of one fit, as the mean over the folds.")
@click.option("--predict-seconds", type=float, help="The time of predicting one fold, likewise.")
@click.option("--description", help="Of the method, as of this attempt.")
@click.option("--link", "links", multiple=True, help="To its paper or code. May be repeated.")
@comparing.comparison_options
@click.option("--timeout", type=click.FloatRange(min=0), help="Seconds to wait for the verdict. Default: no end.")
@options.as_json
@options.service_address
def submit(
    dataset_id: str,
    file: Path | None,
    method: str,
    links: tuple[str, ...],
    require: str | None,
    as_json: bool,
    url: str | None,
    token: str | None,
    **fields: Any,
) -> None:
    """Submit FILE, a method's out-of-fold predictions, and print the verdict."""
    asked = {name: value for name in ("against", "metric", "margin") if (value := fields.pop(name)) is not None}
    with Client(url, token) as client:
        submission = client.submit(dataset_id, method, file, links=list(links) or None, **fields)
        if as_json:
            printing.show_json(submission)
        else:
            printing.show([*printing.verdict(submission), client.url + submission["links"]["page"]])
        if submission.get("notice"):
            printing.show([submission["notice"]], err=True)
        _require_done("submission", submission)
        if asked:
            printing.show(["", *printing.verdict(client.compare(submission["id"], **asked))], err=as_json)
        comparing.enforce(client, submission["id"], require, asked)


@click.command()
@click.argument("dataset_id", required=False)
@click.option("--suite", help="Rank methods across this suite's datasets.")
@click.option("--task", type=click.Choice(["classification", "regression"]), help="Only the datasets of this task.")
@click.option("--protocol", type=int, help="Only the datasets of this protocol. Default: the most used.")
@options.as_json
@options.service_address
def leaderboard(
    dataset_id: str | None, suite: str | None, as_json: bool, url: str | None, token: str | None, **chosen: Any
) -> None:
    """Print a dataset's board or, without DATASET_ID, the methods across datasets."""
    if dataset_id and suite:
        raise click.UsageError("Give DATASET_ID or --suite, not both.")
    with Client(url, token) as client:
        found = client.leaderboard(dataset_id) if dataset_id else client.standings(suite, **chosen)
    if as_json:
        printing.show_json(found)
    else:
        printing.show(printing.board(found) if dataset_id else printing.standings(found))


@click.command()
@click.argument("job_id")
@options.service_address
def retry(job_id: str, url: str | None, token: str | None) -> None:
    """Run a failed or cancelled job again. JOB_ID is the id of a run, a submission or a complexity."""
    with Client(url, token) as client:
        job = client.retry(job_id)
    printing.show([f"The job is {job['status']}.", *filter(None, [job["notice"]])])


@click.command()
@click.argument("dataset_id", metavar="DATASET")
@click.option("--protocol", type=int, help="Default: the dataset's. A newer one gives it that gold standard.")
@options.as_json
@options.service_address
def baseline(dataset_id: str, protocol: int | None, as_json: bool, url: str | None, token: str | None) -> None:
    """Wait for tuned k-NN on DATASET, starting it if need be, and print its result."""
    with Client(url, token) as client:
        run = client.run(client.start_run(dataset_id, protocol=protocol)["id"])
        dataset = client.dataset(dataset_id)
    _require_done("baseline", run)
    if as_json:
        printing.show_json(run)
    else:
        printing.show(printing.tuned(run["result"], dataset, sealing.baseline_rows(dataset)))


@click.group("import")
def import_from() -> None:
    """Download datasets here, and upload them to the service."""


@import_from.command()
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
