"""Uploads OpenML's tasks into a suite. The service is the only record of progress, so a second run goes on from it."""

import gzip
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from beatknn.client.api import Client, Json, ServiceError
from beatknn.errors import BeatknnError, InputError
from beatknn.job_status import ACTIVE
from beatknn.metrics import MetricName, get_metric
from beatknn.problem import Task

# Downloads OpenML's tasks on the user's machine, through the `openml` package, as uploads for the service.

_TASKS: dict[str, Task] = {"Supervised Classification": "classification", "Supervised Regression": "regression"}
_METRICS: dict[str, MetricName] = {
    "predictive_accuracy": "accuracy",
    "area_under_roc_curve": "auc",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
}
_LONGEST_DESCRIPTION = 20_000


class OpenMLError(BeatknnError):
    """OpenML did not give what was asked for, or gave something that cannot be a dataset here."""


@dataclass(frozen=True)
class OpenMLSuite:
    name: str
    task_ids: list[int]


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
            raise OpenMLError("Importing needs the openml package: python -m pip install 'beatknn[openml]'") from None
        self._package, self._server = openml, (server or openml.config.server).rstrip("/")

    @contextmanager
    def _downloading(self, what: str) -> Iterator[None]:
        config = self._package.config
        usual, config.server = config.server, self._server
        try:
            yield
        except OpenMLError:
            raise
        except Exception as error:  # the package lets through those of requests, minio, its parsers and itself
            reason = " ".join(str(getattr(error, "message", error)).removesuffix(" - None").split())[:300]
            raise OpenMLError(f"Cannot get {what} from {self._server}: {reason}") from error
        finally:
            config.server = usual

    def page_of(self, task_id: int) -> str:
        """The task's address. A dataset's `source` ends with it, which is how an import knows what it has done."""
        return f"{self._server.partition('/api/')[0]}/t/{task_id}"

    def suite(self, suite_id: int | str) -> OpenMLSuite:
        with self._downloading(f"suite {suite_id}"):
            suite = self._package.study.get_suite(suite_id)
        alias = re.sub(r"[^A-Za-z0-9._-]+", "-", suite.alias or "")[:64].strip("._-")
        return OpenMLSuite(alias or f"openml-{suite.study_id}", list(suite.tasks or ()))

    def task(self, task_id: int) -> OpenMLTask:
        with self._downloading(f"task {task_id}"):
            task = self._package.tasks.get_task(task_id)
            if task.task_type not in _TASKS:
                raise OpenMLError(f"Its type is {task.task_type}, not supervised classification or regression.")
            dataset = self._package.datasets.get_dataset(task.dataset_id, download_data=True)
            columns, splits = _column_options(dataset, task.target_name), _as_csv(task.download_split())
        options = {
            "name": dataset.name[:120],
            "target": task.target_name,
            "task": _TASKS[task.task_type],
            "metric": _METRICS.get(str(task.evaluation_measure)),
            **columns,
            **_credit(dataset, task_id, self.page_of(task_id)),
        }
        return OpenMLTask(Path(dataset.parquet_file or dataset.data_file), splits, options)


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


def _as_csv(split: Any) -> bytes:
    """With the training rows too, so that the service can check that each fold trains on all that it does not test."""
    parts = [
        pd.DataFrame({"type": kind, "rowid": rows, "repeat": repeat, "fold": fold})
        for repeat, fold in np.ndindex(split.repeats, split.folds)
        for kind, rows in zip(("TRAIN", "TEST"), split.get(repeat=repeat, fold=fold), strict=True)
    ]
    return gzip.compress(pd.concat(parts).to_csv(index=False).encode(), compresslevel=1, mtime=0)


def _credit(dataset: Any, task_id: int, page: str) -> dict[str, str | None]:
    creators = dataset.creator if isinstance(dataset.creator, list) else [dataset.creator]
    authors = " ".join(", ".join(filter(None, creators)).split())[:300].rstrip(".")
    found_at = f"OpenML dataset {dataset.dataset_id} (version {dataset.version}), task {task_id}: {page}"
    further = {"Please cite": dataset.citation, "Paper": dataset.paper_url, "Original data": dataset.original_data_url}
    # These go first, since a long description is cut at its end.
    references = "\n".join(f"{label}: {text}" for label, text in further.items() if text)
    return {
        "source": f"{authors}. {found_at}" if authors else found_at,
        "licence": " ".join((dataset.licence or "").split())[:120] or None,
        "description": f"{references}\n\n{dataset.description or ''}".strip()[:_LONGEST_DESCRIPTION] or None,
    }


# Uploads OpenML's tasks into a suite. The service is the only record of progress, so a second run goes on from it.

_FAULTS_OF_ONE_TASK = (HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


@dataclass
class OpenMLImport:
    client: Client
    openml: OpenML
    metrics: Sequence[str]
    """Each task gets the first of these that fits it."""
    options: dict[str, Any]
    progress: Callable[[str], object]
    _stored: list[Json] = field(default_factory=list)

    def run(self, task_ids: Sequence[int], suite_id: int | str | None, into: str | None) -> Json:
        if not task_ids and suite_id is None:
            raise InputError("Name an OpenML task or suite to import.")
        for name in self.metrics:
            get_metric(name)  # a misspelt one is refused before anything is downloaded
        self._stored = self._own_datasets()
        suite = None if suite_id is None else self.openml.suite(suite_id)
        into = into or (suite.name if suite else "openml")
        self.client.add_to_suite(into, [])
        wanted = list(dict.fromkeys([*(suite.task_ids if suite else ()), *task_ids]))
        datasets, failed = {}, {}
        for place, task_id in enumerate(wanted, 1):
            heading = f"[{place}/{len(wanted)}] task {task_id}"
            try:
                dataset = self._imported_before(task_id, heading) or self._import(task_id, heading)
            except (OpenMLError, ServiceError) as error:
                if isinstance(error, ServiceError) and error.status not in _FAULTS_OF_ONE_TASK:
                    raise
                failed[task_id] = str(error)
                self.progress(f"{heading}: not imported. {error}")
            else:
                self.client.add_to_suite(into, [dataset["id"]])
                datasets[task_id] = dataset["id"]
        return {"suite": into, "datasets": datasets, "failed": failed}

    def _own_datasets(self) -> list[Json]:
        found: list[Json] = []
        while True:
            query = {"mine": True, "limit": 500, "offset": len(found)}
            page = self.client.request("GET", "datasets", params=query).json()
            found += page["items"]
            if not page["next"]:
                return found

    def _metric_for(self, task: str) -> str | None:
        return next((name for name in self.metrics if get_metric(name).task == task), None)

    def _imported_before(self, task_id: int, heading: str) -> Json | None:
        """The dataset of an earlier run, unless another metric or protocol is asked for now."""
        for dataset in self._stored:
            if (
                (dataset["source"] or "").endswith(f"task {task_id}: {self.openml.page_of(task_id)}")
                and self._metric_for(dataset["task"]) in (None, dataset["metric"])
                and self.options.get("protocol") in (None, dataset["protocol"])
            ):
                publish = self.options.get("public") and not dataset["public"]
                if publish:
                    self.client.change_dataset(dataset["id"], public=True)
                self.progress(f"{heading}: {dataset['name']} is there already{', and now public' if publish else ''}")
                return dataset
        return None

    def _import(self, task_id: int, heading: str) -> Json:
        self.progress(f"{heading}: downloading")
        task = self.openml.task(task_id)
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
