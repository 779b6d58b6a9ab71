"""What is computed for a dataset: runs and their models, its complexity, and the jobs that do the work."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Query, Response, UploadFile

from beatknn.services import administration, downloads, runs
from beatknn.services.boards import comparisons, standings
from beatknn.services.jobs import retrying
from beatknn.services.runs import complexity, learning_curves, predicting
from beatknn.services.schemas import JobQuery, JobSummary, JobView, Page, StrictRequest
from beatknn.services.schemas.boards import Breakdown, MeasureQuery, MeasureRanking
from beatknn.services.schemas.runs import (
    ComplexityOptions,
    ComplexityView,
    Explanations,
    LearningCurveView,
    PredictRequest,
    RunRequest,
    RunView,
)
from beatknn.web.dependencies import CSV, MULTIPART, Call, CsvResponse, OpenFileResponse, PagingQuery, Wait
from beatknn.web.links import RunReply, links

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
    run = runs.start_run(call.service, call.viewer, dataset_id, request or runs.BASELINE_REQUEST)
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
    return OpenFileResponse(predicting.model_file(call.service, call.viewer, run_id), _BINARY, "model.npz")


@router.get("/runs/{run_id}/features.csv", **CSV)
def download_features(call: Call, run_id: str) -> CsvResponse:
    """Each feature's importance in the learned space, where its values lie there, and its additive effect."""
    return CsvResponse(predicting.features_csv(call.service, call.viewer, run_id))


# Complexity, and the learning curve.


complexity_router = APIRouter(tags=["Complexity"])


class ComplexityQuery(ComplexityOptions):
    wait: Wait = 0


@complexity_router.get("/datasets/{dataset_id}/complexity")
async def get_complexity(call: Call, dataset_id: str, query: Annotated[ComplexityQuery, Query()]) -> ComplexityView:
    """The measures and what they mean. Asking starts them if nothing has; other options need an account."""
    options = ComplexityOptions(**query.model_dump(exclude={"wait"}))
    return await call.waited(
        lambda: complexity.get_complexity(call.service, call.viewer, dataset_id, options), query.wait
    )


@complexity_router.post("/datasets/{dataset_id}/complexity", status_code=202)
def restart_complexity(call: Call, dataset_id: str, options: Annotated[ComplexityOptions, Query()]) -> ComplexityView:
    """Start the measures, or start them again if they failed or were cancelled."""
    return complexity.get_complexity(call.service, call.viewer, dataset_id, options, retry=True)


@complexity_router.get("/datasets/{dataset_id}/hardness.csv", **CSV)
def download_hardness(call: Call, dataset_id: str) -> CsvResponse:
    """Each row's hardness, the likely mislabelled first."""
    return CsvResponse(downloads.hardness_csv(call.service, call.viewer, dataset_id))


@complexity_router.get("/datasets/{dataset_id}/learning-curve")
async def get_learning_curve(call: Call, dataset_id: str, wait: Wait = 0) -> LearningCurveView:
    """Whether more rows would help tuned k-NN. It is computed after the baseline."""
    return await call.waited(lambda: learning_curves.get_curve(call.service, call.viewer, dataset_id), wait)


@complexity_router.post("/datasets/{dataset_id}/learning-curve", status_code=202)
def start_learning_curve(call: Call, dataset_id: str) -> LearningCurveView:
    """Start it, if it did not follow the baseline by itself or has stopped."""
    return learning_curves.start_curve(call.service, call.viewer, dataset_id)


@complexity_router.get("/submissions/{submission_id}/breakdown")
def get_breakdown(call: Call, submission_id: str) -> Breakdown:
    """Its gain over k-NN by class, and on safe, borderline and overlapping rows. Descriptive only."""
    return comparisons.breakdown(call.service, call.viewer, submission_id)


@complexity_router.get("/complexity")
def rank_by_measure(call: Call, query: Annotated[MeasureQuery, Query()]) -> MeasureRanking:
    """Datasets from easiest to hardest by one measure, with a method's gain on each."""
    return standings.rank_by_measure(call.service, call.viewer, query)


# Jobs. Each has the id of the run, submission or complexity that it computes.


jobs_router = APIRouter(tags=["Jobs"])


@jobs_router.post("/jobs/{job_id}/retry", status_code=202)
def retry_job(call: Call, job_id: str) -> JobView:
    """Run a failed or cancelled job again. `job_id` is the id of a run, a reference method's entry or a complexity."""
    return retrying.retry_job(call.service, call.viewer, job_id)


@jobs_router.get("/jobs")
def list_jobs(call: Call, query: Annotated[JobQuery, Query()]) -> Page[JobSummary]:
    """The queue, or with `status=failed` the failed jobs. Administrators only."""
    return call.with_next(administration.list_jobs(call.service, call.viewer, query), query)


@jobs_router.post("/jobs/{job_id}/cancel")
def cancel_job(call: Call, job_id: str) -> JobView:
    """Stop any job. Administrators only: others cancel their runs under /runs."""
    return administration.cancel_job(call.service, call.viewer, job_id)
