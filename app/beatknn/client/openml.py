"""Downloads OpenML's tasks on the user's machine, through the `openml` package, and uploads them into a suite.

The service is the only record of progress, so a second run goes on from what it has.
"""

import gzip
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partialmethod
from http import HTTPStatus
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from beatknn.client import Client, Json, ServiceError
from beatknn.errors import BeatknnError, InputError
from beatknn.job_status import ACTIVE
from beatknn.metrics import MetricName, get_metric
from beatknn.problem import Task

_TASKS: dict[str, Task] = {"Supervised Classification": "classification", "Supervised Regression": "regression"}
_METRICS: dict[str, MetricName] = {
    "predictive_accuracy": "accuracy",
    "area_under_roc_curve": "auc",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
}
_OF_MORE_CLASSES: dict[str, MetricName] = {"area_under_roc_curve": "weighted_auc"}
_LONGEST_DESCRIPTION = 20_000
SILENCE_SECONDS = 120.0
"""A download is given up once the server has sent nothing for this long."""


class OpenMLError(BeatknnError):
    """OpenML did not give what was asked for, or gave something that cannot be a dataset here."""


@dataclass(frozen=True)
class Scoring:
    """Which of a task's splits are used, and by which metric."""

    as_tabarena: bool = False
    """TabArena's tasks list ten repeats and no metric. Its authors choose both from the data."""
    first_split: bool = False

    def repeats(self, n_rows: int, listed: int) -> int:
        if self.first_split:
            return 1
        return min(listed, 10 if n_rows < 2500 else 3 if n_rows <= 250_000 else 1) if self.as_tabarena else listed

    def metric(self, measure: str | None, n_classes: int) -> MetricName | None:
        if self.as_tabarena:
            return "rmse" if not n_classes else "auc" if n_classes == 2 else "log_loss"
        return (_METRICS | _OF_MORE_CLASSES if n_classes > 2 else _METRICS).get(str(measure))

    def __str__(self) -> str:
        return (", as TabArena scores it" if self.as_tabarena else "") + (", first split" if self.first_split else "")


@dataclass(frozen=True)
class OpenMLSuite:
    name: str
    task_ids: list[int]

    @property
    def is_tabarena(self) -> bool:
        return self.name.casefold().startswith("tabarena") or self.name == "openml-457"


@dataclass(frozen=True)
class OpenMLTask:
    file: Path
    """OpenML's own Parquet or ARFF file, in the package's cache."""
    splits: bytes
    options: dict[str, Any]
    """The upload's fields: name, target, task, columns, credit, and the metric if the task names one of ours."""


class OpenML:
    def __init__(self, server: str | None = None) -> None:
        """`server` is an address that ends in /api/v1/xml. Default: the `openml` package's own setting."""
        try:
            import openml
        except ImportError:
            raise OpenMLError("Importing needs the openml package: python -m pip install openml") from None
        self._package, self._server = openml, (server or openml.config.server).rstrip("/")

    @contextmanager
    def _downloading(self, what: str) -> Iterator[None]:
        config = self._package.config
        key = config.apikey
        # The key is for the user's usual server, and no other.
        sent_key = key if self._server == config.server.rstrip("/") else ""
        try:
            with patch.multiple(config, server=self._server, apikey=sent_key), _giving_up_on_silence():
                yield
        except BeatknnError:
            raise
        except Exception as error:  # the package lets through those of requests, minio, its parsers and itself
            # The key is in every address that is asked for, so it is in the errors, which are therefore not chained.
            reason = re.sub(r"api_key=[^\s&'\")]*", "api_key=…", str(getattr(error, "message", error)))
            reason = " ".join((reason.replace(key, "…") if key else reason).removesuffix(" - None").split())[:300]
            raise OpenMLError(f"Cannot get {what} from {self._server}: {reason}") from None

    def source_ending(self, task_id: int, scoring: Scoring) -> str:
        """A dataset's `source` ends with this, which is how an import knows what it has done."""
        return f"){scoring}, task {task_id}: {self._server.partition('/api/')[0]}/t/{task_id}"

    def suite(self, suite_id: int | str) -> OpenMLSuite:
        with self._downloading(f"suite {suite_id}"):
            suite = self._package.study.get_suite(suite_id)
        alias = re.sub(r"[^A-Za-z0-9._-]+", "-", suite.alias or "")[:64].strip("._-")
        return OpenMLSuite(alias or f"openml-{suite.study_id}", list(suite.tasks or ()))

    def task(self, task_id: int, scoring: Scoring, limits: Json) -> OpenMLTask:
        with self._downloading(f"task {task_id}"):
            task = self._package.tasks.get_task(task_id)
            if task.task_type not in _TASKS:
                raise OpenMLError(f"Its type is {task.task_type}, not supervised classification or regression.")
            _check_size(self._package.datasets.get_dataset(task.dataset_id).qualities or {}, limits)
            dataset = self._package.datasets.get_dataset(task.dataset_id, download_data=True)
            columns, splits = _column_options(dataset, task.target_name), _as_csv(task.download_split(), scoring)
        options = {
            "name": dataset.name[:120],
            "target": task.target_name,
            "task": _TASKS[task.task_type],
            "metric": scoring.metric(task.evaluation_measure, len(getattr(task, "class_labels", None) or ())),
            **columns,
            **_credit(dataset, self.source_ending(task_id, scoring)),
        }
        return OpenMLTask(Path(dataset.parquet_file or dataset.data_file), splits, options)


