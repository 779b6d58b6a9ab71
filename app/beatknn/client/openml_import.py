"""Uploads OpenML's tasks into a suite. The service is the only record of progress, so a second run goes on from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from beatknn.client.api import Client, Json, ServiceError
from beatknn.client.openml_tasks import OpenML, OpenMLError
from beatknn.errors import InputError
from beatknn.job_status import ACTIVE
from beatknn.metrics import get_metric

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
