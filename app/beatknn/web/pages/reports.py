"""The form that makes a report, a report's page and files, and one method against another."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from beatknn.errors import InputError
from beatknn.services.boards import methods
from beatknn.services.boards.standings import standings
from beatknn.services.datasets import datasets, suites
from beatknn.services.reports import reports, versus
from beatknn.services.reports.findings import gain_unit_of
from beatknn.services.schemas.common import Paging
from beatknn.services.schemas.datasets import DatasetQuery
from beatknn.services.schemas.leaderboards import StandingsQuery
from beatknn.services.schemas.reports import MOST_DATASETS, ReportRequest, ReportView, VersusQuery
from beatknn.web.dependencies import Call
from beatknn.web.exports import report as exports
from beatknn.web.links import links
from beatknn.web.pages.inputs import Asked, PageNumber, Posted, done, query_as
from beatknn.web.pages.rendering import Pager, origin_of
from beatknn.web.pages.rendering import page as render

router = APIRouter()

_MOST_CHOICES = Paging(limit=200)


def _visible(call: Call, report_id: str) -> ReportView:
    return reports.get_report(call.service, call.viewer, report_id)


VisibleReport = Annotated[ReportView, Depends(_visible)]


@router.get("/reports")
def reports_page(call: Call, page: PageNumber = 1) -> Response:
    service, viewer, chosen = call.service, call.viewer, query_as(StandingsQuery, call.request)
    board, pager = standings(service, viewer, chosen, with_groups=False), Pager("page", page, 20)
    offered = query_as(DatasetQuery, call.request).model_copy(
        update={"limit": MOST_DATASETS, "protocol": board.protocol}
    )
    return render(
        call.request,
        "report/new.html",
        chosen=chosen,
        standings=board,
        suites=suites.list_suites(service, viewer, _MOST_CHOICES).items,
        datasets=datasets.list_datasets(service, viewer, offered),
        own=reports.list_reports(service, viewer, pager.paging),
        pager=pager,
    )


@router.post("/reports")
def create_report_from_page(call: Call, form: Posted) -> Response:
    if not (form["datasets"] and form["methods"]):
        raise InputError("Tick at least one dataset and one method.")
    report = reports.create_report(call.service, call.viewer, form.parse(ReportRequest))
    return done(links(report)["page"], "The report is made. Its figures will not change.")


@router.get("/reports/{report_id}")
def report_page(call: Call, found: VisibleReport) -> Response:
    return render(
        call.request,
        "report/page.html",
        found=found,
        cells=exports.score_cells(found),
        caption=exports.table_caption(found),
        flagged=exports.flagged_methods(found),
        unit=gain_unit_of(found.datasets),
        citation=exports.TEXT_FILES["citation.bib"](found, origin_of(call.request)),
    )


@router.post("/reports/{report_id}/delete")
def delete_report_from_page(call: Call, found: VisibleReport, form: Posted) -> Response:
    if not form["sure"]:
        raise InputError("Tick the box to confirm: deleting cannot be undone.", field="sure")
    reports.delete_report(call.service, call.viewer, found.id)
    return done("/reports", "The report is deleted.")


def _add_file(name: str) -> None:
    @router.get(f"/reports/{{report_id}}/{name}")
    def report_file(call: Call, found: VisibleReport) -> Response:
        text = exports.TEXT_FILES[name](found, origin_of(call.request))
        return Response(text, media_type="text/csv" if name.endswith(".csv") else "text/plain")


for _name in exports.TEXT_FILES:
    _add_file(_name)


@router.get("/comparison")
def versus_page(call: Call, asked: Asked) -> Response:
    service, viewer = call.service, call.viewer
    return render(
        call.request,
        "method/versus.html",
        found=versus.versus(service, viewer, asked.parse(VersusQuery)) if asked["method"] else None,
        names=[method.name for method in methods.list_methods(service, viewer, _MOST_CHOICES).items],
        suites=suites.list_suites(service, viewer, _MOST_CHOICES).items,
    )
