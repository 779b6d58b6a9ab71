"""The `beatknn` command. Each command imports what it needs when it runs, so that all start quickly."""

from typing import Any

import click

from beatknn.cli import (
    accounts,
    comparing,
    complexity,
    generate,
    importing,
    local,
    remote,
    reports,
    reproduce,
    sealing,
    serving,
)
from beatknn.cli.printing import printable
from beatknn.errors import BeatknnError


class Refusal(click.ClickException):
    exit_code = 2
    """1 is kept for a gate that does not hold."""


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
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
    commands=[
        serving.serve,
        serving.worker,
        serving.migrate,
        local.tune,
        local.predict,
        remote.upload,
        importing.command,
        sealing.command,
        remote.baseline,
        remote.submit,
        comparing.command,
        remote.leaderboard,
        reports.report,
        reports.versus,
        remote.retry,
        accounts.token,
        accounts.account,
        complexity.command,
        generate.command,
        reproduce.reproduce,
    ],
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
