"""How tables and predictions are laid out in blobs. Stored data must open for ever: add keys, change none."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import undefer

from beatknn import metering
from beatknn.errors import SealedError
from beatknn.metrics import MetricName
from beatknn.problem import NEVER_TESTED, Floats, Folds, Ints, Predictions, Problem
from beatknn.services.access import not_found
from beatknn.services.context import Service
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.store.documents import StoredClass, StoredReading
from beatknn.store.tables import Dataset
from beatknn.table import Table

TABLE_BLOB = "table"


@dataclass(frozen=True, eq=False)
class UnlabelledRows:
    X: Floats
    groups: Ints | None


@dataclass(frozen=True, eq=False)
class LoadedDataset:
    """All that a computation needs of a dataset. It never changes, so it is cached."""

    table: Table
    folds: Folds
    metric: MetricName
    seed: int
    folds_by_rows: Folds | None = None
    """Where `folds` follow dependence that was found: the folds that would ignore it, for `score_by_rows`."""

    has_all_targets: ClassVar[bool] = True
    """If not, entries predict other rows than `folds` test. So does the baseline, once it has been cross-validated."""
    run_notes: ClassVar[tuple[str, ...]] = ()
    """What every run on it says of its figures."""

    @property
    def problem(self) -> Problem:
        return self.table.problem

    @property
    def nbytes(self) -> int:
        return self.problem.X.nbytes + self.problem.y.nbytes * 3 + self.folds.fold_of.nbytes

    def without_features(self) -> Self:
        """Enough for scoring, and cheap to copy to a helper process."""
        return replace(self, table=replace(self.table, problem=replace(self.problem, X=self.problem.X[:, :0])))

    def for_entries(self) -> "LoadedDataset":
        """The rows and folds that the board's entries predict."""
        return self

    def arrays(self) -> Arrays:
        """What its blob holds."""
        problem = self.problem
        return _present(
            X=problem.X,
            y=problem.y,
            row_ids=self.table.row_ids,
            fold_of=self.folds.fold_of,
            groups=problem.groups,
            times=problem.times,
            fold_by_rows=self.folds_by_rows.fold_of if self.folds_by_rows else None,
        )


@dataclass(frozen=True, eq=False)
class SealedData(LoadedDataset):
    """`table` is the training rows, and `folds` cross-validates them. It holds no test target."""

    test_rows: UnlabelledRows = field(kw_only=True)
    """Their ids follow the training rows'."""

    has_all_targets = False
    run_notes = ("The test rows are sealed, so this run's figures come from cross-validation on the training rows.",)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.test_rows.X.nbytes

    def without_features(self) -> Self:
        return replace(super().without_features(), test_rows=replace(self.test_rows, X=self.test_rows.X[:, :0]))

    def for_entries(self) -> LoadedDataset:
        """Its one split. Training targets fill the test rows, so a score on it means nothing."""
        training, test = self.problem, self.test_rows
        n_rows = training.n_rows + len(test.X)
        problem = replace(
            training,
            X=np.concatenate([training.X, test.X]),
            y=np.resize(training.y, n_rows),
            groups=None if training.groups is None or test.groups is None else np.append(training.groups, test.groups),
            positive=training.positive_class,
        )
        folds = Folds(np.where(np.arange(n_rows) < training.n_rows, NEVER_TESTED, 0)[None])
        table = replace(self.table, problem=problem, row_ids=np.arange(n_rows))
        return LoadedDataset(table, folds, self.metric, self.seed, self.folds_by_rows)

    def arrays(self) -> Arrays:
        return super().arrays() | _present(sealed_X=self.test_rows.X, sealed_groups=self.test_rows.groups)


def _present(**arrays: Floats | Ints | None) -> Arrays:
    return {name: array for name, array in arrays.items() if array is not None}


def table_reading(table: Table, notes: list[str]) -> StoredReading:
    counts = np.bincount(table.problem.labels).tolist() if table.classes else []
    classes = [StoredClass(label=label, rows=rows) for label, rows in zip(table.classes or (), counts, strict=True)]
    positive = table.problem.positive_class
    return StoredReading(
        features=list(table.features),
        classes=classes or None,
        dropped=list(table.dropped),
        notes=(*table.notes, *notes),
        columns=table.columns,
        missing_markers=table.missing_markers,
        folding=table.folding,
        target_unit=table.target_unit,
        positive=None if not table.classes or positive is None else table.classes[positive],
        dependence=table.dependence,
        deciding_feature=table.deciding_feature,
    )


