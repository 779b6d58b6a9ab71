"""A service that lasts for one command, so that a local run is the very job that a server runs."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import event
from tqdm import tqdm

from beatknn.cli import printing
from beatknn.cli.options import checked
from beatknn.errors import BeatknnError
from beatknn.jit import watching_compiler
from beatknn.options import FurtherFiles
from beatknn.services import accounts, runs, stored
from beatknn.services.access import Viewer, find_dataset
from beatknn.services.context import Service, private_service
from beatknn.services.jobs.entries import plan_references
from beatknn.services.queue import dataset_is_busy, dataset_progress, live_workers
from beatknn.services.runs import uploads
from beatknn.services.schemas import Paging
from beatknn.services.schemas.datasets import DatasetView
from beatknn.services.schemas.runs import RunView
from beatknn.staged import available_cores
from beatknn.store.tables import Base
from beatknn_workers.supervisor import embedded_workers
from beatknn_workers.worker import thread_workers

_POLL_SECONDS, _REDRAW_SECONDS = 0.02, 1
_BRIEF_SECONDS = 1
"""A job this short spends its time in Python, where a second thread only waits for the first."""
_WORTH_PROCESSES_SECONDS, _MOST_PROCESSES = 20, 8
"""Each takes seconds to start, and holds its own copy of the libraries and the table."""
_A_DAY = 24 * 3600


@dataclass(frozen=True)
class Scratch:
    service: Service
    viewer: Viewer

    def read(self, file: Path) -> bytes:
        self.service.limits.check_bytes(file.stat().st_size)
        return file.read_bytes()

    def upload(self, file: Path, options: dict[str, Any]) -> DatasetView:
        further = {name: self.read(path) for name, path in options.items() if isinstance(path, Path)}
        dataset, _ = uploads.upload(
            self.service, self.viewer, self.read(file), file.name, checked(options), FurtherFiles(**further)
        )
        printing.show(printing.reading(dataset.model_dump()), err=True)
        return dataset

    def finish(self, dataset_id: str) -> RunView:
        """Works until all the dataset's jobs have ended. Returns its baseline, which is done."""
        run = runs.start_run(self.service, self.viewer, dataset_id, runs.BASELINE_REQUEST)
        layout = "Tuning {percentage:3.0f}% |{bar}| {elapsed}{postfix}"
        with (
            watching_compiler() as is_compiling,
            self._workers_for(run),
            tqdm(total=1, bar_format=layout, leave=False, miniters=0) as bar,
        ):
            shown_at = time.monotonic()
            while dataset_is_busy(self.service, dataset_id):
                time.sleep(_POLL_SECONDS)
                if time.monotonic() - shown_at >= _REDRAW_SECONDS:
                    delay = "compiling for this processor, once" if is_compiling() else self._start_notice()
                    bar.set_postfix_str(delay, refresh=False)
                    bar.update((dataset_progress(self.service, dataset_id) or bar.n) - bar.n)
                    shown_at = time.monotonic()
        run = runs.get_run(self.service, self.viewer, run.id)
        if run.result is None:
            raise BeatknnError(run.error)
        return run

    def _workers_for(self, baseline: RunView) -> AbstractContextManager[None]:
        """Threads start at once. But the reference methods hold the GIL much of the time, and need processes."""
        service, dataset_id = self.service, baseline.dataset_id
        with service.db.read() as session:
            references_follow = find_dataset(session, self.viewer, dataset_id).with_references and not baseline.result
        plans = plan_references(service.settings, stored.load_data(service, dataset_id)) if references_follow else {}
        allowed = (plan.seconds for plan in plans.values() if plan.seconds <= service.settings.reference_seconds)
        if sum(allowed) > _WORTH_PROCESSES_SECONDS:
            return embedded_workers(service, min(available_cores(), _MOST_PROCESSES), with_spares=False)
        return thread_workers(service, 1 if (baseline.seconds_left or 0) < _BRIEF_SECONDS else available_cores())

    def _start_notice(self) -> str:
        with self.service.db.read() as session:
            return "starting workers, which compile first after an install" if live_workers(session).starting else ""

    def board(self, dataset_id: str) -> dict[str, Any]:
        from beatknn.services.boards.leaderboards import dataset_board

        return dataset_board(self.service, self.viewer, dataset_id, Paging()).model_dump(mode="json")


@contextmanager
def scratch_service() -> Iterator[Scratch]:
    # No other worker could take a shard over, and nobody else waits for this machine.
    with (
        tempfile.TemporaryDirectory(prefix="beatknn-") as folder,
        private_service(Path(folder), lease_seconds=_A_DAY, max_predict_seconds=_A_DAY) as service,
    ):
        # The file is deleted at the end, so no commit need wait for the disk.
        event.listen(service.db.engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
        Base.metadata.create_all(service.db.engine)
        yield Scratch(service, accounts.operator(service))
