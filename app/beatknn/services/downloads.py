"""The CSV files that users download, as columns."""

import numpy as np

from beatknn.complexity import hardness_table
from beatknn.errors import ConflictError
from beatknn.knn.grid.validation import grid_metric
from beatknn.knn.order import first_seen
from beatknn.problem import Ints, Predictions
from beatknn.services import runs, stored
from beatknn.services.access import Viewer, find_dataset, not_found
from beatknn.services.boards.submissions import get_submission
from beatknn.services.context import Service
from beatknn.services.datasets import kind_of
from beatknn.services.datasets.kinds import DatasetKind
from beatknn.services.runs.complexity import per_row_results
from beatknn.services.runs.predicting import answer_columns
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.table import Table


def _table_columns(table: Table, rows: Ints | slice) -> list[Column]:
    X = table.problem.X[rows]
    names = table.download_names
    features = [
        Column(names[index], X[:, index], feature.levels if feature.kind == "nominal" else None)
        for index, feature in enumerate(table.features)
    ]
    target = Column(names[-1], table.problem.y[rows], table.classes)
    return [Column("row_id", table.row_ids[rows]), *features, target]


def _fold_columns(data: LoadedDataset) -> list[Column]:
    repeats, rows = np.nonzero(data.folds.tested)
    folds = data.folds.fold_of[repeats, rows]
    return [Column("row_id", data.table.row_ids[rows]), Column("repeat", repeats), Column("fold", folds)]


def _prediction_columns(data: LoadedDataset, predictions: Predictions) -> list[Column]:
    tested = data.folds.tested
    confidences = None if predictions.confidences is None else predictions.confidences[tested]
    return _fold_columns(data) + answer_columns(data.table, predictions.values[tested], confidences)


def _kind(service: Service, viewer: Viewer, dataset_id: str) -> DatasetKind:
    with service.db.read() as session:
        return kind_of(find_dataset(session, viewer, dataset_id))


def data_csv(service: Service, viewer: Viewer, dataset_id: str) -> list[Column]:
    """A target that the viewer may not see is an empty cell."""
    return _table_columns(_kind(service, viewer, dataset_id).table_for(service, viewer), slice(None))


def _group_numbers(groups: Ints) -> Ints:
    """In the order of the rows. The stored codes follow the subjects' names, which may tell a sealed row's class."""
    return first_seen(groups)


def folds_csv(service: Service, viewer: Viewer, dataset_id: str) -> list[Column]:
    """With a single split, the training rows are those not listed."""
    further = _kind(service, viewer, dataset_id).further_fold_columns(service, viewer)
    data = stored.load_data(service, dataset_id).without_features().for_entries()
    if data.problem.groups is not None:
        further = [*further, Column("group", _group_numbers(data.problem.groups)[np.nonzero(data.folds.tested)[1]])]
    return _fold_columns(data) + further


def groups_csv(service: Service, viewer: Viewer, dataset_id: str) -> list[Column]:
    """Unlike folds.csv, it also lists the rows that only train."""
    _kind(service, viewer, dataset_id)
    table = stored.load_data(service, dataset_id).without_features().for_entries().table
    groups, times = table.problem.groups, table.problem.times
    known = {"group": None if groups is None else _group_numbers(groups), "time": times}
    return [
        Column("row_id", table.row_ids),
        *(Column(name, codes) for name, codes in known.items() if codes is not None),
    ]


def _entry_predictions(
    service: Service, viewer: Viewer, dataset_id: str, entry_id: str, *, own: bool = False
) -> list[Column]:
    kind = _kind(service, viewer, dataset_id)
    if not own:
        kind.check_predictions_readable(viewer)
    data = stored.load_data(service, dataset_id).without_features().for_entries()
    return _prediction_columns(data, stored.load_unchecked_predictions(service, dataset_id, entry_id))


def grid_of(service: Service, viewer: Viewer, run_id: str) -> Arrays:
    """An array for each key of a setting, and `score`."""
    dataset_id, _ = runs.finished_run(service, viewer, run_id)
    return blobs.load(service.db, dataset_id, stored.grid_blob(run_id))


def grid_csv(service: Service, viewer: Viewer, run_id: str) -> list[Column]:
    """A `metric` column follows the scores if they are not in the dataset's own."""
    grid, metric = dict(grid_of(service, viewer, run_id)), runs.finished_run(service, viewer, run_id)[1].metric
    if grid_metric(metric) != metric:
        grid["metric"] = np.full(len(grid["score"]), grid_metric(metric))
    return [Column.of(*column) for column in grid.items()]


def run_predictions_csv(service: Service, viewer: Viewer, run_id: str) -> list[Column]:
    dataset_id, _ = runs.finished_run(service, viewer, run_id)
    if runs.get_run(service, viewer, run_id).baseline:
        return _entry_predictions(service, viewer, dataset_id, run_id)
    # A user's own run predicts only rows whose targets everyone has.
    data = stored.load_data(service, dataset_id)
    return _prediction_columns(data, stored.load_unchecked_predictions(service, dataset_id, run_id))


def reduced_csv(service: Service, viewer: Viewer, run_id: str, reduction: str) -> list[Column]:
    dataset_id, result = runs.finished_run(service, viewer, run_id)
    if not any(variant.name == reduction and variant.has_reduced_set for variant in result.variants):
        raise not_found("reduced set in this run")
    kept = blobs.load(service.db, dataset_id, stored.kept_rows_blob(run_id))[reduction]
    return _table_columns(stored.load_data(service, dataset_id).table, np.sort(kept))


def submission_predictions_csv(service: Service, viewer: Viewer, submission_id: str) -> list[Column]:
    submission = get_submission(service, viewer, submission_id)
    if submission.dataset_id is None or submission.evidence == "reported" or submission.status != "done":
        raise ConflictError("This submission has no scored predictions.")
    own = submission.owner is not None and submission.owner == viewer.name
    return _entry_predictions(service, viewer, submission.dataset_id, submission_id, own=own)


def hardness_csv(service: Service, viewer: Viewer, dataset_id: str) -> list[Column]:
    rows, table = per_row_results(service, viewer, dataset_id), stored.load_data(service, dataset_id).table
    return [Column.of(*column) for column in hardness_table(rows, table.problem, table.classes, table.row_ids).items()]
