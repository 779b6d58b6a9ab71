"""One submission against another, and the gate."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.concurrency import run_in_threadpool

from beatknn.compare.gate import Requirement
from beatknn.services.boards import comparisons, submissions
from beatknn.services.reports.gates import submission_gate
from beatknn.services.schemas.submissions import ComparisonQuery, ComparisonView, GateView, SubmissionView
from beatknn.web.api.replies import ComparisonReply, GateReply
from beatknn.web.dependencies import CSV, Call, Caller, CsvResponse, Wait

router = APIRouter(tags=["Submissions"], prefix="/submissions/{submission_id}")


class WaitingQuery(ComparisonQuery):
    wait: Wait = 0


class GateQuery(WaitingQuery):
    require: Requirement = "better"


async def _submission(call: Caller, submission_id: str, query: WaitingQuery) -> SubmissionView:
    """Only a comparison with tuned k-NN has the baseline to wait for."""
    wait = 0 if query.against else query.wait
    return await call.waited(lambda: submissions.get_submission(call.service, call.viewer, submission_id), wait)


@router.get("/comparison", response_model=ComparisonReply)
async def compare(call: Call, submission_id: str, query: Annotated[WaitingQuery, Query()]) -> ComparisonView:
    """Test it against tuned k-NN or any other submission on its dataset, on any metric that both support."""
    await _submission(call, submission_id, query)
    return await run_in_threadpool(comparisons.compare_submissions, call.service, call.viewer, submission_id, query)


@router.get("/comparison/terms.csv", **CSV)
def download_terms(call: Call, submission_id: str, query: Annotated[ComparisonQuery, Query()]) -> CsvResponse:
    """Of the test: standard_error² = variance_factor × Σ weight² (value − difference)² / (1 − weight)."""
    return CsvResponse(comparisons.terms_csv(call.service, call.viewer, submission_id, query))


@router.get("/gate", response_model=GateReply)
async def gate(call: Call, submission_id: str, query: Annotated[GateQuery, Query()]) -> GateView:
    """200 if the requirement holds, 409 if not, 503 while undecided: made for `curl --fail-with-body`."""
    submission = await _submission(call, submission_id, query)
    return await run_in_threadpool(submission_gate, call.service, call.viewer, submission, query.require, query)
