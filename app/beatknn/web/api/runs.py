"""Runs: starting one, its files, and predicting with its model."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile

from beatknn.services import downloads
from beatknn.services.runs import fitted, predicting, runs, upgrading
from beatknn.services.schemas.common import Page, StrictRequest
from beatknn.services.schemas.runs import Explanations, PredictRequest, RunRequest, RunView
from beatknn.web.api.replies import RunReply
from beatknn.web.dependencies import CSV, MULTIPART, Call, CsvResponse, OpenFileResponse, PagingQuery, Wait
from beatknn.web.links import links

router = APIRouter(tags=["Runs"])

_BINARY = "application/octet-stream"


class RowsForm(StrictRequest):
    file: UploadFile


class PredictForm(PredictRequest, RowsForm):
    pass


@router.post("/datasets/{dataset_id}/runs", status_code=202, response_model=RunReply)
def start_run(call: Call, dataset_id: str, response: Response, request: RunRequest | None = None) -> RunView:
    """`{}` is the baseline, and `{"protocol": 3}` gives an older dataset the newer one.

    With `grid` it is your own experiment on the same folds.
    """
    run = upgrading.start_run(call.service, call.viewer, dataset_id, request or runs.BASELINE_REQUEST)
    response.headers["Location"] = links(run)["self"]
    return run


@router.get("/datasets/{dataset_id}/runs", response_model=Page[RunReply])
def list_runs(call: Call, dataset_id: str, paging: PagingQuery) -> Page[RunView]:
    """Newest first."""
    return call.with_next(runs.list_runs(call.service, call.viewer, dataset_id, paging), paging)


@router.get("/runs/{run_id}", response_model=RunReply)
async def get_run(call: Call, run_id: str, wait: Wait = 0) -> RunView:
    """Its progress, then its result."""
    return await call.waited(lambda: runs.get_run(call.service, call.viewer, run_id), wait)


@router.post("/runs/{run_id}/cancel", response_model=RunReply)
def cancel_run(call: Call, run_id: str) -> RunView:
    """A run that has ended stays as it is."""
    return runs.cancel_run(call.service, call.viewer, run_id)


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(call: Call, run_id: str) -> None:
    """Remove an experiment. The baseline cannot be removed."""
    runs.delete_run(call.service, call.viewer, run_id)


@router.get("/runs/{run_id}/grid.csv", **CSV)
def download_grid(call: Call, run_id: str) -> CsvResponse:
    """Each setting and its cross-validated score. The best of these is optimistic."""
    return CsvResponse(downloads.grid_csv(call.service, call.viewer, run_id))


@router.get("/runs/{run_id}/predictions.csv", **CSV)
def download_run_predictions(call: Call, run_id: str) -> CsvResponse:
    """The nested out-of-fold predictions."""
    return CsvResponse(downloads.run_predictions_csv(call.service, call.viewer, run_id))


@router.get("/runs/{run_id}/reduced/{reduction}.csv", **CSV)
def download_reduced(call: Call, run_id: str, reduction: str) -> CsvResponse:
    """The rows that a reference vector selection keeps, laid out as data.csv is."""
    return CsvResponse(downloads.reduced_csv(call.service, call.viewer, run_id, reduction))


@router.post("/runs/{run_id}/predict", **CSV)
async def predict(call: Call, run_id: str, form: Annotated[PredictForm, Form(media_type=MULTIPART)]) -> Response:
    """Predict new rows with the run's model, fitted on the whole dataset."""
    request = PredictRequest(**form.model_dump(exclude={"file"}))
    answer = partial(predicting.predict, call.service, call.viewer, run_id, request=request)
    return OpenFileResponse(await call.with_content(form.file, answer), "text/csv")


@router.post("/runs/{run_id}/explain", response_model=Explanations)
async def explain(call: Call, run_id: str, form: Annotated[RowsForm, Form(media_type=MULTIPART)]) -> Response:
    """Predictions for new rows, each with the neighbours, weights and adjustments that make it."""
    answer = partial(predicting.explain, call.service, call.viewer, run_id)
    return OpenFileResponse(await call.with_content(form.file, answer), "application/json")


@router.get("/runs/{run_id}/model.npz", response_class=Response, responses={200: {"content": {_BINARY: {}}}})
def download_model(call: Call, run_id: str) -> Response:
    """The fitted model with its training rows, for `beatknn.load_model` and `beatknn predict`."""
    return OpenFileResponse(fitted.model_file(call.service, call.viewer, run_id), _BINARY, "model.npz")


@router.get("/runs/{run_id}/features.csv", **CSV)
def download_features(call: Call, run_id: str) -> CsvResponse:
    """Each feature's importance in the learned space, where its values lie there, and its additive effect."""
    return CsvResponse(fitted.features_csv(call.service, call.viewer, run_id))
