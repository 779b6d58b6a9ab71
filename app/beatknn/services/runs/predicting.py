"""Predicts new rows with a run's model, fitted on all of its dataset."""

import numpy as np

from beatknn.errors import ConflictError, TooLargeError
from beatknn.ingest import Limits, read_rows
from beatknn.knn.grid.settings import Setting
from beatknn.knn.learned.costs import LearningCosts
from beatknn.knn.learned.explanation import summarise
from beatknn.knn.learned.model import LearnedKNN
from beatknn.knn.models import Explanation, FeatureSummary
from beatknn.knn.protocols import PROTOCOLS
from beatknn.knn.search import search_seconds
from beatknn.problem import Floats
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.runs import runs
from beatknn.services.schemas.runs import Cell, ExplainedRow, Explanations, NeighbourView, RunResult
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.table import Feature, Table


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


# The learned k-NN of a baseline run: loading it, and what it learned about each feature.


def load_learned(service: Service, viewer: Viewer, run_id: str) -> tuple[LoadedDataset, Arrays]:
    """The run's dataset, and the arrays of its model."""
    dataset_id, result = runs.finished_run(service, viewer, run_id)
    if result.learned is None:
        raise ConflictError(
            "This run chose one setting from a grid, and has no learned space. "
            "The baseline of `protocol=2` has one; `neighbours=true` lists any run's neighbours."
        )
    return stored.load_data(service, dataset_id), blobs.load(service.db, dataset_id, stored.model_blob(run_id))


def feature_curves(service: Service, viewer: Viewer, run_id: str) -> tuple[Table, list[FeatureSummary]]:
    """Each feature's importance and curves, the most important first."""
    data, model = load_learned(service, viewer, run_id)
    return data.table, summarise(model)


def spelled(feature: Feature, value: float) -> str | float | None:
    """A cell as the file had it. None is a missing one, or a category that the dataset does not have."""
    if feature.kind == "nominal":
        return feature.levels[int(value)] if value < len(feature.levels) else None
    return None if np.isnan(value) else float(value)


def features_csv(service: Service, viewer: Viewer, run_id: str) -> list[Column]:
    """A line for each point of each feature's curves."""
    table, curves = feature_curves(service, viewer, run_id)
    points = [len(curve.values) for curve in curves]
    values = (spelled(table.features[curve.column], value) for curve in curves for value in curve.values)
    positions = [np.full(len(curve.values), np.nan) if curve.positions is None else curve.positions for curve in curves]
    effects = np.concatenate([curve.effects for curve in curves])
    outputs = [f"effect.{label}" for label in table.classes] if table.classes else ["effect"]
    return [
        Column("feature", np.repeat([curve.column for curve in curves], points), [f.name for f in table.features]),
        Column("importance", np.repeat([curve.importance for curve in curves], points)),
        Column.of("value", np.array(["" if value is None else str(value) for value in values])),
        Column("position", np.concatenate(positions)),
        *(Column(name, effects[:, output]) for output, name in enumerate(outputs)),
    ]


# Explains the learned k-NN's predictions for new rows.

_MOST_FEATURES = 50
_MOST_NUMBERS = 1_000_000
"""In one reply."""
_NUMBERS_OF_A_NEIGHBOUR = 20
"""Its own fields and their names take the memory of about this many numbers."""


def _explain(content: bytes, table: Table, arrays: Arrays, limits: Limits, first: int | None) -> Explanations:
    rows, model = read_rows(content, table, limits)[:first], LearnedKNN.from_arrays(arrays, table.problem)
    shown = [feature.column for feature in model.features()[:_MOST_FEATURES]]
    neighbours = sum(member.k for member in model.learned.members)
    most = max(1, _MOST_NUMBERS // (neighbours * (len(shown) + table.problem.n_classes + _NUMBERS_OF_A_NEIGHBOUR)))
    if first is None and len(rows) > most:
        raise TooLargeError(f"{len(rows):,} rows are too many to explain at once. Send up to {most:,} a request.")
    rows = rows[:most]

    def cells(row: Floats) -> list[Cell]:
        return [spelled(table.features[column], row[column]) for column in shown]

    def label(value: float) -> str | float:
        return table.classes[int(value)] if table.classes else float(value)

    def explained(at: int, predicted: float, vote: Explanation) -> ExplainedRow:
        return ExplainedRow(
            row_id=at,
            values=cells(rows[at]),
            prediction=label(predicted),
            outputs=vote.prediction.tolist(),
            neighbours=[
                NeighbourView(
                    row_id=int(table.row_ids[row]),
                    values=cells(table.problem.X[row]),
                    distance=float(vote.distances[place]),
                    label=label(vote.labels[place]),
                    weight=float(vote.weights[place]),
                    adjustment=vote.adjustments[place].tolist(),
                )
                for place, row in enumerate(vote.neighbours)
            ],
            prior_weight=vote.prior_weight,
            prior=vote.prior.tolist(),
            calibration=vote.calibration.tolist(),
        )

    votes = zip(model.predict(rows).values, model.explain(rows), strict=True)
    return Explanations(
        features=[table.features[column].name for column in shown],
        classes=list(table.classes) if table.classes else None,
        rows=[explained(at, predicted, vote) for at, (predicted, vote) in enumerate(votes)],
    )


def explain(service: Service, viewer: Viewer, run_id: str, content: bytes, *, first: int | None = None) -> Explanations:
    """Of every row of the file or, with `first`, of up to that many."""
    data, model = load_learned(service, viewer, run_id)
    size = len(content) + data.nbytes
    return service.offloader.run(size, _explain, content, data.table, model, service.limits, first)


def answer_columns(table: Table, values: Floats, confidences: Floats | None) -> list[Column]:
    columns = [Column("prediction", values, table.classes)]
    if confidences is not None and table.classes:
        columns += [Column(f"confidence.{label}", confidences[:, c]) for c, label in enumerate(table.classes)]
    return columns
