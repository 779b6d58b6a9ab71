"""A dataset's complexity: start it, read it."""

import math
from functools import lru_cache

import numpy as np
from sqlalchemy import Select, bindparam, select
from sqlalchemy.orm import Session, undefer

from beatknn.complexity import ComplexityRun, Options, explain, place
from beatknn.complexity.explanation import TunedScore
from beatknn.errors import ConflictError
from beatknn.job_status import STOPPED
from beatknn.metrics import METRICS, MetricName, default_metric
from beatknn.problem import Problem
from beatknn.services import queue, quotas, stored
from beatknn.services.access import Viewer, built_once, find_dataset, lock_dataset, visible
from beatknn.services.context import Service
from beatknn.services.queue import progress_of
from beatknn.services.schemas.runs import ComplexityOptions, ComplexityView
from beatknn.services.stored import LoadedDataset
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.store.documents import StoredRun
from beatknn.store.tables import Complexity, Dataset, Json, Run, new_id

DEFAULTS = ComplexityOptions()
MOST_PEERS = 200
"""A dataset is placed among this many of the newest others."""
_MOST_GUESSES = 200_000
"""Rows × classes. Larger classes are scaled down to this, which hardly moves a guess's score."""
_RECORD = (
    select(Complexity)
    .filter_by(dataset_id=bindparam("dataset"), options_key=bindparam("options"))
    .options(undefer(Complexity.summary))
)


def options_key(options: ComplexityOptions) -> str:
    return options.model_dump_json(exclude_defaults=True)


def complexity_work(data: LoadedDataset, options: Json) -> ComplexityRun:
    names = [feature.name for feature in data.table.features]
    return ComplexityRun(data.problem, data.table.classes, names, seed=data.seed, options=Options(**options))


def plan_complexity(data: LoadedDataset, options: ComplexityOptions = DEFAULTS) -> queue.Plan:
    return queue.Plan.of(complexity_work(data, options.model_dump()))


def enqueue_complexity(
    session: Session, dataset: Dataset, owner_id: str, plan: queue.Plan, options: ComplexityOptions = DEFAULTS
) -> None:
    record = Complexity(id=new_id(), dataset_id=dataset.id, options_key=options_key(options))
    session.add(record)
    queue.enqueue(
        session,
        record.id,
        kind="complexity",
        dataset_id=dataset.id,
        owner_id=owner_id,
        plan=plan,
        priority=queue.Priority.SECONDARY,
        parameters={"options": options.model_dump()},
    )


def _record(session: Session, dataset_id: str, options: ComplexityOptions) -> Complexity | None:
    return session.scalar(_RECORD, {"dataset": dataset_id, "options": options_key(options)})


@built_once
def _peers(viewer: Viewer) -> Select[Json | None]:
    return (
        select(Complexity.measures)
        .join(Dataset, Dataset.id == Complexity.dataset_id)
        .where(visible(viewer), Dataset.id != bindparam("dataset"), Complexity.options_key == bindparam("options"))
        .order_by(Dataset.created_at.desc())
        .limit(MOST_PEERS)
    )


def _tuned_score(result: StoredRun) -> TunedScore | None:
    """A constant guess's score follows from the classes' sizes, or from R²."""
    if "per_class" in result.details:
        metric = METRICS[result.metric]
        sizes = tuple(entry["rows"] for entry in result.details["per_class"] if entry["rows"])
        return TunedScore(metric, result.score, _guessing(metric.name, sizes)) if len(sizes) > 1 else None
    metric, r2 = default_metric("regression"), result.details.get("r2")
    if r2 is None or not (error := result.details.get(metric.name)) or r2 == 1:
        return None
    return TunedScore(metric, error, error / math.sqrt(1 - r2))


@lru_cache(1024)
def _guessing(metric: MetricName, class_sizes: tuple[int, ...]) -> float:
    sizes = np.ceil(np.array(class_sizes) * min(1, _MOST_GUESSES / len(class_sizes) / sum(class_sizes))).astype(int)
    problem = Problem(
        np.empty((sizes.sum(), 0)), np.empty(0, bool), np.arange(len(sizes), dtype=np.float64).repeat(sizes), len(sizes)
    )
    return METRICS[metric].of_guessing(problem)


def peek_complexity(
    service: Service, viewer: Viewer, dataset_id: str, options: ComplexityOptions = DEFAULTS
) -> ComplexityView | None:
    """None if nothing has started it."""
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id)
        record = _record(session, dataset_id, options)
        if record is None:
            return None
        fields = {**progress_of(session, record.job).model_dump(), "id": record.id, "dataset_id": dataset_id}
        if record.summary is None or record.measures is None:
            return ComplexityView(**fields, result=None)
        peers = session.scalars(_peers(viewer), {"dataset": dataset_id, "options": record.options_key})
        others = [measures for measures in peers if measures]
        baseline = session.scalar(select(Run.result).where(Run.id == dataset.baseline_id))
    placements = {name: vars(placement) for name, placement in place(record.measures, others).items()}
    summary = record.summary.as_summary()
    return ComplexityView.model_validate(
        {
            **fields,
            "result": summary,
            "explanation": explain(summary, others, _tuned_score(baseline) if baseline else None),
            "placements": placements,
        }
    )


def get_complexity(
    service: Service,
    viewer: Viewer,
    dataset_id: str,
    options: ComplexityOptions = DEFAULTS,
    *,
    retry: bool = False,
) -> ComplexityView:
    """Starts it if nothing has or, with `retry`, if it stopped. Anyone may start the default, once."""
    found = peek_complexity(service, viewer, dataset_id, options)
    if found and not (retry and found.status in STOPPED):
        return found
    charged = retry or options != DEFAULTS
    if charged:
        viewer.require_account()
    plan = plan_complexity(stored.load_data(service, dataset_id), options)
    quotas.check_budget(service.settings, plan, "Upload fewer rows or features.")
    with service.transaction() as session:
        payer_id = quotas.lock_account(session, viewer) if charged else None
        dataset = lock_dataset(session, dataset_id, viewer)
        record = _record(session, dataset_id, options)
        if record and retry and record.job.status in STOPPED:
            queue.discard(session, record.id)
            session.delete(record)
            session.flush()
            record = None
        if record is None:
            if charged:
                quotas.check_room(session, service.settings, viewer, plan)
            enqueue_complexity(session, dataset, payer_id or dataset.owner_id, plan, options)
    return get_complexity(service, viewer, dataset_id, options)


def per_row_results(service: Service, viewer: Viewer, dataset_id: str) -> Arrays:
    """Each row's hardness and kind, and the 2-D map, under the default options."""
    with service.db.read() as session:
        find_dataset(session, viewer, dataset_id)
        measured = select(Complexity.id).filter_by(dataset_id=dataset_id, options_key=options_key(DEFAULTS))
        record_id = session.scalar(measured.where(Complexity.measures.is_not(None)))
    if record_id is None:
        raise ConflictError(
            "This dataset's complexity is not measured yet. GET its complexity with ?wait=60.",
            on_page="This dataset’s complexity is not measured yet.",
        )
    return blobs.load(service.db, dataset_id, stored.hardness_blob(record_id))
