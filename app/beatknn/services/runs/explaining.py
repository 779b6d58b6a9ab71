"""Explains the learned k-NN's predictions for new rows."""

from beatknn.errors import TooLargeError
from beatknn.ingest import Limits, read_rows
from beatknn.knn.learned.model import Explanation, LearnedKNN
from beatknn.problem import Floats
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.runs.learned import load_learned, spelled
from beatknn.services.schemas.explanations import Cell, ExplainedRow, Explanations, NeighbourView
from beatknn.staged import Arrays
from beatknn.table import Table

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
