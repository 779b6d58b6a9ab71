"""Routes for whatever watches the service."""

from collections.abc import Iterator
from typing import Literal, get_args

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from pydantic import BaseModel

from beatknn import __version__
from beatknn.errors import UnavailableError
from beatknn.job_status import Status
from beatknn.services import administration
from beatknn.services.context import Service
from beatknn.web.dependencies import Call

router = APIRouter(tags=["Operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    version: str = __version__


class QueueCollector(Collector):
    """Reads the database, so that every API process reports the whole queue."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = administration.queue_state(self._service)
        jobs = GaugeMetricFamily("beatknn_jobs", "Stored jobs, failed ones too, by status.", labels=["status"])
        for status in get_args(Status):
            jobs.add_metric([status], state.jobs.get(status, 0))
        yield jobs
        workers = GaugeMetricFamily("beatknn_workers", "Worker processes that send heartbeats.", labels=["state"])
        workers.add_metric(["ready"], state.workers.ready)
        workers.add_metric(["starting"], state.workers.starting)
        yield workers
        yield GaugeMetricFamily("beatknn_queue_depth", "Shards that wait for a worker.", state.waiting_shards)
        yield GaugeMetricFamily("beatknn_running_shards", "Shards that workers hold.", state.running_shards)
        yield GaugeMetricFamily(
            "beatknn_oldest_job_seconds",
            "Age of the oldest job that has not ended.",
            state.oldest_job_seconds,
        )


def create_metrics(service: Service) -> tuple[CollectorRegistry, Histogram]:
    """All the metrics, and among them the one that requests add their durations to."""
    registry = CollectorRegistry()
    registry.register(QueueCollector(service))
    durations = Histogram("beatknn_request_seconds", "Time to answer.", ["route", "status"], registry=None)
    # With several processes each writes its counts to a shared folder, which any of them can add up.
    shared = service.settings.api_processes > 1
    registry.register(MultiProcessCollector(None) if shared else durations)  # type: ignore[no-untyped-call]
    return registry, durations


@router.get("/healthz")
def healthz(call: Call) -> Health:
    """200 while the service can take uploads."""
    administration.ping(call.service)
    return Health()


@router.get("/readyz")
def readyz(call: Call) -> Health:
    """200 while the database is reachable and migrated, and the broker, if any, answers."""
    if faults := administration.faults(call.service):
        raise UnavailableError(" ".join(faults), seconds=2)
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(call: Call) -> PlainTextResponse:
    """For Prometheus. In token mode it needs an administrator's token, as it counts private jobs too."""
    call.viewer.require_admin()
    registry: CollectorRegistry = call.request.app.state.metrics
    return PlainTextResponse(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
