"""Jobs: the work behind a run, a submission or a complexity, which shares its id."""

from typing import Annotated

from fastapi import APIRouter, Query

from beatknn.services import administration
from beatknn.services.jobs import retrying
from beatknn.services.schemas.common import JobQuery, JobSummary, JobView, Page
from beatknn.web.dependencies import Call

router = APIRouter(tags=["Jobs"])


@router.post("/jobs/{job_id}/retry", status_code=202)
def retry_job(call: Call, job_id: str) -> JobView:
    """Run a failed or cancelled job again. `job_id` is the id of a run, a reference method's entry or a complexity."""
    return retrying.retry_job(call.service, call.viewer, job_id)


@router.get("/jobs")
def list_jobs(call: Call, query: Annotated[JobQuery, Query()]) -> Page[JobSummary]:
    """The queue, or with `status=failed` the failed jobs. Administrators only."""
    return call.with_next(administration.list_jobs(call.service, call.viewer, query), query)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(call: Call, job_id: str) -> JobView:
    """Stop any job. Administrators only: others cancel their runs under /runs."""
    return administration.cancel_job(call.service, call.viewer, job_id)
