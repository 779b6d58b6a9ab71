"""The commands that run the service: serve, worker, migrate."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from beatknn.cli import options
from beatknn.errors import UnavailableError

if TYPE_CHECKING:
    from beatknn.services.context import Service
    from beatknn.settings import Settings


@contextmanager
def opened(settings: "Settings", *, isolate: bool = False) -> Iterator["Service"]:
    """The service that these settings describe, with its database migrated."""
    from beatknn.services.context import Service
    from beatknn.store.database import DATABASE_AWAY, migrate

    with closing(Service(settings, isolate=isolate)) as service:
        try:
            migrate(service.db)
            yield service
        except DATABASE_AWAY as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise UnavailableError(f"Cannot use the database: {cause}") from None


@click.command()
@click.option("--host", help="Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8000.")
@options.data_dir
@click.option("--workers", type=click.IntRange(min=0), help="Local worker processes. Default: one a core.")
@click.option("--api-processes", type=click.IntRange(min=1), help="Processes that answer requests. Default: 1.")
@click.option("--demo", is_flag=True, help="Load the datasets that come with scikit-learn.")
@click.option("--demo-study", is_flag=True, help="Load the 55 synthetic datasets of Sánchez et al. as suites.")
def serve(
    host: str | None,
    port: int | None,
    data_dir: Path | None,
    workers: int | None,
    api_processes: int | None,
    demo: bool,
    demo_study: bool,
) -> None:
    """Run the service. With no broker set, it runs its own workers."""

    from beatknn.complexity.experiment import catalogue
    from beatknn.logs import configure_logs, log
    from beatknn.services.administration import bundled_sets, load_demo
    from beatknn.services.runs.uploads import warm_up_reader
    from beatknn.settings import load_settings
    from beatknn.staged import available_cores
    from beatknn.web.processes import further_processes, shared_counts
    from beatknn_workers.supervisor import embedded_workers

    settings = load_settings(host=host, port=port, data_dir=data_dir, api_processes=api_processes)
    configure_logs(settings.log_format, settings.log_level)
    local_workers = 0 if settings.broker_url else available_cores() if workers is None else workers
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), shared_counts(settings), ExitStack() as stack:
        from beatknn.web.app import Server, listen

        socket = stack.enter_context(listen(settings))
        service = stack.enter_context(opened(settings, isolate=True))
        stack.enter_context(embedded_workers(service, local_workers))
        stack.enter_context(further_processes(settings, socket))
        warm_up_reader(service)
        if demo or demo_study:
            log.info("loading the demo datasets")
            load_demo(service, [*(bundled_sets() if demo else ()), *(catalogue() if demo_study else ())])
        server = Server(service)
        shown_host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"http://{shown_host}:{socket.getsockname()[1]}"
        log.info("serving", url=address, auth="open" if settings.is_open else "token", workers=local_workers)
        server.run([socket])


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--concurrency", type=click.IntRange(min=1), help="Cores to use. Default: all.")
@click.option("--check", is_flag=True, help="Only test that the database and the broker can be used.")
@click.argument("celery_options", nargs=-1, type=click.UNPROCESSED)
def worker(concurrency: int | None, check: bool, celery_options: tuple[str, ...]) -> None:
    """Run `celery -A beatknn_workers worker`, with any of its options.

    It needs BEATKNN_DATABASE_URL and BEATKNN_BROKER_URL, and no shared disk.
    """
    from beatknn.settings import load_settings, worker_broker_url

    settings = load_settings(database_connections=1)
    worker_broker_url(settings)
    if check:
        from beatknn.services import administration
        from beatknn.services.context import Service

        with closing(Service(settings)) as service:
            if faults := administration.faults(service):
                raise click.ClickException(" ".join(faults))
        return
    from beatknn_workers.celery import app

    # A name of its own, so that several on one machine can be told apart. Workers need not hear of each other.
    usual = [f"--hostname=beatknn-{os.getpid()}@%h", "--without-gossip", "--without-mingle"]
    size = [f"--concurrency={concurrency}"] if concurrency else []
    sys.exit(app.start(["--quiet", "worker", *usual, *size, *celery_options]))


@click.command()
@options.data_dir
def migrate(data_dir: Path | None) -> None:
    """Bring the database to the current schema."""

    from beatknn.settings import load_settings

    with opened(load_settings(data_dir=data_dir)):
        click.echo("The database is up to date.")