@contextmanager
def _giving_up_on_silence() -> Iterator[None]:
    """The `openml` package has no setting for a timeout, so its two HTTP clients are given one."""
    import minio
    import requests
    import urllib3

    plain = minio.Minio

    def storage_client(*, http_client: Any = None, **options: Any) -> Any:
        pool = http_client or urllib3.PoolManager()
        pool.connection_pool_kw |= {"timeout": SILENCE_SECONDS, "retries": urllib3.Retry(1)}
        return plain(http_client=pool, **options)

    impatient_get = partialmethod(requests.Session.get, timeout=SILENCE_SECONDS)
    with patch.object(requests.Session, "get", impatient_get), patch.object(minio, "Minio", storage_client):
        yield


def _check_size(qualities: dict[str, float], limits: Json) -> None:
    rows, columns = (qualities.get(name, 0) for name in ("NumberOfInstances", "NumberOfFeatures"))
    for unit, size in ("rows", rows), ("columns", columns), ("cells", rows * columns):
        if size > (limit := limits[f"max_{unit}"]):
            raise OpenMLError(
                f"It has {size:,.0f} {unit}, and the service takes {limit:,}, so it was not downloaded. "
                f"Raise BEATKNN_MAX_{unit.upper()} on the service."
            )


def _column_options(dataset: Any, target: str) -> dict[str, str | None]:
    """Leaves out what OpenML marks as a row id or to be ignored. Its Parquet files may not say what is nominal."""
    kinds = {feature.name: feature.data_type for feature in dataset.features.values()}
    names = [
        name
        for name in (pq.read_schema(dataset.parquet_file).names if dataset.parquet_file else kinds)
        if name != target
    ]
    marked = {dataset.row_id_attribute, *(dataset.ignore_attribute or ())}
    chosen = {
        "ignore": [name for name in names if name in marked],
        "nominal": [
            name for name in names if dataset.parquet_file and kinds.get(name) == "nominal" and name not in marked
        ],
    }
    return {option: ",".join(f'"{name}"' for name in found) or None for option, found in chosen.items()}


def _as_csv(split: Any, scoring: Scoring) -> bytes:
    """With the training rows too, so that the service can check that each fold trains on all that it does not test."""
    repeats = scoring.repeats(sum(map(len, split.get())), split.repeats)
    parts = [
        pd.DataFrame({"type": kind, "rowid": rows, "repeat": repeat, "fold": fold})
        for repeat, fold in np.ndindex(repeats, 1 if scoring.first_split else split.folds)
        for kind, rows in zip(("TRAIN", "TEST"), split.get(repeat=repeat, fold=fold), strict=True)
    ]
    return gzip.compress(pd.concat(parts).to_csv(index=False).encode(), compresslevel=1, mtime=0)


def _credit(dataset: Any, ending: str) -> dict[str, str | None]:
    creators = dataset.creator if isinstance(dataset.creator, list) else [dataset.creator]
    authors = " ".join(", ".join(filter(None, creators)).split())[:300].rstrip(".")
    found_at = f"OpenML dataset {dataset.dataset_id} (version {dataset.version}{ending}"
    further = {"Please cite": dataset.citation, "Paper": dataset.paper_url, "Original data": dataset.original_data_url}
    # These go first, since a long description is cut at its end.
    references = "\n".join(f"{label}: {text}" for label, text in further.items() if text)
    return {
        "source": f"{authors}. {found_at}" if authors else found_at,
        "licence": " ".join((dataset.licence or "").split())[:120] or None,
        "description": f"{references}\n\n{dataset.description or ''}".strip()[:_LONGEST_DESCRIPTION] or None,
    }


