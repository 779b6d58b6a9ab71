"""What every service function works with."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache
from sqlalchemy.orm import Session

from beatknn.ingest import Limits
from beatknn.logs import configure_logs
from beatknn.services.offload import Offloader
from beatknn.services.wakeups import Wakeups
from beatknn.settings import MEGABYTE, Settings, load_settings
from beatknn.store.database import Database

if TYPE_CHECKING:
    from beatknn.services.broker import Broker

NEW_SHARDS = "new_shards"
"""A key of `Session.info`: for each queue, a job that this transaction gave shards to."""
ENDED_A_JOB = "ended_a_job"
"""Another key of `Session.info`."""


def _broker(url: str) -> "Broker":
    from beatknn.services.broker import Broker  # Celery and Redis are slow to import, and often not used

    return Broker(url)


class Service:
    def __init__(self, settings: Settings, *, isolate: bool = False) -> None:
        """With `isolate`, files are read in helper processes, so that no request waits for them."""
        self.settings = settings
        self.db = Database(settings.resolved_database_url, settings.database_connections)
        self.broker = _broker(settings.broker_url) if settings.broker_url else None
        self.wakeups = Wakeups()
        self.offloader = Offloader(isolate)
        self.limits = Limits(settings.max_upload_bytes, settings.max_rows, settings.max_columns, settings.max_cells)
        self.loaded: LRUCache[str, Any] = LRUCache(512 * MEGABYTE, getsizeof=lambda data: data.nbytes)
        self.loaded_lock = threading.Lock()

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """A write. Workers hear of new shards only after the commit."""
        with self.db.write() as session:
            yield session
        if NEW_SHARDS in session.info:
            self.wakeups.wake_workers()
        if ENDED_A_JOB in session.info:
            self.wakeups.requests.send()
        if self.broker:
            for queue, job_id in session.info.get(NEW_SHARDS, {}).items():
                self.broker.offer(queue, job_id)

    def close(self) -> None:
        self.offloader.close()
        self.db.close()
        if self.broker:
            self.broker.close()


@contextmanager
def private_service(data_dir: Path, **settings: Any) -> Iterator[Service]:
    """A quiet service for one command or study, with its own SQLite file, whatever database the environment names.

    The caller makes the tables. `settings` replace the environment's.
    """
    configure_logs("text", "warning")
    alone = {"database_url": None, "broker_url": None, "data_dir": data_dir, "log_level": "warning"}
    on_request = {"learning_curve_seconds": 0}
    with closing(Service(load_settings().model_copy(update=alone | on_request | settings))) as service:
        yield service
