"""The form that predicts new rows, and the page that explains its answers."""

from functools import partial

from fastapi import APIRouter, Response
from starlette.concurrency import run_in_threadpool

from beatknn.errors import InputError
from beatknn.services.datasets import datasets
from beatknn.services.runs import predicting, runs
from beatknn.services.schemas.datasets import DatasetView
from beatknn.services.schemas.runs import PageRequest
from beatknn.spreadsheet import csv_text
from beatknn.web.dependencies import Call, Caller, OpenFileResponse
from beatknn.web.forms import Typed
from beatknn.web.pages.inputs import Posted
from beatknn.web.pages.rendering import page

router = APIRouter()


@router.post("/runs/{run_id}/predict")
async def predict_from_page(call: Call, run_id: str, form: Posted) -> Response:
    run = await run_in_threadpool(runs.get_run, call.service, call.viewer, run_id)
    dataset = await run_in_threadpool(datasets.get_dataset, call.service, call.viewer, run.dataset_id)
    answer = partial(_answer, call, run_id, dataset, form)
    header = csv_text([[feature.name for feature in dataset.features]])
    has_typed_rows = form["rows"].strip() not in ("", header.strip())
    if form.file and has_typed_rows and form["latest"] != "file":
        raise InputError("There is a file, and there are typed rows. Remove one of the two.", field="rows")
    if form.file:
        return await call.with_content(form.file, answer)
    if not has_typed_rows:
        raise InputError("Choose a file, or type some rows.", field="rows")
    return await run_in_threadpool(answer, form["rows"].encode())


def _answer(call: Caller, run_id: str, dataset: DatasetView, form: Typed, content: bytes) -> Response:
    request = form.parse(PageRequest)
    if form["download"]:
        file = predicting.predict(call.service, call.viewer, run_id, content, request)
        return OpenFileResponse(file, "text/csv", "predictions.csv")
    return page(
        call.request,
        "dataset/predicted.html",
        dataset=dataset,
        source=form.file.filename if form.file else None,
        coverage=request.coverage,
        shown=predicting.predict_for_page(call.service, call.viewer, run_id, content, request),
    )
