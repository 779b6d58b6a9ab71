"""Finds the attempt of each chosen method on each chosen dataset, or says what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload, undefer

from beatknn.errors import ConflictError, InputError, TooLargeError
from beatknn.job_status import ACTIVE
from beatknn.metrics import METRICS, Metric
from beatknn.services.access import Viewer, not_found, visible
from beatknn.services.boards.methods import BASELINE, name_key
from beatknn.services.datasets.suites import id_of_suite, in_suite
from beatknn.services.schemas.reports import MOST_DATASETS, MOST_METHODS, DatasetsAndMetric
from beatknn.store.tables import Dataset, Job, Method, Submission

MOST_VALUES = 10_000_000
"""Predictions and confidences, over all datasets and methods."""
MOST_TESTS = 5_000
"""Datasets times pairs of methods."""
MOST_TESTED_ROWS = 20_000_000
"""Rows times repeats, over all those tests."""


class StillRunningError(ConflictError):
    """The request can succeed once the job `job_id` has ended."""

    def __init__(self, what: str, job_id: str) -> None:
        super().__init__(f"{what} is still running. Try again when it has ended.")
        self.job_id = job_id


@dataclass(frozen=True)
class ChosenDataset:
    dataset: Dataset
    metric: Metric
    attempts: list[Submission]
    """One a method, with tuned k-NN's last."""

    @property
    def is_sealed(self) -> bool:
        return self.dataset.seal is not None


def choose(session: Session, viewer: Viewer, asked: DatasetsAndMetric, methods: Sequence[str]) -> list[ChosenDataset]:
    names = {name_key(name): name for name in methods if name_key(name) != name_key(BASELINE)}
    if not 0 < len(names) <= MOST_METHODS:
        raise InputError(f"`methods` needs 1 to {MOST_METHODS} names besides {BASELINE}, which is always included.")
    names[name_key(BASELINE)] = BASELINE
    datasets = _datasets(session, viewer, asked)
    metrics = [_metric(dataset, asked) for dataset in datasets]
    _check_size(datasets, metrics, len(names))
    for dataset in datasets:
        _check_baseline(dataset)
    latest = select(Submission).join(Method).where(Submission.standing, Submission.evidence != "reported")
    wanted = latest.where(Submission.dataset_id.in_([dataset.id for dataset in datasets]), Method.key.in_(names))
    found = {(attempt.dataset_id, attempt.method.key): attempt for attempt in session.scalars(wanted)}
    for key, name in names.items():
        if lacked := [dataset for dataset in datasets if not _is_usable(found.get((dataset.id, key)))]:
            raise InputError(
                f"`methods`: {name} has no scored predictions on {_some_names(lacked)}. Submit them, or leave out "
                "the method or those datasets."
            )
    for attempt in found.values():
        if attempt.score is None:
            raise StillRunningError(f"{attempt.method.name} on {attempt.dataset_name}", attempt.id)
    _check_protocols(datasets)
    return [
        ChosenDataset(dataset, metric, [found[dataset.id, key] for key in names])
        for dataset, metric in zip(datasets, metrics, strict=True)
    ]


def _datasets(session: Session, viewer: Viewer, asked: DatasetsAndMetric) -> list[Dataset]:
    if bool(asked.datasets) == bool(asked.suite):
        raise InputError("Choose either `datasets` or a `suite`.")
    seen = select(Dataset).where(visible(viewer)).options(undefer(Dataset.reading), joinedload(Dataset.baseline))
    if asked.suite:
        members = seen.where(in_suite(id_of_suite(session, viewer, asked.suite)))
        datasets = list(session.scalars(members.order_by(Dataset.created_at, Dataset.id).limit(MOST_DATASETS + 1)))
        if not 0 < len(datasets) <= MOST_DATASETS:
            raise InputError(f"`suite` must have 1 to {MOST_DATASETS} datasets that you can see.")
        return datasets
    ids = list(dict.fromkeys(asked.datasets or ()))
    by_id = {dataset.id: dataset for dataset in session.scalars(seen.where(Dataset.id.in_(ids)))}
    if len(by_id) < len(ids):
        raise not_found("dataset")
    return [by_id[dataset_id] for dataset_id in ids]


def _metric(dataset: Dataset, asked: DatasetsAndMetric) -> Metric:
    metric = METRICS[asked.metric or dataset.metric]
    if metric.task != dataset.task:
        raise InputError(f"`metric`: {metric.label} does not fit {dataset.name}, whose task is {dataset.task}.")
    if dataset.seal == "open":
        raise InputError(f"{dataset.name} is sealed and still open, so its scores are not final. Leave it out.")
    if dataset.seal and metric.name != dataset.metric:
        raise InputError(
            f"`metric`: {dataset.name} is sealed, so it is scored by {METRICS[dataset.metric].label} only."
        )
    return metric


def _check_size(datasets: list[Dataset], metrics: list[Metric], n_methods: int) -> None:
    pairs, rows = n_methods * (n_methods - 1) // 2, [dataset.rows * dataset.repeats for dataset in datasets]
    widths = [
        1 + (one.n_classes or 0) * metric.needs_confidences for one, metric in zip(datasets, metrics, strict=True)
    ]
    values = n_methods * sum(count * width for count, width in zip(rows, widths, strict=True))
    for count, limit, what in (
        (values, MOST_VALUES, "predictions and confidences"),
        (pairs * len(datasets), MOST_TESTS, "tests, one for each dataset and pair of methods"),
        (pairs * sum(rows), MOST_TESTED_ROWS, "rows, counted once for each pair of methods"),
    ):
        if count > limit:
            raise TooLargeError(
                f"This takes {count:,} {what}; the limit is {limit:,}. Choose fewer methods or datasets."
            )


def _check_baseline(dataset: Dataset) -> None:
    if dataset.baseline and _is_active(dataset.baseline.job):
        raise StillRunningError(f"{BASELINE} on {dataset.name}", dataset.baseline.id)
    if dataset.baseline is None or dataset.baseline.score is None:
        raise InputError(f"{dataset.name} has no baseline. Start it on the dataset's page, or leave the dataset out.")


def _check_protocols(datasets: list[Dataset]) -> None:
    newest = max(dataset.protocol for dataset in datasets)
    if older := [dataset for dataset in datasets if dataset.protocol != newest]:
        raise InputError(
            f"Gains over different baselines are never pooled, and the protocol is older on {_some_names(older)}. "
            f"Give those datasets protocol {newest}, or report on them apart."
        )


def _is_active(job: Job | None) -> bool:
    return job is not None and job.status in ACTIVE


def _is_usable(attempt: Submission | None) -> bool:
    """A score on a sealed dataset's public rows is not final."""
    if attempt is None or attempt.scored_on == "public":
        return False
    return attempt.score is not None or _is_active(attempt.job)


def _some_names(datasets: list[Dataset], shown: int = 5) -> str:
    more = f" and {len(datasets) - shown} more" if len(datasets) > shown else ""
    return ", ".join(dataset.name for dataset in datasets[:shown]) + more