def _rebuild(dataset: Dataset, arrays: Arrays) -> LoadedDataset:
    reading = dataset.reading
    nominal = np.array([feature.kind == "nominal" for feature in reading.features])
    labels = [entry.label for entry in reading.classes or ()]
    positive = None if reading.positive is None else labels.index(reading.positive)
    table = Table(
        problem=Problem(
            arrays["X"],
            nominal,
            arrays["y"],
            dataset.n_classes or 0,
            arrays.get("groups"),
            arrays.get("times"),
            positive,
        ),
        row_ids=arrays["row_ids"],
        features=tuple(reading.features),
        target=dataset.target,
        classes=tuple(labels) or None,
        dropped=tuple(reading.dropped),
        notes=reading.notes,
        columns=reading.columns,
        missing_markers=reading.missing_markers,
        target_unit=reading.target_unit,
        dependence=reading.dependence,
    )
    folds = Folds(arrays["fold_of"], forward=reading.folding == "time")
    by_rows = Folds(arrays["fold_by_rows"]) if "fold_by_rows" in arrays else None
    if "sealed_X" not in arrays:
        return LoadedDataset(table, folds, dataset.metric, dataset.seed, by_rows)
    test_rows = UnlabelledRows(arrays["sealed_X"], arrays.get("sealed_groups"))
    return SealedData(table, folds, dataset.metric, dataset.seed, by_rows, test_rows=test_rows)


def load_data(service: Service, dataset_id: str) -> LoadedDataset:
    """Checks no access: the caller has."""
    with service.loaded_lock:
        data: LoadedDataset | None = service.loaded.get(dataset_id)
    if data is None:
        with service.db.read() as session:
            dataset = session.get(Dataset, dataset_id, options=[undefer(Dataset.reading)])
        if dataset is None:
            raise not_found("dataset")
        data = _rebuild(dataset, blobs.load(service.db, dataset_id, TABLE_BLOB))
        with service.loaded_lock, suppress(ValueError):  # larger than the whole cache
            service.loaded[dataset_id] = data
    metering.count(dataset_id, TABLE_BLOB, data.nbytes)  # what is computed from it takes memory too
    return data


def forget_data(service: Service, dataset_id: str) -> None:
    with service.loaded_lock:
        service.loaded.pop(dataset_id, None)


def predictions_blob(subject_id: str) -> str:
    """Of a run or a submission."""
    return f"predictions/{subject_id}"


def grid_blob(run_id: str) -> str:
    return f"grid/{run_id}"


def model_blob(run_id: str) -> str:
    return f"model/{run_id}"


def kept_rows_blob(run_id: str) -> str:
    return f"kept/{run_id}"


def hardness_blob(complexity_id: str) -> str:
    return f"hardness/{complexity_id}"


def pack_predictions(predictions: Predictions) -> blobs.Packed:
    arrays: Arrays = {"values": predictions.values}
    if predictions.confidences is not None:
        arrays["confidences"] = predictions.confidences
    return blobs.pack(arrays)


def load_predictions(service: Service, dataset_id: str, subject_id: str, *, confidences: bool = True) -> Predictions:
    """Leave out the confidences unless they are used: they take a number for each class.

    A sealed dataset's are refused: any figure of them would be a probe of its test targets.
    """
    with service.db.read() as session:
        if session.scalar(select(Dataset.seal).where(Dataset.id == dataset_id)):
            raise SealedError("This needs the test rows' targets, and they are sealed.")
    return load_unchecked_predictions(service, dataset_id, subject_id, confidences=confidences)


def load_unchecked_predictions(
    service: Service, dataset_id: str, subject_id: str, *, confidences: bool = True
) -> Predictions:
    """Also of a sealed dataset. Only for scoring an entry, or for handing predictions to those who may have them."""
    arrays = blobs.load(
        service.db, dataset_id, predictions_blob(subject_id), without=() if confidences else ["confidences"]
    )
    return Predictions(arrays["values"], arrays.get("confidences"))
