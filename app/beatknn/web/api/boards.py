"""Submissions and methods, comparisons on one dataset, and the leaderboards."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Query, Response, UploadFile
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from beatknn.compare.gate import Requirement
from beatknn.options import SuiteName
from beatknn.services import downloads
from beatknn.services.boards import comparisons, leaderboards, methods, submissions
from beatknn.services.boards.standings import method_results, standings
from beatknn.services.datasets import suites
from beatknn.services.reports.gates import submission_gate
from beatknn.services.schemas import Page, Paging
from beatknn.services.schemas.boards import (
    Board,
    ComparisonQuery,
    ComparisonView,
    GateView,
    MeasureQuery,
    MethodChange,
    MethodResults,
    MethodView,
    Standings,
    StandingsQuery,
    SubmissionChange,
    SubmissionOptions,
    SubmissionQuery,
    SubmissionSummary,
    SubmissionView,
    SuiteChange,
    SuiteRequest,
    SuiteSummary,
    SuiteView,
)
from beatknn.web.dependencies import CSV, MULTIPART, Call, Caller, CsvResponse, PagingQuery, Wait
from beatknn.web.links import BoardReply, ComparisonReply, GateReply, SubmissionItem, SubmissionReply, links

router = APIRouter(tags=["Submissions"])


class SubmissionForm(SubmissionOptions):
    file: UploadFile | None = Field(None, description="Out-of-fold predictions: row_id and prediction.")


@router.post(
    "/datasets/{dataset_id}/submissions",
    status_code=201,
    responses={200: {"model": SubmissionReply, "description": "Sent before."}},
    response_model=SubmissionReply,
)
async def submit(
    call: Call,
    dataset_id: str,
    form: Annotated[SubmissionForm, Form(media_type=MULTIPART)],
    response: Response,
) -> SubmissionView:
    """Have a method's predictions scored against k-NN, or record a reported figure."""
    send = partial(submissions.submit, call.service, call.viewer, dataset_id, form)
    submission, is_new = await (call.with_content(form.file, send) if form.file else run_in_threadpool(send, None))
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = links(submission)["self"]
    return submission


@router.get("/datasets/{dataset_id}/submissions", response_model=Page[SubmissionItem])
def list_dataset_submissions(
    call: Call, dataset_id: str, query: Annotated[SubmissionQuery, Query()]
) -> Page[SubmissionSummary]:
    """Every attempt on this dataset, newest first."""
    return call.with_next(submissions.list_submissions(call.service, call.viewer, query, dataset_id), query)


@router.get("/submissions", response_model=Page[SubmissionItem])
def list_submissions(call: Call, query: Annotated[SubmissionQuery, Query()]) -> Page[SubmissionSummary]:
    """Every attempt that you can see, newest first. Yours on withdrawn datasets are here too."""
    return call.with_next(submissions.list_submissions(call.service, call.viewer, query), query)


@router.get("/submissions/{submission_id}", response_model=SubmissionReply)
async def get_submission(call: Call, submission_id: str, wait: Wait = 0) -> SubmissionView:
    """The verdict and all behind it. It is queued while the baseline is not done."""
    return await call.waited(lambda: submissions.get_submission(call.service, call.viewer, submission_id), wait)


@router.get("/submissions/{submission_id}/predictions.csv", **CSV)
def download_submission_predictions(call: Call, submission_id: str) -> CsvResponse:
    """The predictions as they were scored."""
    return CsvResponse(downloads.submission_predictions_csv(call.service, call.viewer, submission_id))


@router.patch("/submissions/{submission_id}", response_model=SubmissionReply)
def change_submission(call: Call, submission_id: str, change: SubmissionChange) -> SubmissionView:
    """Hide it from all but its owner, or show it again. Administrators only."""
    return submissions.change_submission(call.service, call.viewer, submission_id, change)


@router.delete("/submissions/{submission_id}", status_code=204)
def delete_submission(call: Call, submission_id: str) -> None:
    """Administrators only: everyone else's attempts are kept."""
    submissions.delete_submission(call.service, call.viewer, submission_id)


@router.get("/methods")
def list_methods(call: Call, paging: PagingQuery) -> Page[MethodView]:
    """Yours, and those on the boards that you can see."""
    return call.with_next(methods.list_methods(call.service, call.viewer, paging), paging)


@router.get("/methods/{method_id}")
def get_method(call: Call, method_id: str) -> MethodView:
    """Its owner, description and links."""
    return methods.get_method(call.service, call.viewer, method_id)


@router.patch("/methods/{method_id}")
def change_method(call: Call, method_id: str, change: MethodChange) -> MethodView:
    """Change its description or links. Its attempts keep their own."""
    return methods.change_method(call.service, call.viewer, method_id, change)


