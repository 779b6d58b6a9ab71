"""The Celery side of a worker process: a message wakes it, and the database says what to do."""

import signal
from typing import Any

from celery import Celery, signals

from beatknn.services.jobs.broker import QUEUE, TASK
from beatknn_workers.worker import LINGER_SECONDS, Worker


def create_app(broker_url: str, worker: Worker) -> Celery:
    app = Celery("beatknn")
    app.conf.update(
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        # Acknowledged on receipt: leases redeliver work, sooner and without looping on a poison shard.
        task_acks_late=False,
        task_ignore_result=True,
        task_default_queue=QUEUE,
        accept_content=["json"],
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "socket_timeout": 10,
            "socket_connect_timeout": 5,
            "socket_keepalive": True,
        },
    )

    def work() -> None:
        worker.work(idle_limit=LINGER_SECONDS)

    app.task(name=TASK)(work)
    return app


def _keep_our_logs(**_: Any) -> None:
    """Celery leaves logging alone if this signal has a listener."""


def _die_at_once(**_: Any) -> None:
    """Celery would finish the task first. The supervisor hands the shard back instead."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def consume(broker_url: str, name: str, worker: Worker) -> None:
    signals.setup_logging.connect(_keep_our_logs)
    signals.worker_ready.connect(_die_at_once)
    create_app(broker_url, worker).Worker(
        hostname=f"beatknn@{name}",
        pool_cls="solo",
        concurrency=1,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