_FAULTS_OF_ONE_TASK = (HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


@dataclass
class OpenMLImport:
    client: Client
    openml: OpenML
    metrics: Sequence[str]
    """Each task gets the first of these that fits it."""
    first_split: bool
    options: dict[str, Any]
    progress: Callable[[str], object]
    _stored: list[Json] = field(default_factory=list)

    def run(self, task_ids: Sequence[int], suite_id: int | str | None, into: str | None) -> Json:
        if not task_ids and suite_id is None:
            raise InputError("Name an OpenML task or suite to import.")
        for name in self.metrics:
            get_metric(name)  # a misspelt one is refused before anything is downloaded
        self._stored = self.client.listed("datasets", mine=True)
        suite = None if suite_id is None else self.openml.suite(suite_id)
        into = into or (suite.name if suite else "openml")
        self.client.add_to_suite(into, [])
        wanted = list(dict.fromkeys([*(suite.task_ids if suite else ()), *task_ids]))
        limits = self.client.request("GET", "datasets/limits").json()
        datasets, failed = {}, {}
        for place, task_id in enumerate(wanted, 1):
            heading = f"[{place}/{len(wanted)}] task {task_id}"
            scoring = Scoring(bool(suite and suite.is_tabarena and task_id in suite.task_ids), self.first_split)
            try:
                dataset = self._imported_before(task_id, scoring, heading)
                dataset = dataset or self._import(task_id, scoring, limits, heading)
            except (OpenMLError, ServiceError) as error:
                if isinstance(error, ServiceError) and error.status not in _FAULTS_OF_ONE_TASK:
                    raise
                failed[task_id] = str(error)
                self.progress(f"{heading}: not imported. {error}")
            else:
                self.client.add_to_suite(into, [dataset["id"]])
                datasets[task_id] = dataset["id"]
        return {"suite": into, "datasets": datasets, "failed": failed}

    def _metric_for(self, task: str) -> str | None:
        return next((name for name in self.metrics if get_metric(name).task == task), None)

    def _imported_before(self, task_id: int, scoring: Scoring, heading: str) -> Json | None:
        """The dataset of an earlier run, unless another metric or protocol is asked for now."""
        for dataset in self._stored:
            if (
                (dataset["source"] or "").endswith(self.openml.source_ending(task_id, scoring))
                and self._metric_for(dataset["task"]) in (None, dataset["metric"])
                and self.options.get("protocol") in (None, dataset["protocol"])
            ):
                publish = self.options.get("public") and not dataset["public"]
                if publish:
                    self.client.change_dataset(dataset["id"], public=True)
                self.progress(f"{heading}: {dataset['name']} is there already{', and now public' if publish else ''}")
                return dataset
        return None

    def _import(self, task_id: int, scoring: Scoring, limits: Json, heading: str) -> Json:
        self.progress(f"{heading}: downloading")
        task = self.openml.task(task_id, scoring, limits)
        metric = self._metric_for(task.options["task"]) or task.options["metric"]
        options = task.options | self.options | {"metric": metric}
        while True:
            try:
                dataset = self.client.upload(task.file, splits=task.splits, **options)
                break
            except ServiceError as error:
                if error.status != HTTPStatus.TOO_MANY_REQUESTS or not self._wait_for_a_baseline(heading):
                    raise
        self._stored.append(dataset)
        left_out = "".join(f"; left out {column['name']!r}" for column in dataset["dropped"])
        self.progress(
            f"{heading}: uploaded {dataset['name']}, {dataset['rows']:,} rows, {dataset['n_features']:,} features, "
            f"{dataset['repeats']} x {dataset['folds']} folds, by {dataset['metric']}{left_out}"
        )
        return dataset

    def _wait_for_a_baseline(self, heading: str) -> bool:
        """Makes room in the account's queue, which a whole suite overfills. False if nothing of ours is in it."""
        for dataset in self._stored:
            if dataset["baseline"] and dataset["baseline"]["status"] in ACTIVE:
                self.progress(f"{heading}: your quota is used up; waiting for the baseline of {dataset['name']}")
                dataset["baseline"] = self.client.run(dataset["baseline"]["id"])
                return True
        return False
