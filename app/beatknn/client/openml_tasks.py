"""Downloads OpenML's tasks on the user's machine, through the `openml` package, as uploads for the service."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from beatknn.errors import BeatknnError
from beatknn.problem import MetricName, Task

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
    table: bytes
    """Parquet, which keeps OpenML's nominal columns nominal even where their values are numbers."""
    splits: bytes
    options: dict[str, Any]
    """The upload's fields: name, target, task, credit, and the metric if the task names one of ours."""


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
            # This leaves out the columns that OpenML marks as row ids or to be ignored.
            frame = dataset.get_data()[0]
            table, splits = _as_parquet(frame), _as_folds_csv(task.download_split(), len(frame))
        options = {
            "name": dataset.name[:120],
            "target": task.target_name,
            "task": _TASKS[task.task_type],
            "metric": _METRICS.get(str(task.evaluation_measure)),
            **_credit(dataset, task_id, self.page_of(task_id)),
        }
        return OpenMLTask(table, splits, options)


def _as_parquet(frame: pd.DataFrame) -> bytes:
    columns = {name: np.asarray(c) if isinstance(c.dtype, pd.SparseDtype) else c for name, c in frame.items()}
    buffer = io.BytesIO()
    pd.DataFrame(columns).to_parquet(buffer, index=False)
    return buffer.getvalue()


def _as_folds_csv(split: Any, n_rows: int) -> bytes:
    """The test rows alone, which is a tenth of OpenML's file for ten folds."""
    parts = []
    for repeat, fold in np.ndindex(split.repeats, split.folds):
        train, test = split.get(repeat=repeat, fold=fold)
        if not np.array_equal(np.sort(np.concatenate([train, test])), np.arange(n_rows)):
            raise OpenMLError(
                f"Fold {fold} of repeat {repeat} does not train on exactly the rows that it does not test."
            )
        parts.append(pd.DataFrame({"row_id": np.sort(test), "repeat": repeat, "fold": fold}))
    return str(pd.concat(parts).to_csv(index=False)).encode()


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
