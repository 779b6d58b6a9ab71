"""The Celery application: `celery -A beatknn_workers worker` runs each shard inside a task that names its job.

Celery delivers the tasks, and its pool starts and replaces the processes. The database stays the truth: a task runs a
shard only if it can claim one there, so a message that is lost or doubled does no harm.

`celery inspect` and Flower load this module too, so what only a worker needs is imported where it is used.
"""

import logging
import os
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from celery import Celery, bootsteps, current_app, signals
from celery.concurrency.prefork import TaskPool
from celery.worker import state
from kombu import Exchange, Queue
from kombu.utils.scheduling import priority_cycle

from beatknn.errors import InputError
from beatknn.job_status import LARGE, QUEUES, SMALL
from beatknn.logs import configure_logs, log
from beatknn.services.broker import TASK, RedisAddress
from beatknn.settings import load_settings, worker_broker_url
from beatknn_workers import process

if TYPE_CHECKING:
    from beatknn_workers.supervisor import Supervisor
    from beatknn_workers.worker import Worker

_POLL_SECONDS_WITHOUT_BROKER = 5

try:
    _settings = load_settings(database_connections=1)
    _address = RedisAddress.parse(worker_broker_url(_settings))
except InputError as error:
    sys.exit(str(error))

app = Celery("beatknn")
app.conf.update(
    **_address.celery_settings(),
    accept_content=["json"],
    task_queues=[Queue(name, Exchange(name), routing_key=name) for name in QUEUES],
    task_default_queue=LARGE,
    task_create_missing_queues=False,  # a mistyped -Q would wait for ever
    task_ignore_result=True,
    # Acknowledged on receipt: leases redeliver work, sooner and without looping on a shard that kills its worker.
    task_acks_late=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_lost_wait=1,
    worker_disable_prefetch=True,
    worker_send_task_events=True,
    worker_pool_start_method="spawn",  # a child that is forked after OpenMP has run may hang
    worker_proc_alive_timeout=process.LONGEST_START_SECONDS,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={
        "socket_timeout": 10,
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
        "queue_order_strategy": f"{__name__}:QueueChoice",
        "polling_interval": 0.1,  # how soon the choice of queues is made again
    },
)


@signals.setup_logging.connect  # type: ignore[untyped-decorator]
def _set_up_logs(loglevel: int, logfile: str | None, **_: Any) -> None:
    configure_logs(_settings.log_format, _settings.log_level, file=logfile)
    logging.getLogger("celery").setLevel(loglevel or logging.WARNING)


# In each process of the pool.

_worker: "Worker"
_for_life = ExitStack()


@app.task(name=TASK, bind=True)  # type: ignore[untyped-decorator]
def run_shard(task: Any, job_id: str) -> dict[str, Any] | None:
    """Runs this job's next shard and says which, unless another job's turn has come since the message was sent."""
    lease = _worker.run_next([task.request.delivery_info["routing_key"]], job_id)
    return {"kind": lease.job.kind, "stage": lease.stage, "shard": lease.position} if lease else None


@signals.worker_process_init.connect  # type: ignore[untyped-decorator]
def _start_process(**_: Any) -> None:
    global _worker
    shared = current_app.conf.beatknn_node
    try:
        _worker = process.start(_settings, process.Node(Path(shared["folder"]), shared["cores"]))
        _for_life.enter_context(_worker.keeping_leases())
        threading.Thread(target=_work_while_the_broker_is_away, args=(shared["queues"],), daemon=True).start()
    except Exception:  # Celery would log it, and then hand tasks to a process that cannot run them
        log.exception("worker failed to start")
        os._exit(1)


def _work_while_the_broker_is_away(queues: list[str]) -> None:
    """No task can arrive then, but the jobs need not stand still."""
    service = _worker.service
    assert service.broker is not None
    while True:
        time.sleep(min(_POLL_SECONDS_WITHOUT_BROKER, service.settings.lease_seconds / 4))
        while not service.broker.is_reachable() and _worker.run_next(queues):
            pass


# In the worker's main process.


class QueueChoice(priority_cycle):  # type: ignore[misc]
    """Tells kombu which queues to take the next message from, first choice first.

    Each queue may occupy `concurrency` processes, which leaves the pool's spare ones to the other.
    Small jobs go first, but large ones keep half of their share, so that they cannot starve.
    """

    concurrency = 1

    def consume(self, n: int) -> list[str]:
        if set(self.items).isdisjoint(QUEUES):  # `inspect` and Flower read their replies through this class too
            return list(self.items)
        running = [request.delivery_info["routing_key"] for request in tuple(state.reserved_requests)]
        if running.count(SMALL) >= self.concurrency:
            return []
        if running.count(LARGE) >= self.concurrency:
            order = [SMALL]
        else:
            order = [LARGE, SMALL] if running.count(LARGE) < self.concurrency / 2 else [SMALL, LARGE]
        return [name for name in order if name in self.items]


@signals.celeryd_init.connect  # type: ignore[untyped-decorator]
def _one_process_a_core(conf: Any, **_: Any) -> None:
    """Celery's own default would count the cores that a container may not use."""
    from beatknn.staged import available_cores

    conf.worker_concurrency = available_cores()


class Supervision(bootsteps.StartStopStep):  # type: ignore[misc]
    """Sizes the pool, waits for the database, and runs a `Supervisor` beside the pool."""

    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **_: Any) -> None:
        if not issubclass(worker.pool_cls, TaskPool):
            sys.exit("beatknn needs Celery's prefork pool: a shard that crashes must end only its own process.")
        queues = list(worker.app.amqp.queues.consume_from)
        QueueChoice.concurrency = worker.max_concurrency or worker.concurrency
        if set(queues) >= set(QUEUES):
            spare = process.spare_processes(QueueChoice.concurrency)
            worker.concurrency, worker.min_concurrency = worker.concurrency + spare, worker.min_concurrency + spare
            worker.max_concurrency = worker.max_concurrency and worker.max_concurrency + spare
        os.environ.update(process.ENVIRONMENT)
        self._node = process.Node.create()
        self._supervisor: Supervisor | None = None
        # The pool's processes get a copy of the configuration.
        worker.app.conf.beatknn_node = {"folder": str(self._node.folder), "cores": self._node.cores, "queues": queues}

    def start(self, worker: Any) -> None:
        from beatknn.services.administration import database_fault
        from beatknn.services.context import Service
        from beatknn_workers.supervisor import Supervisor

        service = Service(_settings)
        self._supervisor = Supervisor(service, self._node, lambda: worker.pool.info["processes"])
        while fault := database_fault(service):
            log.warning("waiting for the database", reason=fault)
            time.sleep(1)
            state.maybe_shutdown()
        self._supervisor.start()

    def stop(self, worker: Any) -> None:
        if supervisor := self._supervisor:
            self._supervisor = None
            logging.getLogger("multiprocessing").disabled = True  # it would report each process that we end as a fault
            supervisor.stop()

    terminate = stop


app.steps["worker"].add(Supervision)
