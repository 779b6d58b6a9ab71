"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import ValidationError

from beatknn.errors import InputError
from beatknn.options import UPLOAD_FIELDS, About, FurtherFiles, UploadOptions, Use

Command = Callable[..., Any]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def _click_option(name: str, about: About) -> Callable[[Command], Command]:
    """An upload's option, as its declaration describes it. It is None unless it is given."""
    spelled, field = name.replace("_", "-"), (UploadOptions.model_fields | FurtherFiles.model_fields)[name]
    if field.annotation is bool:
        return click.option(f"--{spelled}/--no-{spelled}", name, default=None, help=about.help)
    kinds = [field.annotation, *get_args(field.annotation)]
    words = [word for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)]
    plain = {bytes: EXISTING_FILE, bool: bool, int: int, float: float}
    chosen = click.Choice(words, case_sensitive=False) if words else None
    kind: Any = chosen or next((plain[kind] for kind in plain if kind in kinds), str)
    return click.option(f"--{spelled}", name, type=kind, help=about.help)


def _gathered(*uses: Use) -> Callable[[Command], Command]:
    """Adds the upload's options of these uses, and passes those that were given as the dict `options`."""
    declared = {name: about for name, about in UPLOAD_FIELDS.items() if about.use in uses}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(**arguments: Any) -> Any:
            given = {name: value for name in declared if (value := arguments.pop(name)) is not None}
            return command(**arguments, options=given)

        decorated: Command = with_options
        for name, about in reversed(declared.items()):
            decorated = _click_option(name, about)(decorated)
        return decorated

    return decorate


read_options = _gathered("reading")
upload_options = _gathered("reading", "scoring")
remote_upload_options = _gathered("reading", "scoring", "service")


def checked(options: dict[str, Any]) -> UploadOptions:
    """The options that a command was given, but its further files."""
    from beatknn.services.schemas import explain_invalid

    try:
        return UploadOptions(**{name: options[name] for name in options.keys() - FurtherFiles.model_fields.keys()})
    except ValidationError as error:
        raise InputError(explain_invalid(error.errors())) from None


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
