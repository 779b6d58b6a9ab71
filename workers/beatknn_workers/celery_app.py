"""The Celery side of a worker process: a message wakes it, and the database says what to do."""

from collections.abc import Callable

from celery import Celery

from beatknn.services.broker import QUEUE, TASK, RedisAddress


def create_app(broker_url: str, wake: Callable[[], None]) -> Celery:
    app = Celery("beatknn")
    app.conf.update(
        **RedisAddress.parse(broker_url).celery_settings(),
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
        wake()

    app.task(name=TASK, shared=False)(work)
    return app


def consume(broker_url: str, name: str, wake: Callable[[], None]) -> None:
    """Calls `wake` for each message, for ever. A WorkController leaves signals and logging alone."""
    create_app(broker_url, wake).WorkController(
        hostname=f"beatknn@{name}",
        pool_cls="solo",
        concurrency=1,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
    raise RuntimeError("Celery has stopped taking messages.")