@router.delete("/methods/{method_id}", status_code=204)
def delete_method(call: Call, method_id: str) -> None:
    """Remove it and all its submissions. Administrators only."""
    methods.delete_method(call.service, call.viewer, method_id)


# One submission against another, and the gate.


comparisons_router = APIRouter(tags=["Submissions"], prefix="/submissions/{submission_id}")


class WaitingQuery(ComparisonQuery):
    wait: Wait = 0


class GateQuery(WaitingQuery):
    require: Requirement = "better"


async def _submission(call: Caller, submission_id: str, query: WaitingQuery) -> SubmissionView:
    """Only a comparison with tuned k-NN has the baseline to wait for."""
    wait = 0 if query.against else query.wait
    return await call.waited(lambda: submissions.get_submission(call.service, call.viewer, submission_id), wait)


@comparisons_router.get("/comparison", response_model=ComparisonReply)
async def compare(call: Call, submission_id: str, query: Annotated[WaitingQuery, Query()]) -> ComparisonView:
    """Test it against tuned k-NN or any other submission on its dataset, on any metric that both support."""
    await _submission(call, submission_id, query)
    return await run_in_threadpool(comparisons.compare_submissions, call.service, call.viewer, submission_id, query)


@comparisons_router.get("/comparison/terms.csv", **CSV)
def download_terms(call: Call, submission_id: str, query: Annotated[ComparisonQuery, Query()]) -> CsvResponse:
    """Of the test: standard_error² = variance_factor × Σ weight² (value − difference)² / (1 − weight)."""
    return CsvResponse(comparisons.terms_csv(call.service, call.viewer, submission_id, query))


@comparisons_router.get("/gate", response_model=GateReply)
async def gate(call: Call, submission_id: str, query: Annotated[GateQuery, Query()]) -> GateView:
    """200 if the requirement holds, 409 if not, 503 while undecided: made for `curl --fail-with-body`."""
    submission = await _submission(call, submission_id, query)
    return await run_in_threadpool(submission_gate, call.service, call.viewer, submission, query.require, query)


# Leaderboards and suites.


leaderboards_router = APIRouter(tags=["Leaderboards"])


class MethodResultsQuery(MeasureQuery, Paging):
    pass


@leaderboards_router.get("/datasets/{dataset_id}/leaderboard", response_model=BoardReply)
def get_dataset_leaderboard(call: Call, dataset_id: str, paging: PagingQuery) -> Board:
    """Each method's latest attempt on this dataset, ranked with k-NN."""
    return call.with_next(leaderboards.dataset_board(call.service, call.viewer, dataset_id, paging), paging)


@leaderboards_router.get("/leaderboard")
def get_leaderboard(call: Call, query: Annotated[StandingsQuery, Query()]) -> Standings:
    """Methods across datasets: ratings, mean ranks, wins and losses, and verdicts against k-NN."""
    return standings(call.service, call.viewer, query)


@leaderboards_router.get("/methods/{method_id}/results")
def get_method_results(call: Call, method_id: str, query: Annotated[MethodResultsQuery, Query()]) -> MethodResults:
    """Its rating, its result on every dataset, the datasets that it lacks, and its wins by a complexity measure."""
    found = method_results(call.service, call.viewer, method_id, query, query)
    call.with_next(found.results, query)
    return found


@leaderboards_router.get("/suites")
def list_suites(call: Call, paging: PagingQuery) -> Page[SuiteSummary]:
    """Yours, and those with a dataset that you can see."""
    return call.with_next(suites.list_suites(call.service, call.viewer, paging), paging)


@leaderboards_router.post("/suites", status_code=201)
def create_suite(call: Call, suite: SuiteRequest) -> SuiteView:
    """Name a set of datasets."""
    return suites.save_suite(call.service, call.viewer, suite.name, suite, replace=False)


@leaderboards_router.get("/suites/{name}")
def get_suite(call: Call, name: str) -> SuiteView:
    """Its datasets, as far as you can see them."""
    return suites.get_suite(call.service, call.viewer, name)


@leaderboards_router.put("/suites/{name}")
def put_suite(call: Call, name: SuiteName, suite: SuiteChange) -> SuiteView:
    """Create a suite, or replace one of yours."""
    return suites.save_suite(call.service, call.viewer, name, suite, replace=True)


@leaderboards_router.delete("/suites/{name}", status_code=204)
def delete_suite(call: Call, name: str) -> None:
    """Its datasets stay."""
    suites.delete_suite(call.service, call.viewer, name)
