"""Predicts new rows with a run's model, fitted on all of its dataset."""

import numpy as np

from beatknn.errors import TooLargeError
from beatknn.ingest import Limits, read_rows
from beatknn.knn.grid import Setting
from beatknn.knn.learned.costs import LearningCosts
from beatknn.knn.learned.model import LearnedKNN
from beatknn.knn.protocols import PROTOCOLS
from beatknn.knn.search import search_seconds
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.datasets.downloads import answer_columns
from beatknn.services.runs import runs
from beatknn.services.schemas.runs import RunResult
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.staged import Arrays
from beatknn.store import blobs


def _predict(
    content: bytes,
    data: LoadedDataset,
    result: RunResult,
    learned: Arrays | None,
    neighbours: bool,
    limits: Limits,
    most_seconds: float,
) -> list[Column]:
    rows, problem = read_rows(content, data.table, limits), data.problem

    def check_cost(seconds: float, n_neighbours: int) -> None:
        cells = len(rows) * (n_neighbours + problem.n_classes)
        share = min(most_seconds / max(seconds, 1e-9), limits.max_cells / max(cells, 1))
        if share < 1:
            raise TooLargeError(
                f"{len(rows):,} rows are too many at once. Send up to {int(len(rows) * share):,} a request."
            )

    if learned is None:
        setting = Setting.from_dict(result.settings.model_dump())
        check_cost(search_seconds(problem.n_rows, len(rows), problem.n_features, setting.p, 1), setting.k)
        answer = PROTOCOLS[result.protocol].fit(problem, setting, seed=data.seed).predict(rows)
    else:
        model = LearnedKNN.from_arrays(learned, problem)
        check_cost(LearningCosts.of(problem).predict(problem.n_rows, len(rows)), model.n_neighbours)
        answer = model.predict(rows)
    columns = [Column("row_id", np.arange(len(rows)))]
    columns += answer_columns(data.table, answer.values, answer.confidences)
    for place in range(answer.neighbours.shape[1] if neighbours else 0):
        columns.append(Column(f"neighbour.{place + 1}", data.table.row_ids[answer.neighbours[:, place]]))
        columns.append(Column(f"distance.{place + 1}", answer.distances[:, place]))
    return columns


def predict(service: Service, viewer: Viewer, run_id: str, content: bytes, *, neighbours: bool) -> list[Column]:
    dataset_id, result = runs.finished_run(service, viewer, run_id)
    data = stored.load_data(service, dataset_id)
    learned = blobs.load(service.db, dataset_id, stored.model_blob(run_id)) if result.learned else None
    size, most_seconds = len(content) + data.nbytes, service.settings.max_predict_seconds
    return service.offloader.run(
        size, _predict, content, data, result, learned, neighbours, service.limits, most_seconds
    )
