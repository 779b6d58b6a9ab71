"""The form that predicts new rows, and the page that explains its answers."""

from typing import NamedTuple

from fastapi import APIRouter, Response
from starlette.concurrency import run_in_threadpool

from beatknn.errors import InputError
from beatknn.services.datasets import datasets
from beatknn.services.runs import predicting, runs
from beatknn.services.schemas.runs import ExplainedRow, NeighbourView
from beatknn.spreadsheet import Column
from beatknn.web.dependencies import Call, Caller, CsvResponse
from beatknn.web.pages.inputs import Posted
from beatknn.web.pages.rendering import page

router = APIRouter()

_MOST_SHOWN = 100
_MOST_EXPLAINED = 5
_HEAVIEST = 10


class _ShownRow(NamedTuple):
    value: str | float
    confidence: float | None


class _Terms(NamedTuple):
    """What adds up to one output of a prediction: the number, or the predicted class's probability."""

    total: float
    heaviest: list[tuple[NeighbourView, float, float]]
    """Each neighbour with its adjustment and what it adds."""
    rest: list[tuple[str, float | None, float]]
    """Each further term's name, its weight and what it adds."""


def _shown_rows(columns: list[Column]) -> list[_ShownRow]:
    _, predicted, *confidences = columns
    values = predicted.values[:_MOST_SHOWN].tolist()
    if predicted.labels is None:
        return [_ShownRow(value, None) for value in values]
    return [_ShownRow(predicted.labels[int(code)], confidences[int(code)].values[at]) for at, code in enumerate(values)]


def _terms(row: ExplainedRow, classes: list[str] | None) -> _Terms:
    output = classes.index(str(row.prediction)) if classes else 0
    votes = []
    for neighbour in row.neighbours:
        label = float(neighbour.label == row.prediction if classes else neighbour.label)
        adjustment = neighbour.adjustment[output]
        votes.append((neighbour, adjustment, neighbour.weight * (label + adjustment)))
    rest: list[tuple[str, float | None, float]] = []
    if others := votes[_HEAVIEST:]:
        weight, adds = sum(vote[0].weight for vote in others), sum(vote[2] for vote in others)
        rest.append((f"{len(others)} further neighbours", weight, adds))
    rest.append(("The average of all rows, adjusted", row.prior_weight, row.prior_weight * row.prior[output]))
    if classes:
        rest.append(("Calibration", None, row.calibration[output]))
    return _Terms(row.outputs[output], votes[:_HEAVIEST], rest)


def _answer(call: Caller, run_id: str, content: bytes, download: bool) -> Response:
    service, viewer = call.service, call.viewer
    columns = predicting.predict(service, viewer, run_id, content, neighbours=False)
    if download:
        reply = CsvResponse(columns)
        reply.headers["Content-Disposition"] = 'attachment; filename="predictions.csv"'
        return reply
    dataset_id, result = runs.finished_run(service, viewer, run_id)
    found = predicting.explain(service, viewer, run_id, content, first=_MOST_EXPLAINED) if result.learned else None
    return page(
        call.request,
        "dataset/predicted.html",
        dataset=datasets.get_dataset(service, viewer, dataset_id),
        total=len(columns[0].values),
        predictions=_shown_rows(columns),
        explanations=found,
        explained=[(row, _terms(row, found.classes)) for row in found.rows] if found else [],
    )


@router.post("/runs/{run_id}/predict")
async def predict_from_page(call: Call, run_id: str, form: Posted) -> Response:
    def answer(content: bytes) -> Response:
        return _answer(call, run_id, content, download=bool(form["download"]))

    await run_in_threadpool(runs.get_run, call.service, call.viewer, run_id)
    if form.file:
        return await call.with_content(form.file, answer)
    if not form["rows"].strip():
        raise InputError("Choose a file, or type some rows.", field="rows")
    return await run_in_threadpool(answer, form["rows"].encode())
