"""The `beatknn` command. Each command imports what it needs when it runs, so that all start quickly."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from beatknn.cli.printing import printable
from beatknn.errors import BeatknnError

_COMMANDS = {
    "account": "accounts:account",
    "accounts": "accounts:list_accounts",
    "baseline": "remote:baseline",
    "compare": "comparing:command",
    "complexity": "local:measure",
    "copy": "remote:copy",
    "generate": "reproduce:generate_command",
    "import": "remote:import_from",
    "leaderboard": "remote:leaderboard",
    "migrate": "serving:migrate",
    "predict": "local:predict",
    "report": "comparing:report",
    "reproduce": "reproduce:reproduce",
    "retry": "remote:retry",
    "sealed": "sealing:command",
    "serve": "serving:serve",
    "study": "comparing:study",
    "submit": "remote:submit",
    "token": "accounts:token",
    "tune": "local:tune",
    "upload": "remote:upload",
    "versus": "comparing:versus",
    "worker": "serving:worker",
}
"""Each command's module in this package, and its name there."""


class Refusal(click.ClickException):
    exit_code = 2
    """1 is kept for a gate that does not hold."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # Imports make many objects and no garbage. Searching them, now and at exit, would take a third of a start.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except BeatknnError as error:
            raise Refusal(printable(str(error))) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Refusal(str(error)) from None


@click.group(
    cls=_Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 110,
        # An upload's fields are spelt with underscores in the API.
        "token_normalize_func": lambda token: token.replace("_", "-"),
    },
)
@click.version_option(package_name="beatknn")
def main() -> None:
    """Honestly tuned k-NN as a gold standard: does a method beat it?"""
