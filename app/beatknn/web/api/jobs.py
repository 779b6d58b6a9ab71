"""Jobs: the work behind a run, a submission or a complexity, which shares its id."""

from fastapi import APIRouter

from beatknn.services.jobs import retrying
from beatknn.services.schemas.common import JobView
from beatknn.web.dependencies import Call

router = APIRouter(tags=["Jobs"])


@router.post("/jobs/{job_id}/retry", status_code=202)
def retry_job(call: Call, job_id: str) -> JobView:
    """Run a failed or cancelled job again. `job_id` is the id of a run, a reference method's entry or a complexity."""
    return retrying.retry_job(call.service, call.viewer, job_id)
