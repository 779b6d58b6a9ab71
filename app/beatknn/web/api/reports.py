"""Frozen reports, and one method against another across datasets."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from beatknn.compare.gate import Requirement
from beatknn.errors import UnavailableError
from beatknn.services import reports
from beatknn.services.reports import gates
from beatknn.services.reports.choosing import StillRunningError
from beatknn.services.schemas import Page
from beatknn.services.schemas.reports import ReportRequest, ReportSummary, ReportView, VersusQuery, VersusView
from beatknn.web.dependencies import Call, Caller, PagingQuery, Result, Wait
from beatknn.web.exports.files import ZipResponse, archive_of
from beatknn.web.links import Linked, links

router = APIRouter(tags=["Reports"])


class ReportItem(ReportSummary, Linked):
    pass


class ReportReply(ReportView, Linked):
    pass


class VersusGateQuery(VersusQuery):
    require: Requirement = "better"


async def _when_ready(call: Caller, work: Callable[[], Result], seconds: float) -> Result:
    """Waits for each result that is still running, for so many seconds in all."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return await run_in_threadpool(work)
        except StillRunningError as running:
            waiter = call.request.app.state.waiter
            if time.monotonic() >= deadline or waiter.closing:
                raise
            await waiter.until_ended(running.job_id, deadline - time.monotonic())


@router.post("/reports", status_code=201, response_model=ReportReply)
async def create_report(call: Call, request: ReportRequest, response: Response, wait: Wait = 0) -> ReportView:
    """Freeze the chosen methods' latest results on the chosen datasets. 409 while one is still running."""
    report = await _when_ready(call, partial(reports.create_report, call.service, call.viewer, request), wait)
    response.headers["Location"] = links(report)["self"]
    return report


@router.get("/reports", response_model=Page[ReportItem])
def list_reports(call: Call, paging: PagingQuery) -> Page[ReportSummary]:
    """Yours, newest first."""
    return call.with_next(reports.list_reports(call.service, call.viewer, paging), paging)


@router.get("/reports/{report_id}", response_model=ReportReply)
def get_report(call: Call, report_id: str) -> ReportView:
    """Its figures never change. `links` has its tables, paragraph and citation, for a paper."""
    return reports.get_report(call.service, call.viewer, report_id)


@router.get("/reports/{report_id}/archive.zip", response_class=ZipResponse)
def download_report_archive(call: Call, report_id: str) -> StreamingResponse:
    """Every export, the predictions on the datasets that you may read, and a script that recomputes the table."""
    return archive_of(call, get_report(call, report_id))


@router.delete("/reports/{report_id}", status_code=204)
def delete_report(call: Call, report_id: str) -> None:
    """Its address stops working, also where it is cited."""
    reports.delete_report(call.service, call.viewer, report_id)


@router.get("/comparison")
async def compare_methods(call: Call, query: Annotated[VersusQuery, Query()]) -> VersusView:
    """One method against another across datasets, or one commit against another. 409 while a result is running."""
    return await _when_ready(call, partial(gates.versus, call.service, call.viewer, query), query.wait)


@router.get("/comparison/gate")
async def gate_across_datasets(call: Call, query: Annotated[VersusGateQuery, Query()]) -> VersusView:
    """200 if the requirement holds, 409 with `"passed": false` if not, 503 while a result is running."""
    try:
        return await _when_ready(call, partial(gates.comparison_gate, call.service, call.viewer, query), query.wait)
    except StillRunningError as running:
        raise UnavailableError(str(running), seconds=5) from None
