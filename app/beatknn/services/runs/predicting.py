"""Predicts new rows with a run's settings, fitted on all of its dataset."""

import numpy as np

from beatknn.errors import TooLargeError
from beatknn.ingest import Limits, read_rows
from beatknn.knn.grid import Setting
from beatknn.knn.protocols import PROTOCOLS
from beatknn.knn.search import search_seconds
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.datasets.downloads import answer_columns
from beatknn.services.runs import runs
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column


def _predict(
    content: bytes,
    data: LoadedDataset,
    protocol: int,
    setting: Setting,
    neighbours: bool,
    limits: Limits,
    most_seconds: float,
) -> list[Column]:
    rows, problem = read_rows(content, data.table, limits), data.problem
    seconds = search_seconds(problem.n_rows, len(rows), problem.n_features, setting.p, 1)
    cells = len(rows) * (setting.k + problem.n_classes)
    share = min(most_seconds / max(seconds, 1e-9), limits.max_cells / max(cells, 1))
    if share < 1:
        raise TooLargeError(
            f"{len(rows):,} rows are too many at once. Send up to {int(len(rows) * share):,} a request."
        )
    answer = PROTOCOLS[protocol].fit(problem, setting, seed=data.seed).predict(rows)
    columns = [Column("row_id", np.arange(len(rows)))]
    columns += answer_columns(data.table, answer.values, answer.confidences)
    for place in range(answer.neighbours.shape[1] if neighbours else 0):
        columns.append(Column(f"neighbour.{place + 1}", data.table.row_ids[answer.neighbours[:, place]]))
        columns.append(Column(f"distance.{place + 1}", answer.distances[:, place]))
    return columns


def predict(service: Service, viewer: Viewer, run_id: str, content: bytes, *, neighbours: bool) -> list[Column]:
    dataset_id, result = runs.finished_run(service, viewer, run_id)
    data, setting = stored.load_data(service, dataset_id), Setting.from_dict(result.settings.model_dump())
    most_seconds = service.settings.max_predict_seconds
    size = len(content) + data.nbytes
    return service.offloader.run(
        size, _predict, content, data, result.protocol, setting, neighbours, service.limits, most_seconds
    )
