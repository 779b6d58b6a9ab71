"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from beatknn.metrics import METRICS

Command = Callable[..., Any]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

_READING: dict[str, dict[str, Any]] = {
    "target": {"help": "A name or 1-based position. Default: what the format declares, else the last column."},
    "task": {"type": click.Choice(["classification", "regression"], case_sensitive=False)},
    "ignore": {"help": "Columns to leave out, comma-separated."},
    "keep": {"help": "Columns to keep that would be left out."},
    "nominal": {"help": "Columns whose numbers are categories."},
    "header": {"type": bool, "help": "true or false: whether the first row holds names."},
    "skip_rows": {"type": int, "help": "Lines above the header."},
    "header_rows": {"type": int, "help": "Lines that the header takes."},
    "transpose": {"type": bool, "help": "true or false: samples are columns."},
    "sheet": {"help": "A workbook's sheet."},
    "encoding": {},
    "delimiter": {},
    "decimal": {"help": "The decimal mark."},
    "missing": {"help": "Markers of a missing value, comma-separated, in place of the usual ones."},
    "fold_column": {"help": "Your own folds; the values train and test give one split."},
    "group_column": {"help": "Rows of a group stay together."},
    "time_column": {"help": "Dates or numbers. Each block of time is tested after training on all before it."},
}
_SCORING: dict[str, dict[str, Any]] = {
    "name": {"help": "Default: the file's."},
    "metric": {"type": click.Choice(list(METRICS), case_sensitive=False)},
    "positive": {"help": "The class of average precision. Default: the rarer of two."},
    "folds": {"type": int, "help": "Default: 10."},
    "repeats": {"type": int, "help": "Default: 1."},
    "seed": {"type": int, "help": "Default: 0."},
    "test_file": {"type": EXISTING_FILE, "help": "Test rows with the same columns: one train/test split."},
    "splits": {"type": EXISTING_FILE, "help": "Your own folds, with repeats: OpenML's split file, or a folds.csv."},
    "protocol": {"type": int, "help": "Fixes the folds, the gold standard and the test. Default: the newest."},
}
_PUBLISHING: dict[str, dict[str, Any]] = {
    "description": {"help": "What the data is."},
    "source": {"help": "Who made the data, and where it is from. Citations carry it."},
    "licence": {},
    "sealed": {"is_flag": True, "default": None, "help": "With one split: hide the test targets from all but you."},
    "closes_at": {"help": "When a sealed dataset closes, such as 2027-03-01T17:00+01:00. UTC unless it says."},
    "attempts_per_day": {"type": int, "help": "On a sealed dataset, for each account. Default: 5."},
    "public_share": {"type": float, "help": "Of the sealed rows: those scored until it closes. Default: 0.3."},
}


def _gathered(declared: dict[str, dict[str, Any]], build: Callable[..., Any]) -> Callable[[Command], Command]:
    """Adds the options, and passes those that were given as one argument: `options=build(**given)`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(**arguments: Any) -> Any:
            given = {name: value for name in declared if (value := arguments.pop(name)) is not None}
            return command(**arguments, options=build(**given))

        decorated: Command = with_options
        for name, about in reversed(declared.items()):
            decorated = click.option(f"--{name.replace('_', '-')}", **about)(decorated)
        return decorated

    return decorate


def _as_read_options(**given: Any) -> Any:
    from beatknn.ingest import ReadOptions

    return ReadOptions(**given)


read_options = _gathered(_READING, _as_read_options)
upload_options = _gathered(_READING | _SCORING, dict)
remote_upload_options = _gathered(_READING | _SCORING | _PUBLISHING, dict)

as_json = click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
data_dir = click.option("--data-dir", type=FOLDER, help="Where SQLite keeps its file. Default: ./beatknn-data.")


def service_address(command: Command) -> Command:
    url = click.option("--url", help="The service. Default: $BEATKNN_URL, else http://127.0.0.1:8000.")
    token = click.option("--token", help="Default: $BEATKNN_TOKEN, which other users of a machine cannot see.")
    return url(token(command))


def refuse_overwrite(output: Path | None, *inputs: Path) -> None:
    """Checked before the work starts, so that none is lost."""
    if output is None:
        return
    if not output.parent.is_dir():
        raise click.UsageError(f"There is no folder {output.parent} to write {output.name} in.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise click.UsageError(f"{output} is an input, and would be overwritten. Give another path.")
